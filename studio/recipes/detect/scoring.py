"""COCO's figures, and the error of the counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

from studio.data.objects import masks
from studio.data.objects.coco import as_coco
from studio.data.objects.model import IGNORED, Instance
from studio.errors import StudioError
from studio.models.detection.boxes import iou
from studio.models.detection.detector import MASK, Found
from studio.recipes.detect.views import Size

_NO_CAP = 10**6
Confidence = float | Mapping[str, float]
"""One for all classes, or each one's own."""


def by_class(confidence: Confidence, classes: Sequence[str]) -> dict[str, float]:
    return {name: confidence[name] if isinstance(confidence, Mapping) else confidence for name in classes}


def sure_of(found: Found, classes: Sequence[str], confidence: Confidence) -> Found:
    each = list(by_class(confidence, classes).values())
    return found.only(found.scores >= found.scores.new_tensor(each)[found.labels])


def instances_of(found: Found, classes: Sequence[str], least: Confidence = 0, outlines: bool = True) -> list[Instance]:
    found, instances = sure_of(found, classes, least), []
    for index, (box, score, label) in enumerate(zip(*(part.tolist() for part in found[:3]), strict=True)):
        cell = (box[2] - box[0]) / MASK, (box[3] - box[1]) / MASK
        rings = (
            masks.traced(found.masks[index].numpy(), box[0], box[1], *cell)
            if outlines and found.masks is not None
            else []
        )
        instances.append(Instance(classes[label], tuple(box), rings, score=score))
    return instances


@dataclass(frozen=True)
class Judged:
    """One photo, at the size at which the model saw it."""

    size: Size
    truth: list[Instance]
    found: Found

    def truth_by_class(self, classes: Sequence[str]) -> list[Instance]:
        """COCO's crowds each have a class, so a region that is ignored altogether becomes a crowd of every class."""
        ignored = [t for t in self.truth if t.crowd and t.label == IGNORED]
        return [t for t in self.truth if t.label in classes] + [replace(t, label=c) for t in ignored for c in classes]

    def counted(self, classes: Sequence[str], confidence: Confidence) -> Found:
        """What is found surely, but for what lies mostly in a crowd and is not a labelled object."""
        sure, truth = sure_of(self.found, classes, confidence), self.truth_by_class(classes)
        if not any(instance.crowd for instance in truth):
            return sure
        boxes, crowd = (
            sure.boxes.new_tensor([t.box for t in truth]),
            sure.scores.new_tensor([t.crowd for t in truth]) > 0,
        )
        same_class = sure.labels[:, None] == sure.labels.new_tensor([classes.index(t.label) for t in truth])
        found = sure.boxes[:, None]
        shared = (found[..., 2:].minimum(boxes[:, 2:]) - found[..., :2].maximum(boxes[:, :2])).clamp(min=0).prod(-1)
        in_crowd = (shared >= (found[..., 2:] - found[..., :2]).prod(-1) / 2) & same_class & crowd
        labelled = (iou(found, boxes) >= 0.5) & same_class & ~crowd
        return sure.only(labelled.any(1) | ~in_crowd.any(1))

    def mistakes(self, classes: Sequence[str], confidence: Confidence) -> tuple[int, int]:
        """Objects missed, and objects made up."""
        sure, truth = self.counted(classes, confidence), [t for t in self.truth if not t.crowd]
        true_boxes = sure.boxes.new_tensor([instance.box for instance in truth]).reshape(-1, 4)
        same_class = sure.labels[:, None] == sure.labels.new_tensor(
            [classes.index(instance.label) for instance in truth]
        )
        matches = (iou(sure.boxes[:, None], true_boxes) >= 0.5) & same_class
        hits = int(min(matches.any(0).sum(), matches.any(1).sum()))
        return len(truth) - hits, len(sure.boxes) - hits


def _true_mask(instance: Instance, size: Size) -> dict[str, Any]:
    left, top, right, bottom = box = masks.whole_pixels(instance.box, *size)
    inside = masks.filled(instance.outline, box, right - left, bottom - top) if instance.outline else None
    return masks.run_lengths(
        np.ones((bottom - top, right - left), bool) if inside is None else inside, left, top, *size
    )


