"""A contract as SQL: from a message's text to its fields, or to the first fault.

Both selects read staged messages and give the same columns: the envelope, `_fault` (0, or an
index into `faults`, from 1), `_detail`, each kept field, and the state of each route's field.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.change_values import from_encoded, from_integer, remedy
from tallystream.compiler.plans import (
    ARRAY,
    CHANGE_COLUMNS,
    FIELD_INVALID,
    IS_DELETE,
    KEYSET_MISMATCH,
    NOT_AN_OBJECT,
    Contract,
    Fault,
    Slot,
)
from tallystream.compiler.values import as_text, convert, from_text, from_zoned_time, when
from tallystream.project.types import Type

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100
OK, MISSING, REPEATED, INVALID = range(4)
"""The states of a field."""
_NO_VALUE = 4
"""The state under one of a field's names that is INVALID unless another name has a value."""
CARRIED = "_row, _source, _partition, _offset, _sent_at, _arrived_at, _load_id, _key"

_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_REPEATED_KEY = Fault(KEYSET_MISMATCH, "", "a key is repeated")
_EXTRA_KEY = Fault(KEYSET_MISMATCH, "", "a key is not declared")
_HAS_EXTRA = "notEmpty(_extra)"
NAMED = (_REPEATED_KEY, _EXTRA_KEY)
"""The faults whose field is in `_detail`."""


def _broken_by(pattern: str) -> str:
    """Whether an object is not valid JSON, and has this pattern outside its strings."""
    outside = literal(rf'^\s*\{{(?:[^"]|{_STRING})*?(?:{pattern})')
    return f"(NOT _is_object AND match(_body, {outside}))"


_IS_ARRAY = "NOT _is_object AND JSONType(_doc) = 'Array'"
_BODY_FAULTS = {
    "isNull(_value)": Fault(NOT_AN_OBJECT, "", "a tombstone"),
    "empty(_value)": Fault(NOT_AN_OBJECT, "", "an empty message"),
    f"length(_value) > {MAX_BYTES}": Fault(NOT_AN_OBJECT, "", f"larger than {MAX_BYTES:,} bytes"),
    "NOT isValidUTF8(_value)": Fault(NOT_AN_OBJECT, "", "not UTF-8"),
    f"_depth > {MAX_DEPTH}": Fault(NOT_AN_OBJECT, "", f"nested deeper than {MAX_DEPTH}"),
    _broken_by(r"[:,\[]\s*(?:NaN|-?Infinity)\s*[,\]}]"): Fault(
        NOT_AN_OBJECT, "", "not a JSON object: JSON has no NaN or Infinity"
    ),
    _broken_by(r",\s*(?:[\]}]|$)"): Fault(
        NOT_AN_OBJECT, "", "not a JSON object: a comma has no value after it"
    ),
    _IS_ARRAY: Fault(
        NOT_AN_OBJECT, "", "not a JSON object but an array. Read it with `each: $` on the route"
    ),
    "NOT _is_object": Fault(NOT_AN_OBJECT, "", "not a JSON object"),
    "notEmpty(_repeated)": _REPEATED_KEY,
}


@dataclass(frozen=True)
class DecodedValue:
    """A field's value as a typed decoder has read it, before the contract checks it."""

    sql: str
    """NULL where the value is null or absent."""
    type: Type
    """`string` for text in any spelling; an array of such for a typed array."""
    null_state: int = MISSING
    """What NULL means for a required field."""
    quoted: bool = True
    """For a field with an `encoding`, whether the text was a JSON string."""
    printed_times: bool = True
    """False if the decoder has proved that no text is a time in another form than ISO 8601."""
    zoned_times: bool = False
    """True if the decoder has proved that every text matches `values.ZONED_TIME`."""


PRESENT = DecodedValue("''", Type("string"))
"""The value of a field of unchecked JSON that is known to be there, and of the right kind."""


