"""A fact's table and its view."""

from collections.abc import Mapping

from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.quoting import name, names
from tallystream.clickhouse.types import LABEL, hour_bucket, sql_type
from tallystream.compiler import rank
from tallystream.compiler.layout import FactLayout
from tallystream.compiler.plans import ELEMENTS, INDEX, LIST, LOG_POSITION
from tallystream.compiler.retention import is_kept


def fact_table(fact: FactLayout, table: str) -> Table:
    """Sorted by time. With a key index, FINAL also leaves out the rows that are `_superseded`."""
    columns = {column: sql_type(kind) for column, kind in fact.columns.items()}
    columns |= {"_identity": "String"} if "_identity" in fact.key else {}
    columns |= {**ORIGIN, "_route": LABEL, "_rank": "UInt256"}
    order = list(dict.fromkeys([fact.time, *fact.row_key]))
    if fact.indexed:
        # One partition, so that a row leaves one month and enters another in one atomic insert.
        columns["_superseded"] = "UInt8"
        engine = "ReplacingMergeTree(_rank, _superseded)"
        return Table(table, columns, order, engine, shard_by=fact.key)
    month = f"toYYYYMM({name(fact.time)})"
    return Table(table, columns, order, "ReplacingMergeTree(_rank)", month, shard_by=fact.key)


def row_columns(fact: FactLayout) -> list[str]:
    """The stored columns that a message gives its row."""
    return [column for column in fact_table(fact, "").columns if column != "_superseded"]


def rank_of(fact: FactLayout, columns: Mapping[str, str] | None = None) -> str:
    """A row's `_rank`. `columns` names others that hold the values of the fact's columns."""
    names_of = columns or {column: column for column in fact.columns}
    types = {names_of[column]: fact.columns[column] for column in fact.version}
    tie_break = rank.deletes_first() if fact.indexed else rank.lowest_position()
    if fact.replacing:
        tie_break = rank.whole_messages(names_of[ELEMENTS])
    if LOG_POSITION in fact.version:
        tie_break = rank.later_change(names_of[LOG_POSITION], tie_break)
    return rank.rank(list(types), types, tie_break)


def row_hash(fact: FactLayout) -> str:
    """Equal for the rows of one message and route that a merge would collapse into one."""
    columns = ["_source", "_partition", "_offset", fact.time, *fact.row_key, "_rank"]
    return f"sipHash64({names(dict.fromkeys(columns))})"


def messages_with_rows(rows: str, *, every: bool = True) -> str:
    """For a fact with `each`: the position and route of the messages that have `every` row that
    they gave, or else of those that have only some. `rows` is what follows FROM."""
    return f"""
        SELECT _source, _partition, _offset, _route FROM {rows}
        GROUP BY _source, _partition, _offset, _route
        HAVING uniqExact({INDEX}) {">=" if every else "<"} min({ELEMENTS})"""


def hours_of(fact: FactLayout, timezone: str, rows: str, time: str | None = None) -> str:
    """Selects the `hours` that some rows lie in, as marks name them."""
    hour = hour_bucket(time or name(fact.time), fact.columns[fact.time], timezone)
    return f"SELECT groupUniqArray({hour}) AS hours FROM ({rows})"


def fact_view(fact: FactLayout, table: str, timezone: str) -> str:
    """The exact current state."""
    shown = [column for column in fact.columns if column not in (ELEMENTS, LIST)]
    rows = f"SELECT {names([*shown, *ORIGIN, '_route'])} FROM {name(table)} FINAL"
    return (
        f"{rows} WHERE {is_kept(fact, name(fact.time), timezone)}" if fact.retention_days else rows
    )
