"""Crops and painted masks, as edits of a kept dataset."""

import io
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from studio.data.account import BY_HAND
from studio.data.pictures.buckets import bucket_for, fit
from studio.data.pictures.cleaned import write_cleaned
from studio.data.pictures.framing_brush import Step, painted
from studio.data.pictures.model import Picture
from studio.data.snapshot import Snapshot, check_snapshot, read_snapshot, write_snapshot
from studio.errors import InputError
from studio.progress import Progress
from tests.support import two_inputs
from tests.support.datasets import Kept
from tests.support.pictures import distance, encoded, found, pair, pair_files, write

BOX, PIXELS = [0.25, 0.5, 1, 0.875], (32, 64, 128, 112)
SKETCH, RENDER = pair(0)


@pytest.fixture
def kept(studio, tmp_path):
    return Kept(studio, tmp_path)


@pytest.fixture
def photos(studio, tmp_path):
    return Kept(studio, tmp_path, "images")


def example(kept, id="0"):
    return next(item for item in kept.report().items if item.id == id)


def crop(kept, box=BOX, id="0"):
    kept.edit(op="crop", key=example(kept, id).key, box=box)
    return example(kept, id)


def paint(kept, *steps, id="0"):
    item = example(kept, id)
    image = painted(item, [Step(**step) for step in steps])
    kept.edit(op="mask", key=item.key, **{"digest": kept.dataset.keep_mask(image), "size": image.size} if image else {})
    return example(kept, id)


def dab(x, y, tool="paint"):
    return {"tool": tool, "width": 0.25, "points": [(x, y)]}


def white(mask):
    return mask.load().convert("L").getbbox()


