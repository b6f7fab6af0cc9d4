"""Gives a vision-language model its pictures: their tokens in a text, and their pixels beside it."""

import functools
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from studio.data.pictures import buckets
from studio.errors import InputError
from studio.models.language.template import Template, Tokens
from studio.models.libraries import IMPORTING
from studio.models.processors import limit_tiles, open_processor

_TEXT_INPUTS = ("input_ids", "attention_mask")
TOKEN_KINDS = ("token_type_ids", "mm_token_type_ids")
"""Some models want to be told, for each token, whether it is a picture's."""


class Sight:
    def __init__(self, name: str, folder: Path, template: Template, longest: int) -> None:
        """`longest` is the most pixels on a picture's side."""
        with IMPORTING:
            self.processor = template.processor or open_processor(name, folder)  # which says why there is none
        self.template, self.longest = template, longest
        self.placeholder: str = str(getattr(self.processor, "image_token", ""))
        self.placeholder_id: int = template.tokenizer.convert_tokens_to_ids(self.placeholder)
        shown = template.render([{"role": "user", "content": "?", "images": [""]}])
        if not self.placeholder or shown.count(self.placeholder) != 1:
            raise InputError(f"The template of {name} has no place for a picture, so it cannot be trained on them.")
        limit_tiles(self.processor, longest)
        self._runs = functools.lru_cache(4096)(self._runs_for)

    def reduced(self, picture: Image.Image, size: buckets.Size) -> Image.Image:
        """`size` is the picture's true one, which may have been decoded smaller."""
        return picture.convert("RGB").resize(self._size(size), Image.Resampling.LANCZOS)

    def _size(self, size: buckets.Size) -> buckets.Size:
        return buckets.within(size, self.longest) if max(size) > self.longest else size

    def _processed(self, pictures: Sequence[Image.Image]) -> Any:
        text = self.template.end_of_turn.join([self.placeholder] * len(pictures))
        return self.processor(text=[text], images=[list(pictures)], add_special_tokens=False, return_tensors="pt")

    def _runs_for(self, sizes: tuple[buckets.Size, ...]) -> list[list[int]]:
        """The tokens that stand for each picture depend on its size and its place alone."""
        ids = self._processed([Image.new("RGB", size) for size in sizes])["input_ids"][0].tolist()
        return [list(run) for apart, run in groupby(ids, self.template.stop_ids[0].__eq__) if not apart]

    def expanded(self, tokens: Tokens, sizes: Sequence[buckets.Size]) -> Tokens:
        """With each picture's tokens in the place of its placeholder."""
        if tokens.ids.count(self.placeholder_id) != len(sizes):
            raise ValueError(f"has {self.placeholder} in its text without a picture for it")
        runs = iter(self._runs(tuple(map(self._size, sizes))) if sizes else ())
        each = [next(runs) if id == self.placeholder_id else [id] for id in tokens.ids]
        trained = [on for on, run in zip(tokens.trained, each, strict=True) for _ in run]
        ends = tuple(end for end, run in zip(tokens.ends, each, strict=False) for _ in run)
        return Tokens([id for run in each for id in run], trained, tokens.text, ends)

    def inputs(self, pictures: Sequence[Image.Image], ids: Sequence[int]) -> dict[str, Any]:
        """All that the model needs beside these tokens. The pictures have been `reduced`."""
        if not pictures:
            return {}
        made = self._processed(pictures)
        found = {key: value for key, value in made.items() if key not in _TEXT_INPUTS}
        for key in found.keys() & TOKEN_KINDS:
            kinds = dict(zip(made["input_ids"][0].tolist(), found[key][0].tolist(), strict=True))
            found[key] = found[key].new_tensor([[kinds.get(id, 0) for id in ids]])
        return found
