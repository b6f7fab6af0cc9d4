"""The training labels that the trained model most disagrees with. Many are slips of whoever labelled them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from studio.data.objects.labelling import SAME_OBJECT
from studio.data.objects.model import Box, Instance, overlaps
from studio.runs.disputes import NEAR, Disputed

_LEAST_LEARNT = 0.5


class Compared(NamedTuple):
    """One photo, in its own pixels."""

    picture: str
    labels: Sequence[Instance]
    found: Sequence[Instance]
    """Unsure ones too."""


def _overlaps(ones: Sequence[Instance], others: Sequence[Instance]) -> np.ndarray:
    return overlaps([one.box for one in ones], [other.box for other in others])


def _centred_in(box: Box, regions: Sequence[Box]) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in regions)


def _beliefs(photo: Compared) -> Iterator[tuple[Instance, float, list[tuple[Instance, float]]]]:
    """Each label, how sure the model is of just that, and all that it finds near it with the overlap."""
    labels = [label for label in photo.labels if not label.crowd]
    for label, row in zip(labels, _overlaps(labels, photo.found), strict=True):
        near = [(photo.found[index], row[index]) for index in np.flatnonzero(row >= NEAR).tolist()]
        agreeing = (one.score for one, overlap in near if overlap >= SAME_OBJECT and one.label == label.label)
        yield label, max(agreeing, default=0), near


def _in_photo(photo: Compared, least: Mapping[str, float], usual: Mapping[str, float]) -> Iterator[Disputed]:
    for label, belief, near in _beliefs(photo):
        if label.label not in usual or belief >= least[label.label]:
            continue
        doubt = 1 - belief / usual[label.label]
        sure = [(one, overlap) for one, overlap in near if one.score >= least[one.label]]
        if rival := next((one for one, overlap in sure if overlap >= SAME_OBJECT), None):
            # It counts for more than either half of it would: a label that is not seen, and a find that has none.
            strength = doubt + rival.score / usual.get(rival.label, 1)
            yield Disputed(photo.picture, "class", label.label, label.box, strength, rival.label)
        else:
            yield Disputed(photo.picture, "unseen", label.label, label.box, doubt)
    sure_ones = [one for one in photo.found if one.label in usual and one.score >= least[one.label]]
    ignored = [label.box for label in photo.labels if label.crowd]
    for one, row in zip(sure_ones, _overlaps(sure_ones, photo.labels), strict=True):
        if not _centred_in(one.box, ignored) and row.max(initial=0) < NEAR:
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
