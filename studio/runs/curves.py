"""The plots' data, thinned so that a long run costs no more to draw than a short one."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NotRequired, TypedDict

import numpy as np

from studio.runs.metrics import Row

POINTS = 1000

Line = dict[str, list[Any]]


class Plot(TypedDict):
    title: str
    axes: list[str]
    series: list[dict[str, Any]]
    """Each has a `name`, `x` and `y`; and may have Plotly's `mode`, or `guide` for a faint line to compare with."""
    about: NotRequired[str]


def _line(steps: np.ndarray, values: np.ndarray) -> Line:
    # A skipped step is a gap, never a zero.
    return {
        "x": steps.tolist(),
        "y": [float(f"{value:.4g}") if math.isfinite(value) else None for value in values.tolist()],
    }


def _extremes(values: np.ndarray) -> np.ndarray:
    """The positions of the lowest and highest value in each stretch, so that no spike is thinned away."""
    if len(values) <= POINTS:
        return np.arange(len(values))
    width = -(-len(values) // (POINTS // 2))
    stretches = np.pad(values, (0, -len(values) % width), constant_values=np.nan).reshape(-1, width)
    starts = np.arange(len(stretches)) * width
    lows, highs = (
        np.nan_to_num(stretches, nan=np.inf).argmin(axis=1),
        np.nan_to_num(stretches, nan=-np.inf).argmax(axis=1),
    )
    return np.unique(np.concatenate([starts + lows, starts + highs]))


def _evenly(skipped: np.ndarray) -> np.ndarray:
    """Evenly spaced positions, and those on either side of each gap. Of very many gaps, the longest are kept."""
    even = np.linspace(0, len(skipped) - 1, min(len(skipped), POINTS // 2)).astype(int)
    gaps = np.flatnonzero(np.diff(skipped, prepend=False, append=False)).reshape(-1, 2)
    starts, ends = gaps[np.argsort(gaps[:, 0] - gaps[:, 1], kind="stable")[: POINTS // 4]].T
    return np.unique(np.concatenate([even[~skipped[even]], starts - 1, starts, ends]).clip(0, len(skipped) - 1))


def part_names(row: Row) -> set[str]:
    return {key for key in row if key.startswith("loss_")}


def loss_lines(training: Sequence[Row], scores: Mapping[int, Mapping[str, float]]) -> dict[str, Line]:
    import pandas as pd  # slow to import, and the command line seldom gets here

    steps = np.array([row["step"] for row in training], int)
    losses = np.array([row.get("loss") for row in training], float)
    # A loss that gains other parts is on another scale, and smoothing across that would look like a long rise.
    parts = pd.Series([len(part_names(row)) if row.get("loss") is not None else None for row in training], dtype=float)
    stages = pd.Series(losses).groupby(parts.ffill().bfill().fillna(0))
    span = max(10, len(losses) // 25)
    smoothed = stages.transform(lambda stage: stage.ewm(span=span, ignore_na=True).mean()).to_numpy()
    smoothed = np.where(skipped := np.isnan(losses), np.nan, smoothed)
    raw, even = _extremes(losses), _evenly(skipped)
    held_out = {step: row["val_loss"] for step, row in scores.items() if "val_loss" in row}
    return {
        "raw": _line(steps[raw], losses[raw]),
        "smoothed": _line(steps[even], smoothed[even]),
        "validation": _line(np.array(list(held_out), int), np.array(list(held_out.values()))),
    }


def series(name: str, points: Mapping[Any, float | None]) -> dict[str, Any]:
    kept = list(points.items())[:: max(1, 2 * len(points) // POINTS)]
    return {"name": name, **_line(np.array([x for x, _ in kept]), np.array([y for _, y in kept], float))}


def loss_parts(training: Sequence[Row], names: Mapping[str, str]) -> list[dict[str, Any]]:
    """A line for each of these figures that the run has, averaged over short stretches."""
    stretch, lines = max(5, len(training) // 100), []
    for key, name in names.items():
        rows = [row for row in training if row.get(key) is not None]
        stretches = [rows[start : start + stretch] for start in range(0, len(rows), stretch)]
        if stretches:
            lines.append(series(name, {part[-1]["step"]: fmean(row[key] for row in part) for part in stretches}))
    return lines


def epoch_means(
    training: Sequence[Row], figure: str, steps_per_epoch: int | Callable[[int], float]
) -> dict[int, float]:
    """Over each epoch's steps so far, without those that were skipped. A function gives a step's epoch."""
    epoch = steps_per_epoch if callable(steps_per_epoch) else lambda step: step / steps_per_epoch
    epochs: dict[int, list[float]] = {}
    for row in training:
        if row.get(figure) is not None:
            epochs.setdefault(math.ceil(epoch(row["step"])), []).append(row[figure])
    return {epoch: fmean(values) for epoch, values in epochs.items()}
