"""Each family and route, on a tiny model of the real classes, against stock diffusers."""

import dataclasses
import inspect
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from studio.data.pictures.derive import canny
from studio.engine.contract import Draw
from studio.engine.optimiser import Optimiser
from studio.models.diffusion.family import to_pixels
from studio.recipes.diffusion.batches import build_batch
from studio.service import Studio
from tests.support import tiny
from tests.support.pictures import distance
from tests.support.running import finished, open_task, run_example

INPUT_METHODS = {
    "sdxl concat": ("sdxl", "pairs", "StableDiffusionXLInstructPix2PixPipeline"),
    "sdxl controlnet": ("sdxl", "pairs", "StableDiffusionXLControlNetPipeline"),
    "sdxl images": ("sdxl", "images", "StableDiffusionXLPipeline"),
    "sd15 concat": ("sd15", "pairs", "StableDiffusionInstructPix2PixPipeline"),
    "sd15 controlnet": ("sd15", "pairs", "StableDiffusionControlNetPipeline"),
    "sd15 images": ("sd15", "images", "StableDiffusionPipeline"),
    "klein reference": ("klein", "pairs", "Flux2KleinPipeline"),
    "klein images": ("klein", "images", "Flux2KleinPipeline"),
}


@dataclasses.dataclass
class Trained:
    input_method: str
    studio: Studio
    summary: dict
    models: list

    @property
    def run(self):
        return self.studio.run(self.summary["run"])


QUICK = ("sdxl concat", "sdxl controlnet", "sd15 images", "klein reference")  # each family and each route once


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in INPUT_METHODS],
)
def trained(request, bases, pairs, tmp_path_factory):
    family, recipe, _ = INPUT_METHODS[request.param]
    models = [bases.folder(family), *([bases.controlnet(family)] if "controlnet" in request.param else [])]
    settings = tiny.QUICK | {
        "base": str(models[0]),
        "alpha": 1.5,
        "lr": 0.03,
        "ema": 0,
        "guidance": 2,
        "export_precision": "fp32",
    }
    settings |= {"controlnet": str(models[1]), "control_strength": 0.7} if models[1:] else {}
    settings |= {"image_guidance": 1.5} if recipe == "pairs" else {"preview_prompts": ""}
    with Studio(tmp_path_factory.mktemp("home")) as studio:
        yield Trained(request.param, studio, finished(studio.train(f"{recipe}-starter", pairs, settings)), models)


def stock_pipeline(trained):
    parts = {"controlnet": diffusers.ControlNetModel.from_pretrained(trained.models[1])} if trained.models[1:] else {}
    pipe = getattr(diffusers, INPUT_METHODS[trained.input_method][2]).from_pretrained(trained.models[0], **parts)
    if "klein" not in trained.input_method:
        pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(
            pipe.scheduler.config, timestep_spacing="trailing"
        )
    if "concat" in trained.input_method:
        pipe.unet.conv_in = torch.nn.Conv2d(8, pipe.unet.conv_in.out_channels, 3, padding=1)
        pipe.unet.register_to_config(in_channels=8)
    return pipe, pipe.transformer if "klein" in trained.input_method else pipe.unet


def stock_arguments(trained, item, guidance):
    arguments = {"prompt": item.caption, "width": 64, "height": 64, "guidance_scale": guidance}
    if "controlnet" in trained.input_method:
        return arguments | {"image": canny(item.input.load()), "controlnet_conditioning_scale": 0.7}
    return arguments | ({"image": item.input.load()} if item.input else {})


def tensors_given(module, args, kwargs):
    given = dict(zip(inspect.signature(type(module).forward).parameters, (module, *args), strict=False)) | kwargs
    given |= given.pop("added_cond_kwargs", None) or {}
    given |= dict(enumerate(given.pop("down_block_additional_residuals", None) or ()))
    return {name: value.detach().float() for name, value in given.items() if isinstance(value, torch.Tensor)}


def noisy_latents(given):
    """And the noise level, from what a denoiser was given."""
    if "sample" in given:
        return given["sample"][:, :4], (given["timestep"].flatten()[:1] + 0.5) / 1000
    return given["hidden_states"][:, :16].transpose(1, 2).reshape(-1, 16, 4, 4), given["timestep"][:1]


@torch.no_grad()
def test_training_feeds_the_network_what_the_stock_pipeline_does(trained):
    task, (pipe, denoiser), calls = open_task(trained.studio, trained.run), stock_pipeline(trained), []
    item = task.training[0]
    for module in (denoiser, task.family.denoiser):
        module.register_forward_pre_hook(lambda *call: calls.append(tensors_given(*call)), with_kwargs=True)
    pipe(**stock_arguments(trained, item, guidance=1), num_inference_steps=3)
    stock = calls[1]

    latents, level = noisy_latents(stock)
    batch = build_batch([task.example(item, float(level))], task.family, task.encoded)
    task.family.predict(dataclasses.replace(batch.noised, latents=latents), batch.conditioning)

    ours = calls[-1]
    assert ours.keys() == stock.keys()
    for name in stock:
        torch.testing.assert_close(ours[name].flatten(), stock[name].flatten(), atol=1e-4, rtol=1e-4, msg=str(name))


