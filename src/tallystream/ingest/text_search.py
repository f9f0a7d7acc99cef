"""Finds erased values in any bytes, knowing only their hashes.

Each place in the text gets a cheap hint, from the bytes that begin there. Only places with the hint
of some value are hashed, so the work depends on the text and hardly on the number of values.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import numpy as np

from tallystream.storage.erasures import Entry, ErasedPeople

LONG = 8
"""A value of fewer bytes is found only as a whole word: `7` is not in `17`."""
_HINT_BITS = 24
_BYTES_AT_ONCE = 2**21
_IN_WORD = np.array([byte >= 128 or bytes([byte]).isalnum() for byte in range(256)])


def entries_for(erased: ErasedPeople, value: str) -> Iterator[Entry]:
    """For the value as it is, as JSON escapes it and as a URL does, in any case."""
    for text in {each.encode().lower() for each in (value, json.dumps(value)[1:-1], quote(value))}:
        start = np.frombuffer(text[:LONG].ljust(LONG, b"\0"), "<u8")
        distinctive = len(text) >= LONG and not text.lstrip(b"-").isdigit()
        yield Entry(erased.hash(text), len(text), int(_hints(erased, start)[0]), distinctive)


class TextSearch:
    def __init__(self, erased: ErasedPeople, *, certain: bool) -> None:
        """If `certain`, it finds only whole words that are long and are not numbers."""
        self._erased, self.certain = erased, certain
        wanted = {e: at for e, at in erased.spellings.items() if e.distinctive or not certain}
        self._times = {entry.hash: at for entry, at in wanted.items()}
        self.latest = max(self._times.values(), default=0)
        """The time of the last erasure."""
        self._widths = {min(entry.length, LONG) for entry in wanted}
        self._lengths: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._is_hint = np.zeros(2**_HINT_BITS, bool)
        for entry in wanted:
            self._lengths[entry.hint, min(entry.length, LONG)].add(entry.length)
            self._is_hint[entry.hint] = True

    def __bool__(self) -> bool:
        return bool(self._times)

    def find(
        self, texts: Sequence[bytes], *, inside_words: bool = False
    ) -> Iterator[tuple[int, int, int]]:
        """For each match: the text's index, the value's length and the time of its erasure."""
        ends = np.cumsum([len(text) + 1 for text in texts], dtype=np.int64)
        first = 0
        while first < len(texts):
            before = ends[first - 1] if first else 0
            until = max(first + 1, int(ends.searchsorted(before + _BYTES_AT_ONCE)))
            data = b"\0".join([b"", *texts[first:until], bytes(LONG)]).lower()
            for place, length, erased_at in self._matches(data, self.certain and not inside_words):
                yield int(ends.searchsorted(before + place)), length, erased_at
            first = until

    def _matches(self, data: bytes, whole: bool) -> Iterator[tuple[int, int, int]]:
        starts: np.ndarray = np.ndarray(len(data) - LONG, "<u8", data, strides=(1,))
        in_word = _IN_WORD[np.frombuffer(data, np.uint8)]
        for width in self._widths:
            hints = _hints(self._erased, starts & np.uint64(2 ** (8 * width) - 1))
            places = np.flatnonzero(self._is_hint[hints])
            if width < LONG:
                places = places[~(in_word[places - 1] | in_word[places + width])]
            for place, hint in zip(places.tolist(), hints[places].tolist(), strict=True):
                for length in self._lengths.get((hint, width), ()):
                    at = self._times.get(self._erased.hash(data[place : place + length]))
                    if at and not (whole and in_word[[place - 1, place + length]].any()):
                        yield place, length, at


def _hints(erased: ErasedPeople, starts: np.ndarray) -> np.ndarray:
    hints: np.ndarray = (starts * np.uint64(erased.key << 1 | 1)) >> np.uint64(64 - _HINT_BITS)
    return hints
