"""The ledger and the tables as arrays of offsets, a bounded number of blocks at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallystream.audit.findings import PartitionId
from tallystream.batch.outcomes import ACCEPTED, OUTCOMES, PARKED, REJECTED, UNKNOWN, WITHDRAWN
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.plans import DIMENSION_GAP
from tallystream.storage.ledger import BLOCK_BITS, Ledger, outcome_entries, with_lows

Key = tuple[int, int, int]
"""A source, a partition and the number of a block."""

AT_ONCE = 2**24
"""Offsets in memory. Each group of this many costs one scan of a fact's positions."""
NOTHING = np.zeros(0, np.int64)


@dataclass
class Block:
    """The outcome of each offset when the ledger was read. Arrays go by `offset - base`."""

    place: PartitionId
    base: int
    outcomes: np.ndarray
    revisions: np.ndarray
    routes: dict[str, np.ndarray] = field(default_factory=dict)
    """Whether a route wrote a row for the message."""
    taken_when_parked: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.was_parked, self.gaps = np.zeros((2, len(self.outcomes)), bool)

    def offsets(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen) + self.base

    def taken_by(self, route: str) -> np.ndarray:
        return self.offsets(self.routes[route]) if route in self.routes else NOTHING

    def apply(self, lows: np.ndarray, outcome: int, revision: int, label: str) -> None:
        """Applies an entry that beats all earlier ones."""
        # A release from parking names only the routes that had waited.
        released = (self.outcomes[lows] == PARKED) & (self.revisions[lows] == revision - 1)
        is_gap = (outcome, label) == (REJECTED, DIMENSION_GAP)
        replaced = lows[~released] if is_gap or outcome not in (REJECTED, WITHDRAWN) else lows
        self.gaps[lows] = is_gap
        self.was_parked[lows] |= outcome == PARKED
        for taken in self.routes.values():
            taken[replaced] = False
        self.outcomes[lows], self.revisions[lows] = outcome, revision
        for route in label.split(",") if label and outcome in (ACCEPTED, PARKED) else ():
            for routes in (self.routes, self.taken_when_parked)[: 1 + (outcome == PARKED)]:
                routes.setdefault(route, np.zeros(len(self.outcomes), bool))[lows] = True


def walk(store: Store, stream: str, others: Sequence[str]) -> Iterator[dict[Key, Block]]:
    """Every block that the ledger or one of some selects of positions has an offset in."""
    entries = outcome_entries(stream)
    ledger = f"SELECT source, partition, block, toInt64(bitmapMax(offsets)) AS low FROM {entries}"
    selects = [ledger, *map(_split, others)]
    sizes: dict[Key, int] = {}
    total = 0
    for row in store.rows(f"""
        SELECT source, partition, block, max(low) + 1 AS size
        FROM ({" UNION ALL ".join(selects)}) GROUP BY source, partition, block ORDER BY ALL"""):
        if total + row["size"] > AT_ONCE and sizes:
            yield read_blocks(store, stream, sizes)
            sizes, total = {}, 0
        sizes[row["source"], row["partition"], row["block"]] = row["size"]
        total += row["size"]
    if sizes:
        yield read_blocks(store, stream, sizes)


def stored_offsets(store: Store, positions: str, blocks: dict[Key, Block]) -> dict[Key, np.ndarray]:
    """The sorted offsets that a select of positions has in each block."""
    found = store.query(f"""
        SELECT source, partition, block, bitmapToArray(groupBitmapState(toUInt32(low))) AS lows
        FROM ({_split(positions)}) WHERE (source, partition, block) IN {literal(list(blocks))}
        GROUP BY source, partition, block""")
    offsets: dict[Key, np.ndarray] = defaultdict(lambda: NOTHING)
    for row, lows in with_lows(found):
        key = row["source"], row["partition"], row["block"]
        offsets[key] = np.sort(lows[lows < len(blocks[key].outcomes)]) + np.int64(blocks[key].base)
    return offsets


def _split(positions: str) -> str:
    return f"""
        SELECT source, partition, bitShiftRight(offset, {BLOCK_BITS}) AS block,
            bitAnd(offset, {2**BLOCK_BITS - 1}) AS low
        FROM ({positions})"""


def read_blocks(store: Store, stream: str, sizes: dict[Key, int]) -> dict[Key, Block]:
    """Offsets past a block's size came after the walk began, and are left for the next audit."""
    blocks = {
        (source, partition, number): Block(
            PartitionId(stream, source, partition),
            number << BLOCK_BITS,
            np.full(size, UNKNOWN, np.int8),
            np.full(size, -1, np.int32),
        )
        for (source, partition, number), size in sizes.items()
    }
    for row, lows in with_lows(Ledger(store).entries(stream, list(sizes))):
        block = blocks[row["source"], row["partition"], row["block"]]
        outcome = OUTCOMES.index(row["entry"])
        block.apply(lows[lows < len(block.outcomes)], outcome, row["revision"], row["label"])
    return blocks
