"""The card and the Python that go with each export of a detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from studio.engine.contract import Context
from studio.models.detection import standalone
from studio.models.detection.detector import FLOOR
from studio.models.model_card import TRANSFORMERS, as_text
from studio.recipes.common import carry, write_card
from studio.recipes.detect.settings import CUSTOM, DENSE, DetectSettings

CODE = "diptych_detector"


class _Loading(NamedTuple):
    """How one kind of export becomes the function `network` of its example."""

    packages: list[str]
    imports: list[str]
    lines: list[str]
    notes: list[str]
    fixed_size: bool = False


def _onnx(name: str, fixed_size: bool) -> _Loading:
    lines = [
        f"session = onnxruntime.InferenceSession({name!r})",
        "",
        "",
        "def network(pixels):",
        '    return session.run(["boxes", "scores", "labels"], {"pixels": pixels})',
    ]
    note = (
        "This file takes pictures of one size, that of a validation photo. A photo of another shape is seen in tiles "
        "of that size, so its counts can differ from Diptych's."
    )
    return _Loading(["onnxruntime"], ["import onnxruntime"], lines, [note] if fixed_size else [], fixed_size)


def _in_torch(loading: list[str], running: list[str]) -> list[str]:
    """`running` leaves the tensors `boxes`, `scores` and `labels`."""
    body = [*running, "return boxes.numpy(), scores.numpy(), labels.numpy()"]
    return [*loading, "", "", "@torch.no_grad()", "def network(pixels):", *(f"    {line}" for line in body)]


def _dense(name: str) -> _Loading:
    lines = _in_torch(
        [f"model = DenseNetwork.load({name!r})"], ["[(boxes, scores, labels, masks)] = model(torch.tensor(pixels))"]
    )
    imports = ["import torch", f"from {CODE}.network import DenseNetwork"]
    return _Loading(["torch", TRANSFORMERS, "safetensors"], imports, lines, [])


def _from_transformers(name: str) -> _Loading:
    """Not through a pipeline, which would stretch the photo and may give one box several classes."""
    loading = [
        f"model = AutoModelForObjectDetection.from_pretrained({name!r}, dtype=torch.float32)",
        f'with open({name + "/preprocessor_config.json"!r}, encoding="utf-8") as file:',
        "    processor = json.load(file)",
        'mean = torch.tensor(processor.get("image_mean", [0.485, 0.456, 0.406]))[:, None, None]',
        'spread = torch.tensor(processor.get("image_std", [0.229, 0.224, 0.225]))[:, None, None]',
    ]
    running = [
        "pixels = torch.tensor(pixels)",
        'outputs = model(pixel_values=(pixels - mean) / spread if processor.get("do_normalize", True) else pixels)',
        "logits, (middles, sides) = outputs.logits[0], outputs.pred_boxes[0].split(2, 1)",
        "has_background = logits.shape[1] > len(CONFIDENCES)",
        "scores, labels = (logits.softmax(1)[:, :-1] if has_background else logits.sigmoid()).max(1)",
        "size = torch.tensor([pixels.shape[3], pixels.shape[2]] * 2)",
        "boxes = torch.cat([middles - sides / 2, middles + sides / 2], 1).clamp(0, 1) * size",
        f"boxes, scores, labels = (part[scores > {FLOOR}] for part in (boxes, scores, labels))",
    ]
    imports = ["import json", "import torch", "from transformers import AutoModelForObjectDetection"]
    return _Loading(["torch", TRANSFORMERS], imports, _in_torch(loading, running), [])


def _custom(name: str) -> _Loading:
    loading = [
        "model = build(1 + len(CONFIDENCES)).eval()  # its class 0 is the background",
        f"model.load_state_dict(load_file({name + '/model.safetensors'!r}))",
    ]
    running = [
        "[found] = model([torch.tensor(pixels[0])])",
        'real = found["labels"] > 0',
        'boxes, scores, labels = found["boxes"][real], found["scores"][real], found["labels"][real] - 1',
    ]
    imports = ["import torch", "from safetensors.torch import load_file", "from my_detector import build"]
    note = (
        "The network is your own. First put it in this folder as `my_detector.py`, with the function that you gave to "
        "`register_detector` under the name `build`, and install whatever else that file imports."
    )
    return _Loading(["torch", "safetensors"], imports, _in_torch(loading, running), [note])


def _loading(format: str, settings: DetectSettings, name: str) -> _Loading:
    if settings.model.startswith(CUSTOM):
        return _custom(name)
    if format == "onnx":
        return _onnx(name, fixed_size=settings.model != DENSE)
    return _dense(name) if settings.model == DENSE else _from_transformers(name)


def _confidences(facts: dict[str, Any]) -> dict[str, float]:
    """In the order of the labels."""
    return {name: facts.get("confidences", {}).get(name, facts["confidence"]) for name in facts["classes"]}


def example(format: str, settings: DetectSettings, name: str, facts: dict[str, Any]) -> list[str]:
    loading, resolution = _loading(format, settings, name), facts["resolution"]
    canvas = f", canvas={tuple(facts['canvas'])}" if loading.fixed_size else ""
    return [
        "import sys",
        "",
        *loading.imports,
        f"from {CODE}.counting import find, open_photo",
        "",
        "# The classes, in the model's order, and how sure it must be of an object of each.",
        f"CONFIDENCES = {_confidences(facts)!r}",
        "# True for a photo that shows a larger area than the training photos did, at the same scale.",
        "TILING = False",
        "",
        *loading.lines,
        "",
        "",
        'for path in sys.argv[1:] or ["photo.jpg"]:',
        "    photo = open_photo(path)",
        f"    longest = max({resolution}, {facts.get('scale', 1)} * max(photo.size)) if TILING else {resolution}",
        f"    objects = find(photo, network, CONFIDENCES, longest, tile={settings.tile}{canvas})",
        "    for name, score, box in objects:",
        '        print(f"{name!r} {score:.3f}", [round(side, 1) for side in box])',
        "    print(path, {name: sum(one.name == name for one in objects) for name in CONFIDENCES})",
    ]


def write_example(
    context: Context[DetectSettings],
    step: int,
    folder: Path,
    format: str,
    name: str,
    facts: dict[str, Any],
    checks: Sequence[str],
) -> None:
    loading, lines = _loading(format, context.settings, name), example(format, context.settings, name, facts)
    table = ["| Class | Confidence |", "|---|---|"]
    table += [f"| {as_text(label)} | {least:g} |" for label, least in _confidences(facts).items()]
    notes = [
        "First put a photo of yours in this folder as `photo.jpg`, or name others in its place, with 8 bits a channel. "
        "The example prints each object's class, score and box (left, top, right and bottom, in pixels), and then the "
        "count of each class.",
        *loading.notes,
        f"The code in the folder `{CODE}` scales and tiles a photo as Diptych does. Keep it beside the example.",
        "An object is counted if its score is at least the confidence of its class:",
        "\n".join(table),
    ]
    carry(standalone, folder / CODE)
    what, packages = "An object detector.", [*loading.packages, "numpy", "pillow"]
    write_card(context, step, folder, what, lines, checks, packages=packages, arguments="photo.jpg", notes=notes)
