"""Trains a tokenizer, and cuts documents into sequences."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

END, UNKNOWN = "<|end|>", "<|unknown|>"
END_ID = 0
LONGEST_SCRAP = 10


def _pieces(text: str) -> list[str]:
    """A whole book at once would take gigabytes. Cutting before a space changes no token."""
    return re.findall(r".{1,8000}\Z|.{4000,8000}(?<=\S)(?= \S)|.{8000}", text, re.DOTALL)


def train_tokenizer(texts: Sequence[str], kind: str, vocabulary: int) -> Tokenizer:
    if kind == "characters":
        counts = Counter[str]()
        for text in texts:
            counts.update(text)
        known = [END, UNKNOWN, *sorted(character for character, _ in counts.most_common(vocabulary - 2))]
        tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(known)}, [], unk_token=UNKNOWN))
        tokenizer.decoder = decoders.Fuse()
        tokenizer.add_special_tokens([END])
        return tokenizer
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=2,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((piece for text in texts for piece in _pieces(text)), trainer)
    return tokenizer


def encode(tokenizer: Tokenizer, text: str) -> np.ndarray:
    tokenizer.encode_special_tokens = True  # a text that spells one out stays text
    return np.concatenate(
        [np.zeros(0, np.int32), *(np.array(tokenizer.encode(p).ids, np.int32) for p in _pieces(text))]
    )


def token_bytes(tokenizer: Tokenizer) -> list[int]:
    """How much UTF-8 each token stands for."""
    tokens = [tokenizer.id_to_token(id) or "" for id in range(tokenizer.get_vocab_size())]
    by_bytes = tokenizer.pre_tokenizer is not None
    return [{END: 0, UNKNOWN: 1}.get(token, len(token) if by_bytes else len(token.encode())) for token in tokens]


def cuts(tokens: int, length: int) -> list[tuple[int, int]]:
    """For a document of so many tokens after its start token: each sequence's start and how many it predicts."""
    return [
        (start, size) for start in range(0, tokens, length) if (size := min(length, tokens - start)) > LONGEST_SCRAP
    ]
