"""Every table of the store, declared once."""

from tallystream.project.types import Type
from tallystream.sql.layout import DimensionLayout, FactLayout
from tallystream.store.base import Table
from tallystream.store.quoting import literal, name, names

TIME = "DateTime64(6, 'UTC')"
LABEL = "LowCardinality(String)"
HEADERS = "Array(Tuple(name String, value Nullable(String)))"
BLOCK_BITS = 20
"""The ledger keeps one bitmap for each block of 2^20 offsets."""

_PLAIN = {
    "int": "Int64",
    "uint": "UInt64",
    "float": "Float64",
    "bool": "Bool",
    "uuid": "UUID",
    "date": "Date32",
    "timestamp": TIME,
}
_POSITION = {
    "stream": LABEL,
    "source": "UInt64",
    "partition": "Int32",
    "offset": "Int64 CODEC(Delta, LZ4)",
}
_MESSAGE = {
    **_POSITION,
    "sent_at": f"Nullable({TIME})",
    "arrived_at": TIME,
    "load_id": LABEL,
    "encoding": LABEL,
    "value": "Nullable(String)",
    "key": "Nullable(String)",
    "headers": HEADERS,
}
_HELD = {**_MESSAGE, "revision": "UInt64", "resolved": "Bool"}
_MAX = "SimpleAggregateFunction(max, UInt64)"

ORIGIN = {
    "_source": "UInt64",
    "_partition": "Int32",
    "_offset": "Int64 CODEC(Delta, LZ4)",
    "_load_id": LABEL,
    "_arrived_at": TIME,
}
"""The columns of a fact that say which message a row came from."""

APPLIED = Table(
    "_applied",
    {"revision": "UInt64", "author": "UInt64", "format": "UInt32", "at": TIME, "record": "String"},
    order_by=["revision", "author"],
    engine="ReplacingMergeTree()",
)
SOURCES = Table(
    "_sources",
    {"stream": LABEL, "source": "UInt64", "kind": LABEL, "name": "String", "seen_at": TIME},
    order_by=["stream", "source"],
    engine="ReplacingMergeTree()",
)
RAW = Table(
    "_raw",
    {**_MESSAGE, "redelivered": "Bool", "expires_at": "DateTime('UTC')"},
    order_by=list(_POSITION),
    partition_by="toDate(expires_at)",
    ttl="expires_at",
    shard_by=["source", "partition"],
    settings={"ttl_only_drop_parts": 1},
)
REJECTS = Table(
    "_rejects",
    {
        **_HELD,
        "class": LABEL,
        "field": "String",
        "reason": LABEL,
        "rejected_at": TIME,
        "expires_at": "DateTime('UTC')",
    },
    order_by=list(_POSITION),
    engine="ReplacingMergeTree(revision)",
    ttl="expires_at",
)
PARKED = Table(
    "_parked",
    {
        **_HELD,
        "waits": "Array(Tuple(route String, dimension String, key String))",
        "attempts": "UInt32",
        "due_at": TIME,
        "written_at": "DateTime('UTC')",
    },
    order_by=list(_POSITION),
    engine="ReplacingMergeTree(revision)",
    ttl="written_at + INTERVAL 1 DAY WHERE resolved",
)
LEDGER = Table(
    "_ledger",
    {
        "stream": LABEL,
        "source": "UInt64",
        "partition": "Int32",
        "block": "Int64",
        "revision": "UInt32",
        "entry": LABEL,
        "label": "String",
        "load_id": "String",
        "offsets": "AggregateFunction(groupBitmap, UInt32)",
        "until": "SimpleAggregateFunction(max, Int64)",
    },
    order_by=["stream", "source", "partition", "block", "revision", "entry", "label", "load_id"],
    engine="AggregatingMergeTree()",
    settings={"index_granularity": 64},
)
MARKS = Table(
    "_marks",
    {
        "target": LABEL,
        "bucket": "Int64",
        "writer": "UInt64",
        "opened": _MAX,
        "closed": _MAX,
        "redone": _MAX,
        "witness": "SimpleAggregateFunction(max, String)",
    },
    order_by=["target", "bucket", "writer"],
    engine="AggregatingMergeTree()",
)
BATCHES = Table(
    "_batches",
    {
        "stream": LABEL,
        "at": TIME,
        "id": "UInt64",
        "load_id": LABEL,
        "from_topic": "Bool",
        "delivered": "UInt64",
        "redelivered": "UInt64",
        "accepted": "UInt64",
        "skipped": "UInt64",
        "rejected": "UInt64",
        "parked": "UInt64",
        "written": "UInt64",
        "snapshots": "Array(String)",
    },
    order_by=["stream", "at", "id"],
    engine="ReplacingMergeTree()",
    partition_by="toYYYYMM(at)",
)
SYSTEM = (APPLIED, SOURCES, RAW, REJECTS, PARKED, LEDGER, MARKS, BATCHES)


def sql_type(kind: Type) -> str:
    """The engine's type. An array that is optional is empty when absent, as it cannot be NULL."""
    if kind.item:
        return f"Array({sql_type(kind.item)})"
    plain = f"Decimal(38, {kind.places})" if kind.kind == "decimal" else _PLAIN.get(kind.kind)
    return f"Nullable({plain or 'String'})" if kind.optional else plain or "String"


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
    return f"SELECT {names(dimension.columns)} FROM {name(table)} FINAL WHERE NOT _deleted"


def moment(column: str, kind: Type, timezone: str) -> str:
    """A fact's time as an instant in the project's zone. A date is its own first moment."""
    zone = literal(timezone)
    if kind.kind == "date":
        return f"toDateTime64({column}, 6, {zone})"
    return f"toTimeZone({column}, {zone})"


def hour_bucket(column: str, kind: Type, timezone: str) -> str:
    """The start of a row's local hour, in epoch seconds: the unit of marks and rollups."""
    hour = f"toStartOfHour({moment(column, kind, timezone)})"
    return f"toUnixTimestamp64Second({hour})"
