"""Times the dashboard's queries on a year of facts while ingestion runs, and prints Markdown.

    uv run python benchmarks/queries.py [--rows 50000000]

History is generated inside the engine a day at a time, merged as the engine sees fit, and settled
by the real settler. Live events go through the real batch path, and are settled, in threads of this
process, as under `run`. Last, the year is merged by force, which is the best case for plain SQL.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from uuid import uuid4

import numpy as np

from tallystream.batch.model import Batch
from tallystream.clickhouse.limits import READING
from tallystream.clickhouse.quoting import micros
from tallystream.compiler.rank import rank
from tallystream.ingest.pipeline import Pipeline
from tallystream.logs import configure_logs
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tallystream.runtime.upkeep import SETTLE
from tallystream.runtime.workspace import open_database
from tallystream.storage.database import Database
from tallystream.storage.marks import MarkWriter

ZONE = "Europe/Berlin"
USERS, SHOPS = 2_000_000, 50
LATE, LATEST = 0.01, timedelta(days=14)
"""The share of events that arrive late, and by how much at most."""
PROJECT = """
name: {name}
timezone: {zone}
streams:
  views:
    fields: {{id: uuid, at: timestamp, user: int, shop: string}}
facts:
  views: {{time: at, key: id, fixed_time: {fixed}, by: shop, from: views}}
metrics:
  views: {{fact: views}}
  viewers: {{fact: views, measure: unique(user)}}
"""
YEAR = {"grain": "day", "start": "today-364d", "end": "tomorrow"}
QUERIES = {
    "Year by day, count": Query("views", **YEAR),
    "Year by day, unique users": Query("viewers", **YEAR),
    "Today's cumulative unique users": Query(
        "viewers", "hour", start="today", end="tomorrow", cumulative=True
    ),
}
COUNT, UNIQUE, TODAY = QUERIES.values()
UNLIMITED = {**READING, "max_memory_usage": 0, "max_bytes_before_external_group_by": 0}
Timings = list[float]


def ask(db: Database, query: Query) -> list[int]:
    return [row["value"] for row in run_query(db, query, Scope.operator()).rows]


def on_the_facts(db: Database, query: Query) -> list[int]:
    """The statement that an analyst would write, on the view of the exact current state."""
    measure = "count()" if query is COUNT else "uniqExact(user)"
    sql = f"""
        SELECT toDate(at, '{ZONE}') AS day, {measure} AS value FROM views
        WHERE at >= toStartOfDay(now('{ZONE}') - INTERVAL 364 DAY) GROUP BY day ORDER BY day"""
    return [row["value"] for row in db.store.rows(sql, UNLIMITED)]


def open_project(stack: ExitStack, folder: Path, name: str, *, fixed: bool) -> Database:
    """The projects share one engine, as a process can open only one folder."""
    file = folder / f"{name}.yaml"
    file.write_text(PROJECT.format(name=name, zone=ZONE, fixed=str(fixed).lower()))
    return stack.enter_context(open_database(file))


def fill(db: Database, rows: int, since: datetime, now: datetime) -> None:
    """Writes the part after `since` of an even year of rows, in the order of their arrival."""
    fact, table = db.layout.facts["views"], db.fact_table("views")
    step = 365 * 86400 * 10**6 / rows
    wanted = min(rows, int((micros(now) - micros(since)) / step))
    hours = range(int(since.timestamp()) // 3600, int(now.timestamp()) // 3600 + 1)
    marks = MarkWriter(db.store)
    marks.open({table: [hour * 3600 for hour in hours] if fact.fixed_time else []}, "views", [])
    # A row's `number` counts back from now. A late one arrives with a later day's rows.
    daily, latest = rows // 365, rows * LATEST.days // 365
    delay = f"if(intHash32(number) % 10000 < {LATE * 10000}, intHash64(number) % {latest}, 0)"
    for first in reversed(range(0, wanted, daily)):
        db.store.execute(f"""
            INSERT INTO {table} (id, at, user, shop, _source, _partition, _offset, _route, _rank)
            SELECT *, 'views', {rank(fact.version, fact.columns)} FROM (
                SELECT reinterpretAsUUID(sipHash128(number)) AS id,
                    fromUnixTimestamp64Micro({micros(now)} - toInt64(number * {step}), 'UTC') AS at,
                    intHash64(number) % {USERS} AS user,
                    'shop-' || toString(cityHash64(number) % {SHOPS}),
                    toUInt64(1) AS _source, toInt32(0) AS _partition,
                    toInt64({rows} - number) AS _offset
                FROM numbers({first}, {min(daily + latest, wanted - first)})
                WHERE greatest(number - {delay}, 0) BETWEEN {first} AND {first + daily - 1})""")
    marks.close()
    Settler(db).settle(everything=True)
    while db.store.rows("SELECT 1 FROM system.merges"):
        time.sleep(5)


def events(size: int, late: float) -> list[bytes]:
    now = datetime.now(UTC)
    return [
        json.dumps(
            {
                "id": str(uuid4()),
                "at": (now - LATEST * random.random() * (random.random() < late)).isoformat(),
                "user": random.randrange(USERS),
                "shop": f"shop-{random.randrange(SHOPS)}",
            }
        ).encode()
        for _ in range(size)
    ]


@contextmanager
def ingesting(dbs: list[Database], rate: int, late: float = 0) -> Iterator[None]:
    """Gives each store the same batch every second. `late` is the share up to two weeks late."""
    stop, source = threading.Event(), random.getrandbits(62)

    def every(seconds: int, work: Callable[[int], object]) -> None:
        started = time.monotonic()
        for tick in count():
            work(tick)
            if stop.wait(started + seconds * (tick + 1) - time.monotonic()):
                return

    def write(tick: int) -> None:
        now, offsets = datetime.now(UTC), range(tick * rate, (tick + 1) * rate)
        batch = Batch.of(
            "views",
            source=source,
            offset=offsets,
            sent_at=now,
            arrived_at=now,
            value=events(rate, late),
        )
        for pipeline in pipelines:
            assert pipeline.process(batch).accepted == rate

    settlers = [Settler(db) for db in dbs]
    with ExitStack() as stack:
        pipelines = [stack.enter_context(Pipeline(db, "views")) for db in dbs]
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        jobs = [
            pool.submit(every, 1, write),
            pool.submit(every, SETTLE, lambda _: [s.settle() for s in settlers]),
        ]
        time.sleep(3)
        yield
    for job in jobs:
        job.result()


def timed(runs: int, *calls: Callable[[], object]) -> list[Timings]:
    """Milliseconds. The calls take turns, at random moments of the batches' rhythm."""
    timings: list[Timings] = [[] for _ in calls]
    for _ in range(runs + 1):
        for call, own in zip(calls, timings, strict=True):
            time.sleep(random.uniform(0, 0.1))
            started = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - started))
    return [own[1:] for own in timings]


