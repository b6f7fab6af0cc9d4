"""The preset for a few photos: its views, and a run that holds nothing out."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from studio.data.objects.model import Instance
from studio.data.pictures.model import Picture
from studio.recipes.detect.augmenting import TrainingViews
from studio.recipes.detect.photos import Photo
from studio.recipes.detect.settings import DetectSettings
from studio.recipes.detect.views import augmented
from studio.runs.previews import read_previews
from tests.support.running import finished, trained, weights
from tests.support.small import write_trays

COLOURS = {"red": (220, 20, 20), "blue": (20, 20, 220)}
VARIED = {"flips": "both", "quarter_turns": True, "colour_jitter": 0, "total_views": 8, "view_size": 96}


def few(small, **more):
    return {"backbone": small("resnet"), "steps": 4, "total_views": 8, "width": 16, "warmup_steps": 0} | more


def blocks(folder, outlined=False, colours=COLOURS):
    """Eight red blocks and one blue one, on white."""
    pen, instances = ImageDraw.Draw(image := Image.new("RGB", (160, 120), (235, 235, 235))), []
    for n in range(9):
        label, x, y = "red" if n else "blue", 15 + 50 * (n % 3), 12 + 40 * (n // 3)
        pen.rectangle((x, y, x + 19, y + 11), colours[label])
        outline = [[x, y, x + 20, y, x + 20, y + 12, x, y + 12]] if outlined else ()
        instances.append(Instance(label, (x, y, x + 20, y + 12), outline))
    image.save(path := folder / "blocks.png")
    return Photo(Picture(path.name, path, "digest", image.size), instances, image.size)


def seen(photo, **settings):
    views = TrainingViews([photo], DetectSettings(**VARIED | settings))
    for index in range(len(views.examples)):
        [view] = views.cached(index)
        yield np.array(view.image(photo.picture.load())).astype(int), view.objects(photo.instances, photo.picture.size)


@pytest.mark.parametrize("outlined", [False, True])
def test_every_box_of_a_collage_holds_its_object_and_no_object_lacks_one(outlined, tmp_path):
    counts = Counter()
    for pixels, objects in seen(blocks(tmp_path, outlined), pastes=4, backgrounds=0.5):
        painted = {name: np.abs(pixels - colour).max(-1) < 40 for name, colour in COLOURS.items()}
        unboxed = painted["red"] | painted["blue"]
        for one in objects:
            left, top, right, bottom = map(round, one.box)
            assert painted[one.label][top:bottom, left:right].mean() > 0.25
            unboxed[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = False
            counts[one.label] += 1
        assert not unboxed[9:-9, 9:-9].any()  # slivers at the edge have no box
    assert counts["blue"] > counts["red"] / 4  # it was an eighth


@pytest.mark.parametrize("outlined", [False, True])
def test_backgrounds_get_other_colours(outlined, tmp_path):
    assert len({tuple(np.median(pixels, (0, 1))) for pixels, _ in seen(blocks(tmp_path, outlined), backgrounds=1)}) == 8


def test_a_background_stays_if_boxed_objects_would_vanish_with_it(tmp_path):
    pale = blocks(tmp_path, colours=dict.fromkeys(COLOURS, (228, 222, 222)))
    assert {np.median(pixels) for pixels, _ in seen(pale, backgrounds=1)} == {235}


def test_what_has_a_right_way_up_is_never_turned(tmp_path):
    for _, objects in seen(blocks(tmp_path, outlined=True), flips="sideways", pastes=4):
        assert all(one.box[3] - one.box[1] < 16 for one in objects)


@pytest.mark.parametrize("turn", range(8))
def test_cutting_first_gives_the_same_view(turn):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 255, (160, 300, 3), np.uint8))
    view = augmented((150, 80), DetectSettings(**VARIED), turn, turn).without([(100, 40, 160, 90)], photo.size)
    cut, whole = (np.array(replace(view, cuts_first=first).image(photo)).astype(int) for first in (True, False))
    assert np.abs(cut - whole).max() <= 2


def test_the_views_are_as_many_for_any_number_of_photos(tmp_path):
    photo, settings = blocks(tmp_path), DetectSettings(total_views=20)
    for count in (1, 3, 20, 25):
        shares = Counter(TrainingViews([replace(photo) for _ in range(count)], settings).examples)
        assert (len(shares), shares.total()) == (count, max(20, count))
        assert max(shares.values()) - min(shares.values()) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("photos", "held_out"), [(5, 0), (10, 2)])
def test_photos_are_held_out_only_when_some_can_be_spared(photos, held_out, studio, small, tmp_path):
    plan = studio.plan("detect-few", write_trays(tmp_path, photos), few(small))
    assert (plan.errors, plan.held_out, len(plan.report.training)) == ([], held_out, photos - held_out)
    assert any("Nothing is held out" in warning for warning in plan.warnings) == (not held_out)
    assert studio.plan("detect-few", tmp_path, few(small, held_out=1)).held_out == 1
    assert studio.recommend("detect", tmp_path).recommended == "detect-few"


@pytest.mark.slow
def test_one_photo_trains_counts_and_exports_and_nothing_passes_for_proof(studio, small, tmp_path):
    data = write_trays(tmp_path / "data", 1)
    run = trained(studio, "detect-few", data, few(small))
    summary = studio.summary(run)
    assert (summary["verdict"]["title"], summary["metrics"]) == ("Not proven", {})
    assert "safetensors" in summary["exports"]
    assert read_previews(run, 4)["held_out"] is False
    export = studio.export(run, "safetensors").result()
    assert "held-out" not in (export.folder / "README.md").read_text("utf-8")
    assert json.loads((export.path / "config.json").read_text())["confidences"]
    assert studio.apply(run, [data / "tray0.jpg"], tmp_path / "out").result()


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_and_finds_its_collages_cached(studio, small, tmp_path):
    data, settings = write_trays(tmp_path, 2), few(small, schedule="constant", preview_count=0)
    unbroken, broken = (trained(studio, "detect-few", data, settings | {"steps": steps}) for steps in (5, 3))
    finished(studio.wait(studio.resume(broken, {"steps": 5})))
    assert weights(broken) == weights(unbroken)
    assert "features of 8 views" not in broken.log_tail()
