"""Runs jobs in threads, and stops them all when one fails."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from typing import TypeVar

from tallystream.sources.kafka.buffer import CHUNK

T = TypeVar("T")
Job = Callable[[threading.Event], None]
"""Works until it is done, or the event is set."""


def run_in_threads(jobs: Sequence[Job], stop: threading.Event) -> None:
    """Runs jobs side by side until all end. A failure, or `stop`, ends the others."""
    halt = threading.Event()
    with _less_garbage_collection(), futures.ThreadPoolExecutor(len(jobs) or 1, "job") as pool:
        try:
            running = {pool.submit(job, halt) for job in jobs}
            while running:
                ended, running = futures.wait(running, 0.5, futures.FIRST_EXCEPTION)
                for job in ended:
                    job.result()
                if stop.is_set():
                    halt.set()
        finally:
            halt.set()


def map_in_threads(work: Callable[[str], T], streams: Iterable[str]) -> list[T]:
    """For work on each stream that mostly waits for Kafka. Raises the first stream's failure."""
    with futures.ThreadPoolExecutor(8, "streams") as pool:
        return list(pool.map(work, streams))


@contextmanager
def _less_garbage_collection() -> Iterator[None]:
    """Reference counting frees a poll's many objects, so the garbage collector can run less."""
    before = gc.get_threshold()
    gc.set_threshold(20 * CHUNK, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
