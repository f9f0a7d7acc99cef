"""Chromium, as the system has it. Import the fixtures into the module that uses them."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services import need

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


# Playwright keeps an event loop in this thread, which other modules' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    need(program, "needs Chromium (install the system's package)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab in a far time zone. A script error or a breach of the page's policy fails the test."""
    context = browser.new_context(locale="en-US", timezone_id="Pacific/Kiritimati")
    context.set_default_timeout(PATIENCE)
    tab, faults = context.new_page(), []
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield tab
    context.close()
    assert not faults
