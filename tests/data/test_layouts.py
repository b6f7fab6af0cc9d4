import pytest
from PIL import Image

from studio.errors import InputError
from tests.support import layouts
from tests.support.pictures import distance, found, inspect, pair, pair_files, problems, write, write_zip
from tests.support.running import command


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_every_layout_gives_the_same_items(layout, packed, tmp_path):
    files = layouts.LAYOUTS[layout]()
    data = (
        write_zip(tmp_path / "d.zip", {f"top/set/{k}": v for k, v in files.items()})
        if packed
        else write(tmp_path / "d", files)
    )

    status, report = command(
        "inspect", data, "--recipe", "pairs", "--set", "resolution=128", "--dump", tmp_path / "dump"
    )

    assert (status, report["count"]) == (0, 3)
    assert [(item["id"], item["caption"]) for item in report["items"]] == list(layouts.CAPTIONS.items())
    assert [finding for finding in report["findings"] if finding["severity"] != "note"] == []
    assert report["layout"].startswith("3 pairs")
    for id in layouts.IDS:
        for role, original in zip(("input", "target"), layouts.pictures(id), strict=True):
            assert distance(Image.open(tmp_path / "dump" / f"{id}_{role}.png"), original) < 2.5


@pytest.mark.parametrize("layout", ["two extensions", "pix2pix", "unknown folder names"])
def test_a_guessed_direction_is_stated_and_can_be_swapped(layout, tmp_path):
    data = write(tmp_path, layouts.LAYOUTS[layout]())
    [guess] = found(inspect(data), "direction")
    assert "guess" in guess.message

    swapped = inspect(data, edits=[guess.fixes[0].edit])

    assert distance(swapped.items[0].target.load(), layouts.pictures("1")[0]) < 2.5
    assert not found(swapped, "direction")


def test_onetrainer_masks_are_masks_and_never_targets(tmp_path):
    report = inspect(write(tmp_path, layouts.LAYOUTS["OneTrainer"]()))
    assert (report.items[0].target.name, report.items[0].mask.name) == ("1.jpg", "1-masklabel.png")


def test_a_kohya_folder_gives_repeats_and_a_fallback_caption(tmp_path):
    files = {"30_red house/a.png": pair(0)[1], "30_red house/b.png": pair(1)[1], "30_red house/b.txt": "own"}
    report = inspect(write(tmp_path, files | {"2024_projects/c.png": pair(2)[1]}), paired=False)
    assert [(item.repeats, item.caption) for item in report.items] == [(30, "red house"), (30, "own"), (1, "")]


def test_single_pictures_keep_lookalike_names_but_not_inputs(tmp_path):
    files = {"cat_a.png": pair(0)[1], "cat_b.png": pair(1)[1], "7_input.png": pair(2)[0], "7_target.png": pair(2)[1]}
    report = inspect(write(tmp_path, files), paired=False)
    assert [item.id for item in report.items] == ["7_target", "cat_a", "cat_b"]
    assert found(report, "unused")[0].files == ["7_input.png"]


def test_panoramas_are_not_cut_in_two(tmp_path):
    report = inspect(write(tmp_path, {f"{i}.png": pair(i)[1].resize((256, 128)) for i in range(4)}))
    assert report.count == 0
    split = next(fix for fix in report.findings[0].fixes if fix.edit["op"] == "split")
    assert inspect(tmp_path, edits=[split.edit]).count == 4


def test_a_dataset_s_own_test_folder_is_held_out(tmp_path):
    files = {
        f"{part}{side}/1.png": pair(i)[j] for i, part in enumerate(("train", "test")) for j, side in enumerate("AB")
    }
    report = inspect(write(tmp_path, files))
    assert {item.id: item.held_out for item in report.items} == {"train-1": False, "test-1": True}


def test_a_table_s_bad_rows_are_named_and_the_rest_kept(tmp_path):
    write(tmp_path, {"secret.png": pair(5)[1]})
    rows = "input,target,caption\n0_input.png,0_target.png,ok\n1_input.png,gone.png,x\n"
    rows += "1_input.png,../secret.png,x\n1_input.png,1_target.png,a,b\n"
    data = write(tmp_path / "d", pair_files(2) | {"t.csv": rows})

    report = inspect(data / "t.csv")

    assert [item.caption for item in report.items] == ["ok"]
    said = " ".join(finding.message for finding in problems(report))
    assert all(
        part in said for part in ("line 3, names gone.png", "line 4, names ../secret.png", "line 5 has more cells")
    )


def test_a_missing_input_is_not_replaced_by_the_target_of_that_name(tmp_path):
    report = inspect(write(tmp_path, {"target/1.png": pair(1)[1], "t.csv": "input,target\ninput/1.png,target/1.png\n"}))
    assert report.count == 0
    assert "input/1.png" in found(report, "missing")[0].message


@pytest.mark.parametrize(("files", "said"), [({}, "no pictures"), ({"notes.txt": "x"}, "no pictures")])
def test_a_folder_without_pictures_is_refused(files, said, tmp_path):
    with pytest.raises(InputError, match=said):
        inspect(write(tmp_path, files))
