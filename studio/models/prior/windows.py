"""The windows of a text encoder that is on this computer."""

import functools
from pathlib import Path

from studio.errors import InputError
from studio.models.prior.standalone.windows import TextWindows


class Windows(TextWindows):
    def __init__(self, folder: Path) -> None:
        from studio.models.libraries import IMPORTING, transformers

        try:
            with IMPORTING:
                tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            super().__init__(tokenizer, config)
        except Exception as error:  # tokenizers raises a bare Exception
            raise InputError(f"The setting 'text_encoder' names a model that cannot read text: {error}") from error


shared_windows = functools.lru_cache(2)(Windows)
"""For inspections. A run has its own."""
