"""The types of message that stand for one value, such as a time, and the types of single values."""

import base64
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from tallystream.project.types import Type

Read = Callable[[Any], Any]
TIMESTAMP = "google.protobuf.Timestamp"
DURATION = "google.protobuf.Duration"
BILLION = 10**9
_OUT_OF_RANGE = "out of range"


class Single(NamedTuple):
    """A type whose values a contract reads whole."""

    type: Type
    read: Read | None = None
    """Gives the value in the form that a contract reads, unless it has that form already."""


def _moment(value: Any) -> str:
    try:
        since = timedelta(seconds=value.seconds, microseconds=value.nanos // 1000)
        moment = datetime(1970, 1, 1) + since
    except OverflowError:
        return _OUT_OF_RANGE
    return f"{moment.isoformat()}Z" if 0 <= value.nanos < BILLION else _OUT_OF_RANGE


def _seconds(value: Any) -> Decimal | str:
    if abs(value.nanos) >= BILLION or value.seconds * value.nanos < 0:
        return _OUT_OF_RANGE
    return Decimal(value.seconds * BILLION + value.nanos).scaleb(-9).normalize()


def _day(value: Any) -> str:
    try:
        return date(value.year, value.month, value.day).isoformat()
    except ValueError:
        return _OUT_OF_RANGE


def _decimal(value: Any) -> Decimal | str:
    if len(value.value) > 64 or abs(value.scale) > 100:
        return _OUT_OF_RANGE
    return Decimal(f"{int.from_bytes(value.value, signed=True)}E{-value.scale}")


def _struct(value: Any) -> dict[str, Any]:
    return {key: _value(item) for key, item in sorted(value.fields.items())}


def _list(value: Any) -> list[Any]:
    return list(map(_value, value.values))


def _value(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case None | "null_value":
            return None
        case "struct_value":
            return _struct(value.struct_value)
        case "list_value":
            return _list(value.list_value)
        case "number_value" if value.number_value.is_integer() and abs(value.number_value) < 2**53:
            return int(value.number_value)
    return getattr(value, kind)


def _text(value: str | bytes) -> str:
    """proto2 lets a string hold any bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


_MESSAGES = {
    TIMESTAMP: Single(Type("timestamp"), _moment),
    DURATION: Single(Type("decimal", places=9), _seconds),
    "google.protobuf.Struct": Single(Type("object"), _struct),
    "google.protobuf.ListValue": Single(Type("array"), _list),
    "google.protobuf.Value": Single(Type("any"), _value),
    "google.type.Date": Single(Type("date"), _day),
    "confluent.type.Decimal": Single(Type("decimal", places=9), _decimal),
}
_WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_SCALARS = {
    FieldDescriptor.TYPE_DOUBLE: Single(Type("float")),
    # The producer wrote 0.1, and not the 0.10000000149 that its four bytes hold.
    FieldDescriptor.TYPE_FLOAT: Single(Type("float"), lambda value: float(str(np.float32(value)))),
    FieldDescriptor.TYPE_UINT64: Single(Type("uint")),
    FieldDescriptor.TYPE_FIXED64: Single(Type("uint")),
    FieldDescriptor.TYPE_BOOL: Single(Type("bool")),
    FieldDescriptor.TYPE_STRING: Single(Type("string"), _text),
    FieldDescriptor.TYPE_BYTES: Single(Type("string"), lambda it: base64.b64encode(it).decode()),
}


def is_wrapper(kind: Descriptor | None) -> bool:
    return kind is not None and kind.full_name in _WRAPPERS


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


@lru_cache(maxsize=2**14)
def single(field: FieldDescriptor) -> Single | None:
    """For the field's value, or each of its values. None for an ordinary message."""
    if field.enum_type:
        # Of several names for one number, the first counts.
        names = {each.number: each.name for each in reversed(list(field.enum_type.values))}
        return Single(Type("string"), lambda number: names.get(number) or str(number))
    if not field.message_type:
        return _SCALARS.get(field.type, Single(Type("int")))
    if is_wrapper(field.message_type):
        inner = single(field.message_type.fields_by_name["value"])
        assert inner
        read = inner.read
        return Single(inner.type, lambda it: read(it.value) if read else it.value)
    return _MESSAGES.get(field.message_type.full_name)
