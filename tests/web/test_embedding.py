"""examples/embedding in Chromium, across two local sites, with third-party storage blocked."""

# ruff: noqa: F401, F811
import csv
import runpy
import shutil
import socket
import threading
import time
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect

from tallystream.errors import ProjectError
from tallystream.project.loader import load_project
from tallystream.web.server import serving
from tallystream.web.tokens import VARIABLE
from tests.browser import PATIENCE, browser
from tests.examples.support import EXAMPLES
from tests.storefronts import SECRET, token
from tests.support import Work

EXAMPLE = EXAMPLES / "embedding"
with (EXAMPLE / "orders.csv").open() as file:
    ORDERS = list(csv.DictReader(file))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The example's product at `localhost`, and Tallystream at `127.0.0.1`."""
    work = Work(tmp_path_factory.mktemp("embedding"))
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        port = listener.getsockname()[1]
        work.write((EXAMPLE / "tallystream.yaml").read_text().replace("3000", str(port)))
        work.cli("load", "orders", EXAMPLE / "orders.csv")
        patch.setenv(VARIABLE, SECRET)
        with work.open() as db, serving(lambda: db) as url:
            patch.setenv("TALLYSTREAM_URL", url)
            app = runpy.run_path(EXAMPLE / "app.py")["app"]
            patch.undo()
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            yield SimpleNamespace(product=f"http://localhost:{port}", metrics=url, db=db)
            server.should_exit = True
            thread.join()


@pytest.fixture
def page(browser, tmp_path):
    """A tab of a profile whose user has chosen to block third-party cookies and storage."""
    (tmp_path / "Default").mkdir()
    (tmp_path / "Default" / "Preferences").write_text('{"profile": {"cookie_controls_mode": 1}}')
    program = shutil.which("chromium") or shutil.which("google-chrome")
    with browser.browser_type.launch_persistent_context(
        tmp_path, executable_path=program, locale="en-US"
    ) as context:
        context.set_default_timeout(PATIENCE)
        tab, faults = context.pages[0], []
        tab.on("pageerror", lambda error: faults.append(str(error)))
        yield tab
    assert not faults


def expect_revenue(frame, **wanted):
    total = sum(Decimal(order["total"]) for order in ORDERS if wanted.items() <= order.items())
    expect(frame.locator('[data-metric="revenue"] .figure')).to_have_text(f"€{total:,}")


@pytest.mark.long
def test_a_listed_site_shows_a_tenant_its_dashboard_and_no_other_site_can(sites, page):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.clock.install()
    page.emulate_media(color_scheme="dark")
    page.goto(sites.product)
    frame = page.frame_locator("iframe")
    expect_revenue(frame, shop="acme")
    expect(frame.get_by_role("button", name="Sign out")).to_have_count(0)
    expect(frame.locator("html")).to_have_css("color-scheme", "light")
    with pytest.raises(Exception, match="SecurityError"):
        page.frames[1].evaluate("sessionStorage.length")
    frame.locator('[data-card="by:country"]').get_by_role("button", name="FR").click()
    expect_revenue(frame, shop="acme", country="FR")
    with page.expect_download() as download:
        frame.locator('[data-card="by:product"]').get_by_label("Export as CSV").click()
    assert "Kettle" in download.value.path().read_text()

    # Past half of its 15 minutes, the token is replaced, and the page stays as it is.
    page.frames[1].evaluate("window.stayed = true")
    renewed = token("acme")
    page.route("**/metrics-token", lambda route: route.fulfill(body=renewed))
    with page.expect_request(lambda it: it.headers.get("authorization") == f"Bearer {renewed}"):
        page.clock.fast_forward("08:00")
    assert page.frames[1].evaluate("window.stayed")

    def next_token(**reply):
        page.route("**/metrics-token", lambda route: route.fulfill(**reply))
        with page.expect_request("**/metrics-token"):
            page.clock.fast_forward("02:00:00")

    next_token(body=token("acme", lifetime=timedelta(seconds=-1)))
    expect(frame.get_by_role("alert")).to_contain_text("expired")
    expect(frame.locator("[data-metric], input")).to_have_count(0)
    next_token(body=token("acme"))
    expect_revenue(frame, shop="acme", country="FR")
    next_token(body=token("zenith"))
    expect_revenue(frame, shop="zenith")

    # Every JWT begins so.
    places = [f"{it.url} {it.headers.get('referer')}" for it in requests]
    assert not [place for place in (*places, page.frames[1].url) if "eyJ" in place]
    assert page.context.cookies() == []

    page.route("**/metrics-token", lambda route: route.fulfill(status=401))
    page.reload()
    expect(frame.get_by_role("alert")).to_contain_text("has not given the dashboard a token")

    requests.clear()
    with page.expect_console_message(lambda line: "frame-ancestors" in line.text):
        page.goto(sites.product.replace("localhost", "127.0.0.1"))
    assert not [it.url for it in requests if "/api/" in it.url or "metrics-token" in it.url]


def test_only_pages_of_a_server_with_a_secret_can_be_framed(sites, monkeypatch):
    def ancestors(url):
        policy = httpx.get(url, trust_env=False).headers["content-security-policy"]
        return policy.partition("frame-ancestors ")[2]

    for path in ("", "health", "docs", "static/dashboard.html"):
        assert ancestors(f"{sites.metrics}/{path}") == sites.product
    assert ancestors(f"{sites.metrics}/api/v1/catalogue") == "'none'"
    monkeypatch.delenv(VARIABLE, raising=False)
    with serving(lambda: sites.db) as url:
        assert ancestors(url) == "'none'"


def test_sites_as_users_write_them(work):
    def origins(text):
        work.write(f"streams: {{s: {{fields: {{a: int}}}}}}\nembed: {{origins: {text}}}")
        return load_project(work.folder).embed.origins

    assert origins("HTTPS://App.Example/") == ["https://app.example"]
    assert origins("['https://*.bücher.example:8443', 'http://127.0.0.1:3000']") == [
        "https://*.xn--bcher-kva.example:8443",
        "http://127.0.0.1:3000",
    ]
    for wrong in ("*", "app.example", "https://a.example/x", "https://a; script-src *", "http://*"):
        with pytest.raises(ProjectError, match="is not a site that can be listed"):
            origins(f"['{wrong}']")
