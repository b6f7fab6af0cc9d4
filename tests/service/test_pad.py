"""The sketch pad takes its shape and colours from a run's inputs."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from studio.data.snapshot import Snapshot, write_snapshot
from studio.progress import Progress
from studio.runs.folder import Run, RunRecord
from studio.service.pad import Pad, pad_for
from tests.support.pictures import inspect, pair, write

LABELS = ["#0000ff", "#ff5500", "#aaff55", "#0055ff"]


def pad_of(image, folder, suffix=".png"):
    data = write(folder / "data", {f"0_input{suffix}": image, "0_target.png": pair(0)[1].resize(image.size)})
    run = Run(folder / "run")
    write_snapshot(Snapshot(inspect(data).items, []), run.data, folder / "originals", Progress())
    run.write_record(RunRecord(recipe="pairs", preset="", dataset="", created=0, examples=1, settings={}))
    return pad_for(run)


def label_map():
    image = Image.new("RGB", (300, 200), LABELS[0])
    for colour, box in zip(LABELS[1:], [(10, 10, 131, 151), (150, 21, 251, 101), (171, 131, 221, 171)], strict=True):
        image.paste(colour, box)
    return image


def levels(colours):
    return np.array([[*bytes.fromhex(colour[1:])] for colour in colours])


def test_a_label_map_gives_its_colours_by_share_with_the_background_last(tmp_path):
    assert pad_of(label_map(), tmp_path) == Pad((512, 341), LABELS[0], [*LABELS[1:], LABELS[0]], True)


def test_resampled_edges_and_jpeg_add_no_colours(tmp_path):
    pad = pad_of(label_map().resize((222, 148), Image.Resampling.LANCZOS), tmp_path, ".jpg")
    assert pad.is_label_map
    assert np.abs(levels(pad.colours) - levels([*LABELS[1:], LABELS[0]])).max() <= 2


@pytest.mark.parametrize(("paper", "ink"), [("#f0e8d8", "#203080"), ("#000000", "#ffffff")])
def test_a_line_drawing_gives_its_paper_and_ink(paper, ink, tmp_path):
    image = Image.new("RGB", (400, 600), paper)
    ImageDraw.Draw(image).rectangle((60, 80, 330, 500), outline=ink, width=6)
    pad = pad_of(image.reduce(2), tmp_path)
    assert pad == Pad((341, 512), paper, [ink, paper], False)


def test_smooth_greys_are_no_label_map(tmp_path):
    pad = pad_of(Image.linear_gradient("L"), tmp_path)
    assert (pad.is_label_map, pad.background, len(pad.colours)) == (False, "#ffffff", 8)


def test_a_run_that_has_lost_its_data_gets_black_on_white(tmp_path):
    (run := Run(tmp_path)).write_record(
        RunRecord(recipe="pairs", preset="", dataset="", created=0, examples=1, settings={})
    )
    assert pad_for(run) == Pad((512, 512), "#ffffff", ["#000000"], False)
