"""Rejected and parked messages. A row stands until one of a higher revision resolves it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tallystream.batch.outcomes import OUTCOMES
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal, names, one_of
from tallystream.storage.positions import POSITION, Position

AS_BYTES = {"output_format_arrow_string_as_string": 0}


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


def unresolved(table: Table, streams: Sequence[str]) -> str:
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
    """LedgerState rows in the order of their positions."""
    beyond = f"({names(POSITION)}) > {literal(after)}" if after else "true"
    return store.query(
        f"""SELECT {names(columns)} FROM {unresolved(table, [stream])}
        AND {beyond} AND ({condition}) ORDER BY stream, {names(POSITION)} LIMIT {limit}""",
        AS_BYTES if "value" in columns else None,
    )