def slot_faults(slots: list[Slot]) -> list[tuple[str, Fault]]:
    """The conditions on some fields' states that reject a message, in order of precedence."""
    found = []
    for slot in slots:
        found += [
            (f"{slot.state} = {MISSING}", Fault(KEYSET_MISMATCH, slot.name, "missing")),
            (f"{slot.state} = {REPEATED}", Fault(KEYSET_MISMATCH, slot.name, "a key is repeated")),
        ]
    for slot in slots:
        field = slot.field
        form = f"{field.type.required}" + (f" in epoch {field.unit}" if field.unit else "")
        reason = f"expected {form}" + (f" that matches {field.pattern}" if field.pattern else "")
        reason += remedy(slot.encoding)
        found.append((f"{slot.state} = {INVALID}", Fault(FIELD_INVALID, slot.name, reason)))
    return found


def faults(contract: Contract) -> list[Fault]:
    return [fault for _, fault in _conditions(contract)]


def first_true(conditions: list[str]) -> str:
    """The number of the first condition that holds, or 0."""
    numbered = enumerate(conditions, 1)
    cases = "".join(f"{test}, {code}, " for code, test in numbered if test != "false")
    return f"toUInt16(multiIf({cases}0))" if cases else "toUInt16(0)"


def typed_select(contract: Contract, rows: str, decoded: Mapping[str, DecodedValue]) -> str:
    """For rows whose keys a decoder has proved right. `decoded` is keyed by slot column."""
    proved = {*_BODY_FAULTS, _HAS_EXTRA}

    def read(slot: Slot, column: str) -> list[str]:
        proved.add(f"{slot.state} = {REPEATED}")
        if not slot.keys:
            return _from_envelope(slot, contract)
        if decoded[column] == PRESENT and slot.binds and not contract.keeps(slot):
            proved.update(test for test, _ in slot_faults([slot]))
            return []
        return _from_decoded(slot, decoded[column], contract)

    fields = _fields(contract, read)
    return _select(contract, fields, _first_fault(contract, proved), "''", rows)


def full_select(contract: Contract, rows: str) -> str:
    """For any bytes at all. This is the definition that faster decoders must agree with."""
    objects = {path: f"_o{index}" for index, path in enumerate(contract.children)}
    parsed = ["JSONExtractKeysAndValuesRaw(_doc) AS _o0"]
    for path, alias in list(objects.items())[1:]:
        parsed.append(f"JSONExtractKeysAndValuesRaw({_token(path, objects)}) AS {alias}")
    in_body = [slot for slot in contract.slots if slot.keys]
    tokens = [f"{_token(slot.keys, objects)} AS {slot.column}_token" for slot in in_body]
    arrays, values = _single_values(in_body, contract)
    kinds = "IN ('Object', 'Array')" if contract.arrays else "= 'Object'"
    shape = [
        f"notEmpty(_o0) OR JSONType(_doc) {kinds} AS _is_object",
        f"{_repeats('_o0')} AS _repeated",
        f"{_extra_keys(contract, objects)} AS _extra",
    ]

    def read(slot: Slot, column: str) -> list[str]:
        if slot.keys:
            return _from_token(slot, column, contract, objects, values.get(column))
        return _from_envelope(slot, contract)

    fields = _fields(contract, read)
    # A field's key can be repeated only inside a nested object. `_repeated` has the others.
    flat = (it for it in contract.slots if len(it.keys) < 2 and not it.field.aliases)
    fault = _first_fault(contract, {f"{slot.state} = {REPEATED}" for slot in flat})
    inner = f"SELECT *, {', '.join([*parsed, *tokens, *shape])} FROM ({_documents(rows)})"
    inner = f"SELECT {', '.join(['*', *arrays])} FROM ({inner})"
    return _select(contract, fields, fault, "arrayConcat(_repeated, _extra)[1]", inner)


def parked_values_json(parked: Contract) -> str:
    """A member of a JSON object that `full_select(parked, ...)` reads back to the same columns."""
    values = []
    for slot in parked.slots:
        kind, value = slot.field.type, "true" if slot.column == "_memo" else slot.column
        spelled = f"arrayMap(x -> {as_text('x', kind.item)}, {value})" if kind.item else None
        text = f"ifNull(toJSONString({spelled or as_text(value, kind)}), 'null')"
        values.append(f"""concat('"{slot.keys[1]}":', {text})""")
    return f"""concat('"{parked.slots[0].keys[0]}":{{', {", ',', ".join(values)}, '}}')"""


