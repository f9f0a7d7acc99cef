"""Recognises a sample of change events, and finds the table's columns and key in it."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from tallystream.authoring.column import Column
from tallystream.authoring.columns import Profile, profile
from tallystream.authoring.sample import Sample
from tallystream.compiler.change_values import BASE64
from tallystream.compiler.plans import Encoding
from tallystream.formats.avro.changes import row_record
from tallystream.formats.chunks import Record
from tallystream.formats.debezium import events
from tallystream.formats.field_names import is_money, words
from tallystream.formats.guess import parse_object
from tallystream.formats.json_values import to_json
from tallystream.project.model import Field
from tallystream.project.types import MAX_PLACES, Type

_FIRST = 200
"""The messages that decide whether a sample holds change events."""
_PER_MICRO = {"ms": (1000, 1), "us": (1, 1), "ns": (1, 1000)}
_CONNECT_KINDS = {"boolean": "bool", "float": "float", "double": "float", "string": "string"}
_DAYS = re.compile("date|day|on|birthday|dob")


@dataclass(frozen=True)
class Changes:
    profile: Profile
    """The fields of the table's rows, without the envelope."""
    key: list[str]
    key_is_certain: bool
    """Whether the Kafka key has named it."""
    assumed_scale: list[str]
    """The decimals in base64 whose places no schema gives."""
    decimals: str | None


def find_changes(sample: Sample, name: str) -> Changes | None:
    first = [parse_object(record.value) or {} for record in islice(sample.records({}), _FIRST)]
    changes = [message for message in first if events.is_change(message)]
    has_envelope = all({"before", "source"} & events.payload_of(it).keys() for it in changes)
    if not (changes and has_envelope and any(map(events.new_row, changes))):
        return None
    rows = [(record, parse_object(record.value) or {}) for record in sample.records({})]
    rows = [(record, message) for record, message in rows if events.new_row(message)]
    images = [events.new_row(message) or {} for _, message in rows]
    has_schema = bool(sample.avro_schema or rows[-1][1].get("schema"))
    guessed = {} if has_schema else dict(_guess_encodings(images))
    records = []
    for (record, message), image in zip(rows, images, strict=True):
        columns = events.column_schemas(message.get("schema"))
        encodings = guessed | {key: events.encoding_of(it) for key, it in columns.items()}
        row = {key: _plain(value, encodings.get(key)) for key, value in image.items()}
        records.append(Record(record.offset, to_json(row), record.encoding))
    found = profile(Sample(sample.origin, name, lambda _: iter(records)))
    declared = _declared(sample, rows[-1][1])
    found = replace(found, columns=[_typed(column, declared) for column in found.columns])
    named = {column.field.keys(column.name): column.name for column in found.columns}
    key = [named[(part,)] for part in sample.key_fields if (part,) in named]
    is_certain = bool(key) and len(key) == len(sample.key_fields)
    scaled = [named[(key,)] for key, it in guessed.items() if not it.is_time and (key,) in named]
    is_text = not has_schema and any(
        column.kind == "decimal" and any(isinstance(value, str) for value in column.values)
        for column in found.columns
    )
    decimals = "base64" if scaled else "text" if is_text else None
    key = key if is_certain else [_likely_key(found.columns, name)]
    return Changes(found, key, is_certain, scaled, decimals)


def _guess_encodings(rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, Encoding]]:
    """Without a schema, only a column's name tells an amount from text, or a date from a count."""
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row[key] for row in rows if row.get(key) is not None]
        texts = [value for value in values if isinstance(value, str)]
        is_base64 = len(texts) == len(values) and all(re.fullmatch(BASE64, text) for text in texts)
        are_days = values and all(type(value) is int and abs(value) < 60_000 for value in values)
        if is_money(key) and is_base64 and not all(text.isdecimal() for text in texts):
            yield key, Encoding("base64", 2)
        elif are_days and _DAYS.fullmatch((words(key) or [""])[-1]) and max(values) > 1000:
            yield key, Encoding("days")


def _plain(value: Any, encoding: Encoding | None) -> Any:
    with suppress(ValueError, TypeError, ArithmeticError):
        if isinstance(value, dict) and value.keys() == {"scale", "value"}:
            return _plain(value["value"], Encoding("base64", int(value["scale"])))
        if encoding is None:
            return value
        if isinstance(value, list):
            return [_plain(item, encoding) for item in value]
        if encoding.name == "base64" and isinstance(value, str) and 0 <= encoding.scale <= 76:
            digits = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
            return Decimal(f"{digits}E-{encoding.scale}")
        if encoding.name == "days":
            return date(1970, 1, 1) + timedelta(days=value)
        if encoding.is_time:
            times, over = _PER_MICRO[encoding.name]
            return datetime(1970, 1, 1) + timedelta(microseconds=value * times // over)
    return value


def _declared(sample: Sample, message: Mapping[str, Any]) -> dict[str, tuple[Type | None, bool]]:
    """By the schema, each column's type if it is certain, and whether it may be NULL."""
    record = row_record(sample.avro_schema) if sample.avro_schema else None
    columns = events.column_schemas(message.get("schema"))
    for key, node in record.fields.items() if record else ():
        spec = node.branches[0].spec if node.branches else {}
        columns[key] = {
            "type": node.branches[0].kind if node.branches else "",
            "optional": node.nullable,
            "name": events.DECIMAL if spec.get("logicalType") == "decimal" else None,
            "parameters": spec.get("connect.parameters") or {"scale": spec.get("scale", 0)},
        }
        columns[key]["name"] = spec.get("connect.name") or columns[key]["name"]
    return {key: (_type(column), bool(column.get("optional"))) for key, column in columns.items()}


def _type(column: dict[str, Any]) -> Type | None:
    encoding, kind = events.encoding_of(column), str(column.get("type"))
    if kind == "array":
        return None
    if encoding and encoding.name == "base64":
        return Type("decimal", places=min(max(encoding.scale, 0), MAX_PLACES))
    if encoding and encoding.name == "text":
        return Type("decimal", places=MAX_PLACES)
    if encoding or column.get("name") == events.ZONED_TIME:
        return Type("date" if encoding and encoding.name == "days" else "timestamp")
    if kind.startswith("int") or kind == "long":
        return Type("int")
    return Type(_CONNECT_KINDS[kind]) if kind in _CONNECT_KINDS else None


def _typed(column: Column, declared: Mapping[str, tuple[Type | None, bool]]) -> Column:
    keys, field = column.field.keys(column.name), column.field
    if len(keys) != 1 or keys[0] not in declared:
        return column
    kind, optional = declared[keys[0]]
    # Plain numbers and text can hold an epoch time or an amount, which their values tell.
    by_values = field.unit or (kind == Type("string") and column.kind in ("decimal", "uuid"))
    kind = field.type if by_values or kind is None else kind
    kind = replace(kind, optional=optional or None in column.values)
    return Column(column.name, Field(type=kind, unit=field.unit, path=field.path), column.values)


def _likely_key(columns: Sequence[Column], table: str) -> str:
    own = [[*(word.removesuffix("s") for word in words(table)[-1:]), "id"], ["id"]]
    filled = [column for column in columns if column.filled == 1] or columns
    named = [column for wanted in reversed(own) for column in filled if column.words == wanted]
    return (named or [column for column in filled if column.is_label] or filled)[0].name
