"""The HTTP API: its answers, its refusals and its limits."""

# ruff: noqa: F401, F811
import asyncio
import csv
import io
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.errors import Error
from tallystream.query import combined
from tallystream.query.model import Scope
from tallystream.storage.database import SchemaChanged
from tallystream.web import api, read_limit
from tests.storefronts import ODD, SECRET, bearer, guarded, local, recount, shops, token
from tests.support import eventually


def test_a_reply_is_the_commands_json(shops, local):
    reply = local.get("/api/v1/query/revenue?grain=day&by=shop&where=country=DE&from=today-6d")
    arguments = ["--grain", "day", "--by", "shop", "--where", "country=DE", "--from", "today-6d"]
    printed = shops.work.cli("query", "revenue", *arguments, "--format", "json").json
    assert reply.json()["rows"]
    assert {**reply.json(), "freshness": None} == {**printed, "freshness": None}


def test_a_reply_compares_and_echoes_its_range(shops, local):
    asked = datetime.now(UTC)
    reply = local.get("/api/v1/query/visitors?from=today-7d&to=today&compare=true").json()
    assert reply["timezone"] == shops.zone
    assert datetime.fromisoformat(reply["freshness"]["as_of"]) >= asked
    for period, days in ((reply, (-7, 0)), (reply["previous"], (-14, -7))):
        assert list(period["range"].values()) == [shops.day(day).isoformat() for day in days]
        assert period["rows"] == [{"value": recount(shops.among(*days))["visitors"]}]


def test_values_come_by_frequency_and_can_be_searched(shops, local):
    counts = Counter(event["country"] for event in shops.events)
    values = local.get("/api/v1/values/actions?column=country").json()["values"]
    assert values == sorted(counts, key=lambda country: (-counts[country], country))
    found = local.get("/api/v1/values/actions?column=page&search=LAUNCH").json()
    assert found == {"values": ["zenith-launch"]}


@pytest.mark.parametrize("page", ODD)
def test_odd_text_is_a_filter_like_any_other(shops, local, page):
    where = "page is null" if page is None else f"page={page}"
    reply = local.get("/api/v1/query/actions", params={"where": where, "by": "page"})
    assert reply.json()["rows"] == [{"page": page, "value": len(shops.among(page=page))}]


def test_csv_keeps_text_as_text(shops, local):
    reply = local.get("/api/v1/query/actions?by=page&format=csv")
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    assert reply.headers["content-disposition"].endswith("actions.csv")
    header, *rows = csv.reader(io.StringIO(reply.text))
    assert header == ["page", "value"]
    spelling = {"=1+1": "'=1+1", None: ""}
    counts = Counter(event["page"] for event in shops.events)
    assert sorted(rows) == sorted([spelling.get(page, page), str(n)] for page, n in counts.items())
    assert {f",{counts[None]}", f'"",{counts[""]}'} <= set(reply.text.splitlines())
    printed = shops.work.cli("query", "actions", "--by", "page", "--format", "csv").out
    assert printed.splitlines() == reply.text.splitlines()


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ("grain=week&from=2026-03-02&to=2026-03-16", []),
        ("grain=day&from=2026-03-02&to=2026-03-04", []),
        (
            "grain=week&from=2026-03-04&to=2026-03-17",
            ["2026-03-02 2026-03-04 2026-03-09", "2026-03-16 2026-03-16 2026-03-17"],
        ),
        ("grain=month&from=2026-02-10&to=2026-02-12", ["2026-02-01 2026-02-10 2026-02-12"]),
        ("grain=quarter&from=2025-01-01&to=2025-05-01", ["2025-04-01 2025-04-01 2025-05-01"]),
        ("grain=year&from=2024-02-29&to=2026-01-01", ["2024-01-01 2024-02-29 2025-01-01"]),
    ],
)
def test_a_series_names_the_buckets_that_its_range_cuts(local, search, expected):
    for path in ("query/checkout?", "query?metric=actions&metric=revenue&"):
        partial = local.get(f"/api/v1/{path}{search}").json()["partial"]
        days = [" ".join(it[key][:10] for key in ("bucket", "from", "to")) for it in partial]
        assert days == expected
        assert not any(it["running"] for it in partial)


def test_the_running_bucket_and_those_of_the_previous_period_are_partial(shops, local):
    reply = local.get("/api/v1/query/actions?grain=day&from=today&to=now&compare=true").json()
    assert [(it["bucket"], it["running"]) for it in reply["partial"]] == [
        (shops.day(0).isoformat(), True)
    ]
    assert [(it["bucket"], it["running"]) for it in reply["previous"]["partial"]] == [
        (shops.day(-1).isoformat(), False)
    ]
    printed = shops.work.cli("query", "actions", "--grain", "day", "--from", "yesterday")
    assert printed.err.count("is partial") == 1
    assert f"from {shops.day(0).isoformat()} to now" in printed.err


def test_metrics_that_are_read_separately_do_not_wait_for_one_state(shops, local, monkeypatch):
    monkeypatch.setattr(combined, "read_together", lambda *_: pytest.fail("read together"))
    names = ["actions", "visitors", "revenue", "internal_total"]
    reply = local.get("/api/v1/query", params={"metric": names, "separately": True})
    expected = {**recount(shops.events), "internal_total": len(shops.events)}
    assert reply.json()["rows"] == [{**expected, "revenue": str(expected["revenue"])}]


