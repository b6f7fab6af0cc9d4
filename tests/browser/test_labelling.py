"""The box editor, from the mouse to the dataset's record."""

import time
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

import gradio as gr
import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect

from studio.data.objects.model import Instance
from studio.presets import SHIPPED
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.disputes import Disputed
from studio.service import proposing
from studio.service.proposing import Dispute
from studio.ui.forms.box_editor import BoxEditor
from tests.support.boxes import Labeller
from tests.support.running import free_range, spawn, until
from tests.support.small import trays, write_trays

pytestmark = [pytest.mark.browser, pytest.mark.slow]

FIRST, SECOND, THIRD = "tray0.jpg", "tray1.jpg", "tray2.jpg"


def unlabelled(folder, count=3):
    (write_trays(folder, count) / "labels.json").unlink()
    return folder


def keep(studio, folder):
    return studio.datasets.create("Trays", "detect", [(path.name, path) for path in sorted(folder.iterdir())])


def report_of(studio):
    recipe = get_recipe("detect")
    return studio.datasets.report(studio.datasets.library.all()[0], recipe, recipe.settings(), Progress())


def photo_of(studio, key=FIRST):
    return next(photo for photo in report_of(studio).entries if photo.key == key)


def stored(studio, key=FIRST):
    return sorted((one.label, *map(round, one.box)) for one in photo_of(studio, key).instances)


@contextmanager
def launched():
    """A process of its own, which is killed without warning. Gives its address."""
    with spawn("--no-browser", "--port", free_range()) as process:
        try:
            yield next(line for line in process.stdout if "Diptych is at" in line).split()[-1]
        finally:
            process.kill()


@pytest.fixture
def dataset(studio, tmp_path):
    made = keep(studio, unlabelled(tmp_path / "trays"))
    studio.datasets.edit(made, {"op": "classes", "add": ["bean", "stone"]})
    return made


@pytest.fixture
def editor(dataset, user):
    (editor := Labeller(user)).opened(FIRST)
    return editor


def test_from_unlabelled_photos_to_counts_with_a_restart_between(home, studio, small, visit, tmp_path):
    tiny = {"backbone": str(small("resnet")), "width": 16, "steps": 80, "total_views": 8, "view_size": 96}
    tiny |= {"lr": 0.02, "warmup_steps": 0, "confidence": 0.2}
    (home / "presets").mkdir(parents=True)
    few = yaml.safe_load((SHIPPED / "detect-few.yaml").read_text("utf-8"))
    (home / "presets" / "detect-few.yaml").write_text(yaml.safe_dump(few | tiny))
    folder = unlabelled(tmp_path / "trays", 4)
    truth = {name: [tuple(map(round, one.box)) for one in found] for name, (_, found) in trays(4).items()}

    with launched() as address:
        editor = Labeller(user := visit(address))
        user.press("Objects to count")
        expect(user.see(".segments .on")).to_have_text("Objects to count")
        user.upload(sorted(folder.iterdir()))
        editor.opened(FIRST)
        expect(user.button("Propose")).to_be_disabled()
        editor.name("bean")
        for box in truth[FIRST]:
            editor.drag(*box)
        editor.keys("Enter")
        user.press("Propose")
        expect(user.see(".toast")).to_contain_text("the model proposed")
        doubted = editor.opened(report_of(studio).waiting[0].key)
        editor.shows("proposed")
        editor.click(
            *editor.read("photo.proposals.map(({ box }) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2])")[0]
        )
        editor.keys("Delete")
        editor.drag(1, 1, 9, 9)
        corrected = sorted(editor.boxes() + editor.boxes("proposals"))
        user.press("Accept and next")
        last = editor.opened(other_than=doubted)
        editor.saved()

    editor.drag(2, 2, 10, 10)  # nobody is listening
    editor.saved("Not saved")
    with launched():
        editor.saved()
        user.page.reload()
        editor.opened(last)
        editor.shows("proposed")
        assert stored(studio) == sorted(("bean", *box) for box in truth[FIRST])
        assert stored(studio, doubted) == corrected
        assert stored(studio, last) == editor.boxes() == [("bean", 2, 2, 10, 10)]

        user.start_own("detect-few")
        expect(user.see("#status")).to_have_text("finished")
        report = report_of(studio)
        assert {photo.key: len(photo.objects) for photo in report.usable} == {
            FIRST: len(truth[FIRST]),
            doubted: len(corrected),
        }
        user.press("Next: Use →")
        user.upload(folder / FIRST, "[data-view=use_drop]")
        expect(user.see("#table")).to_contain_text(FIRST)
        assert int(user.saved("counts.csv").path().read_text().split()[-1].rpartition(",")[2]) > 0


