"""Prometheus gauges of the store's state. Every worker gives the same ones: take their maximum.

Alerts rest on these and not on counters, which start at zero and miss a drain in another process.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.plans import DIMENSION_GAP
from tallystream.errors import Error
from tallystream.monitoring import panels
from tallystream.monitoring.status import lost_ranges
from tallystream.storage.database import Database
from tallystream.storage.parked import PARKED
from tallystream.storage.rejects import REJECTS

RECENT_MINUTES = 15
PATIENCE = 8.0
"""Seconds for the store's answers. Prometheus gives a scrape ten."""

# One thread, so that scrapes of a store that hangs do not pile up.
_reader = ThreadPoolExecutor(1, "gauges")


@dataclass(frozen=True)
class StoreGauges:
    """A collector. While the store is away it says only that, and the counters still get out."""

    current: Callable[[], Database]

    def collect(self) -> list[GaugeMetricFamily]:
        reading = _reader.submit(lambda: list(_gauges(self.current())))
        try:
            gauges = reading.result(PATIENCE)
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
    for column, text in (("arrived", "."), ("rejected", " and stand rejected.")):
        yield _gauge(
            f"recent_{column}_messages",
            f"Messages that arrived in the last {RECENT_MINUTES} minutes{text}",
            ["stream"],
            [(row["stream"], row[column]) for row in recent],
        )
    yield from _topic_gauges(db)
    yield from _dimension_gauges(db)


def _topic_gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    streams = panels.with_topic(db.project)
    samples = db.store.rows(panels.latest_samples(streams)) if streams else []
    sampled = {row["stream"]: row["at"].timestamp() for row in samples}
    yield _gauge(
        "last_sample_timestamp_seconds",
        "When Kafka last gave the topic's end offsets; 0 if it never has.",
        ["stream"],
        [(stream, sampled.get(stream, 0)) for stream in streams],
    )
    yield _gauge(
        "lag_messages",
        "Offsets not yet read, summed over partitions.",
        ["stream", "group"],
        [(row["stream"], row["consumer_group"], row["lag"]) for row in samples],
    )
    yield _gauge(
        "lag_seconds",
        "How long the oldest unread offset has been seen waiting.",
        ["stream", "group"],
        [(row["stream"], row["consumer_group"], row["lag_seconds"]) for row in samples],
    )
    lost = {stream: lost_ranges(db.ledger.spans(stream)) for stream in streams}
    yield _gauge(
        "lost_messages",
        "Offsets that Kafka deleted before they were read.",
        ["stream"],
        [(name, sum(span.until - span.first for span in spans)) for name, spans in lost.items()],
    )


def _dimension_gauges(db: Database) -> Iterator[GaugeMetricFamily]:
    parked = db.store.rows(f"""
        SELECT stream, arrayJoin(arrayDistinct(waits.dimension)) AS dimension, count()
        FROM {PARKED.name} FINAL WHERE NOT resolved GROUP BY ALL""")
    gaps = db.store.rows(f"""
        SELECT stream, count() FROM {REJECTS.name} FINAL
        WHERE NOT resolved AND class = {literal(DIMENSION_GAP)} GROUP BY ALL""")
    waiting = {
        (stream, dimension): 0
        for stream, plan in db.plans.items()
        for route in plan.routes
        for dimension in route.dimensions
    } | {(row["stream"], row["dimension"]): row["count()"] for row in parked}
    gave_up = {stream: 0 for stream, _ in waiting} | {row["stream"]: row["count()"] for row in gaps}
    yield _gauge(
        "parked_messages",
        "Messages that wait for a row of the dimension.",
        ["stream", "dimension"],
        [(*labels, count) for labels, count in waiting.items()],
    )
    yield _gauge(
        "dimension_gap_messages",
        "Messages that stand rejected because their dimension row never came.",
        ["stream"],
        gave_up.items(),
    )
