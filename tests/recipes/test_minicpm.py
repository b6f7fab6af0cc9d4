"""MiniCPM 4 on Granite's classes. The references are its published code's, as `benchmarks/minicpm.py` prints them."""

import contextlib
import json
import runpy

import pytest
import torch

from studio.engine.checkpoints import read_checkpoint
from studio.engine.session import load_result
from studio.models.language import facts
from studio.models.language.adapted import Adapted
from studio.models.pretrained import look_up
from tests.support.minicpm import CONFIG, IDS, VARIANTS, write_minicpm
from tests.support.running import finished, open_task
from tests.support.small import CHAT, byte_tokenizer, write_rows

LAST_LOGITS = {
    "as MiniCPM4.1": [-0.89847, -0.84373, -0.32395, 0.666, 0.63266],
    "beyond its first reach": [0.61513, 0.38978, 0.51704, -0.2287, -0.59945],
    "tied, with plain positions": [-0.0955, 0.05292, -0.10842, 0.16055, 0.0317],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_computes_what_its_published_code_does(variant, tmp_path):
    model = Adapted(write_minicpm(tmp_path, VARIANTS[variant]), "cpu", torch.float32, "full", False).model
    assert model(IDS).logits[0, -1, :5].tolist() == pytest.approx(LAST_LOGITS[variant], abs=5e-5)


@pytest.mark.parametrize("more", [{"num_experts": 8}, {"sparse_config": {"topk": 64}}])
def test_what_granite_cannot_compute_is_left_to_its_own_code(more, tmp_path):
    assert facts.needs_remote_code(look_up(str(write_minicpm(tmp_path, CONFIG | more))))


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [False, True])
def test_the_preset_trains_packed_without_its_code_and_both_cards_load_the_result(trusted, studio, tmp_path):
    byte_tokenizer().save_pretrained(base := write_minicpm(tmp_path / "minicpm"))
    stated = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(stated | {"tokenizer_class": "LlamaTokenizer"}))
    settings = CHAT | {
        "base": str(base),
        "max_length": 128,
        "steps": 8,
        "preview_count": 1,
        "trust_remote_code": trusted,
    }
    settings |= {"export_precision": "fp32", "frozen_weights": "full" if trusted else "4bit"}

    summary = finished(studio.train("chat-minicpm-8b", write_rows(tmp_path / "rows.jsonl"), settings))

    assert summary["metrics"]["val_loss"] < 0.95 * summary["baseline"]["val_loss"]
    run = studio.run(summary["run"])
    load_result(task := open_task(studio, run), read_checkpoint(run, 8, trainer=False))
    assert task.packs
    examples = []
    for format in ("peft", "merged"):
        export = studio.export(run, format, precision="fp32").result()
        (export.folder / base.name).symlink_to(base)  # a card does not tell where a base's folder is
        with contextlib.chdir(export.folder):
            examples.append(runpy.run_path("example.py"))
    adapter, merged = (example["model"](IDS).logits for example in examples)
    torch.testing.assert_close(adapter, merged, atol=1e-3, rtol=1e-3)
    if trusted:
        torch.testing.assert_close(adapter, task.model()(IDS).logits, atol=1e-3, rtol=1e-3)
    for example in examples:
        assert example["tokenizer"]("a b").input_ids == byte_tokenizer()("a b").input_ids
