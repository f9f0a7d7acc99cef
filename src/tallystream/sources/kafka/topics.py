"""Reads a topic's metadata and messages, without joining a group or moving an offset."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import repeat
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AclOperation, AdminClient, OffsetSpec  # type: ignore[attr-defined]

from tallystream.errors import Error, Unavailable, UsageError
from tallystream.retry import retry
from tallystream.sources.base import source_of
from tallystream.sources.kafka.clients import (
    UNREADABLE,
    Settings,
    create,
    explain,
    is_denied,
    settings_of,
)
from tallystream.storage.database import Database

TIMEOUT = 5.0
"""Seconds for the answer to one request."""
STALL = 30.0
"""Seconds for the next message of a range that is known to hold more."""

_NO_TOPIC_ID = "A" * 22
_WITH_RIGHTS = {"include_authorized_operations": True, "request_timeout": TIMEOUT}
_NO_COORDINATOR = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)
_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


class _NoCoordinator(Unavailable):
    """The group has no coordinator for the moment, as on a cluster that has never had a group."""


class TopicMissing(Unavailable):
    """The brokers answer, and have no such topic."""


@dataclass(frozen=True)
class Description:
    source: int
    """The topic's identity in the ledger. A recreated topic has another."""
    partitions: tuple[int, ...]


@dataclass(frozen=True)
class Offsets:
    low: int
    """The first offset that Kafka still holds."""
    stable: int
    """The end for a reader of committed messages: no open transaction lies before it."""
    high: int
    """The offset that the next message will get."""


