"""Times the sketch pad in a real browser, from lifting the pen until the new result is on the screen.

python -m benchmarks.pad_speed RUN [CHROMIUM'S FLAGS], for a finished run of pairs-quick. The strokes replace its last
sketch, and leave one entry in its history. The pad draws with WebGL, so a browser without any graphics chip spends the
processor's time on that too.
"""

import shutil
import statistics
import sys

from playwright.sync_api import sync_playwright

from studio.service import Studio
from studio.ui.server import running

STROKES = 12
RENDERER = """() => {
    const gl = document.createElement("canvas").getContext("webgl2");
    return gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL);
}"""
WATCH = """() => {
    performance.clearResourceTimings();
    window.answered = new Promise((resolve) => document.addEventListener("pointerup", ({ timeStamp }) => {
        document.addEventListener("load", ({ target }) => {
            if (!target.closest?.(".result")) return;
            const asked = performance.getEntriesByType("resource").find(({ name }) => name.includes("queue/join"));
            resolve([timeStamp, asked.startTime].map((since) => (performance.now() - since) / 1000));
        }, true);
    }, { once: true, capture: true }));
}"""


def main(run: str, *flags: str) -> None:
    with Studio() as studio, running(studio) as site, sync_playwright() as playwright:
        arguments = ["--disable-background-networking", *flags]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(site.address)
        page.get_by_role("tab", name="Use").click()
        page.locator("[data-view=use] select").select_option(run)
        page.wait_for_timeout(15_000)  # for torch and the editor to load
        page.get_by_role("button", name="Blank").click()
        page.wait_for_timeout(3000)
        box, seconds = page.locator("#pad canvas").first.bounding_box(), []
        assert box
        for index in range(STROKES + 1):
            x = box["x"] + box["width"] * (0.35 + index % 3 * 0.12)
            y = box["y"] + box["height"] * (0.2 + index // 3 * 0.14)
            page.evaluate(WATCH)
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x, y + 25, steps=3)
            page.mouse.up()
            seconds.append(page.evaluate("window.answered"))
            page.wait_for_timeout(2000)
        print(page.evaluate(RENDERER))
    print(f"The first stroke, which loads the model: {seconds[0][0]:.1f} s")
    for since, times in zip(("the pen is lifted", "the browser asks"), zip(*seconds[1:], strict=True), strict=True):
        print(f"From when {since}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
