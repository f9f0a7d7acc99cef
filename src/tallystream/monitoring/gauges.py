"""Prometheus gauges of the store's state. Every worker gives the same ones: take their maximum.

Alerts use these and not the counters, which start at zero and miss a drain in another process.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily

from tallystream.errors import Error
from tallystream.monitoring import panels
from tallystream.monitoring.state import CONDITIONS, WAITS, read_state
from tallystream.monitoring.status import lost_ranges
from tallystream.storage.database import Database
from tallystream.storage.parked import parked_by_dimension
from tallystream.storage.rejects import dimension_gaps
from tallystream.storage.samples import latest_samples

RECENT_MINUTES = 15
TIMEOUT_SECONDS = 8.0
"""Seconds for the store's answers. Prometheus gives a scrape ten."""

# One thread, so that scrapes of a store that hangs do not pile up.
_reader = ThreadPoolExecutor(1, "gauges")


@dataclass(frozen=True)
class StoreGauges:
    """A collector. If the store is unreachable it gives only `store_up`, so the scrape works."""

    current: Callable[[], Database]

    def collect(self) -> list[GaugeMetricFamily]:
        reading = _reader.submit(lambda: list(_gauges(self.current())))
        try:
            gauges = reading.result(TIMEOUT_SECONDS)
        except (Error, TimeoutError):
            reading.cancel()
            gauges = []
        return [_gauge("store_up", "Whether the store answered.", [], [[bool(gauges)]]), *gauges]


def _gauge(
    name: str, text: str, labels: list[str], rows: Iterable[Sequence[object]]
) -> GaugeMetricFamily:
    """Each row is its labels' values, then the number."""
    family = GaugeMetricFamily(f"tallystream_{name}", text, labels=labels)
    for *values, number in rows:
        assert isinstance(number, int | float)
        family.add_metric(list(map(str, values)), number)
    return family


def _gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    now = int(time.time())
    window = panels.Window.of(now - 60 * RECENT_MINUTES, now, 60, db.project.streams)
    written = db.store.rows(panels.freshness(db.project, window))
    yield _gauge(
        "last_write_timestamp_seconds",
        "When a row of the stream last reached a fact or a dimension; 0 if none has.",
        ["stream"],
        [(row["stream"], at.timestamp() if (at := row["written_at"]) else 0) for row in written],
    )
    recent = db.store.rows(panels.rejects(db.project, window))
    for column, text in (("arrived", "."), ("rejected", " and are still rejected.")):
        yield _gauge(
            f"recent_{column}_messages",
            f"Messages that arrived in the last {RECENT_MINUTES} minutes{text}",
            ["stream"],
            [(row["stream"], row[column]) for row in recent],
        )
    yield from _state_gauges(db)
    yield from _topic_gauges(db)
    yield from _dimension_gauges(db)


def _state_gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    streams = read_state(db).streams.items()
    yield _gauge(
        "stream_state",
        "1 for the state that the stream is in, and 0 for the others.",
        ["stream", "state"],
        [(name, state, it.state == state) for name, it in streams for state in CONDITIONS],
    )
    yield _gauge(
        "stream_waiting",
        "1 for what the stream waits for, if anything, and 0 for the rest.",
        ["stream", "waiting_for"],
        [(name, what, it.waiting_for == what) for name, it in streams for what in WAITS],
    )


def _topic_gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    streams = panels.with_topic(db.project)
    samples = latest_samples(db.store, streams)
    sampled = {row["stream"]: row["at"].timestamp() for row in samples}
    yield _gauge(
        "last_sample_timestamp_seconds",
        "When Kafka last gave the topic's end offsets; 0 if it never has.",
        ["stream"],
        [(stream, sampled.get(stream, 0)) for stream in streams],
    )
    for name, column, text in (
        ("lag_messages", "lag", "Offsets not yet read, summed over partitions."),
        ("lag_seconds", "lag_seconds", "How long the oldest unread offset has been seen waiting."),
    ):
        lags = [(row["stream"], row["consumer_group"], row[column]) for row in samples]
        yield _gauge(name, text, ["stream", "group"], lags)
    lost = {stream: lost_ranges(db.ledger.spans(stream)) for stream in streams}
    yield _gauge(
        "lost_messages",
        "Offsets that Kafka deleted before they were read.",
        ["stream"],
        [(name, sum(span.until - span.first for span in spans)) for name, spans in lost.items()],
    )


def _dimension_gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    parked = parked_by_dimension(db.store)
    waiting = {
        (stream, dimension): 0
        for stream, plan in db.plans.items()
        for route in plan.routes
        for dimension in route.dimensions
    } | {(row["stream"], row["dimension"]): row["messages"] for row in parked}
    gave_up = {stream: 0 for stream, _ in waiting} | dimension_gaps(db.store)
    yield _gauge(
        "parked_messages",
        "Messages that wait for a row of the dimension.",
        ["stream", "dimension"],
        [(*labels, count) for labels, count in waiting.items()],
    )
    yield _gauge(
        "dimension_gap_messages",
        "Messages that are rejected because their dimension row never came.",
        ["stream"],
        gave_up.items(),
    )
