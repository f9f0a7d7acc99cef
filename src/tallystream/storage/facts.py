"""A fact's table and its view."""

from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import name, names
from tallystream.clickhouse.types import LABEL, sql_type
from tallystream.compiler.layout import FactLayout


def fact_table(fact: FactLayout, table: str) -> Table:
    columns = {column: sql_type(kind) for column, kind in fact.columns.items()}
    identity = {"_identity": "String"} if "_identity" in fact.key else {}
    timed = [fact.time, *(column for column in fact.key if column != fact.time)]
    return Table(
        table,
        {**columns, **identity, **ORIGIN, "_route": LABEL, "_rank": "UInt256"},
        order_by=timed if fact.fixed_time else fact.key,
        engine="ReplacingMergeTree(_rank)",
        partition_by=f"toYYYYMM({name(fact.time)})" if fact.fixed_time else "",
        shard_by=fact.key,
    )


def fact_view(fact: FactLayout, table: str) -> str:
    """The exact current state."""
    return f"SELECT {names([*fact.columns, *ORIGIN, '_route'])} FROM {name(table)} FINAL"
