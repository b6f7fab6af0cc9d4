"""Photos that wait for labels, and the edits that label them."""

import json
import math
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from studio.data.objects import imported
from studio.data.objects.draw import colour
from studio.data.objects.export import write_labels
from studio.data.source import Source
from studio.errors import InputError
from studio.files import digest_of
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service import Studio
from studio.service.offers import offer
from studio.ui.views.labelling import after_a_drop
from tests.support.labelled import NUT, coco, export, put
from tests.support.labelling import Labeller, box, boxes

BOLT = ("bolt", 70, 50, 90, 70)


@pytest.fixture
def labeller(studio, tmp_path):
    return lambda files: Labeller(studio, tmp_path / "files", files)


def keys(photos):
    return [photo.key for photo in photos]


def test_bare_photos_wait_and_the_refusal_says_what_to_do(labeller):
    report = labeller(3).report()
    assert (report.count, report.layout) == (0, "3 photos waiting for labels.")
    assert keys(report.waiting) == ["1.png", "2.png", "3.png"]
    assert report.account_json()["photo"]["reasons"] == {"waiting for labels": 3}
    assert [(finding.kind, finding.fixes) for finding in report.findings] == [("unlabelled", [])]
    assert "mark that finished" in report.refusals(None)[0]
    assert [report.as_json()[key] for key in ("count", "items", "waiting")] == [0, [], 3]


def test_bare_photos_stay_with_detect_and_other_recipes_are_offered_what_they_were(tmp_path):
    def offered(files, recipe):
        found = offer(Source("", {name: put(tmp_path, files) / name for name in files}), get_recipe(recipe), 0)
        return found and found.measures["recipe"]

    bare = {"a.png": None, "b.png": None}
    assert [offered(bare, name) for name in ("detect", "images", "pairs", "chat")] == [None, None, "images", "images"]
    assert offered(bare | {"a.txt": "a cat", "b.txt": "a dog"}, "detect") == "images"


