"""A stream's position in its topic, from the ledger and the consumer group, and `seek`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import repeat
from time import sleep
from zoneinfo import ZoneInfo

import structlog
from confluent_kafka import KafkaError, KafkaException

from tallystream.errors import Error, Unavailable, UsageError
from tallystream.retry import retry
from tallystream.sources.kafka.clients import DEFAULTS, explain
from tallystream.sources.kafka.cuts import CutCheck
from tallystream.sources.kafka.history import History
from tallystream.sources.kafka.topics import Offsets, Topic
from tallystream.storage.database import Database
from tallystream.storage.ledger import LOST, PASSED, Span
from tallystream.storage.ranges import subtract_ranges

log = structlog.get_logger()

_GROUP_IN_USE = (
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
)


@dataclass(frozen=True)
class StreamPosition:
    history: History
    next: dict[int, int]
    """The offset to read next in each partition."""
    committed: dict[int, int]
    held: dict[int, Offsets]
    epochs: Mapping[int, int]
    """The leader epochs at which `resume` checked the partitions for a cut."""

    @property
    def source(self) -> int:
        return self.history.source


def resume(
    db: Database, stream: str, topic: Topic, partitions: Sequence[int] | None = None
) -> StreamPosition:
    """`locate`, after checking some or all partitions for a cut and recording it."""
    check = _cut_check(db, stream, topic, partitions)
    for cut in check.record():
        raise cut.error(stream, topic.name)
    current = locate(db, stream, topic)
    if current.source != check.history.source:
        raise Unavailable(f"The topic {topic.name} was deleted and created again.")
    return replace(current, epochs=check.epochs)


def locate(db: Database, stream: str, topic: Topic) -> StreamPosition:
    """Finds the offsets to read next: the lower of the group's offset and the ledger's.

    On the way it records what the stream's `start` leaves out, and what Kafka deleted unread.
    """
    described = topic.describe()
    # Kafka is asked before the ledger, so that another worker's progress never looks like loss.
    committed = topic.committed(described.partitions)
    held = topic.offsets(described.partitions)
    history = _history_with_start(db, stream, topic, described.source)
    lost = _uncovered(LOST, history, {number: each.low for number, each in held.items()})
    db.ledger.write_spans(stream, lost)
    for span in lost:
        log.error(
            "lost: Kafka deleted messages before they were read",
            stream=stream,
            partition=span.partition,
            offsets=f"{span.first}-{span.until - 1}",
        )
    covered, starts = history.covered(), {}
    for number, offsets in held.items():
        ledger = subtract_ranges([range(offsets.low, 2**63)], covered[number])[0].start
        starts[number] = max(offsets.low, min(ledger, committed.get(number, ledger)))
    return StreamPosition(history, starts, committed, held, {})


def seek(db: Database, stream: str, position: str) -> list[dict[str, int]]:
    """Moves the group, and returns each partition's offset before and after.

    Where a log was cut back to an offset that is not known, PARTITION:OFFSET names that offset.
    """
    with Topic.of(db, stream) as topic:
        check = _cut_check(db, stream, topic)
        unknown = check.record()
        current = locate(db, stream, topic)
        targets = _resolve(db, stream, topic, position, current.held)
        named = [
            cut
            for cut in unknown
            if re.fullmatch(rf"{cut.partition}:\d+", position)
            and targets[cut.partition] <= cut.offset
            and not cut.in_transaction
        ]
        if unknown and not named:
            raise unknown[0].error(stream, topic.name)
        # The group goes first: if it is in use, nothing has moved.
        _move_group(topic, targets)
        for cut in named:
            check.record_cut(cut.partition, targets[cut.partition])
        passed = _uncovered(PASSED, History(db, stream, current.source), targets)
        db.ledger.write_spans(stream, passed)
        if passed or named:
            # This takes a checkpoint at the new position.
            _cut_check(db, stream, topic, list(targets)).record()
    return [
        {
            "partition": number,
            "from": current.next[number],
            "to": to,
            "end": current.held[number].stable,
        }
        for number, to in targets.items()
    ]


def _cut_check(
    db: Database, stream: str, topic: Topic, partitions: Sequence[int] | None = None
) -> CutCheck:
    described = topic.describe()
    partitions = described.partitions if partitions is None else partitions
    if not set(partitions) <= set(described.partitions):
        raise Unavailable(f"Not every broker knows the new partitions of {topic.name}.")
    _history_with_start(db, stream, topic, described.source)
    return CutCheck(db, stream, topic, described.source, partitions)


def _uncovered(kind: str, history: History, ends: Mapping[int, int]) -> list[Span]:
    covered = history.covered()
    return [
        span
        for number, end in ends.items()
        for span in history.new_spans(kind, number, subtract_ranges([range(end)], covered[number]))
    ]


def _history_with_start(db: Database, stream: str, topic: Topic, source: int) -> History:
    """Records the start of every partition at once, so that one added later is read whole."""
    if (history := History(db, stream, source)).begun:
        return history
    recreated = any(
        known != source and (row["kind"], row["name"]) == ("topic", topic.name)
        for known, row in db.sources(stream).items()
    )
    start = "earliest" if recreated else db.project.streams[stream].start
    starts = _resolve(db, stream, topic, start, topic.offsets())
    db.add_source(stream, source, "topic", topic.name)
    db.ledger.write_spans(stream, [Span(PASSED, source, n, 0, at) for n, at in starts.items()])
    return History(db, stream, source)


def _resolve(
    db: Database, stream: str, topic: Topic, position: str, held: Mapping[int, Offsets]
) -> dict[int, int]:
    if position.lower() == "earliest":
        return {number: each.low for number, each in held.items()}
    if position.lower() == "latest":
        return {number: each.stable for number, each in held.items()}
    if numbers := re.fullmatch(r"(?:(\d{1,9}):)?(\d{1,19})", position, re.ASCII):
        partitions = [int(numbers[1])] if numbers[1] else list(held)
        return {number: _held_offset(topic, held, number, int(numbers[2])) for number in partitions}
    try:
        moment = datetime.fromisoformat(position)
    except ValueError:
        raise UsageError(
            f"{position!r} is not a position. Write earliest, latest, an offset, "
            "PARTITION:OFFSET, or a time such as 2026-03-01T00:00Z."
        ) from None
    zone = ZoneInfo(db.project.streams[stream].timezone or db.project.timezone)
    return topic.offsets_at(moment if moment.tzinfo else moment.replace(tzinfo=zone), held)


def _held_offset(topic: Topic, held: Mapping[int, Offsets], partition: int, offset: int) -> int:
    if partition not in held:
        raise UsageError(f"{topic.name} has the partitions 0 to {max(held)}, and no {partition}.")
    if offset > held[partition].stable:
        raise UsageError(
            f"Partition {partition} of {topic.name} ends at offset {held[partition].stable}, "
            f"before {offset}. Write latest, or PARTITION:OFFSET to move one partition."
        )
    return max(offset, held[partition].low)


class _GroupInUse(Error):
    pass


def _move_group(topic: Topic, offsets: Mapping[int, int]) -> None:
    def commit() -> None:
        try:
            consumer.commit(offsets=topic.at(offsets), asynchronous=False)
        except KafkaException as failure:
            if failure.args[0].code() in _GROUP_IN_USE:
                raise _GroupInUse(
                    f"Kafka does not move the group {topic.group} while it has workers. Stop every "
                    "`tallystream run` that consumes this stream, then seek again."
                ) from None
            why = explain(failure.args[0])
            raise Unavailable(f"Cannot move the group {topic.group}: {why}.") from None

    # A worker that was killed stays a member until its session runs out.
    session = int({**DEFAULTS, **topic.settings}["session.timeout.ms"]) // 1000
    warn = partial(log.warning, "waiting for the group's workers to stop", group=topic.group)
    with closing(topic.consumer()) as consumer:
        retry(commit, _GroupInUse, repeat(1, session + 2), on_first_retry=warn, sleep=sleep)
