"""The store's memory of the project that shaped it."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from tallystream.errors import Error
from tallystream.sql.tables import APPLIED
from tallystream.store.base import Store

FORMAT = 1
"""The version of the store's layout. Raise it with a migration."""


@dataclass(frozen=True)
class Applied:
    revision: int
    author: int
    """Random. Between two records of one revision, the lower author's stands."""
    store_id: str
    definition: dict[str, Any]
    """`Project.definition()`."""
    tables: dict[str, str]
    """The physical table of each fact, as `facts.NAME`, and of each `dimensions.NAME` that a
    stream feeds."""
    pending: dict[str, Any] = field(default_factory=dict)
    """A change that has begun and not ended."""


def read_applied(store: Store) -> Applied | None:
    rows = store.rows(f"""
        SELECT revision, author, format, record FROM {APPLIED.name}
        ORDER BY revision DESC, author LIMIT 1""")
    if not rows:
        return None
    if rows[0]["format"] > FORMAT:
        raise Error(
            f"The store has format {rows[0]['format']}, and this version of Tallystream reads "
            f"formats up to {FORMAT}. Upgrade Tallystream."
        )
    return Applied(rows[0]["revision"], rows[0]["author"], **json.loads(rows[0]["record"]))


def write_applied(store: Store, applied: Applied) -> None:
    record = asdict(applied)
    row = {key: record.pop(key) for key in ("revision", "author")}
    row |= {"format": FORMAT, "at": datetime.now(UTC), "record": json.dumps(record)}
    store.insert(APPLIED.name, [row])
