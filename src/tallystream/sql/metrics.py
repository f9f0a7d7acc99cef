"""SQL for metrics.

Facts and rollups both give *parts*: rows of `_time` (the bucket's key), `_g0`, `_g1`... (the
group), `_n` (how many values) and `_v` (their sum, least or greatest). One aggregation joins them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from tallystream.project.types import Type
from tallystream.sql.layout import FactLayout, MetricLayout
from tallystream.sql.tables import moment, sql_type
from tallystream.store.quoting import literal, name, one_of

COMBINE = {"sum": "sum", "avg": "sum", "min": "min", "max": "max"}
"""How the `_v` of parts combine, for the measures that have one."""
WIDE_DIGITS = 57
"""The most digits of a measure's value on one row. A sum of 10^19 such values fits in 76."""


@dataclass(frozen=True)
class Measure:
    function: str
    argument: str = ""
    type: Type | None = None
    where: str = "1"
    wide: bool = False

    @classmethod
    def of(cls, metric: MetricLayout) -> Self:
        return cls(metric.function, metric.argument, metric.type, metric.where, metric.wide)

    @property
    def condition(self) -> str:
        """Whether a row counts."""
        if self.function == "count":
            return f"({self.where})"
        return f"({self.where}) AND isNotNull(({self.argument}))"

    @property
    def value_type(self) -> str:
        """The type of `_v`. A sum is wide enough that it cannot wrap."""
        assert self.type
        if (self.wide or COMBINE[self.function] == "sum") and self.type.kind == "decimal":
            return f"Decimal(76, {self.type.places})"
        if self.wide:
            return "Int256"
        if COMBINE[self.function] == "sum" and self.type.kind != "float":
            return "Int128"
        return sql_type(self.type.required)

    @property
    def value(self) -> str:
        value = f"assumeNotNull(({self.argument}))"
        return f"CAST({value}, {literal(self.value_type)})" if self.function in COMBINE else value


ALL_ROWS = Measure("count")


@dataclass(frozen=True)
class Selection:
    """Some rows of a fact, and the columns that group them."""

    fact: FactLayout
    by: tuple[str, ...]
    filters: tuple[tuple[str, Sequence[object]], ...]
    """Each column must hold one of its values. None stands for NULL."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.by, *(column for column, _ in self.filters)]))

    def groups(self, spell: Callable[[str], str] = name) -> list[str]:
        return [f"{spell(column)} AS _g{index}" for index, column in enumerate(self.by)]

    def condition(self, spell: Callable[[str], str] = name) -> str:
        return every(*(_holds(spell(column), values) for column, values in self.filters))


@dataclass(frozen=True)
class Frame:
    """The range and the buckets of a read."""

    timezone: str
    grain: str | None = None
    start: datetime | None = None
    end: datetime | None = None

    def moment(self, fact: FactLayout) -> str:
        return moment(name(fact.time), fact.columns[fact.time], self.timezone)

    def condition(self, fact: FactLayout) -> str:
        time, tests = name(fact.time), []
        for operator, bound, margin in ((">=", self.start, -2), ("<", self.end, 2)):
            if bound and fact.columns[fact.time].kind == "date":
                # The index cannot see through the cast to a moment.
                near = (bound + timedelta(days=margin)).date()
                tests += [f"{time} {operator} {literal(near)}"]
                tests += [f"{self.moment(fact)} {operator} {literal(bound)}"]
            elif bound:
                tests += [f"{time} {operator} {literal(bound)}"]
        return every(*tests)

    def key(self, at: str) -> str:
        """A local moment's bucket: an hour's epoch second, or the number of its first day."""
        day = f"toDate32({at})"
        if self.grain == "hour":
            # Counted from midnight, since offsets were not always whole hours.
            midnight = f"toUnixTimestamp64Second(toStartOfDay({at}))"
            elapsed = f"toUnixTimestamp64Micro({at}) - {midnight} * 1000000"
            return f"{midnight} + intDiv({elapsed}, 3600000000) * 3600"
        first = {"day": day, "week": f"toMonday({day})", "month": f"toStartOfMonth({day})"}
        return f"toInt64({first[self.grain] if self.grain else 0})"


def every(*conditions: str) -> str:
    return " AND ".join(f"({condition})" for condition in conditions if condition != "1") or "1"


def union(selects: Sequence[str]) -> str:
    return "\nUNION ALL\n".join(f"({select})" for select in selects)


def instant(seconds: str, timezone: str) -> str:
    return f"fromUnixTimestamp64Micro({seconds} * 1000000, {literal(timezone)})"


def group_keys(count: int) -> list[str]:
    return [f"_g{index}" for index in range(count)]


def extremes(fact: FactLayout, timezone: str) -> list[Measure]:
    """The measures of a fact's first and last time."""
    time = Frame(timezone).moment(fact)
    return [Measure(function, time, Type("timestamp")) for function in ("min", "max")]


def _holds(column: str, values: Sequence[object]) -> str:
    scalars = [value for value in values if not isinstance(value, list | None)]
    tests = [f"{column} IN {one_of(scalars)}"] if scalars else []
    tests += [f"{column} = {literal(value)}" for value in values if isinstance(value, list)]
    tests += [f"isNull({column})"] if None in values else []
    return " OR ".join(tests) or "0"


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
