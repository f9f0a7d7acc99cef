"""Formulas, windows, units, cohorts and conversion on the dashboard, against a plain recount."""

# ruff: noqa: F401, F811
import csv
import re
from collections import Counter
from datetime import timedelta
from statistics import median

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page
from tests.storefronts import (
    PROJECT,
    SECRET,
    Storefronts,
    recount,
    recount_checkout,
    token,
)
from tests.support import Work
from tests.web.test_dashboard import address, card, plotted, settled

METRICS = """
  takings: {fact: actions, measure: sum(price), where: kind = 'buy', unit: EUR}
  buys: {fact: actions, where: kind = 'buy', unit: <b>buys</b>}
  order_value: {formula: takings / buys, unit: EUR}
  usual_price: {fact: actions, measure: median(price)}
  weekly: {fact: actions, measure: unique(user), window: 7d}
  monthly: {fact: actions, measure: unique(user), window: 30d}
  stickiness: {formula: weekly / monthly, unit: percent}
cohorts:
  comeback:
    actor: user
    start: {fact: actions}
funnels:
"""


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    shops = Storefronts(Work(tmp_path_factory.mktemp("analyses")))
    project = PROJECT.format(zone=shops.zone)
    project = project.replace("    tenant: shop\n", "    tenant: shop\n    retention: 100d\n")
    shops.work.write(re.sub(r"(?s)(?<=\nmetrics:).*\nfunnels:\n", METRICS, project))
    with shops.work.open() as shops.db:
        shops.add(list(shops.history()))
        with shops.served(SECRET) as client:
            shops.api, shops.url = client, client.url
            yield shops


def visit(page, shops, search):
    """As a tenant, whose figures are those of `shop="acme"`."""
    page.goto(f"{shops.url}/?{search}#token={token('acme')}")
    settled(page)


