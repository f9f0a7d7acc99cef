"""The table `_rejects`: each rejected message, and why. monitoring/panels.py also reads it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from tallystream.batch import outcomes
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.columns import POSITION_COLUMNS, RESOLVABLE_COLUMNS
from tallystream.batch.model import WITHHELD
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import literal, numbers, one_of
from tallystream.clickhouse.types import LABEL, TIME
from tallystream.compiler.plans import CLASSES, DIMENSION_GAP, FIELD_INVALID, KEYSET_MISMATCH
from tallystream.errors import UsageError, suggest
from tallystream.rendering import plain
from tallystream.storage.copies import copies_sql
from tallystream.storage.database import Database
from tallystream.storage.ledger import LedgerState
from tallystream.storage.messages import AS_BYTES, WITHOUT_TEXT, rows_with_text
from tallystream.storage.positions import within
from tallystream.storage.resolvable import ResolvableTable, unresolved

REJECTS = Table(
    "_rejects",
    {
        **RESOLVABLE_COLUMNS,
        "class": LABEL,
        "field": "String",
        "reason": LABEL,
        "rejected_at": TIME,
        "expires_at": "DateTime('UTC')",
    },
    order_by=list(POSITION_COLUMNS),
    engine="ReplacingMergeTree(revision)",
    ttl="expires_at",
)
REJECT_WITHOUT_TEXT = WITHOUT_TEXT | {"field": f"if(class = {literal(KEYSET_MISMATCH)}, '', field)"}
"""The `field` of that class can be an undeclared key, which is text of the message too."""
SHOWN_MESSAGES, SHOWN_BYTES = 50, 2000


class RejectsTable(ResolvableTable):
    table, outcome, usable_when_ahead = REJECTS, outcomes.REJECTED, True

    def write(self, classified: ClassifiedBatch, revisions: np.ndarray) -> None:
        """`revisions` are those that the ledger will give the batch's messages."""
        if not len(rows := classified.with_outcome(self.outcome)):
            return
        faults = [classified.faults[row] for row in rows.tolist()]
        self._insert(
            self._storable(classified.batch.take(rows)),
            LedgerState(classified.outcomes, revisions).take(rows),
            {
                "class": pa.array([fault.kind for fault in faults]),
                "field": pa.array([fault.field for fault in faults]),
                "reason": pa.array([fault.reason for fault in faults]),
            },
            {"rejected_at": datetime.now(UTC)},
        )

    def _times(self) -> Mapping[str, object]:
        kept = self._db.project.streams[self._stream].retention.rejects
        return {"expires_at": datetime.now(UTC) + kept}


def list_rejects(
    db: Database, streams: Sequence[str], kind: str | None = None, limit: int | None = None
) -> list[Row]:
    """Rejects in the order of their arrival. With a `limit`, the latest."""
    if kind is not None and kind not in CLASSES:
        raise UsageError(f"There is no class {kind!r}. {suggest(kind, CLASSES)}")
    rows = db.store.rows(
        f"""SELECT stream, source, partition, offset, class, field, reason, value AS raw, load_id,
            arrived_at
        FROM {unresolved(REJECTS, streams)} AND class IN {one_of([kind] if kind else CLASSES)}
        ORDER BY arrived_at DESC, stream DESC, source DESC, partition DESC, offset DESC
        {f"LIMIT {limit}" if limit else ""}""",
        AS_BYTES,
    )
    sources = {stream: db.sources(stream) for stream in streams}
    for row in rows:
        row |= {column: plain(value) for column, value in row.items() if isinstance(value, bytes)}
        row["source"] = sources[row["stream"]].get(row["source"], {}).get("name", "")
    return rows[::-1]


def newest_rejects(db: Database, stream: str, kind: str, field: str) -> list[Row]:
    """Of one class and field. A stream with a private field shows no text."""
    hidden = f"{literal(db.plans[stream].private)} OR encoding = {literal(WITHHELD)}"
    rows = db.store.rows(f"""
        SELECT source, partition, offset, arrived_at, load_id, reason, toBool({hidden}) AS withheld,
            length(value) AS bytes, toBool(bytes > {SHOWN_BYTES}) AS cut,
            if(withheld, NULL, hex(substring(value, 1, {SHOWN_BYTES}))) AS raw
        FROM {unresolved(REJECTS, [stream])}
            AND class = {literal(kind)} AND field = {literal(field)}
        ORDER BY rejected_at DESC, offset DESC LIMIT {SHOWN_MESSAGES}""")
    names = {number: row["name"] for number, row in db.sources(stream).items()}
    for row in rows:
        row |= {"source": names.get(row["source"]), "raw": row["raw"] and bytes.fromhex(row["raw"])}
    return rows


def causes_at(store: Store, stream: str, positions: pa.Table) -> dict[int, Row]:
    """By offset, the `class`, `field` and `reason` of each reject. For one partition."""
    rows = store.rows(f"""
        SELECT offset, class, toValidUTF8(field) AS field, reason
        FROM {unresolved(REJECTS, [stream])} AND {within(positions)}
            AND offset IN {numbers(positions["offset"].to_numpy())}""")
    return {row.pop("offset"): row for row in rows}


def reject_causes(store: Store, streams: Sequence[str], in_window: str) -> list[Row]:
    """Counts by class and field: of all that are `kept`, and of those that meet `in_window`."""
    return store.rows(f"""
        SELECT stream, class, field, countIf({in_window}) AS in_window,
            count() AS kept, max(rejected_at) AS latest
        FROM {unresolved(REJECTS, streams)}
        GROUP BY ALL ORDER BY in_window DESC, kept DESC, stream, class, field LIMIT 200""")


def load_causes(store: Store, stream: str, load_id: str, sources: list[int]) -> list[Row]:
    """A load's five commonest causes, each with the `file` and `line` of its first reject."""
    return store.rows(f"""
        SELECT class, field, reason, count() AS messages, min((offset, source)) AS first,
            first.1 AS line, first.2 AS file
        FROM {unresolved(REJECTS, [stream])}
            AND load_id = {literal(load_id)} AND source IN {one_of(sources)}
        GROUP BY class, field, reason ORDER BY messages DESC, first LIMIT 5""")


def failing_fields(store: Store, stream: str, fields: Iterable[str], since: datetime) -> list[Row]:
    """Those of some fields that were invalid or `missing` in a reject after a time."""
    return store.rows(f"""
        SELECT field, count() AS messages, min(rejected_at) AS since,
            countIf(class = {literal(KEYSET_MISMATCH)}) AS missing
        FROM {unresolved(REJECTS, [stream])} AND field IN {one_of(fields)}
            AND (class = {literal(FIELD_INVALID)} OR reason = 'missing')
        GROUP BY field HAVING max(rejected_at) > {literal(since)} ORDER BY messages DESC, field""")


def dimension_gaps(store: Store) -> dict[str, int]:
    """By stream, the messages that are rejected because their dimension row never came."""
    rows = store.rows(f"""
        SELECT stream, count() AS messages FROM {unresolved(REJECTS)}
            AND class = {literal(DIMENSION_GAP)} GROUP BY ALL""")
    return {row["stream"]: row["messages"] for row in rows}


def withhold_text_sql(stream: str) -> str:
    """Writes each reject again as a private stream would."""
    return copies_sql(REJECTS, REJECT_WITHOUT_TEXT, f"FINAL WHERE {rows_with_text(stream)}")
