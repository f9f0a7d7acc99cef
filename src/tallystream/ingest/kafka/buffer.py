"""The batch that is being filled, and how far it takes each partition."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from confluent_kafka import Message

from tallystream.ingest.batch import Batch
from tallystream.ingest.kafka.messages import joined, to_batch
from tallystream.project.model import Stream
from tallystream.state.ledger import READ, Span

CHUNK = 2000
"""Messages in one poll. Their objects are freed before the next, which keeps memory flat."""
EAGER = 0.4
"""The share of its bounds at which a batch goes to an idle worker. Under a backlog the worker is
never idle, so batches grow to their bounds, and what each costs regardless of size counts less."""
EAGER_ROWS = 10_000
"""A batch with fewer rows always waits for its bounds."""


@dataclass(frozen=True)
class Delivery:
    batch: Batch
    spans: Sequence[Span]
    commit: Callable[[], None]
    """Releases the batch's offsets to be committed."""
    offsets: Mapping[int, str]
    """Each partition's first and last offset, for the log."""


class Buffer:
    """Holds what is read from `starts` on. With `ends`, it leaves out what lies past them."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        source: int,
        load_id: str,
        starts: Mapping[int, int],
        ends: Mapping[int, int] | None,
    ) -> None:
        self.positions = dict(starts)
        self.stored: Mapping[int, int] = {}
        self.committed: Mapping[int, int] = {}
        self._source = source
        self._name = name
        self._bounds = stream.batch
        self._constants = {"source": source, "encoding": stream.format, "load_id": load_id}
        self._starts = starts
        self._ends = ends
        self._taken = dict(starts)
        self._chunks: list[Batch] = []
        self._rows = self._bytes = 0
        self._message_bytes = 2**20
        self._due_at: float | None = None

    @property
    def room(self) -> int:
        """How many more messages fit, if they are of the size of the last ones."""
        by_bytes = -((self._bytes - self._bounds.bytes) // self._message_bytes)
        return max(0, min(CHUNK, self._bounds.rows - self._rows, by_bytes))

    @property
    def unread(self) -> dict[int, int]:
        """The positions of the partitions that have not reached their ends."""
        ends = self._ends
        return {n: at for n, at in self.positions.items() if ends is None or at < ends.get(n, 0)}

    @property
    def pending(self) -> bool:
        return self._due_at is not None

    @property
    def due(self) -> bool:
        filled = max(self._rows / self._bounds.rows, self._bytes / self._bounds.bytes)
        worthwhile = filled >= EAGER and self._rows >= EAGER_ROWS
        return self._due_at is not None and (
            worthwhile or not self.room or not self.unread or time.monotonic() >= self._due_at
        )

    def add(self, messages: Sequence[Message]) -> None:
        chunk = to_batch(self._name, messages, **self._constants)
        partitions, offsets = chunk.rows["partition"].to_numpy(), chunk.rows["offset"].to_numpy()
        # A partition's messages come in order, so the last of each run tells how far it is.
        for last in [*np.flatnonzero(np.diff(partitions)), len(chunk) - 1]:
            self.advance(int(partitions[last]), int(offsets[last]) + 1)
        if self._ends is not None and len(self.unread) < len(self.positions):
            limits = np.zeros(max(self.positions) + 1, np.int64)
            limits[list(self.positions)] = list(self.positions.values())
            if not (wanted := offsets < limits[partitions]).all():
                chunk = chunk.take(np.flatnonzero(wanted))
        if len(chunk):
            size = sum(chunk.rows[column].nbytes for column in ("value", "key", "headers"))
            self._chunks.append(chunk)
            self._rows += len(chunk)
            self._bytes += size
            self._message_bytes = max(1, size // len(chunk))

    def advance(self, partition: int, position: int) -> None:
        """Notes that a partition holds nothing more to read before a position."""
        if self._ends is not None:
            position = min(position, self._ends.get(partition, 0))
        if position > self.positions[partition]:
            self.positions[partition] = position
            self._due_at = self._due_at or time.monotonic() + self._bounds.interval.total_seconds()

    def take(self) -> Delivery:
        # Spans that begin at one offset merge, so an assignment leaves one for each partition.
        spans = [
            Span(READ, self._source, number, self._starts[number], position)
            for number, position in self.positions.items()
            if position > self._taken[number]
        ]
        chunks = self._chunks or [to_batch(self._name, [], **self._constants)]
        offsets = {s.partition: f"{self._taken[s.partition]}-{s.until - 1}" for s in spans}
        self._taken = dict(self.positions)
        self._chunks, self._rows, self._bytes, self._due_at = [], 0, 0, None
        return Delivery(joined(chunks), spans, partial(self._release, self._taken), offsets)

    def _release(self, positions: Mapping[int, int]) -> None:
        self.stored = positions
