"""Reads messages again from their topic or the dead-letter topic, outside the consumer group."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

from tallystream.ingest.batch import SCHEMA, Batch
from tallystream.ingest.kafka.clients import settings_of
from tallystream.ingest.kafka.dead_letters import split_headers
from tallystream.ingest.kafka.messages import joined, read_headers, to_batch
from tallystream.ingest.kafka.topics import Topic, TopicMissing
from tallystream.state.database import Database
from tallystream.state.ledger import by_partition

JUMP = 200_000
"""Offsets between two wanted messages that are quicker to jump than to read through."""


def read_range(
    db: Database, stream: str, partition: int, first: int, until: int
) -> Iterator[Batch]:
    """What the topic still holds of a partition's offsets from `first` up to `until`."""
    with Topic.of(db, stream) as topic:
        source = topic.describe().source
        yield from _bounded(
            db, stream, _read(db, stream, topic, source, {partition: range(first, until)})
        )


def read_topic(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    """The messages that the topic still holds, of a table of `source`, `partition`, `offset`."""
    topics = {source for source, row in db.sources(stream).items() if row["kind"] == "topic"}
    if db.project.streams[stream].topic and topics & set(positions["source"].unique().to_pylist()):
        with Topic.of(db, stream) as topic, suppress(TopicMissing):
            yield from _bounded(db, stream, _pick(db, stream, topic, positions))


def read_dead_letters(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    """The originals that the dead-letter topic still holds, each once, at their own positions."""
    name = db.project.streams[stream].dead_letters
    if name and len(positions):
        with Topic(settings_of(db.project), name) as topic, suppress(TopicMissing):
            yield from _bounded(db, stream, _originals(stream, topic, positions))


def _read(
    db: Database, stream: str, topic: Topic, source: int, ranges: Mapping[int, range]
) -> Iterator[Batch]:
    for messages in topic.read(ranges):
        yield to_batch(stream, messages, source=source, encoding=db.project.streams[stream].format)


def _pick(db: Database, stream: str, topic: Topic, positions: pa.Table) -> Iterator[Batch]:
    current = topic.describe().source
    for source, partition, rows in by_partition(positions):
        if source != current:
            continue
        offsets = np.unique(positions["offset"].to_numpy()[rows])
        for near in np.split(offsets, np.flatnonzero(np.diff(offsets) > JUMP) + 1):
            ranges = {partition: range(int(near[0]), int(near[-1]) + 1)}
            for batch in _read(db, stream, topic, source, ranges):
                read = batch.rows["offset"].to_numpy()
                yield batch.take(np.flatnonzero(near[np.searchsorted(near, read)] == read))


def _originals(stream: str, topic: Topic, positions: pa.Table) -> Iterator[Batch]:
    columns = ("source", "partition", "offset")
    wanted = set(zip(*(map(str, positions[c].to_pylist()) for c in columns), strict=True))
    everything = {number: range(2**63 - 1) for number in topic.describe().partitions}
    for messages in topic.read(everything):
        rows = []
        for message, headers in zip(messages, read_headers(messages)[0], strict=True):
            theirs, ours = split_headers(headers or [])
            position = tuple(ours.get(column, "") for column in columns)
            if ours.get("stream") == stream and position in wanted and "omitted" not in ours:
                wanted.remove(position)
                original = {"value": message.value(), "key": message.key(), "headers": theirs}
                rows.append(original | _envelope(ours))
        yield Batch(stream, pa.Table.from_pylist(rows, SCHEMA))
        if not wanted:
            return


def _envelope(ours: Mapping[str, str]) -> dict[str, object]:
    return {
        **{name: int(ours[name]) for name in ("source", "partition", "offset")},
        **{name: ours[name] for name in ("load_id", "encoding")},
        **{
            n: datetime.fromisoformat(ours[n]) if ours[n] else None
            for n in ("sent_at", "arrived_at")
        },
    }


def _bounded(db: Database, stream: str, chunks: Iterator[Batch]) -> Iterator[Batch]:
    """Joins small batches, up to the stream's bounds."""
    bounds = db.project.streams[stream].batch
    held: list[Batch] = []
    rows = size = 0
    for chunk in filter(None, chunks):
        held.append(chunk)
        rows, size = rows + len(chunk), size + chunk.rows.nbytes
        if rows >= bounds.rows or size >= bounds.bytes:
            yield joined(held)
            held, rows, size = [], 0, 0
    if held:
        yield joined(held)
