"""A file's bytes without their compression, and the format that they are in."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import PurePath
from typing import BinaryIO, cast

from tallystream.errors import Error

_HEAD_BYTES = 2**16
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"PAR1\x15": "a Parquet file. Convert it to JSON Lines, CSV or Avro",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it in from zstdcat",
    b"\xfd7zXZ\x00": "compressed with xz. Unpack it, or pipe it in from xzcat",
    b"BZh91AY": "compressed with bzip2. Unpack it, or pipe it in from bzcat",
}


class Shape(Enum):
    LINES = "JSON Lines"
    ARRAY = "a JSON array"
    OBJECTS = "JSON objects"
    TABLE = "CSV"
    AVRO = "Avro"


@contextmanager
def unpacked(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """The content of a seekable file, from its start. The file stays open."""
    file.seek(0)
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Error(
            f"{name}: the gzip data is cut short or damaged ({error}). Copy the file again."
        ) from None
    except OSError as error:
        raise Error(f"{name}: cannot be read: {error.strerror or error}.") from None


def shape_of(content: BinaryIO, name: str) -> Shape:
    """The first bytes decide. The name only settles text that does not begin like JSON."""
    head = content.read(_HEAD_BYTES)
    content.seek(0)
    if head.startswith(b"Obj\x01"):
        return Shape.AVRO
    for magic, remedy in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise Error(f"{name} is {remedy}.")
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    if suffix == ".avro" and head:
        raise Error(f"{name} is not an Avro container file: it does not begin with Avro's header.")
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    named_json = suffix in (".json", ".jsonl", ".ndjson")
    if named_json and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Error(f"{name} is in UTF-16, and JSON must be in UTF-8. Save it as UTF-8.")
    if re.match(rb"\[\s*(?:[{\]]|\Z)" if not named_json else rb"\[", head):
        return Shape.LINES if re.match(rb"[^\n]*\]\s*\n\s*[{\[]", head) else Shape.ARRAY
    if head.startswith(b"{"):
        return Shape.LINES if _one_a_line(head) else Shape.OBJECTS
    if named_json and re.search(rb"^[{\[]\r?$", head, re.MULTILINE):
        raise Error(f"{name}: text stands before the JSON, such as a comment. Remove it.")
    has_objects = suffix not in (".csv", ".tsv") and re.search(rb'^\{\s*"', head, re.MULTILINE)
    return Shape.LINES if named_json or has_objects else Shape.TABLE


def _one_a_line(head: bytes) -> bool:
    text = head.decode(errors="replace")
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return not re.match(r'\{\s*\n\s*"', text)
    return "\n" not in text[:end] and not re.match(r"[ \t\r]*(?:,\s*)?\{", text[end:])