def left_half(size=(128, 128), level=255):
    ImageDraw.Draw(mask := Image.new("L", size)).rectangle((0, 0, size[0] // 2 - 1, size[1]), level)
    return mask


def test_a_crop_cuts_input_target_and_mask_alike_until_it_is_reset_or_undone(kept):
    kept.drop(pair_files(2) | {"0_mask.png": left_half()})
    before, item = example(kept), crop(kept)
    for picture, whole in ((item.input, SKETCH), (item.target, RENDER), (item.mask, left_half())):
        assert picture.size == (96, 48)
        assert distance(picture.load(), whole.crop(PIXELS)) == 0
        assert distance(picture.fitted((64, 48)), fit(whole.crop(PIXELS), (64, 48))) < 0.5
    assert item.target.identity != before.target.identity == f"{before.target.digest}|||[]"
    assert example(kept, "1").target.size == (128, 128)
    assert kept.report().items_json()[0]["crop"] == list(PIXELS)
    assert crop(kept, [0, 0, 1, 1]) == before
    kept.dataset.undo()
    assert example(kept) == item
    kept.dataset.undo()
    assert example(kept) == before


@pytest.mark.parametrize("size", [(40, 40), (300, 300), (192, 128), (100, 160)])
def test_an_input_of_another_size_or_shape_shows_the_same_part(kept, size):
    side = min(size)
    (input := Image.new("RGB", size)).paste(RENDER.resize((side, side)), ((size[0] - side) // 2, (size[1] - side) // 2))
    kept.drop({"0_input.png": input, "0_target.png": RENDER})
    item = crop(kept, [0.23, 0.29, 0.77, 0.87])  # between the pixels of a small input
    expected = fit(input, (128, 128)).crop((29, 37, 99, 111))
    assert distance(item.input.fitted(item.target.size), expected) < 1
    assert distance(item.input.fitted(item.target.size), fit(input, (128, 128)).crop((30, 38, 100, 112))) > 1.5


def test_halves_are_cropped_each_within_itself(kept):
    (both := Image.new("RGB", (256, 128))).paste(SKETCH)
    both.paste(RENDER, (128, 0))
    kept.drop({"0.png": both})
    kept.edit(op="split", on=True)
    item = crop(kept)
    assert [distance(p.load(), whole.crop(PIXELS)) for p, whole in zip(item.pictures, pair(0), strict=True)] == [0, 0]


def test_a_derived_input_is_made_of_the_cropped_picture(kept):
    kept.drop({"0.png": RENDER})
    kept.edit(op="derive", kind="grey")
    assert distance(crop(kept).input.load(), RENDER.crop(PIXELS).convert("L")) == 0


def test_an_input_is_lined_up_before_it_is_cropped_whichever_was_asked_first(kept):
    kept.drop({"0_input.png": ImageOps.expand(RENDER, 16).crop((32, 16, 160, 144)), "0_target.png": RENDER})
    key = crop(kept).key
    kept.edit(op="align", key=key, right=0.125, down=0, scale=1)
    assert distance(example(kept).input.load(), RENDER.crop(PIXELS)) < 0.5


def test_further_inputs_are_cropped_but_a_reference_is_not(kept):
    files = two_inputs.files(4)
    kept.drop(files | {f"control3/{n}.png": ImageOps.invert(files[f"control1/{n}.png"]) for n in range(4)})
    assert [picture.size for picture in crop(kept).pictures] == [(48, 24), (96, 48), (48, 24), (48, 24)]
    kept.edit(op="reference", input=1, on=True)
    assert [picture.size for picture in example(kept).pictures] == [(64, 64), (96, 48), (48, 24), (48, 24)]


@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_a_small_crop_of_a_large_turned_jpeg_is_upright_and_sharp(orientation, tmp_path):
    upright = Image.new("RGB", (2048, 1536), "grey")
    upright.paste(fine := Image.fromarray(np.indices((64, 64)).sum(axis=0) // 2 % 2 == 0), (1536, 384))
    turn = {3: Image.Transpose.ROTATE_180, 5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_90}[orientation]
    (exif := Image.Exif())[0x0112] = orientation
    write(tmp_path, {"a.jpg": encoded(upright.transpose(turn), ".jpg", exif=exif)})
    picture = Picture("a.jpg", tmp_path / "a.jpg", "", upright.size).cropped((0.75, 0.25, 1600 / 2048, 448 / 1536))
    assert distance(picture.fitted((64, 64)), fine) < 5
    assert distance(picture.load(64), fine) < 5


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("small"), {"a.png": Image.new("RGB", (37, 11), "red")}) / "a.png"


EDGES = st.lists(st.integers(0, 997), min_size=2, max_size=2, unique=True).map(sorted)


@given(across=EDGES, down=EDGES, bucket=st.sampled_from([(16, 64), (64, 16), (32, 32)]))
def test_any_box_gives_a_picture_of_the_stated_size_with_nothing_from_outside(small_file, across, down, bucket):
    box = [at / 997 for at in (across[0], down[0], across[1], down[1])]
    picture = Picture("a.png", small_file, "", (37, 11)).cropped(box)
    assert picture.load().size == picture.size
    assert picture.whole.size == (37, 11)
    assert picture.fitted(bucket).getcolors() == [(bucket[0] * bucket[1], (255, 0, 0))]


@pytest.mark.parametrize(
    ("box", "message"),
    [([0, 0, 0.1, 1], "at least 16 x 16"), ([1, 1, 0, 0], "left, top"), ([0, 0, 64, 64], "less than or equal to 1")],
)
def test_a_box_that_cannot_be_used_is_refused(kept, box, message):
    kept.drop(pair_files(1))
    with pytest.raises(InputError, match=message):
        crop(kept, box)
    assert kept.dataset.edits() == []


def test_the_bucket_and_the_findings_about_size_follow_the_crop(photos):
    photos.drop({"0.png": RENDER.resize((768, 128))})
    assert found(photos.report(resolution=128), "heavy-crop")
    crop(photos, [0.5, 0, 0.5 + 1 / 6, 1])
    report = photos.report(resolution=128)
    assert not found(report, "heavy-crop")
    assert not found(report, "too-small")
    assert report.charts["Buckets at 128 px"] == [("128 x 128", 1)]
    crop(photos, [0.5, 0, 0.55, 0.3])
    assert found(photos.report(resolution=128), "too-small")[0].severity == "warning"


@pytest.mark.slow
def test_crops_change_neither_the_split_nor_the_duplicates_nor_the_pairing(kept):
    kept.drop(pair_files(9) | {"copy_input.png": SKETCH, "copy_target.png": RENDER})

    def judged():
        report = kept.report(resolution=64)
        return [item.id for item in report.held_out], [item.group for item in report.items], report.findings

    before = judged()
    for number in range(9):
        crop(kept, [0.1, 0.1, 0.7, 0.7], str(number))
        assert judged() == before
    assert before[0]
    assert found(kept.report(), "duplicate")


def test_a_crop_and_a_mask_stay_through_a_swap_and_can_be_changed_after_it(kept):
    kept.drop(pair_files(1))
    crop(kept)
    before = paint(kept, dab(0.5, 0.75))
    kept.edit(op="swap")
    item = example(kept)
    assert (item.target, item.input, item.mask) == (before.input, before.target, before.mask)
    crop(kept, [0, 0, 1, 1])
    kept.edit(op="swap")
    assert example(kept).target.size == (128, 128)
    assert white(example(kept).mask) == (48, 80, 80, 112)


def test_they_follow_their_target_into_another_pair(kept):
    kept.drop(pair_files(2))
    crop(kept)
    before = paint(kept, dab(0.5, 0.75))
    kept.edit(op="unpair", keys=[before.key])
    kept.edit(op="pair", pairs=[["1_input.png", "0_target.png"], ["0_input.png", "1_target.png"]])
    item, other = example(kept), example(kept, "1")
    assert (item.target, item.mask) == (before.target, before.mask)
    assert distance(item.input.load(), pair(1)[0].crop(PIXELS)) == 0
    assert not other.mask
    assert not other.input.crop
    assert not other.target.crop


def test_they_hold_for_added_files_and_a_larger_copy_but_not_for_another_shape(photos):
    photos.drop({"0.png": RENDER})
    crop(photos)
    paint(photos, dab(0.5, 0.75))
    photos.drop({"00.png": pair(1)[1]})
    photos.drop({"0.png": RENDER.resize((256, 256))})
    assert example(photos).target.size == (192, 96)
    assert example(photos).mask.painted
    assert not example(photos, "00").target.crop
    photos.drop({"0.png": RENDER.crop((0, 0, 128, 100))})
    assert example(photos).target.size == (128, 100)
    assert not example(photos).mask
    assert "the crop (1), the mask (1)" in found(photos.report(), "outdated-edit")[0].message


def test_painting_starts_from_nothing_and_erasing_from_everything(photos):
    photos.drop({"0.png": RENDER, "1.png": pair(1)[1]})
    stroke = {"tool": "paint", "width": 0.125, "points": [(0.25, 0.5), (1.5, 0.5)]}
    assert white(paint(photos, stroke).mask) == pytest.approx((24, 56, 128, 72), abs=1)
    erased = paint(photos, stroke | {"tool": "erase"}, id="1").mask
    assert distance(erased.load(), ImageOps.invert(example(photos).mask.load())) == 0
    assert paint(photos, {"tool": "invert"}).mask.digest == erased.digest
    assert paint(photos, {"tool": "fill"}).mask is None


def test_a_mask_stays_on_its_part_of_the_picture_whatever_the_crop_becomes(photos):
    photos.drop({"0.png": RENDER})
    crop(photos)
    assert white(paint(photos, dab(0.5, 0.625)).mask) == pytest.approx((16, 0, 48, 32), abs=1)
    assert white(crop(photos, [0.25, 0.25, 1, 1]).mask) == pytest.approx((16, 32, 48, 64), abs=1)


def test_painting_goes_over_a_mask_file_which_is_kept_and_accounted_for(photos):
    photos.drop({"0.png": RENDER, "0-masklabel.png": left_half((64, 64), 128)})
    file = example(photos).mask.path
    content, mask = file.read_bytes(), paint(photos, dab(0.8, 0.8)).mask.load().convert("L")
    assert [mask.getpixel(at) for at in ((10, 10), (100, 10), (102, 102))] == [128, 0, 255]
    assert not photos.report().files_left_out
    assert not photos.report().discrepancies()
    assert paint(photos, {"tool": "fill"}).mask is None
    assert photos.report().files_left_out == {"0-masklabel.png": BY_HAND}
    assert not photos.report().discrepancies()
    assert file.read_bytes() == content


def test_a_mask_file_that_comes_later_overrules_the_painted_one(photos):
    photos.drop({"0.png": RENDER})
    paint(photos, dab(0.8, 0.8))
    photos.drop({"0-masklabel.png": left_half()})
    assert example(photos).mask.name == "0-masklabel.png"
    assert found(photos.report(), "outdated-edit")


def test_a_black_mask_is_refused_and_one_that_is_black_in_its_file_or_its_crop_is_reported(photos):
    photos.drop({"0.png": RENDER, "1.png": pair(1)[1], "1-masklabel.jpg": Image.new("L", (128, 128))})
    with pytest.raises(InputError, match="leaves out the whole picture"):
        paint(photos, dab(0.5, 0.5), {"tool": "clear"})
    paint(photos, {"tool": "paint", "width": 0.01, "points": [(0.1, 0.1)]})
    assert found(photos.report(), "empty-mask")[0].items == ["1.png"]
    crop(photos)
    [finding] = found(photos.report(), "empty-mask")
    assert finding.items == ["0.png", "1.png"]
    assert "inside the crop" in finding.message


@pytest.mark.parametrize("content", [None, b"no picture"])
def test_a_painted_mask_that_is_lost_is_reported_and_the_dataset_still_opens(photos, content):
    photos.drop({"0.png": RENDER})
    digest = photos.dataset.keep_mask(left_half())
    path = photos.dataset.painted / f"{digest}.png"
    path.write_bytes(content) if content else path.unlink()
    photos.edit(op="mask", key="0.png", digest=digest, size=(128, 128))
    assert example(photos).mask is None
    photos.edit(**found(photos.report(), "lost-mask")[0].fixes[0].edit)
    assert not found(photos.report(), "lost-mask")


def test_the_record_stays_short_and_undone_masks_are_swept(photos):
    photos.drop({"0.png": RENDER})
    record = photos.dataset.folder / "dataset.json"
    before = record.stat().st_size
    first = paint(photos, {"tool": "paint", "points": [(n / 2000, n % 7 / 20) for n in range(2000)]}).mask
    assert record.stat().st_size - before < 250
    second = paint(photos, {"tool": "invert"}).mask
    photos.dataset.undo()
    photos.studio.datasets.library.sweep()
    assert second.path.exists()
    for mask in (first, second):
        os.utime(mask.path, (0, 0))
    photos.studio.datasets.library.sweep()
    assert list(photos.dataset.painted.iterdir()) == [first.path]
    assert example(photos).mask == first


def test_the_cleaned_zip_and_a_snapshot_hold_what_was_framed(kept, tmp_path):
    kept.drop(pair_files(2))
    crop(kept)
    item, report = paint(kept, dab(0.5, 0.75)), kept.report()
    expected = {"control": SKETCH.crop(PIXELS), "target": RENDER.crop(PIXELS), "masks": item.mask.load()}
    write_cleaned(report, tmp_path / "clean.zip", Progress())
    with zipfile.ZipFile(tmp_path / "clean.zip") as archive:
        for role, image in expected.items():
            assert distance(Image.open(io.BytesIO(archive.read(f"{role}/0.png"))), image) == 0
    write_snapshot(Snapshot(report.training, report.held_out), tmp_path / "run", tmp_path / "originals", Progress())
    check_snapshot(report, tmp_path / "run")
    kept.studio.datasets.library.delete(kept.dataset.name)
    copy = next(one for one in read_snapshot(tmp_path / "run").training if one.id == "0")
    assert copy.content == item.content
    assert bucket_for(copy.target.size, 128) == (176, 96)
    for picture, image in zip((*copy.pictures, copy.mask), expected.values(), strict=True):
        assert distance(picture.load(), image) == 0
