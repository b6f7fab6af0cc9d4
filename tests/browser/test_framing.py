"""The editor of crops and masks, by mouse, touch and keyboard."""

import io
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.datasets import Kept
from tests.support.pictures import pair
from tests.support.running import until

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SIZE = (400, 300)


@pytest.fixture
def kept(studio, tmp_path):
    files = {
        f"{n}_{side}.png": pair(n)[at].resize(SIZE) for n in range(3) for at, side in enumerate(("input", "target"))
    }
    (made := Kept(studio, tmp_path)).drop(files)
    return made


def on_screen(user, points):
    box = user.see("#framing .sheet").bounding_box()
    return [{"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]} for x, y in points]


def drag(user, *points):
    first, *rest = on_screen(user, points)
    user.page.mouse.move(**first)
    user.page.mouse.down()
    for point in rest:
        user.page.mouse.move(**point, steps=2)
    user.page.mouse.up()


def swipe(user, start, end):
    session, (first, last) = user.page.context.new_cdp_session(user.page), on_screen(user, (start, end))
    for kind, points in (("touchStart", [first]), ("touchMove", [last]), ("touchEnd", [])):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def save(user):
    user.press("Save")
    expect(user.see("#framing")).to_have_count(0)


def crops(kept):
    return [item["crop"] for item in kept.report().items_json()]


def learnt(kept):
    return np.asarray(kept.report().items[0].mask.whole.load().convert("L")) > 127


def unveiled(user):
    """What the editor shows as learnt."""
    address = user.page.evaluate("document.querySelector('#framing canvas').toDataURL()")
    content = io.BytesIO(b64decode(address.partition(",")[2]))
    return np.asarray(Image.open(content).getchannel("A").resize(SIZE)) < 128


def test_a_box_is_drawn_moved_resized_and_reset(kept, user):
    user.press("Crop…")
    expect(user.button("Save")).to_be_in_viewport(ratio=1)
    drag(user, (0.6, 0.6), (0.1, 0.2))
    expect(user.see("#framing output")).to_have_text("200 × 120 px")  # noqa: RUF001
    drag(user, (0.3, 0.4), (0.9, 0.5))  # it stops at the picture's edge
    drag(user, (0.5, 0.3), (0.25, 0.1))
    for key in ("ArrowLeft", "Shift+ArrowDown", "Enter"):
        user.page.keyboard.press(key)
    expect(user.see(".files")).to_contain_text("cropped to")
    assert crops(kept)[0] == pytest.approx([96, 30, 396, 213], abs=1)
    expect(user.see(".wipe .over")).to_have_js_property("naturalWidth", kept.report().items[0].target.size[0])
    expect(user.button("Next: Train →")).to_be_in_viewport(ratio=1)

    user.press("Crop…")
    user.press("Reset")
    user.page.get_by_label("Shape").select_option(label="Square")
    user.press("Save and next")
    expect(user.see("#framing h2")).to_have_text("Crop of 1")
    swipe(user, (0.5, 0.5), (0.1, 0.5))
    swipe(user, (0.75, 1), (0.5, 0.5))
    save(user)
    assert crops(kept) == [[50, 0, 350, 300], pytest.approx([0, 0, 200, 200], abs=1), None]
    user.press("Undo")
    until(lambda: crops(kept)[1] is None)


def test_the_mask_that_is_saved_is_the_one_that_was_shown(kept, user):
    thumbnail = user.see(".tile.on img").last

    def tile():
        return np.asarray(Image.open(io.BytesIO(user.page.request.get(thumbnail.evaluate("i => i.src")).body())), int)

    plain = tile()
    user.press("Mask…")
    user.press("Clear")
    user.press("Save")
    expect(user.see("#framing [role=alert]")).to_contain_text("leaves out the whole picture")
    drag(user, (0.1, 0.2), (0.9, 0.2), (0.5, 0.7))
    user.page.get_by_label("Brush size").fill("20")
    swipe(user, (0.1, 0.8), (0.3, 0.8))
    user.press("Invert")
    user.press("Erase")
    drag(user, (0.8, 0.8))
    drag(user, (0.5, 0.45))
    for key in ("Control+z", "p", "ArrowUp", "Shift+ArrowUp"):
        user.page.keyboard.press(key)
    shown = unveiled(user)
    save(user)
    mask = learnt(kept)
    assert (mask != shown).mean() < 0.01
    assert len(kept.dataset.edits()) == 1
    places = ((60, 60), (80, 240), (320, 240), (200, 135), (380, 150))
    assert [mask[y, x] for x, y in places] == [False, False, False, True, True]
    expect(user.see(".files")).to_contain_text("masked")
    expect(user.see(".tile .has-mask")).to_have_count(1)
    change = np.abs(tile() - plain).mean(axis=2)
    assert change[31:41, 30:60].mean() > 15
    assert change[80:100, 215:235].mean() < 2

    user.press("Mask…")
    until(lambda: (unveiled(user) != mask).mean() < 0.01)
    user.press("Fill")
    user.page.keyboard.press("Escape")
    expect(user.see("#framing")).to_have_count(0)
    assert len(kept.dataset.edits()) == 1


def test_unsaved_strokes_outlast_a_reload_another_window_and_a_studio_out_of_reach(kept, user, visit, address):
    user.press("Mask…")
    drag(user, (0.2, 0.2))
    user.page.reload()
    expect(user.see("#framing h2")).to_have_text("Mask of 0")

    other = visit(address)
    other.press("Mask…")
    drag(other, (0.8, 0.8))
    save(other)
    until(lambda: unveiled(user)[240, 320])

    user.page.route("**/component_server**", lambda route: route.abort())
    user.page.route("**/component_server/*", lambda route: route.abort())
    user.press("Save")
    expect(user.see("#framing [role=alert]")).to_contain_text("not answering")
    user.page.unroute_all()
    kept.edit(op="unpair", keys=["0_target.png"])
    user.press("Save")
    expect(user.see("#framing [role=alert]")).to_contain_text("no longer in the dataset")
    kept.dataset.undo()
    save(user)
    mask = learnt(kept)
    assert mask[60, 80]
    assert mask[240, 320]
    assert mask.mean() < 0.02
