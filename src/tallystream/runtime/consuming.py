"""Connects a stream's Kafka consumer to the batch path."""

import threading
from collections.abc import Sequence

from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.ingest.pipeline import Commit, Pipeline
from tallystream.sources.kafka.bounds import FULL_STREAMS
from tallystream.sources.kafka.consumer import GroupMember, Recreated, StoreBatch, Task, log
from tallystream.sources.kafka.topics import Topic
from tallystream.sources.kafka.worker import Sleep
from tallystream.storage.database import Database
from tallystream.storage.ledger import Span

_STORING = threading.Semaphore(2 * FULL_STREAMS)
"""Only so many streams store a batch at one time, which bounds the engine's working memory."""


def consume(
    db: Database, task: Task, stop: threading.Event, sleep: Sleep = threading.Event.wait
) -> None:
    """Consumes until `stop` is set, or the task's drain has reached its end."""
    with Pipeline(db, task.stream) as pipeline, Topic.of(db, task.stream) as topic:
        pipeline.prepare()
        store = _in_turn(pipeline)
        while not (stop.is_set() or task.done):
            try:
                GroupMember(db, task, store, topic, sleep).run(stop)
            except Recreated as error:
                if task.drain_end:
                    raise
                log.warning("starting over", stream=task.stream, why=str(error))


def _in_turn(pipeline: Pipeline) -> StoreBatch:
    def store(batch: Batch, spans: Sequence[Span], commit: Commit) -> Report:
        with _STORING:
            return pipeline.process(batch, spans, commit)

    return store
