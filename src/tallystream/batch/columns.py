"""The columns that several tables share."""

from tallystream.clickhouse.types import LABEL, TIME

HEADERS = "Array(Tuple(name String, value Nullable(String)))"

POSITION_COLUMNS = {
    "stream": LABEL,
    "source": "UInt64",
    "partition": "Int32",
    "offset": "Int64 CODEC(Delta, LZ4)",
}

MESSAGE_COLUMNS = {
    **POSITION_COLUMNS,
    "sent_at": f"Nullable({TIME})",
    "arrived_at": TIME,
    "load_id": LABEL,
    "encoding": LABEL,
    "value": "Nullable(String)",
    "key": "Nullable(String)",
    "headers": HEADERS,
}

RESOLVABLE_COLUMNS = {**MESSAGE_COLUMNS, "revision": "UInt64", "resolved": "Bool"}


ORIGIN = {
    "_source": "UInt64",
    "_partition": "Int32",
    "_offset": "Int64 CODEC(Delta, LZ4)",
    "_load_id": LABEL,
    "_arrived_at": TIME,
}
"""The columns of a fact that say which message a row came from."""
