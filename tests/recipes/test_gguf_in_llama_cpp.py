"""Holds each architecture's GGUF, in the real llama.cpp, to what transformers makes of the trained model."""

import base64
import os
import shutil

import pytest
import torch
from PIL import Image, ImageOps

from benchmarks.llama_server import PROGRAM, serving
from studio.engine.checkpoints import read_checkpoint
from studio.engine.session import load_result
from studio.models.language.gguf_export.export import projector_path
from tests.support.gguf_bases import BASES, TEXTS, write_base
from tests.support.gguf_vision_bases import SIDE, write_colours, write_vision_base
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
    load_result(task := open_task(studio, run), read_checkpoint(run, max(run.checkpoints()), trainer=False))
    return task


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def error_of_prediction(server, model, ids, prompt=None, **pictures):
    """Over the tokens that llama.cpp finds likeliest, as a share of how much their scores vary."""
    options = {"n_predict": 1, "n_probs": 200, "temperature": 0, "logit_bias": [[ids[-1], 1000]], "cache_prompt": False}
    [written] = server.ask("completion", prompt=prompt or ids, **options)["completion_probabilities"]
    found = {one["id"]: one["logprob"] for one in written["top_logprobs"]}
    with torch.no_grad():
        wanted = model(input_ids=torch.tensor([ids]), **pictures).logits[0, -1].log_softmax(-1)[list(found)]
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
    settings = QUICK | {"base": str(write_base(tmp_path / "base", name)), "steps": 60, "rank": 8, "system": "Sail."}
    run = trained(studio, "chat-smol", write_rows(tmp_path / "rows.jsonl"), settings)
    with serving(studio.export(run, "gguf", precision=precision).result().path) as server:
        [choice] = server.ask("v1/chat/completions", messages=ASKED, temperature=0, max_tokens=20)["choices"]
    [own] = studio.apply(run, ["Say 2?"], tmp_path, {"max_tokens": 20}).result()
    assert choice["message"]["content"].strip() == own.read_text("utf-8").strip() != ""
    assert choice["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("name", "laid_out"),
    [
        ("smolvlm", "ĊĊ <fake_token_around_image> <global-img>" + " <image>" * 16 + " <fake_token_around_image>"),
        ("minicpm-v", "<image>" + " <|image_pad|>" * 4 + " </image>"),
    ],
    ids=["smolvlm", "minicpm-v"],
)
def test_llama_cpp_sees_a_picture_as_transformers_does(studio, tmp_path, name, laid_out):
    base, data = write_vision_base(tmp_path / "base", name), write_colours(tmp_path / "colours")
    settings = QUICK | {"base": str(base), "system": "Look.", "picture_size": SIDE, "steps": 40, "rank": 8}
    run = trained(studio, "chat-vision", data, settings)
    task, export = trained_task(studio, run), studio.export(run, "gguf").result()
    second, tokenizer = projector_path(export.path), task.template.tokenizer
    ids = [*tokenizer.convert_tokens_to_ids(laid_out.split()), *tokenizer.encode("Which?")]
    with serving(export.path, "--mmproj", second) as server:
        prompt = {
            "prompt_string": server.ask("props")["media_marker"] + "Which?",
            "multimodal_data": [encoded(data / "0.png")],
        }
        picture = Image.open(data / "0.png")
        same, mirrored = (
            error_of_prediction(server, task.model(), ids, prompt, **task.sight.inputs([one], ids))
            for one in (picture, ImageOps.mirror(picture))
        )
        assert same < 0.02 < mirrored / 2
        for file, colour in (("0.png", "red"), ("1.png", "blue")):
            shown = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(data / file)}"}}
            asked = [{"role": "user", "content": [shown, {"type": "text", "text": "Which?"}]}]
            [choice] = server.ask("v1/chat/completions", messages=asked, temperature=0, max_tokens=20)["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == (colour, "stop")
