"""Times whole commands, from launch to exit, each beside the case that it should be close to.

uv run python -m benchmarks.commands
uv run python -m benchmarks.commands --rounds 1 --only reads
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

AT = "2020-01-01T00:00:00Z"
OPEN_ENGINE = "import chdb; chdb.connect('.tallystream/data').query('SELECT 1')"
COMPARED = {
    "`status`": "Opening the engine",
    "`query`": "Opening the engine",
    "`query` of 21 years by hour": "`query`",
    "`init` on 39,000 lines": "Loading them",
    "Loading 201 rows of 500 fields": "Of 50 fields",
    "Releasing 100,000 parked messages": "Releasing 10,000",
    "Loading 10,000 rows that a parser refuses": "Clean rows",
    "Loading 10,000 rows on which another function throws, with 10 values": "Clean rows",
    "The same, with 1,000 values": "Clean rows",
}


def python(folder, *arguments):
    """The output, and the seconds."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return done.stdout, time.perf_counter() - began


def command(folder, *arguments):
    return python(folder, "-m", "tallystream", *arguments)[1]


def write_lines(folder, rows):
    (folder / "events.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def new_project(parent, fields, rows, route=None, **sections):
    folder = parent / str(len(list(parent.iterdir())))
    folder.mkdir()
    project = {
        "streams": {"events": {"fields": {"at": "timestamp", **fields}}},
        "facts": {"events": {"time": "at", "from": {"events": route or {}}}},
        "metrics": {"total": {"fact": "events"}},
    }
    (folder / "tallystream.yaml").write_text(json.dumps(project | sections))
    write_lines(folder, ({"at": AT, **row} for row in rows))
    return folder


def load(folder, expected):
    """The seconds. A wrong count of the fact's rows stops the benchmark."""
    seconds = command(folder, "load", "events", "events.jsonl")
    count = "SELECT count() AS n FROM events", "--format", "json"
    [found] = json.loads(python(folder, "-m", "tallystream", "sql", *count)[0])["rows"]
    if found["n"] != expected:
        sys.exit(f"Wrong result: {found['n']} rows, and not {expected}.")
    return seconds


def reads(parent):
    folder = new_project(parent, {}, [{}], timezone="Europe/Berlin")
    load(folder, 1)
    yield "Opening the engine", python(folder, "-c", OPEN_ENGINE)[1]
    yield "`status`", command(folder, "status")
    yield "`query`", command(folder, "query", "total")
    hours = "--grain", "hour", "--from", "2005-01-01", "--to", "2026-01-01"
    yield "`query` of 21 years by hour", command(folder, "query", "total", *hours)


def init(parent):
    rows = (
        {"id": n, "at": 1_770_000_000 + n, "user_id": n % 997, "page": f"/p/{n % 40}", "ms": n % 89}
        for n in range(39_000)
    )
    write_lines(parent, rows)
    yield "`init` on 39,000 lines", command(parent, "init", "events.jsonl")
    yield "Loading them", load(parent, 39_000)


def fields(parent):
    for count, title in ((50, "Of 50 fields"), (500, "Loading 201 rows of 500 fields")):
        names = [f"field_{n}" for n in range(count)]
        rows = [dict.fromkeys(names, n) for n in range(201)]
        yield title, load(new_project(parent, dict.fromkeys(names, "int"), rows), 201)


def parked(parent):
    shops = {"shops": {"key": "id", "fields": {"id": "int"}, "file": "shops.csv"}}
    route = {"lookups": {"shops": "shop"}}
    for n, title in ((10_000, "Releasing 10,000"), (100_000, "Releasing 100,000 parked messages")):
        folder = new_project(parent, {"shop": "int"}, [{"shop": 2}] * n, route, dimensions=shops)
        (folder / "shops.csv").write_text("id\n1\n")
        load(folder, 0)
        (folder / "shops.csv").write_text("id\n1\n2\n")
        write_lines(folder, [{"at": AT, "shop": 1}])
        yield title, load(folder, n + 1)


def throwing(parent):
    def timed(expression, texts, accepted):
        route = {"columns": {"at": "at", "x": expression}}
        rows = ({"text": text} for text in texts)
        return load(new_project(parent, {"text": "string"}, rows, route), accepted)

    every = range(10_000)
    yield (
        "Clean rows",
        timed("toString(toIPv4(text))", (f"10.0.{n // 99}.{n % 99}" for n in every), 10_000),
    )
    yield (
        "Loading 10,000 rows that a parser refuses",
        timed("toString(toIPv4(text))", map(str, every), 0),
    )
    for values, title in (
        (10, "Loading 10,000 rows on which another function throws, with 10 values"),
        (1000, "The same, with 1,000 values"),
    ):
        yield title, timed("match('a', text)", (f"({n % values}" for n in every), 0)


CASES = {case.__name__: case for case in (reads, init, fields, parked, throwing)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    seconds = defaultdict(list)
    for case in options.only * options.rounds:
        with TemporaryDirectory() as folder:
            for title, took in CASES[case](Path(folder)):
                seconds[title].append(took)
    print("| Command | Time | Against | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for title, other in COMPARED.items():
        if title in seconds:
            own, its = median(seconds[title]), median(seconds[other])
            print(f"| {title} | {own:.2f} s | {other} | {its:.2f} s | {own / its:.1f} |")


if __name__ == "__main__":
    main()
