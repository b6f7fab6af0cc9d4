"""Builds a model without weights and fills it a module at a time, so that it is never whole in RAM unless it stays."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights
from diffusers.loaders import single_file_utils as stock
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES
from torch import nn

from studio.models.diffusion.bases import DENOISER_PREFIX, PART_PREFIXES
from studio.models.lazy import Lazy

State = dict[str, Lazy]
Place = Callable[[str, nn.Module], object]
"""Takes a module, by name, as soon as its own tensors are there. Its children have come before it."""
Trim = Callable[[Any], object]
"""Deletes from a model without weights the modules that are not needed."""
# Which of these a text encoder's names begin with depends on its class, and on what wrote the file.
_WRAPPERS = re.compile(r"^((text_|language_)?model\.)*")


class MisfitError(ValueError):
    """The stored tensors are not those of the model."""


def empty(kind: Any, folder: Path, dtype: torch.dtype, **changes: Any) -> Any:
    """Buffers that no file holds, such as rotary frequencies, are real."""
    with init_empty_weights(include_buffers=False):
        if issubclass(kind, diffusers.ModelMixin):
            return kind.from_config(kind.load_config(folder) | changes)
        return kind._from_config(kind.config_class.from_pretrained(folder), dtype=dtype)


def _under(state: State, prefix: str) -> State:
    return {key[match.end() :]: value for key, value in state.items() if (match := re.match(prefix, key))}


def own_names(model: Any, state: State) -> State:
    """From the names of any version of the model's own library."""
    if isinstance(model, diffusers.ModelMixin):
        model._fix_state_dict_keys_on_load(state := dict(state))
        return state
    bare = {_WRAPPERS.sub("", key): key for key in model.state_dict()}
    return {bare.get(_WRAPPERS.sub("", key), key): value for key, value in state.items()}


def from_single_file(model: Any, part: str, state: State) -> State:
    """From the names of the original code, which checkpoints and ComfyUI's files keep."""
    config, names = model.config, model.state_dict().keys()
    state = _under(state, PART_PREFIXES.get(part, re.escape(DENOISER_PREFIX))) or state
    # A counter or a tied weight may be left out, so the names that most of a model has decide.
    if len(names & (same := own_names(model, state)).keys()) > 0.9 * len(names):
        return same
    if part == "unet":
        state = stock.convert_ldm_unet_checkpoint({DENOISER_PREFIX + key: state[key] for key in state}, config)
    elif part == "controlnet":
        state = stock.convert_controlnet_checkpoint(dict(state), config)
    elif part == "vae" and "latent_channels" in config:
        # FLUX.2's keeps these two inside its halves, and has a batch norm that diffusers' converter passes over.
        state = {re.sub(r"^(en|de)coder\.(?=(post_)?quant_conv)", "", key): value for key, value in state.items()}
        norm = {key: value for key, value in state.items() if key.startswith("bn.")}
        state = norm | stock.convert_ldm_vae_checkpoint(state, config)
    elif part == "vae":  # a video model's
        state = stock.convert_wan_vae_to_diffusers(dict(state))
    elif part == "transformer":
        convert: Any = SINGLE_FILE_LOADABLE_CLASSES[type(model).__name__]["checkpoint_mapping_fn"]
        state = convert(checkpoint=dict(state), config=config)
    elif part == "text_encoder_2":
        state = stock.convert_open_clip_checkpoint(model, state, "")
    return own_names(model, state)


def _ties(model: Any) -> Mapping[str, str]:
    return getattr(model, "all_tied_weights_keys", None) or {}


def _precision(model: Any, key: str, dtype: torch.dtype) -> torch.dtype:
    """A model of diffusers' may name modules that its own loader keeps in fp32."""
    kept = model._keep_in_fp32_modules if isinstance(model, diffusers.ModelMixin) else None
    return torch.float32 if set(kept or ()) & set(key.split(".")) else dtype


def fitted(model: Any, state: State, dtype: torch.dtype) -> State:
    """The model's tensors and no others, in its order and in this precision. A tied one may be left out."""
    chosen = {}
    for key, wanted in model.state_dict().items():
        if (stored := state.get(key)) is None:
            if _ties(model).get(key) in chosen:
                continue
            if not wanted.is_meta and not wanted.is_floating_point():  # a counter, which its default serves
                stored = Lazy(wanted.to("meta"), wanted.clone)
            else:
                raise MisfitError(f"{key} is missing")
        if stored.shape != wanted.shape:
            raise MisfitError(f"{key} has the shape {list(stored.shape)}, not {list(wanted.shape)}")
        chosen[key] = stored.to(_precision(model, key, dtype) if wanted.is_floating_point() else wanted.dtype)
    return chosen


def _children_first(module: nn.Module, name: str = "") -> Iterator[tuple[str, nn.Module]]:
    for own, child in module.named_children():
        yield from _children_first(child, f"{name}.{own}" if name else own)
    yield name, module


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    """A slice of a fused tensor would keep all of it alive."""
    return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor.contiguous()


def fill(model: Any, state: State, place: Place | None = None) -> Any:
    """`state` is `fitted` to the model, which comes back frozen."""
    model.requires_grad_(False).eval()
    for name, module in _children_first(model):
        parameters = [leaf for leaf, _ in module.named_parameters(recurse=False)]
        buffers = [leaf for leaf, _ in module.named_buffers(recurse=False)]
        for leaf in parameters + buffers:
            key = f"{name}.{leaf}" if name else leaf
            if leaf in buffers:
                if key in state:
                    setattr(module, leaf, _alone(state[key].read()))
            elif key in state:
                setattr(module, leaf, nn.Parameter(_alone(state[key].read()), requires_grad=False))
            else:
                setattr(module, leaf, model.get_parameter(_ties(model)[key]))
        if place and (parameters or buffers):
            place(name, module)
    return model