def tombstone_key(key: str, paths: Sequence[tuple[str, ...]]) -> str:
    """The text of a key field, from a Kafka key that is that text or JSON such as `{"id":7}`.

    The JSON may be inside Kafka Connect's `schema` and `payload` wrapper.
    """
    if not paths[0]:
        return key
    wrapped, cases = f"JSONHas({key}, 'schema')", []
    for keys in (", ".join(map(literal, path)) for path in paths):
        cases.append(f"JSONHas({key}, {keys}), JSONExtractRaw({key}, {keys})")
        inside = f"{key}, 'payload', {keys}"
        cases.append(f"{wrapped} AND JSONHas({inside}), JSONExtractRaw({inside})")
    token = f"multiIf({', '.join(cases)}, {wrapped}, JSONExtractRaw({key}, 'payload'), '')"
    text = "if(startsWith(token, '\"'), JSONExtractString(token), token)"
    single = f"if(token IN ('', 'null') OR match(token, '^[[{{]'), {key}, {text})"
    return f"arrayMap(token -> {single}, [{token}])[1]"


def _conditions(contract: Contract) -> list[tuple[str, Fault]]:
    slots = [slot for slot in contract.slots if not (slot.route or slot.alias_of)]
    own = slot_faults(slots)
    if contract.changes:
        needed = {slot.name for slot in slots if slot.column in contract.needed_by_deletes}
        own = [(t if f.field in needed else _unless_delete(t), f) for t, f in own]
    keys = [case for case in own if case[1].kind == KEYSET_MISMATCH]
    return [*_BODY_FAULTS.items(), *keys, (_HAS_EXTRA, _EXTRA_KEY), *own[len(keys) :]]


def _first_fault(contract: Contract, impossible: set[str]) -> str:
    """The engine takes longer to plan a test than to run it, so `impossible` ones are left out."""
    left_out = impossible | set(map(_unless_delete, impossible))
    return first_true(["false" if test in left_out else test for test, _ in _conditions(contract)])


def _unless_delete(test: str) -> str:
    return f"{test} AND NOT {IS_DELETE}"


def _fields(contract: Contract, read: Callable[[Slot, str], list[str]]) -> list[str]:
    """The value and the state of every slot. `read` gives them from what a column has decoded."""
    fields = []
    for slot in contract.slots:
        if slot.field.aliases:
            own = replace(slot, column=f"{slot.column}_own", alias_of=slot.column)
            aliases = [other for other in contract.slots if other.alias_of == slot.column]
            fields += [*read(own, slot.column), *_first_with_value(slot, [own, *aliases])]
        else:
            fields += read(slot, slot.column)
    return fields


def _first_with_value(slot: Slot, names: list[Slot]) -> list[str]:
    """A field's value and state, from those under each of its names."""
    kind, values, states = slot.field.type, "", ""
    for each in names:
        read = f"{each.column}_read"
        held = f"isNotNull({read})"
        if kind.item:
            held = f"notEmpty({read})" if kind.optional else "true"
        has_value = f"if({each.state} = {OK}, {held}, {each.state} IN ({REPEATED}, {INVALID}))"
        values += f"{has_value}, {read}, "
        states += f"{has_value}, {each.state}, "
    every = f"[{', '.join(each.state for each in names)}]"
    states += f"has({every}, {_NO_VALUE}), {INVALID}, has({every}, {OK}), {OK}, {MISSING}"
    return [
        f"multiIf({values}{'[]' if kind.item else 'NULL'}) AS {slot.column}_read",
        f"toUInt8(multiIf({states})) AS {slot.state}",
    ]


def _without_value(slot: Slot) -> int:
    """The state for a null that the type refuses, or a parent that is not an object."""
    return _NO_VALUE if slot.alias_of else INVALID


