"""Arithmetic on boxes given as left, top, right and bottom. torchvision has it too, but is not required."""

import numpy as np
import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]).clamp(min=0) * (boxes[..., 3] - boxes[..., 1]).clamp(min=0)


def shared_area(a: Tensor, b: Tensor) -> Tensor:
    across = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    down = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return across.clamp(min=0) * down.clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Broadcasts, like the rest."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=1e-6)


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    shared = shared_area(a, b)
    union = (area(a) + area(b) - shared).clamp(min=1e-6)
    hull = area(torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], -1))
    return shared / union - 1 + union / hull.clamp(min=1e-6)


def suppress(boxes: Tensor, scores: Tensor, overlap: float, most: int) -> Tensor:
    """Greedy non-maximum suppression. Returns the positions kept, surest first."""
    order = scores.argsort(descending=True, stable=True).cpu().numpy()
    left, top, right, bottom = boxes.detach().float().cpu().numpy()[order].T.copy()
    areas, alive, kept = (right - left) * (bottom - top), np.ones(len(order), bool), []
    for at in range(len(order)):
        if not alive[at]:
            continue
        kept.append(order[at])
        if len(kept) == most:
            break
        across = np.minimum(right[at], right[at:]) - np.maximum(left[at], left[at:])
        down = np.minimum(bottom[at], bottom[at:]) - np.maximum(top[at], top[at:])
        shared = np.maximum(across, 0) * np.maximum(down, 0)
        alive[at:] &= shared <= overlap * (areas[at] + areas[at:] - shared)
    return torch.tensor(kept, dtype=torch.long, device=boxes.device)
