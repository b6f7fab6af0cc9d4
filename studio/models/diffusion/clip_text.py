"""Prompts of any length for CLIP, which reads 75 tokens at a time.

As in ComfyUI, each chunk is encoded by itself, between a start and an end token of its own, and the results are
joined. Attention over a text that is repeated whole gives what it gives over the text once, so that is how texts of
different lengths are brought to one.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

K = TypeVar("K")
Tensors = dict[str, torch.Tensor]
_IN_CHUNKS = {"padding": "max_length", "truncation": True, "return_overflowing_tokens": True}


@dataclass(frozen=True)
class ClipText:
    tokenizers: Sequence[Any]
    pooled: bool
    no_prompt_is_zeros: bool
    first_chunk_only: bool = False

    def _chunks(self, text: str) -> torch.Tensor:
        """By chunk, place and tokenizer. One that needs fewer chunks than another gets empty ones."""
        each = [tokenizer(text, **_IN_CHUNKS).input_ids for tokenizer in self.tokenizers]
        count = max(map(len, each))
        for own, tokenizer in zip(each, self.tokenizers, strict=True):
            own += tokenizer("", **_IN_CHUNKS).input_ids * (count - len(own))
        return torch.tensor(each).permute(1, 2, 0)[: 1 if self.first_chunk_only else count]

    def tokens(self, prompt: str | None) -> Tensors:
        """`weight` multiplies the embedding. An encoder that is trained then has a gradient at every step."""
        weight = 0.0 if prompt is None and self.no_prompt_is_zeros else 1.0
        return {"tokens": self._chunks(prompt or "").flatten(0, 1), "weight": torch.tensor([weight])}

    def embeddings(self, encoders: Sequence[Any], texts: Tensors, lengths: Sequence[int]) -> Tensors:
        """Of a padded batch of what `tokens` gives, padded in turn, by the pipeline's argument names."""
        size = self.tokenizers[0].model_max_length
        chunks = torch.cat([text[:length] for text, length in zip(texts["tokens"], lengths, strict=True)])
        outputs = [
            encoder(ids.reshape(-1, size).contiguous(), output_hidden_states=self.pooled)
            for encoder, ids in zip(encoders, chunks.unbind(1), strict=True)
        ]
        states = torch.cat([one.hidden_states[-2] if self.pooled else one.last_hidden_state for one in outputs], dim=-1)
        weights = texts["weight"].to(states.dtype)
        padded = pad_sequence([*states.flatten(0, 1).split([*lengths])], batch_first=True)
        found = {"prompt_embeds": padded * weights[..., None]}
        if self.pooled:  # of the first chunk, as in ComfyUI and in kohya's scripts
            summaries = outputs[-1].text_embeds.split([length // size for length in lengths])
            found["pooled_prompt_embeds"] = torch.stack([own[0] for own in summaries]) * weights
        return found

    def embedding(self, encoders: Sequence[Any], tokens: Tensors, device: str) -> Tensors:
        """Of one text, as a batch of one."""
        batch = {name: value[None].to(device) for name, value in tokens.items()}
        return self.embeddings(encoders, batch, [len(tokens["tokens"])])

    def snippet(self, prompt: str) -> list[str]:
        """Lines that do the same in an example, if the stock pipeline would cut its prompt short."""
        if len(self._chunks(prompt)) == 1:
            return []
        readers = ", ".join(
            f"(pipe.tokenizer{end}, pipe.text_encoder{end})" for end in ("", "_2")[: len(self.tokenizers)]
        )
        states, zeros = (
            "hidden_states[-2]" if self.pooled else "last_hidden_state",
            " * 0" if self.no_prompt_is_zeros else "",
        )
        pooled = [
            '        "pooled_prompt_embeds": last.text_embeds[:1],',
            f'        "negative_pooled_prompt_embeds": last_of_empty.text_embeds{zeros},',
        ]
        return [
            "",
            "",
            "@torch.no_grad()",
            "def read(text):  # the pipeline would stop after 75 tokens, so CLIP is given them in chunks",
            f"    readers, outputs = [{readers}], []",
            f"    how = {_IN_CHUNKS!r}",
            "    each = [tokenizer(text, **how).input_ids for tokenizer, _ in readers]",
            "    for ids, (tokenizer, encoder) in zip(each, readers):",
            '        ids = ids + tokenizer("", **how).input_ids * (max(map(len, each)) - len(ids))',
            "        outputs.append(encoder(torch.tensor(ids, device=device), output_hidden_states=True))",
            f"    return torch.cat([output.{states} for output in outputs], dim=-1), outputs[-1]",
            "",
            "",
            "def encode(prompt):",
            '    (chunks, last), (empty, last_of_empty) = read(prompt), read("")',
            "    return {",
            '        "prompt_embeds": chunks.flatten(0, 1)[None],',
            f'        "negative_prompt_embeds": empty.repeat(1, len(chunks), 1){zeros},',
            *(pooled if self.pooled else ()),
            "    }",
            "",
        ]


def repeated(embedding: torch.Tensor, length: int) -> torch.Tensor:
    """To a length that its own divides."""
    return embedding.repeat(length // len(embedding), 1)


def evened(texts: Mapping[K, Tensors]) -> dict[K, Tensors]:
    length = math.lcm(*(len(one["prompt_embeds"]) for one in texts.values()))
    return {text: one | {"prompt_embeds": repeated(one["prompt_embeds"], length)} for text, one in texts.items()}


def passes(lengths: Sequence[int]) -> dict[int, list[int]]:
    """By the length that they are repeated to, the positions of the texts that share a pass through the UNet.

    None grows longer than the batch's longest, as it could with the least common multiple.
    """
    found = defaultdict(list)
    for position, own in enumerate(lengths):
        found[max(length for length in lengths if length % own == 0)].append(position)
    return dict(found)
