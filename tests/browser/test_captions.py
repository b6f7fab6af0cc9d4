import pytest
from playwright.sync_api import expect

from studio.data.snapshot import read_snapshot
from tests.support import pictures
from tests.support.captioning import tiny_captioner

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_from_uncaptioned_pictures_to_a_run_on_their_mended_captions(studio, user, quick, tmp_path):
    folder = pictures.write(tmp_path / "photos", {f"{n}.png": pictures.pair(n, 128)[1] for n in range(4)})
    model = tiny_captioner(tmp_path / "tiny")
    written = studio.caption(folder, tmp_path / "out", model=model).result().captions
    studio.save_preset("Tiny", "images-starter", quick | {"held_out": 0})
    user.press("Captioned pictures")
    user.upload(sorted(folder.iterdir()))
    expect(user.see(".finding.warning")).to_contain_text("No picture has a caption")

    user.press("Caption all…")
    user.page.get_by_label("Model", exact=True).fill(model)
    user.press("Write the captions")
    expect(user.button("Unchecked 4")).to_be_visible()
    caption = user.page.get_by_label("Caption", exact=True)
    expect(caption).to_have_value(written["0.png"])
    caption.press("Enter")
    expect(caption).to_have_value(written["1.png"])
    expect(caption).to_be_focused()
    user.page.keyboard.press("Control+a")
    user.page.keyboard.type("a <b>mended</b> house\n")
    expect(caption).to_have_value(written["2.png"])
    expect(user.button("Unchecked 2")).to_be_visible()

    user.start("Tiny")
    [run] = studio.store.all()
    assert studio.wait(run)["status"] == "finished"
    trained = {item.key: item.caption for item in read_snapshot(run.data).training}
    assert trained == written | {"1.png": "a <b>mended</b> house"}
    assert sorted(path.suffix for path in folder.iterdir()) == [".png"] * 4


def test_what_is_typed_before_the_next_picture_is_there_goes_into_its_caption(studio, user, tmp_path):
    files = {f"{n}.png": pictures.pair(n, 128)[1] for n in range(4)} | {f"{n}.txt": "old" for n in range(4)}
    user.press("Captioned pictures")
    user.upload(sorted(pictures.write(tmp_path / "photos", files).iterdir()))
    (caption := user.page.get_by_label("Caption", exact=True)).click()
    for number in range(3):
        user.page.keyboard.press("Control+a")
        user.page.keyboard.type(f"number {number}x")
        user.page.keyboard.press("Backspace")
        user.page.keyboard.press("Enter")
    user.page.keyboard.type(" house")
    expect(caption).to_have_value("old house")
    [dataset] = studio.datasets.library.all()
    assert [edit["text"] for edit in dataset.edits()] == ["number 0", "number 1", "number 2"]


def test_the_word_that_was_clicked_last_is_the_one_that_is_removed(studio, user, tmp_path):
    files = {f"{n}.png": pictures.pair(n, 128)[1] for n in range(2)} | {"0.txt": "rock wall", "1.txt": "brick wall"}
    user.press("Captioned pictures")
    user.upload(sorted(pictures.write(tmp_path / "photos", files).iterdir()))
    user.see("summary", "Words in the captions").click()
    for word in ("wall", "rock"):
        user.see(".terms button", word).click()
        expect(user.page.get_by_label("The whole word")).to_have_value(word)
    user.press("Remove")
    expect(user.see(".toast")).to_contain_text("1 caption changed")
    expect(user.see(".terms button")).to_have_text(["wall 2", "brick 1"])
