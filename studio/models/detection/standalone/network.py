"""A dense detector: every cell of a ResNet's feature map proposes one box, so nothing caps the count.

This file needs only torch, transformers and safetensors, and is copied into each export.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from .counting import OVERLAP, surest_apart

STRIDE = 8
MASK = 16
"""Masks are this many cells across their box."""
FLOOR, MOST = 0.02, 2000
"""The least score that is reported, and the most objects in one tile."""
_DROPOUT, _SAMPLES = 0.25, 4


class Found(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    masks: Tensor | None = None

    def only(self, chosen: Tensor) -> "Found":
        masks = None if self.masks is None else self.masks[chosen]
        return Found(self.boxes[chosen], self.scores[chosen], self.labels[chosen], masks)


class Backbone(nn.Module):
    """A ResNet's first three stages. Its batch norms stay as published, so they are folded into the convolutions."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.config = resnet.config
        self.stem, self.stages = resnet.eval().embedder, resnet.encoder.stages[:3]
        for layer in list(self.modules()):
            if isinstance(getattr(layer, "normalization", None), nn.BatchNorm2d):
                folded: Any = layer
                folded.convolution = nn.utils.fuse_conv_bn_eval(folded.convolution, folded.normalization)
                folded.normalization = nn.Identity()
        self.mean: Tensor
        self.spread: Tensor
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None], persistent=False)
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225])[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stages[1](self.stages[0](self.stem((pixels - self.mean) / self.spread)))
        return fine, self.stages[2](fine)


def _block(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.GroupNorm(8, width), nn.SiLU())


class Head(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, classes: int, outlines: bool) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Sequential(nn.Dropout2d(_DROPOUT), nn.Conv2d(count, width, 1), nn.GroupNorm(8, width))
            for count in channels
        )
        self.context = nn.Sequential(nn.SiLU(), _block(width))
        self.tower = nn.ModuleList(_block(width) for _ in range(3))
        self.out = nn.Conv2d(width, classes + 4, 1)
        self.out.weight.data *= 0.1
        self.out.bias = nn.Parameter(torch.tensor([-4.5] * classes + [0.7] * 4))  # few objects, of about 32 px
        self.outliner = (
            nn.Sequential(nn.Linear(width * _SAMPLES**2, 256), nn.SiLU(), nn.Linear(256, MASK**2)) if outlines else None
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each cell's class logits, box and centre; and the features, for masks."""
        features = self.fine(fine) + functional.interpolate(self.context(self.coarse(coarse)), scale_factor=2.0)
        for block in self.tower:
            features = features + block(features)
        cells = self.out(features).float().flatten(2).transpose(1, 2)
        rows, columns = (torch.arange(count, device=cells.device) for count in features.shape[2:])
        centres = (torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1).flatten(0, 1) + 0.5) * STRIDE
        reach = cells[..., -4:].clamp(max=6).exp() * STRIDE
        return cells[..., :-4], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1), centres, features

    def masks(self, features: Tensor, boxes: Tensor, size: Tensor) -> Tensor:
        """Logits, from a few points of one picture's features across each box."""
        steps = (torch.arange(_SAMPLES, device=boxes.device) + 0.5) / _SAMPLES
        shares = torch.stack(torch.meshgrid(steps, steps, indexing="ij")[::-1], -1).flatten(0, 1)
        points = boxes[:, None, :2] + shares * (boxes[:, None, 2:] - boxes[:, None, :2])
        sampled = functional.grid_sample(features[None].float(), (2 * points / size - 1)[None], align_corners=False)
        assert self.outliner
        logits: Tensor = self.outliner(sampled[0].permute(1, 2, 0).flatten(1))
        return logits.float().reshape(-1, MASK, MASK)


def canvas_size(centres: Tensor) -> Tensor:
    """Width and height, as a tensor so that an ONNX file takes any size."""
    return centres[-1] + STRIDE / 2


def suppress(boxes: Tensor, scores: Tensor, overlap: float, most: int) -> Tensor:
    """Greedy non-maximum suppression. Returns the positions kept, surest first."""
    kept = surest_apart(boxes.detach().float().cpu().numpy(), scores.detach().float().cpu().numpy(), overlap, most)
    return torch.tensor(kept, dtype=torch.long, device=boxes.device)


class _Suppress(torch.autograd.Function):
    """So that an ONNX file does it too."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        likely = (scores[0, 0] > FLOOR).nonzero()[:, 0]
        kept = likely[suppress(boxes[0, likely], scores[0, 0, likely], OVERLAP, MOST)]
        return torch.stack([torch.zeros_like(kept), torch.zeros_like(kept), kept], 1)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([value])) for value in (MOST, OVERLAP, FLOOR))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class DenseNetwork(nn.Module):
    def __init__(self, resnet: Any, classes: Sequence[str], width: int, outlines: bool) -> None:
        super().__init__()
        self.classes, self.width, self.outlines = list(classes), width, outlines
        self.backbone = Backbone(resnet)
        self.head = Head(resnet.config.hidden_sizes[1:3], width, len(classes), outlines)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """From an export."""
        config = json.loads((Path(folder) / "config.json").read_text("utf-8"))
        resnet = transformers.ResNetModel(transformers.ResNetConfig.from_dict(config["backbone"]))
        network = cls(resnet, config["classes"], config["width"], config["outlines"])
        network.load_state_dict(load_file(Path(folder) / "model.safetensors"))
        return network.eval()

    def _found(self, logits: Tensor, boxes: Tensor, features: Tensor, size: Tensor) -> Found:
        """Whatever their classes, two boxes on one spot are one object, which must be counted once."""
        scores, labels = logits.sigmoid().max(1)
        boxes = torch.minimum(boxes.clamp(min=0), size.repeat(2))
        found = Found(boxes, scores, labels).only(_Suppress.apply(boxes[None], scores[None, None])[:, 2])  # type: ignore[no-untyped-call]
        return found._replace(masks=self.head.masks(features, found.boxes, size).sigmoid()) if self.outlines else found

    def decode(self, logits: Tensor, boxes: Tensor, centres: Tensor, features: Tensor) -> list[Found]:
        """Each picture's objects, from what the head gave."""
        return [self._found(logits[i], boxes[i], features[i], canvas_size(centres)) for i in range(len(logits))]

    def forward(self, pixels: Tensor) -> list[Found]:
        """For pictures from 0 to 1 whose sides are multiples of 32."""
        return self.decode(*self.head(*self.backbone(pixels)))
