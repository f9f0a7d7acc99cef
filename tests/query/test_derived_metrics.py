"""Formulas, percentiles, windows and several metrics at once, against a plain recount."""

import json
import random
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from tallystream import Client, Query, UsageError
from tallystream.ingest.pipeline import Pipeline
from tallystream.query.model import Scope
from tallystream.rollups.settle import Settler
from tests import recount
from tests.support import Work

ZONE = "Europe/Berlin"
START = datetime(2024, 10, 24, tzinfo=UTC)
"""The clocks go back on the 27th."""
MEASURES = {
    "count": ("count", None),
    "users": ("unique", "user"),
    "revenue": ("sum", "price"),
    "mean": ("avg", "price"),
    "low": ("min", "n"),
    "high": ("max", "n"),
    "p95": (95, "n"),
    "p999": ("99.9", "price"),
    "mid": (50, "weight"),
}
WINDOWS = ["", "1d", "3d", "30h"]
FORMULAS = {
    "value": ("revenue / count", lambda m: m("revenue") / m("count")),
    "net": ("-value * 2 + (mean-0.5)", lambda m: -m("value") * 2 + m("mean") - Fraction(1, 2)),
    "sticky": ("users_1d / users_3d", lambda m: m("users_1d") / m("users_3d")),
    "rest": ("count - copies - high", lambda m: m("count") - m("count") - m("high")),
    "tail": ("p95 / mid", lambda m: m("p95") / m("mid")),
}
PROJECT = """
timezone: Europe/Berlin
streams:
  events:
    fields: {id: int, v: int, gone: bool, at: timestamp, owner: string, shop: "string?",
             user: "int?", n: "int?", price: "decimal(2)?", weight: float}
facts:
  events: {time: at, key: id, version: v, by: shop, tenant: owner, from: {events: {delete: gone}}}
  copies: {time: at, key: id, version: v, by: shop, tenant: owner, from: {events: {delete: gone}}}
  internal: {time: at, from: events}
"""


def metrics():
    found = {name: {"formula": text} for name, (text, _) in FORMULAS.items()}
    for name, (function, column) in MEASURES.items():
        call = f"{function}({column or ''})"
        if not str(function).isalpha():
            call = f"median({column})" if function == 50 else f"percentile({column}, {function})"
        for window in WINDOWS:
            settings = {"fact": "events", "measure": call, "window": window or None}
            found[f"{name}_{window}".strip("_")] = settings
    found["value"]["unit"], found["sticky"]["unit"] = "EUR", "percent"
    others = {"copies": {"fact": "copies"}, "internal": {"fact": "internal"}}
    return {**found, **others, "leak": {"formula": "count / internal"}}


