"""Cases that drain a backlog. Each yields its runs, as (case, contender, figures)."""

import json
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.contenders import drain, run_peer, run_tallystream, scratch
from benchmarks.projects import write_project
from benchmarks.topics import STEP, Topic
from benchmarks.workloads import Totals, Workload
from tallystream import UsageError, connect
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.runtime.workspace import open_database

SIZES = {"small": 1, "avro": 1, "uuid": 1, "orders": 0.5, "hits": 0.25, "mixed": 0.5}
"""Each workload's messages, as a share of `--messages`."""

CASES = {
    "small": (Workload("small"), ["tallystream", "quix", "loader", "redis_counters", "bare"]),
    "avro": (Workload("avro"), ["tallystream", "quix", "loader", "bare"]),
    "protobuf": (Workload("protobuf"), ["tallystream"]),
    "uuid": (Workload("uuid"), ["tallystream", "quix", "loader"]),
    "orders": (Workload("orders"), ["tallystream", "loader"]),
    "hits": (Workload("hits"), ["tallystream", "loader"]),
    "mixed": (Workload("mixed"), ["tallystream"]),
    "uniform": (Workload("uniform"), ["tallystream"]),
    **{f"{kind}-dirty": (Workload(kind, dirty=True), ["tallystream"]) for kind in SIZES},
    "shared": (Workload("small", items=200_000, streams=4), ["tallystream", "quix"]),
    "lookup": (Workload("small", items=1_000_000), ["tallystream", "no_lookup"]),
    "telemetry": (Workload("small", traced=True), ["tallystream", "spans"]),
}


def throughput(cluster, options, names):
    """Every round runs each contender on each topic, so that all see the same machine."""
    with ExitStack() as held:
        topics = {name: held.enter_context(Topic.create(cluster, CASES[name][0])) for name in names}
        for topic in topics.values():
            share = (SIZES | {"uniform": SIZES["mixed"]}).get(topic.workload.kind, 1)
            topic.fill(0, int(options.messages * share))
        for number in range(options.rounds):
            for name, topic in topics.items():
                for contender in CASES[name][1][:: -1 if number % 2 else 1]:
                    if contender in (options.only or [contender]):
                        size = {"message_bytes": topic.bytes / topic.messages}
                        yield name, contender, _run(contender, topic) | size


def memory(cluster, options):
    for name, times in (("once", 1), ("tenfold", 10)):
        with Topic.create(cluster, Workload("small")) as topic:
            yield "memory", name, run_tallystream(topic.fill(0, times * options.messages))


def width(cluster, options):
    """Many partitions, many streams, and a `by` column with a value for each message."""
    with Topic.create(cluster, Workload("small"), partitions=200) as topic:
        yield "width", "200 partitions", run_tallystream(topic.fill(0, options.messages))
    with Topic.create(cluster, Workload("small", streams=50), partitions=1) as topic:
        yield "width", "50 streams", run_tallystream(topic.fill(0, 3 * options.messages))
    with Topic.create(cluster, Workload("small")) as topic, scratch() as folder:
        write_project(folder, cluster.address, topic.names, topic.workload)
        project = json.loads((file := folder / "tallystream.yaml").read_text())
        project["facts"]["events"]["by"] = "id"
        project["metrics"]["users"] = {"fact": "events", "measure": "unique(user)"}
        file.write_text(json.dumps(project))
        topic.fill(0, options.messages)
        figures = drain(folder, topic.messages, topic.distinct)
        with connect(folder) as client:
            for metric in ("amount", "users"):
                assert len(client.query(metric, by="id", top=10, grain="day"))
            try:
                client.query("amount", by="id")
            except UsageError as refusal:
                print(refusal, file=sys.stderr)
        yield "width", "a group for each event", figures


def stored(cluster, options):
    """Drains the same new events into an empty store, and into one with fifty times as many."""
    workload, size = Workload("small"), options.messages
    with scratch() as folder, Topic.create(cluster, workload) as growing:
        write_project(folder, cluster.address, growing.names, workload)
        held = _preload(folder, workload, 50 * size)
        for first in range(50 * size, (50 + options.rounds) * size, size):
            growing.fill(first, first + size)
            yield "stored", "full", drain(folder, size, held + growing.distinct)
            with Topic.create(cluster, workload) as topic:
                yield "stored", "empty", run_tallystream(topic.fill(first, first + size))


def _run(contender, topic):
    if contender == "spans":
        with _collector() as url:
            return run_tallystream(topic, environment={"OTEL_EXPORTER_OTLP_ENDPOINT": url})
    if contender in ("tallystream", "no_lookup"):
        return run_tallystream(topic, lookup=contender == "tallystream")
    return run_peer(contender, topic)


def _preload(folder, workload, size):
    """Through the batch path, so that raw, the ledger and the rollups grow with the facts."""
    held = Totals()
    with open_database(folder) as db, Pipeline(db, "events") as pipeline:
        for first in range(0, size, 5 * STEP):
            batch, distinct = workload.batch(first, min(first + 5 * STEP, size))
            pipeline.process(batch)
            held += distinct
        Settler(db).settle(everything=True)
    return held


@contextmanager
def _collector():
    """Takes spans by OTLP, and drops them."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
    if not received:
        raise SystemExit("Tallystream sent no span.")
