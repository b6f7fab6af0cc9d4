"""Retakes the pictures of docs/first-lora.md by following that page: python -m tools.screenshots

It trains the real sample in a temporary workspace, which takes some minutes, and needs Chromium, Chrome or Edge.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from studio.service import Studio
from studio.ui.server import running

DOCS = Path(__file__).parent.parent / "docs"
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
WAIT_MS, TRAINING_MS = 180_000, 1_800_000
ENDED = re.compile("finished|failed")


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def photograph(page: Page, name: str) -> None:
    page.mouse.move(0, 0)
    page.wait_for_function("[...document.images].every(image => image.complete || !image.checkVisibility())")
    page.wait_for_timeout(1500)  # for the plot and the transitions
    path = DOCS / f"first-lora-{name}.jpg"
    page.screenshot(path=path, quality=85)
    print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)


def follow_the_page(page: Page) -> None:
    expect(page.get_by_role("button", name="Try the sample")).to_be_visible()
    expect(page.locator(".device")).not_to_contain_text("Looking for a GPU")
    photograph(page, "welcome")

    press(page, "Try the sample")
    expect(page.get_by_role("button", name="Next: Train →")).to_be_enabled()
    photograph(page, "data")

    press(page, "Next: Train →")
    expect(page.locator(".plan")).to_contain_text("Held out, for proof")
    photograph(page, "train")

    press(page, "Start")
    expect(page.locator("#status")).to_contain_text(ENDED, timeout=TRAINING_MS)
    expect(page.locator("#status")).to_have_text("finished")
    photograph(page, "monitor")

    press(page, "Next: Use →")
    press(page, "A held-out input")
    expect(page.get_by_role("link", name="Save the result")).to_be_visible()
    expect(page.get_by_role("link", name="Download LoRA")).to_be_visible()
    photograph(page, "use")


def main() -> None:
    browser_path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not browser_path:
        sys.exit(f"No browser was found. Put one of these on the PATH: {', '.join(BROWSERS)}.")
    expect.set_options(timeout=WAIT_MS)
    with (
        tempfile.TemporaryDirectory() as home,
        Studio(home) as studio,
        running(studio) as site,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=browser_path, args=QUIET)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, color_scheme="light")
        page.set_default_timeout(WAIT_MS)
        page.goto(site.address)
        follow_the_page(page)


if __name__ == "__main__":
    main()
