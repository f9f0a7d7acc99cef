"""What the ledger holds of one topic, whose partitions may have been cut back.

After a cut, Kafka gives new messages offsets that older ones had. The new ones get another source,
so a position never names two messages. A partition is then a series of segments, one per source.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from tallystream.batch.model import Batch
from tallystream.sources.base import source_of
from tallystream.storage.database import Database
from tallystream.storage.ledger import CUT, FINGERPRINT_BITS, RESTORED, Checkpoint, Span

NO_END = 2**63 - 1
NO_EPOCH = -1


def epoch_of(message: Message) -> int:
    """The epoch of the leader that wrote a message. It rises with each election."""
    epoch = message.leader_epoch()
    return NO_EPOCH if epoch is None else epoch


def fingerprint(message: Message, private: bool) -> int:
    """A message's hash. For a private stream it omits the text, as a hash can confirm a guess."""
    key, value = message.key() or b"", message.value() or b""
    digest = hashlib.sha256(f"{message.timestamp()[1]}/{len(key)}/{len(value)}/".encode())
    if not private:
        digest.update(key)
        digest.update(value)
    return int.from_bytes(digest.digest()[: FINGERPRINT_BITS // 8])


class _Cut(NamedTuple):
    offset: int
    base: int
    """The log that was cut, by the number of cuts before it. Only a restore makes it an old one."""


class History:
    """A snapshot of the ledger's spans. `source` is the topic's, as it was before any cut."""

    def __init__(self, db: Database, stream: str, source: int) -> None:
        self.source = source
        self._db, self._stream = db, stream
        self._spans = db.ledger.spans(stream)
        self._cuts: dict[int, list[_Cut]] = {}
        for number in count(1):
            owner = self._source_after(number)
            # Spans are sorted, so of two records of one cut the lower one stays.
            own = {(s.kind, s.partition): s.first for s in self._spans[::-1] if s.source == owner}
            cuts = {partition: first for (kind, partition), first in own.items() if kind == CUT}
            if not cuts:
                break
            for partition, offset in cuts.items():
                base = own.get((RESTORED, partition), number - 1)
                self._cuts.setdefault(partition, []).append(_Cut(offset, base))

    @property
    def begun(self) -> bool:
        return any(span.source == self.source for span in self._spans)

    def segments(self, partition: int) -> dict[int, range]:
        """The offsets of today's log that each source has, oldest source first. Some have none."""
        cuts = [_Cut(0, -1), *self._cuts.get(partition, [])]
        segments, number, until = [range(0)] * len(cuts), len(cuts) - 1, NO_END
        while number >= 0:
            segments[number] = range(cuts[number].offset, until)
            number, until = cuts[number].base, min(until, cuts[number].offset)
        return {self._source_after(number): each for number, each in enumerate(segments)}

    def source_at(self, partition: int, offset: int) -> int:
        return next(source for source, each in self.segments(partition).items() if offset in each)

    def earlier(self, partition: int) -> Iterator["History"]:
        """The history as it was before each of a partition's cuts, oldest first."""
        for number in range(len(self._cuts.get(partition, []))):
            history = copy(self)
            history._cuts = self._cuts | {partition: self._cuts[partition][:number]}
            yield history

    def spans(self) -> list[Span]:
        """The spans of today's log, without the offsets that were cut off."""
        segments = {number: self.segments(number) for number in {s.partition for s in self._spans}}
        return [
            replace(span, first=kept.start, until=kept.stop)
            for span in self._spans
            if (segment := segments[span.partition].get(span.source))
            and (kept := overlap(range(span.first, span.until), segment))
        ]

    def covered(self, kind: str | None = None) -> defaultdict[int, list[range]]:
        """The offsets of each partition that are in any span, or in one kind of span."""
        covered = defaultdict(list)
        for span in self.spans():
            if kind in (None, span.kind):
                covered[span.partition].append(range(span.first, span.until))
        return covered

    def checkpoints(self) -> defaultdict[int, list[Checkpoint]]:
        """Those of each partition that no recorded cut has removed, by offset."""
        kept = defaultdict(list)
        for each in self._db.ledger.checkpoints(self._stream):
            segment = self.segments(each.partition).get(each.source)
            if segment is not None and each.offset < segment.stop:
                kept[each.partition].append(each)
        return kept

    def checkpoint(self, message: Message) -> Checkpoint:
        partition, offset = message.partition(), message.offset()
        assert partition is not None and offset is not None
        mark = fingerprint(message, self._db.plans[self._stream].private)
        return self.renewed(Checkpoint(self.source, partition, offset, epoch_of(message), mark))

    def renewed(self, checkpoint: Checkpoint) -> Checkpoint:
        """Under the newest source, where it cannot merge into a checkpoint that was cut off."""
        cuts = len(self._cuts.get(checkpoint.partition, []))
        return replace(checkpoint, source=self._source_after(cuts))

    def new_spans(self, kind: str, partition: int, ranges: Iterable[range]) -> Iterator[Span]:
        for offsets in ranges:
            for source, segment in self.segments(partition).items():
                if part := overlap(offsets, segment):
                    yield Span(kind, source, partition, part.start, part.stop)

    def new_cut(self, partition: int, offset: int, base: int | None = None) -> list[Span]:
        """`base` is an index into `earlier`, if such a log has come back."""
        source = self._source_after(len(self._cuts.get(partition, [])) + 1)
        restored = [] if base is None else [Span(RESTORED, source, partition, base, base)]
        return [Span(CUT, source, partition, offset, offset), *restored]

    def with_sources(self, batch: Batch) -> Batch:
        """Gives the messages that follow a cut the source of their segment."""
        if not self._cuts:
            return batch
        partitions, offsets = batch.rows["partition"].to_numpy(), batch.rows["offset"].to_numpy()
        sources = np.full(len(batch), self.source, np.uint64)
        for partition in self._cuts:
            for source, segment in self.segments(partition).items():
                inside = (offsets >= segment.start) & (offsets < segment.stop)
                sources[inside & (partitions == partition)] = source
        return batch.with_column("source", pa.array(sources))

    def _source_after(self, cuts: int) -> int:
        return source_of(f"{self.source}/cut/{cuts}") if cuts else self.source


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
