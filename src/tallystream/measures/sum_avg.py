"""`sum`, and `avg`, which divides the sum by the count only at the end."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

from tallystream.measures.measure import EXACT, Aggregate, TotalMeasure, rounded
from tallystream.project.types import NUMBERS, Type

AVERAGE_PLACES = 12
"""The average of decimals is rounded to this many places, or to the column's if it has more."""


class Sum(TotalMeasure):
    function = combine = "sum"
    accepts = NUMBERS

    def add_totals(self, first: Any, second: Any) -> Any:
        return EXACT.add(first, second) if isinstance(first, Decimal) else first + second

    @property
    def total_type(self) -> str:
        """Wide enough that a sum cannot overflow."""
        if self.type.kind == "decimal":
            return f"Decimal(76, {self.type.places})"
        return super().total_type if self.wide or self.type.kind == "float" else "Int128"

    @property
    def result_type(self) -> Type:
        return Type("int") if self.type.kind == "uint" else self.type.required

    def result(self, aggregate: Aggregate) -> Any:
        return self._number(aggregate.total or 0)


class Avg(Sum):
    function = "avg"
    rank_sql = "toFloat64(_total) / _count"

    @property
    def result_type(self) -> Type:
        if self.type.kind == "decimal":
            return Type("decimal", places=max(self.type.places, AVERAGE_PLACES))
        return Type("float")

    def result(self, aggregate: Aggregate) -> Any:
        if not aggregate.count:
            return None
        if self.type.kind != "decimal":
            return self._number(aggregate.total) / aggregate.count
        mean = Fraction(aggregate.total) / aggregate.count
        return rounded(mean, self.result_type.places, self.type.places)

    def exact(self, aggregate: Aggregate) -> Fraction | None:
        count = aggregate.count
        return Fraction(self._number(aggregate.total)) / count if count else None
