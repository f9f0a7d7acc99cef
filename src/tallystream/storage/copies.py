"""Removes a value from rows of a system table: by writing copies, and deleting the originals."""

from tallystream.batch.staging import array_of
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import among_numbers, name, names


def copies_sql(table: Table, changed: dict[str, str], rows: str) -> str:
    """Writes some rows again, with other SQL for some columns. `rows` follows the table's name."""
    values = ", ".join(changed.get(column, name(column)) for column in table.columns)
    insert = f"INSERT INTO {table.name} ({names(table.columns)})"
    return f"{insert}\nSELECT {values}\nFROM {table.name} {rows}"


def insert_copies(store: Store, table: Table, changed: dict[str, str], rows: str) -> None:
    store.execute(copies_sql(table, changed, rows))


def list_rows(store: Store, table: Table, condition: str, identity: str) -> str | None:
    """A condition for only the rows that meet `condition` now, or None if there are none.

    `identity` is SQL for the values that tell such a row from one that is written later.
    """
    row_hash = f"cityHash64({identity})"
    select = f"SELECT groupArray({row_hash}) AS hashes FROM {table.name} WHERE {condition}"
    hashes = array_of(store.query(select), "hashes")
    return f"{condition} AND {among_numbers(row_hash, hashes)}" if len(hashes) else None
