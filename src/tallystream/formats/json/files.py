"""Cuts JSON files into messages without parsing them, so each keeps its own bytes."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from tallystream.batch.model import JSON
from tallystream.errors import Error
from tallystream.formats.chunks import CHUNK_BYTES, KEPT_BYTES, MAX_BYTES, TOO_LARGE, Chunk, Record

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%s)*+' % _STRING, re.DOTALL)
_TO_BRACKET_OR_COMMA = re.compile(rb'(?:[^"\[\]{},]++|%s)*+' % _STRING, re.DOTALL)


def read_lines(content: BinaryIO) -> Iterator[Chunk]:
    first = 1
    while data := content.read(CHUNK_BYTES):
        if not data.endswith(b"\n"):
            data += _rest_of_line(content)
        # Files that were joined with `cat` have a byte-order mark at each seam.
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        lines = data.removesuffix(b"\n").split(b"\n")
        faults = {}
        if len(lines[-1].removesuffix(b"\r")) > MAX_BYTES:
            lines[-1] = lines[-1].lstrip()[:KEPT_BYTES]
            faults[first + len(lines) - 1] = TOO_LARGE
        values = list(map(bytes.strip, lines))
        offsets = range(first, first + len(lines))
        if all(values):
            yield Chunk(offsets, values, JSON, faults)
        elif kept := [offset for offset in offsets if values[offset - first]]:
            yield Chunk(kept, list(filter(None, values)), JSON, faults)
        first += len(lines)


def whole_lines(content: BinaryIO) -> Iterator[bytes]:
    """Every line with its line break, but only the beginning of one that is too large."""
    while line := _rest_of_line(content):
        yield line


def _rest_of_line(content: BinaryIO) -> bytes:
    """Reads to the end of the line, and keeps no more than shows that it is too large."""
    kept = piece = content.readline(MAX_BYTES + 2)
    while len(kept) > MAX_BYTES and piece and not piece.endswith(b"\n"):
        piece = content.readline(CHUNK_BYTES)
    return kept


def read_items(content: BinaryIO, name: str, *, in_array: bool) -> Iterator[Record]:
    """The items of an array, or objects that follow one another in any layout."""
    scanner = Scanner(content)
    is_open = False
    number = 0
    while True:
        text, end = scanner.next(brackets_end=in_array and not is_open)
        if in_array and not is_open and (text or end not in (b"[", b"")):
            raise Error(f"{name}: text follows the array's end, after item {number}. Remove it.")
        if not end and (is_open or scanner.unfinished):
            raise Error(
                f"{name}: the JSON ends in the middle, after item {number}. The file is cut "
                f"short, or item {number + 1} lacks a quote or a bracket."
            )
        if text:
            number += 1
            yield Record(number, text, JSON, TOO_LARGE if scanner.too_large else None)
        if not end:
            return
        if in_array and end in (b"[", b"]"):
            is_open = end == b"["


class Scanner:
    """Finds where each value ends, holding one at a time."""

    def __init__(self, content: BinaryIO) -> None:
        self._content = content
        self._data = content.read(CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        self._start = self._at = 0
        self._beginning = b""
        self.too_large = self.unfinished = False

    def next(self, *, brackets_end: bool) -> tuple[bytes, bytes]:
        """The next value, which may be empty, and the mark that ended it; none at the file's end.

        A value that ends with its own bracket reports a comma.
        """
        self._start, self.too_large, depth = self._at, False, 0
        while True:
            skipped = (_TO_BRACKET if depth else _TO_BRACKET_OR_COMMA).match(self._data, self._at)
            assert skipped
            self._at = skipped.end()
            mark = self._data[self._at : self._at + 1]
            if mark in (b"", b'"'):
                if self._read_more():
                    continue
                self.unfinished = bool(depth or mark)
                return self._text(len(self._data)), b""
            self._at += 1
            if not depth and (brackets_end or mark not in b"[{"):
                return self._text(self._at - 1), mark
            depth += 1 if mark in b"[{" else -1
            if not depth:
                return self._text(self._at), b","

    def _text(self, end: int) -> bytes:
        text = self._data[self._start : end].strip()
        if len(text) > MAX_BYTES and not self.too_large:
            self.too_large, self._beginning = True, text[:KEPT_BYTES]
        return self._beginning if self.too_large else text

    def _read_more(self) -> bool:
        more = self._content.read(CHUNK_BYTES)
        if not more:
            return False
        held = self._data[self._start :].lstrip()
        string = self._data[self._at :]
        if len(held) > MAX_BYTES:
            self._text(len(self._data))
            # Only the state matters now: within a string, and perhaps within its escape.
            escapes = len(string) - len(string.rstrip(b"\\"))
            held = string = string[:1] + b"\\" * (escapes % 2)
        self._data, self._start, self._at = held + more, 0, len(held) - len(string)
        return True
