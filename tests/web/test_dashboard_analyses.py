"""Formulas, windows, units, cohorts and conversion on the dashboard, against a plain recount."""

# ruff: noqa: F401, F811
import re
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from statistics import median

import pytest
from playwright.sync_api import expect

from tests.browser import browser
from tests.dashboard import PHONE, open_dashboard
from tests.storefronts import (
    PROJECT,
    SECRET,
    Storefronts,
    recount,
    recount_checkout,
    token,
)
from tests.support import Work

LATE_FACT = """
  launches:
    time: at
    tenant: shop
    expose: [country]
    from: {actions: {where: page = 'launch'}}
metrics:"""
METRICS = """
  takings: {fact: actions, measure: sum(price), where: kind = 'buy', unit: EUR}
  buys: {fact: actions, where: kind = 'buy', unit: <b>buys</b>}
  order_value: {formula: takings / buys, unit: EUR}
  usual_price: {fact: actions, measure: median(price)}
  weekly: {fact: actions, measure: unique(user), window: 7d}
  monthly: {fact: actions, measure: unique(user), window: 30d}
  stickiness: {formula: weekly / monthly, unit: percent}
  launch_views: {fact: launches}
  huge: {fact: actions, measure: sum(toFloat64(price) * 1e308), where: kind = 'odd'}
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
    project = re.sub(r"(?s)\nmetrics:.*\nfunnels:\n", LATE_FACT + METRICS, project)
    shops.work.write(project)
    with shops.work.open() as shops.db:
        ahead = shops.event(at=shops.day(40), kind="odd", price=Decimal(9))
        shops.add([*shops.history(), shops.event(at=shops.day(-2), page="launch"), ahead])
        shops.events.remove(ahead)
        with shops.served(SECRET) as client:
            shops.api, shops.url = client, client.url
            yield shops


@pytest.fixture(scope="module")
def tab(browser, shops):
    """A tenant's, whose figures are those of `shop="acme"`."""
    url = f"{shops.url}/?range=30d&metric=order_value#token={token('acme')}"
    with open_dashboard(browser, shops, url) as dashboard:
        yield dashboard


@pytest.fixture
def board(tab):
    with tab.for_one_test():
        yield tab


def percent(share):
    return f"{share * 100 + 1e-9:.1f}".removesuffix(".0") + "%"


def order_value(events):
    prices = [event["price"] for event in events if event["kind"] == "buy"]
    return float(sum(prices) / len(prices)) if prices else None


@pytest.mark.long
def test_formulas_windows_units_and_a_second_metric(shops, board):
    page = board.page

    def among(*days):
        return [e for e in shops.among(*days, shop="acme") if e["country"] > "DE"]

    def actives(days):
        since = shops.day(-days) + timedelta(hours=12)
        return len({e["user"] for e in among() if e["at"] >= since})

    board.visit("range=30d&metric=order_value&with=weekly")
    page.keyboard.press("/")
    page.get_by_role("dialog").get_by_label("Column").select_option("country")
    page.get_by_label("Operator").select_option(">")
    page.get_by_label("Search the values").fill("DF")
    page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_have_text("Country > DF")
    page.get_by_label("Second metric").select_option("buys")
    assert (board.address()["where"], board.address()["with"]) == (["country>DF"], ["buys"])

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
    assert board.plotted("grain") == pytest.approx(values)
    chart = board.card("grain")
    assert board.plotted("grain", "second") == buys
    assert {trace["yaxis"] for trace in board.traces("grain", "second")} == {"y2"}
    chart.locator(".plot").press("End")
    expect(chart.locator(".tip .second")).to_have_text(f"Buys{buys[-1]} <b>buys</b>")
    rows = board.exported("grain")
    assert [int(row["buys"]) for row in rows] == buys
    read = [float(row["order_value"]) if row["order_value"] else None for row in rows]
    assert read == pytest.approx(values)
    assert [row["buys_status"] for row in rows] == ["complete"] * 29 + ["partial"]

    page.locator('[data-metric="monthly"]').click()
    expect(board.card("cumulative")).to_be_hidden()
    rolling = [recount(among(day - 29, day + 1))["visitors"] for day in range(-29, 0)]
    assert board.plotted("grain") == [*rolling, actives(30)]
    expect(board.card("by:country").locator(".number")).to_have_text([str(actives(30))])


