"""A row's version and its tie-break, packed into the number that ReplacingMergeTree compares."""

from collections.abc import Mapping, Sequence

from tallystream.project.types import Type
from tallystream.sql.values import FIRST_MICRO
from tallystream.store.quoting import literal, name

POSITION_BITS = 96
VERSION_BITS = 256 - POSITION_BITS
_PLACE = "bitShiftLeft(toUInt64(_partition), 48) + toUInt64(_offset)"
_BITS = {"bool": 1, "date": 18, "timestamp": 54, "int": 64, "uint": 64, "float": 64, "decimal": 128}


def version_bits(kind: Type) -> int | None:
    """The room that a type takes in a version; None for one that has no order of its own."""
    return _BITS[kind.kind] + kind.optional if kind.kind in _BITS else None


def lowest_position() -> str:
    """A fact's tie-break: 32 bits of the source, 16 of the partition and 48 of the offset."""
    return _packed("bitNot(toUInt32(bitShiftRight(_source, 31)))", f"bitNot({_PLACE})")


def latest_position(sources: list[int]) -> str:
    """A dimension's tie-break: the later of these sources, then the later offset."""
    return _packed(f"toUInt32(indexOf({literal([0, *sources])}, _source))", _PLACE)


def deletion(tombstone: str, row: str) -> str:
    """A rank just above that of a row, given as text, unless the row follows the tombstone."""
    found = f"toUInt256(ifNull({row}.rank, '0'))"
    version = f"bitShiftLeft(bitShiftRight({found}, {POSITION_BITS}), {POSITION_BITS})"
    same = " AND ".join(f"{row}.{part} = {tombstone}.{part}" for part in ("_source", "_partition"))
    follows = f"ifNull({same} AND {row}._offset >= {tombstone}._offset, true)"
    above = f"greatest({found} + 1, {version} + {tombstone}._rank)"
    return f"if({follows}, {tombstone}._rank, {above})"


def _packed(high: str, low: str) -> str:
    parts = f"reinterpretAsFixedString({low}), reinterpretAsFixedString({high})"
    return f"reinterpretAsUInt256(concat({parts}))"


def rank(version: Sequence[str], columns: Mapping[str, Type], tie_break: str | None = None) -> str:
    """SQL over a row's stored columns."""
    parts, shift = [tie_break or lowest_position()], POSITION_BITS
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
