"""Every transformer of the catalogue, on a tiny model of the real classes, against its stock pipeline.

A pipeline that is not loaded or called in the usual way has a `load` or a `draw` in its module of tests/published.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.full_size import meta_family
from studio.engine.contract import Draw
from studio.engine.optimiser import Optimiser
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.family import TILE, InputMethod, open_family, to_image, to_pixels
from studio.recipes.diffusion.batches import build_batch, losses
from studio.service import Studio
from studio.service.self_test.picture_models import in_miniature
from tests.published import published
from tests.support import tiny, two_inputs
from tests.support.own_files import open_parts
from tests.support.pictures import distance
from tests.support.running import finished, open_task, run_example

pytestmark = pytest.mark.slow

TRANSFORMERS = {traits.name: traits for traits in FAMILIES if traits.denoiser == "transformer"}
ROUTES = [
    (name, inputs)
    for name, traits in TRANSFORMERS.items()
    for inputs in (0, 1, 2)
    if (traits.reads_input_by if inputs else not traits.needs_input)
]


@dataclasses.dataclass
class Trained:
    traits: object
    inputs: int
    base: Path
    studio: Studio
    summary: dict

    @property
    def run(self):
        return self.studio.run(self.summary["run"])

    def task(self):
        return open_task(self.studio, self.run)

    def preview(self, step):
        return Image.open(self.run.preview_folder(step) / "0_after.png")


def write_data(folder, inputs):
    """The second input is twice as wide as it is high, and the captions differ in length."""
    for name, picture in two_inputs.files(6).items():
        if name.startswith(("target", *(f"control{number + 1}" for number in range(inputs)))):
            (path := folder / (name.replace("control1", "control") if inputs == 1 else name)).parent.mkdir(
                exist_ok=True
            )
            picture.save(path)
    for number in range(6):
        (folder / "target" / f"{number}.txt").write_text("paint it" + " well" * number)
    return folder


@pytest.fixture(scope="module", params=ROUTES, ids=lambda route: "{}-{}-inputs".format(*route))
def trained(request, bases, tmp_path_factory):
    name, inputs = request.param
    own = {"base": str(bases.folder(name)), "alpha": 1.5, "lr": 0.03, "ema": 0, "guidance": 2}
    settings = tiny.QUICK | own | {"export_precision": "fp32"} | ({} if inputs else {"preview_prompts": ""})
    settings |= {"resolution": 96} if inputs == 2 else {}  # klein's pipeline refuses a side of under 64 px
    data = write_data(tmp_path_factory.mktemp("data"), inputs)
    with in_miniature(name), Studio(tmp_path_factory.mktemp("home")) as studio:
        summary = finished(studio.train("pairs-starter" if inputs else "images-starter", data, settings))
        yield Trained(TRANSFORMERS[name], inputs, bases.folder(name), studio, summary)


def stock(trained, task):
    """The pipeline, and what draws a training example with it, without guidance."""
    own, request = published(trained.traits.name), task.request(task.example(task.training[0]), 0)
    assert len({input.size for input in request.inputs}) == trained.inputs
    pipe = getattr(own, "load", diffusers.DiffusionPipeline.from_pretrained)(trained.base)

    def draw(steps):
        arguments = {
            "prompt": request.prompt,
            "width": request.size[0],
            "height": request.size[1],
            "num_inference_steps": steps,
        }
        arguments |= {"image": list(request.inputs)} if request.inputs else {}
        if hasattr(own, "draw"):
            return own.draw(pipe, **arguments)
        return pipe(**arguments, **task.family.guidance_arguments(1)).images[0]

    return pipe, draw


def flattened(value, name=""):
    if isinstance(value, dict):
        return {key: one for own, each in value.items() for key, one in flattened(each, f"{name}/{own}").items()}
    if isinstance(value, list | tuple):
        return flattened(dict(enumerate(value)), name)
    return {} if value is None or name == "/return_dict" else {name: torch.as_tensor(value).detach().float().flatten()}


def record_calls(denoiser, calls):
    names = list(inspect.signature(type(denoiser).forward).parameters)[1:]
    denoiser.register_forward_pre_hook(
        lambda _, args, named: calls.append(flattened(dict(zip(names, args, strict=False)) | named)), with_kwargs=True
    )


def on_each_step(monkeypatch, change):
    """`change` takes the velocity, the level of noise and the latents, and gives the velocity to step by."""
    real = diffusers.FlowMatchEulerDiscreteScheduler.step

    def step(scheduler, model_output, timestep, sample, *rest, **options):
        velocity = change(model_output, float(timestep) / 1000, sample)
        return real(scheduler, velocity, timestep, sample, *rest, **options)

    monkeypatch.setattr(diffusers.FlowMatchEulerDiscreteScheduler, "step", step)


def as_trained(family, sampled, shape):
    """Undoes `as_sampled`, which only reorders."""
    order = family.as_sampled(torch.arange(shape.numel()).reshape(shape)).flatten()
    return sampled.flatten()[order.argsort()].reshape(shape)


@torch.no_grad()
def test_training_feeds_the_network_what_the_stock_pipeline_does_and_reads_the_same_answer(trained, monkeypatch):
    task, theirs, ours, steps = trained.task(), [], [], []
    pipe, draw = stock(trained, task)
    record_calls(pipe.transformer, theirs)
    record_calls(task.family.denoiser, ours)
    on_each_step(monkeypatch, lambda *step: steps.append(step) or step[0])
    draw(3)
    velocity, level, latents = steps[1]

    batch = build_batch([task.example(task.training[0], level)], task.family, task.encoded)
    noised = dataclasses.replace(batch.noised, latents=as_trained(task.family, latents, batch.noised.latents.shape))
    predicted = task.family.predict(noised, batch.conditioning)

    assert len(theirs) == 3
    torch.testing.assert_close(ours[-1], theirs[1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(task.family.as_sampled(predicted), velocity, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_network_that_met_the_training_target_would_make_the_stock_pipeline_draw_the_picture(trained, monkeypatch):
    task = trained.task()
    (pipe, draw), family, view = stock(trained, task), task.family, task.example(task.training[0]).views()["target"]
    clean = task.encoded.picture(view)[None]

    def perfect(_, level, latents):
        signal = family.add_noise(clean, 0 * clean, levels := torch.tensor([level])).latents
        noise = (as_trained(family, latents, clean.shape) - signal) / level
        return family.as_sampled(family.add_noise(clean, noise, levels).target)

    on_each_step(monkeypatch, perfect)
    drawn, pixels = draw(3), to_pixels(view.image())

    frames = pixels[:, :, None] if "z_dim" in pipe.vae.config else pixels
    round_trip = to_image(pipe.vae.decode(pipe.vae.encode(frames).latent_dist.mode()).sample.reshape(pixels.shape))
    for picture in (drawn, family.round_trip(view.image())):
        assert np.abs(np.asarray(picture, int) - np.asarray(round_trip)).max() <= 1


@torch.no_grad()
def test_an_example_s_loss_does_not_depend_on_the_length_of_the_other_captions(trained):
    task = trained.task()
    examples = [task.example(item, seed=seed) for seed, item in enumerate(task.training[:2])]

    def of(chosen):
        return losses(build_batch(chosen, task.family, task.encoded), task.family)

    torch.testing.assert_close(of(examples), torch.cat([of([one]) for one in examples]), atol=1e-4, rtol=1e-4)


def test_a_few_examples_can_be_overfitted(trained):
    task = trained.task()
    optimiser, draws = Optimiser(task, task.settings, task.context.device), [[Draw(0, 1), Draw(1, 2)]]
    found = [optimiser.step(draws, 0.02, step, task.progress)["loss"] for step in range(40)]
    assert found[-1] < 0.4 * found[0]


def test_every_export_s_example_reproduces_the_preview_and_leaks_no_path(trained):
    before, after = trained.preview(0), trained.preview(trained.summary["checkpoint"])
    assert distance(before, after) > 1
    for format in trained.traits.exports:
        folder = trained.studio.export(trained.run, format).result().folder
        for path in folder.rglob("*"):
            assert path.is_dir() or str(trained.base.parents[1]).encode() not in path.read_bytes()
        card, workflow = (folder / "README.md").read_text("utf-8"), folder / "comfyui_workflow.json"
        assert (folder / "example.py").read_text("utf-8") in card
        if trained.traits.no_workflow:
            assert trained.traits.no_workflow in card
            assert not workflow.exists()
        else:
            kinds = [node["class_type"] for node in json.loads(workflow.read_text("utf-8")).values()]
            assert kinds.count("LoadImage") == trained.inputs
        assert distance(run_example(folder, trained.base), after) < 0.1, format


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_tiled_vae_sees_no_more_than_a_tile_at_once(name, bases):
    family, seen = open_family(open_parts(bases.folder(name)), InputMethod(), "cpu", torch.float32), []
    family.tiled_vae = True
    with family.vae() as vae:
        vae.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[-1]))
        vae.decoder.register_forward_hook(lambda _, given, made: seen.append(made.shape[-1]))
    assert family.round_trip(two_inputs.painted(0, 0, (640, 32))).size == (640, 32)
    assert seen == [TILE, 256] * 2


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_at_full_size_the_catalogue_has_the_numbers_of_weights_that_are_loaded(name):
    family = meta_family(name, InputMethod())
    family.trim_text_encoder(encoder := family.parts.load("text_encoder"))
    assert sum(weight.numel() for weight in family.denoiser.parameters()) == family.traits.parameters
    assert sum(weight.numel() for weight in encoder.parameters()) == family.traits.text_encoder_parameters
