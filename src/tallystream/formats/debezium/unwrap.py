"""Takes the row out of each staged change event, in the engine."""

from dataclasses import dataclass, field, replace
from hashlib import md5
from uuid import UUID

import numpy as np

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.compiler.contract import CARRIED, MAX_BYTES, fenced_numbers, without_fences
from tallystream.compiler.plans import (
    FIELD_INVALID,
    IS_DELETE,
    KEYSET_MISMATCH,
    LOG_POSITION,
    NOT_AN_OBJECT,
    REPLACES,
    RULE_FAILED,
    Contract,
    Encoding,
    Fault,
    Slot,
)
from tallystream.formats.debezium.events import ROW_OPERATIONS, column_schemas, encoding_of
from tallystream.formats.guess import parse_object
from tallystream.project.types import NUMBERS

Encodings = tuple[Encoding | None, ...]
"""One for each field of a contract."""
CHANGES = "changes"
"""The table of unwrapped events. It is laid out as a staged batch, with the row as `_value`."""

_PLACEHOLDER = "__debezium_unavailable_value"
_PLACEHOLDERS = [
    _PLACEHOLDER,
    # As Debezium writes it in a column of bytes, an array of numbers and an array of UUIDs.
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    ",".join(map(str, _PLACEHOLDER.encode())),
    str(UUID(bytes=md5(_PLACEHOLDER.encode(), usedforsecurity=False).digest(), version=3)),
]
_LONG_FRACTION = "|".join([*(rf"\d{{{n}}}\.\d{{{16 - n}}}" for n in range(1, 16)), r"\d{16}[.eE]"])
"""A number that would lose a digit in a double, through which the parser reads it."""
_SOURCE = "lsn UInt64, file String, pos UInt64, row UInt64, scn UInt64, commit_lsn Nullable(String)"
_EVENT = f"op String, before String, after String, source Tuple({_SOURCE})"

_ROW, _NO_ROW = range(2)
_FAULTS = {
    f"length(_text) > {MAX_BYTES}": Fault(NOT_AN_OBJECT, "", f"larger than {MAX_BYTES:,} bytes"),
    "NOT isValidUTF8(_text)": Fault(NOT_AN_OBJECT, "", "not UTF-8"),
    "JSONType(_doc) != 'Object'": Fault(NOT_AN_OBJECT, "", "not a JSON object"),
    "_op = 't'": Fault(
        RULE_FAILED,
        "op",
        "a truncate, which names no rows. Remove them with DELETE, and set the connector's "
        "`skipped.operations` to `t`",
    ),
    "_op = 'd' AND NOT _has_row": Fault(
        KEYSET_MISMATCH,
        "before",
        "a delete without its key. Give the table a primary key, or REPLICA IDENTITY FULL",
    ),
    "NOT _has_row": Fault(
        KEYSET_MISMATCH,
        "",
        "not a change event with `op` and `after`. If the connector flattens its events, remove "
        "`envelope` from the stream",
    ),
    "true": Fault(
        FIELD_INVALID,
        "",
        "the database left this unchanged value out. Set REPLICA IDENTITY FULL on the table",
    ),
}
"""Why an event gives no row. The first that holds counts."""


@dataclass
class Unwrapped:
    groups: dict[Encodings, list[np.ndarray]] = field(default_factory=dict)
    """The events that hold a row, by the encodings that their schema gives the fields."""
    faults: dict[int, Fault] = field(default_factory=dict)


def unwrap(engine: Engine, contract: Contract, rows: str) -> Unwrapped:
    """Fills CHANGES from a select of staged messages. Tombstones and heartbeats are left out."""
    engine.keep(CHANGES, unwrapping_select(contract, rows))
    found = engine.query(f"""
        SELECT _state, _left_out, _schema, groupArray(_row) AS rows FROM {CHANGES}
        WHERE _state != {_NO_ROW} GROUP BY ALL""")
    unwrapped, faults = Unwrapped(), list(_FAULTS.values())
    for index in range(len(found)):
        state, column, schema = (found[c][index].as_py() for c in found.column_names[:3])
        numbers = found["rows"][index].values.to_numpy()
        if state == _ROW:
            unwrapped.groups.setdefault(_encodings(contract, schema), []).append(numbers)
        else:
            fault = faults[state - _NO_ROW - 1]
            fault = replace(fault, field=column) if column else fault
            unwrapped.faults |= dict.fromkeys(numbers.tolist(), fault)
    return unwrapped


