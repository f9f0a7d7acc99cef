"""A thread that does one job at a time, and repeats it while a service is away."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import structlog

from tallystream.clickhouse.errors import EngineError
from tallystream.errors import Unavailable
from tallystream.retry import backoff
from tallystream.telemetry.metrics import record_retry

log = structlog.get_logger()

Sleep = Callable[[threading.Event, float], bool]
"""Waits some seconds, or until the event is set, and tells whether it is."""


def reason(error: Exception, private: bool) -> str:
    """What a log may say of a failure. The engine's messages quote values."""
    return (
        f"The store failed ({error.code})."
        if private and isinstance(error, EngineError)
        else str(error)
    )


class Worker:
    def __init__(self, stream: str, private: bool, sleep: Sleep) -> None:
        self.trouble: str | None = None
        """Why the job is being repeated, if it is."""
        self._stream = stream
        self._private = private
        self._sleep = sleep
        self._thread = futures.ThreadPoolExecutor(1, f"write-{stream}")
        self._job: futures.Future[Any] | None = None
        self._then: Callable[[Any], None] | None = None
        self._last_try = threading.Event()

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start(self, job: Callable[[], Any], then: Callable[[Any], None] | None = None) -> None:
        """`then` gets the job's result, in the thread that calls `finished`."""
        self._job, self._then = self._thread.submit(self._repeat, job, self._last_try), then

    def finished(self, seconds: float = 0) -> bool:
        """Waits for the job, if there is one, and raises what it raised."""
        if self._job is None:
            return True
        if not futures.wait([self._job], seconds).done:
            return False
        job, self._job = self._job, None
        result = job.result()
        if self._then:
            self._then(result)
        return True

    def hurry(self) -> None:
        """Until `abandon`, a job fails with Unavailable instead of waiting to be repeated."""
        self._last_try.set()
        self._then = None

    def abandon(self) -> None:
        """Forgets the job. One that is in a call runs to its end before the next begins."""
        self.hurry()
        self._job, self._last_try = None, threading.Event()

    def close(self) -> None:
        self.abandon()
        self._thread.shutdown(cancel_futures=True)

    def _repeat(self, job: Callable[[], Any], last_try: threading.Event) -> Any:
        try:
            for seconds in backoff():
                try:
                    return job()
                except Unavailable as error:
                    self.trouble = reason(error, self._private)
                    record_retry(self._stream, type(error).__name__)
                    log.warning("failed", stream=self._stream, why=self.trouble, retry_in=seconds)
                    if self._sleep(last_try, seconds):
                        raise
        finally:
            self.trouble = None