@torch.no_grad()
def test_a_dropped_caption_is_what_the_stock_pipeline_guides_away_from(trained):
    task, (pipe, denoiser), calls = open_task(trained.studio, trained.run), stock_pipeline(trained), []
    denoiser.register_forward_pre_hook(lambda *call: calls.append(tensors_given(*call)), with_kwargs=True)
    pipe(**stock_arguments(trained, task.training[0], guidance=2), num_inference_steps=1)

    texts = torch.cat([call["encoder_hidden_states"] for call in calls])
    caption, nothing = (task.encoded[prompt]["prompt_embeds"] for prompt in (task.training[0].caption, None))
    assert sorted(torch.allclose(text, nothing, atol=1e-5) for text in texts) == [False] + [True] * (len(texts) - 1)
    assert any(torch.allclose(text, caption, atol=1e-5) for text in texts)


@torch.no_grad()
def test_a_network_that_met_the_training_target_would_make_the_stock_pipeline_draw_the_picture(trained):
    """This ties the schedule, the target and the latents' normalisation to the pipeline's."""
    task, (pipe, denoiser) = open_task(trained.studio, trained.run), stock_pipeline(trained)
    item = task.training[0]
    clean = task.encoded.picture(task.example(item).views()["target"])[None]

    def perfect(module, args, kwargs, output):
        latents, level = noisy_latents(tensors_given(module, args, kwargs))
        signal = task.family.add_noise(clean, 0 * clean, level).latents
        spread = task.family.add_noise(0 * clean, torch.ones_like(clean), level).latents
        target = task.family.add_noise(clean, (latents - signal) / spread, level).target
        return (target if output[0].ndim == 4 else target.flatten(2).transpose(1, 2),)

    denoiser.register_forward_hook(perfect, with_kwargs=True)
    drawn = pipe(**stock_arguments(trained, item, guidance=1), num_inference_steps=4, output_type="pt").images

    round_trip = pipe.vae.decode(pipe.vae.encode(to_pixels(item.target.load())).latent_dist.mode()).sample
    torch.testing.assert_close(drawn, (round_trip / 2 + 0.5).clamp(0, 1), atol=2e-3, rtol=0)


def test_a_few_examples_can_be_overfitted(trained):
    task = open_task(trained.studio, trained.run)
    optimiser, draws = Optimiser(task, task.settings, task.context.device), [[Draw(0, 1), Draw(1, 2)]]
    losses = [optimiser.step(draws, 0.02, step, task.progress)["loss"] for step in range(40)]
    assert losses[-1] < 0.4 * losses[0]


def test_the_card_s_example_reproduces_the_preview_when_alpha_is_not_the_rank(trained):
    folder = Path(trained.summary["exports"]["lora"]).parent
    assert (folder / "example.py").read_text("utf-8") in (folder / "README.md").read_text("utf-8")
    before, after = (
        Image.open(trained.run.preview_folder(step) / "0_after.png") for step in (0, trained.summary["checkpoint"])
    )

    output = run_example(folder, *trained.models)

    assert np.abs(np.asarray(output, int) - np.asarray(after)).max() <= 1
    assert distance(output, before) > 1


@pytest.mark.parametrize("format", ["diffusers", "peft", "merged", "checkpoint"])
@pytest.mark.slow
def test_every_other_format_reproduces_it_too_and_leaks_no_path(trained, format):
    export = trained.studio.export(trained.run, format).result()

    for path in export.folder.rglob("*"):
        assert path.is_dir() or not any(
            str(root).encode() in path.read_bytes() for root in (trained.models[0].parents[1], Path.cwd())
        )
    assert {"README.md", "before_after.png", "comfyui_workflow.json"} <= {path.name for path in export.folder.iterdir()}
    after = Image.open(trained.run.preview_folder(export.step) / "0_after.png")
    assert distance(run_example(export.folder, *trained.models), after) < 0.1


@pytest.mark.slow
def test_a_half_precision_merged_folder_runs_through_a_plain_from_pretrained(trained):
    export = trained.studio.export(trained.run, "merged", precision="fp16").result()
    item = open_task(trained.studio, trained.run).training[0]

    pipe = diffusers.DiffusionPipeline.from_pretrained(export.path)

    assert {part.dtype for part in pipe.components.values() if isinstance(part, torch.nn.Module)} == {torch.float32}
    assert np.asarray(pipe(**stock_arguments(trained, item, guidance=1), num_inference_steps=1).images[0]).std() > 0
