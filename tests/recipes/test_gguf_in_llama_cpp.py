"""Holds each architecture's GGUF, in the real llama.cpp, to what transformers makes of the trained model."""

import os
import shutil

import pytest
import torch

from benchmarks.llama_server import PROGRAM, serving
from studio.engine.checkpoints import read_checkpoint
from studio.engine.session import _load_result
from tests.support.gguf_bases import BASES, TEXTS, write_base
from tests.support.running import open_task, trained
from tests.support.small import CHAT, write_rows

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which(PROGRAM) and not os.environ.get("CI"), reason="needs llama.cpp"),
]
SYSTEM = 'Say "aye" \\n {{ 1 + 1 }} {% if x -%} {# é #}\n\tand it\'s 🙂'
ASKED = [{"role": "user", "content": "Say 2?"}]
QUICK = CHAT | {"system": SYSTEM, "preview_count": 1, "preview_tokens": 1}


def trained_task(studio, run):
    _load_result(task := open_task(studio, run), read_checkpoint(run, max(run.checkpoints()), trainer=False))
    return task


def error_of_prediction(server, model, ids):
    """Over the tokens that llama.cpp finds likeliest, as a share of how much their scores vary."""
    options = {"n_predict": 1, "n_probs": 200, "temperature": 0, "logit_bias": [[ids[-1], 1000]]}
    [written] = server.ask("completion", prompt=ids, **options)["completion_probabilities"]
    found = {one["id"]: one["logprob"] for one in written["top_logprobs"]}
    with torch.no_grad():
        wanted = model(input_ids=torch.tensor([ids])).logits[0, -1].log_softmax(-1)[list(found)]
    return float((torch.tensor(list(found.values())) - wanted).norm() / (wanted - wanted.mean()).norm())


@pytest.mark.parametrize(("name", "cuts"), [*((name, None) for name in BASES), ("smol", "gpt2"), ("smol", "qwen35")])
def test_llama_cpp_writes_tokenises_and_predicts_as_in_training(studio, tmp_path, name, cuts):
    base = write_base(tmp_path / "base", name, cuts)
    run = trained(studio, "chat-smol", write_rows(tmp_path / "rows.jsonl"), QUICK | {"base": str(base)})
    task = trained_task(studio, run)
    template, turns = task.template, [{"role": "system", "content": SYSTEM}, *ASKED]
    with serving(studio.export(run, "gguf").result().path) as server:
        prompt = server.ask("apply-template", messages=ASKED)["prompt"]
        assert server.ask("tokenize", content=prompt, add_special=True)["tokens"] == template.opening(turns)
        for text in (f"<|start|>{text}<|end|><think>{text}" for text in TEXTS):
            assert server.tokens(text) == template.tokenizer.encode(text, add_special_tokens=False)
        ids = template.opening(turns)
        assert error_of_prediction(server, task.model(), ids) < 0.01
        with task.adapted.wrapper.disable_adapter():
            assert error_of_prediction(server, task.model(), ids) > 0.1


@pytest.mark.parametrize(("name", "precision"), [("qwen3", "q8_0"), ("longrope", "q8_0"), ("llama3", "fp16")])
def test_llama_cpp_answers_as_taught_and_stops(studio, tmp_path, name, precision):
    settings = QUICK | {"base": str(write_base(tmp_path / "base", name)), "steps": 40, "rank": 8, "system": "Sail."}
    run = trained(studio, "chat-smol", write_rows(tmp_path / "rows.jsonl"), settings)
    with serving(studio.export(run, "gguf", precision=precision).result().path) as server:
        [choice] = server.ask("v1/chat/completions", messages=ASKED, temperature=0, max_tokens=20)["choices"]
    assert "Aye" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
