"""`min` and `max`, of numbers or times. Both are NULL where there is no value."""

from typing import Any

from tallystream.measures.measure import Aggregate, TotalMeasure
from tallystream.project.types import NUMBERS


class _Extreme(TotalMeasure):
    accepts = (*NUMBERS, "timestamp", "date")

    def add_totals(self, first: Any, second: Any) -> Any:
        return min(first, second) if self.combine == "min" else max(first, second)

    def result(self, aggregate: Aggregate) -> Any:
        return self._number(aggregate.total) if self.wide and aggregate.count else aggregate.total


class Min(_Extreme):
    function = combine = "min"


class Max(_Extreme):
    function = combine = "max"
