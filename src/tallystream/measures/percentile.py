"""`percentile` and `median`, which interpolate between two ranks as `percentile_cont` does."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tallystream.measures.measure import Aggregate, Measure, TotalMeasure, rounded
from tallystream.measures.min_max import Max
from tallystream.project.types import NUMBERS, Type

PERCENT_PLACES = 4


@dataclass(frozen=True)
class Percentile(TotalMeasure):
    """Its total is the percentile times `share`'s denominator, so that it needs no division.

    For floats, the total is the percentile itself.
    """

    function = "percentile"
    accepts = NUMBERS
    adds_up = False
    combine = "max"

    percent: Decimal = Decimal(50)

    @property
    def share(self) -> Fraction:
        return Fraction(self.percent) / 100

    @property
    def finished(self) -> Measure:
        return Max(type=self.type, wide=self.type.kind != "float")

    @property
    def total_type(self) -> str:
        return "Float64" if self.type.kind == "float" else f"Decimal(76, {self.type.places})"

    @property
    def value_sql(self) -> str:
        return f"assumeNotNull(({self.argument}))"

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        count = f"countIf({self.condition_sql})"
        total = self._total(f"if({self.condition_sql}, ({self.argument}), NULL)", count)
        return {"_n": ("UInt64", count), "_v": (self.total_type, total)}

    def merge_sql(self) -> list[str]:
        return ["count() AS _count", f"{self._total('_v', 'count()')} AS _total"]

    def lower_rank(self, count: str) -> str:
        """The place of the lower of the two values, counted from 1."""
        return f"(intDiv({self._position(count)}, {self.share.denominator}) + 1)"

    def interpolate(self, lower: str, upper: str, count: str) -> str:
        whole = self.share.denominator
        weight = f"({self._position(count)} % {whole})"
        # Not CAST, which refuses the Int256 of an integer expression.
        lower, upper = (f"toDecimal256({value}, {self.type.places})" for value in (lower, upper))
        return f"{lower} * ({whole} - {weight}) + {upper} * {weight}"

    def _position(self, count: str) -> str:
        return f"(greatest(toInt64({count}) - 1, 0) * {self.share.numerator})"

    def _total(self, value: str, count: str) -> str:
        """An aggregate over `value`, which leaves out NULL."""
        if self.type.kind == "float":
            total = f"quantileExactInclusive({float(self.share)})({value})"
            return f"if({count} > 0, assumeNotNull({total}), 0)"
        values, rank = f"arraySort(groupArray({value}))", self.lower_rank(count)
        return self.interpolate(f"{values}[{rank}]", f"{values}[{rank} + 1]", count)

    @property
    def result_type(self) -> Type:
        """A decimal with the places that interpolating can need, so that nothing is rounded."""
        if self.type.kind == "float":
            return Type("float")
        more = next(n for n in range(PERCENT_PLACES + 3) if 10**n % self.share.denominator == 0)
        return Type("decimal", places=self.type.places + more)

    def exact(self, aggregate: Aggregate) -> Fraction | None:
        if not aggregate.count:
            return None
        if self.type.kind == "float":
            return Fraction(self._number(aggregate.total))
        return Fraction(aggregate.total) / self.share.denominator

    def result(self, aggregate: Aggregate) -> Any:
        value = self.exact(aggregate)
        if value is None or self.type.kind == "float":
            return None if value is None else float(value)
        return rounded(value, self.result_type.places, self.type.places)


class Median(Percentile):
    function = "median"
