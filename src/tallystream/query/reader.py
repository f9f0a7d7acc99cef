"""Chooses between rollups and facts, and runs a read's statements within the limits."""

import math
import time
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from tallystream.clickhouse.base import Row
from tallystream.clickhouse.clauses import union
from tallystream.clickhouse.errors import OUT_OF_RANGE, EngineError, StoreUnavailable
from tallystream.clickhouse.limits import MAX_MEMORY, MAX_SECONDS, READING
from tallystream.errors import Error, OutOfRange, UsageError
from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Measure
from tallystream.measures.unique import UniqueIds
from tallystream.query.partials import as_bitmaps, finished, from_facts, most_frequent
from tallystream.rollups.bitmaps import BitmapRollup
from tallystream.rollups.definitions import rollups
from tallystream.rollups.reading import (
    bitmap_partials,
    can_answer,
    has_day_without_bitmaps,
    rollup_partials,
    unusable_buckets,
    usable_version,
)
from tallystream.rollups.rollup import Rollup
from tallystream.storage.batches import last_batch_at
from tallystream.storage.database import Database
from tallystream.storage.selection import Selection, TimeRange

T = TypeVar("T")

ROLLUP_ATTEMPTS = 3
"""After so many attempts that a write came into, a read takes the facts alone."""
_MAX_UNUSABLE = 20_000
"""With more unsettled buckets than this, listing them costs more than the rollup saves."""
_NARROW = "Narrow its range, or group by less."
MARKS_CHANGED = "the marks have changed"
NO_FAST_PATH = "the fast path does not hold for these rows"


class MarksChanged(Error):
    """The marks show a write that came after a statement was planned."""


class NoFastPath(Error):
    """A statement has met rows that only the general one reads right."""


