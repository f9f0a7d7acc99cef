"""Times the dashboard's queries on a year of facts while ingestion runs, and prints Markdown.

    uv run python benchmarks/queries.py [--rows 50000000]
    uv run python benchmarks/queries.py --only analyses --rows 20000000
    uv run python benchmarks/queries.py --only month --rows 20000000

History is generated inside the engine a day at a time, merged as the engine sees fit, and settled
by the real settler. Live events go through the real batch path, and are settled, in threads of this
process, as under `run`. Last, the year is merged by force, which is the best case for plain SQL.

`analyses` are formulas, percentiles, windows, cohorts and funnels. `month` is a dashboard of the
last thirty days. Each has a store of its own, with no live events, and each answer is checked
against the plain SQL that it is timed against.
"""

import argparse
import json
import math
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from tallystream.batch.model import Batch
from tallystream.clickhouse.limits import READING
from tallystream.clickhouse.quoting import micros
from tallystream.compiler.rank import rank
from tallystream.ingest.pipeline import Pipeline
from tallystream.logs import configure_logs
from tallystream.query.client import Client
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
  views: {{time: at, key: id, fixed_time: true, by: shop, from: views}}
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

ANALYSES_PROJECT = f"""
name: NAME
timezone: {ZONE}
streams:
  views:
    fields:
      {{id: uuid, at: timestamp, user: int, shop: string, kind: string, total: decimal(2), ms: int}}
facts:
  views: {{time: at, key: id, fixed_time: true, by: shop, from: views}}
metrics:
  views: {{fact: views}}
  named_viewers: {{fact: views, measure: unique('u' || toString(user))}}
  orders: {{fact: views, where: kind = 'buy'}}
  revenue: {{fact: views, measure: sum(total), where: kind = 'buy'}}
  viewers: {{fact: views, measure: unique(user)}}
  order_value: {{formula: revenue / orders}}
  slow: {{fact: views, measure: "percentile(ms, 95)"}}
  monthly: {{fact: views, measure: unique(user), window: 30d}}
funnels:
  checkout:
    actor: user
    within: 30d
    steps:
      - {{name: view, fact: views, where: kind = 'view'}}
      - {{name: cart, fact: views, where: kind = 'cart'}}
      - {{name: buy, fact: views, where: kind = 'buy'}}
cohorts:
  comeback: {{actor: user, start: views}}
"""
ANALYSES_COLUMNS = {
    "kind": "['buy', 'cart', 'cart', 'view'][least(sipHash64(number) % 10 + 1, 4)]",
    "total": "toDecimal64(intHash32(number) % 20000, 2) / 100",
    "ms": "intDiv(1000000, 1 + farmHash64(number) % 50000)",
}
DAY = f"toDate(at, '{ZONE}')"
CHAINS = """
    SELECT v.user AS user, v.at AS at, c.at AS cart, b.at AS buy,
        cart BETWEEN at AND at + INTERVAL 720 HOUR AS carted,
        carted AND buy BETWEEN cart AND at + INTERVAL 720 HOUR AS bought
    FROM (SELECT user, at FROM views WHERE kind = 'view') AS v
    ASOF LEFT JOIN (SELECT user, at FROM views WHERE kind = 'cart') AS c
        ON v.user = c.user AND v.at <= c.at
    ASOF LEFT JOIN (SELECT user, at FROM views WHERE kind = 'buy') AS b
        ON v.user = b.user AND c.at <= b.at"""


@dataclass(frozen=True)
class Read:
    name: str | list[str]
    options: dict[str, Any]
    sql: str
    """What an analyst would write. Its columns, row by row, are our `figures`."""
    figures: tuple[str, ...] = ("value",)


