"""Tells the store that this process runs, and what each of its streams waits for."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from tallystream.batch.attempts import ALL, Job, described
from tallystream.errors import Error
from tallystream.monitoring.secrets import without_secrets
from tallystream.monitoring.state import REPORT_SECONDS
from tallystream.storage.database import Database
from tallystream.storage.workers import Role, WorkerReport, write_reports

CHECK_SECONDS = 1
"""A change is reported this soon."""
LAST_REPORT_SECONDS = 2
"""How long a process that is ending waits for the store to take its last report."""
_JOBS: tuple[Job, ...] = ("change", "consume", "intake", "release", "sample")
"""Of several that wait, the first is reported."""
_STORE_OWNER = 1

Roles = Callable[[Database], dict[str, Role]]


@contextmanager
def reporting(current: Callable[[], Database], roles: Roles) -> Iterator[None]:
    """Reports from a thread until the block ends, and then that it has ended, and why."""
    reporter, stop = Reporter(current, roles), threading.Event()

    def work() -> None:
        reporter.report()
        while not stop.wait(CHECK_SECONDS):
            reporter.report()
        reporter.report()

    # A store that hangs must not keep the process from ending.
    thread = threading.Thread(target=work, name="report", daemon=True)
    thread.start()
    failure = None
    try:
        yield
    except Exception as error:
        failure = described(error)
        raise
    finally:
        reporter.end(failure)
        stop.set()
        thread.join(None if current().store.exclusive else LAST_REPORT_SECONDS)


class Reporter:
    def __init__(self, current: Callable[[], Database], roles: Roles) -> None:
        self._current, self._roles = current, roles
        # The owner of an embedded store replaces the reports of an owner that was killed.
        self._worker = _STORE_OWNER if current().store.exclusive else 2 + secrets.randbits(62)
        self._reports: dict[str, WorkerReport] = {}
        self._due = 0.0
        self._ended, self._failure = False, ""

    def end(self, failure: str | None) -> None:
        self._failure, self._ended = failure or "", True

    def report(self) -> None:
        """Writes if a report is due or has changed. Other jobs log a failure of the store."""
        db = self._current()
        reports = {each.stream: self._dated(each) for each in self._reports_now(db)}
        if reports != self._reports or time.monotonic() >= self._due:
            self._reports, self._due = reports, 0
            with suppress(Error), db.attempts.watch(ALL, "report"):
                write_reports(db.store, list(reports.values()))
                self._due = time.monotonic() + REPORT_SECONDS

    def _reports_now(self, db: Database) -> Iterable[WorkerReport]:
        for stream, role in self._roles(db).items():
            report = WorkerReport(stream, self._worker, role, datetime.now(UTC))
            waits = db.attempts.waits(stream)
            if self._ended and role == "watching":
                report = replace(report, role="left")
            elif self._ended:
                ending: Role = "failed" if self._failure else "stopped"
                report = replace(report, role=ending, cause=self._failure)
            elif wait := next((waits[job] for job in _JOBS if job in waits), None):
                waiting_for = wait.waiting_for or ""
                report = replace(report, job=wait.job, waiting_for=waiting_for, cause=wait.cause)
            yield replace(report, cause=report.cause and without_secrets(report.cause, db.project))

    def _dated(self, report: WorkerReport) -> WorkerReport:
        """Keeps the time at which a wait began, also when the text of its error changes."""
        last = self._reports.get(report.stream)
        if last and (last.role, last.waiting_for) == (report.role, report.waiting_for):
            return replace(report, since=last.since)
        return report
