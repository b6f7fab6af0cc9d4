"""What later additions do to pairs with several inputs."""

import pytest

from studio.data.pictures.cleaned import write_cleaned
from studio.progress import Progress
from tests.data.test_several_inputs import FOLDERS, Kept, drawn, examples_of, material
from tests.support.generated import scene
from tests.support.pictures import found, problems

WORDS = "sketch/{}.png reference/{}.png render/{}.png"
OTHER_PROJECT = "control1/{}.jpg control2/{}.jpg target/{}.jpg"


@pytest.fixture
def keep(studio, tmp_path):
    return lambda files, zone=None: Kept(studio, tmp_path, files, zone)


def by_zones(keep, second=None):
    kept = keep(second or {f"{n}.png": material(n) for n in range(4)}, "input2")
    kept.add({f"{n}.png": scene(n)[1] for n in range(4)}, "target")
    kept.add({f"{n}.png": scene(n)[0] for n in range(4)}, "input")
    return kept


def one_target_by_zone(keep):
    files = drawn()[0]
    target = files.pop("target/2.png")
    (kept := keep(files)).add({"2.png": target}, "target")
    return kept


def seconds(kept):
    return [item.inputs[1].name for item in kept.report.usable]


@pytest.mark.parametrize("start", [by_zones, one_target_by_zone, lambda keep: keep(drawn(WORDS)[0])])
@pytest.mark.parametrize("top", ["", "b/"])
@pytest.mark.slow
def test_another_project_with_the_same_names_neither_gives_nor_takes_an_input(start, top, keep):
    before = examples_of((kept := start(keep)).report)
    files, examples = drawn(OTHER_PROJECT, [3, 2, 8, 9], lambda seed: material(seed + 20))
    del files[examples.pop(0)[1]]

    kept.add({top + name: picture for name, picture in files.items()}, None)

    after = examples_of(kept.report)
    assert [own for own in after if own in before] == before
    new = [["/".join(name.split("/")[-2:]) for name in own] for own in after if own not in before]
    assert new == examples


@pytest.mark.parametrize("start", [by_zones, lambda keep: keep(drawn(WORDS)[0])])
@pytest.mark.slow
def test_a_dataset_s_own_cleaned_zip_leaves_its_pairs_as_they_are(start, keep, tmp_path):
    before = examples_of((kept := start(keep)).report)
    write_cleaned(kept.report, tmp_path / "cleaned.zip", Progress())
    kept.datasets.add(kept.dataset, [("cleaned.zip", tmp_path / "cleaned.zip")])
    after = examples_of(kept.report)
    assert ([own for own in after if own in before], len(after), kept.report.orphans) == (before, 8, [])


@pytest.mark.parametrize("home", ["_input2", "reference"])
@pytest.mark.parametrize("zone", ["input2", None])
def test_a_pair_s_own_picture_goes_before_the_shared_one_which_a_later_one_replaces(home, zone, keep):
    red, red_name = material(1), f"{home}/red.png"
    zone = "input2" if home == "_input2" else zone
    kept = by_zones(keep, {"red.png": red}) if home == "_input2" else keep(drawn(WORDS.replace("ce/{}", "ce/red"))[0])
    dropped, folder = ("", "_input2/") if zone else ("reference/", "reference/")

    kept.add({f"{dropped}2.png": material(2)}, zone)
    assert seconds(kept) == [red_name, red_name, f"{folder}2.png", red_name]

    kept.add({f"{dropped}blue.png": material(3)}, zone)
    assert seconds(kept) == [f"{folder}{stem}.png" for stem in ("blue", "blue", 2, "blue")]
    [note] = found(kept.report, "replaced")
    assert (note.files, problems(kept.report)) == ([red_name], [])
    assert "red.png was replaced by" in note.message

    kept.add({f"{dropped}red.png": red}, zone)
    assert seconds(kept) == [red_name, red_name, f"{folder}2.png", red_name]


def test_a_shared_reference_serves_later_pairs_unless_they_bring_their_own(keep):
    kept = keep(drawn("a/sketch/{}.png a/reference/brick.png a/render/{}.png")[0])
    kept.add(drawn("more/sketch/{}.png more/render/{}.png", [5, 6])[0], None)
    assert seconds(kept) == ["a/reference/brick.png"] * 6
    assert "a/reference/brick.png serves 6 pairs" in found(kept.report, "inputs")[0].message
    kept.add(drawn("a/sketch/{}.png a/reference/stone.png a/render/{}.png", [7, 8])[0], None)
    assert seconds(kept) == ["a/reference/brick.png"] * 6 + ["a/reference/stone.png"] * 2
    kept.add({"reference/slate.png": material(9)}, None)
    assert seconds(kept) == ["reference/slate.png"] * 8


@pytest.mark.parametrize("name", ["b.jpg", "B.jpg"])
def test_a_corrected_input_with_another_extension_is_said_to_replace_the_old_one(name, keep):
    kept = keep(drawn(FOLDERS, "abcd")[0])
    kept.add({name: material(9)}, "input2")
    assert (seconds(kept)[1], problems(kept.report)) == (f"_input2/{name}", [])
    assert f"control2/b.png was replaced by the second input {name}" in found(kept.report, "replaced")[0].message
    assert kept.report.files_left_out == {"control2/b.png": "replaced by another picture"}
