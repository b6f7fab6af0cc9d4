"""Cuts a text of any length into windows that its encoder can read."""

from typing import Any

_LONGEST = 128  # sentence encoders were trained on about this many tokens, whatever they accept


class TextWindows:
    def __init__(self, tokenizer: Any, config: Any) -> None:
        """From the encoder's tokenizer and configuration."""
        self.tokenizer = tokenizer
        self._before, *self._after = tokenizer("")["input_ids"]
        self.size: int = min(_LONGEST, config.get_text_config().max_position_embeddings) - 1 - len(self._after)

    def cut(self, text: str) -> tuple[list[list[int]], list[int]]:
        """Each window's tokens, and where in the text it ends."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids, offsets = encoded["input_ids"], [(0, 0), *encoded["offset_mapping"]]
        starts = range(0, max(1, len(ids)), self.size)
        windows = [[self._before, *ids[start : start + self.size], *self._after] for start in starts]
        return windows, [offsets[min(start + self.size, len(ids))][1] for start in starts]
