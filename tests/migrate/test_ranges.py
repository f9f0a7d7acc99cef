"""`rebuild` and `unload` touch only what they must, and end where a recount does."""

import json
import random

import pytest

from tallystream.audit.run import audit
from tallystream.rollups.settle import Settler
from tallystream.storage.ledger import Ledger
from tests.migrate.interruptions import Killed, at, killed, watching
from tests.storage.notes import PROJECT, assert_exact, note, random_message, recount, removal, view

DAY = ["--from", "2026-01-31", "--to", "2026-02-01"]


@pytest.fixture
def notes(work, hasty):
    work.write(PROJECT)
    with work.open() as keeps_the_engine_running:
        keeps_the_engine_running.store.exclusive = False
        yield Notes(work)


class Notes:
    def __init__(self, work):
        self.work, self.messages, self.loads, self.next = work, {}, {}, 1

    def send(self, messages, load_id="", db=None):
        if db is None:
            with self.work.open() as opened:
                return self.send(messages, load_id, opened)
        self.work.feed(db, "notes", messages, self.next, load_id=load_id)
        self.loads[load_id] = dict(enumerate(messages, self.next))
        self.messages |= self.loads[load_id]
        self.next += len(messages)
        return Settler(db).settle(everything=True)

    def forget(self, load_id):
        self.messages = {k: v for k, v in self.messages.items() if k not in self.loads[load_id]}

    def expire(self, load_id):
        with self.work.open() as db:
            db.store.delete("_raw", f"load_id = '{load_id}'")

    def check(self):
        with self.work.open() as db:
            assert_exact(db, self.messages)


def test_rebuilds_and_unloads_of_a_fact_with_deletes_give_the_recount(work, notes):
    draw = random.Random(2)
    for load_id in "abc":
        notes.send([random_message(draw, 40) for _ in range(40)], load_id)
    work.cli("rebuild", "notes", *DAY)
    notes.check()
    assert killed(work, "after LINK _fact", "unload", "b")
    assert work.rows("query", "words") == [{"value": sum(r[2] for r in recount(notes.messages))}]
    assert "deletes." in work.cli("unload", "b").out
    notes.forget("b")
    notes.check()
    notes.send([random_message(draw, 40) for _ in range(40)])
    with work.open() as db:
        assert_exact(db, notes.messages)
        assert audit(db).failures == []


def test_a_version_that_the_load_displaces_after_planning_comes_back(work, notes):
    notes.send([note(1, 1, 0), note(2, 1, 1)])
    notes.send([note(3, 1, 2)], "wrong")
    with work.open() as db:

        def arrive():
            work.feed(db, "notes", [removal(1, 2), note(2, 2, 40)], 0, source=2, load_id="wrong")

        with watching(at("before INSERT INTO _applied", arrive)):
            work.cli("unload", "wrong")
    notes.forget("wrong")
    notes.check()


def test_a_delete_outlives_its_message_and_is_not_unloaded_at_a_loss(work, notes):
    notes.send([note(1, 1, 1), note(2, 1, 1)], "first")
    notes.send([removal(1, 2)], "expired")
    notes.send([removal(2, 2)], "wrong")
    notes.expire("expired")
    assert "destroys" not in work.cli("unload", "wrong", "--dry-run").out
    work.cli("rebuild", "notes", *DAY)
    notes.check()
    work.write(PROJECT.replace("key: id", "key: [id, rev]"))
    assert "Drops 1 delete" in work.cli("apply", check=False).err
    work.write(PROJECT)
    notes.expire("first")
    assert "Up to 1 key" in work.cli("unload", "wrong", check=False).err


def test_a_column_is_added_while_a_worker_writes(work, notes):
    draw = random.Random(3)
    notes.send([random_message(draw, 20) for _ in range(40)], "old")
    notes.send([random_message(draw, 20) for _ in range(20)])
    notes.expire("old")
    with work.open() as db:
        work.write(PROJECT.replace("words: int?", "words: int?\n      tag: string?"))
        late = [random_message(draw, 20) for _ in range(20)]
        with watching(at("before INSERT INTO _applied", lambda: notes.send(late, db=db))):
            assert "Hold ingestion" in work.cli("apply").out
    notes.check()
    notes.send([random_message(draw, 20) for _ in range(20)])
    notes.check()


