"""What becomes of ignored regions and odd class names once a detector trains."""

import ast
import csv

import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image

from studio.data.objects.model import IGNORED, Instance
from studio.models.detection.detector import Found
from studio.recipes.detect.scoring import Judged, score
from studio.recipes.detect.views import View
from studio.service import Studio
from tests.support.labelled import NUT, export, put
from tests.support.running import trained
from tests.support.small import quick_detect

TRUTH = [Instance("nut", (10, 10, 30, 30)), Instance(IGNORED, (0, 0, 60, 60), crowd=True)]


@pytest.mark.parametrize(("extra", "wrong"), [((40, 40, 55, 55), 0), ((70, 70, 90, 90), 1)])
def test_what_is_found_in_an_ignored_region_counts_neither_way(extra, wrong):
    found = Found(torch.tensor([extra, (10, 10, 30, 30.0)]), torch.tensor([0.9, 0.8]), torch.tensor([1, 1]))
    judged, classes = Judged((100, 100), TRUTH, found), ["bolt", "nut"]
    figures = score([judged], classes, 0.5).figures
    assert (figures["map"], figures["count_error"]) == pytest.approx((1 - wrong / 2, wrong))
    assert judged.mistakes(classes, 0.5) == (0, wrong)


def test_training_sees_nothing_of_an_ignored_region_but_the_objects_in_it():
    view = View((50, 50), (64, 64)).without_ignored(TRUTH, (100, 100))
    pixels = view.pixels(Image.new("RGB", (100, 100), "white"))
    assert [pixels[at, at].tolist() for at in (10, 25, 40)] == [[255] * 3, pixels[60, 60].tolist(), [255] * 3]


@pytest.mark.slow
def test_the_name_of_a_class_stays_text(small, tmp_path):
    names = ["a|b", "two\n# lines", "<script>alert(1)</script>", "```", "=1+1"]
    boxes = [(name, 5 + 18 * n, 20, 20 + 18 * n, 40) for n, name in enumerate(names)] + [(IGNORED, *NUT[1:])]
    data = put(tmp_path / "data", export("coco", {f"{n}.png": boxes for n in range(6)}))
    with Studio() as studio:
        run = trained(studio, "detect-quick", data, quick_detect(small))
        folder = studio.export(run, "safetensors").result().folder
        *_, counts, _, _ = studio.apply(run, [data / "images/0.png"], tmp_path / "out").result()
    page = MarkdownIt("commonmark").enable("table").render((folder / "README.md").read_text("utf-8"))
    assert ("<script" in page, page.count("<h1>")) == (False, 1)
    assert all(f"<td>map/{name}</td>" in page for name in ("a|b", "two # lines", "```"))
    assert all(f"<td>{name}</td>" in page for name in ("a|b", "two # lines", "```"))
    line = (folder / "example.py").read_text("utf-8").partition("\nCONFIDENCES = ")[2].partition("\n")[0]
    assert list(ast.literal_eval(line)) == sorted(names)
    with counts.open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.reader(file))[1:-1] == [f"'{name}" if name[0] == "=" else name for name in sorted(names)]
