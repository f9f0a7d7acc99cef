"""Funnels against a plain recount."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from tallystream import Query
from tallystream.query.model import Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tests import recount

ZONE = "Europe/Berlin"
START = datetime(2024, 10, 26, 18, tzinfo=UTC)
STEPS = {
    "view": ("views", None, lambda row: row["kind"] == "view"),
    "dear": ("views", "price > 1", lambda row: row["kind"] == "view" and (row["price"] or 0) > 1),
    "cheap": ("views", "price < 3", lambda row: row["kind"] == "view" and (row["price"] or 9) < 3),
    "buy": ("purchases", None, lambda row: row["kind"] == "buy"),
}
FUNNELS = {
    "stages": (None, None, ["view", "dear", "buy"]),
    "checkout": ("user", 60, ["view", "buy"]),
    "again": ("user", 1440, ["view", "view", "view"]),
    "overlapping": ("user", 30, ["view", "dear", "cheap", "buy"]),
    "endless": ("user", None, ["cheap", "buy", "dear", "buy"]),
    "at_once": ("user", 0, ["cheap", "dear", "view"]),
}


def funnel(actor, minutes, steps):
    return {
        "actor": actor,
        "within": None if minutes is None else f"{minutes}m",
        "steps": [
            {"name": f"{step}{index}", "fact": STEPS[step][0], "where": STEPS[step][1]}
            for index, step in enumerate(steps)
        ],
    }


PROJECT = f"""
    timezone: {ZONE}
    streams:
      events:
        fields: {{kind: string, at: timestamp, user: "int?", price: "int?", shop: "string?",
          owner: int}}
    facts:
      views: {{time: at, by: shop, tenant: owner, from: {{events: {{where: kind = 'view'}}}}}}
      purchases: {{time: at, by: shop, tenant: owner, from: {{events: {{where: kind = 'buy'}}}}}}
    funnels: {json.dumps({name: funnel(*spec) for name, spec in FUNNELS.items()})}
"""


def feed(work, db, rows, first=0):
    messages = [json.dumps({"owner": 1, **row, "at": row["time"]}, default=str) for row in rows]
    assert work.feed(db, "events", messages, first).accepted == len(rows)


def events(rng):
    """Few moments for each user, so that ties and a window's very edge are common."""
    rows = []
    for user in [None, *range(40)]:
        base = START + timedelta(minutes=30 * rng.randrange(60))
        for _ in range(rng.randrange(1, 9)):
            later = timedelta(minutes=rng.choice([0, 0, 0, 30, 60, 90, 1440]))
            rows.append(
                {
                    "kind": rng.choice(["view", "view", "buy"]),
                    "time": base + later + timedelta(microseconds=rng.choice([0, 0, 0, 1])),
                    "user": user,
                    "price": rng.choice([None, 1, 2, 3]),
                    "shop": rng.choice(["a", "a", "a", "b", None]),
                    "owner": rng.choice([1, 1, 1, 2]),
                }
            )
    rng.shuffle(rows)
    return rows


def random_query(rng, name):
    grain, by = rng.choice([None, "hour", "day", "week"]), rng.choice([(), ("shop",)])
    start = rng.choice([None, START + timedelta(minutes=30 * rng.randrange(20))])
    end = rng.choice([None, START + timedelta(minutes=30 * rng.randrange(30, 70))])
    where = rng.choice([(), (), (("shop", "a"), ("shop", None))])
    cumulative, top = bool(grain) and rng.random() < 0.3, rng.choice([None, 2]) if by else None
    return Query(name, grain, by, where, start, end, cumulative, top)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long(but="0")
def test_funnels_equal_a_recount(work, seed):
    work.write(PROJECT)
    rng = random.Random(seed)
    rows = events(rng)
    with work.open() as db:
        feed(work, db, rows[:-20])
        Settler(db).settle(everything=True)
        feed(work, db, rows[-20:], len(rows) - 20)
        for name, (actor, minutes, steps) in FUNNELS.items():
            tests = {f"{step}{index}": STEPS[step][2] for index, step in enumerate(steps)}
            within = None if minutes is None else timedelta(minutes=minutes)
            for query in [Query(name), *(random_query(rng, name) for _ in range(4))]:
                tenant = rng.choice([None, None, 1])
                scope = Scope.for_tenant("1") if tenant else Scope.operator()
                own = [row for row in rows if tenant in (None, row["owner"])]
                expected = recount.funnel(own, tests, actor, within, query, ZONE)
                assert recount.cells(run_query(db, query, scope)) == expected, (query, tenant)


def test_one_event_fills_one_step_and_equal_times_are_in_order(work):
    work.write(PROJECT)
    order = [(1, "view"), (1, "buy"), (2, "buy"), (2, "view")]
    with work.open() as db:
        feed(work, db, [{"user": user, "kind": kind, "time": START} for user, kind in order])
    assert work.rows("query", "checkout") == [
        {"step": "view0", "value": 2},
        {"step": "buy1", "value": 2},
    ]
    assert [row["value"] for row in work.rows("query", "again")] == [2, 0, 0]
