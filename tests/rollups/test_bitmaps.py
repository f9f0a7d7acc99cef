"""Distinct counts from bitmaps agree with a recount, whatever the ids and the settled days."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from tallystream import Client
from tallystream.query.model import Scope
from tallystream.query.reader import Reader
from tallystream.rollups import bitmaps
from tallystream.rollups.settle import Settler

PROJECT = """
    streams:
      visits:
        fields: {id: int, v: int, at: timestamp, shop: string?, os: string, user: int?}
    facts:
      visits: {time: at, key: id, version: v, by: [shop, os], from: visits}
    metrics:
      users: {fact: visits, measure: unique(user), where: os != 'tv'}
"""
START = datetime(2026, 2, 26, tzinfo=UTC)
QUERIES = [
    {},
    {"by": "shop"},
    {"by": "os", "grain": "month", "where": {"shop": "a"}},
    {"grain": "day", "where": {"os": "ios"}},
    {"start": START + timedelta(hours=30), "end": START + timedelta(hours=100)},
]


def visits(draw, version, ids):
    return [
        {"id": draw.randrange(300), "v": version + n, "user": draw.choice([None, *ids])}
        | {"at": (START + timedelta(hours=draw.randrange(144))).isoformat()}
        | {"shop": draw.choice(["a", "b", None]), "os": draw.choice(["ios", "web", "tv"])}
        for n in range(200 if version < 1000 else 2)
    ]


def recount(messages, by=None, grain=None, where=(), start=START, end=None):
    users = defaultdict(set)
    for row in {message["id"]: message for message in messages}.values():
        at = datetime.fromisoformat(row["at"])
        chosen = dict(where).items() <= row.items() and start <= at and (not end or at < end)
        if chosen and row["os"] != "tv" and row["user"] is not None:
            bucket = grain and at.replace(hour=0, day=at.day if grain == "day" else 1)
            users[bucket, row.get(by)].add(row["user"])
    return {group: len(own) for group, own in users.items()}


def check(db, messages):
    for query in QUERIES:
        rows = Client(db, Scope.operator()).query("users", **query).to_pylist()
        found = {(r.get("bucket"), r.get(query.get("by"))): r["value"] for r in rows if r["value"]}
        assert found == recount(messages, **query), query


@pytest.mark.parametrize("late_ids", [range(50, 90), [-1, 2**32 + 1, 2**27]], ids=["dense", "wide"])
def test_bitmaps_agree_with_a_recount(work, late_ids):
    work.write(PROJECT)
    draw, messages = random.Random(1), []
    with work.open() as db:
        for version, ids in ((0, range(60)), (1000, late_ids), (2000, late_ids)):
            work.feed(db, "visits", new := visits(draw, version, ids), first=version)
            check(db, messages := messages + new)
            Settler(db).settle(everything=True)
        check(db, messages)
    work.cli("audit")


def test_settled_days_are_read_from_the_bitmaps_and_audited(work):
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "visits", messages := visits(random.Random(2), 0, range(60)))
        Settler(db).settle(everything=True)
        db.store.execute(
            f"ALTER TABLE {db.fact_table('visits')} UPDATE user = user + 100 WHERE 1",
            {"mutations_sync": 2},
        )
    assert "The rollup differs from a recount in the day" in work.cli("audit", check=False).out
    with work.open() as db:
        db.store.delete(db.fact_table("visits"), "1")
        [row] = Client(db, Scope.operator()).query("users").to_pylist()
        assert {(None, None): row["value"]} == recount(messages)


def test_a_day_that_gets_too_many_groups_during_a_read_is_taken_from_the_fact(work, monkeypatch):
    work.write(PROJECT)
    draw, plan = random.Random(3), Reader.from_bitmaps
    with work.open() as db:
        work.feed(db, "visits", messages := visits(draw, 0, range(60)))
        Settler(db).settle(everything=True)

        def then_resettle(*arguments):
            if sql := plan(*arguments):
                monkeypatch.setattr(bitmaps, "MAX_GROUPS", 1)
                work.feed(db, "visits", messages, first=1000)
                Settler(db).settle(everything=True)
            return sql

        monkeypatch.setattr(Reader, "from_bitmaps", then_resettle)
        check(db, messages)
        assert bitmaps.MAX_GROUPS == 1
