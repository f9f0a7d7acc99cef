"""Signing in and out in Chromium: tabs, the history, links and refusals."""

# ruff: noqa: F401, F811
import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.browser import browser, page
from tests.storefronts import guarded, shops, token


def expect_actions(page, events):
    expect(page.locator('[data-metric="actions"] .figure')).to_have_text(f"{len(events):,}")


def expect_signed_out(page, url):
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page).to_have_url(url)
    assert not re.search("zenith|data-metric", page.content())


def sign_in(page, text):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def history_of(page):
    entries = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    return [entry["url"] for entry in entries if entry["url"] != "about:blank"]


@pytest.mark.long
def test_signing_out_leaves_nothing_in_any_tab_or_behind_the_back_button(shops, guarded, page):
    home = f"{guarded.url}/"
    page.goto(home)
    sign_in(page, f" Bearer {token()}\n")
    page.locator('[data-card="by:shop"]').get_by_role("button", name="zenith").click()
    expect_actions(page, shops.among(-6, shop="zenith"))

    # A window that a page opens gets a copy of its storage, as a duplicated tab does.
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    twin = opened.value
    expect_actions(twin, shops.among(-6, shop="zenith"))
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    away = opened.value
    expect_actions(away, shops.among(-6, shop="zenith"))
    away.goto(home.replace("127.0.0.1", "localhost") + "healthz")

    page.get_by_role("link", name="Data health").click()
    expect(page.get_by_label("Stream")).to_contain_text("actions")
    page.get_by_role("button", name="Sign out").click()
    away.go_back(wait_until="commit")
    for tab in (page, twin, away):
        expect_signed_out(tab, home)
        assert set(history_of(tab)) == {home}
    twin.close()
    away.close()

    page.go_back()
    expect_signed_out(page, home)
    sign_in(page, token("acme"))
    expect_actions(page, shops.among(-6, shop="acme"))
    assert set(history_of(page)) == {home}


@pytest.mark.long
def test_links_refusals_and_an_expired_token(shops, guarded, page):
    home = f"{guarded.url}/"
    link = f"{home}?range=30d&where=shop%3Dacme&where=country%3DFR"
    page.goto(link)
    sign_in(page, token("acme", secret="another secret, of more than thirty-two bytes"))
    expect(page.get_by_role("alert")).to_contain_text("not signed with this server's secret")
    sign_in(page, token("acme"))
    expect_actions(page, shops.among(-29, shop="acme", country="FR"))
    expect(page).to_have_url(f"{home}?range=30d&where=country%3DFR")

    # From here on, the server gets the token as it would be an hour later.
    expired = {"Authorization": f"Bearer {token('acme', lifetime=timedelta(seconds=-1))}"}
    page.route("**/api/**", lambda route: route.continue_(headers=expired))
    page.get_by_label("Range", exact=True).select_option("Last 7 days")
    expect(page.get_by_role("alert")).to_contain_text("expired")
    expect(page.locator("[data-metric]")).to_have_count(0)
    page.unroute_all()
    sign_in(page, token("acme"))
    expect_actions(page, shops.among(-6, shop="acme", country="FR"))

    page.goto(f"{home}health")
    expect(page.get_by_role("heading", name="This page is for operators")).to_be_visible()
    page.keyboard.press("Enter")
    expect_actions(page, shops.among(-6, shop="acme"))

    # A link signs someone else in, with no sign-out. The earlier entries lose their filters.
    page.goto(f"{home}#token={token('zenith')}")
    expect_actions(page, shops.among(-6, shop="zenith"))
    assert "FR" in history_of(page)[1]
    with page.expect_response("**/catalogue"):
        page.evaluate("history.go(-3)")
    expect(page).to_have_url(home)
    assert history_of(page)[1] == home
    expect_actions(page, shops.among(-6, shop="zenith"))
