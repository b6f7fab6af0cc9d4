"""From pictures with a table of questions to a conversation about a new picture."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from studio.runs.history import heads
from tests.support.small import CHAT
from tests.support.texts import save

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_questions_about_pictures_are_recognised_trained_and_asked(user, studio, small, tmp_path):
    studio.save_preset("Tiny", "chat-vision", CHAT | {"base": small("smolvlm"), "picture_size": 32, "preview_count": 1})
    (folder := tmp_path / "parts").mkdir()
    for number in range(10):
        Image.new("RGB", (64, 48), (20 * number, 0, 0)).save(folder / f"{number}.png")
    save(folder / "rows.csv", [{"image": f"{n}.png", "question": "Hue?", "answer": f"Red {n}"} for n in range(11)])
    user.upload_folder(folder)
    user.press("Read as Questions about pictures")
    expect(user.see("[data-kind=missing-picture]")).to_contain_text("10.png")
    expect(user.see(".selected .spans")).to_contain_text("Red 0")

    user.start_own("Tiny")
    expect(user.see("#status")).to_have_text("finished")
    expect(user.see(".asked-about img")).to_be_visible()

    user.tab("Use")
    user.ready()
    user.fill("Longest answer", 2)
    for name in ("9.png", "0.png"):
        user.page.locator("#talk-picture input[type=file]").set_input_files(folder / name)
        expect(user.see("#talk-picture img[src$='.jpg']")).to_be_visible()
        expect(user.see("#talk .user")).to_have_count(0)
        user.fill("Message", f"Is it {name}?")
        user.press("Send")
        expect(user.see("button", "Copy the answer")).to_be_visible()
        expect(user.see("#talk .user")).to_have_count(1)
        user.see("#talk-picture").get_by_role("button", name="Remove Image").click()
    (fake := tmp_path / "fake.jpg").write_text("no picture")
    user.page.locator("#talk-picture input[type=file]").set_input_files(fake)
    expect(user.page.get_by_text("fake.jpg cannot be")).to_be_visible()
    expect(user.see("#talk-picture img[src$='.jpg']")).to_be_visible()
    expect(user.see("#talk .user")).to_have_count(1)
    [run] = studio.store.all()
    seen = {one.text: Image.open(one.path(one.pictures[0].file)).getpixel((0, 0)) for one in heads(run)}
    assert seen == {"Is it 9.png?": (180, 0, 0), "Is it 0.png?": (0, 0, 0)}
