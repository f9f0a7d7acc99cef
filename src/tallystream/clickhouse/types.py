"""The engine's type for each of ours, and a fact's time as SQL."""

from tallystream.clickhouse.quoting import literal
from tallystream.project.types import Type

TIME = "DateTime64(6, 'UTC')"

LABEL = "LowCardinality(String)"


_PLAIN = {
    "int": "Int64",
    "uint": "UInt64",
    "float": "Float64",
    "bool": "Bool",
    "uuid": "UUID",
    "date": "Date32",
    "timestamp": TIME,
}


def sql_type(kind: Type) -> str:
    """The engine's type. An array that is optional is empty when absent, as it cannot be NULL."""
    if kind.item:
        return f"Array({sql_type(kind.item)})"
    plain = f"Decimal(38, {kind.places})" if kind.kind == "decimal" else _PLAIN.get(kind.kind)
    return f"Nullable({plain or 'String'})" if kind.optional else plain or "String"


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


def without_negative_zero(sql: str, kind: Type) -> str:
    """The engine groups floats by their bits, which differ for 0.0 and -0.0. Their sum is 0.0."""
    return f"({sql} + 0.0)" if kind.kind == "float" else sql
