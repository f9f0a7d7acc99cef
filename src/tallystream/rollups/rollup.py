"""A rollup's table, and the SQL that computes its buckets and checks them.

A bucket is one row, which holds its groups as arrays and the version of the marks that it was
computed at. One insert therefore publishes a bucket whole or not at all, the highest version wins
in any order of arrival, and the engine's merges clear the older ones without disturbing a reader.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import EPOCH, literal, name, names, one_of
from tallystream.clickhouse.types import hour_bucket
from tallystream.compiler.layout import FactLayout
from tallystream.measures.measure import Measure, TotalMeasure
from tallystream.storage.selection import TimeRange

DAY = 86400
UNSETTLED = "_open OR _marked != _settled"
"""A condition over the columns of `Rollup.states`."""
Unit = Literal["hour", "day"]


@dataclass(frozen=True)
class Rollup:
    """An hourly rollup holds the measures that add up. A daily one holds the others' results."""

    unit: Unit
    fact: FactLayout
    source: str
    """The fact's physical table."""
    timezone: str
    by: tuple[str, ...]
    measures: tuple[Measure, ...]
    arrays: dict[str, tuple[str, str]]
    """Each array column's item type, and the SQL that computes a group's item."""
    table_name: str

    @property
    def table(self) -> Table:
        arrays = {column: f"Array({kind})" for column, (kind, _) in self.arrays.items()}
        return Table(
            self.table_name,
            {"_bucket": "Int64", "_version": "UInt64", **arrays},
            order_by=["_bucket"],
            engine="ReplacingMergeTree(_version)",
            shard_by=["_bucket"],
            settings={"index_granularity": 128},
        )

    def states(self, versions: str, condition: str = "1") -> str:
        """Each `_bucket`, with its `_marked` and `_settled` versions and whether it is `_open`.

        `versions` is SQL for the marks of the fact's hours.
        """
        bucket = "bucket"
        if self.unit == "day":
            # Before 1970, an hour of the marks can lie across midnight.
            days = [self.midnight(second) for second in ("bucket", "(bucket + 3599)")]
            bucket = f"arrayJoin(arrayDistinct([{', '.join(days)}]))"
        return f"""
            SELECT _bucket, sum(marked) AS _marked, max(settled) AS _settled, max(open) AS _open
            FROM (
                SELECT {bucket} AS _bucket, version AS marked, toUInt64(0) AS settled, open
                FROM ({versions})
                UNION ALL
                SELECT _bucket, toUInt64(0), _version, 0 FROM {name(self.table_name)}
                WHERE {condition})
            GROUP BY _bucket"""

    def differences(self, without: Sequence[int]) -> str:
        """Each `_bucket` whose stored row is missing or differs from a recount of the fact."""
        kept = not_among(without)
        groups = [self.array_of(column) for column in self.by]
        fresh = [f"CAST({sql}, {literal(kind)})" for kind, sql in self.arrays.values()]
        stored, tests = list(self.arrays), ["count() != 2"]
        for index, measure in enumerate(self.measures):
            tests.append(f"min(_n{index}) != max(_n{index})")
            if isinstance(measure, TotalMeasure) and measure.total_type == "Float64":
                # A sum of floats depends on their order, by a share of their magnitude.
                size = f"sumIf(abs({measure.guarded_value_sql}), {measure.condition_sql})"
                fresh.append(size if measure.combine == "sum" else "0.0")
                stored.append(f"0.0 AS _size{index}")
                tests.append(f"max(_v{index}) - min(_v{index}) > 1e-9 * max(_size{index})")
            elif isinstance(measure, TotalMeasure):
                tests.append(f"min(_v{index}) != max(_v{index})")
        return f"""
            SELECT DISTINCT _bucket FROM (
                SELECT _bucket, {", ".join(stored)} FROM {name(self.table_name)} FINAL
                ARRAY JOIN {", ".join(self.arrays)} WHERE {kept}
                UNION ALL
                SELECT {self._bucket} AS _bucket, {", ".join(fresh)} FROM {name(self.source)} FINAL
                WHERE {kept} GROUP BY {names(["_bucket", *self.by])})
            GROUP BY {", ".join(["_bucket", *groups])} HAVING {" OR ".join(tests)}"""

    def recompute(self, versions: Mapping[int, int]) -> str:
        """Rewrites the given buckets, even empty ones, and stores each one's version with it."""
        items = ", ".join(expression for _, expression in self.arrays.values())
        columns = [f"tupleElement(_groups, {index + 1})" for index in range(len(self.arrays))]
        rows, more = self._recomputed(list(versions))
        # As text, since the engine finds no common type for negative and very large numbers.
        due = literal(str([list(pair) for pair in versions.items()]))
        return f"""
            INSERT INTO {name(self.table_name)} ({names(self.table.columns)})
            SELECT _bucket, _version, {", ".join([*columns, *more])}
            FROM (
                SELECT arrayJoin(CAST({due}, 'Array(Array(Int64))')) AS _due,
                    _due[1] AS _bucket, _due[2] AS _version) AS due
            LEFT JOIN (
                SELECT _bucket, groupArray(_group) AS _groups
                FROM (
                    SELECT {self._bucket} AS _bucket, tuple({items}) AS _group
                    FROM {name(self.source)} FINAL WHERE {rows}
                    GROUP BY {names(["_bucket", *self.by])})
                GROUP BY _bucket) AS found USING (_bucket)"""

    def _recomputed(self, buckets: Sequence[int]) -> tuple[str, list[str]]:
        """The condition for the fact's rows that go into some buckets, and any further columns."""
        return self.rows_in(buckets), []

    def sizes(self, buckets: Sequence[int]) -> str:
        """The stored `_rows` of each `_bucket`, older versions included."""
        return f"""
            SELECT {self._bucket} AS _bucket, count() AS _rows FROM {name(self.source)}
            WHERE {self.rows_in(buckets)} GROUP BY _bucket"""

    def rows_in(self, buckets: Sequence[int]) -> str:
        """The condition for the fact's rows in some buckets, which its index can use."""
        condition = f"{self._bucket} IN {one_of(buckets)}"
        if self.fact.columns[self.fact.time].kind != "date":
            return condition
        days = {bucket // DAY + shift for bucket in buckets for shift in (-1, 0, 1)}
        dates = [(EPOCH + timedelta(days=day)).date().isoformat() for day in sorted(days)]
        return every(f"{name(self.fact.time)} IN {one_of(dates)}", condition)

    def array_of(self, column: str) -> str:
        return f"_by{self.by.index(column)}"

    @property
    def _bucket(self) -> str:
        """The bucket of a fact's row."""
        time = self.fact.time
        if self.unit == "hour":
            return hour_bucket(name(time), self.fact.columns[time], self.timezone)
        return (
            f"toUnixTimestamp64Second(toStartOfDay({TimeRange(self.timezone).moment(self.fact)}))"
        )

    def midnight(self, seconds: str) -> str:
        return f"toUnixTimestamp64Second(toStartOfDay({local_time(seconds, self.timezone)}))"


def local_time(seconds: str, timezone: str) -> str:
    return f"fromUnixTimestamp64Micro({seconds} * 1000000, {literal(timezone)})"


def not_among(buckets: Sequence[int]) -> str:
    return f"_bucket NOT IN {one_of(buckets)}" if buckets else "1"
