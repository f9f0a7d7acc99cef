"""Tables of message positions: a source, a partition and an offset."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.clickhouse.quoting import among_numbers, numbers

POSITION = ("source", "partition", "offset")
Position = tuple[int, int, int]
ROW_POSITION = "_source AS source, _partition AS partition, _offset AS offset"
"""Selects the position of the message that a fact's or a dimension's row came from."""


def positions_at(source: int, partition: int, offsets: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "source": np.full(len(offsets), source, np.uint64),
            "partition": np.full(len(offsets), partition, np.int32),
            "offset": offsets.astype(np.int64),
        }
    )


def index_in(rows: pa.Table, positions: pa.Table) -> np.ndarray:
    """Where each row's position is among `positions`, or -1."""

    def keys(table: pa.Table) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(*(table[c].cast(pa.string()) for c in POSITION), ":")

    places: np.ndarray = pc.index_in(keys(rows), keys(positions)).fill_null(-1).to_numpy()
    return places


def within(positions: pa.Table) -> str:
    """A condition that spans these positions, for a table that is sorted by them."""
    offsets = positions["offset"].to_numpy()
    ranges = [
        f"(source = {source} AND partition = {partition} "
        f"AND offset BETWEEN {offsets[rows].min()} AND {offsets[rows].max()})"
        for source, partition, rows in by_partition(positions)
    ]
    return f"({' OR '.join(ranges) or 'false'})"


def at_offsets(positions: pa.Table) -> str:
    """Like `within`, without the offsets that none of the positions has."""
    offsets = np.unique(positions["offset"].to_numpy())
    if len(offsets) and len(offsets) == offsets[-1] - offsets[0] + 1:
        return within(positions)
    return f"({within(positions)} AND offset IN {numbers(offsets)})"


def rows_at(positions: pa.Table, prefix: str = "_") -> str:
    """A condition for the rows that the messages at these positions gave a fact or a dimension.

    With no `prefix`, it is for a table of messages.
    """
    offsets = positions["offset"].to_numpy()
    partitions = [
        f"({prefix}source = {source} AND {prefix}partition = {partition} "
        f"AND {among_numbers(f'{prefix}offset', offsets[rows])})"
        for source, partition, rows in by_partition(positions)
    ]
    return f"({' OR '.join(partitions) or 'false'})"


def last_position(rows: pa.Table) -> Position:
    source, partition, offset = (rows[column][-1].as_py() for column in POSITION)
    return source, partition, offset


def by_partition(rows: pa.Table) -> Iterator[tuple[int, int, np.ndarray]]:
    """The source, partition and row indexes of each partition in a table of positions."""
    sources, partitions = rows["source"].to_numpy(), rows["partition"].to_numpy()
    heads = np.flatnonzero(run_starts(sources) | run_starts(partitions))
    pairs = zip(sources[heads].tolist(), partitions[heads].tolist(), strict=True)
    for source, partition in dict.fromkeys(pairs):
        yield source, partition, np.flatnonzero((sources == source) & (partitions == partition))


def run_starts(values: np.ndarray) -> np.ndarray:
    """Which values begin a run of equal ones: those that differ from the one before."""
    return np.concatenate([np.ones(min(len(values), 1), bool), values[1:] != values[:-1]])
