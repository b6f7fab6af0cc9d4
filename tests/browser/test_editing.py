"""Editing a dataset with two windows, impatient hands and a studio that goes away."""

import threading

import pytest
from playwright.sync_api import expect

from studio.data.intake import Intake
from tests.support.datasets import Kept
from tests.support.pictures import pair, pair_files, write

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture
def kept(studio, tmp_path):
    (made := Kept(studio, tmp_path)).drop(pair_files(6))
    return made


def test_targets_dropped_while_the_inputs_are_importing_join_them(user, studio, tmp_path, monkeypatch):
    add_file, release = Intake.add_file, threading.Event()
    monkeypatch.setattr(Intake, "add_file", lambda *arguments: (release.wait(60), add_file(*arguments)))
    for side, zone in enumerate(("input", "target")):
        files = sorted(write(tmp_path / zone, {f"{n}.png": pair(n)[side] for n in range(3)}).iterdir())
        with user.page.expect_response(lambda response: f'"zone":"{zone}"' in (response.request.post_data or "")):  # noqa: B023
            user.upload(files, f"[data-zone={zone}]")
    release.set()
    expect(user.see("#layout")).to_contain_text("3 pairs")
    assert len(studio.datasets.library.all()) == 1


def test_delete_takes_the_dataset_on_the_screen_and_another_window_is_told(
    kept, user, visit, address, studio, tmp_path
):
    other = visit(address)
    for window in (user, other):
        expect(window.see("#layout")).to_contain_text("6 pairs")
    studio.datasets.create("newer", "pairs", studio.datasets.uploads_from(write(tmp_path / "new", pair_files(2))))
    user.see("summary", "Rename, download").click()
    user.press("Delete dataset")
    expect(other.see(".toast.error")).to_contain_text("The dataset set is no longer there")
    expect(other.see(".welcome")).to_be_visible()
    assert [dataset.name for dataset in studio.datasets.library.all()] == ["newer"]


def test_pairs_are_exchanged_parted_and_returned_and_three_quick_clicks_undo_all_three(kept, user):
    user.press("Exchange…")
    expect(user.see(".notice")).to_contain_text("Click the pair")
    user.see(".tile").nth(1).click()
    expect(user.see("[data-kind=wrong-partner]")).to_have_count(2)
    user.see(".tile", "held out").first.click()
    user.press("Train on it")
    expect(user.button("Hold out")).to_be_visible()
    user.press("Unpair")
    expect(user.see(".tile")).to_have_count(5)
    user.button("Undo").click(click_count=3)
    expect(user.button("Undo")).to_be_disabled()
    assert kept.dataset.edits() == []


def test_a_caption_is_kept_through_a_reload_and_a_studio_out_of_reach(kept, user):
    user.see("textarea").fill("before a reload")
    user.page.reload()
    expect(user.see("textarea")).to_have_value("before a reload")
    user.page.route("**/component_server*", lambda route: route.abort())
    user.page.route("**/component_server/*", lambda route: route.abort())
    user.fill("Caption", "while it was away")
    expect(user.see("textarea.unsaved")).to_be_visible()
    expect(user.see(".toast.offline")).to_contain_text("not saved yet")
    assert kept.captions()["0"] == "before a reload"
    user.page.unroute_all()
    expect(user.see("textarea.unsaved")).to_have_count(0)
    assert kept.captions()["0"] == "while it was away"


def test_a_spreadsheet_on_the_default_screen_is_offered_its_recipe(user, tmp_path):
    rows = "question,answer\n" + "".join(f"What is {n}?,It is {n}.\n" for n in range(9)) + "And this?,\n"
    user.upload(write(tmp_path, {"faq.csv": rows}) / "faq.csv")
    user.press("Read as Conversations")
    expect(user.see(".account tr", "10 rows").locator("td")).to_have_text(["10 rows", "7", "2", "1"])


def test_a_trigger_typed_for_one_dataset_does_not_lead_the_next(kept, user, tmp_path):
    user.tab("Train")
    user.see("button", "All other settings").click()
    user.fill("Trigger word", "oldword")
    expect(user.see(".plan dl")).to_contain_text("oldword")
    user.tab("Data")
    user.press("New dataset")
    user.upload_folder(write(tmp_path / "next", pair_files(3)))
    user.see("summary", "Change many").click()
    user.fill("Find in captions", "building")
    user.fill("Replace with", "hall")
    user.press("Replace")
    expect(user.see(".toast")).to_contain_text("3 captions changed")
    user.fill("Trigger word", "newword")
    user.press("Set")
    user.tab("Train")
    expect(user.see(".plan dl")).to_contain_text("newword")
