import stat
import tomllib
import zipfile

import pytest
import yaml

from studio.data import limits
from studio.data.pictures.cleaned import write_cleaned
from studio.errors import Cancelled, InputError
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service import Studio
from tests.support.pictures import distance, found, inspect, pair, pair_files, write, write_zip

PAIRS = get_recipe("pairs")


def report_of(studio, dataset):
    return studio.datasets.report(dataset, PAIRS, PAIRS.settings(resolution=128), Progress())


def imported(studio, path, progress=None):
    return studio.datasets.create("set", "pairs", studio.datasets.uploads_from(path), progress)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_edits_persist_undo_in_order_and_leave_the_originals_alone(studio, tmp_path):
    data = write(tmp_path / "d", pair_files(4) | {"x_input.png": pair(8)[0], "y_target.png": pair(8)[1]})
    originals, dataset = contents(data), imported(studio, data)
    states = [report_of(studio, dataset).as_json()]
    for edit in (
        {"op": "pair", "pairs": [["d/x_input.png", "d/y_target.png"]]},
        {"op": "swap", "keys": ["d/0_target.png"]},
        {"op": "exclude", "keys": ["d/1_target.png"]},
        {"op": "caption", "key": "d/2_target.png", "text": "a [trigger] building"},
        {"op": "replace", "find": "building", "text": "house"},
        {"op": "trigger", "word": "zork"},
    ):
        studio.datasets.edit(dataset, edit)
        states.append(report_of(studio, dataset).as_json())

    with Studio() as again:
        reopened = again.datasets.library.get("set")
        items = report_of(again, reopened).as_json()["items"]
        assert [(item["id"], item["input"], item["caption"]) for item in items] == [
            ("0", "d/0_target.png", "zork, house 0"),
            ("2", "d/2_input.png", "a zork house"),
            ("3", "d/3_input.png", "zork, house 3"),
            ("y", "d/x_input.png", "zork"),
        ]
        for state in reversed(states[:-1]):
            reopened.undo()
            assert report_of(again, reopened).as_json() == state
    assert contents(data) == originals


def test_zones_pair_across_drops_and_a_replaced_file_comes_back_with_undo(studio, tmp_path):
    sketch, render, other = (
        write(tmp_path / n, {"1.png": image}) / "1.png" for n, image in zip("abc", (*pair(1), pair(2)[1]), strict=True)
    )
    dataset = studio.datasets.create("set", "pairs", [("1.png", sketch)], zone="input")
    assert studio.datasets.add(dataset, [("1.png", render)], zone="target") == []
    assert studio.datasets.add(dataset, [("1.png", other)], zone="target") == ["_target/1.png"]
    assert distance(report_of(studio, dataset).items[0].target.load(), pair(2)[1]) == 0
    dataset.undo()
    assert distance(report_of(studio, dataset).items[0].target.load(), pair(1)[1]) == 0


@pytest.mark.parametrize("kind", ["edges", "grey", "blur"])
def test_inputs_are_made_from_finished_pictures(kind, tmp_path):
    [offer] = found(inspect(write(tmp_path, {f"{i}.png": pair(i)[1] for i in range(3)})), "orphan")
    report = inspect(tmp_path, edits=[next(fix.edit for fix in offer.fixes if fix.edit["kind"] == kind)])
    made, grey = report.items[0].input.fitted((128, 128)), pair(0)[1].convert("L")
    assert report.count == 3
    assert {
        "edges": distance(made, pair(0)[0]) < 30,
        "grey": distance(made, grey) < 1,
        "blur": 1 < distance(made, pair(0)[1]) < 12,
    }[kind]


def test_the_cleaned_zip_has_the_layout_of_ai_toolkit_and_kohya(tmp_path):
    data = write(tmp_path / "d", pair_files(4) | {"0_input.png": pair(0)[0].reduce(2)})
    edits = [
        {"op": "exclude", "keys": ["1_target.png"]},
        {"op": "hold_out", "keys": ["2_target.png"]},
        {"op": "trigger", "word": "zork"},
    ]
    write_cleaned(inspect(data, edits=edits), tmp_path / "clean.zip", Progress())
    zipfile.ZipFile(tmp_path / "clean.zip").extractall(out := tmp_path / "out")

    [subset] = tomllib.loads((out / "kohya.toml").read_text())["datasets"][0]["subsets"]
    [entry] = yaml.safe_load((out / "ai-toolkit.yaml").read_text())
    assert (subset["image_dir"], subset["conditioning_data_dir"]) == (entry["folder_path"], entry["control_path"])
    assert sorted(path.name for path in (out / subset["image_dir"]).iterdir()) == ["0.png", "0.txt", "3.png", "3.txt"]
    assert sorted(path.name for path in (out / entry["control_path"]).iterdir()) == ["0.png", "3.png"]
    back = [(item.id, item.caption, item.held_out, item.input.size) for item in inspect(out).items]
    assert back == [(id, f"zork, building {id}", id == "2", (128, 128)) for id in "023"]


