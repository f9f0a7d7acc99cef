"""Reserves offsets that no other worker has, in a store that has no locks."""

import random
import time
from collections.abc import Iterator
from itertools import count

from tallystream.clickhouse.base import Store
from tallystream.errors import Unavailable
from tallystream.storage.reservations import (
    Reservation,
    is_contested,
    reserved_end,
    write_reservations,
)

MAX_ATTEMPTS = 30


def attempts() -> Iterator[None]:
    """Retries for a step at which workers can collide, with a random wait between them."""
    for number in count():
        if number == MAX_ATTEMPTS:
            raise Unavailable("Too many workers take this stream's events at once.")
        if number:
            time.sleep(random.uniform(0, min(0.01 * 2**number, 0.5)))
        yield


class Offsets:
    """One worker's reservations for one stream."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._end = 0
        self._closed: list[Reservation] = []

    def reserve(self, store: Store, size: int) -> Reservation:
        """Of two workers that reserve one offset, at least one sees the other, and gives way."""
        for _ in attempts():
            self._end = reserved_end(store, self._stream, self._end)
            own = Reservation(self._end, self._end + size)
            self.write(store, own)
            if not is_contested(store, self._stream, own):
                break
            self.close(own)
        return own

    def close(self, *reservations: Reservation) -> None:
        """The store learns that they are closed with the next `write`."""
        self._closed += [each.closed() for each in reservations]

    def write(self, store: Store, *reservations: Reservation) -> None:
        write_reservations(store, self._stream, [*self._closed, *reservations])
        self._closed = []
