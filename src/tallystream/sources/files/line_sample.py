"""A sample of a file's lines that does not depend on their order: those with the lowest hashes."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

SIZE = 1024
EVERY_HASH = 2**64 - 1
_HEAD_LINES = 200
"""Enough to hold a CSV file's title rows and header."""
_LAYOUT = b' \t\r\n"'
"""What a program may change when it saves the same values again."""


@dataclass(frozen=True)
class Sample:
    """Stored hashes are compared with new ones, so the way to compute them must not change."""

    hashes: list[int]
    """In order."""
    up_to: int
    """It holds the hash of every line, up to this value."""

    def lines_compared(self, other: "Sample") -> int:
        """The sampled lines of the shorter file, among the hashes that both samples cover."""
        limit = min(self.up_to, other.up_to)
        return min(bisect_right(sample.hashes, limit) for sample in (self, other))


class LineSampler:
    def __init__(self) -> None:
        self._head: list[tuple[int, int]] = []
        self._last_line: dict[int, int] = {}
        self._limit = EVERY_HASH

    def watching(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        """Passes numbered lines on, and samples them."""
        for numbered in lines:
            self.add(*numbered)
            yield numbered

    def add(self, number: int, line: bytes) -> None:
        if not (text := line.translate(None, _LAYOUT).rstrip(b",;")):
            return
        hashed = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
        if number <= _HEAD_LINES:
            self._head.append((hashed, number))
        elif hashed <= self._limit:
            self._last_line[hashed] = number
            if len(self._last_line) >= 2 * SIZE:
                kept = sorted(self._last_line.items())[:SIZE]
                self._last_line, self._limit = dict(kept), kept[-1][0]

    def sample(self, first: int) -> Sample:
        """The sample of the lines from this number on."""
        lines = (*self._head, *self._last_line.items())
        hashes = sorted({h for h, number in lines if number >= first and h <= self._limit})
        return Sample(hashes[:SIZE], hashes[SIZE - 1] if len(hashes) > SIZE else self._limit)