def exported(page, name):
    with page.expect_download() as download:
        card(page, name).get_by_label("Export as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def percent(share):
    return f"{share * 100 + 1e-9:.1f}".removesuffix(".0") + "%"


def order_value(events):
    prices = [event["price"] for event in events if event["kind"] == "buy"]
    return float(sum(prices) / len(prices)) if prices else None


def test_formulas_windows_units_and_a_second_metric(shops, page):
    def among(*days):
        return [e for e in shops.among(*days, shop="acme") if e["country"] > "DE"]

    def actives(days):
        since = shops.day(-days) + timedelta(hours=12)
        return len({e["user"] for e in among() if e["at"] >= since})

    visit(page, shops, "range=30d&metric=order_value&with=weekly")
    page.keyboard.press("/")
    page.get_by_role("dialog").get_by_label("Column").select_option("country")
    page.get_by_label("Operator").select_option(">")
    page.get_by_label("Search the values").fill("DF")
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_have_text("Country > DF")
    page.get_by_label("Second metric").select_option("buys")
    assert (address(page)["where"], address(page)["with"]) == (["country>DF"], ["buys"])

    events = among(-29)
    for name, text in {
        "takings": f"€{recount(events)['revenue']:,}",
        "buys": f"{sum(e['kind'] == 'buy' for e in events)} <b>buys</b>",
        "order_value": f"€{order_value(events):,.2f}",
        "monthly": str(actives(30)),
        "stickiness": percent(actives(7) / actives(30)),
    }.items():
        expect(page.locator(f'[data-metric="{name}"] .figure')).to_have_text(text)
    expect(page.locator('[data-metric="monthly"]')).to_contain_text("30 days up to now")
    expect(page.locator('[data-metric="stickiness"]')).to_contain_text("7 days and 30 days")

    days = [among(day, day + 1) for day in range(-29, 1)]
    values = list(map(order_value, days))
    buys = [sum(e["kind"] == "buy" for e in day) for day in days]
    assert None in values
    assert plotted(page, "grain")[1] == pytest.approx(values)
    chart = card(page, "grain")
    assert chart.locator(".canvas").evaluate("c => c.data.find(t => t.yaxis == 'y2').y") == buys
    chart.locator(".plot").press("End")
    expect(chart.locator(".tip .second")).to_have_text(f"Buys{buys[-1]} <b>buys</b>")
    rows = exported(page, "grain")
    assert [int(row["buys"]) for row in rows] == buys
    assert [float(row["order_value"] or 0) for row in rows] == pytest.approx(
        [value or 0 for value in values]
    )

    page.locator('[data-metric="monthly"]').click()
    expect(card(page, "cumulative")).to_be_hidden()
    rolling = [recount(among(day - 29, day + 1))["visitors"] for day in range(-29, 0)]
    assert plotted(page, "grain")[1] == [*rolling, actives(30)]
    expect(card(page, "by:country").locator(".number")).to_have_text([str(actives(30))])


def test_cohorts_and_conversion_on_a_phone(shops, page):
    def monday(event):
        return event["at"].date() - timedelta(days=event["at"].weekday())

    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, shops, "range=90d&metric=usual_price&grain=quarter&grain.checkout=day")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    events = sorted(shops.among(shop="acme"), key=lambda event: event["at"])
    quarters = {}
    for event in events:
        quarters.setdefault((event["at"].month - 1) // 3, []).append(float(event["price"]))
    drawn = [value for value in plotted(page, "grain")[1] if value is not None]
    assert drawn == pytest.approx(list(map(median, quarters.values())))

    first = {event["user"]: monday(event) for event in reversed(events)}
    weeks = {(event["user"], monday(event)) for event in events}
    counts = Counter((first[user], (week - first[user]).days // 7) for user, week in weeks)
    this_week = monday({"at": shops.midnight})
    table = [
        [counts[start, period] for period in range((this_week - start).days // 7 + 1)]
        for start in sorted(set(first.values()))
    ]
    cohorts = card(page, "cohort:comeback")
    expect(cohorts.locator("tbody td").nth(1)).to_have_text(percent(table[0][1] / table[0][0]))
    complete = [[row for row in table if n < len(row) - 1] for n in range(len(table[0]) - 1)]
    mean = [sum(r[n] for r in rows) / sum(r[0] for r in rows) for n, rows in enumerate(complete)]
    assert plotted(page, "cohort:comeback")[1] == pytest.approx(mean[1:])
    cohorts.get_by_label("Percentages or counts").select_option("Counts")
    cells = [text for row in table for text in (*map(str, row[:-1]), f"{row[-1]}*")]
    expect(cohorts.locator("tbody td")).to_have_text(cells)
    assert address(page)["show.comeback"] == ["counts"]
    rows = exported(page, "cohort:comeback")
    assert [int(row["value"]) for row in rows] == [value for row in table for value in row]

    shares = []
    for day in range(-89, 1):
        views = [e for e in shops.among(day, day + 1, shop="acme") if e["kind"] == "view"]
        buys = [e for e in shops.among(day, shop="acme") if e["kind"] == "buy"]
        viewed, bought = recount_checkout(views + buys)
        shares.append(bought / viewed if viewed else None)
    assert plotted(page, "conversion:checkout")[1] == pytest.approx(shares)
    viewed, waits = {}, {}
    for event in events:
        if event["kind"] == "view":
            viewed.setdefault(event["user"], event["at"])
        elif event["user"] in viewed:
            waits.setdefault(event["user"], event["at"] - viewed[event["user"]])
    wait = f"{median(waits.values()) / timedelta(days=1):.1f}".removesuffix(".0")
    expect(card(page, "funnel:checkout").locator(".median")).to_contain_text(f"Median {wait} day")


def test_units_and_filters_as_text(shops, page):
    page.goto(f"{shops.url}/static/logo.svg")

    def call(module, function, *arguments):
        source = f"async (all) => (await import('./dashboard/{module}.js')).{function}(...all)"
        return page.evaluate(source, list(arguments))

    for value, kind, unit, text in [
        ("12345678901234567890.25", "decimal(2)", "USD", "$12,345,678,901,234,567,890.25"),
        ("9223372036854775807", "int", "API", "9,223,372,036,854,775,807 API"),
        (0.00042, "float", "percent", "0.042%"),
        (0.0042, "float", "EUR", "€0.0042"),
        (1234.567, "float", "ms", "1,234.57 ms"),
        (-1536, "int", "bytes", "-1.5 KiB"),
        (None, "float", "s", "\N{EN DASH}"),
    ]:
        assert call("figures", "figure", value, {"type": kind, "unit": unit}) == text
    filters = [("a", "=", "b>c"), ("a", "<", "=b"), ("a>b", "!=", " c"), ("a", "!=", None)]
    for column, operator, value in filters:
        text = call("filters", "filterOf", column, value, operator)
        read = call("filters", "readFilter", text, [column])
        assert read == {"column": column, "operator": operator, "value": value}


def test_a_range_before_the_retention_says_where_the_data_starts(shops, page):
    note = page.get_by_text(f"The data starts on {shops.day(-100).date()}.")
    visit(page, shops, f"from={shops.day(-101).date()}")
    expect(note).to_be_visible()
    visit(page, shops, "range=30d")
    expect(note).to_be_hidden()


def test_the_api_gives_a_tenant_several_metrics_at_once(shops):
    reply = shops.api.get(
        "/api/v1/query?metric=buys&metric=order_value&from=today-9d",
        headers={"Authorization": f"Bearer {token('acme')}"},
    )
    events = shops.among(-9, shop="acme")
    buys = sum(event["kind"] == "buy" for event in events)
    [row] = reply.json()["rows"]
    assert (row["buys"], float(row["order_value"])) == (buys, pytest.approx(order_value(events)))
