"""Adds decimal places to the columns that hold a division, where an older store has too few.

Such a table was made when a division of decimals could not run. An insert would silently drop the
extra places.
"""

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.storage.database import Database
from tallystream.storage.facts import fact_view


def widen_quotients(db: Database) -> None:
    """The view goes last, so that a change that is cut short is found and done again."""
    if db.applied.pending:
        return
    for fact in (fact for fact in db.layout.facts.values() if fact.quotients):
        table = db.fact_table(fact.name)
        found = db.store.rows(f"""
            SELECT name, type FROM system.columns
            WHERE database = {literal(db.store.database)} AND table = {literal(fact.name)}""")
        held = {row["name"]: row["type"] for row in found}
        wanted = {column: sql_type(fact.columns[column]) for column in fact.quotients}
        outdated = {
            column: kind for column, kind in wanted.items() if held.get(column, kind) != kind
        }
        for column, kind in outdated.items():
            db.store.modify_column(table, column, kind)
        if outdated:
            db.store.create_view(fact.name, fact_view(fact, table))
