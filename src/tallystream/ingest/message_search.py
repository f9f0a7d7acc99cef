"""Finds erased values in messages of any encoding: in their bodies, keys and headers."""

from collections.abc import Iterator

import numpy as np

from tallystream.batch.model import PROTOBUF, Batch
from tallystream.formats.packing import MAGIC, packing_of, unpack
from tallystream.formats.protobuf.search import values_as_text
from tallystream.ingest.text_search import TextSearch

_BYTES_AT_ONCE = 2**24
_PACKED = tuple(MAGIC.values())


def search_messages(
    search: TextSearch, batch: Batch, rows: np.ndarray
) -> Iterator[tuple[int, int, int]]:
    """For each match: the row, the value's length and the time of its erasure.

    A packed message is searched unpacked, whatever the stream's `compression` is. One that cannot
    be unpacked may hold anything, so it matches an uncertain search, with a length of 0.
    """
    names = ("value", "key", "headers", "encoding")
    messages = zip(
        rows.tolist(), *(batch.rows[c].take(rows).to_pylist() for c in names), strict=True
    )
    texts: dict[int, bytes] = {}
    protobuf: dict[int, bytes] = {}
    size = 0
    for row, value, key, headers, encoding in messages:
        body = value or b""
        if body.startswith(_PACKED):
            if isinstance(content := unpack(body, packing_of(body) or ""), bytes):
                body = content
            elif not search.certain:
                yield row, 0, search.latest
        texts[row] = b"\0".join([body, key or b"", *(it["value"] or b"" for it in headers or ())])
        if encoding == PROTOBUF:
            protobuf[row] = body
        if (size := size + len(body)) > _BYTES_AT_ONCE:
            yield from _search(search, texts, protobuf)
            texts, protobuf, size = {}, {}, 0
    yield from _search(search, texts, protobuf)


def _search(
    search: TextSearch, texts: dict[int, bytes], protobuf: dict[int, bytes]
) -> Iterator[tuple[int, int, int]]:
    yield from _matches(search, texts)
    if search.certain:
        # Most messages come here, and few hold the value's bytes at all.
        holding = {row for row, *_ in _matches(search, protobuf, inside_words=True)}
        protobuf = {row: protobuf[row] for row in holding}
    yield from _matches(search, {row: values_as_text(body) for row, body in protobuf.items()})


def _matches(
    search: TextSearch, texts: dict[int, bytes], *, inside_words: bool = False
) -> Iterator[tuple[int, int, int]]:
    rows = list(texts)
    for index, length, erased_at in search.find(list(texts.values()), inside_words=inside_words):
        yield rows[index], length, erased_at
