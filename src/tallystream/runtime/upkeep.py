"""Periodic jobs that run beside the consumers. Any number of processes may run them at once."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import structlog

from tallystream.clickhouse.errors import reason
from tallystream.errors import Unavailable
from tallystream.ingest.expiry import drop_expired
from tallystream.ingest.pipeline import Pipeline
from tallystream.monitoring.sampler import Sampler
from tallystream.retry import backoff, retry
from tallystream.rollups.settle import Settler
from tallystream.runtime.compacting import compact
from tallystream.runtime.threads import Job
from tallystream.storage.database import Database

log = structlog.get_logger()

RELEASE, SETTLE, SAMPLE, WATCH, EXPIRE, COMPACT = 1, 5, 2, 5, 30, 600
"""Seconds between rounds."""


def upkeep(db: Database, consuming: bool) -> list[Job]:
    # Without the first, an `apply` would go unnoticed for as long as no batch arrives.
    jobs: list[Job] = [partial(_every, WATCH, "read the store", db.check_current)]
    if db.project.kafka.get("bootstrap.servers"):
        jobs.append(partial(_sample, db))
    if consuming:
        jobs.append(partial(_every, SETTLE, "settle", Settler(db).settle))
        if any(fact.retention_days for fact in db.layout.facts.values()):
            jobs.append(partial(_every, EXPIRE, "drop expired rows", partial(drop_expired, db)))
        jobs.append(partial(_every, COMPACT, "remove unneeded rows", partial(compact, db)))
        jobs += [partial(_release, db, stream) for stream in db.plans]
    return jobs


def _release(db: Database, stream: str, stop: threading.Event) -> None:
    # A stream that no longer parks may still hold what it parked under an earlier project.
    once = not db.plans[stream].parks
    with Pipeline(db, stream) as pipeline:
        release = db.attempts.watch(stream, "release")(pipeline.release)
        _every(RELEASE, "release parked messages", release, stop, once)


def _sample(db: Database, stop: threading.Event) -> None:
    with closing(Sampler(db)) as sampler:
        _every(SAMPLE, "sample end offsets", sampler.sample, stop)


def _every(
    seconds: int, what: str, work: Callable[[], object], stop: threading.Event, once: bool = False
) -> None:
    def warn(error: Exception, wait: float) -> None:
        log.warning(f"cannot {what}", why=reason(error, private=True), retry_in=wait)

    # `retry` raises only once `stop` is set.
    with suppress(Unavailable):
        while not stop.wait(seconds):
            waits = (max(seconds, wait) for wait in backoff())
            retry(work, Unavailable, waits, on_retry=warn, sleep=stop.wait)
            if once:
                return