READS = {
    "Formula, by day": Read(
        "order_value",
        {"grain": "day"},
        f"""SELECT toFloat64(sum(total)) / count() FROM views WHERE kind = 'buy'
        GROUP BY {DAY} AS day ORDER BY day""",
    ),
    "95th percentile, by day": Read(
        "slow",
        {"grain": "day"},
        f"SELECT quantileExactInclusive(0.95)(ms) FROM views GROUP BY {DAY} AS day ORDER BY day",
    ),
    "Monthly active users, by day": Read(
        "monthly",
        {"grain": "day"},
        f"""SELECT uniqExactMerge(users) OVER (ORDER BY day RANGE 29 PRECEDING)
        FROM (SELECT {DAY} AS day, uniqExactState(user) AS users FROM views GROUP BY day)
        ORDER BY day""",
    ),
    "Three metrics, by day": Read(
        ["revenue", "orders", "viewers"],
        {"grain": "day"},
        f"""SELECT sumIf(total, kind = 'buy'), countIf(kind = 'buy'), uniqExact(user) FROM views
        GROUP BY {DAY} AS day ORDER BY day""",
        ("revenue", "orders", "viewers"),
    ),
    "Cohorts, by week": Read(
        "comeback",
        {"grain": "week"},
        f"""SELECT uniqExact(user) FROM views
        JOIN (SELECT user, toMonday(min(at), '{ZONE}') AS cohort FROM views GROUP BY user) AS firsts
        USING (user) GROUP BY cohort, toMonday({DAY}) AS week ORDER BY cohort, week""",
    ),
    "Cohorts, by month and shop": Read(
        "comeback",
        {"grain": "month", "by": "shop"},
        f"""SELECT users FROM (
            SELECT cohort, first_shop, toStartOfMonth({DAY}) AS month, uniqExact(user) AS users,
                sum(if(month = cohort, users, 0)) OVER (PARTITION BY first_shop) AS size
            FROM views JOIN (
                SELECT user, toStartOfMonth(min(at), '{ZONE}') AS cohort,
                    argMin(shop, at) AS first_shop
                FROM views GROUP BY user) AS firsts
            USING (user) GROUP BY cohort, first_shop, month)
        ORDER BY cohort, size DESC, first_shop, month""",
    ),
    "Funnel, by week": Read(
        "checkout",
        {"grain": "week"},
        f"""SELECT uniqExact(user), uniqExactIf(user, carted), uniqExactIf(user, bought)
        FROM ({CHAINS}) GROUP BY toMonday({DAY}) AS week ORDER BY week""",
    ),
    "Funnel, median time between steps": Read(
        "checkout",
        {"timing": True},
        f"""SELECT count(),
            countIf(any_cart), quantileExactInclusiveIf(0.5)(to_cart, any_cart) / 1e6,
            countIf(any_buy), quantileExactInclusiveIf(0.5)(to_buy, any_buy) / 1e6
        FROM (
            SELECT max(carted) AS any_cart, max(bought) AS any_buy,
                argMinIf(dateDiff('microsecond', at, cart), at, carted) AS to_cart,
                argMinIf(dateDiff('microsecond', cart, buy), at, bought) AS to_buy
            FROM ({CHAINS}) GROUP BY user)""",
        ("value", "median_seconds"),
    ),
}


