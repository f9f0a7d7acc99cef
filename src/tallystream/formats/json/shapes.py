"""The fast SQL for a JSON contract, for messages of a known shape.

From a sample we learn how a producer writes each field, and make of it a pattern that matches only
messages with each field in a form that the engine's typed parser reads without change. There are
two such patterns. One holds the keys in the sample's order, which also proves that the text is JSON
with no repeated or missing key. The other takes them in any order, and the parser proves the rest
at some more cost. Other messages take `contract.full_select`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import literal, name
from tallystream.compiler.contract import (
    MAX_BYTES,
    MAX_DEPTH,
    PRESENT,
    DecodedValue,
    json_forms,
    typed_select,
)
from tallystream.compiler.plans import Contract, Slot
from tallystream.compiler.printed_times import PLAIN_TIME, is_printed_time
from tallystream.compiler.values import ZONED_TIME
from tallystream.formats.json import patterns
from tallystream.formats.json.patterns import TOKENS, any_value, either, list_of
from tallystream.project.types import Type

MAX_KEYS = 300
"""In one object, for the pattern that holds them in order."""
MAX_KEY_LENGTH = 100
MAX_NESTING = 3
"""Of values that the contract does not look into."""
MAX_PATTERN = 400_000
"""Characters. The engine cannot compile a pattern of twice that."""

Path = tuple[str, ...]
_is_plain_time = re.compile(PLAIN_TIME, re.ASCII).fullmatch
_is_zoned_time = re.compile(ZONED_TIME, re.ASCII).fullmatch
_VERBATIM = ("string", "bool", "null", "integer", "fraction")
_SIMPLE_KEY = frozenset(map(chr, range(32, 0x250))) - set('"\\`')


@dataclass
class Shape:
    """What the sample holds at one path."""

    keys: dict[str, "Shape"] = field(default_factory=dict)
    types: set[type] = field(default_factory=set)
    nesting: int = 0
    printed_times: bool = False
    only_zoned_times: bool = True

    def learn(self, value: Any, path: Path, contract: Contract) -> None:
        self.types.add(type(value))
        self.nesting = max(self.nesting, _nesting(value))
        items = value if isinstance(value, list) else [value]
        texts = [item for item in items if isinstance(item, str)]
        self.only_zoned_times &= all(map(_is_zoned_time, texts))
        self.printed_times |= any(not _is_plain_time(it) and is_printed_time(it) for it in texts)
        if isinstance(value, list):
            self.types.update(map(type, value))
        if not isinstance(value, dict) or path not in contract.children:
            return
        previous, declared = None, set(contract.children[path])
        for key, item in value.items():
            has_room = len(self.keys) < MAX_KEYS
            if key not in self.keys and (has_room or key in declared) and _is_simple(key):
                order = list(self.keys.items())
                place = 0 if previous is None else list(self.keys).index(previous) + 1
                self.keys = dict([*order[:place], (key, Shape()), *order[place:]])
            if key in self.keys:
                self.keys[key].learn(item, (*path, key), contract)
                previous = key


def learn_shape(contract: Contract, sample: Iterable[bytes], known: Shape | None = None) -> Shape:
    shape = known or Shape()
    for text in sample:
        try:
            shape.learn(json.loads(text), (), contract)
        except (ValueError, RecursionError):
            continue
    return shape


def fast_select(
    contract: Contract, shape: Shape, rows: str, *, any_order: bool = False
) -> str | None:
    """Decodes the rows that have the shape. None if no valid message can, or it is too large."""
    builder = (_AnyOrderBuilder if any_order else _Builder)(contract)
    found = builder.object(shape, (), "_parsed")
    if found is None or contract.arrays or len(found[0]) > MAX_PATTERN:
        return None
    pattern, parsed_type = found
    whole = literal(rf"^{pattern}[ \r\n]*$")
    proofs = [f"length(_body) <= {MAX_BYTES}", "isValidUTF8(_body)", f"match(_body, {whole})"]
    parsed = f"JSONExtract(_body, {literal(parsed_type)})" if parsed_type else "0"
    inner = f"""SELECT *, assumeNotNull(_value) AS _body, {parsed} AS _parsed FROM ({rows})
        WHERE {every("isNotNull(_value)", *proofs, *builder.key_checks)}"""
    absent = DecodedValue("CAST(NULL, 'Nullable(String)')", Type("string"), printed_times=False)
    decoded = {slot.column: builder.decoded.get(slot.column, absent) for slot in contract.slots}
    for slot in contract.slots:
        if slot.field.type.item and slot.column not in builder.decoded:
            decoded[slot.column] = DecodedValue(
                "emptyArrayString()", Type("array", item=absent.type)
            )
    return typed_select(contract, inner, decoded)


def _is_simple(key: str) -> bool:
    """Whether the key can name an element of a tuple. The engine reserves `null`."""
    return key != "null" and _SIMPLE_KEY.issuperset(key)


def _nesting(value: Any, room: int = MAX_NESTING) -> int:
    if not room or not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return 1 + max((_nesting(item, room - 1) for item in items), default=0)


class _Builder:
    """For keys in the order of the sample."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.decoded: dict[str, DecodedValue] = {}
        """By a slot's column, how to read its value from the parsed message."""
        self.key_checks: list[str] = []
        """Conditions on a message's keys that the pattern does not prove."""
        self._slots: dict[Path, list[Slot]] = defaultdict(list)
        for slot in contract.slots:
            for depth in range(len(slot.keys) + 1):
                self._slots[slot.keys[:depth]].append(slot)

    def object(self, shape: Shape, path: Path, parsed: str) -> tuple[str, str] | None:
        """The pattern of an object with declared keys, and the tuple type that reads it."""
        declared = self.contract.children[path]
        keys = {k: s for k, s in shape.keys.items() if k in declared or not self.contract.closed}
        found = self._members(keys, path, parsed) if len(keys) <= MAX_KEYS else None
        if found is None:
            return None
        always = self._always(path)
        pattern = patterns.in_order(
            [(f'"{patterns.escaped(k)}": ?{value}', k in always) for k, value in found[0].items()]
        )
        return (rf"\{{{pattern}\}}", found[1]) if len(pattern) <= MAX_PATTERN else None

    def _members(
        self, keys: dict[str, Shape], path: Path, parsed: str
    ) -> tuple[dict[str, str], str] | None:
        """The pattern of each key's value, and the tuple type that reads them."""
        if not keys.keys() >= set(self._always(path)):
            return None
        values, elements = {}, []
        for key, seen in keys.items():
            found = self._value(seen, (*path, key), f"tupleElement({parsed}, {literal(key)})")
            if found is None:
                return None
            values[key] = found[0]
            if found[1]:
                elements.append(f"{name(key)} {found[1]}")
        return values, f"Tuple({', '.join(elements)})" if elements else ""

    def _always(self, path: Path) -> list[str]:
        """The keys that an object must have."""
        places = ((*path, key) for key in self.contract.children[path])
        return [it[-1] for it in places if self._required(it) or self._typed_array(it)]

    def _required(self, path: Path) -> bool:
        return any(not s.field.type.optional and s.binds for s in self._slots[path])

    def _typed_array(self, path: Path) -> bool:
        """The typed parser cannot tell an absent array from an empty one."""
        return any(s.field.type.item and not s.field.type.optional for s in self._slots[path])

    def _value(self, seen: Shape, path: Path, parsed: str) -> tuple[str, str] | None:
        slots = [slot for slot in self._slots[path] if slot.keys == path]
        kinds = {slot.field.type.kind for slot in slots}
        if path in self.contract.children:
            if any(self.contract.keeps(slot) for slot in slots) or kinds - {"object", "any"}:
                return None
            found = self.object(seen, path, parsed)
            keys = ", ".join(map(literal, path))
            present = f"if(JSONHas(_body, {keys}), '', NULL)"
            self._set_decoded(
                slots, PRESENT if self._required(path) else DecodedValue(present, Type("string"))
            )
        elif not slots:
            return any_value(("string", "bool", "null", "number"), seen.nesting), ""
        elif len({(slot.field.type.required, slot.field.pattern) for slot in slots}) > 1:
            found = self._single(slots, ("string", "bool", "integer"), Type("string"), parsed)
            if kinds & {"array", "object"} or any(slot.encoding for slot in slots):
                return None
        else:
            found = self._field(slots, seen, parsed)
        # A null is left to the full contract unless every field allows it.
        nullable = (
            not self._typed_array(path)
            and all(slot.field.type.optional for slot in slots)
            and not self._required(path)
        )
        return found and (either([found[0], "null"]) if nullable else found[0], found[1])

    def _field(self, slots: list[Slot], seen: Shape, parsed: str) -> tuple[str, str]:
        slot, kind = slots[0], slots[0].field.type
        if kind.item:
            item, element = self._typed(slots, kind.item, seen, parsed)
            single = self.decoded[slot.column]
            self._set_decoded(slots, replace(single, type=Type("array", item=single.type)))
            return rf"\[{list_of(item)}\]", f"Array({element[len('Nullable(') : -1]})"
        if kind.kind not in ("array", "object", "any"):
            return self._typed(slots, kind, seen, parsed)
        read = any(self.contract.keeps(s) or s.field.pattern for s in slots)
        tokens = _VERBATIM if read else ("string", "bool", "null", "number")
        if kind.kind == "any":
            scalars = [TOKENS[token] for token in tokens if token != "null"]
            nested = [any_value(tokens, seen.nesting, only) for only in ("array", "object")]
            pattern = either(scalars + (nested if seen.nesting else []))
        else:
            pattern = any_value(tokens, seen.nesting, kind.kind)
        if not read and self._required(slot.keys):
            self._set_decoded(slots, PRESENT)
            return either([pattern, "null"]) if kind.kind == "any" else pattern, ""
        self._set_decoded(slots, DecodedValue(parsed, Type("string")))
        return pattern, "Nullable(String)"

    def _typed(self, slots: list[Slot], kind: Type, seen: Shape, parsed: str) -> tuple[str, str]:
        """A single value that all of `slots` read as this type."""
        is_time = kind.kind == "timestamp"
        special = any(it.encoding or it.field.unit or it.field.pattern for it in slots)
        if is_time and seen.only_zoned_times and str in seen.types and not special:
            self._set_decoded(slots, DecodedValue(parsed, Type("string"), zoned_times=True))
            return TOKENS["zoned time"], "Nullable(String)"
        tokens, source = self._forms(kind, slots[0], seen)
        return self._single(slots, tokens, source, parsed, is_time and not seen.printed_times)

    def _forms(self, kind: Type, slot: Slot, seen: Shape) -> tuple[tuple[str, ...], Type]:
        """The tokens to admit for a single value, and the type to parse them as."""
        if slot.encoding:
            # A string and a number with the same digits mean different things, so only one passes.
            if str in seen.types:
                return ("string",), Type("string")
            if slot.encoding.is_time and slot.encoding.name != "ns":
                return ("integer",), Type("int")
            return ("integer", "unsigned", "padded"), Type("string")
        if not slot.field.pattern and str not in seen.types and slot.field.unit != "ns":
            if (kind.kind == "int" or slot.field.unit) and float not in seen.types:
                return ("integer",), Type("int")
            if kind.kind == "float":
                return ("number",), Type("float")
        by_value = not slot.field.pattern and (
            kind.kind in ("decimal", "float")
            or (self.contract.coerce and kind.kind in ("int", "uint"))
        )
        fraction = "padded" if by_value else "fraction"
        return ("string", "bool", "integer", "unsigned", fraction), Type("string")

    def _single(
        self,
        slots: list[Slot],
        tokens: tuple[str, ...],
        source: Type,
        parsed: str,
        plain_times: bool = False,
    ) -> tuple[str, str]:
        for slot in slots:
            forms = json_forms(slot.field.type.item or slot.field.type, slot, self.contract)
            tokens = tuple(
                t for t in tokens if (t if t in ("string", "bool") else "number") in forms
            )
        self._set_decoded(
            slots,
            DecodedValue(parsed, source, quoted="string" in tokens, printed_times=not plain_times),
        )
        tokens = tuple("plain time" if plain_times and t == "string" else t for t in tokens)
        element = {"int": "Int64", "float": "Float64"}.get(source.kind, "String")
        return either(
            [TOKENS[t] for t in tokens] or [r"[^\x00-\x{10ffff}]"]
        ), f"Nullable({element})"

    def _set_decoded(self, slots: list[Slot], value: DecodedValue) -> None:
        self.decoded.update({slot.column: value for slot in slots})


class _AnyOrderBuilder(_Builder):
    """For declared keys in any order, among any others that the contract allows."""

    def object(self, shape: Shape, path: Path, parsed: str) -> tuple[str, str] | None:
        declared = self.contract.children[path]
        too_deep = len(path) + patterns.UNREAD_NESTING >= MAX_DEPTH
        if too_deep or not declared or max(map(len, declared)) > MAX_KEY_LENGTH:
            return None
        keys = {key: shape.keys.get(key, Shape()) for key in declared if _is_simple(key)}
        if (found := self._members(keys, path, parsed)) is None:
            return None
        given = f"JSONExtractKeys({', '.join(['_body', *map(literal, path)])})"
        self.key_checks.append(f"arrayUniq({given}) = length({given})")
        if always := self._always(path):
            self.key_checks.append(f"hasAll({given}, {literal(always)})")
        elif not path:
            # Text that the parser refuses has no keys.
            self.key_checks.append(f"notEmpty({given})")
        pattern = patterns.in_any_order(found[0], None if self.contract.closed else declared)
        return rf"\{{{pattern}\}}", found[1]