def link(path):
    member = zipfile.ZipInfo("link.png")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile(write_zip(path, pair_files(1)), "a") as archive:
        archive.writestr(member, "0_input.png")


def nested(path):
    write_zip(path, pair_files(1))
    for _ in range(limits.MAX_ZIP_DEPTH):
        write_zip(path, {"inner.zip": path.read_bytes()})


@pytest.mark.parametrize(
    ("make", "limit", "said"),
    [
        (lambda path: write_zip(path, pair_files(1) | {"../out.png": b"x"}), {}, "points outside"),
        (lambda path: write_zip(path, {"..\\..\\out.png": b"x"}), {}, "points outside"),
        (lambda path: write_zip(path, {"/out.png": b"x"}), {}, "points outside"),
        (lambda path: write_zip(path, {"C:/out.png": b"x"}), {}, "points outside"),
        (link, {}, "is a link"),
        (nested, {}, "nested more than 3"),
        (lambda path: write_zip(path, {"d/" * 40 + "a.png": b"x"}), {}, "more than 32 deep"),
        (
            lambda path: path.write_bytes(write_zip(path, pair_files(2)).read_bytes()[:-300]),
            {},
            "damaged or incomplete",
        ),
        (lambda path: write_zip(path, pair_files(2)), {"MAX_FILES": 5}, "more than 5 files"),
        (lambda path: write_zip(path, pair_files(2)), {"MAX_BYTES": 1000}, "GB, the limit"),
        (lambda path: write_zip(path, {"a.bmp": bytes(10**6)}), {"ZIP_RATIO_FROM_BYTES": 1000}, "200 times its size"),
        (lambda path: write_zip(path, {"a.pdf": b"x"}), {}, "no pictures"),
    ],
)
def test_a_bad_zip_is_refused_and_leaves_nothing(make, limit, said, studio, tmp_path, monkeypatch):
    make(tmp_path / "bad.zip")
    for name, value in limit.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(InputError, match=said):
        imported(studio, tmp_path / "bad.zip")
    assert list(studio.workspace.datasets.iterdir()) == []
    assert not list(tmp_path.rglob("out.png"))


def test_zips_inside_a_zip_are_unpacked(studio, tmp_path):
    sides = {
        f"{side}.zip": write_zip(tmp_path / "z.zip", {"1.png": pair(1)[i]}).read_bytes()
        for i, side in enumerate(("input", "target"))
    }
    assert report_of(studio, imported(studio, write_zip(tmp_path / "both.zip", sides))).items[0].files == [
        "input/1.png",
        "target/1.png",
    ]


@pytest.mark.parametrize("phase", ["Copying files", "Reading pictures"])
def test_a_cancelled_addition_leaves_the_dataset_as_it_was(phase, studio, tmp_path):
    dataset = imported(studio, write(tmp_path / "d", pair_files(1)))
    before, seen = contents(dataset.folder), []
    progress = Progress(lambda name, done, total: seen.append(name), lambda: seen.count(phase) > 2)
    with pytest.raises(Cancelled):
        studio.datasets.add(dataset, studio.datasets.uploads_from(write(tmp_path / "more", pair_files(6))), progress)
    assert contents(dataset.folder) == before


def test_an_invalid_edit_is_refused_before_it_is_stored(studio, tmp_path):
    dataset = imported(studio, write(tmp_path / "d", pair_files(1)))
    for edit in ({"op": "add", "batch": "../.."}, {"op": "replace", "find": "", "text": "x"}):
        with pytest.raises(InputError, match="not valid"):
            studio.datasets.edit(dataset, edit)
    assert len(dataset.record()["history"]) == 1
