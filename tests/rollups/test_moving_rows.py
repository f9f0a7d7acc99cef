"""A new version moves a row to another day after a read has chosen which buckets are settled."""

import pytest

from tallystream import Client, Query
from tallystream.query.model import Scope
from tallystream.rollups.settle import Settler

PROJECT = """
    streams:
      orders:
        fields: {id: int, v: int, at: timestamp, amount: int}
    facts:
      orders: {time: at, key: id, version: v, from: orders}
    metrics:
      orders: {fact: orders}
      revenue: {fact: orders, measure: sum(amount)}
      ids: {fact: orders, measure: unique(id)}
"""
SETTLED, UNSETTLED, EMPTY = 1, 2, 3
"""Days of March."""


def order(id, day, v=1):
    return {"id": id, "v": v, "at": f"2026-03-{day:02}T10:30:00Z", "amount": 1}


@pytest.fixture
def db(work):
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "orders", [order(SETTLED, SETTLED)])
        Settler(db).settle(everything=True)
        work.feed(db, "orders", [order(UNSETTLED, UNSETTLED)], first=1)
        yield db


def move_before_reads(work, db, monkeypatch, id, days, *, settle=False):
    """Before each statement that reads a rollup's values, moves the order to the next of `days`."""
    rows, moves = db.store.rows, enumerate(days, 2)

    def patched(sql, *settings):
        reads_rollup = "_rollup_" in sql and "_time" in sql
        version, day = next(moves, (None, None)) if reads_rollup else (None, None)
        if day:
            work.feed(db, "orders", [order(id, day, version)], first=version)
        found = rows(sql, *settings)
        if day and settle:
            Settler(db).settle(everything=True)
        return found

    monkeypatch.setattr(db.store, "rows", patched)


def total(db, query):
    column = "value" if isinstance(query.name, str) else query.name[0]
    return sum(row[column] for row in Client(db, Scope.operator()).run(query).rows)


@pytest.mark.parametrize(
    ("query", "id", "day"),
    [
        (Query("revenue"), SETTLED, UNSETTLED),
        (Query("revenue"), UNSETTLED, SETTLED),
        (Query("revenue"), UNSETTLED, EMPTY),
        (Query("ids", "day"), SETTLED, UNSETTLED),
        (Query("ids"), UNSETTLED, SETTLED),
        (Query(["revenue", "orders"], separately=True), SETTLED, UNSETTLED),
    ],
)
def test_a_moving_row_counts_once(work, db, monkeypatch, query, id, day):
    move_before_reads(work, db, monkeypatch, id, [day])
    assert total(db, query) == 2


def test_it_counts_once_if_its_hours_are_settled_again_before_the_read_ends(work, db, monkeypatch):
    move_before_reads(work, db, monkeypatch, SETTLED, [UNSETTLED], settle=True)
    assert total(db, Query("revenue")) == 2


def test_a_read_ends_although_a_row_moves_during_every_attempt(work, db, monkeypatch):
    move_before_reads(work, db, monkeypatch, UNSETTLED, range(EMPTY, 30))
    assert total(db, Query("revenue")) == 2
