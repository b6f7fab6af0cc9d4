"""Times the box editor in a real browser, on a photo of 12 megapixels with 500 outlined boxes.

python -m benchmarks.box_editor, with DIPTYCH_HOME set to an empty folder, because it leaves a dataset there.
"""

import math
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from studio.data.objects.model import around, ellipse
from studio.service import Studio
from studio.ui.server import running

SIZE, ACROSS, DOWN, FRAMES = (4000, 3000), 25, 20, 120
# One move of the pointer in each frame. The gaps between frames include the browser's own drawing.
DRAG = """async ([x, y, frames]) => {
    const surface = document.querySelector("[data-part=surface]"), times = [];
    for (let frame = 0; frame <= frames; frame++) {
        const place = { pointerId: 1, clientX: x + 9 + frame, clientY: y + 20 };
        surface.dispatchEvent(new PointerEvent("pointermove", place));
        await new Promise(requestAnimationFrame);
        times.push(performance.now());
    }
    return times.slice(1).map((time, frame) => time - times[frame]);
}"""


def main() -> None:
    with Studio() as studio, tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        Image.effect_noise(SIZE, 30).convert("RGB").save(path := Path(folder, "crowd.jpg"))
        dataset = studio.datasets.create("Crowd", "detect", [(path.name, path)])
        rings = [ellipse(80 + 160 * x, 75 + 150 * y, 70, 60) for x in range(ACROSS) for y in range(DOWN)]
        boxes = [{"label": "bean", "box": around([ring]), "outline": [ring]} for ring in rings]
        studio.datasets.edit(dataset, {"op": "boxes", "key": path.name, "add": boxes})
        with running(studio) as site:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(site.address)
            page.wait_for_selector("[data-loaded='crowd.jpg']", timeout=120_000)
            page.wait_for_timeout(15_000)  # for torch to load
            stage = page.locator("[data-part=surface]").bounding_box()
            assert stage
            x, y = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2 + 12
            for what in ("Drawing a box", "Moving a box", "Panning"):
                if what == "Moving a box":
                    page.mouse.click(x, y)
                elif what == "Panning":
                    page.keyboard.press("+")
                    page.keyboard.press("h")
                page.mouse.move(x, y)
                page.mouse.down()
                gaps = sorted(page.evaluate(DRAG, [x, y, FRAMES]))
                page.mouse.up()
                lifted = time.perf_counter()
                page.wait_for_selector(".saving[data-state=saved]")
                saved = f"; saved in {time.perf_counter() - lifted:.2f} s" if what != "Panning" else ""
                slow = gaps[math.floor(0.95 * FRAMES)]
                print(f"{what}: {statistics.median(gaps):.1f} ms a frame, 95% within {slow:.1f} ms{saved}")
            browser.close()


if __name__ == "__main__":
    main()
