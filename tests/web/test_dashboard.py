"""The dashboard in Chromium, against a plain recount."""

# ruff: noqa: F401, F811
import re
from collections import Counter
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page
from tests.dashboard import PHONE, open_dashboard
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
STATE = "**/api/v1/state"


@pytest.fixture(scope="module")
def tab(browser, shops, local):
    with open_dashboard(browser, shops, local.url) as dashboard:
        yield dashboard


@pytest.fixture
def board(tab):
    with tab.for_one_test():
        yield tab


def expect_headlines(page, events, before=None):
    for part, among in ((".figure", events), (".before", before)):
        for metric, value in recount(among).items() if among is not None else ():
            expect(page.locator(f'[data-metric="{metric}"] {part}')).to_have_text(f"{value:,}")


def expect_table(page, name, column, events, metric="actions"):
    card = page.locator(f'[data-card="{name}"]')
    expect(card.locator(".panel")).to_have_attribute("data-state", "current")
    rows = card.locator("tbody tr")
    shown = dict(rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))"))
    groups = {event[column] for event in events}
    values = {g: recount([e for e in events if e[column] == g])[metric] for g in groups}
    assert shown == {NAMES.get(g, str(g)): f"{value:,}" for g, value in values.items()}


def known(values):
    return [value for value in values if value is not None]


