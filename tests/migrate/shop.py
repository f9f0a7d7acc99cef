"""A small project with many switches, its messages, and its numbers in plain Python."""

import json
import random
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from tallystream.audit.run import audit
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query

START = datetime(2026, 3, 1, 20)
TOWNS = {0: "north", 1: "south", 2: "north"}
"""The shop 3 has no row."""
SOURCES = {"orders": 1 << 40, "returns": 2 << 40, "shops": 3 << 40}


@dataclass(frozen=True)
class Spec:
    timezone: str = "UTC"
    amount: str = "int"
    positive: bool = False
    """A check that rejects some messages."""
    time: str = "at"
    key: tuple = ()
    versioned: bool = False
    where: bool = False
    doubled: bool = False
    tag: bool = False
    town: str | None = None
    """The `missing` of a lookup, if there is one."""
    by: bool = False
    returns: bool = False
    """A second route, from a second stream."""
    views: bool = False
    """A second fact, whose own field rejects some messages."""
    shops: bool = False
    """One more metric."""

    def text(self):
        fields = {"id": "int", "at": "timestamp", "sent": "timestamp", "kind": "string"}
        fields |= {"amount": self.amount, "shop": "int"}
        columns = {name: name for name in fields}
        columns["amount"] += " * 2" * self.doubled
        if self.tag:
            fields["tag"], columns["tag"] = "string?", "tag"
        if self.town:
            columns["town"] = "shops.town"
        route = {"columns": columns} | ({"where": "kind != 'c'"} if self.where else {})
        sales = {
            "time": self.time,
            "key": self.key,
            "version": ["amount"] if self.versioned and self.key else [],
            "by": ["kind"] if self.by else [],
            "lookups": {"shops": {"key": "shop", "missing": self.town}} if self.town else {},
            "from": {"orders": route} | ({"returns": route} if self.returns else {}),
        }
        views = {
            "time": "at",
            "from": {"orders": {"where": "kind = 'a'", "fields": {"page": "int"}}},
        }
        metrics = {"total": {"fact": "sales", "measure": "sum(amount)"}, "sold": {"fact": "sales"}}
        metrics |= {"shops": {"fact": "sales", "measure": "unique(shop)"}} if self.shops else {}
        metrics |= {"pages": {"fact": "views", "measure": "sum(page)"}} if self.views else {}
        checks = {"positive": "amount > 0"} if self.positive else {}
        project = {
            "timezone": self.timezone,
            "streams": {
                "orders": {"fields": fields, "checks": checks},
                "returns": {"fields": fields},
                "shops": {"fields": {"shop": "int", "town": "string"}},
            },
            "dimensions": {"shops": {"key": "shop", "stream": "shops"}},
            "facts": {"sales": sales} | ({"views": views} if self.views else {}),
            "metrics": metrics,
        }
        return "".join(f"{key}: {json.dumps(value)}\n" for key, value in project.items())

    def totals(self, sent):
        """`total` by local day, from the messages of each stream."""
        zone, rows = ZoneInfo(self.timezone), {}
        for stream in ("orders", "returns") if self.returns else ("orders",):
            for offset, message in enumerate(sent[stream]):
                if self._gives_a_row(stream, message):
                    key = tuple(message[name] for name in self.key) or (stream, offset)
                    best = rows.setdefault(key, message)
                    if self.versioned and message["amount"] > best["amount"]:
                        rows[key] = message
        totals = Counter()
        for row in rows.values():
            moment = datetime.fromisoformat(row[self.time])
            day = (moment.astimezone(zone) if moment.tzinfo else moment).date()
            totals[day] += Decimal(str(row["amount"])) * (1 + self.doubled)
        return {day: total for day, total in totals.items() if total}

    def _gives_a_row(self, stream, message):
        if isinstance(message, str) or (self.amount == "int" and message["amount"] % 1):
            return False
        if stream == "orders" and self.positive and message["amount"] <= 0:
            return False
        if stream == "orders" and self.views and message["kind"] == "a" and "page" not in message:
            return False
        waits = self.town == "park" and message["shop"] not in TOWNS
        return not (waits or (self.where and message["kind"] == "c"))


class Shop:
    """A folder, with the messages that it has been sent."""

    def __init__(self, work, spec=Spec(), seed=0, *, clean=False):
        """`clean` messages pass every contract."""
        self.work, self.clean = work, clean
        self.random = random.Random(seed)
        self.sent = {stream: [] for stream in SOURCES}
        self.write(spec)

    def write(self, spec):
        self.spec = spec
        self.work.write(spec.text())

    def stock(self, db):
        self.send(db, "shops", [{"shop": shop, "town": town} for shop, town in TOWNS.items()])

    def messages(self, count):
        return [self._message() for _ in range(count)]

    def _message(self):
        draw = self.random
        at, sent = (START + timedelta(minutes=draw.randrange(3000)) for _ in range(2))
        message = {
            "id": draw.randrange(40),
            "at": at.isoformat(),
            "sent": f"{sent.isoformat()}Z",
            "kind": draw.choice("abc"),
            "amount": draw.randrange(1, 9),
            "shop": draw.randrange(3 if self.clean else 4),
            "tag": draw.choice(["x", "y", None]),
            "page": draw.randrange(5),
        }
        match None if self.clean else draw.randrange(12):
            case 0:
                return "{broken"
            case 1:
                message["amount"] = draw.choice([2.5, 9.5])
            case 2:
                message["amount"] = -3
            case 3:
                del message["page"]
        return message

    def send(self, db, stream, messages, **columns):
        first = len(self.sent[stream])
        self.work.feed(db, stream, messages, first, source=SOURCES[stream], **columns)
        self.sent[stream] += messages

    def check(self, db):
        """The numbers are those of a plain recount, and everything reconciles."""
        found = series(db, "total", grain="day")
        days = {row["bucket"].date(): row["value"] for row in found if row["value"]}
        assert days == self.spec.totals(self.sent)
        for stream, messages in self.sent.items():
            assert sum(outcomes(db, stream).values()) == len(messages)
        assert audit(db).failures == []


def series(db, name, **options):
    return run_query(db, Query.parse(name, **options), Scope.operator()).rows


def outcomes(db, stream):
    counts = Counter()
    for tally in db.ledger.outcome_counts(stream):
        counts[tally.outcome] += tally.messages
    return counts


def leftovers(db):
    """The tables of facts and drafts that the project does not use."""
    own = {table for table in db.store.tables() if table.startswith(("_fact", "_dim", "_scratch"))}
    return own - set(db.applied.tables.values())
