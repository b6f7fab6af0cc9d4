"""The training labels that the trained model most disagrees with. Many are slips of whoever labelled them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from studio.data.objects.labelling import SAME_OBJECT
from studio.data.objects.model import Box, Instance, overlaps
from studio.runs.disputes import NEAR, Disputed

_LEAST_LEARNT = 0.5
_FEWEST, _EVEN = 5, 0.8  # a class has one size if it has so many labels, and this share within twice the usual
_ODD, _ODD_STRENGTH = 3, 1.5


class Compared(NamedTuple):
    """One photo, in its own pixels."""

    picture: str
    labels: Sequence[Instance]
    found: Sequence[Instance]
    """Unsure ones too."""
    side: float = 1
    """Its longest."""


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


def _length(label: Instance) -> float:
    return max(label.box[2] - label.box[0], label.box[3] - label.box[1])


def _odd_sizes(photos: Sequence[Compared]) -> Iterator[Disputed]:
    """A model learns a lone wrong class by heart, and so agrees with it. Its size can still give it away."""
    labels = [(photo, one, _length(one) / photo.side) for photo in photos for one in photo.labels if not one.crowd]
    lengths: dict[str, list[float]] = {}
    for _, label, length in labels:
        lengths.setdefault(label.label, []).append(length)
    usual = {name: median(each) for name, each in lengths.items()}

    def fits(length: float, name: str, times: float) -> bool:
        return 1 / times < length / usual[name] < times

    even = {
        name
        for name, each in lengths.items()
        if len(each) >= _FEWEST and sum(fits(length, name, 2) for length in each) >= _EVEN * len(each)
    }
    for photo, label, length in labels:
        if label.label in even and not fits(length, label.label, _ODD):
            nearest = min(usual, key=lambda name: abs(math.log(length / usual[name])))
            if fits(length, nearest, 1.5):
                yield Disputed(photo.picture, "size", label.label, label.box, _ODD_STRENGTH, nearest)


def find_disputes(photos: Sequence[Compared], confidences: Mapping[str, float]) -> list[Disputed]:
    """The strongest first. A class that the model has not learnt is passed over, as it would fill the list."""
    beliefs: dict[str, list[float]] = {}
    for photo in photos:
        for label, belief, _ in _beliefs(photo):
            beliefs.setdefault(label.label, []).append(belief)
    agreed = {name: [belief for belief in each if belief >= confidences[name]] for name, each in beliefs.items()}
    usual = {name: median(each) for name, each in agreed.items() if len(each) >= _LEAST_LEARNT * len(beliefs[name])}
    found = [dispute for photo in photos for dispute in _in_photo(photo, confidences, usual)]
    renamed = {(one.picture, one.box) for one in found if one.kind == "class"}
    odd = {(one.picture, one.box): one for one in _odd_sizes(photos) if (one.picture, one.box) not in renamed}
    found = [*odd.values(), *(one for one in found if (one.picture, one.box) not in odd)]
    return sorted(found, key=lambda dispute: -dispute.strength)
