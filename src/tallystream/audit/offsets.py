"""Kafka's offsets against the ledger."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tallystream.audit.blocks import Block
from tallystream.audit.findings import (
    CUT,
    LOST,
    UNCHECKED,
    UNRECORDED,
    Finding,
    PartitionId,
    inside,
    runs,
)
from tallystream.batch.outcomes import UNKNOWN, WITHDRAWN
from tallystream.errors import Unavailable
from tallystream.sources.kafka.cuts import CutCheck
from tallystream.sources.kafka.history import NO_END, overlap
from tallystream.sources.kafka.reread import read_range
from tallystream.sources.kafka.topics import Offsets, Topic, TopicMissing
from tallystream.storage import ledger
from tallystream.storage.database import Database
from tallystream.storage.ledger import BLOCK_BITS
from tallystream.storage.ranges import subtract_ranges


@dataclass
class Partition:
    spans: dict[str, list[range]] = field(default_factory=lambda: defaultdict(list))
    kafka: Offsets | None = None
    """Kafka's offsets, if it has this partition."""
    in_log: range = range(NO_END)
    """The offsets at which Kafka's log has this source's messages. A cut ends them."""
    cut_at: int | None = None
    """Where a recorded cut ended them."""
    committed: int = 0
    messages: int = 0
    gaps: int = 0
    """Offsets that were read, and had no message."""
    full: list[range] = field(default_factory=list)
    """Blocks in which every offset that was read has an outcome."""

    @property
    def read(self) -> list[range]:
        return subtract_ranges(self.spans[ledger.READ], [])

    @property
    def covered(self) -> list[range]:
        return [offsets for kind in self.spans.values() for offsets in kind]

    @property
    def unread(self) -> int:
        waiting = (
            [overlap(range(self.kafka.low, self.kafka.stable), self.in_log)] if self.kafka else []
        )
        return sum(map(len, subtract_ranges(waiting, self.covered)))


class Partitions:
    """One stream's partitions. Kafka is asked first, so that progress never looks like loss."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._kafka_findings: list[Finding] = []
        self.all: dict[PartitionId, Partition] = defaultdict(Partition)
        self.topics = {s for s, row in db.sources(stream).items() if row["kind"] == "topic"}
        if self.topics and db.project.streams[stream].topic:
            self._ask_kafka()
        for span in db.ledger.spans(stream):
            partition = self.all[PartitionId(stream, span.source, span.partition)]
            partition.spans[span.kind].append(range(span.first, span.until))
        for partition in self.all.values():
            partition.gaps = sum(map(len, partition.read))

    def count(self, block: Block) -> None:
        partition = self.all[block.place]
        known = block.offsets(block.outcomes != UNKNOWN)
        partition.messages += len(known) - int((block.outcomes == WITHDRAWN).sum())
        explained = int(inside(known, partition.read).sum())
        partition.gaps -= explained
        whole = range(block.base, block.base + 2**BLOCK_BITS)
        if len(whole) - sum(map(len, subtract_ranges([whole], partition.read))) == explained:
            partition.full.append(whole)

    def findings(self) -> Iterator[Finding]:
        """Call it when every block has been counted."""
        yield from self._kafka_findings
        for place, partition in self.all.items():
            low, covered = partition.kafka.low if partition.kafka else 0, partition.covered
            gone = [
                *partition.spans[ledger.LOST],
                *subtract_ranges([overlap(range(low), partition.in_log)], covered),
            ]
            if lost := subtract_ranges(gone, partition.read):
                what = "Kafka deleted them before they were read. Load them from another copy."
                yield Finding(LOST, what, place, lost)
            if partition.cut_at is not None and (
                removed := subtract_ranges(partition.read, [range(partition.cut_at)])
            ):
                what = "Kafka lost these offsets after they were read. Their messages still count."
                yield Finding(CUT, what, place, removed, fails=False)
            if partition.kafka:
                reached = max([partition.committed, *(r.stop for r in partition.read)])
                others = subtract_ranges([range(NO_END)], [partition.in_log])
                passed = range(low, min(reached, partition.kafka.stable))
                skipped = subtract_ranges([passed], [*covered, *others])
                doubtful = subtract_ranges(partition.read, [range(low), *partition.full, *others])
                if found := self._messages_in(place, subtract_ranges([*skipped, *doubtful], [])):
                    partition.gaps -= sum(map(len, subtract_ranges(found, skipped)))
                    yield unrecorded(place, found)

    def _ask_kafka(self) -> None:
        try:
            with Topic.of(self._db, self._stream) as topic:
                source = topic.describe().source
                committed, kafka = topic.committed(), topic.offsets()
                # A topic that no worker has read yet has no start to be measured from.
                if source not in self.topics:
                    return
                check = CutCheck(self._db, self._stream, topic, source, list(kafka))
        except Unavailable as error:
            fails = not isinstance(error, TopicMissing)
            self._kafka_findings = [
                Finding(UNCHECKED, str(error), subject=self._stream, fails=fails)
            ]
            return
        covered = check.history.covered()
        for number, offsets in kafka.items():
            segments, cut = check.history.segments(number), check.cuts.get(number)
            group = committed.get(number, 0)
            if len(segments) > 1:
                # Until the next commit, the group's offset is one of the log that was cut back.
                group = min(group, max((each.stop for each in covered[number]), default=0))
            if cut:
                what = cut.describe(self._stream, topic.name)
                self._kafka_findings.append(Finding(CUT, what, subject=self._stream))
            for owner, segment in segments.items():
                self.all[PartitionId(self._stream, owner, number)] = Partition(
                    kafka=offsets,
                    in_log=overlap(segment, range(cut.unchanged_until)) if cut else segment,
                    cut_at=segment.stop if segment.stop < NO_END else None,
                    committed=group,
                )

    def _messages_in(self, place: PartitionId, ranges: list[range]) -> list[range]:
        """Reads the topic to tell messages that the ledger lacks from markers and compaction."""
        found: list[range] = []
        for each in ranges:
            for batch in read_range(self._db, self._stream, place.partition, each.start, each.stop):
                outcomes = self._db.ledger.states(self._stream, batch.rows).outcomes
                offsets = batch.rows["offset"].to_numpy()
                found += runs(np.sort(offsets[outcomes == UNKNOWN]))
        return subtract_ranges(found, [])


def unrecorded(place: PartitionId, ranges: list[range]) -> Finding:
    what = "These messages were read, but are not in the ledger. Run `audit --repair`."
    return Finding(UNRECORDED, what, place, ranges)
