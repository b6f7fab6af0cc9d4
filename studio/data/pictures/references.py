"""Tells an input that lines up with its target from a reference, such as a material, which is not meant to."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from studio.data.pictures import edges
from studio.data.pictures.direction import Both, belong_together, sample
from studio.data.pictures.matching import CHANCE, SURELY_FINE, same_shape
from studio.data.pictures.measure import COLOURS, Measurer
from studio.data.pictures.model import Picture

_JUDGED, _SAME_COLOURS, _COLOURS_LEAD = 48, 0.5, 0.25
UNLIKE = "it shares no edges with the targets"


class Kind(NamedTuple):
    reference: bool
    why: str


def is_shared(pictures: Sequence[Picture]) -> bool:
    """One picture serves most of the pairs."""
    most = max(Counter(picture.identity for picture in pictures).values(), default=0)
    return most > 1 and 2 * most > len(pictures)


def _colours_agree(pairs: Both, measurer: Measurer) -> bool:
    """A map of colours has no edges to compare, but each of its colours lies where the target's does."""

    def laid_out(pictures: Sequence[Picture]) -> np.ndarray:
        colours = np.array([facts.colours.reshape(COLOURS**2, 3) for facts in measurer.facts(pictures)], np.float32)
        return edges.unit(colours - colours.mean(axis=1, keepdims=True))

    inputs, targets = (laid_out(side) for side in zip(*pairs, strict=True))
    scores = inputs @ targets.T
    own, others = scores.diagonal(), (scores.sum(axis=1) - scores.diagonal()) / max(1, len(pairs) - 1)
    return bool(np.median(own) > _SAME_COLOURS and np.median(own - others) > _COLOURS_LEAD)


def kind_of_input(pairs: Both, measurer: Measurer) -> Kind:
    """Of one of the inputs, given with its targets."""
    if 2 * sum(same_shape(*pair) for pair in pairs) <= len(pairs):
        return Kind(True, "its shape is not the target's")
    if any(input.derived for input, _ in pairs):
        return Kind(False, "it is made from the target")
    # Chosen by content, so that the answer does not depend on the names.
    few = sample(sorted(pairs, key=lambda pair: pair[1].digest), _JUDGED)
    fit = median(float(a @ b) for a, b in (edges.unit(measurer.coarse(pair)) for pair in few))
    if is_shared([input for input, _ in pairs]):
        return Kind(False, "its edges do") if fit > SURELY_FINE else Kind(True, "one picture serves many pairs")
    # A few pictures can fit their own targets better than the others' by chance alone.
    if fit > CHANCE or (len(few) >= 8 and belong_together(few, measurer)):
        return Kind(False, "its edges do")
    return Kind(False, "its colours do") if _colours_agree(few, measurer) else Kind(True, UNLIKE)
