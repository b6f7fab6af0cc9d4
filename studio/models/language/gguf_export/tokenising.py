"""Tokenises by a GGUF's metadata alone, as llama.cpp does."""

import re
from itertools import pairwise
from typing import Any

from gguf import TokenType
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from studio.models.language.gguf_export import splitting
from studio.models.language.gguf_export.vocabulary import SPACE


class StoredTokenizer:
    def __init__(self, metadata: dict[str, Any]) -> None:
        self.stated = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        self.ids = {token: id for id, token in enumerate(self.stated["tokens"])}
        kinds = zip(self.stated["tokens"], self.stated["token_type"], strict=True)
        whole = [token for token, kind in kinds if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)]
        self.whole = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True)))})")
        self.byte_level = self._byte_level() if self.stated["model"] == "gpt2" else None

    def _byte_level(self) -> Any:
        name = self.stated["pre"]
        merges = [tuple(merge.split(" ")) for merge in self.stated["merges"] if merge.strip(" ")]
        tokenizer = Tokenizer(models.BPE(self.ids, merges, ignore_merges=name == splitting.TAKES_WHOLE_WORDS))
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.PATTERNS[name]]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, as_bytes])
        return tokenizer

    def _sentencepiece(self, text: str) -> list[int]:
        pieces = list((" " + text if self.stated["add_space_prefix"] else text).replace(" ", SPACE))
        while joinable := [
            (-self.stated["scores"][self.ids[left + right]], at)
            for at, (left, right) in enumerate(pairwise(pieces))
            if left + right in self.ids
        ]:
            _, at = min(joinable)
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
        ids = []
        for piece in pieces:
            ids += [self.ids[piece]] if piece in self.ids else [self.ids[f"<0x{byte:02X}>"] for byte in piece.encode()]
        return ids

    def encode(self, text: str) -> list[int]:
        """Adds no start token."""
        ids = []
        for index, part in enumerate(self.whole.split(text)):
            if index % 2:
                ids.append(self.ids[part])
            elif part:
                ids += self.byte_level.encode(part).ids if self.byte_level else self._sentencepiece(part)
        return ids
