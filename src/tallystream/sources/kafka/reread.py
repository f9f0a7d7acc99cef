"""Reads messages again from their topic or the dead-letter topic, outside the consumer group."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa

from tallystream.batch.model import SCHEMA, Batch
from tallystream.errors import Unavailable
from tallystream.formats.chunks import grouped
from tallystream.sources.kafka.clients import settings_of
from tallystream.sources.kafka.cuts import CutCheck
from tallystream.sources.kafka.dead_letters import split_headers
from tallystream.sources.kafka.history import History, epoch_of, overlap
from tallystream.sources.kafka.messages import joined, read_headers, to_batch
from tallystream.sources.kafka.topics import Topic, TopicMissing
from tallystream.storage.database import Database
from tallystream.storage.positions import by_partition

JUMP = 200_000
"""Offsets between two wanted messages that are quicker to jump than to read through."""


def read_range(
    db: Database, stream: str, partition: int, first: int, until: int
) -> Iterator[Batch]:
    """What the topic still holds of a partition's offsets from `first` up to `until`."""
    with Topic.of(db, stream) as topic:
        history = History(db, stream, topic.describe().source)
        ranges = {partition: range(first, until)}
        yield from _bounded(db, stream, _read(db, stream, topic, history, ranges, {}))


def read_topic(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    """The messages that the topic still holds, of a table of `source`, `partition`, `offset`.

    A message that has taken the offset of one of them after a cut is not among them.
    """
    with Topic.of(db, stream) as topic, suppress(TopicMissing):
        yield from _bounded(db, stream, _pick(db, stream, topic, positions))


def read_dead_letters(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    """The originals that the dead-letter topic still holds, each once, at their own positions."""
    name = db.project.streams[stream].dead_letters
    if name and len(positions):
        with Topic(settings_of(db.project), name) as topic, suppress(TopicMissing):
            yield from _bounded(db, stream, _originals(stream, topic, positions))


def _read(
    db: Database,
    stream: str,
    topic: Topic,
    history: History,
    ranges: Mapping[int, range],
    epochs: Mapping[int, int],
) -> Iterator[Batch]:
    """Reads one partition, whose messages must not be from after its epoch in `epochs`."""
    [partition], encoding = ranges, db.project.streams[stream].format
    for messages in topic.read(ranges):
        if partition in epochs and epoch_of(messages[-1]) > epochs[partition]:
            raise Unavailable(
                f"Partition {partition} of {topic.name} got a new leader while it was being read, "
                "and its log may have been cut back. Run the command again."
            )
        batch = to_batch(stream, messages, source=history.source, encoding=encoding)
        yield history.with_sources(batch)


def _pick(db: Database, stream: str, topic: Topic, positions: pa.Table) -> Iterator[Batch]:
    described = topic.describe()
    partitions = set(described.partitions) & set(positions["partition"].unique().to_pylist())
    check = CutCheck(db, stream, topic, described.source, sorted(partitions))
    for source, partition, rows in by_partition(positions):
        kept = check.history.segments(partition).get(source, range(0))
        if cut := check.cuts.get(partition):
            kept = overlap(kept, range(cut.unchanged_until))
        offsets = np.unique(positions["offset"].to_numpy()[rows])
        offsets = offsets[(offsets >= kept.start) & (offsets < kept.stop)]
        if not len(offsets):
            continue
        for near in np.split(offsets, np.flatnonzero(np.diff(offsets) > JUMP) + 1):
            ranges = {partition: range(int(near[0]), int(near[-1]) + 1)}
            for batch in _read(db, stream, topic, check.history, ranges, check.epochs):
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
    groups = grouped(
        filter(None, chunks), lambda b: (len(b), b.rows.nbytes), bounds.rows, bounds.bytes
    )
    return map(joined, groups)
