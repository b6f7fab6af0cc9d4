"""What the picture recipes do with data, on a tiny SDXL."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from safetensors.torch import load_file

from studio.engine.contract import Draw
from studio.models.diffusion import lora
from studio.models.diffusion.family import Family
from studio.recipes.diffusion.batches import build_batch, losses
from tests.support import running
from tests.support.pictures import distance, pair, pair_files, write, write_pairs
from tests.support.running import finished, open_task


def trained(studio, data, settings, preset="pairs-starter"):
    return running.trained(studio, preset, data, settings)


def encoded(run):
    return tuple(map(int, re.search(r"Encoded (\d+) pictures? and (\d+) caption", run.log.read_text("utf-8")).groups()))


@pytest.mark.slow
def test_only_what_changed_is_encoded_again(studio, quick, bases, tmp_path):
    data, quick = write_pairs(tmp_path / "data", 4, 64), quick | {"steps": 1}
    assert encoded(trained(studio, data, quick)) == (8, 5)
    assert encoded(trained(studio, data, quick)) == (0, 0)

    write(data, {"1_target.png": pair(9, 64)[1], "2.txt": "reworded"})
    assert encoded(trained(studio, data, quick)) == (1, 1)

    other = shutil.copytree(bases.folder("sdxl"), tmp_path / "other")
    vae = other / "vae" / "diffusion_pytorch_model.safetensors"
    vae.write_bytes(vae.read_bytes()[:-4] + bytes(4))
    assert encoded(trained(studio, data, quick | {"base": str(other)})) == (8, 0)


@pytest.mark.slow
def test_a_run_keeps_its_data_when_the_folder_and_the_cache_are_gone(studio, quick, tmp_path):
    run = trained(studio, write_pairs(tmp_path / "data", 4, 64), quick)
    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(studio.workspace.cache)
    assert finished(studio.wait(studio.resume(run, {"steps": 6})))["step"] == 6


def test_held_out_pairs_are_never_trained_on_and_the_wrong_input_is_another_pair_s(studio, pairs, quick):
    task = open_task(studio, trained(studio, pairs, quick))
    assert len(task.held_out) == 2
    assert not {item.key for item in task.held_out} & {item.key for item in task.epoch}
    right, wrong = task.validation_examples().values()
    assert all(
        a.input != b.input and dataclasses.replace(b, input=a.input) == a for a, b in zip(right, wrong, strict=True)
    )


def marked(size):
    """Off-centre and round, so that a flip, an offset or a squash each move it."""
    image, scale = Image.new("RGB", size, "white"), size[0] / 1184
    ImageDraw.Draw(image).ellipse([value * scale for value in (200, 200, 600, 600)], "black")
    return image


def extent(image):
    return ImageOps.invert(image.convert("L")).point(lambda level: 255 * (level > 127)).getbbox()


@pytest.mark.slow
def test_a_1184x880_pair_gets_one_crop_and_flip_and_comes_back_without_an_offset(studio, quick, tmp_path, monkeypatch):
    data = write(tmp_path / "data", {"a_input.png": marked((592, 440)), "a_target.png": marked((1184, 880))})
    run = trained(studio, data, quick | {"resolution": 128, "flip": True, "held_out": 0})
    task = open_task(studio, run)
    for flipped in (False, True):
        views = dataclasses.replace(task.example(task.training[0]), flipped=flipped).views()
        left, top, right, bottom = extent(views["target"].image())
        assert extent(views["input"].image()) == pytest.approx((left, top, right, bottom), abs=1)
        assert right - left == pytest.approx(bottom - top, abs=1)
        assert (left > 50) == flipped

    monkeypatch.setattr(Family, "generate", lambda self, requests, *_: [request.input for request in requests])
    [output] = studio.apply(run, [data / "a_target.png"], tmp_path / "out").result()
    assert Image.open(output).size == (1184, 880)
    assert extent(Image.open(output)) == pytest.approx((200, 200, 600, 600), abs=3)


def test_pictures_of_several_shapes_train_together(studio, quick, tmp_path):
    files = pair_files(4, 128)
    files |= {name: image.crop((0, 0, 128, 64)) for name, image in files.items() if name[:2] in ("0_", "1_")}
    run = trained(studio, write(tmp_path / "data", files), quick | {"held_out": 0, "batch_size": 3})
    assert len(set(open_task(studio, run).prepare())) == 2


def test_conditioning_dropout_hides_the_caption_the_input_and_both_equally_often(studio, pairs, quick):
    task = open_task(studio, trained(studio, pairs, quick | {"conditioning_dropout": 0.2}))
    given = task.batch([Draw(0, seed) for seed in range(500)]).conditioning
    no_text, no_input = (~values.flatten(1).any(dim=1) for values in (given.text["prompt_embeds"], given.input))
    shares = [float(case.float().mean()) for case in (no_text & ~no_input, no_input & ~no_text, no_text & no_input)]
    assert shares == pytest.approx([0.2] * 3, abs=0.06)


@pytest.mark.parametrize("preset", ["pairs-starter", "images-starter"])
def test_only_a_mask_s_white_part_counts_in_the_loss(preset, studio, quick, tmp_path):
    mask = Image.fromarray(np.tile(np.arange(64) < 32, (64, 1)))
    data = write(
        tmp_path / "data", {"a-condlabel.png": pair(0, 64)[0], "a.png": pair(0, 64)[1], "a-masklabel.png": mask}
    )
    task = open_task(studio, trained(studio, data, quick | {"held_out": 0}, preset))
    batch = build_batch([task.example(task.training[0])], task.family, task.encoded)
    before = losses(batch, task.family)

    batch.noised.target[..., 4:] += 9
    assert losses(batch, task.family) == before
    batch.noised.target[..., :4] += 9
    assert losses(batch, task.family) > 10 * before


def test_min_snr_lowers_only_the_nearly_clean_steps(studio, pairs, quick):
    task = open_task(studio, trained(studio, pairs, quick))
    batch = build_batch([task.example(task.training[0], level) for level in (0.01, 0.9)], task.family, task.encoded)
    ratios = losses(batch, task.family, 5) / losses(batch, task.family)
    assert ratios.tolist() == pytest.approx([5 / float(batch.noised.snr[0]), 1])


@pytest.mark.slow
def test_gradient_checkpointing_changes_nothing_but_memory(studio, pairs, quick):
    plain, saving = (trained(studio, pairs, quick | {"gradient_checkpointing": on}) for on in (False, True))
    assert open_task(studio, saving).model().is_gradient_checkpointing
    torch.testing.assert_close(*(load_file(run.checkpoints()[4] / "weights.safetensors") for run in (plain, saving)))


def test_only_the_chosen_layers_and_the_new_input_channels_train(studio, pairs, quick):
    model = open_task(studio, trained(studio, pairs, quick | {"layers": "attention"})).model()
    assert {name.rpartition(".")[2] for name in lora.lora_layers(model)} == {"to_q", "to_k", "to_v", "0", "conv_in"}
    assert [n for n, p in model.conv_in.named_parameters() if p.requires_grad] == ["lora_B.default.weight"]


def test_images_uses_the_trigger_word_repeats_and_preview_prompts(studio, quick, tmp_path):
    files = {"3_hut/a.png": pair(0, 64)[1], "b.png": pair(1, 64)[1], "b.txt": "a barn in [trigger] style"}
    settings = quick | {"trigger": "ohwx", "repeats": 2, "held_out": 0, "preview_prompts": "a tower"}
    run = trained(studio, write(tmp_path / "data", files), settings, "images-starter")
    task = open_task(studio, run)

    assert sorted(item.caption for item in task.epoch) == ["a barn in ohwx style"] * 2 + ["ohwx, hut"] * 6
    [output] = studio.apply(run, ["a tower"], tmp_path / "out").result()
    assert distance(Image.open(output), Image.open(run.preview_folder(4) / "0_after.png")) == 0


def test_strength_and_follow_zero_are_the_base_alone(studio, pairs, quick, tmp_path):
    run = trained(studio, pairs, quick | {"lr": 0.03})
    item = open_task(studio, run).shown[0]
    options = {"prompt": item.caption, "strength": 0, "follow": 0}
    output = Image.open(studio.apply(run, [item.input.path], tmp_path, options).result()[0])
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, 4))
    assert distance(output, before) < 0.05 < 1 < distance(output, after)


@pytest.mark.parametrize(("family", "preset"), [("sdxl", "pairs"), ("sd15", "images"), ("klein", "pairs")])
@pytest.mark.slow
def test_a_run_started_from_a_lora_begins_where_that_one_ended(family, preset, studio, pairs, quick, bases):
    settings = quick | {"base": str(bases.folder(family)), "lr": 0.03, "alpha": 2, "export_precision": "fp32"}
    first = finished(studio.train(f"{preset}-starter", pairs, settings))
    settings |= {"init_lora": first["exports"]["lora"], "rank": 12, "alpha": 3}

    second = finished(studio.train(f"{preset}-starter", pairs, settings))

    assert second["baseline"]["val_loss"] == pytest.approx(first["metrics"]["val_loss"], rel=1e-4)
    assert second["baseline"]["val_loss"] != pytest.approx(first["baseline"]["val_loss"], rel=1e-3)


@pytest.mark.slow
def test_a_lora_that_does_not_fit_is_named(studio, pairs, quick, bases):
    file = finished(studio.train("pairs-starter", pairs, quick))["exports"]["lora"]
    for change, said in (({"rank": 2}, "has rank 4"), ({"base": str(bases.folder("sd15"))}, "init_lora")):
        error = studio.train("pairs-starter", pairs, quick | {"init_lora": file} | change)["error"]
        assert said in error
        assert Path(file).name in error
