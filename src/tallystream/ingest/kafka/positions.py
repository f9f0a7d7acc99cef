"""Where a stream stands in its topic, by the ledger and by the group, and how to move it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from time import sleep
from zoneinfo import ZoneInfo

import structlog
from confluent_kafka import KafkaError, KafkaException

from tallystream.errors import Error, Unavailable, UsageError
from tallystream.ingest.kafka.clients import DEFAULTS, explain
from tallystream.ingest.kafka.topics import Offsets, Topic
from tallystream.state.database import Database
from tallystream.state.ledger import LOST, PASSED, Span, without

log = structlog.get_logger()

Covered = dict[int, list[range]]
"""The offsets of each partition that the ledger accounts for."""

_GROUP_IN_USE = (
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
)


@dataclass(frozen=True)
class Place:
    source: int
    next: dict[int, int]
    """The offset to read next in each partition."""
    committed: dict[int, int]
    held: dict[int, Offsets]


def locate(db: Database, stream: str, topic: Topic) -> Place:
    """Finds where to resume: the lower of the group's offset and the ledger's.

    On the way it records what the stream's `start` leaves out, and what Kafka deleted unread.
    """
    described = topic.describe()
    source = described.source
    # Kafka is asked before the ledger, so that another worker's progress never looks like loss.
    committed = topic.committed(described.partitions)
    held = topic.offsets(described.partitions)
    covered = _covered(db, stream, source) or _begin(db, stream, topic, source, held)
    lost = _uncovered(LOST, source, covered, {number: each.low for number, each in held.items()})
    db.ledger.write_spans(stream, lost)
    for span in lost:
        log.error(
            "lost: Kafka deleted messages before they were read",
            stream=stream,
            partition=span.partition,
            offsets=f"{span.first}-{span.until - 1}",
        )
    resume = {}
    for number, offsets in held.items():
        ledger = without([range(offsets.low, 2**63)], covered[number])[0].start
        resume[number] = max(offsets.low, min(ledger, committed.get(number, ledger)))
    return Place(source, resume, committed, held)


def check_not_cut(stream: str, topic: Topic, place: Place, partitions: Iterable[int]) -> None:
    for number in partitions:
        end = topic.offsets([number])[number].high if _past_end(place, number) else None
        if end is not None and end < place.next[number]:
            raise Error(
                f"Partition {number} of {topic.name} ends at offset {end}, but was read up to "
                f"{place.next[number]}: Kafka has lost its newest messages. New messages at the "
                "offsets in between would be taken for redeliveries. Move the producers to a new "
                f"topic, or accept that with `tallystream seek {stream} {number}:{end}`."
            )


def seek(db: Database, stream: str, position: str) -> list[dict[str, int]]:
    """Moves the group, and returns each partition's offset before and after."""
    with Topic.of(db, stream) as topic:
        place = locate(db, stream, topic)
        targets = _resolve(db, stream, topic, position, place.held)
        # The group goes first: if it is in use, nothing has changed.
        _move_group(topic, targets)
    covered = _covered(db, stream, place.source)
    db.ledger.write_spans(stream, _uncovered(PASSED, place.source, covered, targets))
    return [
        {
            "partition": number,
            "from": place.next[number],
            "to": to,
            "end": place.held[number].stable,
        }
        for number, to in targets.items()
    ]


def _past_end(place: Place, partition: int) -> bool:
    return place.next[partition] > place.held[partition].high


def _covered(db: Database, stream: str, source: int) -> Covered:
    covered: Covered = defaultdict(list)
    for span in db.ledger.spans(stream):
        if span.source == source:
            covered[span.partition].append(range(span.first, span.until))
    return covered


def _uncovered(kind: str, source: int, covered: Covered, ends: Mapping[int, int]) -> list[Span]:
    return [
        Span(kind, source, number, gap.start, gap.stop)
        for number, end in ends.items()
        for gap in without([range(end)], covered[number])
    ]


def _begin(
    db: Database, stream: str, topic: Topic, source: int, held: Mapping[int, Offsets]
) -> Covered:
    """Fixes the start of every partition at once, so that one added later is read whole."""
    recreated = any(
        known != source and (row["kind"], row["name"]) == ("topic", topic.name)
        for known, row in db.sources(stream).items()
    )
    start = "earliest" if recreated else db.project.streams[stream].start
    starts = _resolve(db, stream, topic, start, held)
    db.add_source(stream, source, "topic", topic.name)
    db.ledger.write_spans(stream, [Span(PASSED, source, n, 0, at) for n, at in starts.items()])
    return defaultdict(list, {number: [range(at)] for number, at in starts.items()})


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


def _move_group(topic: Topic, offsets: Mapping[int, int]) -> None:
    # A worker that was killed stays a member until its session runs out.
    session = int({**DEFAULTS, **topic.settings}["session.timeout.ms"]) / 1000
    with closing(topic.consumer()) as consumer:
        for attempt in range(int(session) + 3):
            try:
                consumer.commit(offsets=topic.at(offsets), asynchronous=False)
                return
            except KafkaException as failure:
                if failure.args[0].code() not in _GROUP_IN_USE:
                    why = explain(failure.args[0])
                    raise Unavailable(f"Cannot move the group {topic.group}: {why}.") from None
            if attempt == 0:
                log.warning("waiting for the group's workers to stop", group=topic.group)
            sleep(1)
    raise Error(
        f"Kafka does not move the group {topic.group} while it has workers. Stop every "
        "`tallystream run` that consumes this stream, then seek again."
    )
