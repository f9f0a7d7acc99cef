"""A rewritten expression, its failures, and the engine's types."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tallystream.clickhouse.quoting import literal

_KINDS = {
    r"UInt64": "uint",
    r"U?Int\d+": "int",
    r"B?Float\d+": "float",
    r"Bool": "bool",
    r"UUID": "uuid",
    r"Date|Date32": "date",
    r"DateTime.*": "timestamp",
    r"String|FixedString.*|Enum.*|IPv.": "string",
}


@dataclass(frozen=True)
class Failure:
    """Rows on which an expression has no usable value."""

    condition: str
    """SQL that is never NULL."""
    overflow: bool
    """Whether the value is out of range. If not, a division by zero or a cast has failed."""


Failures = tuple[Failure, ...]
"""In the order of evaluation. Only the first that is true counts: the rest saw a wrong value."""


@dataclass(frozen=True)
class Value:
    """SQL of one of the engine's types. On a row that fails, it gives any value."""

    sql: str
    type: str
    failures: Failures = ()

    def failing(self, failure: Failure) -> "Value":
        return replace(self, failures=(*self.failures, failure))


def overflow(condition: str) -> Failure:
    return Failure(f"ifNull({condition}, false)", overflow=True)


def undefined(condition: str) -> Failure:
    return Failure(f"ifNull({condition}, false)", overflow=False)


def only_if(condition: str, failures: Iterable[Failure]) -> Failures:
    return tuple(replace(it, condition=f"({condition} AND {it.condition})") for it in failures)


def in_any_item(parameters: str, arrays: str, failures: Iterable[Failure]) -> Failures:
    """The failures of a lambda's body, as those of the row."""
    return tuple(
        replace(it, condition=f"arrayExists(({parameters}) -> {it.condition}, {arrays})")
        for it in failures
    )


def is_true(sql: str) -> str:
    return f"ifNull(({sql}) != 0, false)"


def cast(sql: str, engine_type: str) -> str:
    """For a value that the type can hold. It does not throw on the NULL of a row that fails."""
    known = sql if "Nullable" in engine_type or item_type(engine_type) else f"assumeNotNull({sql})"
    return f"CAST({known}, {literal(engine_type)})"


def base_type(engine_type: str) -> str:
    """Without Nullable and LowCardinality."""
    while inner := re.fullmatch(r"(?:Nullable|LowCardinality)\((.*)\)", engine_type):
        engine_type = inner[1]
    return engine_type


def with_base(engine_type: str, base: str) -> str:
    return f"Nullable({base})" if "Nullable" in engine_type else base


def item_type(engine_type: str) -> str | None:
    found = re.fullmatch(r"Array\((.*)\)", engine_type)
    return found[1] if found else None


def field_kind(base: str) -> str | None:
    """The project file's type for an engine type that is neither a decimal nor an array."""
    return next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, base)), None)


def is_float(engine_type: str) -> bool:
    """Branches of floats and of other numbers give a Variant, which counts as a float."""
    number = r"(?:B?Float\d+|U?Int\d+|Decimal\(\d+, \d+\))"
    base = base_type(engine_type)
    mixed = re.fullmatch(rf"Variant\({number}(?:, {number})*\)", base)
    return "Float" in base and bool(mixed or re.fullmatch(number, base))


def is_time(engine_type: str) -> bool:
    return base_type(engine_type).startswith("Date")


@dataclass(frozen=True)
class ExactType:
    """An integer or decimal type. Its limits count units of its last place."""

    bits: int
    low: int
    high: int
    places: int = 0
    decimal: bool = False


def exact_type(engine_type: str) -> ExactType | None:
    base = base_type(engine_type)
    if base == "Bool":
        return ExactType(8, 0, 1)
    if integer := re.fullmatch(r"(U?)Int(\d+)", base):
        bits = int(integer[2])
        low = 0 if integer[1] else -(1 << bits - 1)
        return ExactType(bits, low, low + (1 << bits) - 1)
    if decimal := re.fullmatch(r"Decimal\((\d+), (\d+)\)", base):
        digits = int(decimal[1])
        bits = 32 if digits <= 9 else 64 if digits <= 18 else 128 if digits <= 38 else 256
        return ExactType(bits, 1 - 10**digits, 10**digits - 1, int(decimal[2]), decimal=True)
    return None