def _select(contract: Contract, fields: list[str], fault: str, detail: str, rows: str) -> str:
    outputs = [CARRIED, f"{fault} AS _fault", f"{detail} AS _detail"]
    outputs += CHANGE_COLUMNS if contract.changes else ()
    if contract.arrays:
        outputs.append(rf"if(match(_body, '^\\s*[[]'), _body, concat('[', _body, ']')) AS {ARRAY}")
    for slot in (slot for slot in contract.slots if not slot.alias_of):
        kind = slot.type
        if contract.keeps(slot):
            value = f"{slot.column}_read"
            value = f"CAST({value}, {literal(sql_type(kind if kind.item else kind.nullable))})"
            if not (kind.optional or kind.item):
                # An erasure reads the fields of rejected messages, so a bad one must be empty.
                value = f"ifNull({value}, defaultValueOfTypeName({literal(sql_type(kind))}))"
            outputs.append(f"{value} AS {slot.column}")
        if slot.route:
            outputs.append(slot.state)
    return f"SELECT {', '.join(outputs)} FROM (SELECT {', '.join(['*', *fields])} FROM ({rows}))"


def fenced_numbers(text: str) -> str:
    """JSON in which every number is a string between two bytes that UTF-8 never holds.

    The parser reads numbers through a double, in which they could lose a digit.
    """
    tokens = literal(rf"({_STRING}|{_NUMBER}\s*:)|({_NUMBER})")
    fenced = rf"replaceRegexpAll({text}, {tokens}, '\\1\xFE\\2\xFD')"
    return (
        rf"""replaceAll(replaceAll(replaceAll({fenced}, '\xFE\xFD', ''), '\xFE', '"\xFF'), """
        r"""'\xFD', '\xFF"')"""
    )


def exact_document(text: str) -> str:
    """JSON that the parser reads without changing a number: fenced, if it could."""
    at_risk = literal(rf'^(?:[^"]|{_STRING})*?(?:\d(?:[.eE]|\d{{18}})|-0)')
    return f"if(match({text}, {at_risk}), {fenced_numbers(text)}, {text})"


def _documents(rows: str) -> str:
    """Adds `_doc`: the text without a byte-order mark, and safe to parse."""
    brackets = rf"extractAll(replaceRegexpAll(_body, {literal(_STRING)}, ''), '[][{{}}]')"
    return rf"""
        SELECT *,
            if(length(_value) <= {MAX_BYTES} AND isValidUTF8(_value), assumeNotNull(_value), '')
                AS _checked,
            if(startsWith(_checked, '\xEF\xBB\xBF'), substring(_checked, 4), _checked) AS _body,
            if(countSubstrings(_body, '{{') + countSubstrings(_body, '[') > {MAX_DEPTH},
                arrayMax(arrayCumSum(arrayMap(b -> if(b IN ('[', '{{'), 1, -1), {brackets}))), 0)
                AS _depth,
            {exact_document("_body")} AS _doc
        FROM ({rows})"""


def _token(path: tuple[str, ...], objects: dict[tuple[str, ...], str]) -> str:
    """The JSON text of the value at a path; empty when it is absent."""
    parent = objects[path[:-1]]
    return f"({parent}.2)[indexOf({parent}.1, {literal(path[-1])})]"


def _repeats(alias: str) -> str:
    keys = f"{alias}.1"
    return f"arrayFilter((key, nth) -> nth > 1, {keys}, arrayEnumerateUniq({keys}))"


def _extra_keys(contract: Contract, objects: dict[tuple[str, ...], str]) -> str:
    """Undeclared keys of the body, and of each object that only the stream's fields describe."""
    if not contract.closed:
        return "emptyArrayString()"
    lists = []
    for path, keys in contract.children.items():
        inside = [slot for slot in contract.slots if slot.keys[: len(path)] == path]
        is_top = not path or (contract.of_elements and len(path) == 1)
        if all(slot.keys != path and (is_top or slot.route is None) for slot in inside) or not path:
            extra = f"arrayFilter(key -> NOT has({literal(keys)}, key), {objects[path]}.1)"
            prefix = literal("".join(f"{key}." for key in path))
            lists.append(f"arrayMap(key -> concat({prefix}, key), {extra})")
    return f"arrayConcat({', '.join(lists)})"