class Topic:
    """Not thread-safe. Every call raises Unavailable when Kafka is unreachable."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        group: str = "tallystream",
        known_sources: Callable[[], Collection[int]] = tuple,
    ) -> None:
        """`known_sources` gives those that the store has for the topic's stream."""
        self._known_sources = known_sources
        self._sources: dict[tuple[str, str], int] = {}
        self.name = name
        self.group = group
        self.settings = settings
        self._failures: list[KafkaError] = []
        self._admin = self._new_admin()
        self._offset_reader: Consumer | None = None

    @classmethod
    def of(cls, db: Database, stream: str) -> Self:
        topic = db.project.stream(stream).topic
        if not topic:
            raise UsageError(f"The stream {stream} has no topic. Give it one, or use `load`.")
        return cls(settings_of(db.project), topic, db.group(stream), partial(db.sources, stream))

    def describe(self) -> Description:
        with self._translating_errors():
            cluster = self._admin.list_topics(self.name, TIMEOUT)
            found = cluster.topics[self.name]
            if found.error:
                raise KafkaException(found.error)
            topic_id = self._topic_id()
        identity = f"{cluster.cluster_id}/{self.name}", topic_id
        if identity not in self._sources:
            self._sources[identity] = self._source(*identity)
        return Description(self._sources[identity], tuple(sorted(found.partitions)))

    def rights(self) -> list[AclOperation] | None:
        """What the credentials may do with the topic. None if the brokers do not tell."""
        with self._translating_errors():
            asked = self._admin.describe_topics(TopicCollection([self.name]), **_WITH_RIGHTS)
            rights: list[AclOperation] | None = asked[self.name].result().authorized_operations
        return rights

    def group_rights(self) -> list[AclOperation] | None:
        with self._translating_errors():
            asked = self._admin.describe_consumer_groups([self.group], **_WITH_RIGHTS)
            rights: list[AclOperation] | None = asked[self.group].result().authorized_operations
        return rights

    def offsets(self, partitions: Iterable[int] | None = None) -> dict[int, Offsets]:
        wanted = self.describe().partitions if partitions is None else tuple(partitions)
        # In this order, so that low <= stable <= high while the topic grows.
        low = self._list(wanted, OffsetSpec.earliest())
        stable = self._list(wanted, OffsetSpec.latest())
        high = self._list(wanted, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)
        return {number: Offsets(low[number], stable[number], high[number]) for number in wanted}

    def epochs(self, partitions: Iterable[int]) -> dict[int, int]:
        """The current leader epoch of each partition whose broker tells it."""
        found = self._ask(partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)
        return {n: each.leader_epoch for n, each in found.items() if each.leader_epoch is not None}

    def offsets_at(self, moment: datetime, partitions: Iterable[int]) -> dict[int, int]:
        """Each partition's first message that was sent at or after a moment, or else its end."""
        ends = self._list(partitions, OffsetSpec.latest())
        found = self._list(ends, OffsetSpec.for_timestamp(max(0, int(moment.timestamp() * 1000))))
        return {number: ends[number] if at < 0 else at for number, at in found.items()}

    def committed(self, partitions: Iterable[int] | None = None) -> dict[int, int]:
        """The group's offsets, for the partitions in which it has one."""
        wanted = self.describe().partitions if partitions is None else partitions
        # The admin client's call for this can crash the process.
        reader = self._offset_reader = self._offset_reader or self.consumer()

        def ask() -> list[TopicPartition]:
            with self._translating_errors():
                reader.poll(0)
                found = reader.committed(
                    [TopicPartition(self.name, n) for n in wanted], 2 * TIMEOUT
                )
                if errors := [each.error for each in found if each.error]:
                    raise KafkaException(errors[0])
                return found

        found = retry(ask, _NoCoordinator, repeat(0.25, 40))
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def read(
        self, ranges: Mapping[int, range], size: int = 1000, *, skip_unreadable: bool = False
    ) -> Iterator[list[Message]]:
        """The committed messages that Kafka still holds in a range of each partition."""
        held = self.offsets(set(ranges) & set(self.describe().partitions))
        ends = {number: min(ranges[number].stop, each.stable) for number, each in held.items()}
        starts = {number: max(ranges[number].start, each.low) for number, each in held.items()}
        unread = {number for number in held if starts[number] < ends[number]}
        if not unread:
            return
        with closing(self.consumer()) as consumer, self._translating_errors():
            consumer.assign(self.at({number: starts[number] for number in unread}))
            last_message_at = time.monotonic()
            while unread:
                kept = []
                messages = consumer.consume(size, 0.02)
                for message in messages:
                    error, number, offset = message.error(), message.partition(), message.offset()
                    if error and skip_unreadable and error.code() in UNREADABLE:
                        continue
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    assert number is not None and offset is not None
                    if not error and offset < ends[number]:
                        kept.append(message)
                    if number in unread and offset + (not error) >= ends[number]:
                        unread.remove(number)
                        consumer.pause([TopicPartition(self.name, number)])
                if kept:
                    yield kept
                if messages:
                    last_message_at = time.monotonic()
                elif time.monotonic() - last_message_at > STALL:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def sample(self, size: int) -> list[Message]:
        """The newest messages, up to about `size`, from all partitions that hold any."""
        held = {number: each for number, each in self.offsets().items() if each.low < each.stable}
        share = -(-size // max(len(held), 1))
        newest = {number: range(each.stable - share, each.stable) for number, each in held.items()}
        return [message for messages in self.read(newest) for message in messages]

    def consumer(self, settings: Settings | None = None) -> Consumer:
        """A new client, which joins the group only if it subscribes."""
        return create(Consumer, self.settings, {"group.id": self.group, **(settings or {})})

    def at(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self.name, number, offset) for number, offset in offsets.items()]

    def close(self) -> None:
        if self._offset_reader:
            self._offset_reader.close()
        # An admin client has no `close`: it ends with its last reference.
        del self._admin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_admin(self) -> AdminClient:
        return create(AdminClient, self.settings, {"error_cb": self._failures.append})

    def _source(self, cluster_and_name: str, topic_id: str) -> int:
        """A topic gains an id when old brokers are upgraded, and then stays the same source."""
        by_name, by_id = source_of(cluster_and_name), source_of(topic_id)
        if topic_id == _NO_TOPIC_ID:
            return by_name
        known = self._known_sources()
        return by_name if by_name in known and by_id not in known else by_id

    def _topic_id(self) -> str:
        asked = self._admin.describe_topics(TopicCollection([self.name]), request_timeout=TIMEOUT)
        return str(asked[self.name].result().topic_id)

    def _list(
        self,
        partitions: Iterable[int],
        spec: OffsetSpec,
        level: IsolationLevel = IsolationLevel.READ_COMMITTED,
    ) -> dict[int, int]:
        return {number: each.offset for number, each in self._ask(partitions, spec, level).items()}

    def _ask(
        self, partitions: Iterable[int], spec: OffsetSpec, level: IsolationLevel
    ) -> dict[int, Any]:
        asked = {TopicPartition(self.name, number): spec for number in partitions}
        if not asked:
            return {}
        with self._translating_errors():
            found = self._admin.list_offsets(asked, isolation_level=level, request_timeout=TIMEOUT)
            return {key.partition: answer.result() for key, answer in found.items()}

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        self._admin.poll(0)
        try:
            yield
        except KafkaException as failure:
            self._admin.poll(0)
            del self._failures[:-10]
            error = self._translate(failure.args[0])
            if not isinstance(error, TopicMissing):
                # A client never accepts a lower leader epoch, which a restored cluster has.
                self._admin = self._new_admin()
            raise error from None
        self._failures.clear()

    def _translate(self, error: KafkaError) -> Error:
        brokers = f"Kafka at {self.settings.get('bootstrap.servers')}"
        if error.code() in _MISSING:
            return TopicMissing(
                f"{brokers} has no topic {self.name!r}. Create it, or correct the name."
            )
        # A request only times out. Why the connection failed is reported to `error_cb`.
        causes = [each for each in self._failures if each.code() != KafkaError._ALL_BROKERS_DOWN]
        cause = causes[-1] if causes and not is_denied(error) else error
        if is_denied(cause):
            return Error(
                f"{brokers} refuses access to the topic {self.name} or the group {self.group}: "
                f"{explain(cause)}. Check the `kafka` credentials, and their rights."
            )
        return (_NoCoordinator if error.code() in _NO_COORDINATOR else Unavailable)(
            f"Cannot reach {brokers} for the topic {self.name}: {explain(cause)}. Check that it "
            "runs, and the `kafka` settings."
        )


def check_topics(db: Database, stream: str) -> None:
    """Names a missing topic or an unreachable broker, which a consumer would wait for."""
    with Topic.of(db, stream) as topic:
        topic.describe()
    if name := db.project.streams[stream].dead_letters:
        with Topic(topic.settings, name) as dead_letters:
            dead_letters.describe()
