"""The dashboard in Chromium, against a plain recount."""

# ruff: noqa: F401, F811
import csv
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.browser import browser, page
from tests.storefronts import (
    BIG_ID,
    SCRIPT,
    guarded,
    local,
    recount,
    recount_checkout,
    shops,
    token,
)

NAMES = {None: "(none)", "": "(empty)"}


def card(page, name):
    return page.locator(f'[data-card="{name}"]')


def settled(page):
    expect(page.locator("footer")).to_contain_text("As of")
    expect(page.locator("[aria-busy=true]:visible")).to_have_count(0)


def address(page):
    return parse_qs(urlsplit(page.url).query)


def expect_headlines(page, events, before=None):
    for part, among in ((".figure", events), (".before", before)):
        for metric, value in recount(among).items() if among is not None else ():
            expect(page.locator(f'[data-metric="{metric}"] {part}')).to_have_text(f"{value:,}")


def expect_table(page, name, column, events, metric="actions"):
    settled(page)
    rows = card(page, name).locator("tbody tr")
    shown = dict(rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))"))
    groups = {event[column] for event in events}
    values = {g: recount([e for e in events if e[column] == g])[metric] for g in groups}
    assert shown == {NAMES.get(g, str(g)): f"{value:,}" for g, value in values.items()}


def plotted(page, name):
    """The values that the chart library was given: of the previous period, and of this one."""
    settled(page)
    traces = card(page, name).locator(".canvas").evaluate("chart => chart.data.map(t => t.y)")
    return traces[:2]


