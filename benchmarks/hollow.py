"""Full-size models whose files are all holes: they read as zeros and take no disk."""

import json
from pathlib import Path
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights

from tests.published import published


def write_model(model: Any, folder: Path) -> None:
    from_diffusers = isinstance(model, diffusers.ModelMixin)
    model.save_config(folder) if from_diffusers else model.config.save_pretrained(folder)
    entries, end = {}, 0
    for name, tensor in model.state_dict().items():
        kind, size = ("BF16", 2) if tensor.is_floating_point() else ("I64", 8)
        span = [end, end := end + size * tensor.numel()]
        entries[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": span}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / f"{'diffusion_pytorch_' if from_diffusers else ''}model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + end)


def write_base(family: str, folder: Path) -> None:
    with init_empty_weights():
        parts = published(family).parts()
    index: dict[str, Any] = {"_class_name": published(family).PIPELINE}
    for name, part in parts.items():
        write_model(part, folder / name) if isinstance(part, torch.nn.Module) else part.save_pretrained(folder / name)
        index[name] = [type(part).__module__.partition(".")[0], type(part).__name__]
    (folder / "model_index.json").write_text(json.dumps(index))


def write_controlnet(family: str, folder: Path) -> None:
    with init_empty_weights():
        model = diffusers.ControlNetModel.from_unet(published(family).denoiser(), load_weights_from_unet=False)
    write_model(model, folder)
