"""Reads batches from Kafka, and sends dead letters to it."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from tallystream.batch.model import Batch
from tallystream.sources.base import Source
from tallystream.storage.database import Database


class KafkaSource(Source):
    kind = "topic"
    keeps_messages = True

    def read_again(self, db: Database, stream: str, positions: pa.Table) -> Iterator[Batch]:
        if db.project.streams[stream].topic:
            # The Kafka client is slow to import.
            from tallystream.sources.kafka.reread import read_topic

            yield from read_topic(db, stream, positions)

    def first_offsets(self, db: Database, stream: str) -> dict[tuple[int, int], int]:
        if db.project.streams[stream].topic:
            from tallystream.sources.kafka.history import History
            from tallystream.sources.kafka.topics import Topic, TopicMissing

            with Topic.of(db, stream) as topic, suppress(TopicMissing):
                history = History(db, stream, topic.describe().source)
                return {
                    (source, number): held.low
                    for number, held in topic.offsets().items()
                    for source, segment in history.segments(number).items()
                    if segment
                }
        return {}
