"""Finds messages again, by their positions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import PARKED_VALUES, SCHEMA, Batch
from tallystream.sources.base import Source
from tallystream.sources.files import FileSource
from tallystream.sources.http import HttpSource
from tallystream.sources.kafka import KafkaSource
from tallystream.storage import parked
from tallystream.storage.database import Database
from tallystream.storage.messages import read_messages
from tallystream.storage.positions import POSITION, index_in
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

SOURCES: dict[str, Source] = {
    each.kind: each for each in (KafkaSource(), FileSource(), HttpSource())
}
PAGE = 20_000


def sources_with_messages(db: Database, stream: str) -> set[int]:
    """The stream's sources from which messages can be read again."""
    return {key for key, row in db.sources(stream).items() if SOURCES[row["kind"]].keeps_messages}


def originals(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    """The messages at `positions` that still exist: in our tables, their source or dead letters.

    Where `positions` also has `arrived_at` and `load_id`, the messages keep them.
    """
    positions = positions.sort_by([(column, "ascending") for column in POSITION])
    for first in range(0, len(positions), PAGE):
        wanted = positions.slice(first, PAGE)
        for find in (_from_tables, _from_sources, _from_dead_letters):
            for batch in find(db, stream, wanted.select(POSITION)) if len(wanted) else ():
                indexes = index_in(batch.rows, wanted)
                _, unique = np.unique(indexes, return_index=True)
                unique = unique[indexes[unique] >= 0]
                batch, indexes = batch.take(unique), indexes[unique]
                for column in {"arrived_at", "load_id"} & set(wanted.column_names):
                    values = wanted[column].take(indexes).cast(SCHEMA.field(column).type)
                    batch = batch.with_column(column, values)
                wanted = wanted.take(np.setdiff1d(np.arange(len(wanted)), indexes))
                if len(batch):
                    yield batch


def with_text(db: Database, batch: Batch) -> Batch:
    """Replaces the values that a private stream parked by their message, or drops the row."""
    is_parked = pc.equal(batch.rows["encoding"], PARKED_VALUES).to_numpy()
    if not is_parked.any():
        return batch
    parts = [batch.take(np.flatnonzero(~is_parked))]
    for found in originals(db, batch.stream, batch.rows.filter(is_parked)):
        parts.append(replace(batch.take(index_in(found.rows, batch.rows)), rows=found.rows))
    faults = [part.faults[row] for part in parts for row in range(len(part))]
    return Batch(batch.stream, pa.concat_tables([p.rows for p in parts]), dict(enumerate(faults)))


def _from_tables(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    for table in (REJECTS, parked.PARKED, RAW):
        if rows := read_messages(db.store, table, stream, positions):
            yield Batch.stored(stream, rows)
            positions = positions.filter(index_in(positions, rows) < 0)
        if not len(positions):
            return


def _from_sources(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    known = db.sources(stream)
    for kind, source in SOURCES.items():
        ids = pa.array([key for key, row in known.items() if row["kind"] == kind], pa.uint64())
        if own := positions.filter(pc.is_in(positions["source"], ids)):
            yield from source.read_again(db, stream, own)


def _from_dead_letters(db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
    if db.project.streams[stream].dead_letters:
        from tallystream.sources.kafka.reread import read_dead_letters

        yield from read_dead_letters(db, stream, positions)
