"""The ledger and the tables as arrays of offsets, a bounded number of blocks at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallystream.audit.findings import Place
from tallystream.batch.outcomes import ACCEPTED, OUTCOMES, PARKED, UNKNOWN, WITHDRAWN
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.storage.ledger import BLOCK_BITS, LEDGER

Key = tuple[int, int, int]
"""A source, a partition and the number of a block."""

AT_ONCE = 2**24
"""Offsets in memory. Each such share costs one scan of a fact's positions."""
NOTHING = np.zeros(0, np.int64)


@dataclass
class Block:
    """How each offset stood when the ledger was read. Arrays go by `offset - base`."""

    place: Place
    base: int
    outcomes: np.ndarray
    revisions: np.ndarray
    routes: dict[str, np.ndarray] = field(default_factory=dict)
    """Whether a route wrote a row for the message."""

    def offsets(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen) + self.base

    def taken_by(self, route: str) -> np.ndarray:
        return self.offsets(self.routes[route]) if route in self.routes else NOTHING

    def enter(self, lows: np.ndarray, outcome: int, revision: int, label: str) -> None:
        """Applies an entry that beats all earlier ones."""
        # A release from parking names only the routes that had waited.
        released = (self.outcomes[lows] == PARKED) & (self.revisions[lows] == revision - 1)
        renewed = lows[~released] if outcome != WITHDRAWN else lows
        for taken in self.routes.values():
            taken[renewed] = False
        self.outcomes[lows], self.revisions[lows] = outcome, revision
        for route in label.split(",") if label and outcome in (ACCEPTED, PARKED) else ():
            self.routes.setdefault(route, np.zeros(len(self.outcomes), bool))[lows] = True


def walk(store: Store, stream: str, others: Sequence[str]) -> Iterator[dict[Key, Block]]:
    """Every block that the ledger or one of some selects of positions has an offset in."""
    ledger = f"""
        SELECT source, partition, block, toInt64(bitmapMax(offsets)) AS low
        FROM {LEDGER.name} WHERE stream = {literal(stream)} AND entry IN {one_of(OUTCOMES)}"""
    selects = [
        ledger,
        *(f"SELECT source, partition, block, low FROM ({_split(s)})" for s in others),
    ]
    share: dict[Key, int] = {}
    total = 0
    for row in store.rows(f"""
        SELECT source, partition, block, max(low) + 1 AS size
        FROM ({" UNION ALL ".join(selects)}) GROUP BY source, partition, block ORDER BY ALL"""):
        if total + row["size"] > AT_ONCE and share:
            yield read_blocks(store, stream, share)
            share, total = {}, 0
        share[row["source"], row["partition"], row["block"]] = row["size"]
        total += row["size"]
    if share:
        yield read_blocks(store, stream, share)


def held(store: Store, positions: str, blocks: dict[Key, Block]) -> dict[Key, np.ndarray]:
    """The sorted offsets that a select of positions has in each block."""
    found = store.query(f"""
        SELECT source, partition, block, bitmapToArray(groupBitmapState(toUInt32(low))) AS lows
        FROM ({_split(positions)}) WHERE (source, partition, block) IN {literal(list(blocks))}
        GROUP BY source, partition, block""")
    offsets: dict[Key, np.ndarray] = defaultdict(lambda: NOTHING)
    for index, row in enumerate(found.drop_columns("lows").to_pylist() if found else []):
        key = row["source"], row["partition"], row["block"]
        lows = found["lows"][index].values.to_numpy()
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
            Place(stream, source, partition),
            number << BLOCK_BITS,
            np.full(size, UNKNOWN, np.int8),
            np.full(size, -1, np.int32),
        )
        for (source, partition, number), size in sizes.items()
    }
    found = store.query(f"""
        SELECT source, partition, block, revision, entry, label,
            bitmapToArray(groupBitmapMergeState(offsets)) AS lows
        FROM {LEDGER.name}
        WHERE stream = {literal(stream)} AND entry IN {one_of(OUTCOMES)}
            AND (source, partition, block) IN {literal(list(sizes))}
        GROUP BY source, partition, block, revision, entry, label
        ORDER BY revision, indexOf({literal(list(OUTCOMES))}, entry) DESC, label DESC""")
    for index, row in enumerate(found.drop_columns("lows").to_pylist() if found else []):
        block = blocks[row["source"], row["partition"], row["block"]]
        lows = found["lows"][index].values.to_numpy()
        outcome = OUTCOMES.index(row["entry"])
        block.enter(lows[lows < len(block.outcomes)], outcome, row["revision"], row["label"])
    return blocks
