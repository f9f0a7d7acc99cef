"""Finds where a partition's log was cut back, by comparing its messages with those that were read.

A log loses only its end. So if the last message that was read is still there, all before it are,
and that one read is the whole cost while nothing is wrong. Otherwise the search goes backwards, to
the newest message that is unchanged.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter

import structlog
from confluent_kafka import Message

from tallystream.batch.outcomes import UNKNOWN
from tallystream.clickhouse.base import Row
from tallystream.errors import Error, Unavailable
from tallystream.sources.kafka.history import NO_EPOCH, History, epoch_of, fingerprint
from tallystream.sources.kafka.messages import to_batch
from tallystream.sources.kafka.topics import Offsets, Topic
from tallystream.storage.database import Database
from tallystream.storage.ledger import READ, Checkpoint, Span
from tallystream.storage.raw import first_deliveries, raw_ends

log = structlog.get_logger()

FIRST_WINDOW, LARGEST_WINDOW = 16, 2**16
"""Offsets in one step of the search."""

_OFFSET = attrgetter("offset")


@dataclass(frozen=True)
class Restored:
    """Messages that an earlier cut removed are in the log again, as after restoring a backup."""

    base: int
    """The log that has come back, as an index into `History.earlier`."""
    last: Checkpoint
    """Its last message that is there."""


@dataclass(frozen=True)
class Cut:
    partition: int
    offset: int
    """The first offset that was lost. Unless `exact`, it may also be a lower one."""
    read_until: int
    exact: bool = True
    in_transaction: bool = False
    """An open transaction hides the messages that would tell more."""
    restored: Restored | None = None

    @property
    def unchanged_until(self) -> int:
        """Below this offset, the log is known to hold the messages that were read."""
        return self.offset if self.exact else 0

    def describe(self, stream: str, topic: str) -> str:
        """What happened, and what to do."""
        where = f"offset {self.offset}" if self.exact else f"offset {self.offset} or lower"
        what = (
            f"Partition {self.partition} of {topic} was read up to offset {self.read_until}, and "
            f"Kafka has since cut its log back to {where}."
        )
        if self.restored:
            what += f" Messages that were read earlier are back, up to {self.restored.last.offset}."
        if self.exact:
            return f"{what} Run or drain the stream {stream} to store the new messages from there."
        if self.in_transaction:
            return f"{what} An open transaction hides the rest. The stream goes on when it ends."
        return (
            f"{what} Neither leader epochs nor raw rows tell where the new messages begin. Find "
            "the offset at which the log ended after the loss, from the broker's log or the "
            f"backup, and run `tallystream seek {stream} {self.partition}:OFFSET`. It is "
            f"{self.offset} if the messages below that are all from before the loss. A higher "
            "offset than the true one leaves messages out, and a lower one counts some twice."
        )

    def error(self, stream: str, topic: str) -> Error:
        return (Unavailable if self.in_transaction else Error)(self.describe(stream, topic))


class _Match(Enum):
    """How a message in the log compares with the one that was read at its offset."""

    SAME = auto()
    OTHER_EPOCH = auto()
    OTHER_MESSAGE = auto()
    NONE_READ = auto()
    """The offset held no message then, unless the ledger is damaged."""
    UNKNOWN = auto()


_Compared = tuple[Checkpoint, _Match]


class CutCheck:
    """Checks some partitions for a cut. Only `record` writes."""

    def __init__(
        self, db: Database, stream: str, topic: Topic, source: int, partitions: Sequence[int]
    ) -> None:
        self._db, self._stream, self._topic = db, stream, topic
        self.epochs = topic.epochs(partitions)
        """Each partition's leader epoch. What was found holds until one of them changes."""
        # The ledger is read before the offsets, so that a worker's progress never looks like a cut.
        self._use(History(db, stream, source))
        ends = self._ends(partitions)
        self._held = topic.offsets(partitions)
        self._unchanged: dict[int, Checkpoint] = {}
        self.cuts: dict[int, Cut] = {}
        for number in self._unconfirmed(ends):
            cut, last = self._search(number, ends[number])
            if cut:
                self.cuts[number] = cut
            known = self._checkpoints[number]
            if last and (cut.exact if cut else not known or last[0].offset > known[-1].offset):
                self._unchanged[number] = last[0]
        for number in partitions:
            if restored := self._restored(number):
                end, cut = ends.get(number, 0), self.cuts.get(number)
                offset = cut.unchanged_until if cut else end
                self.cuts[number] = Cut(number, offset, end, restored=restored)
                self._unchanged[number] = restored.last

    def _use(self, history: History) -> None:
        self.history = history
        self._checkpoints = history.checkpoints()
        self._read = history.covered(READ)

    def record(self) -> list[Cut]:
        """Records the cuts whose offset is known, and returns the others."""
        exact = [cut for cut in self.cuts.values() if cut.exact]
        if exact and self._topic.describe().source != self.history.source:
            raise Unavailable(f"The topic {self._topic.name} was deleted and created again.")
        for cut in exact:
            self.record_cut(cut.partition, cut.offset)
        # A partition with no checkpoint at its end gets one: a store of an older release has none,
        # and neither has a start, a seek or a cut.
        history = History(self._db, self._stream, self.history.source) if exact else self.history
        checkpoints = [history.renewed(each).as_span() for each in self._unchanged.values()]
        self._db.ledger.write_spans(self._stream, checkpoints)
        return [cut for cut in self.cuts.values() if not cut.exact]

    def record_cut(self, partition: int, offset: int) -> None:
        if restored := self.cuts[partition].restored:
            spans = self.history.new_cut(partition, restored.last.offset + 1, restored.base)
        else:
            spans = self.history.new_cut(partition, offset)
        self._db.add_source(self._stream, spans[0].source, "topic", self._topic.name)
        self._db.ledger.write_spans(self._stream, spans)
        log.error(
            "cut: Kafka lost messages that were read. New messages at their offsets are stored too",
            stream=self._stream,
            partition=partition,
            read_until=self.cuts[partition].read_until,
            new_from=spans[0].first,
        )

    def _ends(self, partitions: Iterable[int]) -> dict[int, int]:
        """How far each partition was read, counting batches that reached raw but not the ledger."""
        covered = self.history.covered()
        ends = {
            number: max(
                [0, *(r.stop for r in covered[number])]
                + [each.offset + 1 for each in self._checkpoints[number]]
            )
            for number in partitions
        }
        beyond: list[Span] = [
            span
            for number, end in ends.items()
            for span in self.history.new_spans(READ, number, [range(end, 2**63)])
        ]
        ends |= raw_ends(self._db.store, self._stream, beyond)
        return {number: end for number, end in ends.items() if end}

    def _unconfirmed(self, ends: dict[int, int]) -> list[int]:
        """Leaves out the partitions whose last checkpoint is still the last message read."""
        last = {
            number: self._checkpoints[number][-1]
            for number, end in ends.items()
            if self._checkpoints[number]
            and end - FIRST_WINDOW <= self._checkpoints[number][-1].offset
            and end <= self._held[number].stable
        }
        tails = {number: range(each.offset, ends[number]) for number, each in last.items()}
        found = {
            message.partition(): message for chunk in self._messages(tails) for message in chunk
        }
        confirmed = {n for n, each in last.items() if n in found and _is_at(found[n], each)}
        return [n for n, end in ends.items() if n not in confirmed and self._held[n].low < end]

    def _restored(self, partition: int) -> Restored | None:
        """Looks for messages that were cut off, so that they are not counted a second time."""
        newest = [*self.history.segments(partition).values()][-1]
        read_since = any(each.offset in newest for each in self._checkpoints[partition])
        if read_since and partition not in self.cuts:
            return None
        found = []
        for base, history in enumerate(self.history.earlier(partition)):
            earlier = copy(self)
            earlier._use(history)
            _, last = earlier._search(partition, earlier._ends([partition]).get(partition, 0))
            if last and last[1] is _Match.SAME:
                at = partition, last[0].offset
                if history.source_at(*at) != self.history.source_at(*at):
                    found.append(Restored(base, last[0]))
        return max(found, key=lambda each: each.last.offset, default=None)

    def _search(self, partition: int, end: int) -> tuple[Cut | None, _Compared | None]:
        """Also returns the last message before the cut, or before `end` if there is none."""
        held, checkpoints = self._held[partition], self._checkpoints[partition]
        newest = checkpoints[-1].offset if checkpoints else None
        shorter = held.high < end
        # The oldest message that is new, and the newest before it that is not known to be new.
        new: _Compared | None = None
        before: _Compared | None = None
        for window in _windows(held, end):
            for message, match in self._compare(partition, window)[::-1]:
                if match is _Match.NONE_READ:
                    past_last = newest is not None and message.offset > newest
                    match = _Match.OTHER_MESSAGE if new or shorter or past_last else _Match.UNKNOWN
                if match in (_Match.OTHER_EPOCH, _Match.OTHER_MESSAGE):
                    new, before = (message, match), None
                    continue
                before = before or (message, match)
                if match is _Match.SAME:
                    break
            if before:
                break
        if not new and held.stable < min(end, held.high):
            highest = min(end, held.high)
            return Cut(partition, highest, end, exact=False, in_transaction=True), None
        if not (new or shorter):
            return None, before
        # Kafka's own replicas treat a change of epoch as the point where two logs diverge.
        epoch = new[0].epoch if new and new[1] is _Match.OTHER_EPOCH else None
        if before and before[1] is not _Match.SAME and epoch in (None, before[0].epoch):
            return Cut(partition, new[0].offset if new else held.high, end, exact=False), None
        return Cut(partition, before[0].offset + 1 if before else held.low, end), before

    def _compare(self, partition: int, window: range) -> list[_Compared]:
        compared = []
        for messages in self._messages({partition: window}):
            batch = to_batch(self._stream, messages, source=self.history.source)
            batch = self.history.with_sources(batch)
            raw = first_deliveries(self._db.store, batch)
            outcomes = self._db.ledger.states(self._stream, batch.rows).outcomes
            rows = batch.rows.select(["offset", "sent_at", "key", "value"]).to_pylist()
            for message, row, outcome in zip(messages, rows, outcomes, strict=True):
                match = _by_checkpoints(message, row["offset"], self._checkpoints[partition])
                match = match or _by_raw_row(row, raw.get(row["offset"]))
                if not match and outcome == UNKNOWN:
                    was_read = any(row["offset"] in each for each in self._read[partition])
                    match = _Match.NONE_READ if was_read else None
                compared.append((self.history.checkpoint(message), match or _Match.UNKNOWN))
        return compared

    def _messages(self, ranges: dict[int, range]) -> Iterable[list[Message]]:
        # `seek` is the way past messages that cannot be unpacked, so they must not stop this.
        return self._topic.read(ranges, skip_unreadable=True) if ranges else ()


