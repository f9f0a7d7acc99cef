"""From format 1 to format 2.

- A fact whose time can move was one table, sorted by key. It becomes a key index and a table that
  is sorted by time.
- A column that divides decimals could be created with too few places, though never filled.
- Rollups get other names, so the cleanup drops the old ones and settling fills the new.
"""

from collections.abc import Iterator
from functools import partial

from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal, name, names, one_of
from tallystream.clickhouse.types import hour_bucket, sql_type
from tallystream.compiler.layout import FactLayout
from tallystream.storage import key_index
from tallystream.storage.database import Database
from tallystream.storage.facts import fact_table, row_columns
from tallystream.storage.marks import mark_hours_sql
from tallystream.storage.migrations.base import MigrationStep

_COPIES = 3
"""The index, the new table, and room to merge one of them."""


class Format2:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._moving = [fact for fact in db.layout.facts.values() if fact.indexed]
        renamed = {f"facts.{it.name}": f"{db.fact_table(it.name)}_by_time" for it in self._moving}
        self.tables = db.applied.tables | renamed

    def steps(self) -> list[MigrationStep]:
        widening = [step for fact in self._db.layout.facts.values() for step in self._widen(fact)]
        return [*widening, *(step for fact in self._moving for step in self._sort_by_time(fact))]

    def bytes_needed(self) -> int:
        database = self._db.store.database
        [found] = self._db.store.rows(f"""
            SELECT sum(bytes_on_disk) AS size FROM system.parts
            WHERE active AND database IN {one_of([database, f"{database}_local"])}
                AND table IN {one_of(self._db.fact_table(fact.name) for fact in self._moving)}""")
        return _COPIES * int(found["size"])

    def _widen(self, fact: FactLayout) -> Iterator[MigrationStep]:
        store, table = self._db.store, self._db.fact_table(fact.name)
        for column in fact.quotients:
            kind = sql_type(fact.columns[column])
            if store.rows(f"""
                SELECT 1 FROM system.columns WHERE type != {literal(kind)}
                    AND (database, table, name) = {literal((store.database, table, column))}"""):
                text = f"Hold column {column} of fact {fact.name} as {fact.columns[column]}."
                yield MigrationStep(text, partial(store.modify_column, table, column, kind))

    def _sort_by_time(self, fact: FactLayout) -> Iterator[MigrationStep]:
        old, new = self._db.fact_table(fact.name), self.tables[f"facts.{fact.name}"]
        tables = [key_index.index_table(fact, new), fact_table(fact, new)]
        for table, what in zip(tables, ("key index", "new table"), strict=True):
            sql = [f"CREATE TABLE {name(table.name)} {table.definition()}"]
            create = partial(self._db.store.create, table)
            yield MigrationStep(f"Create the {what} of fact {fact.name}.", create, sql)
        columns = names(row_columns(fact))
        copy = f"INSERT INTO {name(tables[0].name)} ({columns}) SELECT {columns} FROM {name(old)}"
        yield self._running(f"Copy the rows of {fact.name} to its key index.", [f"{copy} FINAL"])
        shares = key_index.hash_ranges(self._db.store, old)
        for number, share in enumerate(shares, 1):
            text = f"Fill the new table of {fact.name}, share {number} of {len(shares)}."
            yield self._running(text, key_index.fill_statements(fact, new, share))
        hour = hour_bucket(name(fact.time), fact.columns[fact.time], self._db.layout.timezone)
        marks = [mark_hours_sql(new, hour, "1")]
        yield self._running(f"Mark the hours of {fact.name}, for its rollups.", marks)

    def _running(self, text: str, statements: list[str]) -> MigrationStep:
        def run() -> None:
            for statement in statements:
                self._db.store.execute(statement, UNLIMITED)

        return MigrationStep(text, run, statements)
