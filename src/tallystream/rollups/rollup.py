"""Rollups: their tables, their recomputation and their part in a read.

A bucket is one row, which holds its groups as arrays and the version of the marks that it was
computed at. One insert therefore publishes a bucket whole or not at all, the highest version wins
in any order of arrival, and the engine's merges clear the older ones without disturbing a reader.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Literal

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import EPOCH, literal, micros, name, names, one_of
from tallystream.clickhouse.types import hour_bucket, sql_type
from tallystream.compiler.layout import FactLayout, Layout
from tallystream.measures.measure import ALL_ROWS, COMBINE, Measure
from tallystream.project.types import Type
from tallystream.storage.selection import Frame, Selection

FORMAT = 1
"""Part of every rollup's name. Raise it when the same columns come to mean something else."""
DAY = 86400


@dataclass(frozen=True)
class Rollup:
    """By hour, the measures that add up; by day, the finished counts of `unique`."""

    unit: Literal["hour", "day"]
    fact: FactLayout
    source: str
    """The fact's physical table."""
    timezone: str
    by: tuple[str, ...]
    measures: tuple[Measure, ...]

    @cached_property
    def _arrays(self) -> dict[str, tuple[str, str]]:
        """Each array's item type, and the expression that gives a group's item."""
        arrays = {
            self._stored(column): (sql_type(self.fact.columns[column]), name(column))
            for column in self.by
        }
        for index, measure in enumerate(self.measures):
            if measure.function == "unique":
                count = f"uniqExactIf({measure.value}, {measure.condition})"
            else:
                count = f"countIf({measure.condition})"
            arrays[f"_n{index}"] = ("UInt64", count)
            if measure.function in COMBINE:
                total = (
                    f"{COMBINE[measure.function]}If({self._value(measure)}, {measure.condition})"
                )
                arrays[f"_v{index}"] = (measure.value_type, total)
        return arrays

    @cached_property
    def table(self) -> Table:
        definition = [FORMAT, self.unit, self.source, self.timezone, self.fact.time, self._arrays]
        digest = hashlib.sha256(repr(definition).encode()).hexdigest()[:16]
        arrays = {column: f"Array({kind})" for column, (kind, _) in self._arrays.items()}
        return Table(
            f"_rollup_{self.fact.name}_{self.unit}_{digest}",
            {"_bucket": "Int64", "_version": "UInt64", **arrays},
            order_by=["_bucket"],
            engine="ReplacingMergeTree(_version)",
            shard_by=["_bucket"],
            settings={"index_granularity": 128},
        )

    def answers(self, selection: Selection, measure: Measure, grain: str | None) -> bool:
        return (
            measure in self.measures
            and set(selection.columns) <= set(self.by)
            and (self.unit == "hour" or grain == "day")
        )

    def states(self, versions: str, condition: str = "1") -> str:
        """Each `_bucket`, with its `_marked` and `_settled` versions and whether it is `_open`.

        `versions` is SQL for the marks of the fact's hours.
        """
        bucket = "bucket"
        if self.unit == "day":
            # Before 1970, an hour of the marks can lie across midnight.
            days = [self._midnight(second) for second in ("bucket", "(bucket + 3599)")]
            bucket = f"arrayJoin(arrayDistinct([{', '.join(days)}]))"
        return f"""
            SELECT _bucket, sum(marked) AS _marked, max(settled) AS _settled, max(held) AS _open
            FROM (
                SELECT {bucket} AS _bucket, version AS marked, toUInt64(0) AS settled, open AS held
                FROM ({versions})
                UNION ALL
                SELECT _bucket, toUInt64(0), _version, 0 FROM {name(self.table.name)}
                WHERE {condition})
            GROUP BY _bucket"""

    def standing(self, versions: str, frame: Frame | None = None) -> str:
        """The states of the buckets to be read from the facts, and of those that a frame cuts."""
        whole, near = (self._whole(frame), nearby("_bucket", frame)) if frame else ("1", "1")
        return f"""{self.states(versions, near)}
            HAVING {self._overlaps(frame) if frame else "1"}
                AND (_open OR _marked != _settled OR NOT ({whole}))"""

    def differences(self, without: Sequence[int]) -> str:
        """Each `_bucket` whose row, or lack of one, is not what the facts now give."""
        kept = f"_bucket NOT IN {one_of(without)}" if without else "1"
        groups = [self._stored(column) for column in self.by]
        fresh = [f"CAST({sql}, {literal(kind)})" for kind, sql in self._arrays.values()]
        stored, tests = list(self._arrays), ["count() != 2"]
        for index, measure in enumerate(self.measures):
            tests.append(f"min(_n{index}) != max(_n{index})")
            if measure.function in COMBINE and measure.value_type == "Float64":
                # A sum of floats depends on their order, by a share of their magnitude.
                size = f"sumIf(abs({self._value(measure)}), {measure.condition})"
                fresh.append(size if COMBINE[measure.function] == "sum" else "0.0")
                stored.append(f"0.0 AS _size{index}")
                tests.append(f"max(_v{index}) - min(_v{index}) > 1e-9 * max(_size{index})")
            elif measure.function in COMBINE:
                tests.append(f"min(_v{index}) != max(_v{index})")
        return f"""
            SELECT DISTINCT _bucket FROM (
                SELECT _bucket, {", ".join(stored)} FROM {name(self.table.name)} FINAL
                ARRAY JOIN {", ".join(self._arrays)} WHERE {kept}
                UNION ALL
                SELECT {self._bucket} AS _bucket, {", ".join(fresh)} FROM {name(self.source)} FINAL
                WHERE {kept} GROUP BY {names(["_bucket", *self.by])})
            GROUP BY {", ".join(["_bucket", *groups])} HAVING {" OR ".join(tests)}"""

    def recompute(self, versions: Mapping[int, int]) -> str:
        """Replaces some buckets, also those with no rows, as of their versions."""
        items = ", ".join(expression for _, expression in self._arrays.values())
        arrays = [f"tupleElement(_groups, {index + 1})" for index in range(len(self._arrays))]
        # As text, since the engine finds no common type for negative and very large numbers.
        due = literal(str([list(pair) for pair in versions.items()]))
        return f"""
            INSERT INTO {name(self.table.name)} ({names(self.table.columns)})
            SELECT _bucket, _version, {", ".join(arrays)}
            FROM (
                SELECT arrayJoin(CAST({due}, 'Array(Array(Int64))')) AS _due,
                    _due[1] AS _bucket, _due[2] AS _version) AS due
            LEFT JOIN (
                SELECT _bucket, groupArray(_group) AS _groups
                FROM (
                    SELECT {self._bucket} AS _bucket, tuple({items}) AS _group
                    FROM {name(self.source)} FINAL WHERE {self.rows_in(list(versions))}
                    GROUP BY {names(["_bucket", *self.by])})
                GROUP BY _bucket) AS found USING (_bucket)"""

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

    def parts(
        self, selection: Selection, measure: Measure, frame: Frame, without: Sequence[int]
    ) -> str:
        """The parts of the buckets that lie wholly in the frame, but for those of `without`."""
        index = self.measures.index(measure)
        values = {"_v": f"_v{index}"} if measure.function in COMBINE else {}
        arrays = {**values, "_n": f"_n{index}"}
        stored = [self._stored(column) for column in selection.columns]
        key = frame.key(instant("_bucket", self.timezone))
        kept = every(self._whole(frame), f"_bucket NOT IN {one_of(without)}" if without else "1")
        buckets = f"""
            SELECT {", ".join([f"{key} AS _time", *stored, *arrays.values()])}
            FROM {name(self.table.name)} FINAL WHERE {kept}"""
        if stored:
            columns = [
                "_time",
                *selection.groups(self._stored),
                *(f"{a} AS {p}" for p, a in arrays.items()),
            ]
            return f"""
                SELECT {", ".join(columns)} FROM ({buckets})
                ARRAY JOIN {", ".join([*stored, *arrays.values()])}
                WHERE _n > 0 AND {selection.condition(self._stored)}"""
        # Adding up within a row is several times faster than unfolding it.
        totals = [
            f"arrayReduce('{COMBINE[measure.function]}If', {array}, "
            f"arrayMap(n -> n > 0, _n{index})) AS _v"
            for array in values.values()
        ]
        columns = ["_time", *totals, f"arraySum(_n{index}) AS _n"]
        return f"SELECT {', '.join(columns)} FROM ({buckets}) WHERE _n > 0"

    @staticmethod
    def _value(measure: Measure) -> str:
        """`if` keeps the argument from being evaluated on rows that do not count."""
        nothing = f"defaultValueOfTypeName({literal(measure.value_type)})"
        return f"if({measure.condition}, {measure.value}, {nothing})"

    def _stored(self, column: str) -> str:
        return f"_by{self.by.index(column)}"

    @property
    def _bucket(self) -> str:
        """The bucket of a fact's row."""
        time = self.fact.time
        if self.unit == "hour":
            return hour_bucket(name(time), self.fact.columns[time], self.timezone)
        return f"toUnixTimestamp64Second(toStartOfDay({Frame(self.timezone).moment(self.fact)}))"

    def _midnight(self, seconds: str) -> str:
        return f"toUnixTimestamp64Second(toStartOfDay({instant(seconds, self.timezone)}))"

    @property
    def _end(self) -> str:
        """A second by which `_bucket` has ended."""
        if self.unit == "hour":
            return "(_bucket + 3600)"
        return self._midnight(f"(_bucket + {DAY * 3 // 2})")

    def _whole(self, frame: Frame) -> str:
        # Before 1970 the engine's hours need not follow the zone's odd offsets, nor a day be a day.
        tests = [f"_bucket >= {2 * DAY}"]
        tests += [f"_bucket >= {-(-micros(frame.start) // 10**6)}"] if frame.start else []
        tests += [f"{self._end} <= {micros(frame.end) // 10**6}"] if frame.end else []
        return every(*tests)

    def _overlaps(self, frame: Frame) -> str:
        tests = [f"{self._end} * 1000000 > {micros(frame.start)}"] if frame.start else []
        tests += [f"_bucket * 1000000 < {micros(frame.end)}"] if frame.end else []
        return every(*tests)


