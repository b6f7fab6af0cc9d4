import os
import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from studio.ui.server import running
from tests.support.browser import Browser
from tests.support.running import free_range

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    on_path = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")))
    with sync_playwright() as playwright:
        for choice in [*({"executable_path": path} for path in on_path), {"channel": "chrome"}, {"channel": "msedge"}]:
            try:
                launched = playwright.chromium.launch(args=QUIET, **choice)
            except Error:
                continue
            yield launched
            launched.close()
            return
    (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium, Chrome or Edge is installed")


@pytest.fixture
def visit(chromium):
    """Opens an address in a new window. A script error or a server error in any of them fails the test."""
    opened = []

    def open_window(address):
        opened.append(Browser(chromium, address))
        return opened[-1]

    yield open_window
    for window in opened:
        window.page.context.close()
    assert [error for window in opened for error in window.errors] == []


@pytest.fixture
def address(studio):
    with running(studio, port=free_range()) as served:
        yield served.address


@pytest.fixture
def user(address, visit):
    return visit(address)