def _single_values(slots: list[Slot], contract: Contract) -> tuple[list[str], dict[str, str]]:
    """Arrays that each read all fields of one type, and each field's element, by its column.

    The SQL that reads a value is long, and the engine then plans it once for the type.
    """
    alike = defaultdict(list)
    for slot in slots:
        if _has_text(slot, contract):
            alike[_read_token("token", "text", slot.field.type, slot, contract)].append(slot.column)
    arrays = []
    values: dict[str, str] = {}
    for index, (read, columns) in enumerate(alike.items()):
        tokens = f"[{', '.join(f'{column}_token' for column in columns)}]"
        texts = f"arrayMap(token -> {_text('token')}, {tokens})"
        arrays.append(f"arrayMap((token, text) -> {read}, {tokens}, {texts}) AS _values{index}")
        values |= {column: f"_values{index}[{nth}]" for nth, column in enumerate(columns, 1)}
    return arrays, values


def _from_token(
    slot: Slot,
    column: str,
    contract: Contract,
    objects: dict[tuple[str, ...], str],
    single_value: str | None,
) -> list[str]:
    token, kind, no_value = f"{column}_token", slot.field.type, _without_value(slot)
    if kind.item:
        items = f"JSONExtractArrayRaw({token})"
        item = _read_token("item", _text("item"), kind.item, slot, contract)
        value = f"arrayMap(item -> {item}, {items})"
    elif single_value:
        value = single_value
    elif kind.kind == "any":
        value = when(f"{token} NOT IN ('', 'null')", "''") if slot.alias_of else "''"
    else:
        value = _read_token(token, "", kind, slot, contract)
    cases = []
    for depth in range(1, len(slot.keys)):
        parent = _token(slot.keys[:depth], objects)
        cases.append(f"notEmpty({_repeats(objects[slot.keys[:depth]])}), {REPEATED}")
        cases.append(f"NOT ({parent} IN ('', 'null') OR startsWith({parent}, '{{')), {no_value}")
    cases.append(f"{token} = '', {OK if kind.optional else MISSING}")
    if value == "''" and slot.type.optional:
        # Nothing reads this field and any value will do. This is quicker to plan than `_field`.
        return [f"'' AS {slot.column}_read", f"{_first_state(cases)} AS {slot.state}"]
    cases.append(f"{token} = 'null', {OK if slot.type.optional else no_value}")
    if kind.item:
        cases.append(f"NOT startsWith({token}, '['), {INVALID}")
    return _field(slot, value, cases)


def _has_text(slot: Slot, contract: Contract) -> bool:
    """Whether a field is a single value that something looks at."""
    kind = slot.field.type.kind
    if kind == "any":
        return contract.keeps(slot) or bool(slot.field.pattern)
    return kind not in ("array", "object")


def without_fences(token: str) -> str:
    """Undoes `fenced_numbers`."""
    return rf"""replaceAll(replaceAll({token}, '"\xFF', ''), '\xFF"', '')"""


def _quoted(token: str) -> str:
    return rf"""(startsWith({token}, '"') AND NOT startsWith({token}, '"\xFF'))"""


def _text(token: str) -> str:
    """A string's content, or any other value as it was written."""
    return f"if({_quoted(token)}, JSONExtractString({token}), {without_fences(token)})"


def _read_token(token: str, text: str, kind: Type, slot: Slot, contract: Contract) -> str:
    if kind.kind in ("array", "object"):
        opening = "[" if kind.kind == "array" else "{"
        return when(f"startsWith({token}, '{opening}')", without_fences(token))
    present = f"{token} NOT IN ('', 'null')"
    if kind.kind == "any":
        return when(present, _read_text(text, kind, slot, contract))
    forms = json_forms(kind, slot, contract)
    tests = {
        "string": _quoted(token),
        "bool": f"{token} IN ('true', 'false')",
        "number": rf"(startsWith({token}, '\"\xFF') OR match({token}, '^[-0-9]'))",
    }
    value = when(" OR ".join(tests[form] for form in forms), _read_text(text, kind, slot, contract))
    if slot.encoding:
        return from_encoded(slot.encoding, text, _quoted(token), kind, contract.timezone, value)
    return value


