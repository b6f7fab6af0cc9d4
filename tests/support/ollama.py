"""Tiny models for the real Ollama, and ways to point the studio at a server that is not the user's."""

import os
import re
import shutil
import socket
import sys
from contextlib import contextmanager

import pytest
import tokenizers
import torch
import transformers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN_PATTERN

from benchmarks.ollama_server import serving
from tests.support.running import finished
from tests.support.small import CHAT, CHATML, causal, write_rows

SYSTEM = 'Be "brief".\nFROM now'


def installed():
    if not shutil.which("ollama"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Ollama is not installed")


@contextmanager
def serving_the_studio(folder, monkeypatch):
    installed()
    with serving(folder) as ollama:
        for name, value in ollama.variables.items():
            monkeypatch.setenv(name, value)
        yield ollama


@contextmanager
def not_running(monkeypatch):
    """Points the studio at a port that is held here, and on which nothing listens."""
    installed()
    if sys.platform != "linux":
        pytest.skip("the program would start the user's own Ollama app")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{held.getsockname()[1]}")
        yield


def worded_tokenizer(template=CHATML, pattern=QWEN_PATTERN, adds_start=False):
    """Ollama loads no tokenizer without merges. This one has few, and cuts text as a real model's does."""
    inner, cutting = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    inner.pre_tokenizer = cutting.Sequence(
        [
            cutting.Split(tokenizers.Regex(pattern), "isolated"),
            cutting.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    inner.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=cutting.ByteLevel.alphabet(), show_progress=False)
    inner.train_from_iterator(["It's (almost) time.\n\nSay system, user or assistant? Aye!"], trainer)
    inner.add_special_tokens(["<|begin|>", "<|start|>", "<|end|>", "<|endoftext|>"])
    if adds_start:
        begin = [("<|begin|>", inner.token_to_id("<|begin|>"))]
        inner.post_processor = tokenizers.processors.TemplateProcessing("<|begin|> $A", special_tokens=begin)
    ends = {"bos_token": "<|begin|>", "eos_token": "<|end|>", "pad_token": "<|end|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template, **ends)


def write_model(folder, tokenizer, kind="Llama", **changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    model = causal(kind, **sizes | changes)
    # Ollama passes over a zero byte and a part of a character, so only plain text is left likely.
    for id in range(len(tokenizer)):
        if not re.fullmatch(r"[ -~\n]+", tokenizer.decode(id)):
            model.lm_head.weight.data[id] *= 0.1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def trained(studio, folder, kind="Llama", **settings):
    """A run whose answers start with "Aye", given enough steps."""
    tokenizer = worded_tokenizer("{{ bos_token }}" + CHATML, adds_start=True)
    base = write_model(folder / "base", tokenizer, kind, max_position_embeddings=2048, head_dim=16)
    settings = CHAT | {"base": str(base), "system": SYSTEM, "preview_count": 0} | settings
    return studio.run(finished(studio.train("chat-smol", write_rows(folder / "rows.jsonl"), settings))["run"])
