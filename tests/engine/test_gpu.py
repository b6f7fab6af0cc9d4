"""What only a CUDA device can show."""

import pytest
import torch
from safetensors.torch import load_file

from studio.engine import devices
from tests.support.running import finished, weights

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
