"""An audit's findings, and the ranges of offsets that they name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallystream.storage.positions import positions_at

LOST, UNRECORDED, MISSING, UNVERIFIED = "lost", "unrecorded", "missing", "unverified"
DAMAGED, ROLLUP, PROMISE, UNCHECKED = "damaged", "rollup", "promise", "unchecked"
CUT, EXTRA, DOUBLED, INDEX = "cut", "extra", "doubled", "index"

ACCEPTED_LOSS = "waived"
"""A span of the ledger whose loss the operator has accepted."""
_LISTED = 10


class PartitionId(NamedTuple):
    stream: str
    source: int
    partition: int

    def positions(self, offsets: np.ndarray) -> pa.Table:
        return positions_at(self.source, self.partition, offsets)


@dataclass(frozen=True)
class Finding:
    kind: str
    what: str
    """A sentence on what is wrong, and one on what to do."""
    place: PartitionId | None = None
    ranges: Sequence[range] = ()
    """Offsets of the place."""
    subject: str = ""
    """The route, fact or table."""
    fails: bool = True

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([np.arange(each.start, each.stop) for each in self.ranges])


def runs(offsets: np.ndarray) -> list[range]:
    """Sorted offsets, as ranges."""
    if not len(offsets):
        return []
    breaks = np.flatnonzero(np.diff(offsets) > 1)
    firsts, lasts = offsets[np.r_[0, breaks + 1]], offsets[np.r_[breaks, -1]]
    return list(map(range, firsts.tolist(), (lasts + 1).tolist()))


def inside(offsets: np.ndarray, ranges: Sequence[range]) -> np.ndarray:
    """Whether each offset is in one of some sorted ranges that do not overlap."""
    edges = np.array([edge for each in ranges for edge in (each.start, each.stop)], np.int64)
    found: np.ndarray = np.searchsorted(edges, offsets, side="right") % 2 == 1
    return found


def listed(items: Iterable[str]) -> str:
    texts = list(items)
    more = f" and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return ", ".join(texts[:_LISTED]) + more


def format_ranges(ranges: Iterable[range]) -> str:
    return listed(f"{r.start}-{r.stop - 1}" if len(r) > 1 else str(r.start) for r in ranges)
