"""Recomputes the rollup buckets that writes have touched.

A bucket's version is read before its facts, and stored in the same row as its numbers. A write
that comes in between raises the version, so that no read uses the row. Settlers therefore need no
lock, and the clock only decides when the work is worth doing.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby, islice

import structlog

from tallystream.clickhouse.base import Settings
from tallystream.clickhouse.errors import OUT_OF_RANGE, EngineError, StoreUnavailable
from tallystream.clickhouse.limits import READING
from tallystream.rollups.definitions import rollups
from tallystream.rollups.rollup import UNSETTLED, Rollup
from tallystream.storage.database import Database
from tallystream.storage.marks import close_abandoned, marks_fingerprint, versions

log = structlog.get_logger()

MAX_ROWS = 2_000_000
"""The rows of a fact that one statement recomputes, unless one bucket has more."""
MAX_BUCKETS = 2_500
"""The most buckets in one statement."""
MAX_STATEMENTS = 4
"""How many statements a rollup gets in one round, so that a round is soon over."""
MAX_WAIT_SECONDS = {"hour": 60, "day": 600}
"""Seconds after which a bucket is settled although writes to it go on."""

RETRY_SECONDS = 600
"""Seconds before a bucket that could not be computed is tried again."""

_SETTLING: Settings = {
    **READING,
    "max_execution_time": 600,
    # Shards must not each insert their own share of a bucket.
    "parallel_distributed_insert_select": 0,
}
_OVER_LIMIT = ("MEMORY_LIMIT_EXCEEDED", "TIMEOUT_EXCEEDED")


@dataclass(frozen=True)
class _Waiting:
    """An unsettled bucket: its version in the last round, and when it was first seen."""

    version: int
    since: float


class Settler:
    """For one thread at a time. Any number may work on one store."""

    def __init__(self, db: Database, clock: Callable[[], float] = time.monotonic) -> None:
        self._db = db
        self._clock = clock
        self._rollups = [
            rollup
            for fact in db.layout.facts.values()
            for rollup in rollups(db.layout, fact, db.fact_table(fact.name))
        ]
        self._waiting: dict[str, dict[int, _Waiting]] = {}
        self._retry_at: dict[tuple[str, int], float] = {}
        self._settled_fingerprint: int | None = None

    def settle(self, everything: bool = False) -> int:
        """Settles the buckets with no write since the last call, or all, and returns how many."""
        if not self._rollups:
            return 0
        fingerprint = marks_fingerprint(self._db.store)
        if fingerprint == self._settled_fingerprint and not everything:
            return 0
        close_abandoned(self._db.store)
        settled = sum(self._settle(rollup, everything) for rollup in self._rollups)
        self._settled_fingerprint = None if any(self._waiting.values()) else fingerprint
        return settled

    def _settle(self, rollup: Rollup, everything: bool) -> int:
        chunks = self._chunks(rollup, self._due(rollup, everything))
        chosen = islice(chunks, None if everything else MAX_STATEMENTS)
        return sum(self._recompute(rollup, chunk) for chunk in chosen)

    def _chunks(self, rollup: Rollup, due: Mapping[int, int]) -> Iterator[dict[int, int]]:
        """Splits the buckets into statements of limited size, the newest buckets first."""
        buckets = sorted(due, reverse=True)
        for first in range(0, len(buckets), MAX_BUCKETS):
            some = buckets[first : first + MAX_BUCKETS]
            found = self._db.store.rows(rollup.sizes(some)) if len(some) > 2 else []
            sizes = {row["_bucket"]: row["_rows"] for row in found}
            totals = accumulate(sizes.get(bucket, 0) for bucket in some)
            for _, chunk in groupby(
                zip(some, totals, strict=True), lambda pair: pair[1] // MAX_ROWS
            ):
                yield {bucket: due[bucket] for bucket, _ in chunk}

    def _due(self, rollup: Rollup, everything: bool) -> dict[int, int]:
        """The versions of the buckets to recompute now."""
        table, now = rollup.table_name, self._clock()
        before, waiting, due = self._waiting.get(table, {}), {}, {}
        unsettled = f"{rollup.states(versions(rollup.source))} HAVING {UNSETTLED}"
        for row in self._db.store.rows(unsettled):
            bucket, version = row["_bucket"], row["_marked"]
            if version < row["_settled"]:
                continue
            seen = before.get(bucket, _Waiting(0, now))
            waiting[bucket] = _Waiting(version, seen.since)
            ready = seen.version == version or now - seen.since >= MAX_WAIT_SECONDS[rollup.unit]
            failed_recently = now < self._retry_at.get((table, bucket), now)
            if not row["_open"] and (everything or (ready and not failed_recently)):
                due[bucket] = version
        self._waiting[table] = waiting
        return due

    def _recompute(self, rollup: Rollup, buckets: Mapping[int, int]) -> int:
        try:
            self._db.store.execute(rollup.recompute(buckets), _SETTLING)
        except EngineError as error:
            if isinstance(error, StoreUnavailable) and error.code not in _OVER_LIMIT:
                raise
            self._db.check_current()
            if error.code in (*_OVER_LIMIT, OUT_OF_RANGE) and len(buckets) > 1:
                pairs = list(buckets.items())
                halves = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
                return sum(self._recompute(rollup, dict(half)) for half in halves)
            # Reads stay exact without these buckets, so other work goes on.
            log.warning("cannot settle a rollup", fact=rollup.fact.name, code=error.code)
            retry_at = self._clock() + RETRY_SECONDS
            self._retry_at |= {(rollup.table_name, bucket): retry_at for bucket in buckets}
            return 0
        for bucket in buckets:
            del self._waiting[rollup.table_name][bucket]
        return len(buckets)