def _found_masks(one: Judged) -> list[dict[str, Any]]:
    encoded = []
    for box, grid in zip(one.found.boxes.tolist(), () if one.found.masks is None else one.found.masks, strict=False):
        left, top, right, bottom = masks.whole_pixels(box, *one.size)
        resized = Image.fromarray(grid.numpy()).resize((right - left, bottom - top), Image.Resampling.BILINEAR)
        encoded.append(masks.run_lengths(np.asarray(resized) > 0.5, left, top, *one.size))
    return encoded


def precisions(judged: Sequence[Judged], classes: Sequence[str], kind: str) -> np.ndarray:
    """By overlap threshold, recall and class. NaN for a class that none of the photos has."""
    judged = [replace(one, truth=one.truth_by_class(classes)) for one in judged]
    truth = as_coco([("", one.size, one.truth) for one in judged], classes)
    found = as_coco([("", one.size, instances_of(one.found, classes, outlines=False)) for one in judged], classes)
    if kind == "segm":
        instances = [(instance, one.size) for one in judged for instance in one.truth]
        for annotation, (instance, size) in zip(truth["annotations"], instances, strict=True):
            # An object that has only a box neither helps nor harms.
            annotation |= {
                "segmentation": _true_mask(instance, size),
                "iscrowd": int(instance.crowd or not instance.outline),
            }
        for annotation, mask in zip(
            found["annotations"], (m for one in judged for m in _found_masks(one)), strict=True
        ):
            annotation["segmentation"] = mask
    evaluation = COCOeval_faster(COCO(truth), COCO(found), kind, print_function=lambda *_: None)
    evaluation.params.maxDets = [_NO_CAP]
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, float("inf")]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    table = np.asarray(evaluation.eval["precision"])[..., 0, 0]
    return np.where(table < 0, np.nan, table)


@dataclass(frozen=True)
class Scored:
    figures: dict[str, float]
    curves: dict[str, list[float]]
    """Each class's precision at recalls of 0, 0.01 ... 1, at an overlap of one half."""
    counts: dict[str, tuple[int, int]]
    """Each class's objects: labelled, and found."""
    photo_counts: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """The same for each photo."""
    confidence: Confidence = 0


def score(judged: Sequence[Judged], classes: Sequence[str], confidence: Confidence) -> Scored:
    true = [Counter(instance.label for instance in one.truth if not instance.crowd) for one in judged]
    if not any(true):
        raise StudioError("The held-out photos have no labelled object, so there is nothing to score. Hold out others.")
    sure = [Counter(classes[i] for i in one.counted(classes, confidence).labels.tolist()) for one in judged]
    # COCO's own cap is 100. The long tail of unsure boxes costs time, and leaving it out can only lower a figure.
    most = max(100, 3 * max(counts.total() for counts in true) // 2)
    judged = [replace(one, found=one.found.only(one.found.scores.argsort(descending=True)[:most])) for one in judged]
    boxes = precisions(judged, classes, "bbox")
    figures = {"map50": float(np.nanmean(boxes[0])), "map": float(np.nanmean(boxes))}
    if judged[0].found.masks is not None and any(t.outline and not t.crowd for one in judged for t in one.truth):
        outlines = precisions(judged, classes, "segm")
        figures |= {"mask_map50": float(np.nanmean(outlines[0])), "mask_map": float(np.nanmean(outlines))}
    errors = sum(abs(a.total() - b.total()) for a, b in zip(true, sure, strict=True))
    figures["count_error"] = errors / sum(counts.total() for counts in true)
    present = {name: boxes[..., index] for index, name in enumerate(classes) if not np.isnan(boxes[0, 0, index])}
    for name, table in present.items():
        figures |= {f"map50/{name}": float(table[0].mean()), f"map/{name}": float(table.mean())}
    counts = {name: (sum(c[name] for c in true), sum(c[name] for c in sure)) for name in classes}
    each = {name: [(a[name], b[name]) for a, b in zip(true, sure, strict=True)] for name in classes}
    figures |= {f"count_error/{n}": sum(abs(a - b) for a, b in each[n]) / counts[n][0] for n in present}
    curves = {name: table[0].round(3).tolist() for name, table in present.items()}
    return Scored(figures, curves, counts, each, confidence)
