"""The training labels that the trained model most disagrees with. Many are slips of whoever labelled them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import torch

from studio.data.objects.model import Box, Instance
from studio.models.detection.boxes import iou
from studio.runs.disputes import Disputed

_SAME, _NEAR = 0.5, 0.2  # overlaps: of one object's two boxes, and of boxes that have to do with each other
_LEAST_LEARNT = 0.5


class Compared(NamedTuple):
    """One photo, in its own pixels."""

    picture: str
    labels: Sequence[Instance]
    found: Sequence[Instance]
    """Unsure ones too."""
    regions: Sequence[Box] = ()
    """If only these are finished."""


def _overlaps(ones: Sequence[Instance], others: Sequence[Instance]) -> list[list[float]]:
    a, b = (torch.tensor([one.box for one in each], dtype=torch.float32).reshape(-1, 4) for each in (ones, others))
    return iou(a[:, None], b).tolist()


def _centred_in(box: Box, regions: Sequence[Box]) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in regions)


def _beliefs(photo: Compared) -> Iterator[tuple[Instance, float, list[tuple[Instance, float]]]]:
    """Each label, how sure the model is of just that, and all that it finds near it with the overlap."""
    labels = [label for label in photo.labels if not label.crowd]
    for label, overlaps in zip(labels, _overlaps(labels, photo.found), strict=True):
        near = [(one, overlap) for one, overlap in zip(photo.found, overlaps, strict=True) if overlap >= _NEAR]
        agreeing = (one.score for one, overlap in near if overlap >= _SAME and one.label == label.label)
        yield label, max(agreeing, default=0), near


def _in_photo(photo: Compared, least: Mapping[str, float], usual: Mapping[str, float]) -> Iterator[Disputed]:
    for label, belief, near in _beliefs(photo):
        if label.label not in usual or belief >= least[label.label]:
            continue
        doubt = 1 - belief / usual[label.label]
        sure = [(one, overlap) for one, overlap in near if one.score >= least[one.label]]
        if rival := next((one for one, overlap in sure if overlap >= _SAME), None):
            # It counts for more than either half of it would: a label that is not seen, and a find that has none.
            strength = doubt + rival.score / usual.get(rival.label, 1)
            yield Disputed(photo.picture, "class", label.label, label.box, strength, rival.label)
        else:
            yield Disputed(photo.picture, "unseen", label.label, label.box, doubt)
    sure_ones = [one for one in photo.found if one.label in usual and one.score >= least[one.label]]
    ignored = [label.box for label in photo.labels if label.crowd]
    for one, overlaps in zip(sure_ones, _overlaps(sure_ones, photo.labels), strict=True):
        counts = not _centred_in(one.box, ignored) and (not photo.regions or _centred_in(one.box, photo.regions))
        if counts and max(overlaps, default=0) < _NEAR:
            yield Disputed(photo.picture, "unlabelled", one.label, one.box, one.score / usual[one.label])


def find_disputes(photos: Sequence[Compared], confidences: Mapping[str, float]) -> list[Disputed]:
    """The strongest first. A class that the model has not learnt is passed over, as it would fill the list."""
    beliefs: dict[str, list[float]] = {}
    for photo in photos:
        for label, belief, _ in _beliefs(photo):
            beliefs.setdefault(label.label, []).append(belief)
    agreed = {name: [belief for belief in each if belief >= confidences[name]] for name, each in beliefs.items()}
    usual = {name: median(each) for name, each in agreed.items() if len(each) >= _LEAST_LEARNT * len(beliefs[name])}
    found = [dispute for photo in photos for dispute in _in_photo(photo, confidences, usual)]
    return sorted(found, key=lambda dispute: -dispute.strength)