def nearby(column: str, frame: Frame) -> str:
    """A condition that keeps every hour of every day that the frame touches."""
    tests = [f"{column} >= {micros(frame.start) // 10**6 - 2 * DAY}"] if frame.start else []
    tests += [f"{column} <= {micros(frame.end) // 10**6 + 2 * DAY}"] if frame.end else []
    return every(*tests)


def rollups(layout: Layout, fact: FactLayout, table: str) -> list[Rollup]:
    """The rollups of a fact whose physical table is `table`."""
    if not fact.fixed_time:
        return []
    wanted = {ALL_ROWS, *extremes(fact, layout.timezone)}
    wanted |= {metric.measure for metric in layout.metrics.values() if metric.fact == fact.name}
    steps = (step for steps in layout.funnels.values() for step in steps)
    wanted |= {Measure("count", where=step.where) for step in steps if step.fact == fact.name}
    measures = sorted(wanted, key=repr)
    additive = tuple(measure for measure in measures if measure.function != "unique")
    unique = tuple(measure for measure in measures if measure.function == "unique")
    hourly = Rollup("hour", fact, table, layout.timezone, fact.by, additive)
    return [hourly, Rollup("day", fact, table, layout.timezone, (), unique)] if unique else [hourly]


def rollup_tables(layout: Layout, fact: FactLayout, table: str) -> list[Table]:
    return [rollup.table for rollup in rollups(layout, fact, table)]


def instant(seconds: str, timezone: str) -> str:
    return f"fromUnixTimestamp64Micro({seconds} * 1000000, {literal(timezone)})"


def extremes(fact: FactLayout, timezone: str) -> list[Measure]:
    """The measures of a fact's first and last time."""
    time = Frame(timezone).moment(fact)
    return [Measure(function, time, Type("timestamp")) for function in ("min", "max")]
