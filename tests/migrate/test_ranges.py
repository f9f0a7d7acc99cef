"""`rebuild` and `unload` touch only what they must, and end where a recount does."""

import json
import random
from functools import partial
from unittest.mock import patch

import pytest

from tallystream.clickhouse.parts import merge_fully
from tallystream.project.loader import load_project
from tallystream.rollups.settle import Settler
from tallystream.runtime.workspace import attach
from tallystream.storage.key_index import index_name
from tallystream.storage.ledger import Ledger
from tests.migrate.interruptions import Killed, at, watching
from tests.storage.notes import PROJECT, assert_exact, note, random_message, removal, view

DAY = ["--from", "2026-01-31", "--to", "2026-02-01"]


class Notes:
    """The messages that the fact has been sent and should still count, by offset."""

    def __init__(self, work, db):
        self.work, self.db, self.messages, self.next = work, db, {}, 1

    def send(self, messages, load_id=""):
        self.work.feed(self.db, "notes", messages, self.next, load_id=load_id)
        if load_id != "wrong":
            self.messages |= dict(enumerate(messages, self.next))
        self.next += len(messages)

    def run(self, *command, before_claim=lambda: None):
        """Runs a command, and follows the store to its new tables."""
        with watching(at("before INSERT INTO _applied", before_claim)):
            out = self.work.cli(*command).out
        self.db = attach(load_project(self.work.folder), self.db.store)
        return out


@pytest.fixture
def notes(work, hasty):
    work.write(PROJECT)
    with work.open() as db:
        db.store.exclusive = False
        yield Notes(work, db)


def some(draw):
    return [random_message(draw, 30) for _ in range(40)]


def test_a_rebuild_and_an_unload_of_a_fact_with_deletes_give_the_recount(notes):
    draw = random.Random(2)
    notes.send([*some(draw), note(50, 1, 0), note(51, 1, 1)])
    notes.send(some(draw), "wrong")
    Settler(notes.db).settle(everything=True)
    notes.run("rebuild", "notes", *DAY)
    late = partial(notes.send, [removal(50, 2), note(51, 2, 40)], "wrong")
    assert "deletes." in notes.run("unload", "wrong", before_claim=late)
    assert_exact(notes.db, notes.messages)
    notes.send(some(draw))
    assert_exact(notes.db, notes.messages)


def test_a_displaced_delete_comes_back_although_a_merge_removes_it_during_the_unload(notes):
    store, index = notes.db.store, index_name(notes.db.fact_table("notes"))
    store.execute(f"SYSTEM STOP MERGES {index}")
    notes.send([note(1, 1, 0), note(2, 1, 0)])
    notes.send([removal(1, 2)])
    notes.send([removal(1, 3)], "wrong")

    def merge():
        store.execute(f"SYSTEM START MERGES {index}")
        merge_fully(store, index)

    notes.run("unload", "wrong", before_claim=merge)
    assert_exact(notes.db, notes.messages)


@pytest.mark.long
def test_a_column_is_added_while_a_worker_writes_and_deletes_outlive_their_messages(work, notes):
    draw = random.Random(3)
    notes.send([*some(draw), note(50, 1, 0)], "old")
    notes.send([removal(50, 2)], "delete")
    notes.db.store.delete("_raw", "load_id = 'old'")
    assert "Up to 1 key" in work.cli("unload", "delete", check=False).err
    work.write(PROJECT.replace("key: id", "key: [id, rev]"))
    assert "deletes of fact notes that cannot be redone" in work.cli("plan").out
    work.write(PROJECT.replace("words: int?", "words: int?\n      tag: string?"))
    assert "Hold ingestion" in notes.run("apply", before_claim=partial(notes.send, some(draw)))
    notes.send(some(draw))
    assert_exact(notes.db, notes.messages)


def test_delete_and_fixed_time_are_removed_and_added(work, notes):
    messages = [note(key, rev, key) for key in (0, 1, 2) for rev in (1, 2)]
    notes.send([*messages, {**note(1, 3, 1, 7), "action": "removed"}])
    plain = PROJECT.replace("\n        delete: action = 'removed'", " {}")
    work.write(plain.replace("    key: id\n", "    key: id\n    fixed_time: true\n"))
    notes.run("apply")
    assert view(notes.db) == [(0, "2026-01-30", 1), (1, "2026-01-31", 7), (2, "2026-02-01", 1)]
    work.write(PROJECT)
    notes.run("apply")
    notes.send([note(0, 3, 40), note(1, 2, 40)])
    assert_exact(notes.db, notes.messages)


VISITS = """
streams:
  visits:
    fields: {id: int, shop: int, at: timestamp, email: {type: string, private: PRIVATE}}
dimensions:
  shops: {key: id, fields: {id: int, open: bool, since: timestamp}, file: shops.csv}
facts:
  visits:
    time: at
    key: id
    lookups: {shops: shop}
    from: {visits: {where: shops.open, columns: {id: id, at: at}}}
  openings:
    time: at
    lookups: {shops: shop}
    from: {visits: {columns: {id: id, at: shops.since}}}
"""


def visits(*rows):
    return [{"id": i, "shop": s, "at": f"2026-03-0{d}T00:00:00Z", "email": "e"} for i, s, d in rows]


def ids(db, fact):
    rows = db.store.rows(f"SELECT id, toDayOfMonth(at) AS day FROM {fact} ORDER BY id")
    return {row["id"]: row["day"] for row in rows}


def test_a_rebuild_finds_the_rows_that_a_lookup_brings_into_its_range(work):
    work.write(VISITS.replace("PRIVATE", "false"))
    work.write("id,open,since\n1,true,2026-03-01\n2,false,2026-03-01\n", "shops.csv")
    with work.open() as db:
        work.feed(db, "visits", visits((1, 1, 1), (2, 2, 2), (3, 2, 3), (4, 1, 4)))
        work.write("id,open,since\n1,true,2026-03-03\n2,true,2026-03-02\n", "shops.csv")
        day = ["--from", "2026-03-02", "--to", "2026-03-03"]
        out = work.cli("rebuild", "visits", *day).out
        assert "2 of 2 messages" in out and "left out" in out
        assert "Reads every message" in work.cli("rebuild", "openings", *day).out
        assert ids(db, "visits") == {1: 1, 2: 2, 4: 4}
        assert ids(db, "openings") == {1: 1, 2: 2, 3: 2, 4: 1}


def test_a_load_that_was_killed_before_the_ledger_is_taken_back(work):
    work.write(VISITS.replace("PRIVATE", "true").partition("  openings:")[0])
    work.write("id,open,since\n1,true,2026-03-01\n", "shops.csv")
    rows = visits((1, 1, 1), (2, 9, 2), ("bad", 1, 3))
    work.write("".join(f"{json.dumps(row)}\n" for row in rows), "x.jsonl")
    with work.open() as db:
        with patch.object(Ledger, "write", side_effect=Killed), pytest.raises(Killed):
            work.cli("load", "visits", "x.jsonl", "--load-id", "x")
        assert "Take back 3 messages" in work.cli("unload", "x").out
        tables = [t for t in db.store.tables() if t.startswith(("_fact", "_index"))]
        tables += [f"{t} FINAL WHERE NOT resolved" for t in ("_rejects", "_parked")]
        assert [t for t in tables if db.store.rows(f"SELECT 1 FROM {t}")] == []
        [loaded] = work.rows("load", "visits", "x.jsonl")
        assert (loaded["accepted"], loaded["parked"], loaded["rejected"]) == (1, 1, 1)
