"""Has a model write."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from studio.models.language.template import Template
from studio.progress import Progress


def answer(
    model: Any,
    template: Template,
    openings: Sequence[list[int]],
    most: int,
    progress: Progress,
    temperature: float = 0,
    *,
    verbatim: bool = False,
    shown: Mapping[str, Any] | None = None,
) -> list[tuple[str, bool]]:
    """For each opening, what follows it and whether that stopped by itself.

    `verbatim` keeps the control tokens, which may be part of a call. `shown` holds the model's inputs for pictures.
    """
    longest, stops, decode = max(map(len, openings)), template.stop_ids, template.tokenizer.decode
    ids = torch.tensor([[stops[0]] * (longest - len(row)) + row for row in openings], device=model.device)
    real = torch.tensor([[0] * (longest - len(row)) + [1] * len(row) for row in openings], device=model.device)

    def watch(so_far: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        progress.check()
        progress.show_text(decode(so_far[0, longest:], skip_special_tokens=not verbatim))
        return so_far.new_zeros(len(so_far), dtype=torch.bool)

    sampling = {"do_sample": True, "temperature": temperature, "top_p": 0.9} if temperature else {"do_sample": False}
    config = GenerationConfig(
        max_new_tokens=most, eos_token_id=stops, pad_token_id=stops[0], use_cache=True, **sampling
    )
    written = model.generate(
        input_ids=ids, attention_mask=real, generation_config=config, stopping_criteria=[watch], **shown or {}
    )
    answers = []
    for row in written[:, longest:].tolist():
        end = next((place for place, token in enumerate(row) if token in stops), None)
        answers.append((decode(row[:end], skip_special_tokens=not verbatim), end is not None))
    return answers
