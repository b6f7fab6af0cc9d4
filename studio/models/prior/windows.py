"""Cuts a text of any length into windows that its encoder can read."""

import functools
from pathlib import Path

from studio.errors import InputError

_LONGEST = 128  # sentence encoders were trained on about this many tokens, whatever they accept


class Windows:
    def __init__(self, folder: Path) -> None:
        from studio.models.libraries import IMPORTING, transformers

        try:
            with IMPORTING:
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
            self._before, *self._after = self.tokenizer("")["input_ids"]
            self.size: int = min(_LONGEST, config.max_position_embeddings) - 1 - len(self._after)
        except Exception as error:  # tokenizers raises a bare Exception
            raise InputError(f"The setting 'text_encoder' names a model that cannot read text: {error}") from error

    def cut(self, text: str) -> tuple[list[list[int]], list[int]]:
        """Each window's tokens, and where in the text it ends."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids, offsets = encoded["input_ids"], [(0, 0), *encoded["offset_mapping"]]
        starts = range(0, max(1, len(ids)), self.size)
        windows = [[self._before, *ids[start : start + self.size], *self._after] for start in starts]
        return windows, [offsets[min(start + self.size, len(ids))][1] for start in starts]


shared_windows = functools.lru_cache(2)(Windows)
"""For inspections. A run has its own."""
