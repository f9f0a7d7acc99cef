"""Settlers that run at the worst moments, in the batch path's gaps and against each other."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tallystream import Client
from tallystream.errors import Unavailable
from tallystream.query.model import Scope
from tallystream.rollups.settle import MAX_WAIT_SECONDS, Settler
from tallystream.storage import mark_merging
from tallystream.storage.marks import MarkWriter, versions

PROJECT = """
    streams:
      orders:
        fields: {id: int, v: int, at: timestamp, shop: string, amount: int}
    facts:
      orders: {time: at, key: id, version: v, fixed_time: true, by: shop, from: orders}
    metrics:
      revenue: {fact: orders, measure: sum(amount)}
      ids: {fact: orders, measure: unique(id)}
"""


def order(id, amount=5, shop="a", v=1):
    return {"id": id, "v": v, "at": "2026-03-01T10:30:00Z", "shop": shop, "amount": amount}


def numbers(db):
    """Revenue by shop, which the hourly rollup holds, and the daily rollups' count of ids."""
    client = Client(db, Scope.operator())
    revenue = client.query("revenue", by="shop").to_pylist()
    ids = client.query("ids", grain="day")["value"].to_pylist()
    assert client.query("ids")["value"].to_pylist() == ids, "the bitmaps differ"
    return {row["shop"]: row["value"] for row in revenue}, sum(ids)


def settle(db):
    return Settler(db).settle(everything=True)


@pytest.fixture
def db(work):
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "orders", [order(1)])
        yield db


def once(monkeypatch, owner, method, replacement, when=lambda *_: True):
    """Gives one call of a method to `replacement`, as a function that makes that call."""
    real = getattr(owner, method)

    def patched(*arguments):
        if not when(*arguments):
            return real(*arguments)
        monkeypatch.setattr(owner, method, real)
        return replacement(lambda: real(*arguments))

    monkeypatch.setattr(owner, method, patched)


def is_recompute(sql, *_):
    return "INSERT INTO `_rollup" in sql


def test_a_settled_hour_is_read_from_its_rollup(db):
    assert settle(db) == 3
    db.store.delete(db.fact_table("orders"), "1")
    assert numbers(db) == ({"a": 5}, 1)


def test_a_settlement_between_a_mark_and_its_facts(work, db, monkeypatch):
    def then_settle(mark):
        mark()
        assert settle(db) == 0
        assert numbers(db) == ({"a": 5}, 1)

    once(monkeypatch, MarkWriter, "open", then_settle)
    work.feed(db, "orders", [order(2)], first=1)
    assert numbers(db) == ({"a": 10}, 2)
    assert settle(db) == 3
    assert numbers(db) == ({"a": 10}, 2)


def test_a_batch_between_a_settlement_and_its_look_at_the_marks(work, db, monkeypatch):
    def around(recompute):
        work.feed(db, "orders", [order(2)], first=1)
        recompute()
        work.feed(db, "orders", [order(3)], first=2)

    once(monkeypatch, db.store, "execute", around, is_recompute)
    settle(db)
    assert numbers(db) == ({"a": 15}, 3)


def test_a_version_moves_a_row_to_another_group(work, db):
    settle(db)
    work.feed(db, "orders", [order(1, 7, "b", v=2), order(1, 9, "c", v=0)], first=1)
    assert numbers(db) == ({"b": 7}, 1)
    assert settle(db) == 3
    assert numbers(db) == ({"b": 7}, 1)


def test_a_crashed_batch_keeps_its_hour_live_until_it_is_redone(work, db, monkeypatch):
    def crash(_):
        raise Unavailable("crashed")

    settle(db)
    once(monkeypatch, MarkWriter, "close", crash)
    with pytest.raises(Unavailable):
        work.feed(db, "orders", [order(2)], first=1)
    assert settle(db) == 0
    assert numbers(db) == ({"a": 10}, 2)
    work.feed(db, "orders", [order(2)], first=1)
    assert settle(db) == 3
    assert numbers(db) == ({"a": 10}, 2)


def test_a_settler_that_wakes_late_replaces_nothing_newer(work, db, monkeypatch):
    def late(recompute):
        work.feed(db, "orders", [order(2)], first=1)
        assert settle(db) == 3
        # Its row is made from the facts as they were when it fell asleep.
        db.store.delete(db.fact_table("orders"), "id = 2")
        recompute()

    once(monkeypatch, db.store, "execute", late, is_recompute)
    Settler(db).settle(everything=True)
    assert numbers(db) == ({"a": 10}, 2)


@pytest.mark.long
def test_several_settlers_at_once(work, db):
    done = Event()

    def keep_settling():
        settled = 0
        while not done.wait(0.01):
            settled += settle(db)
        return settled + settle(db)

    with ThreadPoolExecutor(3) as pool:
        settlers = [pool.submit(keep_settling) for _ in range(3)]
        try:
            for count in range(2, 8):
                work.feed(db, "orders", [order(count)], first=count)
                assert numbers(db) == ({"a": 5 * count}, count)
        finally:
            done.set()
    assert sum(settler.result() for settler in settlers) >= 2
    assert settle(db) == 0
    assert numbers(db) == ({"a": 35}, 7)


def test_an_hour_is_settled_once_quiet_or_after_a_while(work, db):
    now = 0
    settler = Settler(db, lambda: now)
    assert [settler.settle() for _ in range(3)] == [0, 3, 0]
    for offset in (1, 2):
        work.feed(db, "orders", [order(offset + 1)], first=offset)
        assert settler.settle() == 0
    now += MAX_WAIT_SECONDS["hour"]
    work.feed(db, "orders", [order(4)], first=3)
    assert settler.settle() == 1
    assert numbers(db) == ({"a": 20}, 4)


@pytest.mark.parametrize("dies", [None, "before its deletion", "after its deletion"])
def test_merged_marks_keep_their_version_and_lose_no_write(work, db, monkeypatch, dies):
    def marks():
        return db.store.rows(versions(db.fact_table("orders")))

    def crash(delete):
        if dies == "after its deletion":
            delete()
        raise Unavailable("crashed")

    monkeypatch.setattr(mark_merging, "MAX_WRITERS", 2)
    for id in (2, 3):
        work.feed(db, "orders", [order(id)], first=id)
    settle(db)
    if dies:
        once(monkeypatch, db.store, "delete", crash)
        with pytest.raises(Unavailable):
            mark_merging.merge_marks(db.store)
        assert any(mark["open"] for mark in marks())
    mark_merging.merge_marks(db.store)
    [merged] = marks()
    assert not merged["open"]
    assert merged["version"] >= 6
    assert settle(db) == (3 if merged["version"] > 6 else 0)
    assert dies or merged["version"] == 6
    work.feed(db, "orders", [order(4)], first=4)
    assert numbers(db) == ({"a": 20}, 4)
    work.cli("audit")
