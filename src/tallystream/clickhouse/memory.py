"""Limits the memory of the statements that evaluate messages, and finds the messages that fail.

The limit is on one statement, which nothing else in the process counts against. So a message that
exceeds it alone is at fault, and any other shortage of memory is an outage, to be retried.
"""

from collections.abc import Callable, Iterator

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.clickhouse.statements import Settings, assignments

MAX_BYTES = 2**30
_OUT_OF_MEMORY = ("MEMORY_LIMIT_EXCEEDED", "CANNOT_ALLOCATE_MEMORY")
_TOO_LARGE = ("ARGUMENT_OUT_OF_BOUND", "TOO_LARGE_ARRAY_SIZE", "TOO_LARGE_STRING_SIZE")
"""Functions such as range() limit the size of their result for all rows together."""


class BatchTooLarge(Exception):
    """The rows that a batch gives do not fit in memory together. Each half's rows may fit."""


def limit(engine: Engine) -> int:
    """On a small machine, it leaves room for the rest of the process."""
    return min(MAX_BYTES, engine.total_memory // 4 or MAX_BYTES)


def limited(engine: Engine, select: str, settings: Settings | None = None) -> str:
    limit_and_others = {"max_memory_usage": limit(engine), **(settings or {})}
    return f"{select} SETTINGS {assignments(limit_and_others)}"


def is_too_large(error: EngineError) -> bool:
    """Whether the statement may succeed on fewer rows."""
    return error.code in _OUT_OF_MEMORY + _TOO_LARGE


def depends_on_rows(error: EngineError) -> bool:
    return is_too_large(error) or not isinstance(error, StoreUnavailable)


def failures(
    attempt: Callable[[int, int], None], count: int, splits: Callable[[EngineError], bool]
) -> Iterator[tuple[int, str]]:
    """Runs `attempt(first, until)` over `count` rows, and halves each range on which it fails.

    Yields the index and error code of each row that fails alone. It raises an error that `splits`
    refuses, and a shortage of memory that is not one row's fault.
    """
    ranges = [(0, count)] if count else []
    while ranges:
        first, until = ranges.pop()
        try:
            attempt(first, until)
        except EngineError as error:
            if not splits(error):
                raise
            if until - first > 1:
                middle = (first + until) // 2
                ranges += [(middle, until), (first, middle)]
                continue
            if isinstance(error, StoreUnavailable):
                if not str(error).startswith("Query memory limit exceeded"):
                    raise
                # This raises if the statement exceeds the limit with no rows at all.
                attempt(first, first)
            yield first, error.code
