"""Recognises a base model from its name, folder or header. Loads no weights and uses no network."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from studio.errors import InputError
from studio.files import until_changed
from studio.models.diffusion.catalog import FAMILIES, Traits
from studio.models.header import read_header
from studio.models.model_files import INDEX as INDEX  # where the release had it
from studio.models.model_files import index_file, local_path, read_config, read_index, weight_files
from studio.models.scaled import NOTES, SCALES, weight_scales

STARTER = "starter"
# Beside this package, not in it: stored runs and programs may name the folder by its path.
STARTER_FOLDER = Path(__file__).parents[1] / "starter"

DENOISER_PREFIX = "model.diffusion_model."
"""A checkpoint has it, and a file of the denoiser alone may."""
PART_PREFIXES = {
    "vae": r"(first_stage_model|vae)\.",
    "text_encoder": r"(cond_stage_model|conditioner\.embedders\.0|text_encoders\.\w+)\.transformer\.",
    "text_encoder_2": r"conditioner\.embedders\.1\.model\.",
}

_INPUT_LAYER = "input_blocks.0.0.weight"
_READS_TEXT = "middle_block.1.transformer_blocks.0.attn2.to_k.weight"
_SUPPORTED = ", ".join(traits.title for traits in FAMILIES)


@dataclass(frozen=True)
class Base:
    name: str
    """Safe to publish: a hub name, or the last part of a path."""
    kind: Literal["starter", "folder", "file", "hub"]
    path: Path | None
    traits: Traits | None
    """Unknown for an unfamiliar hub name until it is downloaded."""
    in_channels: int | None = None
    v_prediction: bool = False
    zero_terminal_snr: bool = False
    holds: tuple[str, ...] = ()
    """The parts that a single file has."""
    parameters: int = 0
    """Of a single file's denoiser, without any extra input channels."""
    plain: bool = True
    """Whether diffusers' own loader reads the file rightly as it is."""
    unmarked: bool = False
    """Its tensors do not say that it is of its family, and so not which release of that it is."""

    @property
    def widening(self) -> str:
        """How a list of models says that it has extra channels. Empty if it has none."""
        if not (self.traits and self.traits.reads_input_by == "concat" and (self.in_channels or 0) >= 8):
            return ""
        return "widened" if self.in_channels == 8 else f"widened for {(self.in_channels or 0) // 4 - 1} inputs"


def config_beside(file: Path) -> Path:
    """Where an exported checkpoint keeps its configuration and tokenizers."""
    return file.with_suffix(".config")


def family_in(index: Mapping[str, Any], name: str) -> Traits:
    """The first of the families that share this pipeline. `family_of` tells them apart."""
    pipeline = str(index.get("_class_name"))
    # The modular twin of a usual pipeline is loaded and called in another way, so a prefix has to say that it is one.
    alike = (t for t in FAMILIES if ("Modular" in t.pipeline_prefix) == ("Modular" in pipeline))
    traits = next((t for t in alike if pipeline.startswith(t.pipeline_prefix)), None)
    if not traits or traits.denoiser not in index:
        raise InputError(f"{name} is a {pipeline[:80]}. Diptych trains on {_SUPPORTED}.")
    return traits


def family_of(folder: Path, name: str = "") -> Traits:
    first = family_in(read_index(folder), name or folder.name)
    siblings = (t for t in FAMILIES if t.told_by and t.pipeline_prefix == first.pipeline_prefix)
    return next(
        (t for t in siblings if t.told_by.items() <= read_config(folder / t.denoiser / "config.json").items()), first
    )


def _parameters(denoiser: Mapping[str, list[int]]) -> int:
    """Without the scales and notes of a quantised file, and without any extra input channels."""
    count = sum(math.prod(shape) for key, shape in denoiser.items() if key.rpartition(".")[2] not in SCALES + NOTES)
    if first := denoiser.get(_INPUT_LAYER):
        count -= math.prod(first) // first[1] * (first[1] - 4)
    return count


def _family_by_shapes(shapes: Mapping[str, list[int]], denoiser: Mapping[str, list[int]]) -> Traits | None:
    # Old files lack CLIP's "text_model.", and files made from a diffusers folder keep its name for a linear layer.
    names = {key.replace(".text_model.", ".").replace(".linear.", ".lin.") for key in (*shapes, *denoiser)}
    if marked := next((t for t in FAMILIES if t.marker.replace(".text_model.", ".") in names), None):
        sizes = (t for t in FAMILIES if t.marker == marked.marker)
        return min(sizes, key=lambda t: abs(t.parameters - _parameters(denoiser)))
    if "out.2.weight" not in denoiser:  # a ControlNet is a UNet without its second half
        return None
    # A UNet without its text encoders is known by how wide a text it reads.
    unets = (t for t in FAMILIES if t.denoiser == "unet")
    widths = {sum(part.width for name, part in t.other_parts.items() if name != "vae"): t for t in unets}
    return widths.get(denoiser.get(_READS_TEXT, [0])[-1])


