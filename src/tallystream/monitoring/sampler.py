"""Keeps each topic's end offsets, so that Convergence and Lag need no exporter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import structlog

from tallystream.clickhouse.base import Row
from tallystream.errors import Error
from tallystream.monitoring.panels import SAMPLE_SECONDS, with_topic
from tallystream.sources.kafka.history import NO_END, History
from tallystream.sources.kafka.topics import Offsets, Topic
from tallystream.storage.database import Database
from tallystream.storage.ledger import READ
from tallystream.storage.ranges import subtract_ranges
from tallystream.storage.samples import first_beyond, latest_samples, write_samples

log = structlog.get_logger()


class Sampler:
    """Joins no group and moves no offset. Workers that share a store take turns."""

    def __init__(self, db: Database, clock: Callable[[], datetime] = lambda: datetime.now(UTC)):
        self._db = db
        self._clock = clock
        self._streams = with_topic(db.project)
        self._topics: dict[str, Topic] = {}
        self._failing: set[str] = set()
        self._slot: int | None = None

    def sample(self) -> None:
        """Does nothing until a sample is due. A failure is logged once, and stops nothing."""
        slot = _slot(self._clock())
        if slot == self._slot or not self._streams:
            return
        self._slot = slot
        with self._tolerating("the store"):
            store, rows = self._db.store, []
            latest = {row["stream"]: row for row in latest_samples(store, self._streams)}
            for stream in self._streams:
                with (
                    self._tolerating(f"the stream {stream}"),
                    self._db.attempts.watch(stream, "sample", "broker"),
                ):
                    if stream not in latest or _slot(latest[stream]["at"]) != slot:
                        rows.append(self._take(stream, latest.get(stream)))
            write_samples(store, rows)

    def close(self) -> None:
        while self._topics:
            self._topics.popitem()[1].close()

    @contextmanager
    def _tolerating(self, part: str) -> Iterator[None]:
        try:
            yield
            self._failing.discard(part)
        except Error as error:
            if part not in self._failing:
                log.warning("cannot sample end offsets", at=part, why=str(error))
            self._failing.add(part)

    def _take(self, stream: str, previous: Row | None) -> Row:
        if stream not in self._topics:
            self._topics[stream] = Topic.of(self._db, stream)
        topic = self._topics[stream]
        described = topic.describe()
        # The ends are read last, so that nothing seems to land before it is produced.
        history = History(self._db, stream, described.source)
        committed = topic.committed(described.partitions)
        offsets = topic.offsets(described.partitions)
        ends = [offsets[number].high for number in described.partitions]
        positions = self._positions(stream, history, committed, offsets)
        lag = sum(ends) - sum(positions)
        now = self._clock()
        # By our own samples, since producers can put any timestamp on a message.
        store, source = self._db.store, described.source
        waiting = first_beyond(store, previous, source, positions) if lag and previous else None
        read = history.covered(READ).values()
        return {
            "stream": stream,
            "at": now,
            "source": source,
            "consumer_group": topic.group,
            "ends": ends,
            "produced": sum(ends),
            "landed": sum(len(each) for ranges in read for each in subtract_ranges(ranges, [])),
            "lag": lag,
            "waiting_since": min(waiting or now, now),
        }

    def _positions(
        self, stream: str, history: History, committed: dict[int, int], offsets: dict[int, Offsets]
    ) -> list[int]:
        """Each partition's first unread offset, by the ledger or the group, whichever is behind.

        What retention takes from a stuck consumer stays unread, so its lag goes on growing.
        """
        if not history.begun:
            latest = self._db.project.streams[stream].start == "latest"
            return [each.high if latest else each.low for each in offsets.values()]
        covered = history.covered()
        return [
            min(
                subtract_ranges([range(NO_END)], covered[number])[0].start,
                max(committed.get(number, NO_END), each.low),
                each.high,
            )
            for number, each in offsets.items()
        ]


def _slot(moment: datetime) -> int:
    return int(moment.timestamp()) // SAMPLE_SECONDS
