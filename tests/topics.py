"""A small project on a topic, for the consumer's tests."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tallystream.runtime.consuming import consume
from tallystream.sources.kafka.consumer import Task
from tallystream.storage.ranges import subtract_ranges


def project(work, kafka, topic, settings=None, **stream):
    """The fact has no key, so a message that was taken twice or for another would show."""
    stream = {
        "topic": topic,
        "fields": {"n": "int", "at": "timestamp"},
        "batch": {"interval": "50ms"},
        **stream,
    }
    return work.write(
        f"""
        kafka: {json.dumps({"bootstrap.servers": kafka.address, **(settings or {})})}
        streams:
          events: {json.dumps(stream)}
        facts:
          events: {{time: at, from: events}}
        metrics:
          total: {{fact: events, measure: sum(n)}}
        """
    )


def events(first, until):
    return [{"n": n, "at": f"2026-03-01T{n % 24:02}:00:00Z"} for n in range(first, until)]


def numbers(db):
    return [row["n"] for row in db.store.rows("SELECT n FROM events ORDER BY n")]


def outcomes(db, stream="events"):
    found = Counter()
    for tally in db.ledger.outcome_counts(stream):
        found[tally.outcome] += tally.messages
    return found


def spans(db, kind, partition=0):
    chosen = [s for s in db.ledger.spans("events") if (s.kind, s.partition) == (kind, partition)]
    return subtract_ranges([range(span.first, span.until) for span in chosen], [])


@contextmanager
def consuming(db, **options):
    """A consumer in a thread. The task's `ended` is its future."""
    task, stop = Task("events"), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        task.ended = thread.submit(consume, db, task, stop, **options)
        try:
            yield task
        finally:
            stop.set()
            task.ended.result()
