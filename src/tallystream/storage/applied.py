"""The table `_applied`: each project that has been applied to the store.

Records are only ever added. A change writes three, at consecutive revisions: a claim, which holds
nothing but `pending`; the new project, still `pending`; and the same once more, without `pending`.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import name
from tallystream.clickhouse.types import TIME
from tallystream.errors import Error, Unavailable

APPLIED = Table(
    "_applied",
    {"revision": "UInt64", "author": "UInt64", "format": "UInt32", "at": TIME, "record": "String"},
    order_by=["revision", "author"],
    engine="ReplacingMergeTree()",
)

FORMAT = 2
"""The version of the store's layout. Raise it with a module in `storage/migrations`."""
_RECORDED = ("store_id", "definition", "tables", "gaps", "pending", "chores")
"""The keys of a whole record, in their order."""


class Paused(Unavailable):
    """A change has begun and not ended, and nothing else may write until it does."""

    dependency = "store"


@dataclass(frozen=True)
class Applied:
    """The latest project on record, under the store's highest revision."""

    revision: int = 0
    author: int = 0
    """Random, and the same in all the records of one change."""
    store_id: str = ""
    definition: dict[str, Any] = field(default_factory=dict)
    """`Project.definition()`; empty in a store that is not set up yet."""
    tables: dict[str, str] = field(default_factory=dict)
    """The physical table of each fact, as `facts.NAME`, and of each `dimensions.NAME` that a
    stream feeds."""
    gaps: dict[str, list[str]] = field(default_factory=dict)
    """Each fact's columns that may be NULL in rows from before a change, and only there."""
    pending: dict[str, Any] = field(default_factory=dict)
    """A change that has begun and not ended: its `command`, and its `patience`, the seconds after
    which any process may treat it as abandoned."""
    chores: dict[str, Any] = field(default_factory=dict)
    """The cleanup that is left after a swap. Any process can do it, any number of times."""
    format: int = FORMAT
    """That of the tables. A claim has today's, so older code refuses a store in migration."""


def read_applied(store: Store) -> Applied:
    rows = store.rows(f"""
        SELECT revision, author, format, record, JSONHas(record, 'definition') AS whole
        FROM {APPLIED.name} ORDER BY revision DESC, author LIMIT 1 BY whole""")
    if (newest := max((row["format"] for row in rows), default=FORMAT)) > FORMAT:
        raise Error(
            f"The store has format {newest}, and this version of Tallystream reads formats up to "
            f"{FORMAT}. Upgrade Tallystream."
        )
    applied = Applied()
    for row in reversed(rows):
        own = {"author": row["author"], "format": row["format"]} if row["whole"] else {}
        applied = replace(applied, revision=row["revision"], **own, **json.loads(row["record"]))
    return applied


def latest_author(store: Store) -> int:
    """`read_applied(store).author`, at less cost. It changes with every swap."""
    rows = store.rows(f"""
        SELECT author FROM {APPLIED.name} WHERE JSONHas(record, 'definition')
        ORDER BY revision DESC, author LIMIT 1""")
    return int(rows[0]["author"]) if rows else 0


def read_store_id(store: Store, database: str) -> str:
    """Empty for a store that is not set up. The connection need not be to that database."""
    rows = store.rows(f"""
        SELECT JSONExtractString(record, 'store_id') AS id
        FROM {name(database)}.{APPLIED.name} WHERE id != '' LIMIT 1""")
    return str(rows[0]["id"]) if rows else ""


def all_definitions(store: Store) -> list[dict[str, Any]]:
    rows = store.rows(f"SELECT record FROM {APPLIED.name}")
    return [json.loads(row["record"]).get("definition", {}) for row in rows]


def rival_records(store: Store, revision: int, author: int) -> list[Row]:
    """The records of other authors, at this revision or a later one."""
    return store.rows(f"""
        SELECT revision, author FROM {APPLIED.name}
        WHERE revision >= {revision} AND author != {author}""")


def write_applied(store: Store, applied: Applied) -> None:
    record = {key: getattr(applied, key) for key in _RECORDED}
    write_record(store, applied.revision, applied.author, record, applied.format)


def write_record(
    store: Store, revision: int, author: int, record: dict[str, Any], format: int = FORMAT
) -> None:
    row = {"revision": revision, "author": author, "format": format, "at": datetime.now(UTC)}
    store.insert(APPLIED.name, [{**row, "record": json.dumps(record)}])
