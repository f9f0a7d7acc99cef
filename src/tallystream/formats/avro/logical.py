"""Readers of logical types for fastavro, which give values in the forms that a contract reads.

fastavro's own readers raise on a time that Python cannot hold, even in an unused field. Ours are
registered under names of their own, so other users of fastavro in the process are not affected.
"""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from fastavro.read import LOGICAL_READERS

OURS = "tallystream-"
MICROS = {"millis": 1000, "micros": 1}


def is_known(kind: str, logical: object) -> bool:
    """Whether a logical type is one that Avro defines on this primitive or fixed type."""
    return f"{kind}-{OURS}{logical}" in LOGICAL_READERS


def _moment(micros: Callable[[int], int], zone: str, value: int, *_: object) -> str:
    try:
        return (datetime(1970, 1, 1) + timedelta(microseconds=micros(value))).isoformat() + zone
    except OverflowError:
        return f"out of range: {value}"


def _date(value: int, *_: object) -> str:
    try:
        return (date(1970, 1, 1) + timedelta(days=value)).isoformat()
    except OverflowError:
        return f"out of range: {value}"


def _time(unit: str, value: int, *_: object) -> str:
    if not 0 <= value * MICROS[unit] < 86_400 * 10**6:
        return f"out of range: {value}"
    return (datetime.min + timedelta(microseconds=value * MICROS[unit])).time().isoformat()


def _decimal(value: bytes, schema: Any, *_: object) -> Decimal | str:
    if len(value) > 64 or schema["scale"] is None:
        return "out of range"
    return Decimal(f"{int.from_bytes(value, signed=True)}E-{schema['scale']}")


def _symbol(value: str, schema: Any, *_: object) -> Any:
    return schema["read_as"][value]


def _completed(record: dict[str, Any], schema: Any, *_: object) -> dict[str, Any]:
    for key, source in schema["copies"].items():
        record[key] = record[source]
    record.update(schema["defaults"])
    return record


_TO_MICROS: dict[str, Callable[[int], int]] = {
    "millis": lambda value: value * 1000,
    "micros": int,
    "nanos": lambda value: value // 1000,
}
LOGICAL_READERS.update(
    {
        f"int-{OURS}date": _date,
        f"int-{OURS}time-millis": partial(_time, "millis"),
        f"long-{OURS}time-micros": partial(_time, "micros"),
        f"bytes-{OURS}decimal": _decimal,
        f"fixed-{OURS}decimal": _decimal,
        f"string-{OURS}uuid": lambda value, *_: value,
        f"fixed-{OURS}uuid": lambda value, *_: str(UUID(bytes=value)),
        f"enum-{OURS}symbol": _symbol,
        f"record-{OURS}completed": _completed,
        **{
            f"long-{OURS}{local}timestamp-{unit}": partial(_moment, micros, zone)
            for unit, micros in _TO_MICROS.items()
            for local, zone in (("", "Z"), ("local-", ""))
        },
    }
)
