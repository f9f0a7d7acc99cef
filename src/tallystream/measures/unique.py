"""`unique`: the exact number of distinct values."""

from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Measure


class Unique(Measure):
    function = "unique"
    adds_up = False
    distinct = True

    @property
    def finished(self) -> Measure:
        return ALL_ROWS

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        return {"_n": ("UInt64", f"uniqExactIf({self.value_sql}, {self.condition_sql})")}

    def merge_sql(self) -> list[str]:
        return ["uniqExact(_v) AS _count"]