def report(title: str, ours: Timings, against: str = "", theirs: Timings | None = None) -> None:
    cells = [title, *(f"{ms:,.0f} ms" for ms in np.percentile(ours, [50, 95])), against]
    if theirs:
        cells += [f"{ms:,.0f} ms" for ms in np.percentile(theirs, [50, 95])]
        ratios = np.percentile(theirs, [50, 95]) / np.percentile(ours, [50, 95])
        cells.append(" / ".join(f"{ratio:.2f}" for ratio in ratios))
    print(f"| {' | '.join(cells + [''] * (7 - len(cells)))} |", flush=True)


def measure(year: Database, today: Database, moving: Database, rate: int, runs: int) -> None:
    titles = {query: title for title, query in QUERIES.items()}
    print("| Query | p50 | p95 | Against | Its p50 | Its p95 | Its time over ours, p50 / p95 |")
    print("|---|--:|--:|---|--:|--:|--:|")
    with ingesting([year, today], rate):
        ours, theirs = timed(runs, partial(ask, year, TODAY), partial(ask, today, TODAY))
        report(titles[TODAY], ours, "a store of today alone", theirs)
    with ingesting([moving], rate):
        for query, title in titles.items():
            report(f"{title}, time can move", *timed(runs // 10, partial(ask, moving, query)))

    def against_the_facts(suffix: str, late: float = 0) -> None:
        Settler(year).settle(everything=True)
        with ingesting([year], rate, late):
            for query in (COUNT, UNIQUE):
                [ours] = timed(runs, partial(ask, year, query))
                [theirs] = timed(runs // 10, partial(on_the_facts, year, query))
                report(titles[query] + suffix, ours, "SQL on the facts", theirs)

    against_the_facts("")
    against_the_facts(", late events arriving", LATE)
    year.store.execute(f"OPTIMIZE TABLE {year.fact_table('views')} FINAL")
    against_the_facts(", merged by force")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--rate", type=int, default=1_500, help="live events a second")
    parser.add_argument("--runs", type=int, default=100, help="a tenth of it for the slow queries")
    options = parser.parse_args()
    configure_logs()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        year, today, moving = (
            open_project(stack, folder, name, fixed=name != "moving")
            for name in ("year", "today", "moving")
        )
        now = datetime.now(UTC)
        midnight = run_query(today, TODAY, Scope.operator()).start
        for db in (year, today, moving):
            fill(db, options.rows, midnight if db is today else now - timedelta(days=365), now)
        measure(year, today, moving, options.rate, options.runs)
        for query in (COUNT, UNIQUE):
            assert ask(year, query) == on_the_facts(year, query), "the answers differ"


if __name__ == "__main__":
    main()
