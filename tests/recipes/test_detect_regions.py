"""Only the finished regions of a photo are trained and scored on."""

import numpy as np
import pytest
import torch
from PIL import Image

from studio.data.objects.model import Instance
from studio.data.objects.sample import tray
from studio.data.pictures.model import Picture
from studio.models.detection.detector import Found
from studio.recipes.detect import register_detector
from studio.recipes.detect.augmenting import TrainingViews
from studio.recipes.detect.photos import Photo
from studio.recipes.detect.regions import merged, outside_of
from studio.recipes.detect.scoring import Judged, score
from studio.recipes.detect.settings import DetectSettings
from studio.service import Studio
from tests.support.labelling import box
from tests.support.running import trained


def photo_of(image, instances, folder, name="photo.png"):
    image.save(path := folder / name)
    return Photo(Picture(name, path, "digest", image.size), instances, image.size)


def labelled(studio, folder, photos, regions):
    """Without regions, each photo is marked as finished."""
    folder.mkdir()
    names = [f"{number}.png" for number in range(len(photos))]
    for name, (image, _) in zip(names, photos, strict=True):
        image.save(folder / name)
    dataset = studio.datasets.create("trays", "detect", [(name, folder / name) for name in names])
    for name, (_, beans) in zip(names, photos, strict=True):
        edit = {"op": "boxes", "key": name, "add": [box("bean", *bean.box) for bean in beans]}
        studio.datasets.edit(dataset, edit | ({"regions": regions} if regions else {"finished": True}))
    return dataset


def left_of(edge, beans):
    return [bean for bean in beans if bean.box[2] <= edge]


def test_the_outside_is_all_the_rest_and_touching_regions_are_seen_together():
    regions = [(10, 10, 50, 50), (40, 30, 80, 70), (80, 30, 90, 40), (0, 90, 20, 100)]
    cover = np.zeros((100, 100), int)
    for left, top, right, bottom in regions:
        cover[top:bottom, left:right] = 1
    for left, top, right, bottom in outside_of(regions, (100, 100)):
        cover[top:bottom, int(left) : right] += 1
    assert (cover == 1).all()
    assert sorted(merged(regions)) == [(0, 90, 20, 100), (10, 10, 90, 70)]


def test_an_unlabelled_object_that_the_edge_cuts_is_neither_seen_nor_a_false_find(tmp_path):
    nuts = [Instance("nut", (10, 10, 30, 30)), Instance("nut", (58, 60, 78, 80))]
    image, cut, beyond, made_up = (
        Image.new("RGB", (160, 96), "white"),
        (63, 20, 83, 40),
        (120, 9, 140, 29),
        (9, 60, 29, 80),
    )
    image.paste("red", cut)
    photo = photo_of(image, nuts, tmp_path).finished_only_in([(0, 0, 80, 96)], 20 / 160)
    views = TrainingViews([photo], DetectSettings(total_views=8, pastes=2))
    for index in range(8):
        pixels = views.cached(index)[0].pixels(image).int()
        assert (pixels[..., 0] - pixels[..., 1]).max() < 60

    def error(*extra):
        boxes = torch.tensor([*extra, *(nut.box for nut in nuts)]).float()
        found = Found(boxes, torch.linspace(0.9, 0.8, len(boxes)), torch.zeros(len(boxes)).long())
        figures = score([Judged(image.size, photo.instances, found)], ["nut"], 0.5).figures
        return figures["count_error"], figures["map"] < 1

    assert (error(cut, beyond), error(made_up)) == ((0, False), (0.5, True))


def test_a_labelled_object_that_is_mostly_outside_counts_neither_way(tmp_path):
    nuts = [Instance("nut", (62, 10, 82, 30)), Instance("nut", (75, 60, 95, 80))]
    photo = photo_of(Image.new("RGB", (160, 96)), nuts, tmp_path).finished_only_in([(0, 0, 80, 96)], 20 / 160)
    assert photo.objects == nuts[:1]


