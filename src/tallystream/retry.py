"""The one retry loop, and the waits between attempts while a service is unreachable."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

FIRST_WAIT, LONGEST_WAIT = 1, 60


def backoff() -> Iterator[float]:
    seconds = FIRST_WAIT
    while True:
        yield seconds
        seconds = min(2 * seconds, LONGEST_WAIT)


def retry(
    work: Callable[[], T],
    errors: type[Exception] | tuple[type[Exception], ...],
    waits: Iterable[float] | None = None,
    *,
    on_first_retry: Callable[[], object] = lambda: None,
    on_retry: Callable[[Exception, float], object] = lambda error, seconds: None,
    sleep: Callable[[float], bool | None] = time.sleep,
) -> T:
    """Calls `work`, and after one of `errors` waits and calls it again. `backoff` is the default.

    The error is raised once `waits` run out, or `sleep` returns True, as `Event.wait` does.
    """
    remaining = enumerate(backoff() if waits is None else waits)
    while True:
        try:
            return work()
        except errors as error:
            number, seconds = next(remaining, (None, 0))
            if number is None:
                raise
            if number == 0:
                on_first_retry()
            on_retry(error, seconds)
            if sleep(seconds):
                raise
