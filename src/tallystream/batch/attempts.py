"""What the jobs of this process are waiting for. `runtime/reporting.py` writes it to the store."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tallystream.clickhouse.errors import EngineError
from tallystream.errors import Dependency, Error

Job = Literal["consume", "intake", "release", "sample", "change", "report"]
ALL = ""
"""In place of a stream, for a job that concerns every stream."""

HUNG_SECONDS = 60
"""An attempt that has taken longer counts as waiting, although it has not failed."""
REMEMBERED_SECONDS = 90
"""A failure is forgotten if nothing tries again for this long. Retries come sooner."""


@dataclass(frozen=True)
class Wait:
    job: Job
    waiting_for: Dependency | None
    cause: str


def described(error: BaseException) -> str:
    """An error as text that may be stored. Only our own errors are known to quote no message."""
    if isinstance(error, EngineError) and error.code != "NO_ANSWER":
        return f"The store failed ({error.code or 'no code'})."
    return str(error) if isinstance(error, Error) else f"Unexpected {type(error).__name__}."


class Attempts:
    """Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failed: dict[tuple[str, Job], tuple[Wait, float]] = {}
        self._begun: dict[tuple[str, Job], float] = {}

    @contextmanager
    def watch(self, stream: str, job: Job, usual: Dependency = "store") -> Iterator[None]:
        """Around one attempt. An error that names no dependency is put down to the `usual` one."""
        with self._lock:
            self._begun[stream, job] = time.monotonic()
        try:
            yield
        except Error as error:
            self.wait(stream, Wait(job, error.dependency or usual, described(error)))
            raise
        else:
            self.forget(stream, job)
        finally:
            with self._lock:
                self._begun.pop((stream, job), None)

    def wait(self, stream: str, wait: Wait) -> None:
        with self._lock:
            self._failed[stream, wait.job] = wait, time.monotonic()

    def forget(self, stream: str, job: Job) -> None:
        with self._lock:
            self._failed.pop((stream, job), None)

    def waits(self, stream: str) -> dict[Job, Wait]:
        now = time.monotonic()
        hung = f"A batch has been under way for over {HUNG_SECONDS} seconds, with no error."
        with self._lock:
            return {
                job: Wait(job, None, hung)
                for (own, job), at in self._begun.items()
                if own == stream and job in ("consume", "intake") and now - at > HUNG_SECONDS
            } | {
                job: wait
                for (own, job), (wait, at) in self._failed.items()
                if own in (stream, ALL)
                and (now - at < REMEMBERED_SECONDS or (own, job) in self._begun)
            }
