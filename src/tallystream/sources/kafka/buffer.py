"""The batch that is being filled, and how far it takes each partition."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from confluent_kafka import Message

from tallystream.batch.model import Batch
from tallystream.project.model import Stream
from tallystream.sources.kafka.history import History, epoch_of
from tallystream.sources.kafka.messages import joined, to_batch
from tallystream.storage.ledger import READ, Span

CHUNK = 2000
"""Messages in one poll. Their objects are freed before the next, which keeps memory flat."""
EAGER = 0.4
"""An idle worker takes a batch once it is this full. Under a backlog the worker is never idle, so
batches reach their bounds, and the fixed cost of a batch is spread over more messages."""
EAGER_ROWS = 10_000
"""A batch with fewer rows always waits for its bounds."""


@dataclass(frozen=True)
class ReadyBatch:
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
        history: History,
        epochs: Mapping[int, int],
        load_id: str,
        starts: Mapping[int, int],
        ends: Mapping[int, int] | None,
    ) -> None:
        self.positions = dict(starts)
        self.stored: Mapping[int, int] = {}
        self.committed: Mapping[int, int] = {}
        self.epochs = epochs
        """The leader epochs at which the partitions were checked for a cut."""
        self._history = history
        self._name = name
        self._bounds = stream.batch
        self._constants = {"source": history.source, "encoding": stream.format, "load_id": load_id}
        self._starts = starts
        self._ends = ends
        self._taken = dict(starts)
        self._chunks: list[Batch] = []
        self._last: dict[tuple[int, int], Message] = {}
        """The last message of each partition and leader epoch."""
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

    def add(self, messages: Sequence[Message]) -> dict[int, int]:
        """Takes nothing if a partition has a new leader epoch, and returns those epochs.

        Its log may have been cut back under the position.
        """
        chunk = to_batch(self._name, messages, **self._constants)
        partitions, offsets = chunk.rows["partition"].to_numpy(), chunk.rows["offset"].to_numpy()
        # A partition's messages come in order, so its last tells how far it is.
        groups = {n: np.flatnonzero(partitions == n) for n in np.unique(partitions).tolist()}
        epochs = {number: epoch_of(messages[rows[-1]]) for number, rows in groups.items()}
        if newer := {n: epoch for n, epoch in epochs.items() if epoch > self.epochs.get(n, epoch)}:
            return newer
        for number, rows in groups.items():
            self.advance(number, int(offsets[rows[-1]]) + 1)
            if self._ends is not None:
                groups[number] = rows[offsets[rows] < self.positions[number]]
            for message in _last_of_each_epoch(messages, groups[number]):
                self._last[number, epoch_of(message)] = message
        if sum(map(len, groups.values())) < len(chunk):
            chunk = chunk.take(np.sort(np.concatenate(list(groups.values()))))
        if len(chunk):
            size = sum(chunk.rows[column].nbytes for column in ("value", "key", "headers"))
            self._chunks.append(chunk)
            self._rows += len(chunk)
            self._bytes += size
            self._message_bytes = max(1, size // len(chunk))
        return {}

    def advance(self, partition: int, position: int) -> None:
        """Notes that a partition holds nothing more to read before a position."""
        if self._ends is not None:
            position = min(position, self._ends.get(partition, 0))
        if position > self.positions[partition]:
            self.positions[partition] = position
            self._due_at = self._due_at or time.monotonic() + self._bounds.interval.total_seconds()

    def take(self) -> ReadyBatch:
        # Spans that begin at one offset merge, so an assignment leaves one for each partition.
        moved = {number: at for number, at in self.positions.items() if at > self._taken[number]}
        spans = [
            span
            for number, at in moved.items()
            for span in self._history.new_spans(READ, number, [range(self._starts[number], at)])
        ]
        spans += [self._history.checkpoint(message).as_span() for message in self._last.values()]
        chunks = self._chunks or [to_batch(self._name, [], **self._constants)]
        offsets = {number: f"{self._taken[number]}-{at - 1}" for number, at in moved.items()}
        self._taken, self._last = dict(self.positions), {}
        self._chunks, self._rows, self._bytes, self._due_at = [], 0, 0, None
        batch = self._history.with_sources(joined(chunks))
        return ReadyBatch(batch, spans, partial(self._release, self._taken), offsets)

    def _release(self, positions: Mapping[int, int]) -> None:
        self.stored = positions


def _last_of_each_epoch(messages: Sequence[Message], rows: np.ndarray) -> Iterator[Message]:
    """Of one partition's rows. It bisects, so it looks at few of them."""

    def epoch(index: int) -> int:
        return epoch_of(messages[rows[index]])

    first, size = 0, len(rows)
    while first < size:
        same = epoch(first) == epoch(size - 1)
        first = size if same else bisect_right(range(size), epoch(first), first + 1, key=epoch)
        yield messages[rows[first - 1]]
