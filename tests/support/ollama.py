"""The real Ollama, on a loopback port and in a folder of its own, so that the user's is never touched."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
import tokenizers
import torch
import transformers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN_PATTERN

from tests.support.running import finished
from tests.support.small import CHAT, CHATML, causal, write_rows

SYSTEM = 'Be "brief".\nFROM now'


class Ollama:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            host = f"127.0.0.1:{free.getsockname()[1]}"
        self.variables = {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": str(folder / "models")}
        self.environment = os.environ | self.variables | {"HOME": str(folder), "USERPROFILE": str(folder)}
        self.client = httpx.Client(base_url=f"http://{host}/api/", timeout=300, trust_env=False)

    def post(self, route, **body):
        answer = self.client.post(route, json=body).json()
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer

    def names(self):
        return sorted(model["name"].removesuffix(":latest") for model in self.client.get("tags").json()["models"])

    def create(self, name, modelfile):
        done = subprocess.run(
            ["ollama", "create", name, "--file", modelfile], env=self.environment, capture_output=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode().rpartition("Error: ")[2])

    def chat(self, name, turns, most=8, options=None, **more):
        options = {"num_thread": 1, "num_gpu": 0, "num_predict": most} | (options or {})
        return self.post("chat", model=name, messages=turns, stream=False, options=options, **more)

    def prompt(self, name, turns, **more):
        return self.chat(name, turns, _debug_render_only=True, **more)["_debug_info"]["rendered_template"]


@contextmanager
def serving(folder):
    ollama = Ollama(folder)
    with (folder / "ollama.log").open("wb") as log:
        server = subprocess.Popen(["ollama", "serve"], env=ollama.environment, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with suppress(httpx.TransportError):
                ollama.names()
                break
            assert server.poll() is None, (folder / "ollama.log").read_text()
            time.sleep(0.1)
        yield ollama
    finally:
        ollama.client.close()
        server.terminate()
        server.wait()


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
