"""What the rest of the product may ask of a store."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa
import structlog

from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.statements import Row as Row
from tallystream.clickhouse.statements import Settings as Settings
from tallystream.clickhouse.statements import arrow, assignments, python_rows

if TYPE_CHECKING:
    from tallystream.clickhouse.engine import Engine

BY_NAME: Settings = {"input_format_skip_unknown_fields": 0}
"""For Native inserts, which match columns by name, and by default drop one that matches none."""

ANY_SIZE: Settings = {"max_table_size_to_drop": 0}
"""For every DROP. By default the engine refuses to drop a table of over 50 GB."""

ONE_BLOCK: Settings = {"min_insert_block_size_rows": 2**32, "min_insert_block_size_bytes": 2**40}
"""An insert of one block into one partition is atomic: a read sees all of it or none."""

DELETING: Settings = {
    "mutations_sync": 2,
    "lightweight_deletes_sync": 2,
    # For a table that no one reads yet, a condition may spell a list of constants as a subquery.
    "allow_nondeterministic_mutations": 1,
}

INCOMING = "_incoming"
"""A table that exists only while a copy or a restore fills the store."""

DURABLE: Settings = {
    "fsync_after_insert": 1,
    "fsync_part_directory": 1,
    "min_rows_to_fsync_after_merge": 1,
}
_NO_STATISTICS: Settings = {"auto_statistics_types": ""}
"""Column statistics serve the planning of joins, and make each insert and merge slower."""
_LEAN: Settings = {
    # A merge holds a block of each column of each part that it reads.
    "max_compress_block_size": 2**18,
}


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, str]
    """Each column's type, with any codec."""
    order_by: Sequence[str]
    engine: str = "MergeTree()"
    partition_by: str = ""
    ttl: str = ""
    shard_by: Sequence[str] = ()
    """The columns whose equal values must meet on one shard. With none, one shard holds all."""
    settings: Settings = field(default_factory=dict)

    def definition(self, engine: str | None = None, *, has_statistics: bool = True) -> str:
        """What follows the table's name in CREATE TABLE. Older releases have no statistics."""
        columns = ",\n".join(f"  {name(column)} {kind}" for column, kind in self.columns.items())
        settings = {
            **DURABLE,
            **(_NO_STATISTICS if has_statistics else {}),
            **_LEAN,
            **self.settings,
        }
        clauses = [
            f"(\n{columns}\n)",
            f"ENGINE = {engine or self.engine}",
            self.partition_by and f"PARTITION BY {self.partition_by}",
            f"ORDER BY ({names(self.order_by)})",
            self.ttl and f"TTL {self.ttl}",
            f"SETTINGS {assignments(settings)}",
            f"COMMENT {literal(self.comment())}",
        ]
        return "\n".join(filter(None, clauses))

    def type_of(self, column: str) -> str:
        return self.columns[column].partition(" CODEC")[0]

    def comment(self) -> str:
        """What a copy needs in order to declare the table again, on any kind of store."""
        keys = ("order_by", "engine", "partition_by", "ttl", "shard_by", "settings")
        return json.dumps({key: getattr(self, key) for key in keys})


@contextmanager
def cleaning_up(what: str) -> Iterator[None]:
    """For dropping what nothing uses any more. A failure only costs disk space, so it is logged."""
    try:
        yield
    except EngineError as error:
        structlog.get_logger().warning("cannot drop what is unused", what=what, code=error.code)


def deletion(table: str, condition: str, *, rewrite: bool) -> str:
    statement = f"ALTER TABLE {table} DELETE" if rewrite else f"DELETE FROM {table}"
    return f"{statement} WHERE {condition}"


class Store(ABC):
    """One database. Statements name its tables without the database. Threads may share it."""

    database: str
    exclusive = False
    """Whether no other process can have been writing when this one opened the store."""

    @abstractmethod
    def fetch(self, sql: str, output: str, settings: Settings | None = None) -> bytes:
        """Runs a statement and returns its result in a ClickHouse output format."""

    @abstractmethod
    def write_native(
        self, table: str, columns: Sequence[str], data: bytes, *, atomic: bool = False
    ) -> None:
        """Durably inserts rows in ClickHouse's Native format, whose columns have these names."""

    @abstractmethod
    def engine(self) -> "Engine":
        """A new connection to the engine in this process, where batches are classified."""

    @abstractmethod
    def close(self) -> None: ...

    def is_silent(self, seconds: int) -> bool:
        """Whether a new connection gets no answer in this time. Only a server can be silent."""
        return False

    def execute(self, sql: str, settings: Settings | None = None) -> None:
        self.fetch(sql, "Null", settings)

    def query(self, sql: str, settings: Settings | None = None) -> pa.Table:
        return arrow(self.fetch(sql, "ArrowStream", settings))

    def rows(self, sql: str, settings: Settings | None = None) -> list[Row]:
        return python_rows(self.query(sql, settings))

    def write(
        self,
        table: str,
        columns: Sequence[str],
        select: str,
        engine: "Engine",
        *,
        atomic: bool = False,
    ) -> None:
        """Durably inserts the rows that `select` gives on the local engine, by position.

        `atomic` is for a table with one partition.
        """
        named = f"SELECT * FROM ({select}) AS _written ({names(columns)})"
        if data := engine.fetch(named, "Native"):
            self.write_native(table, columns, data, atomic=atomic)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Durably inserts a few rows from Python, in one statement."""
        if rows:
            values = ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)
            self.execute(f"INSERT INTO {name(table)} ({names(rows[0])}) VALUES {values}")

    def create(self, table: Table) -> None:
        self.execute(f"CREATE TABLE IF NOT EXISTS {name(table.name)} {table.definition()}")

    def create_view(self, view: str, select: str) -> None:
        self.execute(f"CREATE OR REPLACE VIEW {name(view)} AS {select}")

    def drop(self, table: str) -> None:
        """Drops a table or a view."""
        self.execute(f"DROP TABLE IF EXISTS {name(table)} SYNC", ANY_SIZE)

    def drop_frozen(self, database: str) -> None:
        """Drops the copy that a backup has read. The next process to hold the store tries again."""
        with cleaning_up(database):
            self.execute(f"DROP DATABASE IF EXISTS {name(database)} SYNC", ANY_SIZE)

    def delete(self, table: str, condition: str, *, rewrite: bool = True) -> None:
        """Removes rows, and returns when they are gone.

        Without `rewrite` they are only masked, and leave the disk when their part is next merged.
        If the condition has a subquery, the engine refuses to read the table until it is done.
        """
        self.execute(deletion(name(table), condition, rewrite=rewrite), DELETING)

    def link(self, table: str, source: str) -> None:
        """Adds the rows of a table of the same definition, as hard links to its files."""
        self.execute(f"ALTER TABLE {name(table)} ATTACH PARTITION ALL FROM {name(source)}")

    def physical(self, table: str) -> str:
        """How ALTER and OPTIMIZE name the table that has the files."""
        return name(table)

    def modify_column(self, table: str, column: str, engine_type: str) -> None:
        """Converts a column that is in no key, and returns when it is converted."""
        change = f"MODIFY COLUMN {name(column)} {engine_type}"
        self.execute(f"ALTER TABLE {name(table)} {change}", {"alter_sync": 2})

    def tables(self) -> set[str]:
        found = self.rows(
            f"SELECT name FROM system.tables WHERE database = {literal(self.database)}"
        )
        return {row["name"] for row in found}
