"""A row's version and its tie-break, packed into the one number that ReplacingMergeTree compares."""

from collections.abc import Mapping, Sequence

from tallystream.project.types import Type
from tallystream.sql.values import FIRST_MICRO
from tallystream.store.quoting import name

POSITION_BITS = 96
VERSION_BITS = 256 - POSITION_BITS
_BITS = {"bool": 1, "date": 18, "timestamp": 54, "int": 64, "uint": 64, "float": 64, "decimal": 128}


def version_bits(kind: Type) -> int | None:
    """The room that a type takes in a version; None for one that has no order of its own."""
    return _BITS[kind.kind] + kind.optional if kind.kind in _BITS else None


def position(*, lowest_wins: bool) -> str:
    """32 bits of the source, 16 of the partition and 48 of the offset."""
    high = "toUInt32(bitShiftRight(_source, 31))"
    low = "bitShiftLeft(toUInt64(_partition), 48) + toUInt64(_offset)"
    if lowest_wins:
        high, low = f"bitNot({high})", f"bitNot({low})"
    return f"reinterpretAsUInt256(concat(reinterpretAsFixedString({low}), reinterpretAsFixedString({high})))"


def rank(version: Sequence[str], columns: Mapping[str, Type], *, lowest_wins: bool = True) -> str:
    """SQL over a row's stored columns."""
    parts, shift = [position(lowest_wins=lowest_wins)], POSITION_BITS
    for column in reversed(version):
        kind = columns[column]
        ordinal = _ordinal(name(column), kind)
        if kind.optional:
            ordinal = f"ifNull({ordinal} + 1, toUInt256(0))"
        parts.append(f"bitShiftLeft({ordinal}, {shift})")
        shift += version_bits(kind) or 0
    return " + ".join(parts)


def _ordinal(value: str, kind: Type) -> str:
    """An unsigned number that sorts as the value does."""
    sign = f"toUInt64({2**63})"
    match kind.kind:
        case "date":
            value = f"toInt32({value}) + 25567"
        case "timestamp":
            value = f"toUnixTimestamp64Micro({value}) + {-FIRST_MICRO}"
        case "int":
            value = f"bitXor(reinterpretAsUInt64({value}), {sign})"
        case "float":
            bits = f"reinterpretAsUInt64({value} + 0.0)"
            value = f"if({value} < 0, bitNot({bits}), bitOr({bits}, {sign}))"
        case "decimal":
            value = f"toInt256(reinterpretAsInt128({value})) + bitShiftLeft(toInt256(1), 127)"
    return f"toUInt256({value})"
