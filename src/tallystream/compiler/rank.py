"""A row's version and its tie-break, packed into the number that ReplacingMergeTree compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from tallystream.clickhouse.quoting import literal, name, one_of
from tallystream.compiler.plans import IS_DELETE, LOG_POSITION
from tallystream.compiler.values import FIRST_DAY, FIRST_MICRO
from tallystream.project.types import Type

POSITION_BITS = 96
VERSION_BITS = 256 - POSITION_BITS
LIVE_SOURCES = ("topic", "http")
"""The kinds of source that beat a file in a dimension. Posted events are ranked as a topic is."""
_PLACE_BITS = 64
_TOPICS_FROM = 2**31
_PLACE = "bitShiftLeft(toUInt64(_partition), 48) + toUInt64(_offset)"
_BITS = {"bool": 1, "date": 18, "timestamp": 54, "int": 64, "uint": 64, "float": 64, "decimal": 128}


def version_bits(kind: Type) -> int | None:
    """The bits that a type takes in a version; None for one that has no order of its own."""
    return _BITS[kind.kind] + kind.optional if kind.kind in _BITS else None


def deletes_first(rows: str | None = None, deletes: str = "_deleted") -> str:
    """The tie-break of a fact with deletes: a delete beats every row of its version."""
    return f"if({deletes}, toUInt256('{2**POSITION_BITS - 1}'), {rows or lowest_position()})"


def whole_messages(elements: str) -> str:
    """The tie-break of a fact whose keys show all the rows of one message.

    A version with no elements ties as any other does. Every rank is odd, which leaves the number
    below it for the rows that it supersedes.
    """
    place = "bitNot(bitShiftLeft(toUInt64(_partition), 49) + toUInt64(_offset) * 2 + 2)"
    rows = _packed("bitNot(toUInt32(bitShiftRight(_source, 31)))", place)
    return deletes_first(rows, f"_deleted AND {elements} > 0")


def change_order(version: Sequence[str]) -> dict[str, Type]:
    """The columns that a change event's row stores, and that rank it before its `version` does.

    A `d` may have no version, so where positions are equal or unknown it beats every version.
    """
    flag = {IS_DELETE: Type("bool", optional=True)} if version else {}
    return {LOG_POSITION: Type("uint", optional=True), **flag}


def later_change(log_position: str, others: str) -> str:
    """The tie-break of a fact that change events feed: the later offset wins.

    One update can leave a route and enter another, so a row beats a delete of its own message.
    `others` is the tie-break of the rows that are not from change events.
    """
    place = "bitShiftLeft(toUInt64(_partition), 49) + toUInt64(_offset) * 2 + (NOT _deleted)"
    later = _packed("toUInt32(bitShiftRight(_source, 31))", place)
    return f"if(isNull({log_position}), {others}, {later})"


def lowest_position() -> str:
    """A fact's tie-break: 32 bits of the source, 16 of the partition and 48 of the offset."""
    return _packed("bitNot(toUInt32(bitShiftRight(_source, 31)))", f"bitNot({_PLACE})")


@dataclass(frozen=True)
class SourceOrder:
    """A dimension's tie-break: a topic beats a file, then the later source, then the later place.

    Files and topics are numbered apart, so that a new source changes no other's number.
    """

    files: list[int]
    topics: list[int]

    @classmethod
    def of(cls, sources: Mapping[int, Mapping[str, object]]) -> Self:
        """From a stream's sources, oldest first."""
        topics = [source for source, row in sources.items() if row["kind"] in LIVE_SOURCES]
        return cls([source for source in sources if source not in topics], topics)

    def number(self, source: str = "_source") -> str:
        topic, file = (
            f"indexOf({literal([0, *sources])}, {source})" for sources in (self.topics, self.files)
        )
        return f"toUInt32(if({topic} > 1, {_TOPICS_FROM} + {topic}, {file}))"

    def tie_break(self) -> str:
        return _packed(self.number(), _PLACE)

    def precedes(self, first: str, second: str) -> str:
        """Whether one table's message comes before another's. Two partitions have no order."""
        numbers = " < ".join(self.number(f"{table}._source") for table in (first, second))
        same = " AND ".join(f"{first}.{c} = {second}.{c}" for c in ("_source", "_partition"))
        return f"({numbers} OR ({same} AND {first}._offset < {second}._offset))"

    def deletion(self, tombstone: str, row: str) -> str:
        """A rank just above that of a row, given as text, unless the row follows the tombstone."""
        found = f"toUInt256OrZero(ifNull({row}._rank_text, ''))"
        above = f"greatest({found} + 1, {with_version_of(found, f'{tombstone}._rank')})"
        itself = " AND ".join(
            f"{row}.{c} = {tombstone}.{c}" for c in ("_source", "_partition", "_offset")
        )
        stays = f"ifNull({found} = 0 OR {self.precedes(tombstone, row)} OR ({itself}), true)"
        return f"if({stays}, {tombstone}._rank, {above})"

    def is_outdated(self) -> str:
        """A topic's row from the first release, which numbered topics right after the files."""
        number = f"toUInt32(bitShiftRight(_rank, {_PLACE_BITS}))"
        return f"(_source IN {one_of(self.topics)} AND {number} < {_TOPICS_FROM})"

    def updated_rank(self) -> str:
        """A stored row's rank under today's numbers."""
        # A tombstone that deleted a row of a later partition has that row's place.
        displaced = "bitShiftRight(toUInt64(_rank), 48) > _partition"
        tie_break = _packed(self.number(), f"if({displaced}, toUInt64(_rank), {_PLACE})")
        return f"if({self.is_outdated()}, {with_version_of('_rank', tie_break)}, _rank)"


def with_version_of(ranked: str, tie_break: str) -> str:
    """The version of one rank, with the tie-break of another."""
    version = f"bitShiftLeft(bitShiftRight({ranked}, {POSITION_BITS}), {POSITION_BITS})"
    return f"({version} + bitAnd({tie_break}, toUInt256('{2**POSITION_BITS - 1}')))"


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
            value = f"toInt32({value}) + {-FIRST_DAY}"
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