def test_boxes_are_drawn_on_one_another_moved_resized_reclassed_and_undone(editor, studio):
    editor.drag(10, 10, 60, 60)
    editor.drag(20, 20, 40, 40)
    editor.click(30, 30)
    editor.click(30, 30)  # the larger one, under it
    editor.drag(30, 30, 35, 40)
    editor.drag(65, 70, 80, 90)
    editor.keys("2")
    editor.saved()
    assert stored(studio) == editor.boxes() == [("bean", 20, 20, 40, 40), ("stone", 15, 20, 80, 90)]

    editor.keys("Delete", "Control+z", "Control+z", "Control+z", "Control+z", "Control+Shift+z")
    editor.saved()
    assert stored(studio) == editor.boxes() == [("bean", 15, 20, 65, 70), ("bean", 20, 20, 40, 40)]

    editor.keys("Enter")
    editor.opened(SECOND)
    editor.keys("Enter", "Control+z")  # this photo is empty, and so is not finished by a key
    editor.opened(FIRST)
    editor.shows("2 boxes · not finished")

    editor.drag(70, 5, 90, 15)
    editor.keys("ArrowRight", "ArrowRight")
    editor.opened(THIRD)
    editor.user.press("Undo")
    editor.opened(FIRST)
    editor.shows("2 boxes")
    expect(editor.user.button("Undo the last change")).to_be_disabled()


def test_an_outline_follows_its_box_and_a_name_stays_text(user, studio, tmp_path):
    keep(studio, write_trays(tmp_path / "trays", 3))
    user.page.reload()
    user.field("Dataset").select_option("Trays")
    (editor := Labeller(user)).opened(FIRST)
    before = min(photo_of(studio).instances, key=lambda one: one.area)
    left, top, right, bottom = before.box
    editor.click((left + right) / 2, (top + bottom) / 2)
    editor.drag(right, bottom, right - 5, bottom - 4)
    user.press("Rename")
    user.page.keyboard.type("<i>r1</i>")  # none of these may act as the editor's keys
    editor.keys("Enter")
    editor.saved()

    after = min(photo_of(studio).instances, key=lambda one: one.area)
    assert after.label == "<i>r1</i>"
    assert after.box == pytest.approx((left, top, right - 5, bottom - 4), abs=0.3)
    [ring], [was] = after.outline, before.outline
    assert len(ring) == len(was)
    assert (min(ring[::2]), min(ring[1::2]), max(ring[::2]), max(ring[1::2])) == pytest.approx(after.box, abs=0.02)
    expect(user.see(".class[aria-pressed=true] span")).to_have_text("<i>r1</i>")

    editor.click(*after.box[:2])
    editor.keys("Delete", "Control+z")
    editor.saved()
    assert after in photo_of(studio).instances

    user.see("summary", "Download the labels").click()
    for name, listed in (("COCO", "train/_annotations.coco.json"), ("YOLO", "data.yaml")):
        assert b"<i>r1</i>" in zipfile.ZipFile(user.download(user.button(name)).path()).read(listed)


def test_proposals_are_accepted_corrected_and_rejected_and_a_region_takes_its_own(editor, dataset, studio):
    boxes = [(5, 5, 20, 20), (30, 5, 45, 20), (60, 5, 75, 20), (5, 60, 20, 75), (60, 60, 75, 75)]
    studio.datasets.set_proposals(dataset, "a model", {FIRST: ([Instance("bean", box) for box in boxes], 0.5)})
    editor.shows("5 proposed")
    editor.click(12, 12)
    editor.drag(12, 12, 12, 32)
    editor.click(37, 12)
    editor.keys("Delete", "Control+z")
    editor.saved()
    assert len(photo_of(studio).proposals) == 4
    editor.click(37, 12)
    editor.keys("Delete")
    editor.click(67, 12)
    editor.keys("a", "r")
    editor.drag(2, 50, 40, 90)
    editor.saved()
    assert stored(studio) == [("bean", 5, 25, 20, 40), ("bean", 5, 60, 20, 75), ("bean", 60, 5, 75, 20)]
    assert [one.box for one in photo_of(studio).proposals] == [boxes[4]]
    assert [one.box for one in photo_of(studio).finished_objects] == [boxes[3]]
    expect(editor.user.see("[name=showing]")).to_contain_text("Partly finished · 1")

    editor.click(40, 50)  # its cross
    editor.shows("not finished")
    editor.keys("Enter")
    editor.opened(SECOND)
    assert photo_of(studio).finished
    editor.keys("ArrowLeft")
    editor.user.press("Reopen")
    editor.saved()
    assert not photo_of(studio).finished
    assert len(stored(studio)) == 4


