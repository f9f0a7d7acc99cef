"""Cohorts and ordered funnels against a plain recount, on one generated store."""

import csv
import io
import json
import os
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tallystream import Client, ProjectError, Query, UsageError
from tallystream.compiler.compile import compile_project
from tallystream.project.loader import load_project
from tallystream.query.analyses import cohort
from tallystream.query.model import Scope
from tallystream.rollups.settle import Settler
from tests.query import journeys
from tests.services.http_front import scratch_database
from tests.storefronts import SECRET, Storefronts, bearer, token
from tests.support import Work

ZONE = "Europe/Berlin"
START = datetime(2024, 10, 26, 18, tzinfo=UTC)
"""The clocks go back seven hours later."""
EVENTS = {
    "any": ("actions", None, lambda row: True),
    "view": ("actions", "kind = 'view'", lambda row: row["kind"] == "view"),
    "cart": ("actions", "kind = 'cart'", lambda row: row["kind"] == "cart"),
    "dear": ("actions", "price > 1", lambda row: (row["price"] or 0) > 1),
    "cheap": ("actions", "price < 3", lambda row: (row["price"] or 9) < 3),
    "buy": ("orders", None, lambda row: row["kind"] == "buy"),
}
COHORTS = {"active": ("any", None), "carts": ("view", "cart"), "buyers": ("dear", "buy")}
FUNNELS = {
    "checkout": (90, ["view", "cart", "buy"]),
    "overlapping": (60, ["view", "dear", "cheap", "any"]),
    "again": (None, ["cheap", "cheap", "buy"]),
    "long": (None, ["cart", "view", "buy"] * 3 + ["dear", "view"]),
}


def source(event):
    return event and {"fact": EVENTS[event][0], "where": EVENTS[event][1]}


def fits(event):
    fact, _, test = EVENTS[event]
    return lambda row: (row["kind"] == "buy") == (fact == "orders") and test(row)


def step_names(funnel):
    return [f"{step}{index}" for index, step in enumerate(FUNNELS[funnel][1])]


def project():
    fields = {"id": "int", "rev": "int", "kind": "string", "at": "timestamp?", "owner": "int?"}
    fields |= {"user": "int?", "price": "int?", "shop": "string?", "gone": "bool"}
    fact = {"time": "at", "key": "id", "version": "rev", "by": "shop", "tenant": "owner"}
    routes = {"actions": "kind != 'buy'", "orders": "kind = 'buy'"}
    facts = {
        name: {**fact, "from": {"events": {"where": where, "delete": "gone"}}}
        for name, where in routes.items()
    }
    facts["shared"] = {"time": "at", "from": {"events": {"where": "kind = 'other'"}}}
    cohorts = {
        name: {"actor": "user", "start": source(start), "return": source(back)}
        for name, (start, back) in COHORTS.items()
    }
    cohorts["hidden"] = {"actor": "user", "start": "actions", "return": "shared"}
    funnels = {
        name: {
            "actor": "user",
            "within": minutes and f"{minutes}m",
            "steps": [
                {"name": n, **source(s)} for n, s in zip(step_names(name), steps, strict=True)
            ],
        }
        for name, (minutes, steps) in FUNNELS.items()
    }
    funnels["stages"] = {"steps": [{"name": "all", "fact": "actions"}]}
    streams, metrics = {"events": {"fields": fields}}, {"orders": {"fact": "orders"}}
    sections = {"streams": streams, "facts": facts, "funnels": funnels, "cohorts": cohorts}
    return {"timezone": ZONE, "metrics": metrics, **sections}


def as_yaml(sections):
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())


