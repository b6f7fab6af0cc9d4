"""Labels written as COCO or YOLO, and read back."""

import io
import json
import tempfile
import zipfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from studio.data.local import open_path
from studio.data.objects.export import write_labels
from studio.data.objects.inspect import inspect_objects
from studio.data.objects.model import Instance
from studio.progress import Progress
from studio.service import Studio
from tests.support.labelled import NUT, photo
from tests.support.labelling import Labeller, box


def downloaded(data, format):
    write_labels(data.afresh(), path := data.folder.parent / "labels.zip", format, Progress())
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_yolo_keeps_unfinished_photos_out_of_its_splits_and_loses_no_box(studio, tmp_path):
    data = Labeller(studio, tmp_path / "files", 4)
    data.edit("1.png", add=[box("no", *NUT[1:])], finished=True)
    data.edit("2.png", finished=True)
    data.edit("3.png", add=[box("a: #b", 1, 2, 4, 8)], regions=[[0, 0, 9, 9]])
    data.datasets.set_proposals(data.dataset, "run", {"4.png": ([Instance("no", NUT[1:])], 0.5)})
    data.datasets.edit(data.dataset, {"op": "train", "keys": ["1.png", "2.png"]})
    files = downloaded(data, "yolo")
    assert sorted(files) == [
        *("README.txt", "data.yaml", "train/images/1.png", "train/images/2.png", "train/labels/1.txt"),
        *("train/labels/2.txt", "unfinished/3.png", "unfinished/4.png", "unfinished/boxes.json"),
    ]
    assert files["train/images/1.png"] == (data.folder / "1.png").read_bytes()
    assert list(map(float, files["train/labels/1.txt"].split())) == [0, 0.4, 0.375, 0.4, 0.25]
    assert files["train/labels/2.txt"] == b""
    names = {0: "no", 1: "a: #b"}
    assert yaml.safe_load(files["data.yaml"]) == {"train": "train/images", "val": "train/images", "names": names}
    assert [one["bbox"] for one in json.loads(files["unfinished/boxes.json"])["annotations"]] == [[1, 2, 3, 6]]


def test_yolo_never_mixes_boxes_with_polygons_and_a_polygon_gives_its_box(studio, tmp_path):
    data = Labeller(studio, tmp_path / "files", 1)
    add = [box("a", 0, 0, 50, 40), box("a", 50, 40, 100, 80, outline=[[60, 50, 90, 50, 75, 70]])]
    data.edit("1.png", add=[*add, box("a", 1, 1, 9, 9, crowd=True)], finished=True)
    lines = downloaded(data, "yolo")["train/labels/1.txt"].splitlines()
    assert [list(map(float, line.split()[1:])) for line in lines] == [
        [0, 0, 0.5, 0, 0.5, 0.5, 0, 0.5],
        [0.5, 0.5, 1, 0.5, 0.75, 1],
    ]


def test_a_turned_photo_is_written_upright(studio, tmp_path):
    data = Labeller(studio, tmp_path / "files", 1)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo(1).save(tmp_path / "turned.jpg", exif=exif)
    data.datasets.add(data.dataset, [("turned.jpg", tmp_path / "turned.jpg")])
    data.edit("turned.jpg", add=[box("nut", 0, 85, 10, 100)], finished=True)
    files = downloaded(data, "coco")
    image, content = (
        Image.open(io.BytesIO(files["train/turned.jpg"])),
        json.loads(files["train/_annotations.coco.json"]),
    )
    assert (image.size, dict(image.getexif())) == ((80, 100), {})
    assert content["images"] == [{"id": 1, "file_name": "turned.jpg", "width": 80, "height": 100}]
    assert content["annotations"][0]["bbox"] == [0, 85, 10, 15]


@st.composite
def _boxes(draw):
    x, y, w, h = (draw(st.integers(low, high)) / 100 for low, high in ((0, 6000), (0, 4000), (50, 4000), (50, 4000)))
    rings = [[x, y, x + w, y, x, y + h], [x + 0.1, y + 0.1, x + 0.3, y + 0.1, x + 0.1, y + 0.3]]
    label = draw(st.sampled_from(["nut", "no", "007", "null", "a: #b", "../écrou", "豆 🫘", "*'\"", "~"]))
    outline = draw(st.sampled_from([[], [], rings[:1], rings[1:], rings]))
    return box(label, x, y, x + w, y + h, outline=outline, crowd=draw(st.sampled_from([False, False, True])))


_NAMES = ["a/1.png", "b/1.png", "classes.png", "train.png", "readme.png", "É t.png", "x/é t.png", "test.png"]
_STATES = st.sampled_from([{"finished": True}, {"finished": True}, {}, {"regions": [[0, 0, 50.5, 40]]}])
_PHOTOS = st.dictionaries(st.sampled_from(_NAMES), st.tuples(st.lists(_boxes(), max_size=3), _STATES), min_size=1)


def _labels(report):
    def exactly(one):
        rings = [[round(value, 2) for value in ring] for ring in one.outline]
        return one.label, [round(value, 2) for value in one.box], rings, one.crowd

    return {p.picture.digest: (sorted(map(exactly, p.instances)), p.finished, p.regions) for p in report.entries}


def _read_back(photos):
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        data = Labeller(studio, Path(scratch) / "files", dict.fromkeys(photos))
        for name, (add, state) in photos.items():
            data.edit(name, add=add, **state)
        report = data.afresh()
        for format in ("coco", "yolo"):
            write_labels(report, path := Path(scratch) / f"{format}.zip", format, Progress())
            with open_path(path, Progress()) as source:
                back = inspect_objects(source, 0, Progress())
            assert _labels(back) == _labels(report)
            assert [finding.message for finding in back.findings if finding.severity == "error"] == []
            if any(one.finished for one in report.training):
                held = [{one.picture.digest for one in each.held_out if one.finished} for each in (back, report)]
                assert held[0] == held[1]


@settings(max_examples=3)
@given(_PHOTOS)
def test_a_download_reads_back_the_same(photos):
    _read_back(photos)


@pytest.mark.slow
@settings(max_examples=40)
@given(_PHOTOS)
def test_many_downloads_read_back_the_same(photos):
    _read_back(photos)
