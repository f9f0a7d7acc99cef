"""Consumes one stream: this thread polls and fills a batch while a worker stores the one before.

The group says which partitions are ours. We fetch them only once `resume` has said from where, and
stop fetching, but go on polling, whenever there is no room for more. A log can be cut back only by
an election or a restart, so after either we store what was read before it and call `resume` again.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.errors import Error, Unavailable
from tallystream.sources.kafka.bounds import batch_bounds, fetch_bounds
from tallystream.sources.kafka.buffer import Buffer, ReadyBatch
from tallystream.sources.kafka.clients import UNREADABLE, explain, is_denied
from tallystream.sources.kafka.positions import StreamPosition, locate, resume
from tallystream.sources.kafka.topics import Topic, TopicMissing
from tallystream.sources.kafka.worker import Sleep, Worker
from tallystream.storage.database import Database
from tallystream.storage.ledger import Span
from tallystream.telemetry.spans import consume_span

log = structlog.get_logger()

StoreBatch = Callable[[Batch, Sequence[Span], Callable[[], object]], Report]
"""Stores a batch with the offsets that it covers, and then calls the commit."""

POLL_SECONDS = 0.1
"""Seconds that one poll waits."""
IDLE_POLL_SECONDS = 0.5
"""The same, for the first message of a batch when there is nothing else to do."""
HOLD_SECONDS = 5.0
"""Seconds that a full batch waits for the worker, unpolled, before fetching pauses."""
FLUSH_SECONDS = 20.0
"""Seconds for storing what has been read, when the partitions are revoked or the process stops."""
WATCH_SECONDS = 10.0
"""Seconds between checks of an idle topic for a new leader or a recreation."""

# To go on past messages that cannot be unpacked would lose them in silence.
_FATAL = UNREADABLE | {
    KafkaError._FATAL,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_SESSION_TIMEOUT,
}
_DISCONNECTED = (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)
_NOT_IN_LOG = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)


class Recreated(Error):
    """The topic is no longer the one that was being read."""


@dataclass(frozen=True)
class DrainEnd:
    """The offset at which a drain ends, in each partition."""

    source: int
    ends: Mapping[int, int]

    def capped_at(self, position: StreamPosition) -> "DrainEnd":
        """A log that is cut back during the drain may never reach its old end again."""
        highs = {number: held.high for number, held in position.held.items()}
        return DrainEnd(
            self.source, {n: min(end, highs.get(n, end)) for n, end in self.ends.items()}
        )

    def reached(self, positions: Mapping[int, int]) -> bool:
        return all(positions.get(number, -1) >= end for number, end in self.ends.items())


@dataclass
class Task:
    """What a consumer is to do, and how far it has come. Other threads may read it."""

    stream: str
    drain_end: DrainEnd | None = None
    load_id: str = ""
    report: Report = field(default_factory=Report)
    done: bool = False
    retry_reason: Callable[[], str | None] = lambda: None
    """Why the consumer is waiting to try again, if it is."""


class GroupMember:
    """One Kafka client, from joining the consumer group to leaving it."""

    def __init__(
        self, db: Database, task: Task, store: StoreBatch, topic: Topic, sleep: Sleep
    ) -> None:
        self._db, self._task, self._store_batch, self._topic = db, task, store, topic
        self._log = log.bind(stream=task.stream)
        self._consumer = topic.consumer({**fetch_bounds(db.project), "error_cb": self._on_error})
        self._worker = Worker(task.stream, db.plans[task.stream].private, sleep, db.attempts)
        task.retry_reason = lambda: self._worker.retry_reason
        self._owned: list[int] = []
        self._buffer: Buffer | None = None
        self._fetching: set[int] = set()
        self._needs_cut_check = False
        """Whether a log may have been cut back since `resume` began."""
        self._newer_epochs: dict[int, int] = {}
        self._has_begun = self._cluster_was_down = self._needs_new_client = False
        self._source = task.drain_end.source if task.drain_end else None
        self._watch_at = self._commit_at = 0.0
        self._warned_at = -WATCH_SECONDS

    def run(self, stop: threading.Event) -> None:
        with closing(self._consumer), closing(self._worker):
            self._consumer.subscribe(
                [self._topic.name], self._on_assign, self._on_revoke, self._on_lost
            )
            try:
                while not (stop.is_set() or self._task.done or self._needs_new_client):
                    self._poll()
                    finished = self._worker.finished()
                    if time.monotonic() >= self._commit_at:
                        self._commit_stored()
                    if finished and not self._needs_new_client:
                        self._start_next_job()
                self._flush()
            finally:
                self._drop_buffer()

    # The polling thread

    def _poll(self) -> None:
        buffer = self._buffer
        if self._needs_cut_check:
            if self._fetching:
                self._fetch({})
        elif buffer and self._fetching and not buffer.room:
            if self._worker.finished(0 if self._worker.retry_reason else HOLD_SECONDS):
                return
            self._log.info("paused")
            self._fetch({})
        elif buffer and buffer.room and buffer.unread.keys() != self._fetching:
            self._fetch(buffer.unread)
        if buffer and self._fetching:
            idle = not (buffer.pending or self._worker.busy or self._task.drain_end)
            messages = self._consumer.consume(
                *((1, IDLE_POLL_SECONDS) if idle else (buffer.room, POLL_SECONDS))
            )
        elif self._worker.busy:
            self._worker.finished(POLL_SECONDS)
            messages = self._consumer.consume(1, 0)
        else:
            messages = self._consumer.consume(1, POLL_SECONDS)
        events = list(filter(Message.error, messages))
        if events:
            messages = list(filterfalse(Message.error, messages))
        if any(each.code() in _DISCONNECTED for each in filter(None, map(Message.error, events))):
            self._needs_cut_check = True
        # A rebalance inside the call has replaced the buffer, and the messages are no longer ours.
        if messages and self._buffer and not self._needs_cut_check:
            self._newer_epochs = self._buffer.add(messages)
            self._needs_cut_check = bool(self._newer_epochs)
        for event in events:
            self._on_event(event)

    def _start_next_job(self) -> None:
        buffer = self._buffer
        if buffer and (buffer.due or (self._needs_cut_check and buffer.pending)):
            self._worker.start(partial(self._store, buffer.take()))
        elif buffer and self._needs_cut_check:
            self._fetch({})
            self._flush()
        elif self._owned and not buffer:
            self._needs_cut_check = False
            self._worker.start(partial(self._resume, self._owned), self._start_fetching)
        elif time.monotonic() >= self._watch_at and not (buffer and buffer.pending):
            self._watch_at = time.monotonic() + (1 if self._task.drain_end else WATCH_SECONDS)
            self._worker.start(
                partial(self._watch, buffer.epochs if buffer else {}), self._on_watched
            )

    def _on_watched(self, elected: bool) -> None:
        self._needs_cut_check |= elected

    def _fetch(self, positions: Mapping[int, int]) -> None:
        self._consumer.assign(self._topic.at(positions))
        self._fetching = set(positions)

    def _start_fetching(self, position: StreamPosition) -> None:
        if self._cluster_was_down:
            # A client never accepts a lower leader epoch, which a restored cluster has.
            self._needs_new_client = True
            return
        task, self._has_begun = self._task, True
        starts = {number: position.next[number] for number in self._owned}
        bounds = batch_bounds(self._db.project, task.stream)
        stream = self._db.project.streams[task.stream].model_copy(update={"batch": bounds})
        if drain_end := task.drain_end:
            task.drain_end = drain_end.capped_at(position)
        # An epoch that was seen on a message before the check is covered by it.
        seen, self._newer_epochs = self._newer_epochs, {}
        epochs = {n: max(epoch, seen.get(n, epoch)) for n, epoch in position.epochs.items()}
        limits = task.drain_end.ends if task.drain_end else None
        self._buffer = Buffer(
            task.stream, stream, position.history, epochs, task.load_id, starts, limits
        )
        self._log.info("assigned", topic=self._topic.name, offsets=starts)

    def _flush(self) -> None:
        """Stores what has been read, if that can be done in time. If not, it is read again."""
        deadline = time.monotonic() + FLUSH_SECONDS
        buffer = self._buffer
        self._worker.stop_retrying()
        with suppress(Unavailable):
            if self._worker.finished(FLUSH_SECONDS) and buffer and buffer.pending:
                self._worker.start(partial(self._store, buffer.take()))
                self._worker.finished(deadline - time.monotonic())
        self._commit_stored()
        self._drop_buffer()

    def _commit_stored(self) -> None:
        """Not the worker's job: the client admits one call at a time, and a revoke is in one."""
        if self._buffer and self._buffer.stored != self._buffer.committed:
            self._commit(self._buffer, self._buffer.stored)

    def _commit(self, buffer: Buffer, positions: Mapping[int, int]) -> None:
        """A failure costs only redeliveries, so it holds up nothing."""
        try:
            results = self._consumer.commit(offsets=self._topic.at(positions), asynchronous=False)
            if errors := [each.error for each in results if each.error]:
                raise KafkaException(errors[0])
        except KafkaException as failure:
            self._commit_at = time.monotonic() + 1
            self._log.warning("commit failed", why=explain(failure.args[0]))
            return
        buffer.committed = positions
        if self._task.drain_end and not buffer.unread:
            self._watch_at = 0

    def _drop_buffer(self) -> None:
        self._worker.abandon()
        self._buffer, self._fetching = None, set()

    def _on_assign(self, _: object, partitions: list[TopicPartition]) -> None:
        self._drop_buffer()
        self._owned = [each.partition for each in partitions]
        self._fetch({})

    def _on_revoke(self, *_: object) -> None:
        self._flush()
        self._owned = []

    def _on_lost(self, *_: object) -> None:
        self._log.warning("the group has given our partitions to others", partitions=self._owned)
        self._drop_buffer()
        self._owned = []

    def _on_event(self, event: Message) -> None:
        error, partition, offset = event.error(), event.partition(), event.offset()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            # This carries the position over transaction markers and aborted messages.
            if (
                self._buffer
                and not self._needs_cut_check
                and partition is not None
                and offset is not None
            ):
                self._buffer.advance(partition, offset)
        elif error.code() in _NOT_IN_LOG:
            # Our offset is no longer in the log. `resume` finds out why, and records any loss.
            self._fetch({})
            self._flush()
        else:
            self._on_error(error)

    def _on_error(self, error: KafkaError) -> None:
        if error.fatal() or is_denied(error) or error.code() in _FATAL:
            raise Error(
                f"Cannot consume {self._topic.name} in the group {self._topic.group}: "
                f"{explain(error)}. No offset was committed past what is stored."
            )
        # A broker that comes back from a backup can have the same epochs as before.
        self._needs_cut_check |= error.code() in _DISCONNECTED
        self._cluster_was_down |= self._has_begun and error.code() == KafkaError._ALL_BROKERS_DOWN
        if time.monotonic() >= self._warned_at + WATCH_SECONDS:
            self._warned_at = time.monotonic()
            self._log.warning("kafka", why=explain(error))

    # The worker's thread

    def _resume(self, partitions: list[int]) -> StreamPosition:
        self._check_source(self._topic.describe().source)
        position = resume(self._db, self._task.stream, self._topic, partitions)
        self._check_source(position.source)
        if not position.next.keys() >= set(partitions):
            raise Unavailable(f"Not every broker knows the new partitions of {self._topic.name}.")
        return position

    def _store(self, ready: ReadyBatch) -> None:
        # If the topic is deleted and not yet created again, these messages are from the old one.
        with suppress(TopicMissing):
            self._check_source(self._topic.describe().source)
        batch = ready.batch
        size = batch.rows["value"].nbytes
        self._log.info("consumed", messages=len(batch), bytes=size, offsets=ready.offsets)
        topic, headers = self._topic, batch.rows["headers"]
        with consume_span(batch.stream, topic.name, topic.group, len(batch), headers):
            self._task.report += self._store_batch(batch, ready.spans, ready.commit)

    def _watch(self, epochs: Mapping[int, int]) -> bool:
        """Returns whether a partition has had an election since it had these epochs."""
        self._check_source(self._topic.describe().source)
        if any(now > epochs[number] for number, now in self._topic.epochs(epochs).items()):
            return True
        # Other members of the group may hold some of the partitions.
        if drain_end := self._task.drain_end:
            position = locate(self._db, self._task.stream, self._topic)
            self._task.done = drain_end.capped_at(position).reached(position.next)
        return False

    def _check_source(self, source: int) -> None:
        self._source = self._source or source
        if source != self._source:
            raise Recreated(f"The topic {self._topic.name} was deleted and created again.")
