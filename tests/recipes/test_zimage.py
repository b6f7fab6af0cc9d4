"""What is particular to Z-Image. test_flow_families.py has the rest."""

import shutil
from dataclasses import replace
from pathlib import Path

import diffusers
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from studio.engine import devices
from studio.models.diffusion.bases import identify
from tests.support.cards import pretend
from tests.support.own_files import checkpoint_tensors, open_parts, scaled_fp8, vae_tensors, write
from tests.support.pictures import distance
from tests.support.running import finished, open_task, run_example, trained


def test_pairs_are_refused_with_the_reason(studio, pairs):
    assert "reads no input picture" in studio.plan("pairs-klein", pairs, {"base": "Tongyi-MAI/Z-Image"}).errors[0]


def test_a_card_without_bf16_is_warned(studio, pairs, monkeypatch):
    pretend(monkeypatch, 12, 32)
    assert not any("fp16" in warning for warning in studio.plan("images-zimage", pairs).warnings)
    old = replace(devices.describe("cuda"), has_bf16=False)
    monkeypatch.setattr(devices, "describe", lambda kind: old)
    assert any("overflow in fp16" in warning for warning in studio.plan("images-zimage", pairs).warnings)


@pytest.mark.slow
def test_the_text_encoder_loads_from_the_names_of_the_language_model_that_it_is_published_as(bases, tmp_path):
    folder = shutil.copytree(bases.folder("zimage"), tmp_path / "base")
    file = folder / "text_encoder" / "model.safetensors"
    bare = {key: value.clone() for key, value in load_file(file).items()}
    write(file, {f"model.{key}": value for key, value in bare.items()})
    for parts in (open_parts(folder), open_parts(bases.folder("zimage"), text_encoder=file)):
        torch.testing.assert_close(parts.load("text_encoder").state_dict(), bare, rtol=0, atol=0)


@pytest.mark.slow
def test_comfyui_s_files_train_and_the_example_reads_them_as_training_did(studio, pairs, quick, bases, tmp_path):
    folder = bases.folder("zimage")
    file = write(tmp_path / "z.safetensors", *scaled_fp8(checkpoint_tensors(folder), "metadata"))
    vae = write(tmp_path / "ae.safetensors", vae_tensors(folder))
    own = {"base": str(file), "base_config": str(folder), "vae_file": str(vae), "export_precision": "fp32", "lr": 0.03}
    assert identify(str(file)).traits.name == "zimage"

    summary = finished(studio.train("images-starter", pairs, quick | own | {"preview_prompts": ""}))

    after = Image.open(studio.run(summary["run"]).preview_folder(4) / "0_after.png")
    assert distance(run_example(Path(summary["exports"]["lora"]).parent, file, folder), after) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("bits", ["fp8", "4bit"])
def test_it_trains_quantised_and_guides_by_the_scale_that_comfyui_uses(bits, studio, pairs, quick, bases, monkeypatch):
    settings = quick | {"base": str(bases.folder("zimage")), "guidance": 3, "preview_steps": 1, "frozen_weights": bits}
    task = open_task(studio, trained(studio, "images-starter", pairs, settings))
    answers, steps, real = [], [], diffusers.FlowMatchEulerDiscreteScheduler.step
    task.family.denoiser.register_forward_hook(lambda _, given, output: answers.extend(output[0]))
    monkeypatch.setattr(
        diffusers.FlowMatchEulerDiscreteScheduler,
        "step",
        lambda scheduler, velocity, *rest, **more: steps.append(velocity) or real(scheduler, velocity, *rest, **more),
    )

    task.generate(task.requests()[:1])

    prompted, plain = (-answer[:, 0] for answer in answers)
    assert task.family.denoiser.layers[0].attention.to_q.kind == bits
    torch.testing.assert_close(steps[0][0], plain + 3 * (prompted - plain))
