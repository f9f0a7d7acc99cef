"""A daily rollup of one `unique` of an integer, which holds each group's values as a bitmap.

Bitmaps merge exactly, so it serves any range of days and any of the `by` columns. A day with a
value that no bitmap holds, or with too many groups, is stored with no groups and is not `_whole`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import name, names
from tallystream.measures.unique import UniqueIds
from tallystream.rollups.rollup import Rollup, not_among

MAX_GROUPS = 5_000
"""In one day, about. More and smaller bitmaps would merge slower than the fact is read."""


class BitmapRollup(Rollup):
    @property
    def measure(self) -> UniqueIds:
        return cast(UniqueIds, self.measures[0])

    @property
    def table(self) -> Table:
        table = super().table
        # A row is large, so a read takes none but those of its range.
        settings = {"index_granularity": 1}
        return replace(table, columns={**table.columns, "_whole": "Bool"}, settings=settings)

    def differences(self, without: Sequence[int]) -> str:
        stored, kept = f"{name(self.table_name)} FINAL", not_among(without)
        groups = [self.array_of(column) for column in self.by]
        digest = "arraySum(id -> cityHash64(id), bitmapToArray({}))".format
        fresh = f"{digest(self.measure.bitmap_sql)} + countIf(NOT {self.measure.fits_sql})"
        whole = f"_bucket NOT IN (SELECT _bucket FROM {stored} WHERE NOT _whole)"
        return f"""
            SELECT DISTINCT _bucket FROM (
                SELECT {", ".join(["_bucket", *groups])}, {digest("_v0")} AS _digest FROM {stored}
                ARRAY JOIN {", ".join(self.arrays)} WHERE {kept}
                UNION ALL
                SELECT {", ".join([f"{self._bucket} AS _bucket", *map(name, self.by)])}, {fresh}
                FROM {name(self.source)} FINAL
                WHERE {every(kept, whole, self.measure.condition_sql)}
                GROUP BY {names(["_bucket", *self.by])})
            GROUP BY {", ".join(["_bucket", *groups])}
            HAVING count() != 2 OR min(_digest) != max(_digest)"""

    def _recomputed(self, buckets: Sequence[int]) -> tuple[str, list[str]]:
        rows = every(self.rows_in(buckets), self.measure.condition_sql)
        crowded = [f"uniq({names(self.by)}) > {MAX_GROUPS}"] if self.by else []
        # The engine runs equal subqueries once.
        whole = f"""NOT has((
            SELECT groupArray(_day) FROM (
                SELECT {self._bucket} AS _day FROM {name(self.source)} FINAL WHERE {rows}
                GROUP BY _day
                HAVING {" OR ".join([f"NOT min({self.measure.fits_sql})", *crowded])})), _bucket)"""
        return every(rows, whole), [whole]