def event(draw, key):
    after = timedelta(minutes=30 * draw.randrange(300), microseconds=draw.choice([0, -1]))
    return {
        "id": key,
        "v": draw.randrange(10**9),
        "gone": draw.random() < 0.1,
        "at": START + after,
        "owner": draw.choice("xy"),
        "shop": draw.choice(["a", "b", None]),
        "user": draw.choice([None, *range(25)]),
        "n": draw.choice([None, 2**63 - 1, 2**63 - 2, *range(-5, 30)]),
        "price": draw.choice([None, Decimal(draw.randrange(-500, 9000)) / 100]),
        "weight": draw.randrange(-40, 40) / 4,
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Versions, deletes and duplicates. Late events leave some buckets unsettled."""
    work, draw = Work(tmp_path_factory.mktemp("derived")), random.Random(0)
    work.write(f"{PROJECT}metrics: {json.dumps(metrics())}\n")
    events = [event(draw, draw.randrange(250)) for _ in range(400)]
    texts = [json.dumps(each, default=str) for each in events]
    with work.open() as db:
        work.feed(db, "events", texts[:397] + texts[:30])
        Settler(db).settle(everything=True)
        work.feed(db, "events", texts[397:], first=1000)
    current = recount.current(events, "id", "v")
    return work, [{**row, "time": row["at"]} for row in current if not row["gone"]]


def measured(name, rows, start, end):
    """A metric's exact value in the bucket or range from `start` to `end`."""
    if name in FORMULAS:
        try:
            return FORMULAS[name][1](lambda other: measured(other, rows, start, end))
        except (TypeError, ZeroDivisionError):
            return None
    base, _, window = name.partition("_")
    if window:
        clock = end.astimezone(ZoneInfo(ZONE) if "d" in window else UTC)
        start = clock - timedelta(hours=int(window[:-1]) * (24 if "d" in window else 1))
        start = start.astimezone(UTC)
    function, column = MEASURES[base]
    values = [row[column or "id"] for row in rows if start <= row["time"] < end]
    values = list(map(Fraction, sorted(value for value in values if value is not None)))
    if str(function).isalpha():
        value = recount.measure(function, values)
        return None if value is None else Fraction(value)
    if not values:
        return None
    rank, part = divmod(Fraction(function) / 100 * (len(values) - 1), 1)
    return values[rank] + part * (values[min(rank + 1, len(values) - 1)] - values[rank])


def check(result, rows):
    query, start, end = result.query, result.start.astimezone(UTC), result.end.astimezone(UTC)
    starts = recount.buckets([], Query("", query.grain, start=start, end=end), ZONE)
    ends = dict(zip(starts, [*starts[1:], end], strict=True))
    groups = {row.get("shop") for row in result.rows}
    assert len(result.to_arrow()) == len(ends) * len(groups) > 0
    for row in result.rows:
        bucket = row["bucket"].astimezone(UTC) if query.grain else None
        since = max(bucket, start) if bucket and not query.cumulative else start
        own = [each for each in rows if not query.by or each["shop"] == row["shop"]]
        for name in query.names:
            got = row["value" if isinstance(query.name, str) else name]
            exact = measured(name, own, since, ends[bucket])
            if isinstance(got, float):
                assert got == float(exact), (name, query, row)
            else:
                assert got == (exact and round(exact, 12)), (name, query, row)


def test_every_metric_equals_a_recount(store):
    (work, rows), draw = store, random.Random(0)
    names = [name for name in metrics() if name.partition("_")[0] in MEASURES | FORMULAS]
    thirds = [names[index::3] for index in range(3)]
    cases = [(grain, third) for grain in ("hour", "day") for third in thirds]
    cases += [*zip([None, "week", "month"], thirds, strict=True)]
    cases += [(None, "sticky"), ("quarter", "p95_3d"), ("year", "users_30h"), ("day", "net")]
    with work.open() as db:
        for grain, asked in cases:
            tenant = draw.choice([None, "x"])
            client = Client(db, Scope.for_tenant(tenant) if tenant else Scope.operator())
            start = draw.choice(["2024-10-26", "2024-10-26T22:10"])
            end = draw.choice(["2024-10-29", "2024-10-28T09:45"])
            where = draw.choice([[], ["shop != b"]])
            by = ["shop"] * (draw.random() < 0.5)
            query = Query.parse(
                asked, grain=grain, by=by, where=where, start=start, end=end, compare=asked == "net"
            )
            own = [row for row in rows if tenant in (None, row["owner"])]
            own = [row for row in own if not where or row["shop"] != "b"]
            result = client.run(query)
            for period in filter(None, [result, result.previous]):
                check(period, own)


def test_running_totals_top_open_ranges_and_tenants(store):
    work, rows = store
    days = {"start": "2024-10-23", "end": "2024-11-01"}
    with work.open() as db:
        client = Client(db, Scope.operator())
        check(client.run(Query(["net", "users"], "day", ("shop",), cumulative=True, **days)), rows)
        check(client.run(Query(["p95", "p999", "mid", "users_1d"], "day", **days)), rows)
        for names in (["value"], ["users_3d", "count"], ["p95", "rest"]):
            ranked = client.query(names, by="shop", **days).to_pylist()
            scores = [row[names[0]] for row in ranked]
            assert scores == sorted(scores, reverse=True)
            assert len(scores) == 3
            for grain in (None, "day"):
                top = client.run(Query(names, grain, ("shop",), top=2, **days))
                assert [row["shop"] for row in top.rows[:2]] == [row["shop"] for row in ranked[:2]]
                check(top, rows)
        series = client.query("users_3d", grain="day").to_pylist()
        assert [row["bucket"].day for row in series] == list(range(24, 31))
        assert client.query("users_3d")["value"][0].as_py() == series[-1]["value"] > 0
        for name in ("p95", "sticky"):
            with pytest.raises(UsageError, match="no running total"):
                client.query(name, grain="day", cumulative=True)
        with pytest.raises(UsageError, match="200,000 buckets"):
            client.query("users_3d", grain="hour", start="1950-01-01")

        tenant = client.for_tenant("x")
        assert "leak" not in [entry.name for entry in tenant.catalogue().metrics]
        with pytest.raises(UsageError, match="There is no metric"):
            tenant.query(["count", "leak"])
        assert client.for_tenant("nobody").query("users_3d", grain="day").num_rows == 0
        assert client.for_tenant("nobody").query("sticky").to_pylist() == [{"value": None}]


def test_a_percentile_of_an_integer_expression_is_exact(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, began: int, ended: int}}}
        facts: {e: {time: at, from: e}}
        metrics:
          took: {fact: e, measure: median(ended - began)}
          took_2d: {fact: e, measure: median(ended - began), window: 2d}""")
    spans = [{"at": str(START), "began": -(2**63), "ended": 2**63 - n} for n in (1, 2)]
    with work.open() as db:
        work.feed(db, "e", spans)
        client = Client(db, Scope.operator())
        for _ in ("from the fact", "from the rollup"):
            for name, grain in (("took", None), ("took", "day"), ("took_2d", "day")):
                assert client.query(name, grain=grain)["value"][0].as_py() == 2**64 - Decimal("1.5")
            Settler(db).settle(everything=True)
        assert Settler(db).settle(everything=True) == 0


def test_a_window_or_a_cohort_that_reaches_past_retention_says_where_the_data_starts(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, user: int}}}
        facts: {e: {time: at, from: e, retention: 10d}}
        metrics:
          week: {fact: e, window: 7d}
          month: {fact: e, window: 30d}
          share: {formula: week / month}
        cohorts: {comeback: {actor: user, start: e}}""")
    with work.open() as db:
        client = Client(db, Scope.operator())
        for grain in (None, "day"):
            results = {
                name: client.run(Query(name, grain, start="today-2d", end="tomorrow"))
                for name in ("week", "month", "share", "comeback")
            }
            noted = [name for name, result in results.items() if result.data_starts]
            assert noted == ["month", "share", "comeback"]


