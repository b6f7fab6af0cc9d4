import csv
import json
import math
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from studio.data.objects.model import Instance
from studio.errors import InputError, StudioError
from studio.models.detection import transformers_detector
from studio.models.detection.dense import DenseDetector
from studio.models.detection.detector import Found
from studio.recipes.detect import register_detector
from studio.recipes.detect.scoring import Judged, score
from studio.recipes.detect.settings import DetectSettings
from studio.recipes.detect.views import augmented, tiles
from studio.recipes.registry import get_recipe
from studio.service import Studio
from tests.support.running import finished, open_task, result, trained, weights
from tests.support.small import quick_detect, write_trays


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_trays(tmp_path_factory.mktemp("trays"), 16)


@pytest.fixture(scope="module")
def learnt(data, small, tmp_path_factory):
    with Studio(tmp_path_factory.mktemp("home")) as studio:
        settings = quick_detect(small) | {"epochs": 40, "evals_per_epoch": 0.05, "lr": 0.01, "width": 32, "views": 8}
        yield studio, trained(studio, "detect-quick", data, settings | {"adapt": "full", "backbone_lr_scale": 0.3})


def test_it_learns_boxes_and_outlines_and_plots_each_part(learnt):
    studio, run = learnt
    summary = studio.summary(run)
    assert summary["baseline"]["map50"] < 0.05
    assert min(summary["metrics"]["map50/sound"], summary["metrics"]["mask_map50"]) > 0.4
    titles = [plot["title"] for plot in get_recipe("detect").plots(run)]
    assert titles == ["Loss: total", "Loss: box", "Loss: mask", "Loss: class", "Held-out mAP", "Time"]


def test_onnx_gives_the_same_boxes_at_another_size(learnt, data):
    studio, run = learnt
    onnx, folder = (studio.export(run, format).result() for format in ("onnx", "safetensors"))
    pixels = np.concatenate([Image.open(data / f"tray{n}.jpg") for n in (0, 1)], 1).transpose(2, 0, 1)[
        None
    ] / np.float32(255)
    with torch.no_grad():
        [found] = DenseDetector.load(folder.path)(torch.tensor(pixels))
    assert (found.scores > 0.3).sum() > 4
    for ours, theirs in zip(found, onnxruntime.InferenceSession(onnx.path).run(None, {"pixels": pixels}), strict=True):
        torch.testing.assert_close(torch.tensor(theirs)[:5], ours[:5], atol=1e-3, rtol=1e-3)


def test_a_large_photo_is_counted_in_tiles(learnt, data, tmp_path):
    studio, run = learnt
    Image.fromarray(np.tile(Image.open(data / "tray0.jpg"), (1, 9, 1))).save(tmp_path / "=wide.png")
    *_, counts, objects, coco = studio.apply(
        run, [data / "tray0.jpg", tmp_path / "=wide.png"], tmp_path / "out", {"tiling": True}
    ).result()
    one, nine = csv.DictReader(counts.open(encoding="utf-8-sig"))
    assert int(nine["total"]) == pytest.approx(9 * int(one["total"]), rel=0.25)
    assert (nine["photo"], int(one["total"]) > 2) == ("'=wide.png", True)
    annotations = json.loads(coco.read_text())["annotations"]
    assert len(annotations) == len(objects.read_text().splitlines()) - 1 == int(one["total"]) + int(nine["total"])
    assert max(annotation["bbox"][0] for annotation in annotations) > 768


def test_tiles_cover_a_photo_exactly_once():
    pieces = tiles((1500, 700), 640)
    assert sum((x1 - x0) * (y1 - y0) for _, (x0, y0, x1, y1) in pieces) == 1500 * 700
    assert all(-view.corner[0] <= own[0] < own[2] <= 640 - view.corner[0] for view, own in pieces)


@pytest.mark.parametrize("turn", range(4))
def test_augmentation_moves_the_labels_with_the_picture(turn):
    (photo := Image.new("RGB", (200, 120))).paste((255, 0, 0), (60, 30, 110, 70))
    photo.paste(0, (60, 30, 85, 50))
    instance = Instance("a", (60, 30, 110, 70), [[85, 30, 110, 30, 110, 70, 60, 70, 60, 50, 85, 50]])
    view = augmented((100, 60), DetectSettings(flips="both"), turn, turn)
    pixels, target = view.pixels(photo).int(), view.target([instance], photo.size, ["a"], True)
    rows, columns = (red := pixels[..., 0] - pixels[..., 1] > 90).nonzero().T
    assert target.boxes[0].tolist() == pytest.approx(
        [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1], abs=1
    )
    inside = red[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1][None].float()
    assert ((torch.nn.functional.adaptive_avg_pool2d(inside, 16) > 0.5) == target.masks).float().mean() > 0.9


