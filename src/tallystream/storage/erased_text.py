"""Removes erased people's text from the system tables.

The engine keeps the text of each deletion in a file. So a condition here has only positions and
keyed hashes. Rows are masked, and `clickhouse.parts.remove_deleted_rows` takes them off the disk.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tallystream.batch.model import WITHHELD
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.storage.copies import insert_copies
from tallystream.storage.drift_keys import KEYS
from tallystream.storage.erasures import ERASED, ErasedPeople
from tallystream.storage.ledger import LEDGER
from tallystream.storage.messages import WITHOUT_TEXT
from tallystream.storage.positions import POSITION, rows_at
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECT_WITHOUT_TEXT, REJECTS

HAS_TEXT = f"encoding NOT IN ('{WITHHELD}', '')"
POSITIONS_AT_ONCE = 1_000_000


def at_positions(positions: pa.Table, prefix: str = "") -> Iterator[str]:
    """Conditions that together take these positions. A fact's columns have the `prefix` `_`."""
    for first in range(0, len(positions), POSITIONS_AT_ONCE):
        yield rows_at(positions.slice(first, POSITIONS_AT_ONCE), prefix)


def mask(store: Store, table: str, condition: str) -> None:
    if store.rows(f"SELECT 1 FROM {name(table)} WHERE {condition} LIMIT 1"):
        store.delete(table, condition, rewrite=False)


def withhold_text(store: Store, stream: str, positions: pa.Table) -> None:
    """Replaces the messages' rows in raw and the rejects by rows without text."""
    delivery = names([*POSITION, "arrived_at"])
    for places in at_positions(positions):
        own = f"stream = {literal(stream)} AND {places}"
        copied = f"SELECT {delivery} FROM {RAW.name} WHERE {own} AND NOT {HAS_TEXT}"
        uncopied = f"WHERE {own} AND {HAS_TEXT} AND ({delivery}) NOT IN ({copied})"
        insert_copies(store, RAW, WITHOUT_TEXT, uncopied)
        insert_copies(store, REJECTS, REJECT_WITHOUT_TEXT, f"FINAL WHERE {own} AND {HAS_TEXT}")
        for table in (RAW, REJECTS):
            mask(store, table.name, f"{own} AND {HAS_TEXT}")


def skip_labels(store: Store, stream: str) -> list[str]:
    rows = store.rows(f"SELECT DISTINCT label FROM {LEDGER.name} WHERE {_skips(stream)}")
    return [row["label"] for row in rows if row["label"] not in ("", ERASED)]


def relabel_skips(store: Store, stream: str, erased: ErasedPeople, labels: Sequence[str]) -> None:
    if labels:
        hashes = [erased.hash(label.encode()) for label in labels]
        chosen = f"{_skips(stream)} AND {erased.may_be_one('label', hashes)}"
        insert_copies(store, LEDGER, {"label": literal(ERASED)}, f"WHERE {chosen}")
        mask(store, LEDGER.name, chosen)


def drift_paths(store: Store) -> list[str]:
    rows = store.rows(f"SELECT DISTINCT arrayStringConcat(path, '.') AS text FROM {KEYS.name}")
    return [row["text"] for row in rows]


def remove_drift_examples(store: Store, erased: ErasedPeople, paths: Sequence[str]) -> None:
    """Removes every example, since none says whose message it is from, and some whole paths."""
    hashes = [erased.hash(path.encode()) for path in paths]
    named = erased.may_be_one("arrayStringConcat(path, '.')", hashes) if paths else "false"
    insert_copies(store, KEYS, {"example": "''"}, f"WHERE example != '' AND NOT ({named})")
    mask(store, KEYS.name, f"example != '' OR {named}")


def _skips(stream: str) -> str:
    return f"stream = {literal(stream)} AND entry = 'skipped'"
