"""Removes the superseded rows that pile up in a fact with a key index, and in the index."""

from datetime import UTC, datetime, timedelta

from tallystream.clickhouse.base import cleaning_up
from tallystream.clickhouse.parts import merge_fully
from tallystream.clickhouse.quoting import literal, name
from tallystream.storage.database import Database
from tallystream.storage.key_index import index_name

AGE = timedelta(days=1)
"""No worker is still writing the row that so old a superseded row hides."""
SHARE = 1 / 3
"""Of a fact's stored rows. With fewer, rewriting its tables is not worth the work."""


def remove_superseded(db: Database) -> None:
    """Once a table is merged, they hide nothing. So no read changes, and no mark is needed."""
    old = f"_superseded AND _arrived_at < {literal(datetime.now(UTC) - AGE)}"
    for fact in (fact for fact in db.layout.facts.values() if fact.indexed):
        table = db.fact_table(fact.name)
        [rows] = db.store.rows(f"SELECT countIf({old}) AS old, count() AS n FROM {name(table)}")
        if rows["old"] <= SHARE * rows["n"]:
            continue
        # The fact's table comes last, so that an interrupted round is done again. Retention bounds
        # the index by itself, and needs these entries to see which keys have moved back in time.
        with cleaning_up(table):
            for each in [table] if fact.retention_days else [index_name(table), table]:
                merge_fully(db.store, each)
                db.store.delete(each, old)
