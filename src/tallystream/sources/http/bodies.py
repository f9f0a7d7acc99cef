"""Cuts a body into events as a JSON file is cut, so that each keeps its own bytes."""

import codecs
import io
import json
import re
from collections.abc import Iterable

from tallystream.batch.model import JSON, Fault
from tallystream.errors import Error, UsageError
from tallystream.formats.chunks import MAX_BYTES, Chunk, chunked
from tallystream.formats.json.files import read_items, read_lines
from tallystream.sources.http.posts import Post, TooLarge, check_count, request_key

_ARRAY_ON_A_LINE = re.compile(rb"[^\n]*\][ \t\r]*+\n\s*+[{\[]")
_NEXT_ON_THE_LINE = re.compile(r"[ \t\r]*+(?:,\s*+)?\{")


def _bracketed(depth: int) -> bytes:
    """A pattern for what stands between two brackets, and nests no deeper than this."""
    inner = rb"|[\[{]%s[\]}]" % _bracketed(depth - 1) if depth else b""
    return rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+"%s)*+' % inner


_NEXT_OBJECT = re.compile(rb"\s*+(\{%s\})\s*+(?:,|\Z)|.+" % _bracketed(8), re.DOTALL)
"""Anything else ends the search, with an empty group."""


def json_text(body: bytes) -> bytes:
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in body[:2]:
        raise UsageError("The body is not in UTF-8, as JSON must be. Send it as UTF-8.")
    if not (text := body.removeprefix(codecs.BOM_UTF8).strip()):
        raise UsageError("The body is empty. Send the events as JSON.")
    return text


def read_post(body: bytes, idempotency_key: bytes | None) -> Post:
    """From an object, an array, JSON Lines, or objects that follow one another."""
    text = json_text(body)
    events: list[bytes] = []
    faults: dict[int, Fault] = {}
    try:
        for chunk in _chunks(text):
            faults |= {len(events) + row: fault for row, fault in chunk.row_faults().items()}
            events += chunk.values
            check_count(len(events))
    except TooLarge:
        raise
    except Error:
        raise UsageError(
            "The body cannot be divided into events: a bracket or a quote is missing, or text "
            "follows the array's end. Nothing was stored."
        ) from None
    keys = [request_key(idempotency_key, events)] if idempotency_key and events else []
    return Post(events, faults, keys)


def _chunks(text: bytes) -> Iterable[Chunk]:
    if _is_lines(text):
        return read_lines(io.BytesIO(text))
    in_array = text.startswith(b"[")
    # The usual array is cut in one call. Within this size, none of its events is too large.
    if in_array and text.endswith(b"]") and len(text) <= MAX_BYTES:
        objects = _NEXT_OBJECT.findall(text, 1, len(text) - 1)
        if all(objects):
            return [Chunk(range(len(objects)), objects, JSON, {})]
    return chunked(read_items(io.BytesIO(text), "", in_array=in_array))


def _is_lines(text: bytes) -> bool:
    """Text that is not JSON counts as lines too, so that a bad first line is rejected alone."""
    if text.startswith(b"["):
        return b"\n" in text and bool(_ARRAY_ON_A_LINE.match(text))
    if not text.startswith(b"{"):
        return True
    decoded = text.decode("latin-1")
    try:
        _, end = json.JSONDecoder().raw_decode(decoded)
    except (ValueError, RecursionError):
        return not re.match(rb'[^\n]*\n\s*+"', text)
    return b"\n" not in text[:end] and not _NEXT_ON_THE_LINE.match(decoded, end)
