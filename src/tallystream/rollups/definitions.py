"""Which rollups a fact has, and the names of their tables."""

import hashlib
import json
from collections.abc import Mapping

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import name
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.layout import FactLayout, Layout
from tallystream.measures.count import ALL_ROWS, Count
from tallystream.measures.measure import Measure
from tallystream.measures.min_max import Max, Min
from tallystream.measures.unique import UniqueIds
from tallystream.project.types import Type
from tallystream.rollups.bitmaps import BitmapRollup
from tallystream.rollups.rollup import Rollup, Unit
from tallystream.storage.selection import TimeRange

FORMAT = 2
"""Part of every rollup's name. Raise it when the same columns come to mean something else."""
Written = tuple[str, str]
"""A measure and its `where`, as the project file has them."""


def _define(
    unit: Unit, fact: FactLayout, source: str, timezone: str, measures: Mapping[Measure, Written]
) -> Rollup:
    """Names the table by what the project file says, so that other SQL for it changes nothing."""
    of_ids = any(isinstance(measure, UniqueIds) for measure in measures)
    by = fact.by if unit == "hour" or of_ids else ()
    ordered = sorted(measures, key=measures.__getitem__)
    arrays = {f"_by{i}": (sql_type(fact.columns[c]), name(c)) for i, c in enumerate(by)}
    for index, measure in enumerate(ordered):
        arrays |= {f"{column}{index}": array for column, array in measure.rollup_sql().items()}
    types = {column: kind for column, (kind, _) in arrays.items()}
    definition = json.dumps(
        [FORMAT, unit, source, timezone, fact.time, by, sorted(measures.values()), types]
    )
    table = f"_rollup_{fact.name}_{unit}_{hashlib.sha256(definition.encode()).hexdigest()[:16]}"
    kind = BitmapRollup if of_ids else Rollup
    return kind(unit, fact, source, timezone, by, tuple(ordered), arrays, table)


def rollups(layout: Layout, fact: FactLayout, table: str) -> list[Rollup]:
    """The rollups of a fact whose physical table is `table`."""
    first, last = time_bounds(fact, layout.timezone)
    wanted = [(ALL_ROWS, ("count", "")), (first, ("first time", "")), (last, ("last time", ""))]
    wanted += [(it.measure, it.written) for it in layout.metrics.values() if it.fact == fact.name]
    steps = (step for steps in layout.funnels.values() for step in steps if step.fact == fact.name)
    wanted += [(Count(where=step.where), ("count", step.written)) for step in steps]
    # A measure that is written in two ways is kept once, whatever the order of the file.
    measures = dict(sorted(wanted, key=lambda pair: pair[1]))
    hourly = {measure: text for measure, text in measures.items() if measure.adds_up}
    daily = {measure: text for measure, text in measures.items() if not measure.adds_up}
    kept: list[tuple[Unit, dict[Measure, Written]]] = [("hour", hourly), ("day", daily)]
    kept += [("day", {ids: text}) for it, text in daily.items() if (ids := UniqueIds.of(it))]
    return [_define(unit, fact, table, layout.timezone, own) for unit, own in kept if own]


def rollup_tables(layout: Layout, fact: FactLayout, table: str) -> list[Table]:
    return [rollup.table for rollup in rollups(layout, fact, table)]


def time_bounds(fact: FactLayout, timezone: str) -> list[Measure]:
    """The measures of a fact's first and last time."""
    time = TimeRange(timezone).moment(fact)
    return [measure(time, Type("timestamp")) for measure in (Min, Max)]
