"""Runs the benchmark on real Kafka, and prints its tables.

    uv run --group bench python -m benchmarks                  # everything: about 30 minutes
    uv run --group bench python -m benchmarks small --rounds 1 --only tallystream quix

It needs Linux, Java and Maven, and `redis-server` for that peer.
"""

import argparse
import json
import shutil
import sys
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import structlog

from benchmarks import drains, live, report
from scripts.kafka import Broker
from tests.services.kafka import Cluster

OTHERS = {
    "live": live.live,
    "statements": live.statements,
    "memory": drains.memory,
    "width": drains.width,
    "stored": drains.stored,
}
CASES = [*drains.CASES, *OTHERS]


def read_options():
    parser = argparse.ArgumentParser(
        "benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    add("--messages", type=int, default=1_000_000, help="in a topic of small events")
    add("--rounds", type=int, default=5)
    add("--seconds", type=int, default=30, help="of live traffic, and of none")
    add("--only", nargs="+", metavar="CONTENDER", help="such as tallystream, quix or loader")
    add("--kafka", metavar="HOST:PORT", help="a running broker; default: start one")
    add("--results", type=Path, default=Path("dist/benchmark.json"), help="cases not run are kept")
    add("--chart", type=Path, help="write an SVG chart here")
    add("--report", action="store_true", help="run nothing, and report the saved results")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}. Choose from: {', '.join(CASES)}.")
    options.cases = [] if options.report else options.cases or CASES
    wants_redis = "small" in options.cases and "redis_counters" in (
        options.only or ["redis_counters"]
    )
    if wants_redis and not shutil.which("redis-server"):
        parser.error("redis-server is not installed. Install it, or name the others with --only.")
    return options


def run(options, results):
    with ExitStack() as held:
        address = options.kafka or held.enter_context(Broker()).address
        cluster = held.enter_context(Cluster(address))
        backlogs = [case for case in options.cases if case in drains.CASES]
        others = [OTHERS[case](cluster, options) for case in options.cases if case in OTHERS]
        begun = set()
        for case, contender, figures in chain(
            drains.throughput(cluster, options, backlogs), *others
        ):
            if case not in begun:
                begun.add(case)
                results[case] = {}
            results[case].setdefault(contender, []).append(figures)
            options.results.write_text(json.dumps(results, indent=1))
            shown = ", ".join(
                f"{name} {value:,.3f}".rstrip("0").rstrip(".") for name, value in figures.items()
            )
            print(f"{case}, {contender}: {shown}", file=sys.stderr)


def main():
    options = read_options()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    options.results.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    if options.cases:
        run(options, results)
    print(report.tables(results))
    if options.chart:
        report.chart(results, options.chart)


main()
