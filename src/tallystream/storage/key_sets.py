"""The table `_key_sets`: which fields sampled messages lacked, and which other keys they had."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import LABEL, TIME

KEY_SETS = Table(
    "_key_sets",
    {
        "stream": LABEL,
        "absent": "Array(String)",
        "undeclared": "Array(Int64)",
        "rejected": "Bool",
        "last_seen": TIME,
    },
    order_by=["stream", "absent", "undeclared", "rejected"],
    engine="ReplacingMergeTree(last_seen)",
    # Long enough to compare a monthly load with the one before.
    ttl="toDateTime(last_seen) + INTERVAL 40 DAY",
)
_MAX_GROUPS, _MAX_IN_GROUP = 40, 20
_REFRESH_SECONDS = 3600

Paths = frozenset[tuple[str, ...]]


@dataclass(frozen=True)
class KeySet:
    absent: frozenset[str]
    """The declared fields that the message has no key for."""
    undeclared: frozenset[int]
    """Its other keys, by `key_hash`, so that the table holds no text of a message."""
    rejected: bool
    """Whether it is known to have been rejected for its keys."""


def key_hash(path: Sequence[str]) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(list(path)).encode()).digest()[:8]) >> 1


class KeySetWriter:
    """Writes each key set once an hour, and only so many: optional fields combine in many ways."""

    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream = store, stream
        self._known: dict[tuple[Paths, bool], set[frozenset[str]]] = {}
        self._unwritten: list[KeySet] = []
        self._cleared_at = time.monotonic()

    def add(self, absent: frozenset[str], undeclared: Paths, rejected: bool) -> None:
        group = undeclared, rejected
        # Rejects have room of their own.
        if group in self._known or len(self._known) < _MAX_GROUPS * (1 + rejected):
            known = self._known.setdefault(group, set())
            if absent not in known and len(known) < _MAX_IN_GROUP:
                known.add(absent)
                self._unwritten.append(
                    KeySet(absent, frozenset(map(key_hash, undeclared)), rejected)
                )

    def write(self) -> None:
        rows = [
            {
                "stream": self._stream,
                "absent": sorted(each.absent),
                "undeclared": sorted(each.undeclared),
                "rejected": each.rejected,
                "last_seen": datetime.now(UTC),
            }
            for each in self._unwritten
        ]
        self._store.insert(KEY_SETS.name, rows)
        self._unwritten = []
        if time.monotonic() - self._cleared_at > _REFRESH_SECONDS:
            self._known, self._cleared_at = {}, time.monotonic()


def read_key_sets(store: Store, stream: str) -> dict[KeySet, datetime]:
    """With when each was last seen."""
    rows = store.rows(f"""
        SELECT absent, undeclared, rejected, last_seen FROM {KEY_SETS.name} FINAL
        WHERE stream = {literal(stream)} ORDER BY last_seen DESC LIMIT 2000""")
    return {
        KeySet(frozenset(absent), frozenset(undeclared), rejected): last_seen
        for absent, undeclared, rejected, last_seen in map(dict.values, rows)
    }