def test_enter_keeps_a_region_and_only_a_click_finishes_the_rest(editor, dataset, studio):
    studio.datasets.set_proposals(dataset, "a model", {FIRST: ([Instance("bean", (70, 70, 85, 85))], 0.5)})
    editor.shows("1 proposed")
    editor.drag(10, 10, 25, 25)
    editor.keys("r")
    editor.drag(2, 2, 40, 60)
    expect(editor.user.see("[data-part=hint]")).to_contain_text("under three objects wide")
    editor.keys("Control+z", "r")
    editor.drag(2, 2, 50, 60)
    expect(editor.user.see("[data-part=hint]")).to_have_text("Only the bright part is learnt from.")
    editor.keys("Enter")
    editor.opened(SECOND)
    photo = photo_of(studio)
    assert (photo.finished, len(photo.regions), len(photo.instances)) == (False, 1, 1)

    editor.user.field("Show").select_option("partly finished")
    editor.opened(FIRST)
    editor.user.press("Accept the rest")
    editor.opened(SECOND)
    assert (photo_of(studio).finished, len(stored(studio))) == (True, 2)


def test_a_copy_takes_no_box_and_leads_to_its_original(editor, dataset, studio, tmp_path):
    studio.datasets.add(dataset, [("twin.jpg", tmp_path / "trays" / SECOND)])
    editor.user.see(".tile", "copy").click()
    editor.opened("twin.jpg")
    expect(editor.user.see("[data-part=hint]")).to_have_text(f"This is a copy of {SECOND}, and is left out.")
    editor.drag(10, 10, 30, 30)
    assert editor.boxes() == []
    editor.keys("Enter")
    editor.opened(SECOND)


@pytest.mark.parametrize("kind", ["class", "size"])
def test_doubts_are_taken_and_dismissed_one_after_another(kind, editor, dataset, studio, monkeypatch):
    labelled, bare, wrong = [(5, 5, 20, 20), (30, 5, 45, 20)], (5, 60, 20, 75), (60, 60, 75, 75)
    boxes = [{"label": "bean", "box": box} for box in labelled]
    studio.datasets.edit(dataset, {"op": "boxes", "key": FIRST, "add": boxes, "finished": True})
    picture = photo_of(studio).picture.identity
    listed = [Disputed(picture, kind, "bean", labelled[0], 1, "stone")]
    listed += [Disputed(picture, "unlabelled", "bean", box, 1) for box in (bare, wrong)]
    listed += [Disputed(picture, "unseen", "bean", labelled[1], 1)]
    record = SimpleNamespace(source=studio.datasets.identify(dataset)[1], created=time.time())
    store = SimpleNamespace(all=lambda: [SimpleNamespace(name="run", readable=lambda: True, record=lambda: record)])
    monkeypatch.setattr(proposing, "read_disputes", lambda run: listed)
    monkeypatch.setattr(studio, "disputed", lambda data: proposing.disputes_of(studio.datasets, store, data))
    expect(editor.user.see(".disputes")).to_contain_text("2 without a box, 2 with one")

    editor.user.see(".dispute").first.click()
    for key, doubt in zip("aadd", listed, strict=True):
        until(lambda doubt=doubt: editor.read("doubt?.box") == list(doubt.box))
        editor.keys(key)

    expect(editor.user.see(".toast")).to_contain_text("That was the last doubt.")
    assert stored(studio) == [("bean", *bare), ("bean", *labelled[1]), ("stone", *labelled[0])]
    assert [edit["reject"] for edit in dataset.edits()[-2:]] == [[list(wrong)], [list(labelled[1])]]


def test_a_second_tab_adds_to_the_first_without_ending_its_drag_or_its_zoom(editor, studio, address, visit):
    (other := Labeller(visit(address))).opened(FIRST)
    editor.keys("+")
    scale = editor.read("view.scale")
    editor.drag(40, 40, 55, 55, release=False)
    other.drag(5, 5, 20, 20)
    expect(editor.user.see(".files")).to_contain_text("1 object")
    editor.page.mouse.up()

    for tab in (editor, other):
        tab.shows("2 boxes")
    assert stored(studio) == [("bean", 5, 5, 20, 20), ("bean", 40, 40, 55, 55)]
    assert editor.read("view.scale") == scale


