"""The direct objective and random crops, on tiny models of the real classes."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from studio.engine.contract import Draw
from studio.engine.optimiser import Optimiser
from studio.errors import StudioError
from studio.models import pretrained
from studio.models.diffusion.family import to_image
from studio.recipes.diffusion.batches import load_examples
from studio.recipes.diffusion.encoded import Encoded
from studio.recipes.registry import get_recipe
from tests.support.pictures import distance, pair, warm, write
from tests.support.running import finished, flags, open_task, run_example, spawn, trained, until, weights

INPUT_METHODS = ["starter", "sdxl", "sdxl controlnet", "sd15", "sd15 controlnet", "klein"]


@pytest.fixture
def direct(quick, small):
    return quick | {"perceptual_model": str(small("resnet")), "latent_steps": 1, "crop": 48, "export_precision": "fp32"}


@pytest.mark.parametrize("input_method", INPUT_METHODS)
@pytest.mark.slow
def test_training_draws_what_one_stock_step_does_and_the_export_reproduces_it(
    input_method, studio, pairs, direct, bases
):
    family = input_method.split()[0]
    models = [] if family == "starter" else [bases.folder(family)]
    settings = direct | {"base": str(models[0]) if models else "starter", "steps": 6, "lr": 0.02}
    if "controlnet" in input_method:
        models.append(bases.controlnet(family))
        settings["controlnet"] = str(models[1])
    summary = finished(studio.train("pairs-quick", pairs, settings))
    run = studio.run(summary["run"])
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, 6))

    output = run_example(Path(summary["exports"]["lora"]).parent, *models)
    assert np.abs(np.asarray(output, int) - np.asarray(after)).max() <= 1
    assert distance(output, before) > 1

    task = open_task(studio, run)  # whose adapter is a new one, as at step 0
    batch = task.direct.batch([task.example(task.shown[0], seed=task.settings.seed)])
    with torch.no_grad(), task.family.vae() as vae:
        drawn = task.family.decode(vae, task.family.draw_in_one_step(batch.noise, batch.conditioning))
    assert distance(to_image(drawn), before) < 0.05

    optimiser, draws = Optimiser(task, task.settings, task.context.device), [[Draw(0, 1)]]
    losses = [optimiser.step(draws, 0.01, step, task.progress)["loss"] for step in range(16)]
    assert losses[-1] < 0.97 * losses[0]


def test_each_part_of_the_loss_is_recorded_and_plotted(studio, pairs, direct):
    run = trained(studio, "pairs-quick", pairs, direct)
    first, *_, last = run.metrics.rows("train")
    parts = [{key: value for key, value in row.items() if key.startswith("loss_")} for row in (first, last)]
    assert [set(one) for one in parts] == [
        {"loss_latents"},
        {"loss_pixels", "loss_edges", "loss_contrast", "loss_features", "loss_texture"},
    ]
    assert sum(parts[1].values()) == pytest.approx(last["loss"])
    [plot] = get_recipe("pairs").plots(run)
    assert [line["name"] for line in plot["series"]] == ["Layout", "Pixels", "Edges", "Contrast", "Shapes", "Texture"]


@pytest.mark.slow
def test_a_killed_direct_run_resumes_exactly(studio, pairs, direct):
    settings = direct | {"base": "starter", "steps": 24, "latent_steps": 3, "save_every": 5, "eval_every": 12}
    process = spawn("train", "pairs-quick", "--data", pairs, *flags(settings))
    [run] = until(lambda: [run for run in studio.store.all() if run.checkpoints()])
    process.kill()
    process.wait()
    assert max(run.checkpoints()) < 24

    finished(studio.wait(studio.resume(run)))

    assert weights(run) == weights(trained(studio, "pairs-quick", pairs, settings))


@pytest.mark.slow
def test_without_a_network_it_trains_on_pixels_says_so_and_keeps_to_that(studio, pairs, direct, small, monkeypatch):
    settings = direct | {"perceptual_model": "microsoft/not-in-the-cache"}
    plan = studio.plan("pairs-quick", pairs, settings)
    assert (plan.errors, any("cannot be downloaded" in note for note in plan.hardware_notes)) == ([], True)

    run = trained(studio, "pairs-quick", pairs, settings)
    monkeypatch.setattr(pretrained, "with_weights", lambda *_: Path(small("resnet")))
    finished(studio.wait(studio.resume(run, {"steps": 6})))

    assert ["trains without it" in note for note in run.state().notes] == [True]
    assert "loss_pixels" in (last := run.metrics.rows("train")[-1])
    assert "loss_features" not in last
    assert "loss_features" in trained(studio, "pairs-quick", pairs, settings).metrics.rows("train")[-1]


@pytest.mark.slow
def test_a_run_that_began_with_the_network_does_not_go_on_without_it(studio, pairs, direct, monkeypatch):
    def unreachable(*_):
        raise StudioError("The hub cannot be reached.")

    run = trained(studio, "pairs-quick", pairs, direct)
    monkeypatch.setattr(pretrained, "with_weights", unreachable)
    assert studio.wait(studio.resume(run, {"steps": 6}))["error"].endswith("The hub cannot be reached.")


def test_the_plan_shows_the_network_s_download_and_refuses_another_kind_of_model(studio, pairs, small, monkeypatch):
    assert "not a ResNet" in studio.plan("pairs-quick", pairs, {"perceptual_model": str(small("llama"))}).errors[0]
    network = pretrained.ModelInfo("microsoft/resnet-50", Path(small("resnet")), 102 * 10**6)
    monkeypatch.setattr(pretrained, "look_up", lambda *_: network)
    assert studio.plan("pairs-quick", pairs).download_bytes == 102 * 10**6
    assert studio.plan("pairs-starter", pairs).download_bytes == 0


@pytest.mark.parametrize("objective", ["diffusion", "direct"])
@pytest.mark.parametrize("input_method", ["sdxl", "sdxl controlnet", "klein"])
def test_one_crop_and_flip_serve_input_target_and_mask(
    objective, input_method, studio, pairs, direct, bases, monkeypatch
):
    settings = direct | {"objective": objective, "base": str(bases.folder(input_method.split()[0])), "resolution": 128}
    settings |= {"conditioning_dropout": 0, "held_out": 0}
    settings |= {"controlnet": str(bases.controlnet("sdxl"))} if "controlnet" in input_method else {}
    task = open_task(studio, trained(studio, "pairs-quick", pairs, settings | {"steps": 1, "preview_count": 0}))
    example, real = task.example, Encoded.picture
    task.example = lambda item, *rest: example(dataclasses.replace(item, mask=item.target), *rest)

    def ruler(encoded, view):
        """Each cell holds the place of its corner in the picture."""
        like = torch.zeros(1, 128, 128) if view.role == "mask" else real(encoded, view)
        places = torch.arange(like.shape[1]) * 128.0 / like.shape[1]
        return (places[:, None] * 1000 + places + 0.25 * view.flipped).expand(like.shape)

    monkeypatch.setattr(Encoded, "picture", ruler)
    examples = task.drawn_examples([Draw(0, seed) for seed in range(30)])
    loaded = load_examples(examples, task.family, task.encoded)

    corners = loaded.clean[:, 0, 0, 0]
    assert len(set(corners.tolist())) > 15
    assert loaded.clean.shape[2:] == ((3, 3) if input_method == "klein" else (6, 6))
    assert loaded.conditioning.input[:, 0, 0, 0].tolist() == corners.tolist()
    masks = loaded.mask[:, 0, 0, 0] * 255 - corners  # pooled to the latents' size, a cell holds its middle
    assert float(masks.max() - masks.min()) < 0.5
    if objective == "direct":
        assert ((loaded.pixels[:, 0, 0, 0] + 1) * 127.5).tolist() == pytest.approx(corners.tolist(), abs=0.1)


@pytest.mark.slow
def test_only_a_colour_that_the_input_does_not_tell_is_hinted_and_only_in_training(studio, direct, tmp_path):
    colours = np.random.default_rng(0).integers(30, 220, (14, 3))
    sizes = {}
    for told in (True, False):
        files = {}
        for index, colour in enumerate(colours):
            sketch, tint = pair(index, 64)[0], Image.new("RGB", (64, 64), tuple(colour))
            files[f"{index}_target.png"] = target = Image.blend(sketch, tint, 0.7)
            files[f"{index}_input.png"] = warm(target) if told else sketch
        settings = direct | {"base": "starter", "steps": 1, "crop": None, "preview_count": 0}
        task = open_task(studio, trained(studio, "pairs-quick", write(tmp_path / str(told), files), settings))
        plain = torch.randn(4, 16, 16, generator=torch.Generator().manual_seed(0))
        assert torch.equal(task.direct.batch([task.example(task.held_out[0])]).noise[0], plain)
        sizes[told] = (task.direct.batch([*map(task.example, task.training)]).noise - plain).abs().mean()
    assert sizes[True] < 0.2 * sizes[False]


def test_nothing_is_learnt_outside_the_mask(studio, direct, tmp_path):
    mask = Image.fromarray(np.tile(np.arange(64) < 32, (64, 1)))
    files = {"a-condlabel.png": pair(0, 64)[0], "a.png": pair(0, 64)[1], "a-masklabel.png": mask}
    run = trained(studio, "pairs-quick", write(tmp_path / "data", files), direct | {"held_out": 0, "crop": None})
    task = open_task(studio, run)
    drawn = torch.rand(1, 3, 64, 64, requires_grad=True)
    task.family.decode = lambda vae, latents: drawn

    sum(task.direct.losses(task.direct.batch([task.example(task.training[0])])).values()).backward()

    assert drawn.grad[..., :32].all()
    assert not drawn.grad[..., 32:].any()
