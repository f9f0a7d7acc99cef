"""A thread that does one job at a time, and retries it while a service is unreachable."""

import threading
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

import structlog

from tallystream.batch.attempts import Attempts
from tallystream.clickhouse.errors import reason
from tallystream.errors import Unavailable
from tallystream.retry import retry
from tallystream.telemetry.metrics import record_retry

log = structlog.get_logger()

Sleep = Callable[[threading.Event, float], bool]
"""Waits some seconds, or until the event is set, and tells whether it is."""


class Worker:
    def __init__(self, stream: str, private: bool, sleep: Sleep, attempts: Attempts) -> None:
        self.retry_reason: str | None = None
        """Why the job is being retried, if it is."""
        self._stream = stream
        self._private = private
        self._sleep = sleep
        self._attempts = attempts
        self._thread = futures.ThreadPoolExecutor(1, f"write-{stream}")
        self._job: futures.Future[Any] | None = None
        self._on_done: Callable[[Any], None] | None = None
        self._no_retries = threading.Event()

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start(self, job: Callable[[], Any], on_done: Callable[[Any], None] | None = None) -> None:
        """`on_done` gets the job's result, in the thread that calls `finished`."""
        self._job, self._on_done = (
            self._thread.submit(self._run_with_retries, job, self._no_retries),
            on_done,
        )

    def finished(self, seconds: float = 0) -> bool:
        """Waits for the job, if there is one, and raises what it raised."""
        if self._job is None:
            return True
        if not futures.wait([self._job], seconds).done:
            return False
        job, self._job = self._job, None
        result = job.result()
        if self._on_done:
            self._on_done(result)
        return True

    def stop_retrying(self) -> None:
        """Until `abandon`, a job fails with Unavailable instead of waiting to be retried."""
        self._no_retries.set()
        self._on_done = None

    def abandon(self) -> None:
        """Forgets the job. One that is in a call runs to its end before the next begins."""
        self.stop_retrying()
        self._job, self._no_retries = None, threading.Event()

    def close(self) -> None:
        self.abandon()
        self._thread.shutdown(cancel_futures=True)

    def _run_with_retries(self, job: Callable[[], Any], no_retries: threading.Event) -> Any:
        def attempt() -> Any:
            with self._attempts.watch(self._stream, "consume", "broker"):
                return job()

        try:
            return retry(
                attempt, Unavailable, on_retry=self._log, sleep=partial(self._sleep, no_retries)
            )
        finally:
            self.retry_reason = None
            if no_retries.is_set():
                self._attempts.forget(self._stream, "consume")

    def _log(self, error: Exception, seconds: float) -> None:
        self.retry_reason = reason(error, self._private)
        record_retry(self._stream, type(error).__name__)
        log.warning("failed", stream=self._stream, why=self.retry_reason, retry_in=seconds)
