"""One tab for all of a module's tests of the dashboard. Its clock moves only when a test says so.

Loading the page costs more than most tests do, so they change its address instead.
"""

import csv
import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tallystream.web import api
from tests.browser import PATIENCE

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
GO = """search => {
    history.pushState(null, "", location.pathname + search);
    dispatchEvent(new PopStateEvent("popstate"));
}"""


class Dashboard:
    def __init__(self, page, home):
        self.page, self.home = page, home
        self.indicator = page.locator(".live")
        self.notice = page.locator(".frame .notice")
        self.requests, self.faults = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda it: "Security Policy" in it.text and self.faults.append(it.text))

    def go(self, search):
        self.page.evaluate(GO, f"?{search}".rstrip("?"))

    def visit(self, search=""):
        self.go(search)
        self.settled()

    def settled(self):
        expect(self.indicator).to_have_attribute("data-state", re.compile("^(?!loading)"))
        expect(self.page.locator("[aria-busy=true]:visible")).to_have_count(0)

    def wait(self, seconds=61):
        """By default, for long enough that a refresh is due."""
        self.page.clock.fast_forward(seconds * 1000)

    def expect_state(self, state):
        expect(self.indicator).to_have_attribute("data-state", state)

    def states(self):
        """Those of the panels that are shown."""
        panels = self.page.locator("main .panel:visible")
        return set(panels.evaluate_all("all => all.map(panel => panel.dataset.state)"))

    def address(self):
        return parse_qs(urlsplit(self.page.url).query)

    def card(self, name):
        return self.page.locator(f'[data-card="{name}"]')

    def headline(self, name):
        return self.page.locator(f'[data-metric="{name}"]')

    def traces(self, name, line="current"):
        """What the chart library was given for a line. The last holds its partial points."""
        self.settled()
        find = "(chart, line) => JSON.stringify(chart.data.filter(trace => trace.name == line))"
        return json.loads(self.card(name).locator(".canvas").evaluate(find, line))

    def plotted(self, name, line="current"):
        buckets = zip(*(trace["y"] for trace in self.traces(name, line)), strict=True)
        return [next((y for y in drawn if y is not None), None) for drawn in buckets]

    def tip(self, name, *keys):
        plot = self.card(name).locator(".plot")
        for key in keys:
            plot.press(key)
        return plot.locator(".tip")

    def exported_text(self, name):
        with self.page.expect_download() as download:
            self.card(name).get_by_label("Export as CSV").dispatch_event("click")
        return download.value.path().read_bytes().decode("utf-8-sig")

    def exported(self, name):
        return list(csv.DictReader(self.exported_text(name).splitlines(keepends=True)))

    def call(self, module, function, *arguments):
        source = f"async all => (await import('./static/{module}.js')).{function}(...all)"
        return self.page.evaluate(source, list(arguments))

    @contextmanager
    def for_one_test(self):
        """A script error or a breach of the page's policy fails the test."""
        if not self.page.url.startswith(self.home.partition("?")[0]):
            self.page.goto(self.home)
            self.settled()
        yield self
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.set_viewport_size(DESKTOP)
        faults, self.faults = self.faults, []
        assert not faults


@contextmanager
def _each_query_run_once(shops):
    """Until events are added. Most panels ask the same from one address to the next."""
    results, run_query = {}, api.run_query

    def run(db, query, scope):
        key = repr((query, scope, len(shops.events)))
        if key not in results:
            results[key] = run_query(db, query, scope)
        return results[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "run_query", run)
        yield


@contextmanager
def open_dashboard(browser, shops, url):
    """In a far time zone."""
    options = {"locale": "en-US", "timezone_id": "Pacific/Kiritimati", "reduced_motion": "reduce"}
    with _each_query_run_once(shops), browser.new_context(viewport=DESKTOP, **options) as context:
        context.set_default_timeout(PATIENCE)
        context.clock.install()
        context.clock.pause_at(datetime.now(UTC) + timedelta(minutes=10))
        yield Dashboard(context.new_page(), url)
