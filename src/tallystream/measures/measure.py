"""What a measure provides to the compiler, the rollups and queries.

Fact rows and rollup rows are both read as partial aggregates: `_n` is a number of values, and `_v`
is their total or, from a fact row, the value itself. A query merges them into an `Aggregate`.
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact, InvalidOperation
from fractions import Fraction
from typing import Any, ClassVar

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.errors import OutOfRange
from tallystream.project.types import KINDS, Type

WIDE_DIGITS = 57
"""The most digits of a measure's value on one row. A sum of 10^19 such values fits in 76."""
EXACT = Context(prec=100, traps=[Inexact, InvalidOperation])
_INT = Type("int")


def rounded(value: Fraction, places: int, least_places: int) -> Decimal:
    """Rounds half to even, and drops trailing zeros down to `least_places`."""
    short = EXACT.normalize(EXACT.scaleb(round(value * 10**places), -places))
    if int(short.as_tuple().exponent) < -least_places:
        return short
    return EXACT.quantize(short, Decimal(1).scaleb(-least_places))


@dataclass(frozen=True, slots=True)
class Aggregate:
    """How many values were measured, and their sum, minimum or maximum."""

    count: int = 0
    total: Any = None


@dataclass(frozen=True)
class Measure:
    """A function of some rows. The defaults count values; see `TotalMeasure` for the others."""

    function: ClassVar[str]
    """Its name in the project file."""
    accepts: ClassVar[tuple[str, ...]] = KINDS
    """The types that its argument may have. Empty if it takes no argument."""
    adds_up: ClassVar[bool] = True
    """Whether the aggregates of two buckets give that of both."""
    distinct: ClassVar[bool] = False
    """Whether equal values count once."""
    rank_sql: ClassVar[str] = "_count"
    """What orders groups for `top`, over the columns of `merge_sql`."""

    argument: str = ""
    """SQL over the fact's columns."""
    type: Type = _INT
    """The argument's type."""
    where: str = "1"
    """SQL over the fact's columns that is true or false, never NULL."""
    wide: bool = False
    """Whether the argument is a number that can outgrow its type, and so has 256 bits."""

    @property
    def condition_sql(self) -> str:
        """Whether a fact row counts."""
        return f"({self.where}) AND isNotNull(({self.argument}))"

    @property
    def value_sql(self) -> str:
        """The `_v` of a fact row that counts."""
        return f"assumeNotNull(({self.argument}))"

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        """The type of `_n` and of any `_v` in a rollup, and their aggregates over fact rows."""
        return {"_n": ("UInt64", f"countIf({self.condition_sql})")}

    def merge_sql(self) -> list[str]:
        """The columns `_count` and any `_total`, aggregated over partial aggregates."""
        return ["sum(_n) AS _count"]

    @property
    def finished(self) -> "Measure":
        """If it does not add up, what reads partials that each hold a whole bucket's result."""
        return self

    def add(self, first: Aggregate, second: Aggregate) -> Aggregate:
        """Adds up two buckets of a cumulative query or of a window."""
        return Aggregate(first.count + second.count)

    @property
    def result_type(self) -> Type:
        return _INT

    def result(self, aggregate: Aggregate) -> Any:
        return aggregate.count

    def exact(self, aggregate: Aggregate) -> Fraction | None:
        """The result before any rounding, for a formula."""
        value = self.result(aggregate)
        return None if value is None else Fraction(value)


class TotalMeasure(Measure):
    """A measure that keeps a total beside the count: a sum, a minimum or a maximum."""

    combine: ClassVar[str]
    """The SQL aggregate function that makes one total of several."""
    rank_sql = "_total"

    def add_totals(self, first: Any, second: Any) -> Any:
        """What `combine` does, in Python."""
        raise NotImplementedError

    @property
    def total_type(self) -> str:
        """The SQL type of `_v`."""
        if not self.wide:
            return sql_type(self.type.required)
        return f"Decimal(76, {self.type.places})" if self.type.kind == "decimal" else "Int256"

    @property
    def value_sql(self) -> str:
        return f"CAST({super().value_sql}, {literal(self.total_type)})"

    @property
    def guarded_value_sql(self) -> str:
        """`if` keeps the argument from being evaluated on rows that do not count."""
        default = f"defaultValueOfTypeName({literal(self.total_type)})"
        return f"if({self.condition_sql}, {self.value_sql}, {default})"

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        total = f"{self.combine}If({self.guarded_value_sql}, {self.condition_sql})"
        return {**super().rollup_sql(), "_v": (self.total_type, total)}

    def merge_sql(self) -> list[str]:
        total = f"{self.combine}(_v)"
        if self.total_type in ("Int128", "Int256"):
            # Arrow has no such integer.
            total = f"toDecimal256({total}, 0)"
        return [*super().merge_sql(), f"{total} AS _total"]

    def add(self, first: Aggregate, second: Aggregate) -> Aggregate:
        if not first.count or not second.count:
            return first if first.count else second
        return Aggregate(first.count + second.count, self.add_totals(first.total, second.total))

    @property
    def result_type(self) -> Type:
        return self.type.required

    def _number(self, total: Any) -> Any:
        """A total as a Python number of the argument's type."""
        if self.type.kind == "decimal":
            return EXACT.quantize(Decimal(total), Decimal(1).scaleb(-self.type.places))
        if self.type.kind == "float" and not math.isfinite(total):
            raise OutOfRange(
                "A sum is too large for a float. Filter out the rows with extreme values."
            )
        return float(total) if self.type.kind == "float" else int(total)
