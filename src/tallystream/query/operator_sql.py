"""The operator's own SQL. It can read files and other tables, so no API caller may reach it."""

import re

import pyarrow as pa

from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.clickhouse.limits import READING
from tallystream.clickhouse.quoting import literal, name
from tallystream.errors import UsageError
from tallystream.storage.database import Database

_SELECTS = ("SELECT", "WITH", "(")
_OTHER_READS = ("SHOW", "DESCRIBE", "EXPLAIN", "EXISTS")
_OPAQUE = re.compile(r"(?:Nullable\(|LowCardinality\()*(U?Int128|U?Int256|Enum|IPv|DateTime\b)")
"""Types that Arrow would hand over as bare bytes or numbers."""


def run_sql(db: Database, sql: str) -> pa.Table:
    """The result of one statement that changes nothing."""
    try:
        statement = _parse_read_only(db, sql)
        if statement.startswith(_SELECTS):
            statement = _cast_opaque_columns(db, statement)
        table = db.store.query(statement, {**READING, "readonly": 1})
    except StoreUnavailable:
        raise
    except EngineError as error:
        if error.code != "UNKNOWN_TABLE":
            raise UsageError(str(error)) from None
        views = sorted(view for view in db.store.tables() if not view.startswith("_"))
        raise UsageError(f"{error} The views are: {', '.join(views)}.") from None
    return pa.table([_binary_unless_utf8(column) for column in table.columns], table.column_names)


def _parse_read_only(db: Database, sql: str) -> str:
    """The statement as the engine's parser prints it: each clause on a line, and no comment."""
    try:
        statement: str = db.store.rows(f"SELECT formatQuery({literal(sql)}) AS text")[0]["text"]
    except EngineError as error:
        if error.code != "SYNTAX_ERROR":
            raise
        reason = re.split(r"\. Expected one of|: In scope |: while executing ", str(error))[0]
        raise UsageError(f"{reason}. Give one statement in ClickHouse's SQL.") from None
    if not statement.startswith((*_SELECTS, *_OTHER_READS)):
        raise UsageError(f"`sql` only reads, and this is {statement.split()[0]}. Give a SELECT.")
    if clause := re.search(r"^ *(INTO OUTFILE) '|^(FORMAT) ", statement, re.MULTILINE):
        raise UsageError(f"Remove {clause[1] or clause[2]}, and use --format or --output.")
    return statement


def _cast_opaque_columns(db: Database, select: str) -> str:
    casts = []
    for column in db.store.rows(f"DESCRIBE ({select})", {"readonly": 1}):
        if match := _OPAQUE.match(column["type"]):
            quoted = name(column["name"])
            casts.append(f"{_cast(quoted, match[1])} AS {quoted}")
    return f"SELECT * REPLACE ({', '.join(casts)}) FROM ({select})" if casts else select


def _cast(column: str, kind: str) -> str:
    if kind == "DateTime":
        return f"toDateTime64({column}, 0)"
    return f"toDecimal256({column}, 0)" if kind.endswith("128") else f"toString({column})"


def _binary_unless_utf8(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The engine's strings are bytes, which need not be UTF-8."""
    if pa.types.is_string(column.type):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            return column.cast(pa.binary())
    return column
