"""Tells a plain LoRA file from the other kinds of adapter, by its header."""

import re
from pathlib import Path

from studio.errors import InputError
from studio.models.header import read_header

TEXT_ENCODER = ("lora_te", "text_encoder")
"""How the names of the tensors begin that adapt a text encoder."""

_KINDS = {
    "a DoRA": r"dora_scale|lora_magnitude_vector|\.magnitude",
    "a LoHa": r"\.hada_",
    "a LoKr": r"\.lokr_",
    "an OFT": r"\.b?oft_",
    "a LoCon with Tucker cores": r"\.lora_mid",
}
_PLAIN = re.compile(r".*((down|up|lora_[AB](\.\w+)?)\.weight|\.alpha)")


def check_plain_lora(path: Path, with_text: bool = False) -> None:
    """diffusers would load the part of such a file that looks like a LoRA, and drop the rest without a word."""
    keys = [key for key in read_header(path).shapes if with_text or not key.startswith(TEXT_ENCODER)]
    kind = next((kind for kind, pattern in _KINDS.items() if any(re.search(pattern, key) for key in keys)), "")
    others = [key for key in keys if not _PLAIN.fullmatch(key)]
    if not kind and others and any("lora" in key for key in keys):
        kind = f"more than a LoRA (it holds {others[0][:100]})"
    if kind:
        raise InputError(
            f"The file {path.name} in 'init_lora' is {kind}, and training can go on only from a plain LoRA or LoCon. "
            "Merge it into the base with your own tools and train on that, or leave 'init_lora' empty."
        )
