"""Tiny imitations of the files in a ComfyUI folder."""

import json
import math
from dataclasses import replace

import torch
from safetensors.torch import load_file, save_file

from studio.models.diffusion import ldm
from studio.models.diffusion.bases import identify
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.family import InputMethod, open_family
from studio.models.diffusion.parts import Parts
from studio.progress import Progress


def open_parts(base, config="", **part_files):
    return Parts(identify(str(base)), str(config), Progress(), {part: str(file) for part, file in part_files.items()})


def checkpoint_tensors(folder):
    parts = open_parts(folder)
    states = {name: parts.load(name).state_dict() for name in parts.traits.in_single_file}
    family = open_family(parts, InputMethod(), "cpu", torch.float32)
    return {key: value.contiguous() for key, value in family.single_file(states).items()}


def write(path, tensors, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: value.contiguous() for key, value in tensors.items()}, path, metadata)
    return path


def write_hollow(path, shapes):
    """A header of any size, over bytes that take no disk."""
    entries, end = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + end)
    return path


def scaled_fp8(tensors, scheme, prefix=""):
    """The tensors and the metadata of such a file, in one of the three ways in which ComfyUI describes it."""
    stored, layers = {prefix + key: value for key, value in tensors.items()}, {}
    for key, value in list(stored.items()):
        if value.ndim == 2 and key.endswith(".weight") and "embed" not in key:
            layer, scale = key.removesuffix(".weight"), value.abs().max() / 448
            stored[key], layers[layer] = (value / scale).to(torch.float8_e4m3fn), {"format": "float8_e4m3fn"}
            names = ("scale_weight", "scale_input") if scheme == "old" else ("weight_scale", "input_scale")
            stored |= {f"{layer}.{names[0]}": scale, f"{layer}.{names[1]}": torch.tensor(3.0)}
            if scheme == "tensors":
                stored[f"{layer}.comfy_quant"] = torch.tensor([*json.dumps(layers[layer]).encode()], dtype=torch.uint8)
    if scheme == "old":
        stored[f"{prefix}scaled_fp8"] = torch.zeros(2, dtype=torch.float8_e4m3fn)
    return stored, {"_quantization_metadata": json.dumps({"layers": layers})} if scheme == "metadata" else None


def vae_tensors(folder):
    """Under the original code's names. FLUX.2's keeps its 1x1 convolutions inside the encoder and the decoder."""
    state = open_parts(folder).load("vae").state_dict()
    named = {key.removeprefix("first_stage_model."): value for key, value in ldm.vae(state, 4).items()}
    halves = {"quant_conv": "encoder.", "post_quant_conv": "decoder."} if "bn.running_mean" in state else {}
    return {halves.get(key.partition(".")[0], "") + key: value for key, value in named.items()}


def as_published(monkeypatch, folder, repository):
    """Makes the catalogue describe the tiny klein in this folder."""
    traits, model = next(t for t in FAMILIES if t.name == "klein"), open_parts(folder).load("transformer")
    sizes = {"text_encoder": 4, "vae": 4}
    parts = {name: replace(p, width=sizes[name], least_bytes=0) for name, p in traits.other_parts.items()}
    for name, value in {"repository": repository, "parameters": model.num_parameters(), "other_parts": parts}.items():
        monkeypatch.setitem(vars(traits), name, value)


def write_comfyui(root, klein):
    """With the three files of ComfyUI's own workflow for klein, two of them in scaled fp8."""
    models = root / "models"
    (models / "checkpoints").mkdir(parents=True)
    denoiser = scaled_fp8(checkpoint_tensors(klein), "metadata")
    write(models / "diffusion_models" / "flux" / "flux-2-klein-base-4b-fp8.safetensors", *denoiser)
    encoder = scaled_fp8(load_file(klein / "text_encoder" / "model.safetensors"), "tensors")
    write(models / "text_encoders" / "qwen_3_4b.safetensors", *encoder)
    write(models / "vae" / "flux2-vae.safetensors", vae_tensors(klein))
    return root