def _windows(held: Offsets, end: int) -> Iterator[range]:
    """The readable offsets below `end`, newest first."""
    until, size = min(end, held.stable), FIRST_WINDOW
    while until > held.low:
        yield range(max(held.low, until - size), until)
        until, size = until - size, min(8 * size, LARGEST_WINDOW)


def _is_at(message: Message, checkpoint: Checkpoint) -> bool:
    # The stream may have gained or lost its private fields since the checkpoint.
    marks = fingerprint(message, private=False), fingerprint(message, private=True)
    return (
        message.offset() == checkpoint.offset
        and checkpoint.fingerprint in marks
        and not _is_after(epoch_of(message), checkpoint.epoch)
        and not _is_after(checkpoint.epoch, epoch_of(message))
    )


def _is_after(epoch: int, other: int) -> bool:
    return other != NO_EPOCH and epoch > other


def _by_checkpoints(message: Message, offset: int, checkpoints: list[Checkpoint]) -> _Match | None:
    """Epochs never fall along a log, so the checkpoints on both sides bound a message's."""
    above = bisect_left(checkpoints, offset, key=_OFFSET)
    below = bisect_right(checkpoints, offset, key=_OFFSET) - 1
    epoch = epoch_of(message)
    if (above < len(checkpoints) and _is_after(epoch, checkpoints[above].epoch)) or (
        below >= 0 and _is_after(checkpoints[below].epoch, epoch)
    ):
        return _Match.OTHER_EPOCH
    if below >= 0 and checkpoints[below].offset == offset:
        return _Match.SAME if _is_at(message, checkpoints[below]) else _Match.OTHER_MESSAGE
    return None


def _by_raw_row(message: Row, raw: Row | None) -> _Match | None:
    """A private stream's raw row has only the time to compare."""
    if raw is None or (raw["withheld"] and raw["sent_at"] is None):
        return None
    columns = ("sent_at",) if raw["withheld"] else ("sent_at", "key", "value")
    return _Match.SAME if all(message[c] == raw[c] for c in columns) else _Match.OTHER_MESSAGE
