"""Parquet values as JSON text, a column at a time, in the forms that a contract reads.

This text also identifies a loaded file. If it changes, rows that were loaded before count again.
"""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import NoReturn
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.formats.parquet.columns import Column

TEXT = pa.large_binary()
_WHOLE_FLOATS = 1e15
"""Below this, a float with no fraction is written as an integer."""


def to_json(array: pa.Array, column: Column) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    return _WRITERS[column.kind](array, column).fill_null(b"null")


def _joined(*parts: pa.Array | bytes) -> pa.Array:
    """Null where any part is."""
    texts = [pa.scalar(part, TEXT) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*texts)


def _plain(array: pa.Array, *_: Column) -> pa.Array:
    return array.cast(pa.large_string()).cast(TEXT)


def _quoted(array: pa.Array, *_: Column) -> pa.Array:
    return _joined(b'"', _plain(array), b'"')


def _rewritten(texts: pa.Array, pattern: str, rewrite: Callable[[bytes], bytes]) -> pa.Array:
    """Calls `rewrite` only for the texts that hold the pattern, which is rare."""
    chosen = pc.match_substring_regex(texts, pattern).fill_null(False)
    if not chosen.true_count:
        return texts
    others = pa.array(map(rewrite, texts.filter(chosen).to_pylist()), TEXT)
    return pc.replace_with_mask(texts, chosen, others)


def _struct(array: pa.Array, column: Column) -> pa.Array:
    parts: list[pa.Array | bytes] = []
    for values, child in zip(array.flatten(), column.children, strict=True):
        key = json.dumps(child.name, ensure_ascii=False)
        parts += [f"{',' if parts else '{'}{key}:".encode(), to_json(values, child)]
    texts = _joined(*parts, b"}") if parts else pa.repeat(pa.scalar(b"{}", TEXT), len(array))
    return pc.if_else(array.is_valid(), texts, None) if array.null_count else texts


def _list(array: pa.Array, column: Column) -> pa.Array:
    return _joined(b"[", _items(array, to_json(array.flatten(), column.children[0])), b"]")


def _map(array: pa.Array, column: Column) -> pa.Array:
    lists = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    keys, values = map(to_json, lists.flatten().flatten(), column.children)
    keys = _rewritten(keys, '^[^"]', lambda key: b'"%s"' % _escaped(key))
    return _joined(b"{", _items(lists, _joined(keys, b":", values)), b"}")


def _items(lists: pa.Array, texts: pa.Array) -> pa.Array:
    """The texts of each list's items, with commas between them."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64)
    grouped = pa.LargeListArray.from_arrays(np.append(0, ends), texts, mask=lists.is_null())
    return pc.binary_join(grouped, pa.scalar(b",", TEXT))


def _string(array: pa.Array, *_: Column) -> pa.Array:
    """Bytes that are not UTF-8 stay as they are, for the contract to reject."""
    return _joined(b'"', _rewritten(array.cast(TEXT), r'["\\\x00-\x1f]', _escaped), b'"')


def _escaped(text: bytes) -> bytes:
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")


def _binary(array: pa.Array, _: Column) -> pa.Array:
    """Older writers give text this type too. As in Avro, other bytes become escapes."""

    def readable(value: bytes) -> bytes:
        return value.decode(errors="backslashreplace").encode()

    return _string(_rewritten(array.cast(TEXT), r"[^\x00-\x7f]", readable))


def _json(array: pa.Array, _: Column) -> pa.Array:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    def checked(text: bytes) -> bytes:
        try:
            json.loads(text.decode(), parse_constant=refuse)
        except (ValueError, RecursionError):
            return b'"%s"' % _escaped(text)
        return text

    return _rewritten(array.cast(TEXT), "^", checked)


def _uuid(array: pa.Array, _: Column) -> pa.Array:
    return _rewritten(array.cast(TEXT), "^", lambda value: f'"{UUID(bytes=value)}"'.encode())


def _int(array: pa.Array, _: Column) -> pa.Array:
    return _plain(array.cast(pa.int64()))


def _float(array: pa.Array, _: Column) -> pa.Array:
    """NaN is how data frames write a missing number, so it is null. An infinity is text."""
    array = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
    is_whole = pc.and_(pc.equal(array, pc.trunc(array)), pc.less(pc.abs(array), _WHOLE_FLOATS))
    whole = _plain(pc.if_else(is_whole, array, None).cast(pa.int64()))
    others = _plain(pc.if_else(pc.or_(is_whole, pc.is_nan(array)), None, array))
    return pc.coalesce(whole, _rewritten(others, "inf", lambda text: b'"%s"' % text))


def _decimal(array: pa.Array, _: Column) -> pa.Array:
    return _rewritten(_plain(array), "E", lambda text: f"{Decimal(text.decode()):f}".encode())


def _timestamp(array: pa.Array, column: Column) -> pa.Array:
    texts = _plain(array.view(pa.timestamp(array.type.unit)))
    texts = pc.replace_substring_regex(texts, r"^([\d-]+) ", r"\1T")
    return _joined(b'"', texts, b'Z"' if column.is_utc else b'"')


_WRITERS: dict[str, Callable[[pa.Array, Column], pa.Array]] = {
    "struct": _struct,
    "list": _list,
    "map": _map,
    "string": _string,
    "binary": _binary,
    "json": _json,
    "uuid": _uuid,
    "int": _int,
    "float": _float,
    "decimal": _decimal,
    "timestamp": _timestamp,
    **dict.fromkeys(("bool", "uint", "null"), _plain),
    **dict.fromkeys(("date", "time"), _quoted),
}
