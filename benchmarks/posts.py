"""Posts events to `tallystream run`, and compares the rate with that of a drain from Kafka.

    uv run python -m benchmarks.posts                  # about 13 minutes
    uv run python -m benchmarks.posts batches single --rounds 1 --messages 200000

It needs Linux, and for the case `kafka`, Java and Maven.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

import numpy as np
import psutil
import structlog

from benchmarks.contenders import TALLYSTREAM, run_tallystream, scratch, totals
from benchmarks.projects import write_project
from benchmarks.topics import Topic
from benchmarks.workloads import Workload
from scripts.kafka import Broker
from tallystream.runtime.workspace import open_database
from tests.services.kafka import Cluster
from tests.support import eventually

WORKLOAD = Workload("small")


@dataclass(frozen=True)
class Case:
    title: str
    share: float
    """Its events, as a share of `--messages`."""
    size: int = 1000
    clients: int = 100
    form: str = "lines"
    keyed: bool = False


CASES = {
    "batches": Case("1,000 as JSON Lines", 1),
    "keyed": Case("The same, with `Idempotency-Key`", 1, keyed=True),
    "arrays": Case("1,000 as an array", 1, form="array"),
    "few-clients": Case("1,000 as JSON Lines", 0.5, clients=10),
    "one-client": Case("1,000 as JSON Lines", 0.1, clients=1),
    "segment": Case("1,000 Segment calls, each with a `messageId`", 0.5, form="segment"),
    "single": Case("One event", 0.02, size=1),
    "single-keyed": Case("One event, with `Idempotency-Key`", 0.02, size=1, keyed=True),
}


def request(case, events):
    path, body = "/api/v1/events/events", b"\n".join(events)
    if case.form == "array":
        body = b"[%s]" % b",".join(events)
    elif case.form == "segment":
        calls = (b'{"messageId":"%s",%s' % (str(uuid.uuid4()).encode(), e[1:]) for e in events)
        path, body = "/v1/batch", b'{"batch":[%s]}' % b",".join(calls)
    key = f"Idempotency-Key: {uuid.uuid4()}\r\n" * case.keyed
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{key}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


async def send(port, requests, clients):
    """Each client keeps one connection, and awaits each answer. Gives each request's seconds."""
    waiting, waits = iter(requests), []

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for each in waiting:
            began = time.perf_counter()
            writer.write(each)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"A request failed: {body.decode()}")
            waits.append(time.perf_counter() - began)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return waits


@contextmanager
def serving(folder):
    write_project(folder, "", ["unused"], WORKLOAD)
    project = json.loads((file := folder / "tallystream.yaml").read_text())
    del project["kafka"], project["streams"]["events"]["topic"]
    project["streams"]["events"]["http"] = "segment"
    file.write_text(json.dumps(project))
    log = folder / "log"
    command = [*TALLYSTREAM, "run", "--port", "0", "--project", folder]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            [port] = eventually(lambda: re.findall(r"Serving on \S+:(\d+)", log.read_text()))
            yield psutil.Process(process.pid), int(port)
        finally:
            process.terminate()


def run_posts(case, messages):
    """The clock runs from the first request to the last answer, after one request to warm up."""
    messages = int(messages * case.share)
    bodies, _, expected = WORKLOAD.messages(0, messages + 1)
    first, *events = bodies.to_pylist()
    requests = [request(case, events[at : at + case.size]) for at in range(0, messages, case.size)]
    with scratch() as folder:
        with serving(folder) as (process, port):
            asyncio.run(send(port, [request(case, [first])], 1))
            began, used = time.perf_counter(), sum(process.cpu_times()[:2])
            waits = asyncio.run(send(port, requests, case.clients))
            seconds, used = time.perf_counter() - began, sum(process.cpu_times()[:2]) - used
        with open_database(folder) as db:
            if totals(db) != expected:
                raise SystemExit(f"tallystream counted {totals(db)}, and was sent {expected}.")
    p50, p99 = np.percentile(waits, [50, 99])
    return {"rate": messages / seconds, "cpu_rate": messages / used, "p50": p50, "p99": p99}


def table(results):
    yield "| A request holds | Clients | Events/s | Of Kafka's | Per CPU-second | p50 | p99 |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    middle = {
        n: {key: median(r[key] for r in runs) for key in runs[0]} for n, runs in results.items()
    }
    for name, it in middle.items():
        case = CASES.get(name)
        cells = [case.title, str(case.clients)] if case else ["A drain from Kafka", ""]
        share = f"{it['rate'] / middle['kafka']['rate']:.2f}" if "kafka" in middle else ""
        cells += [f"{it['rate']:,.0f}", share, f"{it['cpu_rate']:,.0f}"]
        cells += [f"{it[key] * 1000:,.0f} ms" if case else "" for key in ("p50", "p99")]
        yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(
        "benchmarks.posts", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    known, add = ["kafka", *CASES], parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(known)}")
    add("--messages", type=int, default=1_000_000)
    add("--rounds", type=int, default=3)
    add("--kafka", metavar="HOST:PORT", help="a running broker; default: start one")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"there is no case {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    results = {name: [] for name in options.cases or known}
    with ExitStack() as held:
        if "kafka" in results:
            address = options.kafka or held.enter_context(Broker()).address
            topic = held.enter_context(Topic.create(held.enter_context(Cluster(address)), WORKLOAD))
            topic.fill(0, options.messages)
        for number in range(options.rounds):
            for name in list(results)[:: -1 if number % 2 else 1]:
                case = CASES.get(name)
                run = run_posts(case, options.messages) if case else run_tallystream(topic)
                results[name].append(run)
                print(f"{name}: {run['rate']:,.0f} events a second", file=sys.stderr)
    print("\n".join(table(results)))


if __name__ == "__main__":
    main()
