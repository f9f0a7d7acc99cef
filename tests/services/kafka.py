"""One face for a real Kafka broker and for librdkafka's mock cluster."""

import json
import socket
import struct
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tallystream.demo.broker import MockBroker

TIMEOUT = 60


@dataclass
class Record:
    """A message. The timestamp is in epoch milliseconds; only `Cluster.read` sets the offset."""

    value: bytes | str | dict | None
    key: bytes | str | None = None
    headers: dict | list | None = None
    timestamp: int | None = None
    partition: int | None = None
    offset: int | None = field(default=None, compare=False)


class Cluster:
    """The real broker at `address`, or without one a mock cluster inside this process."""

    def __init__(self, address=None):
        self.real = address is not None
        self._mock = None if self.real else MockBroker()
        self.address = address or self._mock.address
        self._settings = {"bootstrap.servers": self.address, "log_level": 2}
        self._admin = AdminClient(self._settings)

    def close(self):
        self._admin = None
        if self._mock:
            self._mock.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def topic(self, partitions=1, config=None, name=None):
        """Create a topic and return its name, unique unless given. The mock ignores `config`."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        if self.real:
            config = {key: str(value) for key, value in (config or {}).items()}
            _finish(self._admin.create_topics([NewTopic(name, partitions, 1, config=config)]))
        else:
            self._mock.create_topic(name, partitions)
        self._await_partitions(name, partitions)
        return name

    def produce(self, topic, messages, partition=None):
        """Send bytes, text, None, dicts (as JSON) or Records, and wait until all are stored."""
        # A new producer each time has no stale view of a recreated or widened topic.
        _send(self._producer(), topic, messages, partition)

    def produce_with_header(self, topic, message, name):
        """Send a short dict to the mock cluster under a header name that no client would write."""
        assert not self.real, "a real broker would want the batch's checksum"

        def sized(data):
            assert len(data) < 64, "a longer length takes two bytes"
            return bytes([2 * len(data)]) + data

        value = json.dumps(message).encode()
        record = sized(b"\0\0\0\1" + sized(value) + b"\2" + sized(name) + sized(b""))
        batch = struct.pack(">ibihiqqqhii", 0, 2, 0, 0, 0, 1, 1, -1, -1, -1, 1) + record
        batch = struct.pack(">qi", 0, len(batch)) + batch
        request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, 1, 1000, 1, len(topic))
        request += topic.encode() + struct.pack(">iii", 1, 0, len(batch)) + batch
        host, port = self.address.split(":")
        with socket.create_connection((host, port), TIMEOUT) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            assert connection.recv(4096)

    def read(self, topic):
        """Return every committed Record, by partition and offset, without joining a group."""
        unread = set(self._partitions(topic))
        records = []
        with self._consumer("never-joined") as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            while unread:
                message = consumer.poll(TIMEOUT)
                if message is None:
                    raise TimeoutError(f"Partitions {unread} of {topic} did not reach their end")
                if not message.error():
                    records.append(_record(message))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def committed(self, group, topic):
        """Return {partition: offset} for the partitions in which the group has committed."""
        partitions = [TopicPartition(topic, number) for number in self._partitions(topic)]
        with self._consumer(group) as consumer:
            try:
                found = consumer.committed(partitions, TIMEOUT)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                    raise
                # A new broker is still creating its topic of offsets.
                time.sleep(0.2)
                return self.committed(group, topic)
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def delete_topic(self, topic):
        _finish(self._real_admin().delete_topics([topic]))
        self._await_partitions(topic, 0)

    def delete_records(self, topic, before, partition=0):
        """Drop the offsets below `before`, as retention would."""
        _finish(self._real_admin().delete_records([TopicPartition(topic, partition, before)]))

    def add_partitions(self, topic, total):
        _finish(self._real_admin().create_partitions([NewPartitions(topic, total)]))
        self._await_partitions(topic, total)

    @contextmanager
    def transaction(self, abort=False):
        """Yield a function like `produce`, whose messages are committed, or aborted, on exit."""
        self._real_admin()
        settings = {"transactional.id": uuid.uuid4().hex}
        producer = self._producer(settings)
        producer.init_transactions(TIMEOUT)
        producer.begin_transaction()
        commit = False
        try:
            yield partial(_send, producer)
            commit = not abort
        finally:
            (producer.commit_transaction if commit else producer.abort_transaction)(TIMEOUT)
        # The broker writes the end marker after it replies, but before it lets a successor in.
        self._producer(settings).init_transactions(TIMEOUT)

    def _real_admin(self):
        if not self.real:
            raise RuntimeError("The mock cluster cannot do this: use the real_kafka fixture")
        return self._admin

    def _producer(self, settings=None):
        defaults = {
            # Retries keep their order with one request in flight, and this needs no producer id,
            # for which a new client waits half a second.
            "max.in.flight": 1,
            "message.max.bytes": 100_000_000,
            "message.timeout.ms": TIMEOUT * 1000,
        }
        return Producer(self._settings | defaults | (settings or {}))

    def _consumer(self, group):
        settings = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
        return closing(Consumer(self._settings | settings))

    def _partitions(self, topic):
        return sorted(self._admin.list_topics(timeout=TIMEOUT).topics[topic].partitions)

    def _await_partitions(self, topic, count):
        """Wait for the broker to learn of a change, which the controller confirms earlier."""
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            found = self._admin.list_topics(timeout=TIMEOUT).topics.get(topic)
            if (len(found.partitions) if found else 0) == count:
                return
            time.sleep(0.02)
        raise TimeoutError(f"{topic} did not come to have {count} partitions")


def _finish(futures):
    for future in futures.values():
        future.result(TIMEOUT)


def _send(producer, topic, messages, partition=None):
    errors = []

    def delivered(error, _):
        if error:
            errors.append(error)

    # Asking for the topic now spares the wait for the client's next periodic look-up.
    producer.list_topics(topic, TIMEOUT)
    for message in messages:
        record = message if isinstance(message, Record) else Record(message)
        value = json.dumps(record.value) if isinstance(record.value, dict) else record.value
        options = {
            "key": record.key,
            "headers": record.headers,
            "timestamp": record.timestamp,
            "partition": partition if record.partition is None else record.partition,
        }
        options = {name: option for name, option in options.items() if option is not None}
        try:
            producer.produce(topic, value, on_delivery=delivered, **options)
        except BufferError:
            producer.flush()
            producer.produce(topic, value, on_delivery=delivered, **options)
    producer.flush()
    if errors:
        raise KafkaException(errors[0])


def _record(message):
    return Record(
        message.value(),
        message.key(),
        message.headers(),
        message.timestamp()[1],
        message.partition(),
        message.offset(),
    )