def test_units_are_shown_in_tables_only_and_are_no_change_to_the_store(store):
    work, _ = store
    [row] = work.rows("query", "value", "sticky", "--where", "shop = a")
    shown = work.cli("query", "value", "sticky", "--where", "shop=a").out.split()
    assert shown[-3:-1] == [f"{Decimal(row['value']):.2f}", "EUR"]
    assert float(shown[-1].removesuffix("%")) == round(row["sticky"] * 100, 2)
    work.write((work.folder / "tallystream.yaml").read_text().replace("EUR", "USD"))
    assert "nothing to do" in work.cli("plan").out
    assert work.cli("audit").status == 0


@pytest.mark.parametrize(
    ("metric", "advice"),
    [
        ("formula: a + 1", "a -> a"),
        ("formula: 2 * cont", "Did you mean 'count'"),
        ("formula: (count", "incomplete"),
        ("formula: sum(n) / count", "no function such as sum()"),
        ("fact: e, measure: sum(n)/sum(n)", "formula: revenue / orders"),
        ("fact: e, measure: 'percentile(n, 0.95)'", "percentile(n, 95)"),
        ("fact: e, window: 1m", "24h, 30d"),
    ],
)
def test_a_wrong_metric_is_shown_the_right_form(work, metric, advice):
    work.write(f"""
        streams: {{e: {{fields: {{at: timestamp, n: int}}}}}}
        facts: {{e: {{time: at, from: e}}}}
        metrics: {{count: {{fact: e}}, a: {{{metric}}}}}""")
    assert advice in work.cli("plan", check=False).err


def test_metrics_see_the_same_batches_while_events_arrive(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, id: int}}}
        facts: {a: {time: at, from: e}, b: {time: at, from: e}}
        metrics: {a: {fact: a}, ids: {fact: a, measure: unique(id)}, b: {fact: b}}""")

    def ingest(db):
        with Pipeline(db, "e") as pipeline:
            for index in range(6):
                late = {"at": str(START + timedelta(hours=index % 3)), "id": index}
                pipeline.process(work.batch("e", [late], index))
                if index % 2:
                    Settler(db).settle(everything=True)

    with work.open() as db:
        client, writer = Client(db, Scope.operator()), threading.Thread(target=ingest, args=[db])
        writer.start()
        seen = []
        while writer.is_alive():
            seen += client.query(["a", "ids"]).to_pylist() + client.query(["a", "b"]).to_pylist()
        assert [row for row in seen if len(set(row.values())) > 1] == []
        assert client.query(["a", "ids", "b"]).to_pylist() == [{"a": 6, "ids": 6, "b": 6}]
