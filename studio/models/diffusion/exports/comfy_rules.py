"""Checks a DoRA's or a LoKr's `lora` file by the arithmetic with which ComfyUI patches a weight.

diffusers cannot be asked: it drops a DoRA's lengths from such a file, and refuses a LoKr for most families.
`benchmarks/comfyui.py` holds the same files to ComfyUI's own code.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load

from studio.errors import StudioError
from studio.models.diffusion.updates import AnyUpdate, DoraUpdate, LokrUpdate, Tensors, Update


def _as_read(held: Tensors, trained: AnyUpdate) -> AnyUpdate:
    """Of `trained` it takes only the lengths of the rows, which ComfyUI has from the base."""
    if "lokr_w1" in held:
        second = tuple(held[name] for name in ("lokr_w2", "lokr_w2_a", "lokr_w2_b") if name in held)
        scale = held["alpha"] / len(second[1]) if second[1:] and "alpha" in held else 1
        return LokrUpdate(held["lokr_w1"] * scale, second, len(second[-1]), None)
    down, up = (
        held.get(f"lora_{one}.weight", held.get(f"lora_{other}.weight")) for one, other in (("down", "A"), ("up", "B"))
    )
    if down is None or up is None:
        raise StudioError("a layer lacks one of its matrices")
    up = up * held.get("alpha", len(down)) / len(down)
    if "dora_scale" not in held or not isinstance(trained, DoraUpdate):
        return Update(down, up)
    if held["dora_scale"].shape != torch.Size([len(up), *[1] * (down.ndim - 1)]):
        raise StudioError("ComfyUI would not take its lengths for those of the rows")
    gains = held["dora_scale"].flatten() / trained.base_lengths
    return DoraUpdate(down, up, gains * trained.lengths, trained.lengths, trained.base_lengths)


def read_as_comfyui(path: Path, trained: Mapping[str, AnyUpdate]) -> dict[str, AnyUpdate]:
    """Both are by what a layer's keys begin with."""
    layers: dict[str, Tensors] = defaultdict(dict)
    for key, value in load(path.read_bytes()).items():
        layer = key.removesuffix(".weight").rpartition(".")[0]
        layers[layer][key.removeprefix(f"{layer}.")] = value.float()
    if unknown := sorted(layers.keys() - trained.keys()):
        raise StudioError(f"{unknown[0]} is no layer that was trained")
    return {layer: _as_read(held, trained[layer]) for layer, held in layers.items()}
