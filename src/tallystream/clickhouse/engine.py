"""A connection to chDB, the ClickHouse engine inside this process."""

from functools import cached_property
from typing import Self

import chdb
import pyarrow as pa

from tallystream.clickhouse.errors import engine_error
from tallystream.clickhouse.statements import SETTINGS, Row, Settings, arrow, assignments

IN_MEMORY = ":memory:"
_OPTIONS = "memory_worker_period_ms=1000"
"""By default the engine checks its memory so often that an idle process still uses CPU."""


class Engine:
    """For one thread at a time. Its temporary tables are its own, and never touch a disk."""

    def __init__(self, path: str = IN_MEMORY) -> None:
        try:
            self._connection = chdb.connect(f"{path}?{_OPTIONS}")
        except RuntimeError as error:
            raise engine_error(str(error)) from None
        self._last_set: Settings = {}
        self.set(SETTINGS)

    def fetch(self, sql: str, output: str) -> bytes:
        try:
            data: bytes = self._connection.query(sql, output).bytes()
        except RuntimeError as error:
            raise engine_error(str(error)) from None
        except UnicodeDecodeError as error:
            # The engine's message quoted bytes that are not UTF-8.
            raise engine_error(error.object.decode(errors="replace")) from None
        return data

    def execute(self, sql: str) -> None:
        self.fetch(sql, "Null")

    def query(self, sql: str) -> pa.Table:
        return arrow(self.fetch(sql, "ArrowStream"))

    def rows(self, sql: str) -> list[Row]:
        rows: list[Row] = self.query(sql).to_pylist()
        return rows

    @cached_property
    def total_memory(self) -> int:
        """The bytes that the engine lets the whole process use; 0 if it sets no limit."""
        return int(self.fetch("SELECT getServerSetting('max_server_memory_usage')", "TSV"))

    def set(self, settings: Settings) -> None:
        if settings and settings != self._last_set:
            self.execute(f"SET {assignments(settings)}")
            self._last_set = dict(settings)

    def keep(self, table: str, select: str) -> None:
        """Holds the result of a query as a temporary table, in place of any of that name."""
        self.execute(f"CREATE OR REPLACE TEMPORARY TABLE {table} ENGINE = Memory AS {select}")

    def stage(self, table: str, staged_rows: pa.Table, columns: str = "*") -> None:
        """Holds Arrow rows as a temporary table. Every column that is not cast is Nullable."""
        # chDB finds the table by the name of a variable in a calling frame.
        self.keep(table, f"SELECT {columns} FROM Python(staged_rows)")

    def insert(self, statement: str, data: bytes, encoding: str) -> None:
        """Runs an INSERT on bytes in a ClickHouse input format."""
        try:
            with self._connection.send_insert(statement, encoding) as inserter:
                inserter.append(data)
                inserter.finish()
        except RuntimeError as error:
            raise engine_error(str(error)) from None

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
