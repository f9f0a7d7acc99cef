"""The reads that `_raw`, `_rejects` and `_parked` share, since each holds whole messages."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import literal

AS_BYTES = {"output_format_arrow_string_as_string": 0}
"""For a read of message text, which need not be UTF-8."""


def arrivals(table: Table, stream: str, condition: str) -> str:
    """SQL for each message's position, and when it `arrived`."""
    return f"""
        SELECT source, partition, offset, arrived_at AS arrived
        FROM {_rows(table, stream)} AND {condition}"""


def _rows(table: Table, stream: str) -> str:
    unresolved = "NOT resolved" if "resolved" in table.columns else "true"
    return f"{table.name} WHERE stream = {literal(stream)} AND {unresolved}"
