"""The table and the view of a dimension that a stream feeds."""

from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import name, names
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.layout import DimensionLayout


def dimension_table(dimension: DimensionLayout, table: str) -> Table:
    # A tombstone has nothing but its key.
    columns = {
        column: sql_type(kind.required if column == dimension.key else kind.nullable)
        for column, kind in dimension.columns.items()
    }
    ours = {"_deleted": "Bool", "_writer": "UInt64", "_attempt": "UInt64", "_rank": "UInt256"}
    return Table(
        table,
        {**columns, **ORIGIN, **ours},
        order_by=[dimension.key],
        engine="ReplacingMergeTree(_rank)",
    )


def dimension_view(dimension: DimensionLayout, table: str) -> str:
    columns = [column for column in dimension.columns if not column.startswith("_")]
    return f"SELECT {names(columns)} FROM {name(table)} FINAL WHERE NOT _deleted"
