"""What every export must pass, whatever its model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import save_file

from studio.errors import StudioError
from studio.models.adapter_spec import MAGNITUDES


@contextmanager
def verifying(format: str) -> Iterator[None]:
    try:
        yield
    except StudioError as error:
        raise StudioError(f"The {format} export was withheld because it failed verification: {error}.") from error


def save_finite(tensors: Mapping[str, torch.Tensor], dtype: torch.dtype, path: Path) -> str:
    """A DoRA's magnitudes keep their precision, since training moves them by less than 16 bits would."""
    cast = {
        name: t.detach().to("cpu", dtype if t.is_floating_point() and MAGNITUDES not in name else t.dtype)
        for name, t in tensors.items()
    }
    if bad := next((name for name, tensor in cast.items() if not tensor.isfinite().all()), None):
        raise StudioError(
            f"The export was refused: {bad} holds a NaN or an infinity. Export in fp32, or an earlier checkpoint."
        )
    save_file({name: tensor.contiguous().clone() for name, tensor in cast.items()}, path, {"format": "pt"})
    return "Every value is finite"


def distance(trained: torch.Tensor, other: torch.Tensor) -> float:
    return float((trained.float().cpu() - other.float().cpu()).norm() / trained.float().norm())


def check_prediction(
    trained: torch.Tensor,
    bare: torch.Tensor,
    loaded: torch.Tensor,
    rounding: float,
    noise: float = 0.0,
    how: str = "through the stock loader",
) -> str:
    """For an adapter, whose effect is the difference from the `bare` base.

    `noise` is the measured distance between two predictions that differ only by rounding.
    """
    error, effect = distance(trained, loaded), distance(trained, bare)
    if not error <= 0.05 * effect + 4 * rounding + 2 * noise + 1e-5:
        raise StudioError(f"its prediction is {error:.1%} off the trained model's")
    return f"Read back {how}, it predicts within {error:.3%} of the trained model; the base alone is {effect:.1%} off"


def check_same(trained: torch.Tensor, loaded: torch.Tensor, dtype: torch.dtype, how: str) -> str:
    """For a whole model, whose weights were rounded to `dtype`."""
    if not (error := distance(trained, loaded)) <= 16 * torch.finfo(dtype).eps + 1e-3:
        raise StudioError(f"its prediction is {error:.1%} off the trained model's")
    return f"Read back {how}, it predicts within {error:.3%} of the trained model"
