"""JSON files whose messages are the items of an array inside an object, such as `Records`."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from typing import BinaryIO, NamedTuple

from tallystream.batch.model import JSON
from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import CHUNK_BYTES, TOO_LARGE, Chunk, Record, chunked
from tallystream.formats.field_names import is_moment
from tallystream.formats.guess import parse_object
from tallystream.formats.json.files import Scanner
from tallystream.formats.json.format import JsonFormat
from tallystream.project.model import Csv, Field

MAX_DEPTH = 100
_OBJECTS_SEEN = 5
_ITEMS_SEEN = 20


class WrappedJsonFormat(JsonFormat):
    """For `--records PATH`. The file may hold several objects, each with such an array."""

    def __init__(self, path: str) -> None:
        self._path = path

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
        return chunked(self._records(content, name))

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        return ((item.offset, item.value + b",\n") for item in self._records(content, name))

    def _records(self, content: BinaryIO, name: str) -> Iterator[Record]:
        scanner, number, objects = Scanner(content), 0, 0
        spellings = {self._path, self._path.removeprefix("$").removeprefix(".").removesuffix("[]")}
        arrays: set[str] = set()
        try:
            for step in _walk(scanner):
                if step.kind == "end":
                    objects += 1
                    if not arrays & spellings:
                        raise self._no_array(name, objects, arrays)
                    arrays = set()
                elif step.path in spellings and step.kind in ("array", "null"):
                    arrays.add(step.path)
                    for text in step.items:
                        number += 1
                        yield Record(number, text, JSON, TOO_LARGE if scanner.too_large else None)
                elif step.kind == "array" and len(arrays) < 20:
                    arrays.add(step.path)
            if not objects:
                raise self._no_array(name, 1, arrays)
        except _Broken:
            raise Error(
                f"{name}: the JSON is cut short or broken after item {number} of {self._path}. "
                "Copy the file again, or check its quotes and brackets."
            ) from None

    def _no_array(self, name: str, number: int, arrays: set[str]) -> Error:
        """Lists no other keys of the file, since a key can be private text."""
        near = get_close_matches(self._path, arrays, n=1)
        remedy = f"Did you mean {near[0]!r}?" if near else "Check the path, or leave out --records."
        return Error(f"{name}: object {number} has no array at {self._path!r}. {remedy}")


class _Broken(Exception):
    """The text is not JSON, or ends too soon."""


class _Step(NamedTuple):
    kind: str
    """array, null or other for a key's value; end for the end of an outermost object."""
    path: str = ""
    """The keys that lead to the value, with dots between them."""
    items: Iterator[bytes] = iter(())
    """An array's items. If none is asked for, the walk goes on inside them."""


def _walk(scanner: Scanner) -> Iterator[_Step]:
    """Every key of the file's objects, in bounded memory. Arrays add nothing to a path."""
    opened: list[tuple[bytes, str]] = []

    def items() -> Iterator[bytes]:
        while True:
            text, mark = scanner.next(brackets_end=False)
            if mark not in (b",", b"]"):
                raise _Broken
            if text:
                yield text
            if mark == b"]":
                opened.pop()
                return

    while True:
        text, mark = scanner.next(brackets_end=True)
        inside, path = opened[-1] if opened else (b"", "")
        if (text and not opened) or (not mark and opened) or len(opened) > MAX_DEPTH:
            raise _Broken
        if not mark:
            return
        is_member = bool(text) and inside == b"{"
        key, value = _member(text) if is_member else ("", "")
        path = f"{path}.{key}" if path and is_member else path or key
        if mark in b"[{":
            opened.append((mark, path))
        if is_member and mark == b"[":
            yield _Step("array", path, items())
        elif is_member:
            yield _Step("null" if value == "null" else "other", path)
        if mark in b"]}":
            if inside + mark not in (b"[]", b"{}"):
                raise _Broken
            opened.pop()
            if mark == b"}" and all(bracket == b"[" for bracket, _ in opened):
                yield _Step("end")


def _member(text: bytes) -> tuple[str, str]:
    """A key, and as much of its value as comes before a bracket."""
    member = text.decode(errors="replace")
    try:
        key, end = json.JSONDecoder().raw_decode(member)
    except ValueError:
        raise _Broken from None
    return str(key), member[end:].lstrip(": \t\r\n")


@dataclass
class _Outline:
    """The paths in one of a file's outermost objects."""

    paths: set[str] = field(default_factory=set)
    """Those outside of its arrays."""
    arrays: dict[str, list[dict[str, object]]] = field(default_factory=dict)
    """The first objects of each array that has some."""


def likely_records(content: BinaryIO) -> str | None:
    """With no contract to go by, the path of the array that seems to hold a file's messages.

    An order with its line items is one message: it has a time, and they have none.
    """
    outlines = _outlines(content)
    # Kafka Connect lists the types of a message's values in an array.
    if not outlines or {"schema", "payload"} <= outlines[0].paths:
        return None

    def wraps(outline: _Outline, path: str) -> bool:
        own = {other for other in outline.paths if not f"{path}.".startswith(f"{other}.")}
        if path not in outline.arrays:
            return path in outline.paths
        if not any(map(is_moment, own)):
            return len(outlines) == 1 or not own or _have_times(outline.arrays[path])
        return len(outlines) == 1 and _have_times(outline.arrays[path])

    first = outlines[0].arrays
    paths = [p for p in first if all(wraps(each, p) for each in outlines)]
    return max(paths, key=lambda path: (_have_times(first[path]), len(first[path])), default=None)


def records_with(content: BinaryIO, fields: Mapping[str, Field]) -> str | None:
    """The path of an array whose items have these fields, where the objects around it do not."""
    tops = [
        ({keys[0] for keys in each.all_keys(name)}, each.type.optional)
        for name, each in fields.items()
        if each.keys(name)
    ]

    def found(keys: set[str]) -> int:
        return sum(bool(names & keys) for names, _ in tops)

    def fits(keys: set[str]) -> bool:
        return found(keys) > 0 and all(optional or names & keys for names, optional in tops)

    outlines = _outlines(content)
    if not outlines or any(fits(each.paths) for each in outlines):
        return None
    outside = max(found(each.paths) for each in outlines)
    inside = {path: found(set().union(*items)) for path, items in outlines[0].arrays.items()}
    paths = [p for p in inside if inside[p] > outside and all(p in e.paths for e in outlines)]
    return max(paths, key=inside.__getitem__, default=None)


def _outlines(content: BinaryIO) -> list[_Outline]:
    """Of the first few objects, as far as the file's beginning shows them."""
    content.seek(0)
    scanner, outlines = Scanner(io.BytesIO(content.read(CHUNK_BYTES))), [_Outline()]
    content.seek(0)
    with suppress(_Broken):
        for step in _walk(scanner):
            if step.kind != "end":
                outlines[-1].paths.add(step.path)
                for item in filter(None, map(parse_object, islice(step.items, _ITEMS_SEEN))):
                    outlines[-1].arrays.setdefault(step.path, []).append(item)
                for _ in step.items:
                    pass
            elif len(outlines) < _OBJECTS_SEEN:
                outlines.append(_Outline())
            else:
                break
    return [outline for outline in outlines if outline.paths]


def _have_times(objects: list[dict[str, object]]) -> bool:
    inner = [value for each in objects for value in each.values() if isinstance(value, dict)]
    return any(map(is_moment, set().union(*objects, *inner)))