def history(rng):
    """Messages in any order. Few moments for each user, so that ties are common."""

    def version(key, rev, user, kind, base):
        minutes = rng.choice([0, 0, 0, 30, 60, 90, 1440, 9 * 1440, 70 * 1440])
        time = base + timedelta(minutes=minutes, microseconds=rng.choice([0, 0, 0, 1]))
        row = {"id": key, "rev": rev, "user": user, "kind": kind, "time": time, "gone": False}
        row["price"], row["owner"] = rng.choice([None, 1, 2, 3]), rng.choice([1, 1, 1, 2])
        return {**row, "shop": rng.choice(["a", "a", "b", "", None])}

    messages, keys = [], iter(rng.sample(range(10_000), 10_000))
    for user in [None, *range(120)]:
        base = START + timedelta(minutes=30 * rng.randrange(40), days=rng.choice([0, 0, -8, 30]))
        for _ in range(rng.randrange(1, 11)):
            key, kind = next(keys), rng.choice(["view", "view", "cart", "buy"])
            own = [version(key, rev, user, kind, base) for rev in range(rng.choice([1, 1, 2]))]
            own += [{"id": key, "rev": 1, "kind": kind, "gone": True}] * (rng.random() < 0.1)
            messages += own * rng.choice([1, 1, 2])
    for minute, kind in enumerate(["cart", "view", "buy"] * 3 + ["view"] * 2):
        row = version(next(keys), 0, 500, kind, START)
        messages.append({**row, "price": 2, "time": START + timedelta(minutes=minute // 2)})
    rng.shuffle(messages)
    return messages


@pytest.fixture(scope="module")
def chosen_store(request):
    """As the fixture of that name in conftest.py, but for the whole module."""
    url = os.environ.get("TALLYSTREAM_TEST_STORE")
    if not url:
        yield None
        return
    url = request.getfixturevalue("front_server").url if url == "front" else url
    with scratch_database(url, os.environ.get("TALLYSTREAM_TEST_CLUSTER")) as settings:
        yield settings


@pytest.fixture(scope="module")
def store(tmp_path_factory, chosen_store):
    work, messages = (
        Work(tmp_path_factory.mktemp("journeys"), chosen_store),
        history(random.Random(1)),
    )
    work.write(as_yaml(project()))
    latest = {row["id"]: row for row in sorted(messages, key=lambda row: (row["rev"], row["gone"]))}
    rows = [row for row in latest.values() if not row["gone"]]
    texts = [json.dumps({**row, "at": row.get("time")}, default=str) for row in messages]
    with work.open() as db:
        assert work.feed(db, "events", texts[:-60]).accepted == len(texts) - 60
        Settler(db).settle(everything=True)
        assert work.feed(db, "events", texts[-60:], len(texts)).accepted == 60
        yield SimpleNamespace(work=work, db=db, rows=rows, client=Client(db, Scope.operator()))


def random_query(rng, name, grain):
    by = rng.choice([(), ("shop",), ("shop",)])
    start = rng.choice([None, START + timedelta(minutes=30 * rng.randrange(12))])
    end = rng.choice([None, START + timedelta(days=rng.choice([2, 45, 120]))])
    if grain == "hour":
        start, end = start or START, START + timedelta(hours=30)
    where = rng.choice([(), (), (("shop", "a"), ("shop", None)), (("shop", "!=", "b"),)])
    return Query(name, grain, by, where, start, end, top=rng.choice([None, 2]) if by else None)


def seen_by(store, tenant):
    client = store.client.for_tenant(tenant) if tenant else store.client
    return client, [row for row in store.rows if tenant in (None, row["owner"])]


def cohort_recount(rows, query):
    start, back = COHORTS[query.name]
    rows = [row for row in rows if back == "buy" or row["kind"] != "buy"]
    return journeys.cohort(rows, "user", fits(start), fits(back or start), query, ZONE)


@pytest.mark.parametrize("name", COHORTS)
def test_a_cohort_equals_a_recount(store, name):
    rng = random.Random(name)
    grains = [None, "hour", "day", "week", "month", "quarter", "year"]
    cases = [(random_query(rng, name, grain), rng.choice([None, 1, 2])) for grain in grains]
    cases += [(Query(name, by=("kind", "shop"), where=(("price", ">=", "2"),)), None)]
    for query, tenant in [(Query(name), None), *cases]:
        client, rows = seen_by(store, tenant)
        reply = client.run(query).to_json()
        assert reply["rows"], query
        assert (reply["rows"], reply["incomplete"]) == cohort_recount(rows, query), (query, tenant)


def test_a_cohort_is_compared_with_the_same_groups_of_the_period_before(store):
    start, length = START + timedelta(hours=8), timedelta(days=12)
    query = Query("active", "day", ("shop",), (), start, start + length, top=1, compare=True)
    reply = store.client.run(query).to_json()
    before = replace(query, start=start - length, end=start, top=None)
    [shop] = {row["shop"] for row in reply["rows"]}
    expected = [row for row in cohort_recount(store.rows, before)[0] if row["shop"] == shop]
    assert reply["previous"]["rows"] == expected != []


@pytest.mark.parametrize("name", FUNNELS)
def test_a_funnel_and_its_median_times_equal_a_recount(store, name):
    rng, (minutes, steps) = random.Random(name), FUNNELS[name]
    within, tests = minutes and timedelta(minutes=minutes), [fits(step) for step in steps]
    grains = [] if name == "long" else ["hour", "day", "month"]
    cases = [(random_query(rng, name, grain), rng.choice([None, 1])) for grain in grains]
    for query, tenant in [(Query(name, by=("shop",)), None), (Query(name), None), *cases]:
        client, rows = seen_by(store, tenant)
        cells = journeys.funnel_cells(client.run(replace(query, timing=True)), step_names(name))
        assert cells == journeys.funnel(rows, "user", tests, within, query, ZONE), (query, tenant)
        assert query.grain or any(cell[-1] == len(steps) - 1 for cell in cells)


def test_shares_and_times_are_added_only_when_asked_for(store):
    assert store.client.query("checkout", grain="month").column_names == ["bucket", "step", "value"]
    rows = store.client.query("checkout", grain="month", share=True, timing=True).to_pylist()
    assert list(rows[0]) == ["bucket", "step", "value", "median_seconds", "share"]
    first = {row["bucket"]: row["value"] for row in rows if row["step"] == "view0"}
    for row in rows:
        assert row["share"] == (
            row["value"] / first[row["bucket"]] if first[row["bucket"]] else None
        )


def test_the_command_prints_a_triangle(store):
    rows, _ = cohort_recount(store.rows, Query("active", "month"))
    printed = store.work.cli("query", "active", "--grain", "month", "--share")
    header, _, first, *_ = (line.split() for line in printed.out.splitlines())
    size, *back = (row["value"] for row in rows if row["cohort"].startswith("2024-10"))
    shares = [f"{count / size:.1%}" for count in back]
    assert header == ["cohort", "cohort", "size", "+1", "+2", "+3", "+4"]
    assert first == ["2024-10-01", str(size), *shares[:-1], f"*{shares[-1]}"]
    assert "* The month is incomplete." in printed.err


def test_a_tenant_token_reaches_a_cohort_of_its_own_facts_and_columns(store):
    with Storefronts.served(store, SECRET) as api:
        api.headers.update(bearer(token("2")))
        [entry] = [
            it for it in api.get("/api/v1/catalogue").json()["cohorts"] if it["name"] == "buyers"
        ]
        assert (entry["fact"], entry["return_fact"], entry["breakdowns"]) == (
            "actions",
            "orders",
            ["shop"],
        )
        assert "hidden" not in api.get("/api/v1/catalogue").text
        assert api.get("/api/v1/query/hidden").status_code == 404
        assert api.get("/api/v1/query/buyers?by=price").status_code == 400
        assert api.get("/api/v1/query/buyers?where=price>1").status_code == 400
        text = api.get("/api/v1/query/buyers?format=csv").text
        timed = api.get("/api/v1/query/checkout?timing=true&share=true").json()["rows"]
    expected, incomplete = cohort_recount(seen_by(store, 2)[1], Query("buyers"))
    for row in expected:
        marked = {"cohort": row["cohort"], "period": row["period"]} in incomplete
        row["incomplete"] = str(marked).lower()
    assert {row["incomplete"] for row in expected} == {"true", "false"}
    assert list(csv.DictReader(io.StringIO(text))) == [
        {column: str(value) for column, value in row.items()} for row in expected
    ]
    assert list(timed[0]) == ["step", "value", "median_seconds", "share"]
    assert store.client.for_tenant(3).query("buyers").num_rows == 0


@pytest.mark.parametrize(
    ("name", "options", "refusal"),
    [
        ("active", {"grain": "hour"}, "over 1,400 hours"),
        ("active", {"grain": "day", "end": "2025-06-01"}, "over 100,000 groups or 500 rows"),
        ("active", {"grain": "day", "cumulative": True}, "Leave out `cumulative`"),
        ("active", {"timing": True}, "`timing` is for a funnel"),
        ("orders", {"share": True}, "`share` is for a funnel or a cohort"),
        ("stages", {"timing": True}, "Give the funnel an `actor`"),
        ("checkout", {"grain": "day", "cumulative": True, "timing": True}, "not a running total"),
    ],
)
def test_a_read_that_cannot_be_answered_is_refused(store, monkeypatch, name, options, refusal):
    monkeypatch.setattr(cohort, "MAX_ROWS", 500)
    with pytest.raises(UsageError, match=refusal):
        store.client.query(name, **options)


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ({"it": {"actor": "usr", "start": "actions"}}, "cohorts.it.actor: there is no column"),
        ({"it": {"actor": "user", "start": "actions", "return": "x"}}, "return.fact: there is no"),
        ({"it": {"actor": "user", "start": {"fact": "orders", "where": "x"}}}, "it.start.where"),
        ({"checkout": {"actor": "user", "start": "actions"}}, "has this name too"),
    ],
)
def test_a_wrong_cohort_is_refused(store, tmp_path, section, error):
    (tmp_path / "wrong.yaml").write_text(as_yaml({**project(), "cohorts": section}))
    with store.db.store.engine() as engine, pytest.raises(ProjectError, match=error):
        compile_project(load_project(tmp_path / "wrong.yaml"), engine)
