"""The SQL by which a query reads a rollup, and finds the buckets that it must read from facts."""

from collections.abc import Sequence

from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import integers, literal, micros, name
from tallystream.compiler.retention import first_kept
from tallystream.measures.measure import Measure, TotalMeasure
from tallystream.rollups.bitmaps import BitmapRollup
from tallystream.rollups.rollup import DAY, UNSETTLED, Rollup, local_time, not_among
from tallystream.storage.marks import versions
from tallystream.storage.selection import Selection, TimeRange


def can_answer(rollup: Rollup, selection: Selection, measure: Measure, grain: str | None) -> bool:
    return (
        measure in rollup.measures
        and set(selection.columns) <= set(rollup.by)
        and (rollup.unit == "hour" or grain == "day")
    )


def unusable_buckets(rollup: Rollup, span: TimeRange) -> str:
    """One row: the `buckets` that are unsettled or only partly in the range, and the `version`.

    That is the sum of the versions of the range's other buckets.
    """
    unusable = f"({UNSETTLED} OR NOT ({_inside(rollup, span)}))"
    return f"""
        SELECT arraySort(groupArrayIf(_bucket, {unusable})) AS buckets,
            sumIf(_marked, NOT {unusable}) AS version
        FROM ({_states(rollup, span)})"""


def usable_version(rollup: Rollup, span: TimeRange, unusable: Sequence[int]) -> str:
    """The `version` of `unusable_buckets` again. It is higher if a write has touched those."""
    return f"SELECT sumIf(_marked, {not_among(unusable)}) AS version FROM ({_states(rollup, span)})"


def rollup_partials(
    rollup: Rollup, selection: Selection, measure: Measure, span: TimeRange, without: Sequence[int]
) -> str:
    """The partial aggregates of the buckets wholly inside the range, except those of `without`."""
    index = rollup.measures.index(measure)
    # `_n` comes last, as in the partial aggregates of fact rows.
    arrays = {column: f"{column}{index}" for column in reversed(measure.rollup_sql())}
    stored = [*map(rollup.array_of, selection.columns), *arrays.values()]
    buckets = f"""
        SELECT {span.key(local_time("_bucket", rollup.timezone))} AS _time, {", ".join(stored)}
        FROM {name(rollup.table_name)} FINAL
        WHERE {every(_inside(rollup, span), not_among(without))}"""
    if selection.columns:
        values = [f"{array} AS {column}" for column, array in arrays.items()]
        return f"""
            SELECT {", ".join(["_time", *selection.groups(rollup.array_of), *values])}
            FROM ({buckets}) ARRAY JOIN {", ".join(stored)}
            WHERE _n > 0 AND {selection.condition(rollup.array_of)}"""
    # Adding up the arrays within a row is several times faster than ARRAY JOIN.
    columns = ["_time"]
    if isinstance(measure, TotalMeasure):
        has_values = f"arrayMap(n -> n > 0, _n{index})"
        columns.append(f"arrayReduce('{measure.combine}If', _v{index}, {has_values}) AS _v")
    return f"SELECT {', '.join(columns)}, arraySum(_n{index}) AS _n FROM ({buckets}) WHERE _n > 0"


def has_day_without_bitmaps(rollup: BitmapRollup, span: TimeRange) -> str:
    """Selects a row if some day inside the range is not `_whole`."""
    days = f"{name(rollup.table_name)} FINAL WHERE {_inside(rollup, span)}"
    return f"SELECT 1 FROM {days} AND NOT _whole LIMIT 1"


def bitmap_partials(
    rollup: BitmapRollup, selection: Selection, span: TimeRange, without: Sequence[int], refuse: str
) -> str:
    """Like `rollup_partials`. It throws `refuse` if a day is no longer whole."""
    stored = ", ".join([*map(rollup.array_of, selection.columns), "_v0"])
    wanted = every(_inside(rollup, span), not_among(without))
    return f"""
        SELECT {", ".join(["_time", *selection.groups(rollup.array_of), "_v0 AS _v"])}
        FROM (
            SELECT {span.key(local_time("_bucket", rollup.timezone))} AS _time, {stored}
            FROM {name(rollup.table_name)} FINAL
            WHERE {wanted} AND NOT throwIf({wanted} AND NOT _whole, {literal(refuse)}))
        ARRAY JOIN {stored} WHERE {selection.condition(rollup.array_of)}"""


def _states(rollup: Rollup, span: TimeRange) -> str:
    """`Rollup.states` of the buckets that overlap the range."""
    states = rollup.states(versions(rollup.source, _near("bucket", span)), _near("_bucket", span))
    overlaps = [f"{_end(rollup)} * 1000000 > {micros(span.start)}"] if span.start else []
    overlaps += [f"_bucket * 1000000 < {micros(span.end)}"] if span.end else []
    return f"{states} HAVING {every(*overlaps)}"


def _end(rollup: Rollup) -> str:
    """A second by which `_bucket` has ended."""
    if rollup.unit == "hour":
        return "(_bucket + 3600)"
    return rollup.midnight(f"(_bucket + {DAY * 3 // 2})")


def _inside(rollup: Rollup, span: TimeRange) -> str:
    # Before 1970, the engine's hours and days need not match the zone's, so those are never used.
    tests = [f"_bucket >= {2 * DAY}"]
    if first := first_kept(rollup.fact, rollup.timezone):
        tests += [f"_bucket >= {micros(first) // 10**6}"]
    tests += [f"_bucket >= {-(-micros(span.start) // 10**6)}"] if span.start else []
    tests += [f"{_end(rollup)} <= {micros(span.end) // 10**6}"] if span.end else []
    if span.cuts:
        last = f"roundDown({_end(rollup)} * 1000000 - 1, {integers(span.cuts)})"
        tests.append(f"{last} <= _bucket * 1000000")
    return every(*tests)


def _near(column: str, span: TimeRange) -> str:
    """A condition that keeps every hour of every day that the range touches."""
    tests = [f"{column} >= {micros(span.start) // 10**6 - 2 * DAY}"] if span.start else []
    tests += [f"{column} <= {micros(span.end) // 10**6 + 2 * DAY}"] if span.end else []
    return every(*tests)
