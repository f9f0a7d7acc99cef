"""The raw layer: every delivery, as it came."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.ingest.batch import SCHEMA, WITHHELD, Batch
from tallystream.ingest.staging import STAGED, among
from tallystream.sql.tables import RAW
from tallystream.state.database import Database
from tallystream.state.held import POSITION
from tallystream.state.ledger import by_partition
from tallystream.store.engine import Engine
from tallystream.store.quoting import literal


def write_raw(db: Database, stream: str, redelivered: np.ndarray, engine: Engine) -> None:
    """Stores the staged batch. Of a private stream it stores positions and times alone."""
    kept = int(db.project.streams[stream].retention.raw.total_seconds())
    columns = {column: f"_{column}" for column in SCHEMA.names} | {
        "stream": literal(stream),
        "sent_at": "_stamped_at",
        "redelivered": f"toBool({among(engine, 'redelivered', redelivered)})",
        "expires_at": f"toDateTime(toUnixTimestamp64Second(_arrived_at) + {kept}, 'UTC')",
    }
    if db.plans[stream].private:
        columns = {c: sql for c, sql in columns.items() if c not in ("value", "key", "headers")}
        columns["encoding"] = literal(WITHHELD)
    select = f"SELECT {', '.join(columns.values())} FROM {STAGED}"
    db.store.write(RAW.name, list(columns), select, engine)


def within(positions: pa.Table) -> str:
    """A condition that spans these positions, for a table that is sorted by them."""
    offsets = positions["offset"].to_numpy()
    ranges = [
        f"(source = {source} AND partition = {partition} "
        f"AND offset BETWEEN {offsets[rows].min()} AND {offsets[rows].max()})"
        for source, partition, rows in by_partition(positions)
    ]
    return f"({' OR '.join(ranges) or 'false'})"


def as_first_arrived(db: Database, batch: Batch) -> Batch:
    """Gives messages that came before, with no outcome yet, that arrival's time and load id.

    Rows that a crashed attempt wrote are then written again with the same values.
    """
    found = db.store.query(f"""
        SELECT source, partition, offset, min(arrived_at) AS first_at,
            toString(argMin(load_id, arrived_at)) AS first_load
        FROM {RAW.name} WHERE stream = {literal(batch.stream)} AND {within(batch.rows)}
        GROUP BY source, partition, offset""")
    if not len(found):
        return batch
    ours = batch.rows.select(POSITION).append_column("row", pa.array(np.arange(len(batch))))
    joined = ours.join(found, list(POSITION)).sort_by("row")
    for column, first in (("arrived_at", "first_at"), ("load_id", "first_load")):
        given = batch.rows[column]
        batch = batch.with_column(column, pc.coalesce(joined[first].cast(given.type), given))
    return batch