def json_forms(kind: Type, slot: Slot, contract: Contract) -> tuple[str, ...]:
    """The JSON types that may spell a single value of a field."""
    if contract.coerce or kind.kind == "any":
        return ("string", "number", "bool")
    if slot.encoding:
        return ("string", "number")
    if kind.kind == "decimal":
        return ("string",) if slot.field.pattern else ("string", "number")
    if kind.kind in ("int", "uint", "float") or slot.field.unit:
        return ("number",)
    return ("bool",) if kind.kind == "bool" else ("string",)


def _read_text(
    text: str, kind: Type, slot: Slot, contract: Contract, printed_times: bool = True
) -> str:
    field = slot.field
    coerce = contract.coerce or not slot.keys
    value = from_text(
        text, kind, contract.timezone, unit=field.unit, coerce=coerce, printed_times=printed_times
    )
    return when(f"match({text}, {literal(field.pattern)})", value) if field.pattern else value


def _from_envelope(slot: Slot, contract: Contract) -> list[str]:
    """A header or the key. Of a repeated header the last one counts, as Kafka's clients have it."""
    given = "_key"
    if slot.field.header:
        given = f"arrayLast(h -> h.name = {literal(slot.field.header)}, _headers).value"
    text = f"assumeNotNull({given})"
    value = when(f"isValidUTF8({given})", _read_text(text, slot.field.type, slot, contract))
    return _field(slot, value, [f"isNull({given}), {OK if slot.field.type.optional else MISSING}"])


def _from_decoded(slot: Slot, decoded: DecodedValue, contract: Contract) -> list[str]:
    kind = slot.field.type

    def read(value: str, source: Type, wanted: Type) -> str:
        if decoded.zoned_times:
            return from_zoned_time(value)
        if slot.encoding and source.kind == "int":
            return from_integer(slot.encoding, value, wanted, contract.timezone)
        if slot.encoding:
            quoted, plain = (
                literal(decoded.quoted),
                _read_text(value, wanted, slot, contract, decoded.printed_times),
            )
            return from_encoded(slot.encoding, value, quoted, wanted, contract.timezone, plain)
        if source.kind == "string":
            return _read_text(value, wanted, slot, contract, decoded.printed_times)
        if slot.field.pattern:
            return _read_text(as_text(value, source), wanted, slot, contract)
        return convert(value, source, wanted, contract.timezone, unit=slot.field.unit)

    if kind.item and decoded.type.item:
        item = read("item", decoded.type.item, kind.item)
        return _field(slot, f"arrayMap(item -> {item}, {decoded.sql})", [])
    value = read(f"assumeNotNull({decoded.sql})", decoded.type, kind)
    if kind.optional:
        value = when(f"isNotNull({decoded.sql})", value)
    null_state = _without_value(slot) if decoded.null_state == INVALID else decoded.null_state
    return _field(slot, value, [f"isNull({decoded.sql}), {OK if kind.optional else null_state}"])


def _field(slot: Slot, value: str, cases: list[str]) -> list[str]:
    """The value and the state. `value`, or one of its items, is NULL where it is invalid."""
    read = f"{slot.column}_read"
    if slot.field.type.item:
        items = f"{slot.column}_items"
        columns = [f"{value} AS {items}", f"arrayMap(x -> assumeNotNull(x), {items}) AS {read}"]
        invalid = f"arrayExists(x -> isNull(x), {items})"
    else:
        columns, invalid = [f"{value} AS {read}"], f"isNull({read})"
    return [*columns, f"{_first_state([*cases, f'{invalid}, {INVALID}'])} AS {slot.state}"]


def _first_state(cases: list[str]) -> str:
    return f"toUInt8(multiIf({', '.join(cases)}, {OK}))"
