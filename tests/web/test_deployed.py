"""The pages in Chromium as they are deployed: nginx with TLS and a prefix, in front of two
workers that read Kafka into a server store. Then the store hangs, and a worker stops."""

# ruff: noqa: F401, F811
import asyncio
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tallystream.web import store_watch
from tallystream.web.tokens import VARIABLE
from tests.browser import PATIENCE, browser
from tests.services.nginx import tls_proxy
from tests.storefronts import SECRET, bearer, token
from tests.support import Work, eventually

PROJECT = """
name: deployed
kafka: {{bootstrap.servers: "{broker}", heartbeat.interval.ms: 500}}
streams:
  visits:
    topic: {topic}
    group: {topic}
    fields: {{at: timestamp, shop: string}}
facts:
  visits: {{time: at, from: visits, tenant: shop}}
metrics:
  visits: {{fact: visits}}
"""
PREFIX = "/tools/metrics/"


@pytest.mark.long
def test_the_pages_behind_a_proxy_on_several_workers(front, kafka, browser, tmp_path, request):
    work, topic = Work(tmp_path / "project", {"url": front.url}), kafka.topic(partitions=2)
    request.addfinalizer(work.close)
    work.write(PROJECT.format(broker=kafka.address, topic=topic))
    work.cli("apply")
    workers = []
    # One after the other, so that the log has their addresses in this order.
    for _ in range(2):
        workers.append(work.spawn("run", "--port", 0, env={VARIABLE: SECRET}))
        eventually(lambda: work.log().count("Serving on") == len(workers), 180)
    urls = re.findall(r"Serving on (\S+)", work.log())
    sent = []

    def send_visits():
        for partition, name in enumerate(("acme", "zenith")):
            visits = [{"at": "2026-03-01T10:00:00Z", "shop": name}] * (3 + partition)
            kafka.produce(topic, visits, partition)
            sent.extend(visits)

    def stored():
        reply = api.get(f"{urls[1]}/api/v1/query/visits")
        return reply.is_success and reply.json()["rows"] == [{"value": len(sent)}]

    def expect_visits(shop=None):
        own = [visit for visit in sent if shop in (None, visit["shop"])]
        expect(page.locator('[data-metric="visits"] .figure')).to_have_text(str(len(own)))
        expect(page.locator(".live")).to_contain_text("Live")

    with (
        tls_proxy(tmp_path, {PREFIX: urls, "/other/": urls}) as proxy,
        browser.new_context(ignore_https_errors=True) as context,
        httpx.Client(headers=bearer(token()), timeout=60, trust_env=False) as api,
    ):
        context.set_default_timeout(PATIENCE)
        page, home, faults = context.new_page(), proxy + PREFIX, []
        page.on("pageerror", lambda error: faults.append(str(error)))
        send_visits()
        eventually(stored)
        page.goto(f"{home[:-1]}#token={token()}")
        expect_visits()
        expect(page).to_have_url(home)

        page.get_by_role("link", name="API").click()
        page.get_by_text("Say that the process is alive").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"alive"')
        expect(page.get_by_role("link", name="Go to the dashboard")).to_have_js_property(
            "href", home
        )
        page.goto(f"{proxy}/other/")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(f"{home}health/?window=6h")
        expect(page).to_have_url(f"{home}health?window=6h")
        expect(page.get_by_label("Stream", exact=True)).to_contain_text("visits")

        served = [line.split() for line in (tmp_path / "access.log").read_text().splitlines()]
        answered = {worker for worker, status, _, path, *_ in served if "/api/v1/" in path}
        assert {f"http://{worker}" for worker in answered} == set(urls)
        assert not [line for line in served if line[1] == "404" or "eyJ" in " ".join(line)]

        page.goto(f"{home}#token={token('acme')}")
        expect_visits("acme")

        # The store's port still takes connections, and nothing answers them.
        front._process.send_signal(signal.SIGSTOP)
        try:
            paths = ["catalogue", "health", *["query/visits"] * 6]
            send_visits()
            with ThreadPoolExecutor(len(paths)) as pool:
                replies = list(pool.map(api.get, [f"{urls[0]}/api/v1/{it}" for it in paths]))
            assert api.get(f"{urls[0]}/healthz").status_code == 200
            for reply in replies:
                assert reply.status_code == 503
                assert "The store has not answered for 5 seconds" in reply.json()["error"]
            expect(page.locator(".frame .notice")).to_contain_text("The store has not answered")
            expect(page.locator(".live")).not_to_contain_text("Live")
        finally:
            front._process.send_signal(signal.SIGCONT)

        expect(page.locator(".frame .notice")).to_be_hidden()

        workers[0].terminate()
        assert workers[0].wait(60) == 0
        send_visits()
        eventually(stored)
        page.get_by_label("Range", exact=True).select_option("All time")
        expect_visits("acme")
        assert not faults


def test_a_slow_read_goes_on_while_the_store_answers_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(store_watch, "CHECK_EVERY_SECONDS", 0)
    checks = []
    store = SimpleNamespace(is_silent=lambda seconds: bool(checks.append(seconds)))
    watch = store_watch.StoreWatch(lambda: SimpleNamespace(store=store))

    async def read(until):
        async with watch.while_store_answers(), watch.within_longest_read():
            while len(checks) < until:
                await asyncio.sleep(0)
            return "rows"

    async def reads():
        assert await read(until=3) == "rows"
        monkeypatch.setattr(store_watch, "LONGEST_READ_SECONDS", 0)
        with pytest.raises(store_watch.StoreHangs, match="has not answered this query"):
            await read(until=10**9)

    # Playwright has an event loop in this thread.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, reads()).result()
