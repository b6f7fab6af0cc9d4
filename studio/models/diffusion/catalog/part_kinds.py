"""How a file of one text encoder or VAE is recognised by its header."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Shapes = Mapping[str, Sequence[int]]

_CLIP_POSITIONS = 77
# Neither a part of a larger model, such as Qwen3-VL, nor another Qwen: only Qwen3 has the norm.
_QWEN3 = {"model.embed_tokens.weight", "model.layers.26.self_attn.q_norm.weight", "model.norm.weight"}


@dataclass(frozen=True)
class PartKind:
    """A family declares its own beside its traits, if none of those here suits. No file may be of two kinds."""

    width_in: Callable[[Shapes], int | None]
    """A text encoder's hidden size, or a VAE's latent channels. None for a file of another kind."""
    config_key: str = "hidden_size"
    """Where a diffusers folder's configuration has that width."""


def _latent_channels(shapes: Shapes) -> int | None:
    decoder, encoder = shapes.get("decoder.conv_in.weight", []), shapes.get("encoder.conv_out.weight", [])
    # Video VAEs have a fifth axis, and FLUX.2's small one has a narrower decoder than its configuration says.
    return decoder[1] if len(decoder) == len(encoder) == 4 and decoder[0] == encoder[1] else None


def _clip_width(shapes: Shapes) -> int | None:
    name = "embeddings.position_embedding.weight"
    positions = shapes.get(name) or shapes.get(f"text_model.{name}")
    return positions[-1] if positions and positions[0] == _CLIP_POSITIONS else None


def _qwen3_width(shapes: Shapes) -> int | None:
    if shapes.keys() >= _QWEN3 and not any(re.search("vis(ual|ion)|pre_feedforward", key) for key in shapes):
        return shapes["model.embed_tokens.weight"][-1]
    return None


CLIP = PartKind(_clip_width)
QWEN3 = PartKind(_qwen3_width)
VAE = PartKind(lambda shapes: None if "bn.running_mean" in shapes else _latent_channels(shapes), "latent_channels")
"""SDXL's and SD1.5's cannot be told apart."""
NORMALISED_VAE = PartKind(
    lambda shapes: _latent_channels(shapes) if "bn.running_mean" in shapes else None, "latent_channels"
)