def test_delete_and_fixed_time_are_removed_and_added(work, notes):
    messages = [note(key, rev, key) for key in (0, 1, 2) for rev in (1, 2)]
    notes.send([*messages, {**note(1, 3, 1, 7), "action": "removed"}])
    plain = PROJECT.replace("\n        delete: action = 'removed'", " {}")
    work.write(plain.replace("    key: id\n", "    key: id\n    fixed_time: true\n"))
    work.cli("apply")
    with work.open() as db:
        assert view(db) == [(0, "2026-01-30", 1), (1, "2026-01-31", 7), (2, "2026-02-01", 1)]
    work.write(PROJECT)
    work.cli("apply")
    notes.send([note(0, 3, 40), note(1, 2, 40)])
    notes.check()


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
  plain:
    time: at
    from: {visits: {columns: {id: id, at: at}}}
metrics:
  seen: {fact: plain}
"""


def write_visits(work, name, *visits):
    rows = [
        {"id": i, "shop": s, "at": f"2026-03-0{d}T00:00:00Z", "email": "e"} for i, s, d in visits
    ]
    work.write("".join(f"{json.dumps(row)}\n" for row in rows), name)


def ids(db, fact):
    rows = db.store.rows(f"SELECT id, toDayOfMonth(at) AS day FROM {fact} ORDER BY id")
    return {row["id"]: row["day"] for row in rows}


def test_a_rebuild_reads_beyond_its_range_only_where_a_lookup_can_bring_rows_in(work):
    work.write(VISITS.replace("PRIVATE", "false"))
    work.write("id,open,since\n1,true,2026-03-01\n2,false,2026-03-01\n", "shops.csv")
    write_visits(work, "a.jsonl", (1, 1, 1), (2, 2, 2), (3, 2, 3), (4, 1, 4))
    with work.open():
        work.cli("load", "visits", "a.jsonl")
        work.write("id,open,since\n1,true,2026-03-03\n2,true,2026-03-02\n", "shops.csv")
        day = ["--from", "2026-03-02", "--to", "2026-03-03"]
        assert "left out" in work.cli("rebuild", "visits", *day).out
        assert "Reads every message" in work.cli("rebuild", "openings", *day).out
        with watching(seen := at("never", None)):
            out = work.cli("rebuild", "plain", *day).out
        assert "1 of 1 message that" in out and "table of 4 rows" in out
        assert sum(it.startswith("after INSERT INTO _rollup_plain") for it in seen.seen) == 1
        with work.open() as db:
            assert ids(db, "visits") == {1: 1, 2: 2, 4: 4}
            assert ids(db, "openings") == {1: 1, 2: 2, 3: 2, 4: 1}
            assert audit(db).failures == []


def test_a_load_that_was_killed_before_the_ledger_is_taken_back(work, monkeypatch):
    work.write(VISITS.replace("PRIVATE", "true"))
    work.write("id,open,since\n1,true,2026-03-01\n", "shops.csv")
    write_visits(work, "x.jsonl", (1, 1, 1), (2, 9, 2), ("bad", 1, 3))

    def kill(*_):
        raise Killed

    with work.open():
        # The second time, the ledger has the messages as taken back.
        for _ in range(2):
            with monkeypatch.context() as patched, pytest.raises(Killed):
                patched.setattr(Ledger, "write", kill)
                work.cli("load", "visits", "x.jsonl", "--load-id", "x")
            assert "Take back 3 messages" in work.cli("unload", "x").out
            with work.open() as db:
                tables = [t for t in db.store.tables() if t.startswith(("_fact", "_index"))]
                tables += [f"{t} FINAL WHERE NOT resolved" for t in ("_rejects", "_parked")]
                assert [t for t in tables if db.store.rows(f"SELECT 1 FROM {t}")] == []
                assert audit(db).failures == []
        [loaded] = work.rows("load", "visits", "x.jsonl")
        assert (loaded["accepted"], loaded["parked"], loaded["rejected"]) == (1, 1, 1)
        assert work.rows("query", "seen") == [{"value": 2}]
