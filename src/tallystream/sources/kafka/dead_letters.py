"""Sends rejected messages to a stream's dead-letter topic, as they came, with our headers added."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tallystream.batch.model import Batch, Fault
from tallystream.clickhouse.base import Row
from tallystream.errors import Unavailable
from tallystream.sources.kafka.clients import create, explain, settings_of
from tallystream.storage.database import Database

log = structlog.get_logger()

PREFIX = "tallystream."
FIRST_HEADER = PREFIX + "stream"
"""Our headers follow the original's, and this is the first of them."""
OMITTED = PREFIX + "omitted"
"""Marks a dead letter whose original was too large for the topic."""

_KEPT = ("source", "partition", "offset", "sent_at", "arrived_at", "load_id", "encoding")
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_DEFAULTS = {
    "message.timeout.ms": 15_000,
    "topic.metadata.propagation.max.ms": 2000,
    # The topic's own limit decides.
    "message.max.bytes": 100_000_000,
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}


class DeadLetters:
    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._topic = str(db.project.streams[stream].dead_letters)
        self._producer: Producer | None = None

    def send(self, batch: Batch) -> None:
        """Returns when every message is acknowledged."""
        names = {source: row["name"] for source, row in self._db.sources(self._stream).items()}
        letters = [
            self._letter(row, batch.faults[index], names.get(row["source"], ""))
            for index, row in enumerate(batch.rows.to_pylist())
        ]
        # The broker refuses a whole request for its size, so each of those gets one to itself.
        for letter in self._produce(letters):
            if self._produce([letter]):
                self._send_without_original(letter)

    def close(self) -> None:
        self._producer = None

    def _letter(self, row: Row, fault: Fault, origin: str) -> Row:
        ours = {
            "stream": self._stream,
            "class": fault.kind,
            "field": fault.field,
            "reason": fault.reason,
            "origin": origin,
            **{column: row[column] for column in _KEPT},
        }
        headers = [(header["name"], header["value"]) for header in row["headers"] or ()]
        headers += [(PREFIX + name, _text(value)) for name, value in ours.items()]
        return {"value": row["value"], "key": row["key"], "headers": headers}

    def _send_without_original(self, letter: Row) -> None:
        """A message that can never be sent must not hold up its partition."""
        _, ours = split_headers(letter["headers"])
        log.error(
            "a dead letter is too large for its topic, which gets only its position",
            topic=self._topic,
            partition=ours["partition"],
            offset=ours["offset"],
        )
        headers = [(PREFIX + name, value) for name, value in ours.items()]
        if self._produce([{"headers": [*headers, (OMITTED, "too large")]}]):
            raise Unavailable(f"The dead-letter topic {self._topic} needs a larger size limit.")

    def _produce(self, letters: list[Row]) -> list[Row]:
        """Returns the letters that were refused for their size."""
        if self._producer is None:
            self._producer = create(Producer, _DEFAULTS, settings_of(self._db.project))
        failed: list[tuple[Row, KafkaError]] = []

        def delivered(letter: Row, error: KafkaError | None, _: Message | None = None) -> None:
            if error:
                failed.append((letter, error))

        for letter in letters:
            try:
                self._producer.produce(self._topic, **letter, callback=partial(delivered, letter))
            except KafkaException as failure:
                delivered(letter, failure.args[0])
        self._producer.flush()
        for _, error in failed:
            if error.code() not in _TOO_LARGE:
                # A producer remembers for a while that a topic was missing.
                self.close()
                raise Unavailable(
                    f"Cannot write to the dead-letter topic {self._topic}: {explain(error)}."
                )
        return [letter for letter, _ in failed]


def split_headers(headers: list[tuple[str, Any]]) -> tuple[list[Any], Mapping[str, str]]:
    """The original's headers, and ours without their prefix."""
    starts = [index for index, (name, _) in enumerate(headers) if name == FIRST_HEADER]
    first = starts[-1] if starts else len(headers)
    ours = {
        name.removeprefix(PREFIX): (value or b"").decode(errors="replace")
        for name, value in headers[first:]
    }
    return headers[:first], ours


def _text(value: object) -> bytes:
    if isinstance(value, datetime):
        return value.isoformat().encode()
    return b"" if value is None else str(value).encode()
