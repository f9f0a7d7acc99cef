"""Drops the rows that are past their fact's `retention`."""

from datetime import UTC, datetime

from tallystream.clickhouse.base import cleaning_up
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.parts import merge_fully, remove_deleted_rows
from tallystream.clickhouse.quoting import name, names
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.plans import INDEX
from tallystream.compiler.retention import first_kept, is_before
from tallystream.rollups.definitions import rollups
from tallystream.rollups.settle import Settler
from tallystream.storage import key_index
from tallystream.storage.database import Database
from tallystream.storage.expired import record_expired
from tallystream.storage.retraction import Retraction


def drop_expired(db: Database) -> None:
    """It costs one lookup for each fact with a retention, and more only once a day."""
    for fact in db.layout.facts.values():
        if first := first_kept(fact, db.layout.timezone):
            old = is_before(fact, name(fact.time), first)
            if db.store.rows(f"SELECT 1 FROM {name(db.fact_table(fact.name))} WHERE {old} LIMIT 1"):
                # Another process may have lengthened the retention.
                db.check_current()
                with cleaning_up(f"the expired rows of {fact.name}"):
                    _drop(db, fact, first, old)


def _drop(db: Database, fact: FactLayout, first: datetime, old: str) -> None:
    """The fact's own table comes last, since its old rows are what starts a round."""
    table, index = db.fact_table(fact.name), key_index.index_name(db.fact_table(fact.name))
    months = []
    if fact.indexed:
        old_entries = f"{old} AND NOT _deleted"
        record_expired(
            db.store, fact.name, f"{name(index)} WHERE {old_entries} AND NOT _superseded"
        )
        _delete_keys_that_moved_back(db, fact, old)
        db.store.delete(index, old_entries)
    else:
        record_expired(db.store, fact.name, f"{name(table)} WHERE {old}")
        is_date = fact.columns[fact.time].kind == "date"
        current = int(f"{first if is_date else first.astimezone(UTC):%Y%m}")
        found = db.store.rows(f"""
            SELECT DISTINCT toYYYYMM({name(fact.time)}) AS month FROM {name(table)} WHERE {old}""")
        months = [str(row["month"]) for row in found if row["month"] < current]
    Retraction(db, fact.name, purge=True).remove(old, whole_partitions=months)
    Settler(db).settle(everything=True)
    totals = [rollup.table_name for rollup in rollups(db.layout, fact, table)]
    for each in totals:
        merge_fully(db.store, each)
    remove_deleted_rows(db.store, [table, index, *totals])


def _delete_keys_that_moved_back(db: Database, fact: FactLayout, old: str) -> None:
    """Gives a delete to each expiring key with a beaten version that is still within retention."""
    table = db.fact_table(fact.name)
    index = name(key_index.index_name(table))
    expiring = f"_key_hash IN (SELECT _key_hash FROM {index} WHERE {old} AND NOT _superseded)"
    moved = f"""_key_hash IN (
        SELECT _key_hash FROM {index} WHERE {expiring} AND _superseded AND NOT ({old}))"""
    columns = names([*fact.key, "_source", "_partition", "_offset", "_load_id", "_route", "_rank"])
    ours = {"_deleted": "true", **({INDEX: "-1"} if fact.has_elements else {})}
    if fact.keyed:
        db.store.execute(
            f"""INSERT INTO {index} ({columns}, {names(ours)})
            SELECT {columns}, {", ".join(ours.values())}
            FROM ({key_index.winners(fact, table, moved)}) WHERE {old} AND NOT _deleted""",
            UNLIMITED,
        )
