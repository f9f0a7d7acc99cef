"""SQL that makes and merges partial aggregates, called partials for short.

Facts and rollups both give rows of `_time` (the bucket's key), `_g0`, `_g1`... (the group), and a
measure's `_v` and `_n`. One aggregation merges them, whichever table they came from.
"""

from collections.abc import Sequence

from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import literal, name, one_of
from tallystream.measures.measure import Measure, TotalMeasure
from tallystream.measures.unique import UniqueIds
from tallystream.rollups.rollup import local_time
from tallystream.storage.selection import Selection, TimeRange


def group_keys(count: int) -> list[str]:
    return [f"_g{index}" for index in range(count)]


def from_facts(
    table: str, selection: Selection, measure: Measure, span: TimeRange, only: str = "1"
) -> str:
    """One partial for each row of the fact that counts."""
    fact = selection.fact
    value = [f"{measure.value_sql} AS _v"] if measure.argument else []
    columns = [f"{span.key(span.moment(fact))} AS _time", *selection.groups(), *value]
    where = every(span.condition(fact), only, selection.condition(), measure.condition_sql)
    return f"SELECT {', '.join(columns)}, toUInt64(1) AS _n FROM {name(table)} FINAL WHERE {where}"


def finished(partials: str, measure: Measure) -> str:
    """Turns ungrouped rows into a partial for each bucket, for a measure that does not add up."""
    merged = f"SELECT _time, {', '.join(measure.merge_sql())} FROM ({partials}) GROUP BY _time"
    total = "_total AS _v, " if isinstance(measure, TotalMeasure) else ""
    return f"SELECT _time, {total}_count AS _n FROM ({merged})"


def as_bitmaps(partials: str, groups: int, refuse: str) -> str:
    """Turns the rows of a `unique` into bitmaps. It throws `refuse` on a value that none holds."""
    keys = ", ".join(["_time", *group_keys(groups)])
    outside = f"_v < 0 OR _v >= {UniqueIds.LIMIT}"
    value = f"toUInt32(_v) + throwIf({outside}, {literal(refuse)})"
    return f"SELECT {keys}, groupBitmapState(toUInt32({value})) FROM ({partials}) GROUP BY {keys}"


def first_seen(partials: str, keys: Sequence[str], span: TimeRange) -> str:
    """Partials that count each value in its first bucket, so that a running sum counts it once.

    A zero in the value's last bucket extends the series to the last row.
    """
    day = [f"toDate32({local_time('_time', span.timezone)})"] if span.grain == "hour" else []
    ends = ["min(_time) AS _first", "max(_time) AS _last"]
    return f"""
        SELECT {", ".join(["_end AS _time", *keys, "_n"])}
        FROM (
            SELECT {", ".join([*ends, *keys])} FROM ({partials})
            GROUP BY {", ".join([*day, *keys, "_v"])})
        ARRAY JOIN [_first, _last] AS _end, [1, 0] AS _n"""


def identity(groups: int) -> str:
    """Text that tells groups apart, where NULL and NaN equal themselves."""
    return f"hex(toString(tuple({', '.join(group_keys(groups))})))" if groups else "''"


def of_groups(partials: str, groups: int, identities: Sequence[str]) -> str:
    return f"SELECT * FROM ({partials}) WHERE {identity(groups)} IN {one_of(identities)}"


def merge(
    partials: str, measure: Measure, groups: int, keys: Sequence[str], limit: int, *, ranked: bool
) -> str:
    """The `_count` and any `_total` of each `_group`, split further by `keys`."""
    grouped = [*group_keys(groups), *keys]
    columns = [*grouped, f"{identity(groups)} AS _group", *measure.merge_sql()]
    order = [f"{measure.rank_sql} DESC"] * ranked + grouped
    return f"""
        SELECT {", ".join(columns)} FROM ({partials})
        {f"GROUP BY {', '.join(grouped)}" if grouped else ""} HAVING count() > 0
        {f"ORDER BY {', '.join(order)}" if order else ""} LIMIT {limit}"""


def most_frequent(partials: str, search: str, limit: int) -> str:
    found = f"positionCaseInsensitiveUTF8(toString(_g0), {literal(search)}) > 0" if search else "1"
    return f"""
        SELECT _g0 FROM ({partials}) WHERE {found}
        GROUP BY _g0 ORDER BY sum(_n) DESC, _g0 LIMIT {limit}"""
