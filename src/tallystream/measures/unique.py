"""`unique`: the exact number of distinct values."""

from tallystream.clickhouse.types import without_negative_zero
from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Measure


class Unique(Measure):
    function = "unique"
    adds_up = False
    distinct = True

    @property
    def finished(self) -> Measure:
        return ALL_ROWS

    @property
    def value_sql(self) -> str:
        return without_negative_zero(super().value_sql, self.type)

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        return {"_n": ("UInt64", f"uniqExactIf({self.value_sql}, {self.condition_sql})")}

    def merge_sql(self) -> list[str]:
        return ["uniqExact(_v) AS _count"]


class UniqueIds(Measure):
    """`unique` of an integer, by way of bitmaps. A partial's `_v` is a bitmap of its values."""

    adds_up = False
    LIMIT = 2**27
    """A bitmap holds values from 0 up to this. Sparser ones would be slow to merge."""

    @classmethod
    def of(cls, measure: Measure) -> "UniqueIds | None":
        if isinstance(measure, Unique) and measure.type.kind in ("int", "uint"):
            return cls(measure.argument, measure.type, measure.where, measure.wide)
        return None

    @property
    def fits_sql(self) -> str:
        """Whether a bitmap can hold a row's value."""
        return f"({self.value_sql} >= 0 AND {self.value_sql} < {self.LIMIT})"

    @property
    def bitmap_sql(self) -> str:
        """The aggregate over fact rows that count."""
        return f"groupBitmapStateIf(toUInt32({self.value_sql}), {self.fits_sql})"

    def rollup_sql(self) -> dict[str, tuple[str, str]]:
        return {"_v": ("AggregateFunction(groupBitmap, UInt32)", self.bitmap_sql)}

    def merge_sql(self) -> list[str]:
        return ["groupBitmapMerge(_v) AS _count"]