MONTH = {"start": "today-29d", "end": "tomorrow"}
IN_MONTH = f"at >= toStartOfDay(now('{ZONE}') - INTERVAL 29 DAY)"
MONTH_READS = {
    "Daily counts": Read(
        "views",
        {"grain": "day", **MONTH},
        f"SELECT count() FROM views WHERE {IN_MONTH} GROUP BY {DAY} AS day ORDER BY day",
    ),
    "Distinct users": Read("viewers", MONTH, f"SELECT uniqExact(user) FROM views WHERE {IN_MONTH}"),
    "Distinct users, by shop": Read(
        "viewers",
        {"by": "shop", **MONTH},
        f"SELECT uniqExact(user) AS n FROM views WHERE {IN_MONTH} GROUP BY shop ORDER BY n DESC",
    ),
    "Distinct users of one shop, by day": Read(
        "viewers",
        {"grain": "day", "where": {"shop": "shop-7"}, **MONTH},
        f"""SELECT uniqExact(user) FROM views WHERE {IN_MONTH} AND shop = 'shop-7'
        GROUP BY {DAY} AS day ORDER BY day""",
    ),
    "Distinct users, with text ids": Read(
        "named_viewers",
        MONTH,
        f"SELECT uniqExact('u' || toString(user)) FROM views WHERE {IN_MONTH}",
    ),
    "Ordered funnel": Read(
        "checkout",
        MONTH,
        f"""SELECT countIf(level >= 1), countIf(level >= 2), countIf(level >= 3) FROM (
            SELECT windowFunnel({30 * 86400 * 10**6})(toUInt64(toUnixTimestamp64Micro(at)),
                kind = 'view', kind = 'cart', kind = 'buy') AS level
            FROM views WHERE {IN_MONTH} GROUP BY user)""",
    ),
}


def ask(db: Database, query: Query) -> list[int]:
    return [row["value"] for row in run_query(db, query, Scope.operator()).rows]


def on_the_facts(db: Database, query: Query) -> list[int]:
    """The statement that an analyst would write, on the view of the exact current state."""
    measure = "count()" if query is COUNT else "uniqExact(user)"
    sql = f"""
        SELECT toDate(at, '{ZONE}') AS day, {measure} AS value FROM views
        WHERE at >= toStartOfDay(now('{ZONE}') - INTERVAL 364 DAY) GROUP BY day ORDER BY day"""
    return [row["value"] for row in db.store.rows(sql, UNLIMITED)]


def open_project(stack: ExitStack, folder: Path, name: str) -> Database:
    """The projects share one engine, as a process can open only one folder."""
    file = folder / f"{name}.yaml"
    file.write_text(PROJECT.format(name=name, zone=ZONE))
    return stack.enter_context(open_database(file))


