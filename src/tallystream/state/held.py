"""Rejected and parked messages. A row stands until one of a higher revision resolves it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tallystream.errors import UsageError, suggest
from tallystream.rendering import plain
from tallystream.sql.plans import CLASSES
from tallystream.sql.tables import PARKED, REJECTS
from tallystream.state.database import Database
from tallystream.state.ledger import OUTCOMES
from tallystream.store.base import Row, Store, Table
from tallystream.store.quoting import literal, names, one_of

POSITION = ("source", "partition", "offset")
Position = tuple[int, int, int]
_AS_BYTES = {"output_format_arrow_string_as_string": 0}


def row_revisions(
    revisions: np.ndarray, outcomes: np.ndarray, attempts: np.ndarray | int = 0
) -> np.ndarray:
    """Orders rows as the ledger orders entries, so the two agree whatever workers race."""
    precedence = len(OUTCOMES) - outcomes.astype(np.int64)
    packed: np.ndarray = (revisions.astype(np.int64) << 32) | (precedence << 28) | attempts
    return packed


def ledger_revisions(rows: pa.Table) -> np.ndarray:
    revisions: np.ndarray = rows["revision"].to_numpy().astype(np.int64) >> 32
    return revisions


def standing(table: Table, streams: Sequence[str]) -> str:
    """What follows FROM to read the messages that are rejected, or parked, now."""
    return f"{table.name} FINAL WHERE stream IN {one_of(streams)} AND NOT resolved"


def page(
    store: Store,
    table: Table,
    stream: str,
    columns: Sequence[str],
    *,
    after: Position | None = None,
    condition: str = "true",
    limit: int = 10_000,
) -> pa.Table:
    """Standing rows in the order of their positions."""
    beyond = f"({names(POSITION)}) > {literal(after)}" if after else "true"
    return store.query(
        f"""SELECT {names(columns)} FROM {standing(table, [stream])}
        AND {beyond} AND ({condition}) ORDER BY stream, {names(POSITION)} LIMIT {limit}""",
        _AS_BYTES if "value" in columns else None,
    )


def last_position(rows: pa.Table) -> Position:
    source, partition, offset = (rows[column][-1].as_py() for column in POSITION)
    return source, partition, offset


def parked_groups(store: Store, streams: Sequence[str]) -> list[Row]:
    """What is waited for, the key with the most messages first."""
    return store.rows(f"""
        SELECT stream, wait.dimension AS dimension, wait.key AS key,
            uniqExact({names(POSITION)}) AS messages, max(attempts) AS attempts,
            min(arrived_at) AS since
        FROM (
            SELECT stream, {names(POSITION)}, attempts, arrived_at, arrayJoin(waits) AS wait
            FROM {standing(PARKED, streams)})
        GROUP BY stream, dimension, key
        ORDER BY messages DESC, stream, dimension, key LIMIT 1000""")


def list_rejects(
    db: Database, streams: Sequence[str], kind: str | None = None, limit: int | None = None
) -> list[Row]:
    """Rejects in the order of their arrival. With a `limit`, the latest."""
    if kind is not None and kind not in CLASSES:
        raise UsageError(f"There is no class {kind!r}. {suggest(kind, CLASSES)}")
    rows = db.store.rows(
        f"""SELECT stream, source, partition, offset, class, field, reason, value AS raw, load_id,
            arrived_at
        FROM {standing(REJECTS, streams)} AND class IN {one_of([kind] if kind else CLASSES)}
        ORDER BY arrived_at DESC, stream DESC, source DESC, partition DESC, offset DESC
        {f"LIMIT {limit}" if limit else ""}""",
        _AS_BYTES,
    )
    sources = {stream: db.sources(stream) for stream in streams}
    for row in rows:
        row |= {column: plain(value) for column, value in row.items() if isinstance(value, bytes)}
        row["source"] = sources[row["stream"]].get(row["source"], {}).get("name", "")
    return rows[::-1]