def test_a_small_region_of_a_huge_photo_fills_its_views(tmp_path):
    image = Image.new("RGB", (2048, 1536), "white")
    whole = Photo(
        Picture("huge.png", tmp_path, "digest", image.size), [Instance("nut", (1500, 400, 1510, 410))], image.size
    )
    photo = whole.finished_only_in([(1400, 300, 1650, 490)], 10 / 2048)
    views = TrainingViews([photo], DetectSettings(total_views=4, colour_jitter=0, flips="both"))
    for index in range(4):
        [view] = views.cached(index)
        assert (view.pixels(image) == 255).float().mean() > 0.5
        assert len(view.objects(photo.instances, image.size)) == 1
    assert len(photo.tiles(640)) == 1


class MeanColour(torch.nn.Module):
    """In torchvision's convention. Every pixel that it is shown changes its loss."""

    def __init__(self, classes):
        super().__init__()
        self.out = torch.nn.Linear(3, 4)

    def forward(self, images, targets=None):
        boxes = self.out(torch.stack(images).mean((2, 3))) + torch.tensor([10, 10, 40, 40])
        if self.training:
            return {"loss_place": boxes.square().mean()}
        return [{"boxes": one[None], "scores": torch.ones(1), "labels": torch.ones(1).long()} for one in boxes]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frozen", "full", "detr", "own"])
def test_what_lies_outside_changes_no_loss_and_no_score(kind, small, tmp_path, monkeypatch):
    # Cached views are seeded by the file, and the two sets of files differ.
    monkeypatch.setattr("studio.recipes.detect.augmenting.derive_seed", lambda _, turn: turn)
    settings = {"backbone": small("resnet"), "steps": 3, "total_views": 4, "width": 16, "held_out": 1, "resolution": 96}
    if kind in ("frozen", "full"):
        settings["adapt"] = kind
    else:
        settings["model"] = small(kind) if kind == "detr" else register_detector("mean colour", MeanColour)

    def figures(name, changed):
        photos = [(image, left_of(104, beans)) for image, beans in (tray(n, 160, (20, 25)) for n in range(3))]
        for image, _ in photos:
            image.paste("magenta", changed)
        with Studio(tmp_path / name) as studio:
            data = labelled(studio, tmp_path / f"{name}-photos", photos, [[0, 0, 100, 160]])
            run = trained(studio, "detect-few", data, settings | {"preview_count": 0})
            return [row["loss"] for row in run.metrics.rows("train")], run.metrics.evaluations()

    plain = figures("plain", (159, 0, 160, 1))
    assert figures("outside", (100, 0, 160, 160)) == plain
    assert figures("inside", (0, 0, 20, 20)) != plain


@pytest.mark.slow
def test_half_labelled_trays_count_well_with_a_region_and_badly_without(small, tmp_path):
    photos = [(image, left_of(112, beans)) for image, beans in (tray(n, 224, (30, 36)) for n in range(4))]
    image, beans = tray(0, 224, (30, 36))
    image.save(new := tmp_path / "tray.png")
    settings = {"backbone": small("resnet"), "adapt": "full", "backbone_lr_scale": 0.3, "lr": 0.01, "width": 32}
    settings |= {"steps": 200, "view_size": 96, "pastes": 0, "backgrounds": 0, "confidence": 0.5, "preview_count": 0}

    def error(name, regions):
        with Studio(tmp_path / name) as studio:
            run = trained(
                studio, "detect-few", labelled(studio, tmp_path / f"{name}-photos", photos, regions), settings
            )
            *_, objects, _ = studio.apply(run, [new], tmp_path / f"{name}-out").result()
        return abs((len(objects.read_text().splitlines()) - 1) / len(beans) - 1)

    with_region, without = error("region", [[0, 0, 112, 224]]), error("whole", None)
    assert with_region < 0.15 < 0.3 < without
