"""Regularisation pictures and alternative captions, as a dataset gives them."""

import tomllib
import zipfile

import pytest

from studio.data.pictures.cleaned import write_cleaned
from studio.data.pictures.model import without_trigger
from studio.progress import Progress
from tests.support.datasets import Kept
from tests.support.pictures import found, inspect, pair, pair_files, write


def photos(pattern, numbers):
    return {pattern.format(number % 10): pair(number, 64)[1] for number in numbers}


def regularising(report):
    return sorted(item.target.name for item in report.items if item.regularisation)


@pytest.mark.parametrize("folder", ["reg/1_mug", "Regularization Images", "class_images/mug", "regularisation/test"])
def test_a_folder_of_them_is_trained_on_and_never_held_out(folder, tmp_path):
    others = photos(folder + "/{}.png", range(10, 19))  # under the same names as the subject's
    report = inspect(write(tmp_path, photos("img/20_zqx mug/{}.png", range(6)) | others), paired=False)
    assert regularising(report) == sorted(others) == found(report, "regularisation")[0].files
    assert [item.regularisation for item in report.held_out] == [False, False]
    assert [item.regularisation for item in report.training] == [False] * 4 + [True] * 9
    assert report.layout == "6 pictures, 6 with a caption, and 9 for regularisation."
    assert not report.discrepancies()


def test_the_guess_can_be_refused_and_a_dataset_may_live_in_such_a_folder(tmp_path):
    folder = write(tmp_path / "a", photos("{}.png", range(3)) | photos("reg/{}.png", [5]))
    [fix] = found(inspect(folder, paired=False), "regularisation")[0].fixes
    refused = inspect(folder, paired=False, edits=[fix.edit])
    assert not regularising(refused)
    assert not found(refused, "regularisation")
    assert not regularising(inspect(write(tmp_path / "b", photos("reg/{}.png", range(3))), paired=False))


def test_a_copy_of_one_is_not_held_out(tmp_path):
    files = photos("{}.png", range(6))
    held = inspect(write(tmp_path, files), paired=False).held_out[0].target.name
    report = inspect(write(tmp_path, {"reg/copy.png": files[held]}), paired=False)
    assert len(report.held_out) == 2
    assert held not in [item.target.name for item in report.held_out]


def test_their_drop_zone_keeps_them_apart_from_pictures_of_the_same_names(studio, tmp_path):
    kept = Kept(studio, tmp_path, "images")
    kept.drop(photos("me/{}.png", range(3)) | {"me/0.txt": "mine"})
    assert kept.drop(photos("{}.png", range(10, 13)) | {"1.txt": "a mug"}, zone="regularisation") == []
    assert kept.drop(photos("{}.png", [20])) == ["me/0.png"]
    assert kept.drop(photos("{}.png", [22]), zone="regularisation") == ["_regularisation/2.png"]
    report = kept.report()
    captions = sorted((item.regularisation, item.target.name[-5], item.caption) for item in report.items)
    assert [one for one in captions if one[2]] == [(False, "0", "mine"), (True, "1", "a mug")]
    assert (len(captions), len(regularising(report)), found(report, "regularisation")) == (6, 3, [])


def test_single_ones_among_pairs_are_named_and_left_out(tmp_path):
    report = inspect(write(tmp_path, pair_files(3, 64) | photos("reg/1_mug/{}.png", [9])))
    assert (report.count, found(report, "unused")[0].files) == (3, ["reg/1_mug/9.png"])


@pytest.mark.parametrize(
    ("caption", "plain"),
    [
        ("zqx, a mug", "a mug"),
        ("a [trigger] mug, red", "a mug, red"),
        ("a ZQX mug", "a mug"),
        ("zqxy,  1,000 mugs", "zqxy,  1,000 mugs"),
    ],
)
def test_their_captions_lose_the_trigger_word(caption, plain):
    assert without_trigger(caption, "zqx") == plain


def test_a_caption_s_lines_are_joined_with_a_note_and_the_choice(tmp_path):
    folder = write(tmp_path, photos("{}.png", [1, 2]) | {"1.txt": "a lamp\r\n\r\na  light\r\n", "2.txt": "a vase\n"})
    [note] = found(inspect(folder, paired=False), "caption-lines")
    reports = [inspect(folder, paired=False, edits=[fix.edit]) for fix in note.fixes]
    assert [one.items[0].captions for one in reports] == [("a lamp", "a light"), ("a lamp",), ("a lamp a light",)]
    assert (note.files, found(reports[0], "caption-lines")) == (["1.txt"], [])


def test_a_table_s_rows_for_one_picture_can_be_its_alternatives(tmp_path):
    table = "file_name,text\n1.png,a lamp\n1.png,a light\n2.png,a vase\n"
    folder = write(tmp_path, photos("{}.png", [1, 2]) | {"metadata.csv": table})
    [fix] = found(inspect(folder, paired=False), "unused")[0].fixes
    report = inspect(folder, paired=False, edits=[fix.edit])
    assert [sorted(item.captions) for item in report.items] == [["a lamp", "a light"], ["a vase"]]
    assert not report.dropped


@pytest.mark.parametrize("paired", [False, True])
def test_the_cleaned_copy_keeps_both(paired, tmp_path):
    files = pair_files(3, 64) if paired else photos("{}.png", range(3)) | {"2.txt": "building 2"}
    folder = write(tmp_path / "data", files | {"0.txt": "a lamp\na light"})
    edits = [{"op": "caption_lines", "use": "alternatives"}]
    last = inspect(folder, paired).items[2].key
    own = [{"op": "regularise", "keys": [last]}, {"op": "trigger", "word": "zqx"}]
    write_cleaned(inspect(folder, paired, edits=edits + own), archive := tmp_path / "cleaned.zip", Progress())
    again = inspect(archive, paired, edits=edits).items
    assert [(item.captions, item.regularisation) for item in again[::2]] == [
        (("zqx, a lamp", "zqx, a light"), False),
        (("building 2",), True),
    ]
    with zipfile.ZipFile(archive) as opened:
        subsets = tomllib.loads(opened.read("kohya.toml").decode())["datasets"][0]["subsets"]
    assert [(one["image_dir"], one.get("is_reg"), one["enable_wildcard"]) for one in subsets] == [
        ("target", None, True),
        ("regularisation/target", True, True),
    ]