def test_scores_have_no_cap_of_100_and_an_empty_validation_is_an_error():
    truth = [Instance("a", (10 * n, 0, 10 * n + 8, 8)) for n in range(300)]
    found = Found(torch.tensor([t.box for t in truth]).float(), torch.linspace(0.9, 0.5, 300), torch.zeros(300).long())
    whole, half = (
        score([Judged((3000, 8), truth, f)], ["a", "b"], 0.3).figures for f in (found, found.only(torch.arange(150)))
    )
    assert (whole["map"], whole["count_error"], half["count_error"]) == (1, 0, 0.5)
    assert half["map50"] == pytest.approx(0.5, abs=0.01)
    with pytest.raises(StudioError, match="nothing to score"):
        score([Judged((3000, 8), [], found)], ["a"], 0.3)


def test_cached_features_resume_exactly_and_the_plan_counts_the_head(studio, data, small):
    settings = quick_detect(small) | {"schedule": "constant", "preview_count": 0}
    unbroken, broken = (trained(studio, "detect-quick", data, settings | {"epochs": epochs}) for epochs in (2, 1))
    finished(studio.wait(studio.resume(broken, {"epochs": 2})))
    assert weights(broken) == weights(unbroken)
    assert "features of 0 views" in broken.log_tail()
    assert studio.plan("detect-quick", data, settings).trainable_parameters == sum(
        w.numel() for w in result(broken).values()
    )


@pytest.mark.parametrize(("model", "adapt"), [("detr", "lora"), ("rtdetr", "full"), ("dense", "lora")])
@pytest.mark.slow
def test_other_detectors_train_and_export_and_validation_changes_nothing(model, adapt, studio, data, small):
    settings = {"model": model if model == "dense" else small(model), "adapt": adapt, "epochs": 1, "lr": 0.001}
    run = trained(studio, "detect-quick", data, quick_detect(small) | settings)
    assert any("lora_B" in name and value.any() for name, value in result(run).items()) == (adapt == "lora")
    assert any("running_mean" in name for name in result(run)) == (model == "rtdetr")
    assert "cardinality_error" not in run.metrics.rows("train")[0]
    if model == "rtdetr":
        processor = json.loads((studio.export(run).result().path / "preprocessor_config.json").read_text())
        assert processor["size"] == {"width": 96, "height": 96}
    if model == "detr":
        assert "surest boxes" in studio.export(run, "onnx").result().checks[0]
    task = open_task(studio, run)
    before = {name: value.clone() for name, value in task.model().eval().state_dict().items()}
    with torch.no_grad():
        task.evaluate()
    torch.testing.assert_close(task.model().state_dict(), before, atol=0, rtol=0)


def test_a_weight_that_does_not_load_is_an_error(small, tmp_path):
    shutil.copytree(small("detr"), folder := tmp_path / "detr")
    stored = load_file(folder / "model.safetensors")
    save_file(
        {name: value.clone() for name, value in stored.items() if "input_projection" not in name},
        folder / "model.safetensors",
    )
    with pytest.raises(InputError, match="2 tensors would start at random"):
        transformers_detector.TransformersDetector.from_pretrained(folder, ["a"])
    assert transformers_detector._native_name("model.backbone.conv_encoder.model.layer2.3.bn2.bias").endswith(
        "encoder.stages.1.layers.3.layer.1.normalization.bias"
    )


class OneBox(torch.nn.Module):
    """In torchvision's convention. `spoil` says whether a call's loss should be NaN."""

    def __init__(self, classes, spoil=lambda module: False):
        super().__init__()
        self.norm, self.out, self.spoil = torch.nn.BatchNorm2d(3), torch.nn.Linear(3, 4), spoil

    def forward(self, images, targets=None):
        pixels = torch.stack(images) * (math.nan if targets and self.spoil(self) else 1)
        boxes = self.out(self.norm(pixels).mean((2, 3))) + torch.tensor([10, 10, 40, 40])
        if not self.training:
            return [{"boxes": box[None], "scores": torch.ones(1), "labels": torch.ones(1).long()} for box in boxes]
        assert all(target["labels"].min() > 0 and target["masks"].shape[1:] == (96, 96) for target in targets)
        return {
            "loss_place": sum((box - t["boxes"].mean(0)).abs().mean() for box, t in zip(boxes, targets, strict=True))
        }


def test_a_users_own_module_trains_and_a_bad_batch_leaves_no_trace(studio, data):
    calls = iter([False, True, False, False])
    model = register_detector("one box", lambda classes: OneBox(classes, lambda m: m.norm.training and next(calls)))
    run = trained(studio, "detect-quick", data, {"model": model, "epochs": 1, "held_out": 2})
    assert (run.state().skipped, "val_place" in studio.summary(run)["metrics"]) == (1, True)
    assert result(run)["network.norm.num_batches_tracked"] == 3
    assert result(run)["network.norm.running_mean"].isfinite().all()

    model = register_detector("spoilt", lambda classes: OneBox(classes, lambda module: True))
    assert "NaN for every held-out photo" in studio.train("detect-quick", data, {"model": model})["error"]
