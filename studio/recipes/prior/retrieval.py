"""Judges predicted embeddings by whether they find their pictures, and shows what they find."""

import math
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from torch.nn.functional import normalize

from studio.data.pictures.model import Picture
from studio.runs.curves import Plot

_MOST_FITTED, _MOST_MAPPED, _CELL = 4000, 150, 256


def figures(predicted: Tensor, candidates: Tensor, truth: Tensor) -> dict[str, float]:
    """`truth` holds each prediction's position among the candidates. A tie counts against it."""
    cosines = normalize(predicted, dim=-1) @ candidates.T
    own = cosines.gather(1, truth[:, None])
    ranks = (~(cosines < own)).sum(1)
    return {"cosine": float(own.mean()), **{f"recall_at_{k}": float((ranks <= k).float().mean()) for k in (1, 5)}}


def ridge(choices: Sequence[tuple[Tensor, Tensor]], targets: Tensor) -> Tensor:
    """Predictions for held-out examples, given choices of training and held-out features.

    The choice and the penalty are those with the least leave-one-out error on the training examples.
    """
    targets, fits = targets[:_MOST_FITTED].double(), list[tuple[float, Tensor]]()
    wanted = targets - targets.mean(0)
    for known, asked in choices:
        middle = known[:_MOST_FITTED].double().mean(0)
        left, values, right = torch.linalg.svd(known[:_MOST_FITTED] - middle, full_matrices=False)
        for penalty in torch.logspace(-5, 1, 13) * values[0] ** 2 + 1e-12:
            kept, projected = values**2 / (values**2 + penalty), left.T @ wanted
            leverage = left**2 @ kept + 1 / len(wanted)
            error = (
                ((wanted - left @ (kept[:, None] * projected)) / (1 - leverage[:, None]).clamp(min=1e-9)).square().sum()
            )
            prediction = (asked - middle) @ right.T @ ((values / (values**2 + penalty))[:, None] * projected)
            fits.append((float(error), prediction + targets.mean(0)))
    return min(fits, key=lambda fit: fit[0])[1].float()


def sheet(pictures: Sequence[Picture], columns: int, true: Picture | None = None) -> Image.Image:
    """Nearest first, each with its place. The true one is framed."""
    image = Image.new("RGB", (columns * _CELL, math.ceil(len(pictures) / columns) * _CELL), "white")
    pen = ImageDraw.Draw(image)
    for place, picture in enumerate(pictures):
        x, y = place % columns * _CELL, place // columns * _CELL
        image.paste(ImageOps.pad(picture.load(_CELL), (_CELL - 6, _CELL - 6), color="white"), (x + 3, y + 3))
        if true and picture.identity == true.identity:
            pen.rectangle((x + 2, y + 2, x + _CELL - 3, y + _CELL - 3), outline=(255, 92, 0), width=8)
        pen.text(
            (x + 16, y + _CELL - 14),
            str(place + 1),
            "white",
            anchor="ls",
            font_size=26,
            stroke_width=3,
            stroke_fill="black",
        )
    return image


def embedding_map(predicted: Tensor, true: Tensor) -> Plot:
    middle = true.mean(0)
    axes = torch.linalg.svd(true - middle, full_matrices=False)[2][:2]
    axes = torch.nn.functional.pad(axes, (0, 0, 0, 2 - len(axes)))
    there, here = (
        ((points[:_MOST_MAPPED] - middle) @ axes.T).double().round(decimals=3).T.tolist()
        for points in (true, predicted)
    )
    links = [[v for pair in zip(a, b, strict=True) for v in (*pair, None)] for a, b in zip(there, here, strict=True)]
    return Plot(
        title="Predicted and true embeddings",
        axes=["", ""],
        series=[
            {"name": "Predicted", "x": here[0], "y": here[1], "mode": "markers"},
            {"name": "True", "x": there[0], "y": there[1], "mode": "markers"},
            {"name": "Same example", "x": links[0], "y": links[1], "mode": "lines", "opacity": 0.25},
        ],
        about="Held-out examples, on the two directions in which the true embeddings differ most.",
    )
