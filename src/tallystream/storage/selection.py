"""Which rows of a fact a read takes, and how it groups them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import integers, literal, name, one_of
from tallystream.clickhouse.types import moment, without_negative_zero
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.retention import first_kept, is_before

_FIRST_DAY = {
    "day": "{}",
    "week": "toMonday({})",
    "month": "toStartOfMonth({})",
    "quarter": "toStartOfQuarter({})",
    "year": "toStartOfYear({})",
}


@dataclass(frozen=True)
class Selection:
    """Some rows of a fact, and the columns that group them."""

    fact: FactLayout
    by: tuple[str, ...]
    filters: tuple[tuple[str, Sequence[object]], ...]
    """Each column must hold one of its values. None stands for NULL."""
    comparisons: tuple[tuple[str, str, object], ...] = ()
    """A column, one of `!=`, `<`, `<=`, `>` and `>=`, and a value. All must hold."""

    @property
    def columns(self) -> list[str]:
        tested = [test[0] for test in self.filters] + [test[0] for test in self.comparisons]
        return list(dict.fromkeys([*self.by, *tested]))

    def groups(self, quote: Callable[[str], str] = name) -> list[str]:
        values = (without_negative_zero(quote(it), self.fact.columns[it]) for it in self.by)
        return [f"{value} AS _g{index}" for index, value in enumerate(values)]

    def condition(self, quote: Callable[[str], str] = name) -> str:
        return every(
            *(_is_one_of(quote(column), values) for column, values in self.filters),
            *(_compare(quote(column), sign, value) for column, sign, value in self.comparisons),
        )


@dataclass(frozen=True)
class TimeRange:
    """The range of a read, and the grain that divides it into buckets."""

    timezone: str
    grain: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    cuts: tuple[int, ...] = ()
    """In place of a grain, the start of each bucket in epoch microseconds, which is its key."""

    def moment(self, fact: FactLayout) -> str:
        return moment(name(fact.time), fact.columns[fact.time], self.timezone)

    def condition(self, fact: FactLayout) -> str:
        time, tests = name(fact.time), []
        if first := first_kept(fact, self.timezone):
            # Rows expire at midnight, and are dropped some time after.
            tests += [f"NOT {is_before(fact, time, first)}"]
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
        if self.cuts:
            return f"roundDown(toUnixTimestamp64Micro({at}), {integers(self.cuts)})"
        day = f"toDate32({at})"
        if self.grain == "hour":
            # Counted from midnight, since offsets were not always whole hours.
            midnight = f"toUnixTimestamp64Second(toStartOfDay({at}))"
            elapsed = f"toUnixTimestamp64Micro({at}) - {midnight} * 1000000"
            return f"{midnight} + intDiv({elapsed}, 3600000000) * 3600"
        return f"toInt64({_FIRST_DAY[self.grain].format(day) if self.grain else 0})"


def _compare(column: str, operator: str, value: object) -> str:
    """NULL differs from every value, and is neither less nor greater than one."""
    if value is None:
        return f"isNotNull({column})"
    test = f"{column} {operator} {literal(value)}"
    return f"ifNull({test}, 1)" if operator == "!=" else test


def _is_one_of(column: str, values: Sequence[object]) -> str:
    scalars = [value for value in values if not isinstance(value, list | None)]
    tests = [f"{column} IN {one_of(scalars)}"] if scalars else []
    tests += [f"{column} = {literal(value)}" for value in values if isinstance(value, list)]
    tests += [f"isNull({column})"] if None in values else []
    return " OR ".join(tests) or "0"
