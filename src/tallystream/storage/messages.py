"""The reads that `_raw`, `_rejects` and `_parked` share, since each holds whole messages."""

import pyarrow as pa

from tallystream.batch.model import PARKED_VALUES, SCHEMA, WITHHELD
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal, names, one_of
from tallystream.storage.positions import POSITION, at_offsets

AS_BYTES = {"output_format_arrow_string_as_string": 0}
"""For a read of message text, which need not be UTF-8."""
WITHOUT_TEXT = {"encoding": literal(WITHHELD), "value": "NULL", "key": "NULL", "headers": "[]"}
"""SQL for the columns that change when a message's text is removed."""


def arrivals(table: Table, stream: str, condition: str) -> str:
    """SQL for each message's position, and when it `arrived`."""
    return f"""
        SELECT source, partition, offset, arrived_at AS arrived
        FROM {_rows(table, stream)} AND {condition}"""


def read_messages(store: Store, table: Table, stream: str, positions: pa.Table) -> pa.Table:
    """The first arrival of each message that has its text. It may give other positions too."""
    return store.query(
        f"""SELECT {names(SCHEMA.names)} FROM {_rows(table, stream)} AND {at_offsets(positions)}
            AND encoding NOT IN {one_of([PARKED_VALUES, WITHHELD])}
        ORDER BY arrived_at LIMIT 1 BY {names(POSITION)}""",
        AS_BYTES,
    )


def rows_with_text(stream: str) -> str:
    return f"stream = {literal(stream)} AND encoding NOT IN {one_of([WITHHELD, PARKED_VALUES, ''])}"


def has_text(store: Store, table: Table, stream: str) -> bool:
    return bool(store.rows(f"SELECT 1 FROM {table.name} WHERE {rows_with_text(stream)} LIMIT 1"))


def _rows(table: Table, stream: str) -> str:
    unresolved = "NOT resolved" if "resolved" in table.columns else "true"
    return f"{table.name} WHERE stream = {literal(stream)} AND {unresolved}"
