"""The contenders other than Tallystream. Each is a process, given its job as one JSON argument."""

import csv
import gc
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

CLIENT = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
"""The fetch settings that Tallystream uses, so that none waits longer on the client than it."""


def read_job():
    """Has `brokers`, `topics`, `group`, `workload`, `messages` and a scratch `folder`."""
    # Tallystream also keeps the collector out of its loop.
    gc.set_threshold(1_000_000)
    return SimpleNamespace(**json.loads(sys.argv[1]))


def read_shops(job):
    with Path(job.folder, "items.csv").open(newline="") as file:
        return {int(row["id"]): row["shop"] for row in csv.DictReader(file)}


def polls(job):
    """Yields the consumer and each list of messages, until all of the topic has been read."""
    from confluent_kafka import Consumer

    settings = {"bootstrap.servers": job.brokers, "group.id": job.group, **CLIENT}
    consumer = Consumer(settings | {"auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe(job.topics)
    job.left = job.messages
    while job.left:
        if messages := consumer.consume(min(job.left, 5000), 0.1):
            start_clock(job)
            job.left -= len(messages)
            yield consumer, messages
    consumer.close()


def start_clock(job):
    job.started = getattr(job, "started", None) or time.time()


def report(job, stopped, count, amount=None):
    print(json.dumps({"start": job.started, "stop": stopped, "count": count, "amount": amount}))
