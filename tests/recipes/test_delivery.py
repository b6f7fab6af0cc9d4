"""What a run on pairs hands to its user: previews, scores, a verdict, full-size pictures and exports that run."""

import json
import time
from pathlib import Path

import pytest
from PIL import Image, ImageFilter, ImageOps

from studio import terminal
from studio.models.diffusion.family import Family
from studio.progress import Progress
from studio.recipes.diffusion import scores
from studio.recipes.pairs.full_size import Painter, best_finish, score_finishes
from studio.runs.previews import previewed_examples
from tests.support.pictures import distance, inspect, pair, warm, write
from tests.support.running import command, finished, run_example, trained


def as_pairs(folder, pictures):
    files = {
        f"{n}_{side}.png": one
        for n, both in enumerate(pictures)
        for side, one in zip(("input", "target"), both, strict=True)
    }
    return write(folder, files)


def sharpened(image):
    return image.filter(ImageFilter.UnsharpMask(1.5, 400, 0))


@pytest.mark.parametrize(
    ("edit", "finish"),
    [(warm, "detail"), (sharpened, "tiles"), (lambda image: Image.new("RGB", image.size), "stretch")],
)
def test_auto_takes_the_finish_that_suits_the_edit(edit, finish, tmp_path):
    photos = [pair(index, 256)[1].filter(ImageFilter.GaussianBlur(1)) for index in range(3)]
    items = inspect(as_pairs(tmp_path, [(photo, edit(photo)) for photo in photos])).usable
    assert best_finish(score_finishes(items, lambda _: Painter(edit, lambda image: image, 64), Progress())) == finish


@pytest.mark.slow
def test_apply_says_how_each_picture_was_made(studio, quick, tmp_path, monkeypatch):
    photos = [pair(index, 192)[1] for index in range(5)]
    run = trained(studio, "pairs-starter", as_pairs(tmp_path / "data", [(p, warm(p)) for p in photos]), quick)
    monkeypatch.setattr(Family, "generate", lambda self, requests, *_: [warm(one.input) for one in requests])
    monkeypatch.setattr(Family, "round_trip", lambda self, image: image)
    large = pair(9, 256)[1].resize((400, 300))
    inputs = write(tmp_path / "new", {"large.png": large, "small.png": large.resize((32, 32))})

    first, second = command("apply", run.name, inputs, "--out", tmp_path / "out")[1]["results"]
    assert (first["size"], first["drawn_size"], first["finish"]) == ([400, 300], [64, 48], "detail")
    assert first["finish_scores"]["detail"] > first["finish_scores"]["stretch"]
    assert distance(Image.open(first["output"]), warm(large)) < 1
    assert second["note"] == "Drawn at 64 x 64, then reduced to 32 x 32."

    zipped = command("apply", run.name, inputs, "--out", tmp_path / "out.zip", "--set", "finish=stretch")[1]["results"]
    assert zipped[0]["output"] == "large_output.png"
    assert zipped[0]["note"] == "Drawn at 64 x 48, then stretched to 400 x 300, which adds no detail."


def test_structure_sees_edges_and_not_colours():
    (sketch, render), other = pair(0), pair(1)[1]
    recoloured = ImageOps.invert(render)
    assert scores.psnr(recoloured, render) < 10
    assert scores.structure(recoloured, render) > 0.99
    assert scores.structure(sketch, render) > 0.3 > 0.1 > scores.structure(other, render)
    assert scores.sharpness(render.filter(ImageFilter.GaussianBlur(3)), render) < 0.8


@pytest.mark.parametrize(("turn", "shared"), [(0, True), (90, False)])
def test_pairs_that_share_no_edges_are_told_apart(turn, shared, tmp_path):
    items = inspect(as_pairs(tmp_path, [(pair(n)[0], pair(n)[1].rotate(turn)) for n in range(8)])).usable
    assert (scores.Baselines.of(items).shared_edges > 0.12) == shared


@pytest.mark.slow
def test_the_baselines_are_those_of_the_previewed_pairs_and_an_older_run_gets_them_too(studio, pairs, quick):
    run = trained(studio, "pairs-starter", pairs, quick | {"base": "starter", "lr": 0.002, "steps": 8})
    summary, kept = studio.summary(run), run.previews / "examples"
    unchanged = [scores.psnr(*(Image.open(kept / f"{n}_{role}.png") for role in ("input", "target"))) for n in (0, 1)]
    assert summary["metrics"]["psnr_input"] == pytest.approx(sum(unchanged) / 2)
    assert (summary["verdict"]["good"], summary["recommended"]) == (False, None)
    assert "No checkpoint is recommended" in terminal.summary_text(summary)[1]

    released = ("kind", "step", "val_loss", "val_loss_wrong_input", "psnr", "ssim", "psnr_wrong_input")
    rows = [{key: row[key] for key in released} for row in run.metrics.rows("eval")]
    run.metrics.path.write_text(stored := "".join(json.dumps(row) + "\n" for row in rows))
    _, older = command("stop", run.name)
    assert older["verdict"]["title"] == summary["verdict"]["title"]
    for name in ("structure", "psnr_mean", "psnr_input", "sharpness"):
        assert older["metrics"][name] == pytest.approx(summary["metrics"][name])
    assert run.metrics.path.read_text() == stored


@pytest.mark.slow
def test_a_ruined_run_recommends_nothing_and_names_the_learning_rate(studio, pairs, quick):
    summary = studio.train("pairs-starter", pairs, quick | {"base": "starter", "lr": 0.5, "steps": 6})
    assert (summary["checkpoint"], summary["recommended"]) == (None, None)
    assert "Lower the learning rate" in summary["verdict"]["message"]


@pytest.mark.parametrize("preset", ["pairs-starter", "images-starter"])
@pytest.mark.slow
def test_slow_previews_draw_fewer_examples_but_at_least_five_times(preset, studio, pairs, quick, monkeypatch):
    def slow(self, requests, *_):
        time.sleep(0.05 * len(requests))
        return [Image.new("RGB", request.size) for request in requests]

    monkeypatch.setattr(Family, "generate", slow)
    settings = quick | {"steps": 20, "held_out": 3, "preview_count": 3, "preview_share": 0.001}
    settings |= {"preview_prompts": ""} if preset == "images-starter" else {}
    summary = finished(studio.train(preset, pairs, settings))
    run = studio.run(summary["run"])
    counts = {step: len(previewed_examples(run, step)) for step in run.preview_folders()}
    assert counts == {0: 3, 5: 1, 10: 1, 15: 1, 20: 3} | {summary["checkpoint"]: 3}


@pytest.mark.slow
def test_an_example_names_the_local_base_that_it_lacks(studio, pairs, quick):
    folder = Path(finished(studio.train("pairs-starter", pairs, quick))["exports"]["lora"]).parent
    assert "First put your own tiny-sdxl in this folder" in (folder / "README.md").read_text("utf-8")
    with pytest.raises(SystemExit, match="Put your model tiny-sdxl beside"):
        run_example(folder)
