"""The waits between attempts while a service is unreachable."""

from collections.abc import Iterator

FIRST_WAIT, LONGEST_WAIT = 1, 60


def backoff() -> Iterator[int]:
    seconds = FIRST_WAIT
    while True:
        yield seconds
        seconds = min(2 * seconds, LONGEST_WAIT)
