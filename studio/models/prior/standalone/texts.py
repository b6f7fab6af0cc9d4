"""From a text to what the prior reads: a vector for each of its windows."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .windows import TextWindows


def embed_windows(encoder: Any, windows: list[list[int]]) -> Tensor:
    """CLIP has an embedding of its own. A sentence encoder's is the sum over the tokens. Neither has unit length."""
    longest = max(map(len, windows))
    ids = torch.tensor([row + row[-1:] * (longest - len(row)) for row in windows], device=encoder.device)
    real = torch.tensor([[1] * len(row) + [0] * (longest - len(row)) for row in windows], device=encoder.device)
    if hasattr(encoder, "get_text_features"):
        return encoder.get_text_features(input_ids=ids, attention_mask=real).pooler_output  # type: ignore[no-any-return]
    return (encoder(input_ids=ids, attention_mask=real)[0] * real[..., None]).sum(1)  # type: ignore[no-any-return]


@torch.no_grad()
def encode(text: str, encoder: Any, tokenizer: Any) -> Tensor:
    windows, _ = TextWindows(tokenizer, encoder.config).cut(text)
    # One at a time, because a text may be a whole file.
    return functional.normalize(torch.cat([embed_windows(encoder, [window]) for window in windows]), dim=-1)
