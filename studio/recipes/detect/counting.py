"""How sure the model must be of an object of each class for it to be counted."""

from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np

from studio.recipes.detect.scoring import Judged
from studio.recipes.detect.settings import USUAL_CONFIDENCE

_CANDIDATES = np.arange(5, 96) / 100
_FIGURE = "confidence/{}"


def _least_wrong(scores: Sequence[np.ndarray], true: Sequence[int]) -> float:
    """The middle one of those that count equally well, which leaves the most room on either side."""
    found = np.array([(each[:, None] >= _CANDIDATES).sum(0) for each in scores])
    errors = np.abs(found - np.array(true)[:, None]).sum(0)
    best = _CANDIDATES[errors == errors.min()]
    return float(best[len(best) // 2])


def choose_confidences(judged: Sequence[Judged], classes: Sequence[str]) -> dict[str, float]:
    """For each class, the one with the least sum of miscounts over these photos."""
    found, chosen = [one.counted(classes, 0) for one in judged], {}
    for index, name in enumerate(classes):
        true = [sum(t.label == name and not t.crowd for t in one.truth) for one in judged]
        if any(true):
            chosen[name] = _least_wrong([one.scores[one.labels == index].numpy() for one in found], true)
    # Photos without a class are best counted by never finding it, which would hide it in all others too.
    otherwise = round(median(chosen.values()), 2) if chosen else USUAL_CONFIDENCE
    return {name: chosen.get(name, otherwise) for name in classes}


def as_figures(confidences: Mapping[str, float]) -> dict[str, float]:
    return {_FIGURE.format(name): value for name, value in confidences.items()}


def from_figures(figures: Mapping[str, float], classes: Sequence[str]) -> dict[str, float] | None:
    keys = {name: _FIGURE.format(name) for name in classes}
    return {name: figures[key] for name, key in keys.items()} if figures.keys() >= {*keys.values()} else None