def test_cohorts_and_conversion_on_a_phone(shops, board):
    page = board.page

    def monday(event):
        return event["at"].date() - timedelta(days=event["at"].weekday())

    page.set_viewport_size(PHONE)
    board.visit("range=90d&metric=usual_price&grain=quarter&grain.checkout=day")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    events = sorted(shops.among(shop="acme"), key=lambda event: event["at"])
    quarters = {}
    for event in events:
        quarters.setdefault((event["at"].month - 1) // 3, []).append(float(event["price"]))
    drawn = [value for value in board.plotted("grain") if value is not None]
    assert drawn == pytest.approx(list(map(median, quarters.values())))

    expect(board.headline("buys")).to_contain_text("No earlier data")

    first = {event["user"]: monday(event) for event in reversed(events)}
    weeks = {(event["user"], monday(event)) for event in events}
    counts = Counter((first[user], (week - first[user]).days // 7) for user, week in weeks)
    this_week = monday({"at": shops.midnight})
    table = [
        [counts[start, period] for period in range((this_week - start).days // 7 + 1)]
        for start in sorted(set(first.values()))
    ]
    cohorts = board.card("cohort:comeback")
    expect(cohorts.locator("tbody td").nth(1)).to_have_text(percent(table[0][1] / table[0][0]))
    complete = [[row for row in table if n < len(row) - 1] for n in range(len(table[0]) - 1)]
    mean = [sum(r[n] for r in rows) / sum(r[0] for r in rows) for n, rows in enumerate(complete)]
    assert board.plotted("cohort:comeback") == pytest.approx(mean[1:])
    cohorts.get_by_label("Percentages or counts").select_option("Counts")
    cells = [text for row in table for text in (*map(str, row[:-1]), f"{row[-1]}*")]
    expect(cohorts.locator("tbody td")).to_have_text(cells)
    assert board.address()["show.comeback"] == ["counts"]
    rows = board.exported("cohort:comeback")
    means = [float(row["share"]) for row in rows if row["cohort"] == "mean"]
    assert means == pytest.approx(mean[1:])
    marks = {"true": "*", "false": ""}
    assert [row["value"] + marks[row["incomplete"]] for row in rows[: -len(means)]] == cells

    shares = []
    for day in range(-89, 1):
        views = [e for e in shops.among(day, day + 1, shop="acme") if e["kind"] == "view"]
        buys = [e for e in shops.among(day, shop="acme") if e["kind"] == "buy"]
        viewed, bought = recount_checkout(views + buys)
        shares.append(bought / viewed if viewed else None)
    assert board.plotted("conversion:checkout") == pytest.approx(shares)
    viewed, waits = {}, {}
    for event in events:
        if event["kind"] == "view":
            viewed.setdefault(event["user"], event["at"])
        elif event["user"] in viewed:
            waits.setdefault(event["user"], event["at"] - viewed[event["user"]])
    wait = f"{median(waits.values()) / timedelta(days=1):.1f}".removesuffix(".0")
    expect(board.card("funnel:checkout").locator(".median")).to_contain_text(f"Median {wait} day")


def test_units_and_filters_as_text(board):
    def call(module, *arguments):
        return board.call(f"dashboard/{module}", *arguments)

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
    values = [None, "(none)", "", "(empty)", " ", "a", "a "]
    assert len({call("values", "valueText", value) for value in values}) == len(values)
    rows = [[["a", value], ["a", 1]] for value in (None, "", "-1.50", "-x", 'a,"\n', [1, 2])]
    lines = ["a,a_", ",1", '"",1', "-1.50,1", "'-x,1", '"a,""\n",1', '"[1,2]",1', ""]
    assert call("csv", "csvOf", rows) == "\r\n".join(lines)


def test_a_conversion_is_partial_while_its_window_is_open(board):
    days = [f"2026-03-0{day}T00:00:00+01:00" for day in range(1, 6)]
    cells = [{"bucket": day, "value": 0.5, "hasRows": True} for day in days[:4]]
    reply = {"range": {"to": days[4]}, "partial": [], "freshness": {"as_of": "2027-01-01"}}
    line = board.call("dashboard/points", "lineOf", reply, {}, cells, {"openFor": 36 * 3600_000})
    assert [point["status"] for point in line["points"]] == ["complete"] * 2 + ["partial"] * 2


def test_years_from_before_the_retention_say_where_the_data_starts(shops, board):
    note = board.page.get_by_text(f"The data starts on {shops.day(-100).date()}.")
    first = shops.midnight.year - 2
    board.visit(f"from={first}-03-01&metric=buys&grain=year&grain.comeback=year")
    expect(note).to_be_visible()
    events = shops.among(shop="acme")
    buys = Counter(event["at"].year for event in events if event["kind"] == "buy")
    years = range(first, first + 3)
    expected = [buys[year] if year >= shops.day(-100).year else None for year in years]
    assert board.plotted("grain") == expected
    rows = board.exported("grain")
    assert [row["status"] for row in rows] == [
        "no_data" if count is None else "partial" for count in expected
    ]
    expect(board.tip("grain", "Home").locator(".current")).to_have_text(str(first))
    expect(board.card("grain").locator("header")).to_contain_text("No earlier data")
    sizes = [row for row in board.exported("cohort:comeback") if row["period"] == "0"]
    assert sum(int(row["value"]) for row in sizes) == recount(events)["visitors"]
    expect(board.card("cohort:comeback").locator("tbody th").last).to_have_text(
        sizes[-1]["cohort"][:4]
    )

    board.visit(f"from={shops.day(-39):%F}&metric=launch_views")
    expect(note).to_be_hidden()
    # Its fact starts later than the others.
    expect(board.headline("launch_views")).to_have_text("Launch views1No earlier data")
    expect(board.headline("buys")).to_contain_text(re.compile("vs .* when the data starts"))
    assert set(board.plotted("grain", "previous")) == {None}


def test_one_failing_metric_fails_only_its_own_panel(shops, board):
    board.visit(f"from={shops.day(39):%F}&to={shops.day(42):%F}&metric=usual_price&grain=day")
    expect(board.headline("huge")).to_contain_text("a value that is out of range")
    expect(board.page.locator(".panel[data-state=failed]")).to_have_count(1)
    expect(board.headline("usual_price").locator(".figure")).to_have_text("9")
    board.expect_state("partly_failed")
    assert board.plotted("grain") == [None, 9, None]
    expect(board.tip("grain", "End")).to_contain_text("Events dated ahead")


def test_the_api_gives_a_tenant_several_metrics_at_once(shops):
    reply = shops.api.get(
        "/api/v1/query?metric=buys&metric=order_value&from=today-9d",
        headers={"Authorization": f"Bearer {token('acme')}"},
    )
    events = shops.among(-9, shop="acme")
    buys = sum(event["kind"] == "buy" for event in events)
    [row] = reply.json()["rows"]
    assert (row["buys"], float(row["order_value"])) == (buys, pytest.approx(order_value(events)))
