"""Times a fact whose time can move against a fixed-time one, and taking rows back from both.

    uv run python -m benchmarks.moving [--rows 10000000] [--revised 0.05] [--no-erase]

Both facts get the same ninety days of events with random UUID keys, through the batch path. One
more day is then loaded, rebuilt and unloaded with the commands themselves. It prints Markdown.
"""

import argparse
import json
import statistics
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import structlog

from benchmarks.contenders import TALLYSTREAM, scratch
from tallystream.batch.model import Batch
from tallystream.ingest.pipeline import Pipeline
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tallystream.runtime.workspace import open_database

PROJECT = """
name: {name}
streams:
  orders:
    fields: {{id: uuid, rev: int, at: timestamp, user: int, shop: string, amount: int}}
facts:
  orders:
    {{time: at, key: id, version: rev, fixed_time: {fixed}, person: user, by: shop, from: orders}}
metrics:
  amount: {{fact: orders, measure: sum(amount)}}
"""
KINDS = ("fixed", "moving")
START, DAYS, BATCH, USERS = datetime(2026, 1, 1, tzinfo=UTC), 90, 250_000, 1_000_000
READS = {
    "A day by hour": Query("amount", "hour", start="2026-02-01", end="2026-02-02"),
    "All days by group": Query("amount", "day", ("shop",)),
}


class Orders:
    """Order number n is always the same, and a day holds `daily` of them."""

    def __init__(self, rows):
        self.daily = rows // DAYS
        self._keys = np.random.default_rng(1).bytes(16 * (2 * rows + 8 * BATCH))

    def lines(self, numbers, revisions=0, moved_by=0):
        digits = np.frombuffer(self._keys, "V16")[numbers].tobytes().hex().encode()
        digits = np.frombuffer(digits, np.uint8).reshape(-1, 32)
        keys = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).view("S36").ravel()
        seconds = int(START.timestamp()) + numbers * 86400 // self.daily + moved_by
        parts = [
            *('{"id":"', keys, '","rev":', revisions + 0 * numbers),
            *(',"at":"', seconds.astype("datetime64[s]"), '","user":', numbers * 7919 % USERS),
            *(',"shop":"shop-', numbers % 50, '","amount":', numbers % 1000, "}"),
        ]
        texts = [it if isinstance(it, str) else pa.array(it).cast(pa.string()) for it in parts]
        return pc.binary_join_element_wise(*texts, "")


def batch(lines, first):
    now, offsets = datetime.now(UTC), np.arange(first, first + len(lines))
    return Batch.of("orders", value=lines, source=1, offset=offsets, sent_at=now, arrived_at=now)


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def wait_for_merges(db):
    while db.store.rows("SELECT 1 FROM system.merges"):
        time.sleep(0.2)


def row(measure, ours, against, theirs):
    print(f"| {measure} | {ours:.3f} s | {against} | {theirs:.3f} s | {ours / theirs:.2f} |")


def ingest_and_read(files, orders, share_revised):
    """Returns the number of the first order that is not stored."""
    with ExitStack() as held:
        dbs = {kind: held.enter_context(open_database(files[kind])) for kind in KINDS}
        pipelines = {kind: held.enter_context(Pipeline(dbs[kind], "orders")) for kind in KINDS}
        stored = offset = orders.daily * DAYS
        for first in range(0, stored, BATCH):
            lines = orders.lines(np.arange(first, min(first + BATCH, stored)))
            for pipeline in pipelines.values():
                assert pipeline.process(batch(lines, first)).accepted == len(lines)
        wait_for_merges(dbs["fixed"])

        def store(kind, batches):
            for each in batches:
                pipelines[kind].process(each)
            wait_for_merges(dbs[kind])

        draw, times = np.random.default_rng(2), {kind: [] for kind in KINDS}
        for turn in range(1, 4):
            numbers = np.arange(stored, stored + 2 * BATCH)
            revised = draw.random(len(numbers)) < share_revised
            numbers[revised] = draw.choice(orders.daily * DAYS, revised.sum(), replace=False)
            for kind in KINDS[:: -1 if turn % 2 else 1]:
                moved_by = revised * turn * 86400 * (kind == "moving")
                lines = orders.lines(numbers, revised * turn, moved_by)
                batches = [batch(lines[at : at + BATCH], offset + at) for at in (0, BATCH)]
                times[kind].append(seconds(partial(store, kind, batches)))
            stored, offset = stored + len(numbers), offset + len(numbers)
        fixed, moving = (statistics.median(times[kind]) for kind in KINDS)
        row(f"Storing {2 * BATCH:,} messages, moving time", moving, "Fixed time", fixed)

        for db in dbs.values():
            Settler(db).settle(everything=True)
        totals = [run_query(db, Query("amount"), Scope.operator()).rows for db in dbs.values()]
        assert totals[0] == totals[1], "the two facts differ"
        for title, query in READS.items():
            reads = [partial(run_query, dbs[kind], query, Scope.operator()) for kind in KINDS]
            fixed, moving = np.median([list(map(seconds, reads)) for _ in range(21)], axis=0)
            row(f"{title}, moving time", moving, "Fixed time", fixed)
    return stored


def take_back(kind, file, orders, stored, erase):
    def run(*arguments):
        command = [*TALLYSTREAM, *map(str, arguments), "--project", file]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def timed(*arguments):
        return seconds(partial(run, *arguments))

    def amount():
        return json.loads(run("query", "amount", "--format", "json"))["rows"][0]["value"]

    day, before = stored // orders.daily + 5, amount()
    lines = orders.lines(np.arange(day * orders.daily, (day + 1) * orders.daily))
    (export := file.with_name("day.jsonl")).write_text("\n".join(lines.to_pylist()) + "\n")
    load = timed("load", "orders", export, "--load-id", "day")
    first, until = ((START + timedelta(days)).date() for days in (day, day + 1))
    rebuild = timed("rebuild", "orders", "--from", first, "--to", until)
    row(f"`rebuild` of a day, {kind} time", rebuild, "Loading that day", load)
    row(f"`unload` of a day, {kind} time", timed("unload", "day"), "Loading that day", load)
    assert amount() == before, "the unload left the total changed"
    if erase and kind == "moving":
        one = timed("erase", 1)
        row("`erase` of 1,000 people", timed("erase", *range(2, 1002)), "One person", one)
        assert amount() < before, "nothing was erased"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    revised = "of the timed messages, the share that are new versions of any stored key"
    parser.add_argument("--revised", type=float, default=0.05, help=revised)
    parser.add_argument("--no-erase", dest="erase", action="store_false")
    options = parser.parse_args()
    orders = Orders(options.rows)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    with scratch() as folder:
        # The two projects share one engine, as a process can open only one folder.
        files = {kind: folder / f"{kind}.yaml" for kind in KINDS}
        for kind, file in files.items():
            file.write_text(PROJECT.format(name=kind, fixed=str(kind == "fixed").lower()))
        print("| Measure | Time | Against | Its time | Ratio |\n|---|--:|---|--:|--:|")
        stored = ingest_and_read(files, orders, options.revised)
        for kind, file in files.items():
            take_back(kind, file, orders, stored, options.erase)


if __name__ == "__main__":
    main()
