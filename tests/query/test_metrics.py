"""Every measure and option against a plain recount, whatever the state of the rollups."""

import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tallystream import Query
from tallystream.ingest.pipeline import Pipeline
from tallystream.query.model import Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tests import recount

MEASURES = {
    "count": ("count", None),
    "users": ("unique", "user"),
    "kinds": ("unique", "kind"),
    **{
        f"{function}_{column}": (function, column)
        for function in ("sum", "avg", "min", "max")
        for column in ("n", "price", "weight")
    },
}
FACTS = {
    "fixed": {"time": "at", "key": "id", "version": "v", "fixed_time": True},
    "moving": {"time": "seen", "key": "id", "version": "v"},
    "plain": {"time": "at"},
    "daily": {"time": "day"},
}
FIELDS = {
    "id": "int",
    "v": "int?",
    "at": "timestamp",
    "seen": "timestamp",
    "day": "date",
    "owner": "string",
    "shop": "string?",
    "kind": "string",
    "user": "int?",
    "n": "int?",
    "price": "decimal(2)?",
    "weight": "float",
}
EXPOSED = ["shop", "kind", "n", "price", "weight"]
COMPARISONS = [
    (("shop", "!=", "a"),),
    (("shop", "!=", None), ("shop", "<", "c")),
    (("n", ">", "-2"), ("n", "<=", "5"), ("n", "!=", "0")),
    (("price", ">=", "20.5"), ("weight", "<", "2.25")),
]
# Each of these lies just before a change of the clocks, or of the month.
ZONES = {
    "Europe/Berlin": datetime(2024, 10, 26, 18, tzinfo=UTC),
    "Asia/Kolkata": datetime(2024, 3, 31, 12, tzinfo=UTC),
    "America/Santiago": datetime(2024, 9, 7, 20, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2024, 4, 6, 10, tzinfo=UTC),
}


def project(zone):
    metrics = {
        f"{fact}-{name}": {"fact": fact, "measure": f"{function}({column or ''})"}
        for fact in FACTS
        for name, (function, column) in MEASURES.items()
        if fact == "fixed" or column in (None, "user", "price")
    }
    for name in ("count", "users", "avg_n", "min_price"):
        metrics[f"fixed-{name}-some"] = {**metrics[f"fixed-{name}"], "where": "n > 0"}
    shared = {"from": "events", "by": "shop", "tenant": "owner", "expose": EXPOSED}
    facts = {name: {**fact, **shared} for name, fact in FACTS.items()}
    parts = {
        "timezone": zone,
        "streams": {"events": {"fields": FIELDS}},
        "facts": facts,
        "metrics": metrics,
    }
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in parts.items())


class World:
    """Random events and queries, and the answers that they should have."""

    def __init__(self, db, zone, seed):
        self.db, self.zone, self.random = db, zone, random.Random(seed)
        self.times = [self.moment() for _ in range(60)]
        self.times[:3] = [moment - timedelta(days=20) for moment in self.times[:3]]
        self.log = [self.event() for _ in range(200)]
        self.stored = set()

    def moment(self):
        edge = self.random.choice([0, 0, -1, 1, 123_456_789])
        return ZONES[self.zone] + timedelta(
            minutes=30 * self.random.randrange(80), microseconds=edge
        )

    def event(self):
        pick, key = self.random.choice, self.random.randrange(len(self.times))
        return {
            "id": key,
            "v": pick([None, -1, 0, 1, 2]),
            "at": self.times[key],
            "seen": self.moment(),
            "day": self.moment().date(),
            "owner": pick("xy"),
            "shop": pick(["a", "b", "it's", None]),
            "kind": pick("pqr"),
            "user": pick([None, *range(8)]),
            "n": pick([None, *range(-5, 9)]),
            "price": pick([None, Decimal(self.random.randrange(-500, 9000)) / 100]),
            "weight": self.random.randrange(-40, 40) / 4,
        }

    def deliver(self, work, pipeline, offsets):
        messages = [json.dumps(self.log[offset], default=str) for offset in offsets]
        report = pipeline.process(work.batch("events", messages, offset=offsets))
        assert report.rejected == 0
        self.stored |= set(offsets)

    def rows(self, fact):
        events = [self.log[offset] for offset in sorted(self.stored)]
        rows = recount.current(events, "id", "v") if "key" in FACTS[fact] else events
        if fact == "daily":
            return [{**row, "time": recount.midnight(row["day"], self.zone)} for row in rows]
        return [{**row, "time": row[FACTS[fact]["time"]]} for row in rows]

    def query(self, name):
        pick = self.random.choice
        grain = pick([None, "hour", "hour", "day", "day", "week", "month", "quarter", "year"])
        by = pick([(), (), ("shop",), ("shop",), ("kind",), ("shop", "kind")])
        where = pick([(), (), (("shop", "it's"), ("shop", None)), (("kind", "p"),)])
        where += pick([(), (), (), *COMPARISONS])
        start, end = sorted([self.moment(), self.moment() + timedelta(hours=1, seconds=1)])
        start = pick([start, recount.bucket(start, "day", self.zone), None])
        start = start or (ZONES[self.zone] if grain == "hour" else None)
        cumulative, top = bool(grain) and pick([False, True]), pick([None, 2]) if by else None
        return Query(name, grain, by, where, start, pick([end, None]), cumulative, top)

    def check(self, query, tenant=None):
        fact, name, *some = query.name.split("-")
        rows = [row for row in self.rows(fact) if tenant in (None, row["owner"])]
        rows = [row for row in rows if not some or (row["n"] or 0) > 0]
        scope = Scope.for_tenant(tenant) if tenant else Scope.operator()
        result = run_query(self.db, query, scope)
        expected = recount.metric(rows, *MEASURES[name], query, self.zone)
        assert recount.cells(result) == expected, (query, tenant)
        assert len(result.to_arrow()) == len(expected)

    def check_some(self, count):
        for name in self.random.sample(list(self.db.layout.metrics), count):
            self.check(self.query(name), self.random.choice([None, None, "x"]))
        self.check(Query("fixed-sum_n", "hour", ("shop",), start=ZONES[self.zone]))
        self.check(Query("fixed-users", "day"))


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.long(but="Europe/Berlin")
def test_every_measure_equals_a_recount_before_during_and_after_settling(work, zone, seed=0):
    work.write(project(zone))
    with work.open() as db, Pipeline(db, "events") as pipeline:
        world = World(db, zone, f"{zone}{seed}")
        deliveries = [*range(len(world.log)), *world.random.sample(range(len(world.log)), 40)]
        world.random.shuffle(deliveries)

        world.deliver(work, pipeline, deliveries[:120])
        world.check_some(8)
        assert Settler(db).settle(everything=True) > 0
        world.check_some(8)
        # Some hours are now settled, and others are not.
        world.deliver(work, pipeline, deliveries[120:140])
        world.check_some(20)
        world.deliver(work, pipeline, deliveries[140:])
        assert Settler(db).settle(everything=True) > 0
        world.check_some(len(db.layout.metrics))
        assert Settler(db).settle(everything=True) == 0
