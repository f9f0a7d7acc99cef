"""The JSON format: JSON Lines, one array, or objects that follow one another."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NoReturn

from tallystream.batch.model import JSON
from tallystream.errors import Error
from tallystream.formats.base import FileOptions, Format, StreamContract, read_head, suffix_of
from tallystream.formats.chunks import Chunk, chunked
from tallystream.formats.json.files import read_items, read_lines, whole_lines
from tallystream.project.model import Csv


class JsonFormat(Format):
    name = JSON

    def recognises(self, head: bytes, name: str) -> bool:
        return _layout(head, name) is not None

    def read_file(self, content: BinaryIO, name: str, options: FileOptions) -> Iterator[Chunk]:
        if (layout := _layout(read_head(content), name)) == "lines":
            return read_lines(content)
        return chunked(read_items(content, name, in_array=layout == "array"))

    def numbered_lines(self, content: BinaryIO, name: str, csv: Csv) -> Iterator[tuple[int, bytes]]:
        if (layout := _layout(read_head(content), name)) == "lines":
            return enumerate(whole_lines(content), 1)
        items = read_items(content, name, in_array=layout == "array")
        return ((item.offset, item.value + b",\n") for item in items)

    def transcoder(self, stream: StreamContract) -> NoReturn:
        raise AssertionError("The decoder reads JSON messages directly.")


def _layout(head: bytes, name: str) -> Literal["lines", "array", "objects"] | None:
    """The first bytes decide. The name matters only for text that does not begin like JSON."""
    suffix = suffix_of(name)
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    named_json = suffix in (".json", ".jsonl", ".ndjson")
    if named_json and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Error(f"{name} is in UTF-16, and JSON must be in UTF-8. Save it as UTF-8.")
    if re.match(rb"\[\s*(?:[{\]]|\Z)" if not named_json else rb"\[", head):
        return "lines" if re.match(rb"[^\n]*\]\s*\n\s*[{\[]", head) else "array"
    if head.startswith(b"{"):
        return "lines" if _one_per_line(head) else "objects"
    if named_json and re.search(rb"^[{\[]\r?$", head, re.MULTILINE):
        raise Error(f"{name}: text stands before the JSON, such as a comment. Remove it.")
    has_objects = suffix not in (".csv", ".tsv") and re.search(rb'^\{\s*"', head, re.MULTILINE)
    return "lines" if named_json or has_objects else None


def _one_per_line(head: bytes) -> bool:
    text = head.decode(errors="replace")
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return not re.match(r'\{\s*\n\s*"', text)
    return "\n" not in text[:end] and not re.match(r"[ \t\r]*(?:,\s*)?\{", text[end:])