def test_an_unsent_change_outlasts_a_reload_and_one_sent_twice_counts_once(editor, dataset, studio):
    def lose_edits(route):
        route.abort() if '"op":"boxes"' in route.request.post_data else route.continue_()

    def lose_receipts(route):
        route.fetch()
        route.abort()

    editor.page.route("**/component_server*/**", lose_edits)
    editor.page.route("**/component_server", lose_edits)
    editor.drag(5, 5, 20, 20)
    editor.saved("Not saved")
    editor.page.reload()
    expect(editor.user.see(".toast")).to_contain_text("Your boxes are not saved yet")
    assert stored(studio) == []
    editor.page.unroute_all()
    editor.opened(FIRST)
    editor.saved()
    assert stored(studio) == [("bean", 5, 5, 20, 20)]

    editor.page.route("**/component_server*/**", lose_receipts)
    editor.page.route("**/component_server", lose_receipts)
    editor.drag(30, 30, 50, 50)
    editor.keys("Control+z", "Control+y")
    editor.saved("Not saved")
    editor.page.wait_for_timeout(2500)
    editor.page.unroute_all(behavior="wait")
    editor.saved()
    assert len(stored(studio)) == 2
    assert [edit["op"] for edit in dataset.edits()].count("boxes") == 4


def test_a_doubted_label_opens_in_view_and_zoom_shows_the_whole_detail(user, studio, tmp_path, monkeypatch):
    Image.linear_gradient("L").resize((4000, 3000)).save(unlabelled(tmp_path / "trays", 1) / "wide.jpg")
    box = (3000, 2000, 3100, 2100)
    edit = {"op": "boxes", "key": "wide.jpg", "add": [{"label": "bean", "box": box}], "finished": True}
    studio.datasets.edit(keep(studio, tmp_path / "trays"), edit)
    monkeypatch.setattr(studio, "disputed", lambda _: [Dispute("wide.jpg", box, "bean", "It is no bean.", "run")])
    user.field("Dataset").select_option("Trays")
    (editor := Labeller(user)).opened(FIRST)

    user.see(".dispute").click()

    editor.opened("wide.jpg")
    expect(user.see("[data-part=hint]")).to_have_text("It is no bean.")
    assert editor.read("selected.box") == list(box)
    canvas = user.see("[data-part=surface]").bounding_box()
    assert editor.at(3050, 2050)[0] == pytest.approx(canvas["x"] + canvas["width"] / 2, abs=1)
    until(lambda: editor.read("painter.picture.width") == 4000)


def test_on_a_phone_a_finger_draws_and_two_zoom(editor, studio):
    editor.page.set_viewport_size({"width": 390, "height": 800})
    until(lambda: editor.read("view.stage[0]") < 390)
    screen = editor.page.context.new_cdp_session(editor.page)

    def swipe(*fingers):
        for kind, points in zip(("touchStart", "touchMove"), zip(*fingers, strict=True), strict=True):
            places = [dict(zip("xy", point, strict=True), id=number) for number, point in enumerate(points)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": places})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe((editor.at(10, 10), editor.at(40, 40)))
    scale = editor.read("view.scale")
    swipe((editor.at(40, 50), editor.at(30, 50)), (editor.at(60, 50), editor.at(70, 50)))
    editor.saved()

    assert stored(studio) == [("bean", 10, 10, 40, 40)]
    assert editor.read("view.scale") == pytest.approx(2 * scale, rel=0.05)
    assert editor.page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_component_has_a_value_and_events_in_any_gradio_app(editor, visit):
    value, edits = editor.read("photo") | {"picture": "/favicon.ico", "whole": "/favicon.ico", "ahead": None}, []

    def on_edit(event: gr.EventData):
        edits.append(event.edit)
        return value | {"title": "answered"}

    with gr.Blocks(analytics_enabled=False) as blocks:
        (component := BoxEditor(value)).edit(on_edit, outputs=component)
    blocks.launch(server_name="127.0.0.1", server_port=free_range() + 50, prevent_thread_lock=True, quiet=True)
    try:
        other = Labeller(visit(blocks.local_url))
        other.user.press("+ Class")
        other.name("pea")
        expect(other.user.see("[data-part=title]")).to_have_text("answered")
    finally:
        blocks.close(verbose=False)
    assert edits == [{"op": "classes", "add": ["pea"]}]
