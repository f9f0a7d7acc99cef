"""Facts whose rows move in time or are deleted: any order, races between workers, and crashes."""

import random
from contextlib import contextmanager, suppress
from itertools import count
from unittest.mock import patch

import pytest

from tallystream.errors import Error, ProjectError
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.storage.key_index import index_name
from tallystream.storage.retraction import Retraction
from tests.storage.notes import PROJECT, assert_exact, note, random_message, recount, removal, view


@pytest.fixture
def db(work):
    work.write(PROJECT)
    with work.open() as opened:
        yield opened


def merge(db):
    if not db.project.store.cluster:
        own = db.fact_table("notes")
        for table in db.store.tables() & {own, index_name(own)}:
            db.store.execute(f"OPTIMIZE TABLE `{table}` FINAL")


@contextmanager
def after_write(db, number, action):
    """Calls `action` once, after that many writes to the fact's two tables."""
    write, writes = db.store.write, count(1)

    def counting(table, *arguments, **options):
        write(table, *arguments, **options)
        if table.endswith(db.fact_table("notes")) and next(writes) == number:
            action()

    with patch.object(db.store, "write", counting):
        yield


def test_any_order_of_arrival_gives_the_recount(work, db):
    draw = random.Random(1)
    messages = {offset: random_message(draw, 40) for offset in range(1, 241)}
    firsts, sent = draw.sample(range(1, 241, 30), 8), {}
    with Pipeline(db, "notes") as pipeline:
        for number, first in enumerate(firsts):
            some = {offset: messages[offset] for offset in range(first, first + 30)}
            report = pipeline.process(work.batch("notes", list(some.values()), first))
            assert report.accepted == 30
            sent |= some
            if number % 2:
                merge(db)
                Settler(db).settle(everything=True)
            assert_exact(db, sent)


@pytest.mark.parametrize("step", [1, 2])
def test_two_workers_that_race_on_a_key_never_show_two_rows_or_none(work, db, step):
    """Each key has another order of the stored row and the two workers' messages."""
    cases = [
        (note(0, 1, 0), note(0, 2, 40), note(0, 3, 400)),
        (note(1, 1, 0), note(1, 3, 40), note(1, 2, 400)),
        (note(2, 3, 0), note(2, 1, 40), note(2, 2, 400)),
        (note(3, 1, 0), note(3, 3, 40, 5), note(3, 2, 40, 7)),
        (note(4, 1, 0), removal(4, 2), note(4, 3, 400)),
        (note(5, 1, 0), removal(5, 3), note(5, 2, 400)),
        (note(6, 1, 0), note(6, 2, 40), removal(6, 2)),
        (removal(7, 1), note(7, 3, 40), note(7, 2, 400)),
    ]
    stored, first, second = zip(*cases, strict=True)
    messages = dict(enumerate([*stored, *first, *second], 1))
    work.feed(db, "notes", stored, 1)

    def overtake():
        merge(db)
        work.feed(db, "notes", second, 17)
        assert view(db) == recount(messages)

    with after_write(db, step, overtake):
        work.feed(db, "notes", first, 9)
    assert_exact(db, messages)


def test_a_crash_shows_the_old_rows_or_the_new_and_the_retry_ends_exact(work, db):
    def crash():
        raise Error("killed")

    messages = {1: note(0, 0, 0), 2: note(1, 0, 0)}
    work.feed(db, "notes", list(messages.values()), 1)
    for step in (1, 2, 3):
        before, first = recount(messages), len(messages) + 1
        some = [note(0, step, 40 * step), note(1, step, 1) if step % 2 else removal(1, step)]
        messages |= dict(enumerate(some, first))
        with after_write(db, step, crash), suppress(Error):
            work.feed(db, "notes", some, first)
        assert view(db) == (before if step == 1 else recount(messages))
        merge(db)
        work.feed(db, "notes", some, first)
        assert_exact(db, messages)


def test_a_retracted_winner_gives_way_to_the_entry_that_it_had_beaten(work, db):
    messages = dict(enumerate([removal(0, 1), note(0, 2, 1), note(1, 1, 2), note(2, 1, 40)], 1))
    work.feed(db, "notes", list(messages.values()), 1)
    Settler(db).settle(everything=True)
    retraction = Retraction(db, "notes")
    retracted = retraction.retract("_offset IN (2, 3)")
    del messages[2], messages[3]
    assert_exact(db, messages)
    # Until it is finished, a second attempt finds the same keys.
    assert len(retracted.key_hashes) == len(retraction.retract("false").key_hashes) == 2
    retraction.finish(retraction.retract("false"))
    assert not len(retraction.retract("false").key_hashes)
    messages |= {5: note(0, 1, 1), 6: note(1, 0, 2)}
    work.feed(db, "notes", [messages[5], messages[6]], 5)
    assert_exact(db, messages)


def test_a_delete_needs_only_its_key_and_version(work):
    work.write("id,name\n1,a\n", "shops.csv")
    work.write("""
        streams:
          events:
            fields: {id: int, rev: int, type: string?, gone: bool?, at: timestamp?, shop: int?}
        dimensions:
          shops: {key: id, fields: {id: int, name: string}, file: shops.csv}
        facts:
          orders:
            time: at
            key: id
            version: rev
            fixed_time: true
            lookups: {shops: "ifNull(shop, 9)"}
            from:
              events:
                where: type = 'order' AND shops.name = 'a'
                delete: gone
                fields: {total: int}
                checks: {paid: total > 0}
                columns: {id: id, rev: rev, at: at, each: "intDiv(100, total)", name: shops.name}
    """)
    order = {"rev": 1, "type": "order", "at": "2026-03-01T00:00:00Z", "shop": 1, "total": 5}
    messages = [
        *({**order, "id": key} for key in (1, 2, 3)),
        {"id": 1, "rev": 1, "gone": True},
        {"id": 2, "rev": 2, "gone": True, "type": "refund"},
        {"id": 3, "rev": 0, "gone": True},
        {"id": 4, "rev": 1, "type": "order"},
    ]
    with work.open() as db:
        report = work.feed(db, "events", messages, 1)
    assert (report.accepted, report.skipped, report.rejected, report.parked) == (5, 1, 1, 0)
    rows = work.rows("sql", "SELECT id, each FROM orders ORDER BY id")
    assert rows == [{"id": 2, "each": 20}, {"id": 3, "each": 20}]


def test_a_delete_needs_a_key(work):
    work.write(PROJECT.replace("    key: id\n    version: rev\n", ""))
    with pytest.raises(ProjectError, match="deleted by its key"), work.open():
        pass
