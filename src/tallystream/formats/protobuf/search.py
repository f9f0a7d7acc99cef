"""The values in a Protobuf message as text, for an erasure to look for. It needs no schema."""

import base64
from collections.abc import Iterator

from tallystream.formats.registry.wire import PREFIXES

_DEPTH = 16
_WIDTHS = {1: 8, 5: 4}


def values_as_text(body: bytes) -> bytes:
    """Numbers are bits in a message, and the bytes beside a string can look like a part of it.

    A corrupt message gives what can be read of it.
    """
    start = PREFIXES.get(body[0], 0) if body else 0
    if start and start < len(body):
        # Nearly always, each of the message indexes takes one byte.
        start += 1 + body[start] // 2
    found: list[bytes] = []
    while start < len(body):
        # After a fault, the next byte may begin a field.
        start = _read(body, start, len(body), found, 0) + 1
    return b"\0".join(found)


def _read(body: bytes, at: int, end: int, found: list[bytes], depth: int) -> int:
    """Adds the values of the fields from a place on, and returns where it stopped."""
    while at < end:
        tag, place = _varint(body, at, end)
        kind = tag & 7
        if tag < 8 or kind > 5:
            break
        if kind == 0:
            number, place = _varint(body, place, end)
            found += _spellings(number, 64)
        elif kind in _WIDTHS:
            number = int.from_bytes(body[place : place + _WIDTHS[kind]], "little")
            found += _spellings(number, 8 * _WIDTHS[kind])
            place += _WIDTHS[kind]
        elif kind == 2:
            length, place = _varint(body, place, end)
            until = min(place + length, end)
            found += [body[place:until], base64.b64encode(body[place:until])]
            # It may be a message too. Text seldom reads as one from end to end.
            inner: list[bytes] = []
            stopped = _read(body, place, until, inner, depth + 1) if depth < _DEPTH else -1
            if stopped == until or (stopped > until and place + length > end):
                found += inner
            place += length
        at = place
    return at


def _varint(body: bytes, at: int, end: int) -> tuple[int, int]:
    number = 0
    for place in range(at, min(at + 10, end)):
        number |= (body[place] & 127) << 7 * (place - at)
        if body[place] < 128:
            return number, place + 1
    return number, min(at + 10, end + 1)


def _spellings(number: int, bits: int) -> Iterator[bytes]:
    """As an unsigned, a signed and a zigzag number."""
    signed = number - 2**bits if number >> (bits - 1) == 1 else number
    return (b"%d" % each for each in {number, signed, (number >> 1) ^ -(number & 1)})
