"""Deletes labels: the values that system tables hold of a stream's `skips` or `snapshot` field."""

from collections.abc import Collection
from typing import NamedTuple

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal, names, one_of
from tallystream.storage.batches import BATCHES
from tallystream.storage.copies import insert_copies, list_rows
from tallystream.storage.erasures import ERASED
from tallystream.storage.failed_snapshots import FAILED_SNAPSHOTS
from tallystream.storage.ledger import LEDGER


class _Rows(NamedTuple):
    setting: str
    """The key of the stream that names the field."""
    table: Table
    has_label: str
    emptied: dict[str, str]
    """How the row that takes the place of each differs from it. If in nothing, there is none."""
    contents: tuple[str, ...] = ()
    """Besides the table's order, what tells a row from one that is written or merged later."""


_LABELLED = (
    _Rows(
        "skips",
        LEDGER,
        f"entry = 'skipped' AND label NOT IN {one_of(['', ERASED])}",
        {"label": "''"},
        ("bitmapMin(offsets)", "bitmapMax(offsets)", "bitmapCardinality(offsets)"),
    ),
    _Rows("snapshot", BATCHES, "notEmpty(snapshots)", {"snapshots": "[]"}),
    _Rows("snapshot", FAILED_SNAPSHOTS, "snapshot != ''", {}),
)


def has_labels(store: Store, stream: str, settings: Collection[str]) -> bool:
    return any(
        store.rows(f"SELECT 1 FROM {rows.table.name} WHERE {_of_stream(rows, stream)} LIMIT 1")
        for rows in _LABELLED
        if rows.setting in settings
    )


def delete_labels(store: Store, stream: str, settings: Collection[str]) -> None:
    """Changes no count. A row that is written or merged meanwhile stays, for another call."""
    for rows in (rows for rows in _LABELLED if rows.setting in settings):
        table, own = rows.table, _of_stream(rows, stream)
        identity = ", ".join([names(table.order_by), *rows.contents])
        # Listed before the copy, so that no row is deleted without one.
        if listed := list_rows(store, table, own, identity):
            if rows.emptied:
                insert_copies(store, table, rows.emptied, f"WHERE {own}")
            store.delete(table.name, listed)


def _of_stream(rows: _Rows, stream: str) -> str:
    return f"stream = {literal(stream)} AND {rows.has_label}"
