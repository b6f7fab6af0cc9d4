"""From a photo to its objects, whatever runs the network.

This file needs only numpy and Pillow, and is copied into each export.
"""

import numpy as np
from numpy.typing import NDArray

OVERLAP = 0.5
"""Two boxes that share more than this of their union are one object."""


def surest_apart(boxes: NDArray[np.float32], scores: NDArray[np.float32], overlap: float, most: int) -> list[int]:
    """Greedy non-maximum suppression. Returns the positions kept, surest first."""
    order = np.argsort(-scores, kind="stable")
    left, top, right, bottom = boxes[order].T.copy()
    areas, alive, kept = (right - left) * (bottom - top), np.ones(len(order), bool), []
    for at in range(len(order)):
        if not alive[at]:
            continue
        kept.append(int(order[at]))
        if len(kept) == most:
            break
        across = np.minimum(right[at], right[at:]) - np.maximum(left[at], left[at:])
        down = np.minimum(bottom[at], bottom[at:]) - np.maximum(top[at], top[at:])
        shared = np.maximum(across, 0) * np.maximum(down, 0)
        alive[at:] &= shared <= overlap * (areas[at] + areas[at:] - shared)
    return kept