def test_only_boxes_that_touch_a_finished_region_are_trained_on(labeller):
    data = labeller(2)
    data.edit("1.png", add=[box(*NUT), box(*BOLT)], regions=[[-5, 0, 30, 80]])
    report = data.report()
    [photo] = report.training
    assert (photo.stored()["regions"], [t["label"] for t in photo.stored()["things"]]) == ([[0, 0, 30, 80]], ["nut"])
    assert (report.classes, report.named_classes, keys(report.waiting)) == (
        ["nut"],
        ["nut", "bolt"],
        ["1.png", "2.png"],
    )
    assert report.account_json()["box"]["reasons"] == {"not in a finished photo or region yet": 1}
    assert report.detail(photo).facts.endswith("2 objects · partly finished")
    shown, plain = report.picture(photo, 100), photo.picture.load()
    assert shown.getpixel((5, 5)) == plain.getpixel((5, 5))
    assert shown.getpixel((95, 5)) == tuple(level * 2 // 5 for level in plain.getpixel((95, 5)))

    data.edit("1.png", regions=[[0, 0, 31, 80]])
    assert data.photo("1.png").identity != photo.identity
    data.edit("1.png", finished=True)
    assert ("regions" in data.photo("1.png").stored(), data.report().classes) == (False, ["nut", "bolt"])
    data.edit("1.png", finished=False)
    assert data.photo("1.png").regions == [(0, 0, 31, 80)]
    assert (photo.regions, photo.finished) == ([(0, 0, 30, 80)], False)


def test_an_edit_reads_no_file_keeps_outlines_and_can_be_sent_twice(labeller, monkeypatch):
    content = coco({"1.png": [("nut", 10.125, 20, 60, 40), BOLT]})
    content["annotations"][1]["segmentation"] = [[70, 50, 90, 50, 80, 70]]
    data = labeller({"1.png": None, "labels.json": content})
    before = data.photo("1.png")
    assert before.identity == digest_of(before.picture.identity, [BOLT, ("nut", 10, 20, 60, 40)])
    monkeypatch.setattr(imported, "Gathered", None)
    move = {"remove": [box("nut", 10.13, 20, 60, 40)], "add": [box("nut", 10.25, 20, 60, 40)], "finished": True}
    assert [data.edit("1.png", **move), data.edit("1.png", **move), len(data.dataset.edits())] == [1, 0, 1]
    after = data.photo("1.png")
    assert boxes(after.instances) == [BOLT, ("nut", 10.25, 20, 60, 40)]
    assert after.instances[0].outline == [[70, 50, 90, 50, 80, 70]]
    assert after.identity != before.identity
    data.dataset.undo()
    assert data.photo("1.png").identity == before.identity


def test_bad_edits_are_refused_with_the_reason(labeller):
    data = labeller(1)
    for change, words in [
        ({"add": [box("nut", 5, 5, 5, 9)]}, "no area inside 1.png, which is 100 x 80"),
        ({"add": [box("nut", 200, 5, 300, 9)]}, "no area"),
        ({"add": [box("nut", float("nan"), 5, 9, 9)]}, "finite"),
        ({"add": [box(" ", 1, 1, 9, 9)]}, "needs a name"),
        ({"add": [box("n" * 101, 1, 1, 9, 9)]}, "longer than 100"),
        ({"add": [box("a\0", 1, 1, 9, 9)]}, "cannot be shown"),
        ({"add": [box("_background_", 1, 1, 9, 9)]}, "cannot be a class"),
        ({"add": [box(*NUT, outline=[[1, 2, 3]])]}, "three points"),
        ({"regions": [[9, 9, 1, 1]]}, "The region"),
    ]:
        with pytest.raises(InputError, match=words):
            data.edit("1.png", **change)
    with pytest.raises(InputError, match=r"no photo '9\.png'"):
        data.edit("9.png", finished=True)
    assert data.dataset.edits() == []


def test_classes_keep_their_places_and_merge(labeller):
    data = labeller(export("coco", {"1.png": [NUT, BOLT, ("washer", *NUT[1:])]}))
    data.classes(add=["  cotter  pin "], rename={"bolt": "screw"})
    assert data.report().named_classes == ["screw", "nut", "washer", "cotter pin"]
    with pytest.raises(InputError, match=r"still has boxes, in images/1\.png"):
        data.classes(remove=["nut"])
    data.classes(rename={"nut": "washer"}, remove=["cotter pin"])
    report = data.report()
    assert report.named_classes == report.classes == ["screw", "washer"]
    assert boxes(report.entries[0].instances) == [("washer", *NUT[1:]), ("screw", *BOLT[1:])]


def test_labels_follow_the_picture_through_later_drops(labeller, tmp_path):
    data = labeller(2)
    data.edit("1.png", add=[box(*NUT)], finished=True)
    first, other = data.folder / "1.png", put(tmp_path, {"other.png": None}) / "other.png"
    data.datasets.add(data.dataset, [("1.png", first), ("0.png", first), *data.uploads({"3.png": None})])
    report = data.report()
    assert (keys(report.training), keys(report.waiting)) == (["1.png"], ["2.png", "3.png"])
    assert data.finding("copy").files == ["0.png"]

    source = data.dataset.source()
    source.files["1.png"] = other
    report = get_recipe("detect").inspect(source, get_recipe("detect").settings(), Progress())
    assert {photo.key: boxes(photo.instances) for photo in report.training} == {"0.png": [NUT]}
    source = Source("", {"1.png": other}, source.edits)
    report = get_recipe("detect").inspect(source, get_recipe("detect").settings(), Progress())
    assert (report.entries[0].instances, report.findings[0].kind) == ([], "replaced-photo")


def test_a_later_label_file_neither_destroys_nor_doubles_what_was_drawn(labeller):
    data = labeller(3)
    data.edit("1.png", add=[box(*NUT), box("nut", *BOLT[1:])])
    data.edit("1.png", remove=[box("nut", *BOLT[1:])])
    data.edit("2.png", add=[box(*NUT)])
    data.edit("3.png", add=[box(*NUT)], finished=True)
    data.drop({"labels.json": coco({"1.png": [("nut", 21, 21, 61, 41), BOLT], "2.png": []}), "3.txt": "not numbers"})
    report = data.report()
    assert [boxes(photo.instances) for photo in report.entries] == [[NUT, BOLT], [NUT], [NUT]]
    assert [photo.finished for photo in report.entries] == [True, False, True]
    assert data.finding("relabelled").files == ["1.png"]
    assert report.account_json()["box"]["reasons"]["overruled by an edit"] == 1


def test_empty_scenes_are_offered_only_where_all_labels_were_imported(labeller):
    data = labeller(export("coco", {"1.png": [NUT]}) | {"2.png": None})
    data.datasets.edit(data.dataset, data.finding("unlabelled").fixes[0].edit)
    assert [photo.finished for photo in data.report().entries] == [True, True]
    data.dataset.undo()
    data.edit("images/1.png", add=[box(*BOLT)])
    assert data.finding("unlabelled").fixes == []


def test_a_class_has_one_place_in_the_editor_and_in_a_run_whatever_files_come_later(labeller):
    data = labeller(2)
    data.classes(add=["washer", "pin", "nut", "spare"])
    data.edit("1.png", add=[box("washer", *NUT[1:]), box("nut", *BOLT[1:])], finished=True)
    assert data.report().classes == ["washer", "pin", "nut"]
    data.classes(rename={"washer": "shim"})
    data.drop(export("coco", {"3.png": [NUT, BOLT, ("shim", 1, 1, 9, 9)]}))
    report = data.report()
    assert report.classes == report.named_classes == report.coloured_classes == ["shim", "pin", "nut", "spare", "bolt"]
    data.classes(add=["zip"])
    data.drop(export("coco", {"4.png": [("axle", 1, 1, 9, 9)]}, "more/"))
    assert data.afresh().named_classes == ["shim", "pin", "nut", "spare", "bolt", "zip", "axle"]


def test_imported_classes_stay_sorted_and_take_a_runs_colours(labeller):
    data = labeller(export("coco", {"1.png": [("washer", *NUT[1:]), NUT], "2.png": [BOLT]}))
    data.datasets.edit(data.dataset, {"op": "exclude", "keys": ["images/2.png"]})
    report = data.report()
    assert (report.classes, report.coloured_classes) == (["nut", "washer"], ["nut", "washer", "bolt"])


def test_the_first_twelve_colours_are_far_apart():
    assert min(math.dist(colour(a), colour(b)) for a, b in combinations(range(12), 2)) > 100


def test_a_copy_names_its_original_and_cannot_be_labelled(labeller):
    data = labeller(1)
    data.datasets.add(data.dataset, [("0.png", data.folder / "1.png")])
    assert data.finding("copy").message == "1 photo left out as a copy of another: 0.png (of 1.png)."
    with pytest.raises(InputError, match=r"copy of 1\.png"):
        data.edit("0.png", add=[box(*NUT)])


@pytest.mark.slow
@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_the_datasets_own_download_adds_nothing_and_brings_back_no_excluded_photo(labeller, tmp_path, format):
    data = labeller(5)
    for key in ("1.png", "2.png", "3.png"):
        data.edit(key, add=[box("nut", 20.33, 20, 60, 40.67), box(*BOLT)], finished=True)
    data.edit("4.png", add=[box(*NUT), box(*BOLT)], add_regions=[[0, 0, 65, 45]])
    write_labels(data.report(), path := tmp_path / "own.zip", format, Progress())
    data.datasets.edit(data.dataset, {"op": "exclude", "keys": ["3.png"]})
    data.datasets.add(data.dataset, [(path.name, path)])
    data.edit("1.png", remove=[box(*BOLT)])
    for report in (data.report(), data.afresh()):
        assert (keys(report.usable), keys(report.waiting)) == (["1.png", "2.png", "4.png"], ["4.png", "5.png"])
        assert not {"excluded-before", "duplicate"} & {finding.kind for finding in report.findings}
    assert after_a_drop(report.editing) == "5 photos were in the dataset already, and so left out."


def test_a_photo_that_the_download_turned_is_known_again_and_a_namesake_with_other_boxes_is_not(labeller, tmp_path):
    data, exif = labeller(1), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(data.folder / "1.png").save(turned := tmp_path / "phone.jpg", exif=exif)
    data.datasets.add(data.dataset, [(turned.name, turned)])
    data.edit("phone.jpg", add=[box("nut", 5, 5, 30, 40)], finished=True)
    write_labels(data.report(), path := tmp_path / "own.zip", "coco", Progress())
    data.datasets.add(data.dataset, [(path.name, path)])
    assert keys(data.report().usable) == ["phone.jpg"]
    data.drop(export("coco", {"1.png": [BOLT]}))
    assert keys(data.report().usable) == ["images/1.png", "phone.jpg"]


def test_an_excluded_photo_that_returns_with_other_labels_is_named(labeller):
    data = labeller(export("coco", {"1.png": [NUT]}))
    data.datasets.edit(data.dataset, {"op": "exclude", "keys": ["images/1.png"]})
    labels = data.uploads({"more.json": coco({"again.png": [BOLT]})})
    data.datasets.add(data.dataset, [("again.png", data.folder / "images/1.png"), *labels])
    assert data.finding("excluded-before").fixes[0].edit == {"op": "exclude", "keys": ["again.png"]}
    assert "1 photo came again with other labels" in after_a_drop(data.report().editing)


def test_a_moved_or_reclassed_box_is_the_same_box_in_the_account(labeller):
    data, moved = labeller(export("coco", {"1.png": [NUT, BOLT]})), ("nut", 1, 1, 9, 9)

    def after(add=None, remove=None):
        data.edit("images/1.png", add=[box(*add)] if add else [], remove=[box(*remove)] if remove else [])
        account = data.report().account_json()["box"]
        return account["came"], account["reasons"]

    deleted = {"deleted in the editor": 1}
    assert after(moved, NUT) == after(NUT, moved) == after(moved, NUT) == (2, {})
    assert (after(remove=moved), after(moved)) == ((2, deleted), (2, {}))
    assert after(("bolt", *moved[1:]), moved) == (2, {})
    assert (after(remove=BOLT), after(("nut", 30, 60, 40, 70))) == ((2, deleted), (3, deleted))
    assert data.report().dropped == []


def test_regions_from_two_windows_add_up(labeller):
    data, left, right = labeller(1), (0, 0, 30, 30), (50, 0, 90, 30)
    assert [data.edit("1.png", add_regions=[region]) for region in (left, right, right)] == [1, 1, 0]
    assert data.photo("1.png").regions == [left, right]
    data.edit("1.png", remove_regions=[left])
    assert data.photo("1.png").regions == [right]
    with pytest.raises(InputError, match="more than 200 regions"):
        data.edit("1.png", add_regions=[(0, 0, 9, 9 + number / 10) for number in range(200)])


def test_photos_added_to_a_yolo_export_wait_and_its_own_bare_ones_can(labeller):
    data = labeller(export("ultralytics", {"1.png": [NUT]}) | {"images/2.png": None})
    data.drop({"images/3.png": None})
    assert keys(data.report().waiting) == ["images/3.png"]
    data.datasets.edit(data.dataset, data.finding("no-label-file").fixes[1].edit)
    assert keys(data.report().waiting) == ["images/2.png", "images/3.png"]


@pytest.mark.slow
def test_neither_finishing_nor_correcting_moves_a_photo_across_the_split(labeller):
    data, sides = labeller(export("coco", {"a.png": [NUT]}) | {f"{n}.png": None for n in range(30)}), {}
    for number in range(30):
        data.edit(f"{number}.png", add=[box(*NUT)], finished=True)
        data.edit("images/a.png", add=[box("nut", number, 1, 50, 9)])
        report = data.afresh()
        for photo in report.usable:
            assert sides.setdefault(photo.key, photo in report.held_out) == (photo in report.held_out)
    assert keys(report.held_out) == ["1.png", "4.png", "24.png"]
    assert (len(data.afresh(0).training), data.afresh(0).held_out) == (31, [])


def test_holding_out_none_respects_the_datasets_own_sets(labeller):
    files = {}
    for part in ("train", "valid", "test"):
        files |= export("voc", {f"{part[:2]}.png": [NUT]}, f"{part}/")
    report = labeller(files).afresh(0)
    assert [[photo.title for photo in part] for part in report.parts().values()] == [["tr"], ["va"], ["te"]]


def test_a_record_that_another_program_has_rewritten_takes_edits(labeller):
    data = labeller(1)
    data.edit("1.png", add=[box("écrou", 1, 1, 9, 9)])
    path = data.dataset.folder / "dataset.json"
    for options in ({"indent": 1}, {"sort_keys": True}, {"separators": (",", ":")}, {}):
        before, version = json.loads(path.read_bytes()), data.dataset.version()
        path.write_text(json.dumps(before, **options))
        data.edit("1.png", finished=True)
        assert json.loads(path.read_bytes())["history"][-1]["finished"] is True
        assert data.dataset.undo()["finished"] is True
        assert (json.loads(path.read_bytes()), data.dataset.version()) == (before, version)


_NAMES = st.sampled_from(["nut", "bolt", "no"])
_BOXES = st.lists(st.tuples(_NAMES, st.sampled_from([NUT[1:], BOLT[1:], (0.25, 0, 9, 9.5)])), max_size=3)
_STEPS = st.one_of(
    st.tuples(
        st.sampled_from(["images/1.png", "2.png", "3.png"]),
        _BOXES,
        _BOXES,
        st.sampled_from([None, True, False]),
        st.sampled_from([None, [], [(0, 0, 30, 30)], [(60, 40, 100, 80)]]),
    ),
    st.tuples(_NAMES, _NAMES),
    st.just(()),
)


@pytest.mark.slow
@settings(max_examples=50)
@given(st.lists(_STEPS, max_size=12))
def test_any_edits_give_what_a_plain_model_gives_and_the_account_adds_up(steps):
    bare = frozenset(), False, []
    states = [{"images/1.png": ({("nut", NUT[1:]), ("bolt", BOLT[1:])}, True, []), "2.png": bare, "3.png": bare}]
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        files = export("coco", {"1.png": [NUT, BOLT]}) | {"2.png": None, "3.png": None}
        data, seen = Labeller(studio, Path(scratch) / "files", files), []
        for step in steps:
            if len(step) == 5:
                key, add, remove, finished, regions = step
                change = {"add": [box(n, *b) for n, b in add], "remove": [box(n, *b) for n, b in remove]}
                data.edit(key, **change, finished=finished, regions=regions)
                had, was, before = states[-1][key]
                now = had - set(remove) | set(add), was if finished is None else finished
                state = states[-1] | {key: (*now, before if regions is None else regions)}
            elif step and step[0] in data.report().named_classes:
                data.classes(rename=dict([step]))
                state = {
                    key: ({(step[1] if name == step[0] else name, b) for name, b in had}, *rest)
                    for key, (had, *rest) in states[-1].items()
                }
            else:
                if len(states) > 1:
                    data.dataset.undo()
                    states.pop()
                state = states[-1]
            if len(data.dataset.edits()) == len(states):
                states.append(state)
            assert state == states[-1]
            seen.append((data.report(), state))
        # Earlier reports are checked last, because a later edit must not have changed them.
        for report, state in [*seen, (data.afresh(), states[-1])]:
            taught = Counter()
            for photo in report.entries:
                had, finished, regions = state[photo.key]
                assert sorted((one.label, one.box) for one in photo.instances) == sorted(had)
                assert (photo.finished, photo.regions) == (finished, [] if finished else regions)
                for name, (a, b, c, d) in had:
                    taught[name] += finished or any(a < r[2] and c > r[0] and b < r[3] and d > r[1] for r in regions)
            account = report.account_json()["box"]
            assert account["training"] + account["held_out"] == taught.total()
            assert set(+taught) <= set(report.classes)
            assert report.coloured_classes == report.named_classes
            assert account["came"] - account["reasons"].get("deleted in the editor", 0) == sum(
                len(s[0]) for s in state.values()
            )
            assert min(account["reasons"].values(), default=1) > 0
