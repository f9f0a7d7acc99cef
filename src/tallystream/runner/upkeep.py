"""The work beside consuming. Any number of processes may do it at once."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial

import structlog

from tallystream.errors import Unavailable
from tallystream.health.sampler import Sampler
from tallystream.ingest.kafka.worker import backoff, reason
from tallystream.ingest.pipeline import Pipeline
from tallystream.query.settle import Settler
from tallystream.runner.threads import Job
from tallystream.state.database import Database

log = structlog.get_logger()

RELEASE, SETTLE, SAMPLE, WATCH = 1, 5, 1, 2
"""Seconds between rounds."""


def upkeep(db: Database) -> list[Job]:
    releases = [partial(_release, db, name) for name, plan in db.plans.items() if plan.parks]
    return [partial(_every, SETTLE, "settle", Settler(db).settle), partial(_sample, db), *releases]


def watch(db: Database) -> Job:
    """Raises SchemaChanged after an `apply`, also when no batch arrives to find it out."""
    return partial(_every, WATCH, "read the store", db.check_current)


def _release(db: Database, stream: str, stop: threading.Event) -> None:
    with Pipeline(db, stream) as pipeline:
        _every(RELEASE, "release parked messages", pipeline.release, stop)


def _sample(db: Database, stop: threading.Event) -> None:
    with closing(Sampler(db)) as sampler:
        _every(SAMPLE, "sample end offsets", sampler.sample, stop)


def _every(seconds: int, what: str, work: Callable[[], object], stop: threading.Event) -> None:
    wait, waits = seconds, backoff()
    while not stop.wait(wait):
        try:
            work()
            wait, waits = seconds, backoff()
        except Unavailable as error:
            wait = max(seconds, next(waits))
            log.warning(f"cannot {what}", why=reason(error, private=True), retry_in=wait)
