"""Stores duplicates, versions and deletes in a scratch database, and recounts them in Python."""

import json
import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from tallystream.audit.run import audit
from tallystream.batch.model import Batch
from tallystream.clickhouse.base import Store
from tallystream.ingest.pipeline import Pipeline
from tallystream.project.loader import parse_project
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tallystream.runtime.workspace import attach
from tallystream.storage.database import Database

Message = dict[str, Any]

_PROJECT = """
name: scratch
timezone: %s
streams:
  orders:
    fields: {id: int, rev: int, at: timestamp, user: int, amount: int, gone: bool}
facts:
  orders: {time: at, key: id, version: rev, from: {orders: {delete: gone}}}
metrics:
  amount: {fact: orders, measure: sum(amount)}
  buyers: {fact: orders, measure: unique(user)}
"""
_KEYS, _VERSIONS, _BATCHES = 200, 3, 3
_START = datetime(2026, 3, 27, tzinfo=UTC)


def differences(store: Store, timezone: str) -> str | None:
    """Reads after each batch, before and after settling. The second batch is delivered twice."""
    db = attach(parse_project(_PROJECT % json.dumps(timezone), Path("scratch.yaml"), {}), store)
    messages, now = _messages(), datetime.now(UTC)
    size = len(messages) // _BATCHES
    with Pipeline(db, "orders") as pipeline:
        for number in (0, 1, 1, 2):
            offsets = range(number * size, (number + 1) * size)
            values = [json.dumps(messages[offset]).encode() for offset in offsets]
            pipeline.process(
                Batch.of(
                    "orders", value=values, source=1, offset=offsets, sent_at=now, arrived_at=now
                )
            )
            expected = _recount(messages[: offsets.stop], ZoneInfo(timezone))
            for when in ("before", "after"):
                if (found := _figures(db)) != expected:
                    return _describe(found, expected, f"batch {number + 1}, {when} settling")
                Settler(db).settle(everything=True)
    return " ".join(finding.what for finding in audit(db).failures) or None


def _messages() -> list[Message]:
    """Versions that move in time and arrive in any order. Some delete, and some are sent again."""
    draw = random.Random(1)
    messages = [
        {
            "id": key,
            "rev": version,
            "at": (_START + timedelta(minutes=draw.randrange(5 * 24 * 60))).isoformat(),
            "user": draw.randrange(60),
            "amount": draw.randrange(1, 1000),
            "gone": draw.random() < 0.15,
        }
        for key in range(_KEYS)
        for version in range(_VERSIONS)
    ]
    messages += draw.sample(messages, 30 * _BATCHES)
    draw.shuffle(messages)
    return messages


def _recount(messages: list[Message], zone: ZoneInfo) -> dict[date, tuple[int, int]]:
    latest = {message["id"]: message for message in sorted(messages, key=lambda it: it["rev"])}
    days = defaultdict(list)
    for message in latest.values():
        if not message["gone"]:
            days[datetime.fromisoformat(message["at"]).astimezone(zone).date()].append(message)
    return {
        day: (sum(it["amount"] for it in own), len({it["user"] for it in own}))
        for day, own in days.items()
    }


def _figures(db: Database) -> dict[date, tuple[int, int]]:
    rows = run_query(db, Query(["amount", "buyers"], "day"), Scope.operator()).rows
    return {row["bucket"].date(): (row["amount"], row["buyers"]) for row in rows if row["buyers"]}


def _describe(found: dict[date, Any], expected: dict[date, Any], when: str) -> str:
    day = min(day for day in {*found, *expected} if found.get(day) != expected.get(day))
    return (
        f"After {when}, the sum and the distinct count of {day} are {found.get(day)}, and a "
        f"recount gives {expected.get(day)}. Do not use this server until the check passes. Look "
        "for a row policy or a filter on this user, and for a proxy that caches results."
    )
