"""Threads that end together."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager

from tallystream.sources.kafka.buffer import CHUNK

Job = Callable[[threading.Event], None]
"""Works until it is done, or the event is set."""


def together(jobs: Sequence[Job], stop: threading.Event) -> None:
    """Runs jobs side by side until all end. A failure, or `stop`, ends the others."""
    halt = threading.Event()
    with _rare_collections(), futures.ThreadPoolExecutor(len(jobs) or 1, "job") as pool:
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


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A poll's objects are freed by their counts, so they need not set off the collector."""
    before = gc.get_threshold()
    gc.set_threshold(20 * CHUNK, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