def fill(
    db: Database,
    rows: int,
    since: datetime,
    now: datetime,
    *,
    days: int = 1,
    period: int = 365,
    users: int = USERS,
    **more: str,
) -> None:
    """Writes the part after `since` of rows spread over `period` days, in their order of arrival.

    Each insert holds `days` days. `more` are further columns, as SQL of a row's `number`.
    """
    named, values = "".join(f"{c}, " for c in more), "".join(f"{sql}, " for sql in more.values())
    fact, table = db.layout.facts["views"], db.fact_table("views")
    step = period * 86400 * 10**6 / rows
    wanted = min(rows, int((micros(now) - micros(since)) / step))
    hours = range(int(since.timestamp()) // 3600, int(now.timestamp()) // 3600 + 1)
    marks = MarkWriter(db.store)
    marks.begin()
    marks.open({table: [hour * 3600 for hour in hours]}, "views", [])
    # A row's `number` counts back from now. A late one arrives with a later day's rows.
    size, latest = rows * days // period, rows * min(LATEST.days, period // 10) // period
    delay = f"if(intHash32(number) % 10000 < {LATE * 10000}, intHash64(number) % {latest}, 0)"
    for first in reversed(range(0, wanted, size)):
        db.store.execute(f"""
            INSERT INTO {table}
                ({named}id, at, user, shop, _source, _partition, _offset, _route, _rank)
            SELECT *, 'views', {rank(fact.version, fact.columns)} FROM (
                SELECT {values}reinterpretAsUUID(sipHash128(number)) AS id,
                    fromUnixTimestamp64Micro({micros(now)} - toInt64(number * {step}), 'UTC') AS at,
                    intHash64(number) % {users} AS user,
                    'shop-' || toString(cityHash64(number) % {SHOPS}),
                    toUInt64(1) AS _source, toInt32(0) AS _partition,
                    toInt64({rows} - number) AS _offset
                FROM numbers({first}, {min(size + latest, wanted - first)})
                WHERE greatest(number - {delay}, 0) BETWEEN {first} AND {first + size - 1})""")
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


def measure(year: Database, today: Database, rate: int, runs: int) -> None:
    titles = {query: title for title, query in QUERIES.items()}
    print("| Query | p50 | p95 | Against | Its p50 | Its p95 | Its time over ours, p50 / p95 |")
    print("|---|--:|--:|---|--:|--:|--:|")
    with ingesting([year, today], rate):
        ours, theirs = timed(runs, partial(ask, year, TODAY), partial(ask, today, TODAY))
        report(titles[TODAY], ours, "a store of today alone", theirs)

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


def dashboard(stack: ExitStack, folder: Path, options: argparse.Namespace) -> None:
    year, today = (open_project(stack, folder, name) for name in ("year", "today"))
    now = datetime.now(UTC)
    midnight = run_query(today, TODAY, Scope.operator()).start
    for db in (year, today):
        fill(db, options.rows, midnight if db is today else now - timedelta(days=365), now)
    measure(year, today, options.rate, options.runs)
    for query in (COUNT, UNIQUE):
        assert ask(year, query) == on_the_facts(year, query), "the answers differ"


def fastest(call: Callable[[], list[Any]]) -> tuple[float, list[float]]:
    """The least milliseconds of up to 5 calls, which stop after 3 seconds, and the answer.

    Zeros and NULLs are left out of it, since plain SQL gives no row for them.
    """
    timings: Timings = []
    while len(timings) < 5 and sum(timings) < 3000:
        started = time.perf_counter()
        figures = call()
        timings.append(1000 * (time.perf_counter() - started))
    return min(timings), [float(figure) for figure in figures if figure]


def analyses(stack: ExitStack, folder: Path, options: argparse.Namespace) -> None:
    compare(spread_over(stack, folder, options.rows, days=365), READS)


def month(stack: ExitStack, folder: Path, options: argparse.Namespace) -> None:
    compare(spread_over(stack, folder, options.rows, days=29), MONTH_READS)


def spread_over(stack: ExitStack, folder: Path, rows: int, days: int) -> Database:
    (file := folder / f"days{days}.yaml").write_text(ANALYSES_PROJECT.replace("NAME", file.stem))
    db, now = stack.enter_context(open_database(file)), datetime.now(UTC)
    options = {"days": days // 26, "period": days, "users": min(USERS, rows // 25)}
    fill(db, rows, now - timedelta(days=days), now, **options, **ANALYSES_COLUMNS)
    return db


def compare(db: Database, reads: dict[str, Read]) -> None:
    client = Client(db, Scope.operator())

    def ours(read: Read) -> list[Any]:
        rows = client.query(read.name, **read.options).to_pylist()
        return [row[column] for row in rows for column in read.figures]

    def theirs(read: Read) -> list[Any]:
        settings = {**UNLIMITED, "max_execution_time": 0}
        return [value for row in db.store.rows(read.sql, settings) for value in row.values()]

    print("\n| Read | Ours | Plain SQL | Its time over ours |")
    print("|---|--:|--:|--:|")
    for title, read in reads.items():
        (ms, answer), (its_ms, its_answer) = (fastest(partial(f, read)) for f in (ours, theirs))
        same = len(answer) == len(its_answer) and all(map(math.isclose, answer, its_answer))
        assert answer, f"{title}: there is no answer"
        assert same, f"{title}: the answers differ"
        print(f"| {title} | {ms:,.0f} ms | {its_ms:,.0f} ms | {its_ms / ms:.2f} |", flush=True)


def main() -> None:
    parts = {"dashboard": dashboard, "analyses": analyses, "month": month}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="default: all")
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--rate", type=int, default=1_500, help="live events a second")
    parser.add_argument("--runs", type=int, default=100, help="a tenth of it for the slow queries")
    options = parser.parse_args()
    configure_logs()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in [options.only] if options.only else parts:
            parts[name](stack, folder, options)


if __name__ == "__main__":
    main()