def _among_lookalikes(path: Path, traits: Traits) -> Traits:
    """Families of one size may have the same tensors. An export says which it is, and another file's name may."""
    alike = [t for t in FAMILIES if t.unmarked_name and t.parameters == traits.parameters]
    if alike and index_file(config_beside(path)).is_file():
        stated = family_of(config_beside(path))
        return stated if stated in alike else traits
    return next((t for t in alike if re.search(t.unmarked_name, path.stem, re.IGNORECASE)), traits)


@until_changed  # the Train tab lists every checkpoint every second
def _from_file(path: Path) -> Base:
    header = read_header(path)
    shapes = header.shapes
    prefixed = {key.removeprefix(DENOISER_PREFIX): shapes[key] for key in shapes if key.startswith(DENOISER_PREFIX)}
    denoiser = prefixed or shapes
    if not (traits := _family_by_shapes(shapes, denoiser)):
        what = "a LoRA, not a base model" if any("lora" in key for key in shapes) else "not a model of a known kind"
        raise InputError(f"{path.name} is {what}. Diptych trains on {_SUPPORTED}.")
    if any(key.startswith(("guidance_in.", "time_guidance_embed.guidance_embedder.")) for key in denoiser):
        raise InputError(
            f"{path.name} has its guidance distilled into it, as FLUX.2 dev has. Diptych trains on {_SUPPORTED}."
        )
    if denoiser.keys() & set(traits.distilled_markers):
        raise InputError(
            f"{path.name} is the step-distilled model, which Diptych cannot train. Choose {traits.repository} "
            "or its file."
        )
    plain = not weight_scales(path, header) and traits.marker in shapes
    first = denoiser.get(_INPUT_LAYER)
    channels = first[1] if first else None
    if (channels or 0) % 4 or any(key.startswith("edm_") for key in shapes):
        raise InputError(f"{path.name} is an inpainting or EDM variant of {traits.title}, which Diptych cannot train.")
    v_prediction = "v_pred" in shapes or header.metadata.get("modelspec.prediction_type") == "v"
    keys = "\n".join(shapes)
    holds = (traits.denoiser, *(part for part in traits.other_parts if re.search(f"(?m)^{PART_PREFIXES[part]}", keys)))
    parameters = _parameters(denoiser)
    base = Base(path.name, "file", path, traits, channels, v_prediction, "ztsnr" in shapes, holds, parameters, plain)
    lookalike = _among_lookalikes(path, traits)
    return replace(base, traits=lookalike, unmarked=lookalike is not traits)


def channels_problem(name: str, channels: int, inputs: int) -> str:
    """Why a UNet that is this wide cannot read so many inputs through extra channels. Empty if it can."""
    if channels in range(4, 4 * inputs + 5, 4):
        return ""
    suited = "pairs" if channels == 8 else f"pairs of at least {channels // 4 - 1} inputs"
    suits = "" if channels % 4 else f", which suits only {suited} without a ControlNet"
    return f"The base {name} has {channels} input channels{suits}. Choose a plain one, with 4."


def folder_shapes(base: Base, part: str = "") -> dict[str, list[int]]:
    """Of a folder's denoiser or another part. Empty for any other base, and for a damaged one, which loading names."""
    if base.kind == "file" or not (base.path and base.traits):
        return {}
    try:
        files = weight_files(base.path / (part or base.traits.denoiser))
    except InputError:
        return {}
    return {name: shape for file in files for name, shape in read_header(file).shapes.items()}


def check_size(base: Base) -> None:
    """For a single file that would take its configuration from the family's published base."""
    if (traits := base.traits) and base.parameters != traits.parameters:
        raise InputError(
            f"{base.name} is not of the size of {traits.repository}: its {traits.denoiser} has {base.parameters:,} "
            f"weights, not {traits.parameters:,}. Use a file of that size, or set 'base_config' to this model's own "
            "diffusers folder or hub name."
        )


def identify(name: str) -> Base:
    path = STARTER_FOLDER if name == STARTER else local_path(name, "base")
    if path is None:
        return Base(name, "hub", None, next((t for t in FAMILIES if t.repository == name), None))
    if path.is_file():
        return _from_file(path)
    traits = family_of(path)
    channels = read_config(path / traits.denoiser / "config.json").get("in_channels")
    return Base(path.name, "starter" if name == STARTER else "folder", path, traits, channels)


def list_models(folder: Path) -> list[tuple[Path, Base | str]]:
    """Each model in the folder and two levels below it, with what it is or why it cannot be used."""
    if not folder.expanduser().is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    found: list[tuple[Path, Base | str]] = []

    def look(here: Path, depth: int) -> None:
        for path in sorted(here.glob("[!.]*")):
            if index_file(path).is_file() or (path.is_file() and path.suffix.lower() in (".safetensors", ".ckpt")):
                if path.suffix == ".config":
                    continue
                try:
                    base = identify(str(path))
                    if base.traits and base.parameters > base.traits.parameters:
                        check_size(base)
                    found.append((path, base))
                except (InputError, OSError) as error:
                    found.append((path, str(error)))
            elif path.is_dir() and depth:
                look(path, depth - 1)

    look(folder.expanduser().absolute(), 2)
    return found
