"""Connects a stream's Kafka consumer to the batch path."""

import threading

from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.kafka.consumer import GroupMember, Recreated, Task, log
from tallystream.sources.kafka.topics import Topic
from tallystream.sources.kafka.worker import Sleep
from tallystream.storage.database import Database


def consume(
    db: Database, task: Task, stop: threading.Event, sleep: Sleep = threading.Event.wait
) -> None:
    """Consumes until `stop` is set, or the task's drain has reached its end."""
    with Pipeline(db, task.stream) as pipeline, Topic.of(db, task.stream) as topic:
        pipeline.prepare()
        while not (stop.is_set() or task.done):
            try:
                GroupMember(db, task, pipeline.process, topic, sleep).run(stop)
            except Recreated as error:
                if task.drain_end:
                    raise
                log.warning("starting over", stream=task.stream, why=str(error))
