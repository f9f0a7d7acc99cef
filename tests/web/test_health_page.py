"""The health page in a browser, and the routes beside it."""

import time
from contextlib import ExitStack, closing
from datetime import timedelta

import httpx
import pytest
from confluent_kafka.admin import AdminClient
from playwright.sync_api import expect

from tallystream.monitoring.sampler import Sampler
from tallystream.runtime.draining import drain_database
from tallystream.runtime.reporting import reporting
from tallystream.storage.samples import write_samples
from tallystream.web.server import serving
from tests.browser import browser, page  # noqa: F401
from tests.health import as_grafana_sends, clicks, now, orders, targets, write_project

# ruff: noqa: F811
MARKUP = "<img src=x onerror=alert(1)>"


def region(page, title):
    return page.get_by_role("region", name=title, exact=True)


@pytest.mark.long
def test_the_page_fits_one_screen_and_rejects_lead_to_their_messages(work, page):
    write_project(work)
    with work.open() as db, serving(lambda: db) as url:
        bad = [*clicks(3, at=MARKUP), b"\xff" + b"x" * 3000, None]
        work.feed(db, "clicks", [*clicks(9, campaign="winter"), *bad, *clicks(2, product=7)])
        work.feed(db, "orders", [*orders(3), *orders(1, at="soon", note="a secret")])
        page.set_viewport_size({"width": 1366, "height": 768})
        page.goto(f"{url}/health", wait_until="commit")

        expect(region(page, "Ledger")).to_contain_text(
            "20arrived12accepted0skipped6rejected2parked"
        )
        expect(region(page, "Rejects")).to_contain_text("30% of 20")
        expect(region(page, "Snapshots")).to_contain_text("2026-03-01")
        expect(region(page, "Lag")).to_contain_text("Kafka has not given its offsets yet.")
        expect(region(page, "State")).to_contain_text("clicks Stale, waiting for a worker")
        expect(region(page, "State")).to_contain_text("orders On demand")
        chart = region(page, "Flow").locator(".js-plotly-plot")
        assert chart.evaluate("chart => chart.data[0].y.reduce((a, b) => a + b)") == 20
        assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")

        region(page, "Rejects").click(position={"x": 20, "y": 20})
        expect(region(page, "Parked")).to_contain_text("2 of clicks wait for a row of products")
        expect(region(page, "Parked").locator("td").first).to_have_text("7")
        expect(region(page, "Drift")).to_contain_text("campaign: string?Then run:tallystream apply")
        expect(region(page, "Drift")).to_contain_text("ignore_keys: [campaign]")
        messages = page.locator(".messages li")
        page.get_by_role("row", name="clicks field_invalid at").get_by_role("link").click()
        expect(messages).to_contain_text([MARKUP] * 3)
        page.get_by_role("link", name="not_an_object").click()
        expect(messages).to_contain_text(["a tombstone", "the start of its 3,001 bytes"])
        page.get_by_role("row", name="orders field_invalid at").get_by_role("link").click()
        page.reload(wait_until="commit")
        expect(messages).to_contain_text(["its text is not kept"])
        assert "a secret" not in page.content()

        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="Overview").click()
        page.get_by_label("Stream").select_option("orders")
        expect(region(page, "Rejects")).to_contain_text("25% of 4")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_backlog_a_silent_stream_and_a_lost_server_are_called_what_they_are(work, page):
    write_project(work)
    with work.open() as db, ExitStack() as server:
        url = server.enter_context(serving(lambda: db))

        def sample(seconds_ago, landed):
            at = now() - timedelta(seconds=seconds_ago)
            ends = {"ends": [1000], "produced": 1000, "landed": landed, "lag": 1000 - landed}
            row = {"stream": "clicks", "at": at, "waiting_since": began, "consumer_group": "g"}
            write_samples(db.store, [row | ends])

        began = now() - timedelta(seconds=9)
        sample(9, 0)
        sample(1, 600)
        work.feed(db, "clicks", clicks(1))
        work.feed(db, "orders", orders(1, at="soon"))
        server.enter_context(reporting(lambda: db, lambda _: {"clicks": "ingesting"}))
        page.goto(f"{url}/health", wait_until="commit")
        expect(region(page, "State")).to_contain_text("clicks Catching up")
        expect(region(page, "Convergence")).to_contain_text("Catching up400 to go")
        expect(region(page, "Convergence")).not_to_contain_text("-")
        expect(region(page, "Freshness")).to_contain_text("No row yetfrom orders")
        expect(region(page, "Snapshots")).to_contain_text("2026-03-01 failed")

        sample(0, 1000)
        page.get_by_label("Window").select_option("15m")
        expect(region(page, "Convergence")).to_contain_text("Caught up1,000 older ones landed")

        server.close()
        expect(page.locator('.overview .panel[data-state="stale"]')).to_have_count(7)
        expect(region(page, "State").get_by_text("clicks")).to_be_hidden()
        page.get_by_label("Window").select_option("6h")
        expect(region(page, "Ledger").locator(".panel")).to_have_attribute("data-state", "failed")
        expect(region(page, "Ledger").get_by_text("arrived")).to_be_hidden()


def test_opening_either_dashboard_moves_no_offset_and_joins_no_group(work, real_kafka, page):
    topics = {"clicks": real_kafka.topic(), "orders": real_kafka.topic()}
    write_project(work, real_kafka, **topics)
    admin = AdminClient({"bootstrap.servers": real_kafka.address})
    queries = targets(work, "clickhouse").values()
    with work.open() as db, closing(Sampler(db)) as sampler, serving(lambda: db) as url:
        real_kafka.produce(topics["clicks"], clicks(5))
        drain_database(db, ["clicks"])
        real_kafka.produce(topics["clicks"], clicks(30))
        real_kafka.produce(topics["orders"], orders(7))

        sampler.sample()
        page.goto(f"{url}/health", wait_until="commit")
        expect(region(page, "Lag")).to_contain_text("37unread")
        for query in queries:
            db.store.rows(as_grafana_sends(query["rawSql"], 0, int(time.time())))

        assert real_kafka.committed(db.group("clicks"), topics["clicks"]) == {0: 5}
        assert real_kafka.committed(db.group("orders"), topics["orders"]) == {}
        groups = [each.group_id for each in admin.list_consumer_groups().result().valid]
        assert db.group("orders") not in groups
        described = admin.describe_consumer_groups(groups).values()
        clients = {member.client_id for each in described for member in each.result().members}
        assert topics["clicks"] not in clients


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("?stream=click", "Did you mean 'clicks'?"),
        ("/rejects?window=2h", "'15m', '1h'"),
        ("/messages?stream=clicks", "`class` is missing"),
        ("?streams=clicks", "There is no parameter 'streams'"),
    ],
)
def test_a_wrong_parameter_is_named(work, path, said):
    write_project(work)
    with work.open() as db, serving(lambda: db) as url:
        reply = httpx.get(f"{url}/api/v1/health{path}")
    assert reply.status_code == 400
    assert said in reply.json()["error"]


def test_probes_need_no_store_and_tell_no_cause():
    reasons = []
    with serving(lambda: pytest.fail("asked for the store"), ready=lambda: reasons) as url:
        assert httpx.get(f"{url}/readyz").status_code == 200
        reasons.append("Cannot reach kafka-1.")
        unready = httpx.get(f"{url}/readyz")
        assert httpx.get(f"{url}/healthz").status_code == 200
    assert unready.status_code == 503
    assert "kafka-1" not in unready.text