def test_the_catalogue_says_where_each_fact_starts_and_what_feeds_it(shops, local, guarded):
    whole = local.get("/api/v1/catalogue").json()
    assert whole["streams"] == {"actions": ["actions"], "internal": ["actions"]}
    assert whole["starts"] == dict.fromkeys(whole["streams"], whole["first"])
    own = guarded.get("/api/v1/catalogue", headers=bearer(token("zenith"))).json()
    first = min(event["at"] for event in shops.among(shop="zenith"))
    assert (own["starts"], own["streams"]) == ({"actions": first.isoformat()}, {})


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ("query/visitor", 404, ["'visitor'", "Did you mean 'visitors'", "revenue"]),
        ("query/actions?by=contry", 400, ["'contry'", "Did you mean 'country'", "page"]),
        ("query/actions?where=colour=red", 400, ["'colour'", "country"]),
        ("query/actions?where=till=many", 400, ["'many'", "'till'", "int"]),
        ("query/actions?where=1 OR 1", 400, ["'1 OR 1'", "COLUMN=VALUE"]),
        ("query/actions?from=2026-02-30", 400, ["'2026-02-30'", "today-7d"]),
        ("query/actions?from=today&to=yesterday", 400, ["empty", "exclusive"]),
        ("query/actions?grain=minute", 400, ["'minute'", "'month', 'quarter' or 'year'"]),
        ("query/actions?by=page&top=0", 400, ["`top`", "'0'", "1"]),
        ("query/actions?format=xml", 400, ["'xml'", "'json' or 'csv'"]),
        ("query/actions?wehre=shop=acme", 400, ["'wehre'", "Did you mean 'where'"]),
        ("query/actions?from=today&from=yesterday", 400, ["`from`", "more than once"]),
        ("query/actions?grain=hour&from=1900-01-01&to=2200-01-01", 400, ["200,000 buckets"]),
        ("values/action?column=page", 404, ["'action'", "internal"]),
        ("values/actions", 400, ["`column` is missing"]),
        ("sql?query=SELECT 1", 404, ["/docs"]),
    ],
)
def test_a_refusal_names_the_value_and_the_choices(local, request_, status, words):
    reply = local.get(f"/api/v1/{request_}")
    assert reply.status_code == status
    assert [word for word in words if word not in reply.json()["error"]] == []


def test_a_time_may_keep_its_plus_sign_unescaped(shops, local):
    reply = local.get("/api/v1/query/actions?from=2026-03-01T09:30:00+02:00&to=today+1d")
    start, end = map(datetime.fromisoformat, reply.json()["range"].values())
    assert (start, end) == (datetime(2026, 3, 1, 7, 30, tzinfo=UTC), shops.day(1))


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (StoreUnavailable("db.internal refused"), 503),
        (SchemaChanged("db.internal changed"), 503),
        (Error("db.internal broke"), 500),
        (KeyError("db.internal"), 500),
    ],
)
def test_the_servers_own_trouble_is_not_told_to_callers(shops, error, status):
    def broken():
        raise error

    with shops.served(current=broken) as client:
        reply = client.get("/api/v1/catalogue")
    assert reply.status_code == status
    assert "db.internal" not in reply.json()["error"]
    assert ("retry-after" in reply.headers) == (status == 503)


def test_one_tenants_slow_queries_stop_neither_others_nor_ingestion(shops, guarded, monkeypatch):
    real, release, running = api.run_query, threading.Event(), []

    def slow_for_acme(db, query, scope):
        if scope.tenant == "acme":
            running.append(scope)
            release.wait(90)
        return real(db, query, scope)

    def ask(tenant):
        return guarded.get("/api/v1/query/actions", headers=bearer(token(tenant)))

    monkeypatch.setattr(api, "run_query", slow_for_acme)
    monkeypatch.setattr(read_limit, "MAX_WAITING_PER_SCOPE", 2)
    with ThreadPoolExecutor(6) as pool:
        try:
            asked = [pool.submit(ask, "acme") for _ in range(6)]
            [refused] = eventually(lambda: [each.result() for each in asked if each.done()])
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
            eventually(lambda: len(running) >= read_limit.MAX_RUNNING_PER_SCOPE)
            shops.add([shops.event(shop="zenith")])
            assert ask("zenith").json()["rows"] == [{"value": len(shops.among(shop="zenith"))}]
            assert guarded.get("/healthz").status_code == 200
            assert len(running) == read_limit.MAX_RUNNING_PER_SCOPE
        finally:
            release.set()
    assert sorted(each.result().status_code for each in asked) == [200] * 5 + [429]


def test_no_more_than_the_limit_run_and_a_wait_ends(monkeypatch):
    monkeypatch.setattr(read_limit, "MAX_WAIT_SECONDS", 0.01)
    gate = read_limit.ReadLimit()

    async def read(tenant):
        async with gate.take(Scope.for_tenant(str(tenant))):
            await asyncio.sleep(0.05)

    async def two_rounds():
        tenants = range(read_limit.MAX_RUNNING + 2)
        return [await asyncio.gather(*map(read, tenants), return_exceptions=True) for _ in "12"]

    for outcomes in asyncio.run(two_rounds()):
        assert (
            list(map(type, outcomes))
            == [type(None)] * read_limit.MAX_RUNNING + [read_limit.Busy] * 2
        )
