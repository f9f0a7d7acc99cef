"""SQL for metrics.

Facts and rollups both give *parts*: rows of `_time` (the bucket's key), `_g0`, `_g1`... (the
group), `_n` (how many values) and `_v` (their sum, least or greatest). One aggregation joins them.
"""

from collections.abc import Sequence

from tallystream.clickhouse.clauses import every, union
from tallystream.clickhouse.quoting import literal, name, one_of
from tallystream.measures.measure import COMBINE, Measure
from tallystream.rollups.rollup import instant
from tallystream.storage.selection import Frame, Selection


def group_keys(count: int) -> list[str]:
    return [f"_g{index}" for index in range(count)]


def live_parts(
    table: str, selection: Selection, measure: Measure, frame: Frame, only: str = "1"
) -> str:
    """One part for each row of the fact. For `unique`, `_v` is the value to count once."""
    fact = selection.fact
    value = [] if measure.function == "count" else [f"{measure.value} AS _v"]
    columns = [f"{frame.key(frame.moment(fact))} AS _time", *selection.groups(), *value]
    return f"""
        SELECT {", ".join(columns)}, toUInt64(1) AS _n FROM {name(table)} FINAL
        WHERE {every(frame.condition(fact), only, selection.condition(), measure.condition)}"""


def distinct_counts(parts: str) -> str:
    """Turns the rows of an ungrouped `unique` into one part for each bucket."""
    return f"SELECT _time, uniqExact(_v) AS _n FROM ({parts}) GROUP BY _time"


def first_seen(parts: str, keys: Sequence[str], frame: Frame) -> str:
    """Parts that count each value in its first bucket, so that a running sum counts it once.

    An empty part in its last bucket makes the series go on for as long as there are rows.
    """
    day = [f"toDate32({instant('_time', frame.timezone)})"] if frame.grain == "hour" else []
    ends = ["min(_time) AS _first", "max(_time) AS _last"]
    return f"""
        SELECT {", ".join(["_end AS _time", *keys, "_n"])}
        FROM (
            SELECT {", ".join([*ends, *keys])} FROM ({parts})
            GROUP BY {", ".join([*day, *keys, "_v"])})
        ARRAY JOIN [_first, _last] AS _end, [1, 0] AS _n"""


def _identity(groups: int) -> str:
    """Text that tells groups apart, where NULL and NaN equal themselves."""
    return f"hex(toString(tuple({', '.join(group_keys(groups))})))" if groups else "''"


def among(parts: str, groups: int, identities: Sequence[str]) -> str:
    return f"SELECT * FROM ({parts}) WHERE {_identity(groups)} IN {one_of(identities)}"


def cells(
    parts: str, measure: Measure, groups: int, keys: Sequence[str], limit: int, *, ranked: bool
) -> str:
    """The `_count` and any `_total` of each `_group`, split further by `keys`."""
    count = "uniqExact(_v)" if measure.function == "unique" else "sum(_n)"
    grouped = [*group_keys(groups), *keys]
    columns = [*grouped, f"{_identity(groups)} AS _group", f"{count} AS _count"]
    rank = "_count"
    if measure.function in COMBINE:
        total = f"{COMBINE[measure.function]}(_v)"
        if measure.value_type in ("Int128", "Int256"):
            # Arrow has no such integer.
            total = f"toDecimal256({total}, 0)"
        columns.append(f"{total} AS _total")
        rank = "toFloat64(_total) / _count" if measure.function == "avg" else "_total"
    order = [f"{rank} DESC"] * ranked + grouped
    return f"""
        SELECT {", ".join(columns)} FROM ({parts})
        {f"GROUP BY {', '.join(grouped)}" if grouped else ""} HAVING count() > 0
        {f"ORDER BY {', '.join(order)}" if order else ""} LIMIT {limit}"""


def frequent(parts: str, search: str, limit: int) -> str:
    found = f"positionCaseInsensitiveUTF8(toString(_g0), {literal(search)}) > 0" if search else "1"
    return f"""
        SELECT _g0 FROM ({parts}) WHERE {found}
        GROUP BY _g0 ORDER BY sum(_n) DESC, _g0 LIMIT {limit}"""


def span(parts: Sequence[str]) -> str:
    return f"SELECT min(_v) AS first, max(_v) AS last FROM ({union(parts)}) HAVING count() > 0"
