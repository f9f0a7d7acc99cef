"""The CPU time of the batch path for the same events in each format. It needs no Kafka.

uv run python -m benchmarks.formats      # about 2 minutes
"""

import argparse
import gzip
import json
import time
from contextlib import ExitStack
from statistics import median

import pyarrow as pa
import structlog

from benchmarks.contenders import scratch
from benchmarks.projects import write_project
from benchmarks.workloads import Totals, Workload
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.workspace import open_database

CASES = {
    "avro": (Workload("avro"), None),
    "protobuf": (Workload("protobuf"), None),
    "avro_dirty": (Workload("avro", dirty=True), None),
    "protobuf_dirty": (Workload("protobuf", dirty=True), None),
    "json": (Workload("small"), None),
    "json_prefixed": (Workload("small"), lambda body: b"\0\0\0\0\1" + body),
    "json_gzip": (Workload("small"), lambda body: gzip.compress(body, 1)),
}
"""Each has a stream and a fact of its name, and perhaps something that its producer adds."""


def write_streams(folder, cases):
    file, streams, facts = folder / "tallystream.yaml", {}, {}
    for name in cases:
        write_project(folder, "unused", [name], CASES[name][0])
        project = json.loads(file.read_text())
        streams[name], fact = project["streams"]["events"], project["facts"]["events"]
        streams[name] |= {"compression": "gzip"} if name == "json_gzip" else {}
        facts[name] = fact | {"from": {name: fact["from"]["events"]}}
    file.write_text(json.dumps(project | {"streams": streams, "facts": facts, "metrics": {}}))


def measure(cases, size, rounds):
    """Events per CPU second of each round, by case. A first round warms up, and is not counted."""
    rates, expected = {name: [] for name in cases}, dict.fromkeys(cases, Totals())
    with scratch() as folder, ExitStack() as held:
        write_streams(folder, cases)
        db = held.enter_context(open_database(folder))
        pipelines = {name: held.enter_context(Pipeline(db, name)) for name in cases}
        for number in range(rounds + 1):
            for name in cases[:: -1 if number % 2 else 1]:
                workload, wrap = CASES[name]
                count = size if number else 1000
                batch, distinct = workload.batch(number * size, number * size + count)
                if wrap:
                    values = pa.array(map(wrap, batch.rows["value"].to_pylist()), pa.binary())
                    batch = batch.with_column("value", values)
                started = time.process_time()
                pipelines[name].process(type(batch)(name, batch.rows))
                rates[name] += [count / (time.process_time() - started)] * bool(number)
                expected[name] += distinct
        for name in cases:
            [row] = db.store.rows(f"SELECT count() AS count, sum(amount) AS amount FROM {name}")
            if Totals(**row) != expected[name]:
                raise SystemExit(f"{name} counted {row}, and was sent {expected[name]}.")
    return rates


def main():
    parser = argparse.ArgumentParser("benchmarks.formats", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--messages", type=int, default=200_000, help="in a batch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    rates = measure(options.only, options.messages, options.rounds)
    print(f"| Case | Thousand events per CPU second | Against `{options.only[0]}` |\n|---|--:|--:|")
    for name, own in rates.items():
        spread = f"{median(own) / 1000:.0f} ({min(own) / 1000:.0f} to {max(own) / 1000:.0f})"
        print(f"| `{name}` | {spread} | {median(own) / median(rates[options.only[0]]):.2f} |")


if __name__ == "__main__":
    main()
