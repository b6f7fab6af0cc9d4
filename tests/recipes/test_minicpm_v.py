"""A tiny random MiniCPM-V 4.6 of the real classes, whose language part has recurrent layers."""

import contextlib
import runpy

import pytest
import torch

from studio.engine.checkpoints import read_checkpoint
from studio.engine.session import load_result
from tests.support.gguf_vision_bases import write_colours, write_vision_base
from tests.support.running import finished, open_task, result
from tests.support.small import CHAT, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    base = write_vision_base(tmp_path_factory.mktemp("base") / "minicpm-v", "minicpm-v")
    return CHAT | {"base": str(base), "steps": 5, "epochs": None, "preview_count": 1, "export_precision": "fp32"}


def test_given_only_text_its_language_part_trains_padded_and_both_cards_load_it(studio, settings, tmp_path):
    summary = finished(studio.train("chat-smol", write_rows(tmp_path / "rows.jsonl"), settings))

    assert summary["metrics"]["val_loss"] < 0.95 * summary["baseline"]["val_loss"]
    run, ids = studio.run(summary["run"]), torch.arange(30)[None]
    assert all(".language_model." in name for name in result(run))
    load_result(task := open_task(studio, run), read_checkpoint(run, 5, trainer=False))
    assert not task.packs
    for format in ("peft", "merged"):
        export = studio.export(run, format, precision="fp32").result()
        (export.folder / "minicpm-v").symlink_to(settings["base"])  # a card does not tell where a base's folder is
        with contextlib.chdir(export.folder):
            loaded = runpy.run_path("example.py")["model"]
        torch.testing.assert_close(loaded(ids).logits, task.model()(ids).logits, atol=1e-3, rtol=1e-3)


def test_its_preset_trains_on_pictures(studio, settings, tmp_path):
    summary = finished(studio.train("chat-vision-minicpm", write_colours(tmp_path / "colours"), settings))

    assert summary["metrics"]["val_loss"] < 0.9 * summary["baseline"]["val_loss"]
    assert summary["metrics"]["val_loss_wrong_input"] != summary["metrics"]["val_loss"]
    assert summary["exports"]["peft"]
