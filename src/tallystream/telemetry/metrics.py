"""Prometheus counters of this process's own work. With several workers, sum them."""

import threading
from collections import defaultdict

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from tallystream.batch.report import Report

OUTCOMES = ("accepted", "skipped", "rejected", "parked")
MOST_SKIP_LABELS = 50
LONGEST_SKIP_LABEL = 100
OTHER = "_other"
"""Stands for the skip labels past those bounds, since producers choose them."""

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(name, text, ["stream", *labels], "tallystream", registry=REGISTRY)


_DELIVERIES = _counter("deliveries", "Deliveries, with redeliveries.")
_REDELIVERIES = _counter("redeliveries", "Deliveries of a message that the ledger already had.")
_OUTCOMES = _counter("outcomes", "Messages classified, by outcome.", "outcome")
_ROUTED = _counter("routed_rows", "Rows that each route took.", "route")
_SKIPS = _counter("skips", "Skipped messages, by the value of `skips.by`.", "label")
_REJECTS = _counter("rejects", "Rejected messages, by class.", "class")
_WARNINGS = _counter("warnings", "Messages that failed a check with `else: warn`.", "check")
_MISSES = _counter("dimension_misses", "Lookups that found no row.", "dimension")
_DEAD_LETTERS = _counter("dead_letters", "Rejects sent to the dead-letter topic.")
_RETRIES = _counter("retries", "Batches tried again because a service was unreachable.", "cause")
_DURATION = Histogram(
    "batch_duration_seconds",
    "Time to classify and store a batch.",
    ["stream"],
    "tallystream",
    registry=REGISTRY,
    buckets=(0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)

_skip_labels: defaultdict[str, set[str]] = defaultdict(set)
_labels_lock = threading.Lock()


def record_batch(stream: str, report: Report, seconds: float) -> None:
    _DURATION.labels(stream).observe(seconds)
    _DELIVERIES.labels(stream).inc(report.delivered)
    _REDELIVERIES.labels(stream).inc(report.redelivered)
    _DEAD_LETTERS.labels(stream).inc(report.dead_letters)
    for outcome in OUTCOMES:
        _OUTCOMES.labels(stream, outcome).inc(getattr(report, outcome))
    for counter, counts in (
        (_ROUTED, report.routed),
        (_REJECTS, report.rejects),
        (_WARNINGS, report.warnings),
        (_MISSES, report.misses),
    ):
        for label, count in counts.items():
            counter.labels(stream, label).inc(count)
    for label, count in report.skips.items():
        _SKIPS.labels(stream, _bounded(stream, label)).inc(count)


def record_retry(stream: str, cause: str) -> None:
    """`cause` is one of a fixed few words, never an error's text."""
    _RETRIES.labels(stream, cause).inc()


def _bounded(stream: str, label: str) -> str:
    with _labels_lock:
        known = _skip_labels[stream]
        if len(known) < MOST_SKIP_LABELS and len(label) <= LONGEST_SKIP_LABEL:
            known.add(label)
        return label if label in known else OTHER
