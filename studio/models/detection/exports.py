"""Writes a detector as safetensors or ONNX, and proves that the file finds the same objects."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from studio.errors import StudioError
from studio.models.detection.boxes import iou
from studio.models.detection.dense import DenseDetector
from studio.models.detection.detector import Detector, Found
from studio.models.export_checks import verifying


def _check_same(trained: Found, loaded: Found, exact: bool, how: str) -> str:
    """Rounded weights can tip a close call between two overlapping boxes, so they get some room."""
    sure = trained.only(trained.scores >= trained.scores.max() / 2) if len(trained.scores) else trained
    if not len(sure.boxes) or not len(loaded.boxes):
        if len(sure.boxes) or (exact and len(loaded.boxes)):
            raise StudioError("it finds other objects than the trained model")
        return f"Read back {how}, it finds nothing in one of the photos, and nor does the trained model"
    same = 1 - (sure.boxes[:, None] - loaded.boxes).abs().amax(-1) if exact else iou(sure.boxes[:, None], loaded.boxes)
    agree = (sure.labels[:, None] == loaded.labels) & ((sure.scores[:, None] - loaded.scores).abs() < 0.05)
    if (matched := int(((same > 0.9) & agree).any(1).sum())) < (0.98 if exact else 0.85) * len(sure.boxes):
        raise StudioError(f"it finds only {matched} of the {len(sure.boxes)} boxes that the trained model does")
    within = ", within 0.1 px" if exact else ""
    return f"Read back {how}, it gives {matched} of the {len(sure.boxes)} surest boxes in one of the photos{within}"


def _find(detector: Detector, pixels: Tensor) -> Found:
    found = detector.run([pixels.to(next(detector.parameters()).device)], None, find=True).found
    if not found:
        raise StudioError("The export was refused: the model gives NaNs. Export an earlier checkpoint.")
    return Found(*(part.cpu() for part in found[0][:3]))


def write_safetensors(
    detector: Detector, dtype: torch.dtype, path: Path, facts: dict[str, Any], probe: Tensor
) -> list[str]:
    path.mkdir()
    load = detector.merged().save(path, dtype, facts)
    with verifying("safetensors"):
        same = _check_same(_find(detector, probe), _find(load(), probe), False, "with every tensor in place")
    return ["Every value is finite", same]


class _OnePicture(torch.nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(part for part in self.detector.run([pixels], None, find=True).found[0] if part is not None)


def write_onnx(detector: Detector, path: Path, facts: dict[str, Any], probe: Tensor) -> list[str]:
    """Always in fp32. A dense detector takes any size; another takes the size of the probe."""
    import onnx
    import onnxruntime

    merged, names = detector.merged(), ["boxes", "scores", "labels"]
    if detector.outlines:
        names.append("masks")
    axes = {name: {0: "objects"} for name in names}
    if isinstance(detector, DenseDetector):
        axes["pixels"] = {2: "height", 3: "width"}
    # The tracing exporter, because only it can be told how to write non-maximum suppression.
    with warnings.catch_warnings(action="ignore"):
        options: dict[str, Any] = {"input_names": ["pixels"], "output_names": names, "dynamic_axes": axes}
        torch.onnx.export(_OnePicture(merged).eval(), (probe,), path, opset_version=17, dynamo=False, **options)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    onnx.save(model, path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    # Not the picture that was traced, so that anything frozen into the file shows.
    other = probe.flip(3)
    loaded = Found(*map(torch.from_numpy, session.run(names[:3], {"pixels": other.numpy()})))
    with verifying("onnx"):
        _check_same(_find(detector, other), _find(merged, other), False, "")
        return [_check_same(_find(merged, other), loaded, True, "in onnxruntime")]
