"""Kafka as a source of batches, and as the home of dead letters."""

from collections.abc import Iterator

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
            from tallystream.sources.kafka.fetch import read_topic

            yield from read_topic(db, stream, positions)