class Reader:
    """Serves one read, whose statements share one time limit. `with_reader` makes one."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._deadline = time.monotonic() + MAX_SECONDS
        self._buckets: dict[tuple[str, TimeRange], Row] = {}
        self._expected_versions: dict[str, int] = {}
        """What each of these statements must still give once the next call of `rows` has read."""
        self._uses_rollups = True
        self.takes_fast_paths = True
        """Whether a statement may raise NoFastPath."""

    def again(self, *, rollups: bool) -> "Reader":
        """One with the same time limit, which finds out again which buckets are settled."""
        reader = copy(self)
        reader._buckets, reader._expected_versions, reader._uses_rollups = {}, {}, rollups
        return reader

    def rows(self, sql: str) -> list[Row]:
        """Raises MarksChanged if a row may have moved into or out of a rollup that `sql` reads."""
        rows = self._run(sql)
        expected, self._expected_versions = self._expected_versions, {}
        if any(self._run(check)[0]["version"] != version for check, version in expected.items()):
            raise MarksChanged(MARKS_CHANGED)
        return rows

    def _run(self, sql: str) -> list[Row]:
        # In whole seconds, so that a connection's settings seldom change.
        left = min(max(math.ceil(self._deadline - time.monotonic()), 0.001), MAX_SECONDS)
        try:
            return self._db.store.rows(sql, {**READING, "max_execution_time": left})
        except EngineError as error:
            raise self._explain(error) from None

    def partials(
        self, selection: Selection, measure: Measure, span: TimeRange | None = None
    ) -> str:
        """SQL for a measure's partial aggregates, from a rollup where that is exact."""
        read = selection, measure, span or TimeRange(self._db.layout.timezone)
        return self.from_rollup(*read) or self.from_facts(*read)

    def from_facts(
        self, selection: Selection, measure: Measure, span: TimeRange, only: str = "1"
    ) -> str:
        return from_facts(self._db.fact_table(selection.fact.name), selection, measure, span, only)

    def from_rollup(self, selection: Selection, measure: Measure, span: TimeRange) -> str | None:
        """Settled buckets from a rollup and the rest from the fact, or None if no rollup helps."""
        if not self._uses_rollups:
            return None
        rollup = self._rollup(selection, measure, span.grain)
        if rollup is None or (unusable := self._unusable(rollup, span)) is None:
            return None
        partials = [rollup_partials(rollup, selection, measure, span, without=unusable)]
        if unusable:
            rest = self.from_facts(selection, measure, span, rollup.rows_in(unusable))
            partials.append(rest if measure.adds_up else finished(rest, measure))
        return union(partials)

    def from_bitmaps(self, selection: Selection, ids: UniqueIds, span: TimeRange) -> str | None:
        """Like `from_rollup`, for a `unique` over several days, or by group."""
        if not (self._uses_rollups and self.takes_fast_paths) or span.grain == "hour":
            return None
        rollup = self._rollup(selection, ids, "day")
        if not isinstance(rollup, BitmapRollup) or self._run(has_day_without_bitmaps(rollup, span)):
            return None
        if (unusable := self._unusable(rollup, span)) is None:
            return None
        partials = [bitmap_partials(rollup, selection, span, unusable, NO_FAST_PATH)]
        if unusable:
            rest = self.from_facts(selection, ids, span, rollup.rows_in(unusable))
            partials.append(as_bitmaps(rest, len(selection.by), NO_FAST_PATH))
        return union(partials)

    def _rollup(self, selection: Selection, measure: Measure, grain: str | None) -> Rollup | None:
        fact = selection.fact
        found = rollups(self._db.layout, fact, self._db.fact_table(fact.name))
        return next((it for it in found if can_answer(it, selection, measure, grain)), None)

    def values(self, selection: Selection, search: str, limit: int) -> list[Any]:
        """The values of the selection's one `by` column, the most frequent first."""
        rows = self.rows(most_frequent(self.partials(selection, ALL_ROWS), search, limit))
        return [row["_g0"] for row in rows]

    def last_batch(self, facts: Iterable[str]) -> datetime | None:
        routes = [route for fact in facts for route in self._db.project.facts[fact].routes.items()]
        latest = [last_batch_at(s) for s in {route.stream or name for name, route in routes}]
        return max((row["at"] for row in self.rows(union(latest))), default=None)

    def _unusable(self, rollup: Rollup, span: TimeRange) -> list[int] | None:
        """The buckets to read from the fact, or None if they are too many.

        While each key stays in its bucket, a settled bucket stays usable whatever is written next.
        A key that moves could count in two buckets or in none, so then their marks are checked.
        """
        key = (rollup.table_name, replace(span, grain=None))
        if key not in self._buckets:
            [self._buckets[key]] = self._run(unusable_buckets(rollup, span))
        buckets: list[int] = self._buckets[key]["buckets"]
        if len(buckets) > _MAX_UNUSABLE:
            return None
        if rollup.fact.indexed:
            check = usable_version(rollup, span, buckets)
            self._expected_versions[check] = self._buckets[key]["version"]
        return buckets

    def _explain(self, error: EngineError) -> Error:
        """The engine's own text can quote any row, so only its code is passed on."""
        if error.code in ("TIMEOUT_EXCEEDED", "TOO_SLOW"):
            return UsageError(f"The query took over {MAX_SECONDS} seconds. {_NARROW}")
        if error.code == "MEMORY_LIMIT_EXCEEDED" and "query memory limit" in str(error).lower():
            return UsageError(f"The query needs over {MAX_MEMORY >> 30} GiB of memory. {_NARROW}")
        if error.code == OUT_OF_RANGE and MARKS_CHANGED in str(error):
            return MarksChanged(MARKS_CHANGED)
        if error.code == OUT_OF_RANGE and NO_FAST_PATH in str(error):
            return NoFastPath(NO_FAST_PATH)
        if error.code == OUT_OF_RANGE:
            return OutOfRange(
                "On some row, the arithmetic of this metric or funnel gives a value that is out "
                "of range. Exclude such rows in its `where`, or change the expression."
            )
        if isinstance(error, StoreUnavailable):
            return StoreUnavailable(f"The store cannot answer now ({error.code}).", error.code)
        self._db.check_current()
        return EngineError(
            f"The store refused the query ({error.code}). Check that the expressions of the "
            "metric or funnel hold for every row.",
            error.code,
        )


def with_reader(db: Database, read: Callable[[Reader], T]) -> T:
    """Runs `read`, and again if a fast path or a rollup that it took turns out not to be exact."""
    reader = Reader(db)
    for _ in range(ROLLUP_ATTEMPTS):
        try:
            return read(reader.again(rollups=True))
        except NoFastPath:
            reader.takes_fast_paths = False
        except MarksChanged:
            continue
    reader.takes_fast_paths = False
    return read(reader.again(rollups=False))
