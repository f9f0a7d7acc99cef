"""Rolling windows: where each bucket's window lies, and how a measure is read over them.

Time is cut at every start and end of a window, so that each slice lies wholly inside or outside
each window. Rows are aggregated once, by slice, however many windows cover them.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate

from tallystream.clickhouse.quoting import integers, micros
from tallystream.measures.count import ALL_ROWS
from tallystream.measures.measure import Aggregate, Measure
from tallystream.measures.percentile import Percentile
from tallystream.query.partials import group_keys
from tallystream.query.reader import Reader
from tallystream.storage.selection import Selection, TimeRange


@dataclass(frozen=True)
class Windows:
    """One for each bucket, in order. Neither their starts nor their ends ever go back."""

    timezone: str
    keys: Sequence[int]
    starts: Sequence[datetime]
    ends: Sequence[datetime]

    @cached_property
    def span(self) -> TimeRange:
        """All that the windows cover. A row's `_time` is the start of its slice."""
        cuts = tuple(sorted({micros(moment) for moment in (*self.starts, *self.ends)}))
        return TimeRange(self.timezone, None, self.starts[0], self.ends[-1], cuts)

    def partials(
        self, reader: Reader, selection: Selection, measure: Measure
    ) -> tuple[str, Measure]:
        """SQL for the partials that `by_bucket` needs, and the measure that merges them."""
        if measure.adds_up:
            return reader.partials(selection, measure, self.span), measure
        rows, groups = (
            reader.from_facts(selection, measure, self.span),
            group_keys(len(selection.by)),
        )
        if isinstance(measure, Percentile):
            return self._percentiles(rows, groups, measure)
        return self._changes(rows, groups), ALL_ROWS

    def by_bucket(self, measure: Measure, read: Mapping[int, Aggregate]) -> dict[int, Aggregate]:
        """One group's aggregate for each bucket whose window has data."""
        aggregates = (read.get(index, Aggregate()) for index in range(len(self.keys)))
        if measure.adds_up:
            found = list(self._slide(measure, read))
        elif measure.distinct:
            found = [Aggregate(total) for total in accumulate(it.count for it in aggregates)]
        else:
            found = list(aggregates)
        return {key: it for key, it in zip(self.keys, found, strict=True) if it.count}

    @cached_property
    def _micros(self) -> tuple[list[int], list[int]]:
        return list(map(micros, self.starts)), list(map(micros, self.ends))

    def _covering(self, time: str) -> tuple[str, str]:
        """The index of the first window that covers a slice, and the index after the last."""
        cuts, (starts, ends) = self.span.cuts, self._micros
        first, after = (
            f"transform({time}, {integers(cuts)}, {integers(indexes)}, toInt64(0))"
            for indexes in ([bisect_right(edges, cut) for cut in cuts] for edges in (ends, starts))
        )
        return first, after

    def _changes(self, rows: str, groups: list[str]) -> str:
        """By how much the distinct count of each window differs from that of the one before.

        Each slice in which a value occurs adds it to the windows that cover the slice, except
        those that also cover the value's previous slice.
        """
        keys = "".join(f"{group}, " for group in groups)
        first, after = self._covering("_slice")
        slices = f"""
            SELECT {keys} arrayCompact(arraySort(groupArray(_time))) AS _slices
            FROM ({rows}) GROUP BY {keys} _v"""
        pairs = f"""
            SELECT {keys} _slice, _previous, toInt64(count()) AS _values FROM ({slices})
            ARRAY JOIN _slices AS _slice,
                arrayPushFront(arrayPopBack(_slices), {self.span.cuts[0] - 1}) AS _previous
            GROUP BY {keys} _slice, _previous"""
        runs = f"""
            SELECT {keys} greatest({first}, {self._covering("_previous")[1]}) AS _first,
                {after} AS _after, _values
            FROM ({pairs}) WHERE _first < _after"""
        return f"""
            SELECT {keys} _time, _n FROM ({runs})
            ARRAY JOIN [_first, _after] AS _time, [_values, -_values] AS _n"""

    def _percentiles(
        self, rows: str, groups: list[str], measure: Percentile
    ) -> tuple[str, Measure]:
        """Integers and decimals repeat, so each window gets a slice's counts of equal values."""
        keys = "".join(f"{group}, " for group in groups)
        windows = "arrayJoin(range({}, {}))".format(*self._covering("_time"))
        if measure.type.kind == "float":
            repeated = f"SELECT {keys} {windows} AS _window, _v FROM ({rows})"
            return f"SELECT {keys} _window AS _time, _v FROM ({repeated})", measure
        slices = f"SELECT {keys} _time, _v, count() AS _rows FROM ({rows}) GROUP BY ALL"
        counts = f"""
            SELECT {keys} {windows} AS _window, _v AS _value, sum(_rows) AS _equal
            FROM ({slices}) GROUP BY {keys} _window, _value"""
        ordered = f"""
            SELECT {keys} _window, sum(_equal) AS _n,
                arraySort(groupArray((_value, _equal))) AS _pairs
            FROM ({counts}) GROUP BY {keys} _window"""
        lower, upper = (
            f"_pairs[arrayFirstIndex(_upto -> _upto >= {rank}, arrayCumSum(_pairs.2))].1"
            for rank in (measure.lower_rank("_n"), f"{measure.lower_rank('_n')} + 1")
        )
        total = measure.interpolate(lower, upper, "_n")
        return (
            f"SELECT {keys} _window AS _time, {total} AS _v, _n FROM ({ordered})",
            measure.finished,
        )

    def _slide(self, measure: Measure, slices: Mapping[int, Aggregate]) -> Iterator[Aggregate]:
        """Each window's aggregate, from a queue of two stacks, so that nothing is subtracted."""
        coming = sorted(slices, reverse=True)
        newer: list[int] = []
        older: list[tuple[int, Aggregate]] = []
        empty = of_newer = Aggregate()
        for start, end in zip(*self._micros, strict=True):
            while coming and coming[-1] < end:
                newer.append(coming.pop())
                of_newer = measure.add(of_newer, slices[newer[-1]])
            while older and older[-1][0] < start:
                older.pop()
            if newer and newer[0] < start:
                # Each older slice holds the aggregate of itself and the older ones after it.
                total = empty
                for time in (time for time in reversed(newer) if time >= start):
                    total = measure.add(slices[time], total)
                    older.append((time, total))
                newer, of_newer = [], empty
            yield measure.add(older[-1][1] if older else empty, of_newer)
