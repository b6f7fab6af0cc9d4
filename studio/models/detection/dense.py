"""How the dense detector is trained and saved. Its network is in `standalone/network.py`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from studio.files import write_json
from studio.models.detection import boxes as geometry
from studio.models.detection.detector import Detector, Result, Target
from studio.models.detection.standalone.network import MASK, STRIDE, DenseNetwork, canvas_size
from studio.models.export_checks import save_finite
from studio.models.libraries import transformers
from studio.models.pretrained import load_whole

_CELLS_AN_OBJECT, _SPREAD = 9, 0.2
_BOX_WEIGHT, _MASK_WEIGHT = 2.0, 4.0


@torch.no_grad()
def _assign(boxes: Tensor, target: Target, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """For each cell, its object and the score that it should give: high near the middle, if the box fits well."""
    middles, sizes = (target.boxes[:, :2] + target.boxes[:, 2:]) / 2, target.boxes[:, 2:] - target.boxes[:, :2]
    steps = torch.arange(-4, 5, device=boxes.device)
    places = (middles[:, None] / STRIDE).long() + torch.cartesian_prod(steps, steps)
    offsets = ((places + 0.5) * STRIDE - middles[:, None]) / sizes[:, None].clamp(min=STRIDE)
    inside = (
        (offsets.abs().amax(-1) <= 0.5) & (places.amin(-1) >= 0) & (places[..., 0] < columns) & (places[..., 1] < rows)
    )
    near, chosen = (torch.exp(-offsets.square().sum(-1).clamp(max=1) / (2 * _SPREAD**2)) * inside).topk(
        _CELLS_AN_OBJECT
    )
    cells = (places[..., 1] * columns + places[..., 0]).gather(1, chosen).clamp(0, len(boxes) - 1)
    fit = (geometry.iou(target.boxes[:, None], boxes[cells]) * (near > 0)).amax(1, keepdim=True)
    scores, cells, near = (near / near[:, :1].clamp(min=1e-12) * fit).flatten(), cells.flatten(), near.flatten()
    # A cell that two objects claim goes to the nearer.
    wins = (near == near.new_zeros(len(boxes)).scatter_reduce(0, cells, near, "amax")[cells]) & (near > 0)
    claims = cells.new_zeros(len(boxes)).scatter_reduce(
        0, cells, wins * (1 + torch.arange(len(cells), device=boxes.device)), "amax"
    )
    return (claims - 1).clamp(min=0) // _CELLS_AN_OBJECT, scores[claims - 1] * (claims > 0)


class DenseDetector(DenseNetwork, Detector):
    def __init__(self, resnet: Any, classes: Sequence[str], width: int, outlines: bool) -> None:
        super().__init__(resnet, classes, width, outlines)
        self.emphasis: Tensor
        self.register_buffer("emphasis", torch.ones(len(classes)), persistent=False)

    @classmethod
    def on_backbone(cls, folder: Path, classes: Sequence[str], width: int, outlines: bool) -> "DenseDetector":
        return cls(load_whole(transformers.ResNetModel, folder, dtype=torch.float32), classes, width, outlines)

    def save(self, folder: Path, dtype: torch.dtype, facts: dict[str, Any]) -> Callable[[], Detector]:
        save_finite(self.state_dict(), dtype, folder / "model.safetensors")
        sizes = ("embedding_size", "hidden_sizes", "depths", "layer_type", "downsample_in_bottleneck")
        backbone = {key: getattr(self.backbone.config, key) for key in sizes}
        shape = {"classes": self.classes, "backbone": backbone, "width": self.width, "outlines": self.outlines}
        write_json(folder / "config.json", facts | shape)
        return lambda: self.load(folder)

    def pretrained(self) -> nn.Module:
        return self.backbone

    def _losses(self, outputs: Sequence[Tensor], size: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        logits, boxes, _, features = outputs
        wanted, zero = torch.zeros_like(logits), logits.new_zeros(())
        parts = {"box": zero, **({"mask": zero} if self.outlines else {})}
        for index, target in enumerate(targets):
            if len(target.boxes):
                owners, scores = _assign(boxes[index], target, *features.shape[2:])
                wanted[index].scatter_(1, target.labels[owners, None], scores[:, None])
                misfit = 1 - geometry.generalised_iou(boxes[index], target.boxes[owners])
                parts["box"] = parts["box"] + _BOX_WEIGHT * (scores * misfit).sum()
            if self.outlines and len(target.outlined):
                masks = self.head.masks(features[index], target.boxes[target.outlined], size)
                error = functional.binary_cross_entropy_with_logits(masks, target.masks, reduction="sum")
                parts["mask"] = parts["mask"] + _MASK_WEIGHT * error / MASK**2
        parts["class"] = functional.binary_cross_entropy_with_logits(logits, wanted, self.emphasis, reduction="sum")
        return {"loss": sum(parts.values(), zero), **parts}

    def run(self, inputs: Sequence[Tensor], targets: Sequence[Target] | None, find: bool) -> Result:
        outputs = self.head(*(self.backbone(*inputs) if len(inputs) == 1 else inputs))
        size, found = canvas_size(outputs[2]), self.decode(*outputs) if find else []
        if targets is None:
            return Result({}, 0, found)
        return Result(self._losses(outputs, size, targets), sum(max(1, len(target.boxes)) for target in targets), found)
