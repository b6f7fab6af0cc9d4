import csv
import re
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from studio.errors import InputError
from studio.service import Studio
from tests.support import tiny
from tests.support.pictures import distance, pair, pair_files, write, write_zip
from tests.support.running import command, finished, trained, until, weights

SCRIPT, FORMULA = "<script>alert(1)</script>", "=cmd|' /C calc'!A0"


@pytest.fixture(scope="module")
def done(bases, tmp_path_factory):
    """A studio with one run, whose held-out examples have hostile names and captions."""
    folder = tmp_path_factory.mktemp("results")
    files = pair_files(3, 64)
    for index, (name, caption) in enumerate((("=cmd", SCRIPT), ("<script>x", FORMULA))):
        files[f"val/{name}_input.png"], files[f"val/{name}_target.png"] = pair(10 + index, 64)
        files[f"val/{name}.txt"] = caption
    settings = tiny.QUICK | {"base": str(bases.folder("sdxl")), "lr": 0.03, "eval_every": 2}
    with Studio(folder / "home") as studio:
        yield studio, trained(studio, "pairs-starter", write_zip(folder / "data.zip", files), settings)


def test_the_report_stands_alone_and_hostile_text_stays_text_in_it_and_in_the_csv(done, tmp_path):
    studio, run = done
    written = command("report", run.folder, "--out", tmp_path)[1]

    page = Path(written["report"]).read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert studio.summary(run)["verdict"]["title"] in page
    assert [source[:11] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/"] * 8
    assert str(run.folder.parents[3]) not in page

    with open(written["metrics"], encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    losses = [row["loss"] for row in run.metrics.rows("train")]
    assert [float(row["loss"]) for row in rows if row["kind"] == "train"] == losses
    examples = {(row["example"], row["caption"]) for row in rows if row["kind"] == "example"}
    assert examples == {("'=cmd", SCRIPT), ("_script_x", f"'{FORMULA}")}


def test_a_grid_has_a_row_for_each_checkpoint_and_a_column_for_each_strength(done, tmp_path):
    studio, run = done
    sheet = Image.open(studio.grid(run, tmp_path, example=1, strengths=(0, 1)).result())

    def shows(row, column, step):
        left, top = sheet.width - (2 - column) * 262, sheet.height - (2 - row) * 262
        preview = Image.open(run.preview_folder(step) / "1_after.png").resize((256, 256))
        return distance(sheet.crop((left, top, left + 256, top + 256)), preview) < 0.2

    assert not shows(0, 0, step=2)
    assert shows(0, 1, step=2)
    assert shows(1, 1, step=4)
    assert not shows(1, 1, step=2)
    sheet = Image.open(studio.grid(run, tmp_path, options={"follow": 0}, example=1, strengths=(0, 1)).result())
    assert shows(0, 0, step=0)


def test_a_zip_of_inputs_comes_back_as_a_zip_and_a_bad_one_is_named(done, tmp_path):
    studio, run = done
    inputs = {"a/hall.png": pair(1)[0], "b/hall.png": pair(2)[0], "tower.jpg": pair(3)[0], "notes.txt": "x"}
    [packed] = studio.apply(run, [write_zip(tmp_path / "in.zip", inputs)], tmp_path / "in.zip").result()

    assert packed.name == "in-2.zip"
    assert sorted(zipfile.ZipFile(packed).namelist()) == ["a/hall_output.png", "b/hall_output.png", "tower_output.png"]
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        studio.apply(run, [write(tmp_path / "d", {"cut.png": b"x"})], tmp_path / "out").result()


@pytest.mark.slow
def test_comparing_shows_what_differs_and_warns_of_other_held_out_examples(done, pairs):
    studio, run = done
    finished(studio.wait(clone := studio.clone(run, {"lr": 0.001})))
    other = trained(studio, "pairs-starter", pairs, run.record().settings)

    alike, unlike = studio.compare([run, clone]), studio.compare([run, other])

    assert (alike.differences, alike.warnings, len(alike.examples)) == ({"lr": [0.03, 0.001]}, [], 2)
    assert alike.best == min(alike.summaries, key=lambda summary: summary["metrics"]["val_loss"])["run"]
    assert alike.curves[0][0] == alike.curves[1][0]
    assert {"dataset", "training set", "held-out set"} <= unlike.differences.keys()
    assert (unlike.best, unlike.examples) == (None, [])
    assert "hold out different examples" in unlike.warnings[0]


@pytest.mark.slow
def test_a_try_is_served_between_steps_and_changes_nothing(studio, pairs, quick, tmp_path):
    settings = quick | {"steps": 30, "save_every": 2, "keep_checkpoints": 20, "dropout": 0.1, "ema": 0.9}
    run = studio.start("pairs-starter", pairs, settings)
    until(run.checkpoints)

    request = {"inputs": [pairs / "0_input.png"], "options": {"prompt": "new words", "strength": 2}, "step": 2}
    [during] = studio.apply(run, out=tmp_path, **request).result()
    assert run.state().step < 30
    finished(studio.wait(run))

    assert during.read_bytes() == studio.apply(run, out=tmp_path, **request).result()[0].read_bytes()
    assert weights(run) == weights(trained(studio, "pairs-starter", pairs, settings))
