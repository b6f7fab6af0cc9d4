"""Builds the detector that the settings name, with the right parts left to train."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import nn

from studio.errors import InputError
from studio.models.detection.custom import CustomDetector
from studio.models.detection.dense import DenseDetector
from studio.models.detection.detector import Detector, adapt
from studio.models.detection.transformers_detector import HEADS, TransformersDetector
from studio.models.pretrained import with_weights
from studio.progress import Progress
from studio.recipes.detect.settings import CUSTOM, CUSTOM_DETECTORS, DENSE, DetectSettings

_MOST_EMPHASIS = 4


def _adapt(module: nn.Module, settings: DetectSettings, layers: Callable[[str, nn.Module], bool]) -> None:
    adapt(module, settings.adapt, settings.rank, layers, settings.adapter, settings.lokr_factor)


def build_detector(
    settings: DetectSettings, classes: Sequence[str], counts: Counter[str], outlines: bool, progress: Progress
) -> Detector:
    if settings.model.startswith(CUSTOM):
        if settings.model not in CUSTOM_DETECTORS:
            raise InputError(f"The model {settings.model} is not known here. Call register_detector first.")
        torch.manual_seed(settings.seed)
        return CustomDetector(CUSTOM_DETECTORS[settings.model], len(classes), outlines)
    folder = with_weights(settings.backbone if settings.model == DENSE else settings.model, progress, "model")
    progress.update("Loading the detector")
    torch.manual_seed(settings.seed)
    if settings.model == DENSE:
        dense = DenseDetector.on_backbone(folder, classes, settings.width, outlines)
        _adapt(dense.backbone, settings, lambda _, layer: isinstance(layer, nn.Conv2d))
        for layer in dense.head.modules():
            if isinstance(layer, nn.Dropout2d):
                layer.p = settings.feature_dropout
        # mAP weighs all classes alike, so the rare ones count for more in the loss.
        rarity = [max(counts.values(), default=1) / counts[name] if counts[name] else 1 for name in classes]
        dense.emphasis.copy_(torch.tensor(rarity).sqrt().clamp(max=_MOST_EMPHASIS))
        return dense
    detector = TransformersDetector.from_pretrained(folder, classes)

    def is_head(name: str) -> bool:
        return any(head in name for head in HEADS)

    _adapt(detector.network, settings, lambda n, m: type(m) is nn.Linear and not is_head(n))
    for name, weight in detector.network.named_parameters():
        weight.requires_grad |= is_head(name)
    return detector
