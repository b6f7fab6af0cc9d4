import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.pictures import distance, pair, write

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def material(index):
    return pair(index + 20)[1].resize((96, 144))


def shown(user, selector):
    source = user.see(selector).first.get_attribute("src")
    return Image.open(io.BytesIO(user.page.request.get(user.page.url + source[1:]).body()))


def test_each_input_has_a_zone_and_a_reference_is_shown_whole_and_can_be_corrected(user, tmp_path):
    expect(user.button("Try the sample")).to_be_in_viewport(ratio=1)
    drops = [
        ("input", range(4), lambda index: pair(index)[0], "4 pictures"),
        ("input2", range(3), material, "7 pictures"),
        ("target", range(4), lambda index: pair(index)[1], "input 2 is a reference"),
    ]
    for zone, indices, draw, said in drops:
        folder = write(tmp_path / zone, {f"{index}.png": draw(index) for index in indices})
        user.upload(sorted(folder.iterdir()), f"[data-zone={zone}]")
        expect(user.see("#layout")).to_contain_text(said)
    expect(user.see("[data-kind=missing-input]")).to_contain_text("Input 2 is missing for the target 3.png")
    expect(user.see("[data-key=filters] .segments")).to_contain_text("Left out 1")
    expect(user.see("[data-key=filters] .segments")).not_to_contain_text("Excluded")

    user.see("summary", "Add files").click()
    expect(user.see(".input-zones b")).to_have_text(["Input 1", "Input 2", "+ Input 3"])
    user.upload(write(tmp_path / "late", {"3.png": material(3)}) / "3.png", "[data-zone=input2]")
    expect(user.see(".gallery .tile img")).to_have_count(12)
    expect(user.see("[data-kind=missing-input]")).to_have_count(0)

    user.see(".inputs button", "Input 2").click()
    expect(user.see(".apart .tag")).to_have_text(["Input 2", "Target"])
    assert distance(shown(user, ".apart img"), material(0)) < 3
    for width in (390, 1366):
        user.page.set_viewport_size({"width": width, "height": 768})
        assert min(picture.bounding_box()["width"] for picture in user.see(".apart .picture").all()) > 100
    user.press("As the model sees it")
    expect(user.see(".files")).to_contain_text("stretch this reference")
    user.press("Wipe")

    user.press("Input 2 should line up")
    expect(user.see(".findings [data-kind]").first).to_contain_text("Make input 2 a reference")
    expect(user.see(".wipe .tag")).to_have_text(["Input 2", "Target"])
    expect(user.see("[data-kind=shape]")).to_have_count(4)
    user.press("Undo")
    expect(user.see("[data-kind=shape]")).to_have_count(0)

    user.press("Exchange…")
    expect(user.see(".notice", "exchange targets with")).to_be_visible()
    user.see(".gallery .tile").nth(1).click()
    expect(user.see(".files")).to_contain_text("the second input 1.png (reference) → the target 0.png")