def unwrapping_select(contract: Contract, rows: str) -> str:
    parsed = literal(f"Tuple({_EVENT}, schema String, payload Tuple({_EVENT}))")
    events = rf"""
        SELECT {CARRIED}, _headers, isNull(_value) AS _is_tombstone, ifNull(_value, '') AS _text,
            if(length(_text) <= {MAX_BYTES} AND isValidUTF8(_text), _text, '') AS _checked,
            if(startsWith(_checked, '\xEF\xBB\xBF'), substring(_checked, 4), _checked) AS _body,
            match(_body, {literal(_LONG_FRACTION)}) AS _is_fenced,
            if(_is_fenced, {fenced_numbers("_body")}, _body) AS _doc,
            JSONExtract(_doc, {parsed}) AS _parsed,
            empty(_parsed.1) AS _is_wrapped,
            {_either("op")} AS _op,
            if(_op = 'd', {_either("before")}, {_either("after")}) AS _image,
            _op IN {one_of(ROW_OPERATIONS)} AND startsWith(_image, '{{') AS _has_row
        FROM ({rows})"""
    faults = "".join(f"{test}, {n}, " for n, test in enumerate(_FAULTS, _NO_ROW + 1))
    source = f"""if(_is_fenced, JSONExtract(_body, {parsed}), _parsed)"""
    return f"""
        SELECT {CARRIED}, _headers,
            toNullable(if(_is_fenced, {without_fences("_image")}, _image)) AS _value,
            CAST(_op = 'd', 'Bool') AS {IS_DELETE},
            CAST(_op IN ('u', 'r'), 'Bool') AS {REPLACES},
            {_log_position(source)} AS {LOG_POSITION},
            toLowCardinality(if(_has_row, tupleElement(_parsed, 'schema'), '')) AS _schema,
            {_left_out(contract)} AS _left_out,
            toUInt8(multiIf(_has_row AND empty(_left_out), {_ROW}, {_is_no_row()}, {_NO_ROW},
                {faults}0)) AS _state
        FROM ({events})"""


def _either(key: str, parsed: str = "_parsed") -> str:
    """A member of the event, with or without the wrapper."""
    wrapped = f"tupleElement(tupleElement({parsed}, 'payload'), '{key}')"
    return f"if(_is_wrapped, {wrapped}, tupleElement({parsed}, '{key}'))"


def _log_position(parsed: str) -> str:
    """A number that grows along the database's log, or 0. Changes that share it go by offset."""
    lsn, file, pos, row, scn, commit = (
        f"tupleElement({_either('source', parsed)}, {index})" for index in range(1, 7)
    )
    # MySQL and MariaDB: 20 bits of the file's number, 32 of the position and 12 of the row.
    binlog = (
        f"bitShiftLeft(toUInt64OrZero(extract({file}, '[0-9]+$')), 44)"
        f" + bitShiftLeft(least({pos}, {2**32 - 1}), 12) + least({row}, {2**12 - 1})"
    )
    # SQL Server: the log file and the block of the commit, as in 00000027:00000758:0005.
    blocks = f"replaceAll(extract(ifNull({commit}, ''), '^[0-9a-f]{{8}}:[0-9a-f]{{8}}'), ':', '')"
    return f"""toUInt64(multiIf({lsn} != 0, {lsn}, notEmpty({file}), {binlog}, {scn} != 0, {scn},
        reinterpretAsUInt64(reverse(unhex({blocks})))))"""


def _left_out(contract: Contract) -> str:
    """The first declared field that holds a placeholder in place of its value, if any."""
    columns = {slot.keys[0]: slot.name for slot in reversed(contract.slots) if slot.keys}
    marks, keys = literal(_PLACEHOLDERS), literal(list(columns)[::-1])
    holds = f"multiSearchAny({without_fences('JSONExtractRaw(_image, key)')}, {marks})"
    first = f"{literal(list(columns.values())[::-1])}[arrayFirstIndex(key -> {holds}, {keys})]"
    may = f"_has_row AND _op != 'd' AND (_is_fenced OR multiSearchAny(_image, {marks}))"
    return f"if({may}, {first}, '')" if columns else "''"


def _is_no_row() -> str:
    """A tombstone, a heartbeat, a logical message, or news of a transaction or a schema."""
    keys = "if(JSONHas(_doc, 'payload'), JSONExtractKeys(_doc, 'payload'), JSONExtractKeys(_doc))"
    is_null = "_doc = 'null' OR JSONExtractRaw(_doc, 'payload') = 'null'"
    others = (
        f"{keys} = ['ts_ms'] OR hasAll({keys}, ['status', 'id', 'data_collections'])"
        f" OR hasAll({keys}, ['source', 'ddl'])"
    )
    return f"_is_tombstone OR _op = 'm' OR (empty(_op) AND ({is_null} OR {others}))"


def _encodings(contract: Contract, schema: str | bytes) -> Encodings:
    """What the wrapper's schema says of a column goes before what its field's type implies."""
    columns = column_schemas(parse_object(schema.encode() if isinstance(schema, str) else schema))

    def of(slot: Slot) -> Encoding | None:
        if len(slot.keys) != 1 or slot.keys[0] not in columns:
            return slot.encoding
        given, kind = encoding_of(columns[slot.keys[0]]), slot.field.type.item or slot.field.type
        if given and given.is_time:
            return given if kind.kind in ("date", "timestamp") else None
        return given if kind.kind in NUMBERS else slot.encoding

    return tuple(map(of, contract.slots))
