"""What only a CUDA device can show."""

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.bench import open_loop
from studio.engine import devices
from tests.support.running import finished, weights
from tests.support.small import CHAT, QUANTUM, quick_detect, quick_prior, write_rows, write_trays

pytestmark = pytest.mark.gpu


def test_cuda_is_chosen_first_in_half_precision_and_works():
    device = devices.choose_device()
    assert (device.kind, device.precision) == ("cuda", "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16")
    devices.self_test(device)


def test_the_fp16_scaler_survives_a_resume(studio, toy):
    settings = {"device": "cuda", "precision": "fp16", "steps": 60}
    unbroken = finished(studio.train("toy", None, settings))
    toy.stop_after(20)
    finished(studio.wait(run := studio.resume(studio.train("toy", None, settings)["run"])))

    assert unbroken["metrics"]["val_loss"] < unbroken["baseline"]["val_loss"] / 5
    assert weights(run) == weights(studio.run(unbroken["run"]))


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("family", ["sdxl", "sd15", "klein"])
def test_each_family_trains_in_fp32_weights_exports_and_frees_the_card(family, precision, studio, pairs, quick, bases):
    settings = quick | {"base": str(bases.folder(family)), "device": "cuda", "precision": precision, "steps": 12}
    summary = finished(studio.train("pairs-starter", pairs, settings | {"gradient_checkpointing": True}))
    studio.export(summary["run"], "checkpoint").result()
    studio.close()

    saved = load_file(studio.run(summary["run"]).checkpoints()[12] / "weights.safetensors")
    assert {value.dtype for value in saved.values()} == {torch.float32}
    assert torch.cuda.memory_allocated() < 100e6  # cuBLAS keeps a workspace


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_starter_learns_the_sample_on_the_card(precision, studio):
    summary = finished(studio.train("pairs-starter", None, {"precision": precision}))
    assert summary["metrics"]["psnr"] > max(summary["baseline"]["psnr"] + 6, summary["metrics"]["psnr_wrong_input"] + 4)


@pytest.mark.parametrize(
    "changes",
    [{"compile": "blocks"}, {"compile": "graphs"}, {"frozen_weights": "fp8"}, {"frozen_weights": "4bit"}],
    ids=str,
)
def test_each_speed_up_and_saving_keeps_the_result_close(changes, studio, pairs, quick):
    settings = quick | {"base": "starter", "device": "cuda", "lr": 0.001, "steps": 12}
    plain, changed = (finished(studio.train("pairs-starter", pairs, settings | more)) for more in ({}, changes))
    assert changed["metrics"]["val_loss"] == pytest.approx(plain["metrics"]["val_loss"], rel=0.1)


def test_a_step_waits_for_the_card_only_when_its_figures_are_read(studio, pairs, quick):
    loop = open_loop(studio, "pairs-starter", pairs, quick | {"device": "cuda", "steps": 99})
    loop.train_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loop.train_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loop.step == 2


@pytest.mark.parametrize("preset", ["chat-smol", "detect-quick", "quantum-lm-small", "prior-small"])
def test_each_other_recipe_learns_and_exports_on_the_card(preset, studio, small, tmp_path):
    data, settings = {
        "chat-smol": (write_rows(tmp_path / "a.jsonl"), CHAT | {"base": small("llama"), "optimizer": "adamw8bit"}),
        "detect-quick": (write_trays(tmp_path / "trays"), quick_detect(small) | {"epochs": None}),
        "quantum-lm-small": (None, QUANTUM),
        "prior-small": (None, quick_prior(small)),
    }[preset]
    summary = finished(studio.train(preset, data, settings | {"device": "cuda", "steps": 30}))
    assert summary["metrics"]["val_loss"] < summary["baseline"]["val_loss"]