@pytest.mark.long
def test_filtering_changing_the_range_and_reloading(shops, local, board):
    page = board.page
    board.requests.clear()
    board.visit()
    # It is noon, so the previous period counts up to the noon of its last day.
    noon = shops.day(-7) + timedelta(hours=12)
    expect_headlines(page, shops.among(-6), [e for e in shops.among(-13) if e["at"] < noon])
    written = rf"compared with {shops.day(-13):%b %-d}\b.*, up to the same point"
    expect(page.get_by_text(re.compile(written))).to_be_visible()
    hours = Counter((e["at"] - shops.day(-13)) // timedelta(hours=1) for e in shops.among(-13))
    previous, current = board.plotted("grain", "previous"), known(board.plotted("grain"))
    assert len(current) > 6 * 24 + 12
    assert previous + current == [hours[hour] for hour in range(7 * 24 + len(current))]
    assert board.plotted("year") == [len(shops.among(day, day + 1)) for day in range(-364, 1)]

    board.card("by:country").get_by_role("button", name="FR").click()
    expect_headlines(page, shops.among(-6, country="FR"))
    page.get_by_label("Range", exact=True).select_option("Last 30 days")
    board.headline("visitors").click()
    assert board.address() == {"where": ["country=FR"], "range": ["30d"], "metric": ["visitors"]}

    for reloaded in (False, True):
        if reloaded:
            page.reload()
        events = shops.among(-29, country="FR")
        expect_headlines(page, events)
        expect_table(page, "by:shop", "shop", events, "visitors")
        running = [
            recount(shops.among(-29, end, country="FR"))["visitors"] for end in range(-28, 2)
        ]
        assert board.plotted("cumulative") == running
        steps = board.card("funnel:checkout").locator(".figure")
        expect(steps).to_have_text(list(map(str, recount_checkout(events))))
        expect(board.headline("visitors")).to_have_attribute("aria-pressed", "true")

    page.get_by_label("Previous period").click()
    expect_headlines(page, shops.among(-59, -29, country="FR"), shops.among(-89, -59, country="FR"))
    page.go_back()
    page.get_by_label("Remove the filter: Country is FR").click()
    expect_headlines(page, shops.among(-29))
    assert {urlsplit(url).netloc for url in board.requests} == {urlsplit(local.url).netloc}


def test_a_new_event_appears_and_todays_export_holds_what_the_chart_shows(shops, board):
    page = board.page
    board.visit("range=today&where=country!=BR")

    def among(*days, **wanted):
        return [event for event in shops.among(*days, **wanted) if event["country"] != "BR"]

    expect_headlines(page, among(0))
    row = board.card("by:shop").get_by_role("button", name="acme")
    row.focus()
    shops.add([shops.event(user="newcomer", kind="buy", country="NZ")])
    board.requests.clear()
    board.wait()
    expect_headlines(page, among(0))
    expect(board.card("by:country")).to_contain_text("NZ")
    acme = board.card("by:shop").locator("tr", has_text="acme").locator(".number")
    expect(acme).to_have_text(str(len(among(0, shop="acme"))))
    expect(row).to_be_focused()
    totals = [url for url in board.requests if "/query" in url and not re.search("grain|by=", url)]
    assert len([url for url in totals if "checkout" not in url]) == 2

    hours = Counter((e["at"] - shops.day(-1)) // timedelta(hours=1) for e in among(-1))
    expect(board.tip("grain", "Home").locator(".current b")).to_have_text(str(hours[24]))
    expect(board.tip("grain", "End")).to_contain_text("Partial: up to now")
    expect(board.tip("grain", "ArrowRight")).to_contain_text("Not begun")
    rows, drawn = board.exported("grain"), board.plotted("grain")
    past = len(known(drawn))
    assert past in (13, 14)
    assert drawn == [*(hours[24 + hour] for hour in range(past)), *[None] * (24 - past)]
    assert [row["value"] for row in rows] == ["" if it is None else str(it) for it in drawn]
    statuses = [*["complete"] * (past - 1), "partial", *["future"] * (24 - past)]
    assert [row["status"] for row in rows] == statuses
    assert [int(row["previous_value"]) for row in rows] == [hours[hour] for hour in range(24)]
    assert rows[0]["previous_bucket"] == shops.day(-1).isoformat()
    assert {row["filter"] for row in rows} == {"country!=BR"}


def test_cut_weeks_are_partial_and_stepping_back_keeps_the_grain(shops, board):
    monday = -shops.midnight.weekday() - 35
    start, end = (f"{shops.day(monday + days):%F}" for days in (2, 25))
    board.visit(f"from={start}&to={end}&grain=week&cumulative=week&grain.checkout=week")
    weeks = [(2, 7), (7, 14), (14, 21), (21, 25)]
    counts = [len(shops.among(monday + first, monday + last)) for first, last in weeks]
    assert board.plotted("grain") == counts
    for name in ("grain", "cumulative", "conversion:checkout"):
        rows, rings = board.exported(name), board.traces(name)[-1]["y"]
        assert [float(row["value"]) for row in rows] == board.plotted(name)
        assert [row["status"] for row in rows] == ["partial", "complete", "complete", "partial"]
        assert [ring is not None for ring in rings] == [True, False, False, True]
        assert rows[0]["note"].startswith(f"Partial: {shops.day(monday + 2):%b %-d}")
        expect(board.tip(name, "Home")).to_contain_text(rows[0]["note"])
        expect(board.card(name).locator("header")).to_contain_text("Partial")

    board.page.get_by_label("Previous period").press("Enter")
    board.settled()
    assert board.address()["to"] == [start]
    for select in board.page.get_by_label("Grain").all():
        expect(select).to_have_value("week")


def test_event_text_stays_text_and_big_numbers_keep_their_digits(shops, board):
    page = board.page
    board.visit("range=30d&more=page&by=till")
    expect_table(page, "by:page", "page", shops.among(-29))
    expect_table(page, "other", "till", shops.among(-29))

    exported = {(it["page"], it["note"]): int(it["value"]) for it in board.exported("by:page")}
    spelling = {"=1+1": ("'=1+1", ""), None: ("", "NULL"), "": ("", "Empty text")}
    counts = Counter(event["page"] for event in shops.among(-29))
    assert exported == {spelling.get(name, (name, "")): count for name, count in counts.items()}
    assert f'\n"",{counts[""]},' in board.exported_text("by:page")
    assert {row["till"] for row in board.exported("other")} >= {str(BIG_ID), str(BIG_ID - 1)}

    board.card("other").get_by_role("button", name=str(BIG_ID)).click()
    board.card("by:page").get_by_role("button", name=SCRIPT).click()
    expect_headlines(page, shops.among(-29, page=SCRIPT, till=BIG_ID))
    expect(page.locator(".chip").last).to_have_text(f"Page is {SCRIPT}")
    expect(page.locator("main img, main script")).to_have_count(0)
    # Its fact has no such column, and an unfiltered figure would mislead.
    expect(board.headline("internal_total")).to_contain_text("Cannot be filtered")

    page.set_viewport_size(PHONE)
    cut = "all => all.filter(it => it.scrollWidth > it.clientWidth).length"
    assert page.locator(".chip > span, .value > span").evaluate_all(cut) == 0
    page.wait_for_function("() => document.documentElement.scrollWidth == 360")


@pytest.mark.long
def test_the_keyboard_filters_reads_a_chart_and_zooms(shops, board):
    page = board.page
    board.visit("range=30d")
    for key in ("/", "Shift+Tab", "Shift+Tab", *"Country", "Tab", "Tab", *"br", "Enter"):
        page.keyboard.press(key)
    expect_headlines(page, shops.among(-29, country="BR"))
    expect(page.get_by_role("button", name="Filter", exact=True)).to_be_focused()
    board.settled()

    yesterday = shops.among(-1, 0, country="BR")
    tip = board.tip("grain", "End", "ArrowLeft").locator(".current")
    expect(tip).to_have_text(f"{shops.day(-1):%a, %b %-d, %Y}{len(yesterday)}")
    page.keyboard.press("Enter")
    expect_headlines(page, yesterday)
    assert board.address()["from"] == [f"{shops.day(-1):%F}"]

    page.get_by_label("Next period").press("Enter")
    expect(page.get_by_label("Next period")).to_be_disabled()
    expect(page.locator(".range :focus")).to_have_count(1)
    page.get_by_label("Remove the filter").press("Enter")
    expect(page.get_by_role("button", name="Filter", exact=True)).to_be_focused()


@pytest.mark.long
def test_a_custom_range_and_a_funnel_by_a_column_on_a_dark_phone(shops, board):
    page = board.page
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    board.go("by.checkout=country")
    page.get_by_label("Range", exact=True).select_option("Custom…")
    page.get_by_label("First day").fill(f"{shops.day(-20):%F}")
    page.get_by_label("Last day").fill(f"{shops.day(-11):%F}")
    page.get_by_role("button", name="Apply").click()
    expect_headlines(page, shops.among(-20, -10), shops.among(-30, -20))
    counts = board.card("funnel:checkout").locator("tr", has_text="BR").locator(".count")
    # An actor's group is that of its first step.
    events = shops.among(-20, -10, kind="view", country="BR") + shops.among(-20, -10, kind="buy")
    steps = list(map(str, recount_checkout(events)))
    expect(counts).to_have_text(steps)
    board.settled()
    rows = board.exported("funnel:checkout")
    assert [row["value"] for row in rows if row["country"] == "BR"] == steps
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("footer").scroll_into_view_if_needed()
    expect(board.indicator).to_be_in_viewport()

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_label("Switch between light and dark").click()
    with page.context.new_page() as later:
        later.route(re.compile("api/|plotly"), lambda route: route.abort())
        later.emulate_media(color_scheme="dark")
        later.goto(page.url)
        expect(later.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
        expect(later.locator(".live")).to_have_text("Failed")


def test_loading_empty_and_failed_panels(shops, board):
    page, held = board.page, []
    board.visit("range=yesterday")
    board.card("by:page").get_by_role("button").first.focus()
    page.route("**/query/checkout*", lambda route: held.append(route))
    board.go("where=country=XX&range=fortnight")
    expect(page.get_by_role("alert")).to_contain_text("“fortnight” is not a range")
    expect(board.card("grain")).to_contain_text("Nothing matches these filters")
    expect(board.card("by:page").locator(".panel")).to_have_attribute("data-state", "empty")
    expect(page.locator(".breakdowns :focus")).to_have_count(1)
    expect_headlines(page, [])
    funnel = board.card("funnel:checkout")
    expect(funnel.locator(".panel")).to_have_attribute("aria-busy", "true")
    expect(funnel.locator(".content")).to_have_css("opacity", "0.3")
    board.wait(71)
    expect(funnel).to_contain_text("no reply in 70 seconds")
    expect(funnel.locator(".content")).to_be_hidden()
    page.unroute_all()

    board.visit("where=till=many")
    expect(board.card("by:page")).to_contain_text("'many' is not a value of 'till'")
    expect(board.card("by:page").get_by_label("Export as CSV")).to_be_disabled()

    page.context.set_offline(True)
    page.get_by_label("Remove the filter").click()
    expect(page.get_by_role("alert")).to_contain_text("Tallystream is not answering")
    board.expect_state("failed")
    assert board.states() == {"failed"}
    page.context.set_offline(False)
    board.wait()
    expect_headlines(page, shops.among(-6))
    expect(page.get_by_role("alert")).to_have_count(0)


def test_it_is_live_only_while_the_server_and_its_streams_are(shops, board):
    page = board.page
    board.visit("range=today")
    expect(board.indicator).to_have_text("Live · just now")

    page.route("**/api/v1/query**", lambda route: route.fulfill(status=500, json={"error": "No."}))
    board.wait()
    expect(board.notice).to_have_text(re.compile(r"Stale since 1\d:\d\d:\d\d\. No\."))
    expect(board.indicator).to_have_text("Stale · 1 min ago")
    assert board.states() == {"stale"}
    expect_headlines(page, shops.among(0))
    page.unroute_all()

    page.route("**/api/**", lambda _: None)
    board.wait(6)
    board.wait(11)
    expect(board.notice).to_contain_text("It gave no reply in 10 seconds.")
    assert board.states() == {"stale"}
    page.unroute_all()

    nine = shops.midnight + timedelta(hours=9, minutes=30)
    reply = {"state": "stale", "as_of": nine.isoformat(), "cause": "Kafka is unreachable."}
    streams = {"actions": dict(reply), "other": {"state": "current"}}
    page.route(STATE, lambda route: route.fulfill(json={**reply, "streams": streams}))
    board.wait(6)
    expect(board.notice).to_have_text("Stale since 09:30:00. Kafka is unreachable.")
    expect(board.headline("actions")).to_contain_text("Stale since 09:30:00")
    board.visit("range=today&metric=visitors")
    assert board.states() == {"stale"}
    statuses = [row["status"] for row in board.exported("grain")]
    assert statuses[:13] == ["complete"] * 9 + ["partial"] * 4

    reply.update(state="catching_up", cause="5 are unread.")
    streams.update(actions={"state": "current"}, other={"state": "catching_up"})
    page.route("**/api/v1/query**", lambda _: None)
    board.wait(6)
    # Its stream is current again, but its figure is from before that.
    expect(board.notice).to_have_text("Stale since 09:30:00. 5 are unread.")
    assert board.states() == {"stale"}
    page.unroute("**/api/v1/query**")
    board.visit("range=today&metric=visitors")
    board.expect_state("catching_up")
    expect(board.headline("actions").locator(".panel")).to_have_attribute("data-state", "current")

    reply["state"] = "current"
    streams.clear()
    streams["actions"] = {**reply, "state": "stale", "waiting_for": "drain"}
    board.wait(6)
    expect(board.headline("actions")).to_contain_text("As of 09:30:00, the last drain")
    board.expect_state("current")
    page.unroute_all()
    board.wait(6)
    board.expect_state("current")

    board.indicator.click()
    board.visit("range=yesterday")
    board.wait(600)
    expect(board.indicator).to_have_text("Paused · 10 min ago")
    assert board.states() == {"stale"}
    board.indicator.click()
    expect(board.indicator).to_have_text("Live · just now")


def test_days_and_hours_at_the_calendars_edges(board):
    def call(module, *arguments):
        return board.call(f"dashboard/{module}", *arguments)

    march = {"from": "2024-03-01", "to": "2024-04-01"}
    february = {"from": "2024-02-01", "to": "2024-03-01"}
    assert call("ranges", "shifted", march, -1) == february
    assert call("ranges", "previousSoFar", march, "2024-03-10") == {**february, "to": "now-29d"}
    assert call("ranges", "previousSoFar", march, "2024-03-30") == february
    repeated = ["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"]
    assert call("ticks", "bucketText", repeated, 1, "hour").endswith("02:00 (UTC+01:00)")
    assert not call("days", "isDay", "2023-02-29")


def test_tenants_sign_in_and_see_only_their_own(shops, guarded, board):
    page = board.page
    then = datetime(2015, 9, 12, 12, tzinfo=shops.midnight.tzinfo)
    shops.add([shops.event(shop="archive", at=then)] * 3)

    def sign_in(text):
        page.get_by_label("Token").fill(text)
        page.keyboard.press("Enter")

    page.goto(guarded.url)
    sign_in(token("acme", lifetime=timedelta(minutes=-10)))
    expect(page.get_by_role("alert")).to_contain_text("expired")

    page.goto(f"{guarded.url}/#token={token('acme')}")
    expect_headlines(page, shops.among(-6, shop="acme"))
    expect_table(page, "by:country", "country", shops.among(-6, shop="acme"))
    assert page.url == f"{guarded.url}/"
    assert not re.search("zenith|internal", page.content(), re.IGNORECASE)
    expect(page.get_by_role("link")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    sign_in(token("newcomer"))
    expect(page.get_by_role("heading", name="No data yet")).to_be_visible()

    # Old data opens on its own days.
    page.goto(f"{guarded.url}/#token={token('archive')}")
    expect_headlines(page, shops.among(shop="archive"))
    expect(board.headline("actions")).to_contain_text("No earlier data")
    expect(page.get_by_label("Range", exact=True).locator(":checked")).to_have_text("Sep 12, 2015")
    assert board.plotted("grain") == [0] * 12 + [3] + [0] * 11


def test_the_api_docs_load_from_this_server_alone(local, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{local.url}/docs")
    page.get_by_text("List what can be queried").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("storefronts")
    assert [url for url in urls if not url.startswith((local.url, "data:"))] == []