def test_filtering_changing_the_range_and_reloading(shops, local, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    page.goto(local.url)

    # It is noon, so the previous period counts up to the noon of its last day.
    noon = shops.day(-7) + timedelta(hours=12)
    expect_headlines(page, shops.among(-6), [e for e in shops.among(-13) if e["at"] < noon])
    hours = Counter((e["at"] - shops.day(-13)) // timedelta(hours=1) for e in shops.among(-13))
    previous, current = plotted(page, "grain")
    assert len(current) > 6 * 24 + 12
    assert previous + current == [hours[hour] for hour in range(7 * 24 + len(current))]
    assert plotted(page, "year") == [[len(shops.among(day, day + 1)) for day in range(-364, 1)]]

    card(page, "by:country").get_by_role("button", name="FR").click()
    expect_headlines(page, shops.among(-6, country="FR"))
    page.get_by_label("Range", exact=True).select_option("Last 30 days")
    page.locator('[data-metric="visitors"]').click()
    assert address(page) == {"where": ["country=FR"], "range": ["30d"], "metric": ["visitors"]}

    for _ in ("as clicked", "as reloaded"):
        events = shops.among(-29, country="FR")
        expect_headlines(page, events)
        expect_table(page, "by:shop", "shop", events, "visitors")
        running = [
            recount(shops.among(-29, end, country="FR"))["visitors"] for end in range(-28, 2)
        ]
        assert plotted(page, "cumulative")[1] == running
        steps = card(page, "funnel:checkout").locator(".figure")
        expect(steps).to_have_text(list(map(str, recount_checkout(events))))
        expect(page.locator('[data-metric="visitors"]')).to_have_attribute("aria-pressed", "true")
        page.reload()

    page.get_by_label("Previous period").click()
    expect_headlines(page, shops.among(-59, -29, country="FR"), shops.among(-89, -59, country="FR"))
    page.go_back()
    page.get_by_label("Remove the filter: Country is FR").click()
    expect_headlines(page, shops.among(-29))
    assert hosts == {urlsplit(local.url).netloc}


def test_a_new_event_appears_and_the_focus_stays(shops, local, page):
    page.goto(f"{local.url}/?range=today")
    expect_headlines(page, shops.among(0))
    row = card(page, "by:shop").get_by_role("button", name="acme")
    row.focus()
    shops.add([shops.event(user="newcomer", kind="buy", country="NZ")])
    expect_headlines(page, shops.among(0))
    expect(card(page, "by:country")).to_contain_text("NZ")
    expect(card(page, "by:shop").locator("tr", has_text="acme").locator(".number")).to_have_text(
        str(len(shops.among(0, shop="acme")))
    )
    expect(row).to_be_focused()


def test_event_text_stays_text_and_big_numbers_keep_their_digits(shops, local, page):
    page.goto(f"{local.url}/?range=30d&more=page&by=till")
    expect_table(page, "by:page", "page", shops.among(-29))
    expect_table(page, "other", "till", shops.among(-29))

    with page.expect_download() as download:
        card(page, "by:page").get_by_label("Export as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        exported = {row["page"]: int(row["value"]) for row in csv.DictReader(file)}
    assert exported[SCRIPT] == len(shops.among(-29, page=SCRIPT))
    assert exported["'=1+1"] == len(shops.among(-29, page="=1+1"))

    card(page, "other").get_by_role("button", name=str(BIG_ID)).click()
    card(page, "by:page").get_by_role("button", name=SCRIPT).click()
    expect_headlines(page, shops.among(-29, page=SCRIPT, till=BIG_ID))
    expect(page.locator(".chip").last).to_have_text(f"Page is {SCRIPT}")
    expect(page.locator("main img, main script")).to_have_count(0)
    # Its fact has no such column, and an unfiltered figure would mislead.
    expect(page.locator('[data-metric="internal_total"]')).to_contain_text("Cannot be filtered")


def test_the_keyboard_filters_reads_a_chart_and_zooms(shops, local, page):
    page.goto(f"{local.url}/?range=30d")
    settled(page)
    page.keyboard.press("/")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("Country")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("br\n")
    expect_headlines(page, shops.among(-29, country="BR"))
    settled(page)

    card(page, "grain").locator(".plot").focus()
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    yesterday = shops.among(-1, 0, country="BR")
    tip = card(page, "grain").locator(".tip .current")
    expect(tip).to_have_text(f"{shops.day(-1):%a, %b %-d, %Y}{len(yesterday)}")
    page.keyboard.press("Enter")
    expect_headlines(page, yesterday)
    assert address(page)["from"] == [f"{shops.day(-1):%F}"]


def test_a_custom_range_and_a_funnel_by_a_column_on_a_dark_phone(shops, local, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{local.url}/?by.checkout=country")
    page.get_by_label("Range", exact=True).select_option("Custom…")
    page.get_by_label("First day").fill(f"{shops.day(-20):%F}")
    page.get_by_label("Last day").fill(f"{shops.day(-11):%F}")
    page.get_by_role("button", name="Apply").click()
    expect_headlines(page, shops.among(-20, -10), shops.among(-30, -20))
    counts = card(page, "funnel:checkout").locator("tr", has_text="BR").locator(".count")
    # An actor's group is that of its first step.
    events = shops.among(-20, -10, kind="view", country="BR") + shops.among(-20, -10, kind="buy")
    expect(counts).to_have_text(list(map(str, recount_checkout(events))))
    settled(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")


def test_loading_empty_and_error_states(shops, local, page):
    held = []
    page.route("**/query/checkout*", lambda route: held.append(route))
    page.goto(f"{local.url}/?where=country=XX&range=fortnight")
    expect(page.get_by_role("alert")).to_contain_text("“fortnight” is not a range")
    expect(card(page, "grain")).to_contain_text("Nothing matches these filters")
    expect_headlines(page, [])
    expect(card(page, "funnel:checkout").locator(".panel")).to_have_attribute("aria-busy", "true")
    page.unroute_all()

    page.goto(f"{local.url}/?where=till=many")
    expect(card(page, "by:page")).to_contain_text("'many' is not a value of 'till'")

    page.context.set_offline(True)
    page.get_by_label("Remove the filter").click()
    expect(page.get_by_role("alert")).to_contain_text("Tallystream is not answering")
    page.context.set_offline(False)
    expect_headlines(page, shops.among(-6))
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_tenant_signs_in_and_sees_only_its_own(shops, guarded, page):
    page.goto(guarded.url)
    page.get_by_label("Token").fill(token("acme", lifetime=timedelta(seconds=-1)))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("expired")

    page.goto(f"{guarded.url}/#token={token('acme')}")
    expect_headlines(page, shops.among(-6, shop="acme"))
    expect_table(page, "by:country", "country", shops.among(-6, shop="acme"))
    assert page.url == f"{guarded.url}/"
    assert not re.search("zenith|internal", page.content(), re.IGNORECASE)
    expect(page.get_by_role("link")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill(token("newcomer"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="No data yet")).to_be_visible()


def test_old_data_opens_on_its_own_days(shops, guarded, page):
    then = datetime(2015, 9, 12, 12, tzinfo=shops.midnight.tzinfo)
    shops.add([shops.event(shop="archive", at=then)] * 3)
    page.goto(f"{guarded.url}/#token={token('archive')}")
    expect_headlines(page, shops.among(shop="archive"))
    expect(page.get_by_label("Range", exact=True).locator(":checked")).to_have_text("Sep 12, 2015")
    assert plotted(page, "grain")[1] == [0] * 12 + [3] + [0] * 11


def test_days_and_hours_at_the_calendars_edges(local, page):
    page.goto(f"{local.url}/static/logo.svg")

    def call(module, function, *arguments):
        source = f"async (all) => (await import('./dashboard/{module}.js')).{function}(...all)"
        return page.evaluate(source, list(arguments))

    march = {"from": "2024-03-01", "to": "2024-04-01"}
    february = {"from": "2024-02-01", "to": "2024-03-01"}
    assert call("ranges", "shifted", march, -1) == february
    assert call("ranges", "previousSoFar", march, "2024-03-10") == {**february, "to": "now-29d"}
    assert call("ranges", "previousSoFar", march, "2024-03-30") == february
    repeated = ["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"]
    assert call("ticks", "bucketText", repeated, 1, "hour").endswith("02:00 (UTC+01:00)")
    assert not call("days", "isDay", "2023-02-29")


def test_the_api_docs_load_from_this_server_alone(local, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{local.url}/docs")
    page.get_by_text("List what can be queried").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("storefronts")
    assert [url for url in urls if not url.startswith((local.url, "data:"))] == []
