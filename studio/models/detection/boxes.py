"""Arithmetic on boxes given as left, top, right and bottom. torchvision has it too, but is not required."""

import torch
from torch import Tensor

from studio.models.detection.standalone.network import suppress

__all__ = ["area", "generalised_iou", "iou", "shared_area", "suppress"]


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
