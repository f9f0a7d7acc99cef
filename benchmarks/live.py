"""`tallystream run` under steady traffic, and then under none."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import httpx
import numpy as np
import psutil
from confluent_kafka import Producer

from benchmarks.contenders import TALLYSTREAM, scratch, totals
from benchmarks.projects import write_project
from benchmarks.topics import Topic
from benchmarks.workloads import Workload
from tallystream.clickhouse.engine import Engine
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.workspace import open_database
from tests.support import eventually

RATE = 1600
ASK_EVERY = 0.1


def live(cluster, options):
    # With one partition, a count of n means that the first n events are in it.
    with Topic.create(cluster, Workload("small"), partitions=1) as topic, scratch() as folder:
        write_project(folder, cluster.address, topic.names, topic.workload)
        log = folder / "log"
        command = [*TALLYSTREAM, "run", "--port", "0", "--project", folder]
        with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
            try:
                eventually(lambda: '"assigned"' in log.read_text())
                url = re.findall(r"Serving on (\S+)", log.read_text())[0]
                yield "live", "traffic", _traffic(topic, folder, url, options.seconds)
                yield "live", "idle", _idle(psutil.Process(process.pid), options.seconds)
            finally:
                process.terminate()


def _traffic(topic, folder, url, seconds):
    bodies, _, expected = topic.workload.messages(0, RATE * seconds)
    with open_database(folder) as db:
        parts_before = _parts_created(db)
        with ThreadPoolExecutor(1) as thread, httpx.Client(base_url=url, timeout=60) as api:
            sending = thread.submit(_send, topic, bodies.to_pylist())
            counts, answered = [0], [0.0]
            while counts[-1] < len(bodies):
                time.sleep(ASK_EVERY)
                counts.append(api.get("/api/v1/query/count").json()["rows"][0]["value"])
                answered.append(time.time())
        waits = np.array(answered)[np.searchsorted(counts, range(1, len(bodies) + 1))]
        waits -= sending.result()
        parts = _parts_created(db) - parts_before
        if totals(db) != expected:
            raise SystemExit(f"tallystream counted {totals(db)}, and was sent {expected}.")
    median, p99 = np.percentile(waits, [50, 99])
    return {"median": median, "p99": p99, "parts_per_minute": parts * 60 / seconds}


def _send(topic, bodies):
    """Gives the time at which each message was handed to the producer."""
    producer = Producer({"bootstrap.servers": topic.cluster.address})
    producer.list_topics(topic.names[0])
    began, sent = time.time(), []
    for number, body in enumerate(bodies):
        if number % 16 == 0:
            time.sleep(max(0, began + number / RATE - time.time()))
        sent.append(time.time())
        producer.produce(topic.names[0], body)
    producer.flush()
    return sent


def _parts_created(db):
    """A table numbers the parts that inserts make, and a merge keeps the highest number."""
    return db.store.rows("""
        SELECT sum(last) AS parts FROM (
            SELECT max(max_block_number) AS last FROM system.parts
            WHERE database = currentDatabase() GROUP BY table)""")[0]["parts"]


def _idle(process, seconds):
    # The last buckets settle first.
    time.sleep(min(seconds, 15))
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return {"core_share": (sum(process.cpu_times()[:2]) - before) / seconds}


def statements(cluster, options):
    """Counts what the engine runs for one batch, after a first one has warmed the pipeline."""
    for name, workload in (("clean", Workload("small")), ("dirty", Workload("small", dirty=True))):
        with scratch() as folder:
            write_project(folder, cluster.address, ["unread"], workload)
            with open_database(folder) as db, Pipeline(db, "events") as pipeline:
                for first in (0, RATE):
                    batch = workload.batch(first, first + RATE)[0]
                    with patch.object(
                        Engine, "fetch", autospec=True, side_effect=Engine.fetch
                    ) as run:
                        pipeline.process(batch)
        yield "statements", name, {"statements": run.call_count}
