"""Writes an export and proves it before it is offered."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from studio.errors import StudioError
from studio.models.diffusion import concat, lora
from studio.models.diffusion.exports import adapters, whole
from studio.models.diffusion.exports.comfy_rules import read_as_comfyui
from studio.models.diffusion.family import Family
from studio.models.export_checks import check_prediction, distance, verifying

Predict = Callable[[], torch.Tensor]
"""The denoiser's prediction, as it now is, for one fixed example."""


def peft_twin(file: str) -> str:
    """The folder that lies beside the `lora` file of a DoRA or a LoKr, and holds the same for Python."""
    return f"{file.removesuffix('.safetensors')}-peft"


def _check_weights(updates: adapters.Updates, dtype: torch.dtype) -> list[str]:
    for name, update in updates.items():
        if not all(tensor.to(dtype).isfinite().all() for tensor in update.peft_tensors().values()):
            raise StudioError(
                f"The export was refused: {name} holds a NaN or an infinity. "
                "Export an earlier checkpoint, or lower 'lr'."
            )
    if all(update.is_zero(dtype) for update in updates.values()):
        raise StudioError(
            "The export was refused: the adapter is all zero and would do nothing. Train for longer, or raise 'lr'."
        )
    return ["Every value is finite", "The adapter is not all zero"]


def _check_close(name: str, want: torch.Tensor, got: torch.Tensor, rounding: float) -> None:
    # The second term allows for values too small for fp16 to hold at all.
    if (want - got).norm() > 4 * rounding * want.norm() + 1e-6 * want.numel() ** 0.5:
        raise StudioError(f"{name} loads at another strength")


def _check_layers(trained: adapters.Updates, loaded: adapters.Updates, rounding: float) -> None:
    """In weight space, where a wrong strength shows even if the run was too short to change a prediction."""
    if unknown := sorted(trained.keys() ^ loaded.keys()):
        raise StudioError(f"the loader did not map {unknown[0]}")
    for name, update in trained.items():
        if type(loaded[name]) is not type(update):
            raise StudioError(f"{name} loads as another kind of adapter")
        for want, got in zip(update.samples(), loaded[name].samples(), strict=True):
            _check_close(name, want, got, rounding)


def _nudged(family: Family, rounding: float, predict: Predict) -> torch.Tensor:
    """The least change rounds every later value anew, and how far that moves a prediction depends on the model."""
    for layer in family.adapted_layers().values():
        layer.scale_layer(1 + rounding)
    return predict()


def _load_adapter(family: Family, format: str, path: Path, updates: adapters.Updates, rounding: float) -> str:
    """It stays attached."""
    replaced = adapters.whole_layers(family, updates) if format == "peft" else {}
    adapters.load_with_stock(family, format, path)
    _check_layers({name: u for name, u in updates.items() if name not in replaced}, adapters.read_all(family), rounding)
    for name, state in replaced.items():
        _check_close(
            name, state["weight"], family.denoiser.get_submodule(name).get_parameter("weight").float().cpu(), rounding
        )
    for model in (family.denoiser, *family.text_encoders.values()):
        model.eval()
    return f"All {len(updates)} layers are known to the loader, at the trained strength"


def write_verified(
    family: Family, format: str, dtype: torch.dtype, path: Path, metadata: Mapping[str, str], predict: Predict
) -> list[str]:
    """Returns the checks that passed. It takes the adapter off the model, to put the export in its place."""
    updates = adapters.read_all(family)
    checks, trained = _check_weights(updates, dtype), predict()
    kind, rounding = lora.kind_of(updates.values()), max(torch.finfo(dtype).eps, torch.finfo(family.dtype).eps)
    for_python = dict(updates)
    if kind == "dora" and family.concatenates:  # in peft, either all of a model's layers are DoRAs or none is
        for_python[concat.LAYER] = lora.read_dora(family.denoiser.get_submodule(concat.LAYER))
    noise = distance(trained, _nudged(family, rounding, predict)) if family.dtype != torch.float32 else 0.0
    family.detach_adapter()
    bare = predict()
    if format not in adapters.WRITERS:
        family.unload()  # two copies of a full-size model may not fit
        written = whole.write(family, updates, dtype, path, metadata["modelspec.title"])
        with verifying(format):
            whole.load_back(family, path, dtype, written)
            count, loaded = sum(map(len, written.values())), predict()
            family.unload()
            checks.append(f"All {count} tensors are known to the loader and read back the same")
            return [*checks, check_prediction(trained, bare, loaded, rounding, noise, "as a base")]
    stock, how = format, "through the stock loader"
    if format == "lora" and kind != "lora":
        adapters.WRITERS[format](family, updates, dtype, metadata, path)
        with verifying(format):
            layers = adapters.kohya_layers(family, updates)
            _check_layers(layers, read_as_comfyui(path, layers), torch.finfo(dtype).eps)
        checks.append(f"Read by ComfyUI's rules, the file's {len(layers)} layers have the trained strength")
        stock, path, how = "peft", path.with_name(peft_twin(path.name)), "from the peft folder beside it"
    adapters.WRITERS[stock](family, for_python, dtype, metadata, path)
    with verifying(format):
        checks.append(_load_adapter(family, stock, path, for_python, rounding))
        loaded = predict()
        family.detach_adapter()
        return [*checks, check_prediction(trained, bare, loaded, rounding, noise, how)]
