"""Variations, negative prompts, following the input, redrawing a part, and the settings that a picture carries."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from studio.errors import InputError
from studio.models.diffusion.family import Family
from studio.models.diffusion.parts import Parts
from studio.models.diffusion.steering import Steering
from studio.recipes.diffusion.redraw import Redraw
from studio.recipes.diffusion.settings import TryOptions
from studio.runs.outputs import Made, Origin, how_made, read_origin, read_settings, save_output
from studio.service import Studio
from tests.support import tiny
from tests.support.pictures import distance, pair, pair_files, write
from tests.support.running import open_task, trained

KINDS = ["sdxl concat", "sd15 controlnet", "klein reference", "sdxl images", "sdxl direct", "klein direct"]
# These few pairs give the one-step SDXL colourings, and klein, with its many channels, none.
MULTI_STEP, DIRECT = KINDS[:4], KINDS[4:]


def mask(size, box):
    image = Image.new("L", size)
    image.paste(255, box)
    return image


class Tried:
    def __init__(self, kind, studio, run, folder):
        self.kind, self.studio, self.run, self.folder = kind, studio, run, folder
        self.input = "" if "images" in kind else write(folder, {"in.png": pair(9, 64)[0]}) / "in.png"

    def all(self, inputs=None, **options):
        return self.studio.apply(self.run, inputs or [self.input], self.folder / "out", options).result()

    def one(self, inputs=None, **options):
        [path] = self.all(inputs, **options)
        return Image.open(path)


@pytest.fixture(scope="module")
def runs(bases, tmp_path_factory):
    files = {name: "a house" if name.endswith(".txt") else content for name, content in pair_files(9, 64).items()}
    data, made = write(tmp_path_factory.mktemp("data"), files), {}

    def run(kind):
        family, how = kind.split()
        settings = tiny.QUICK | {"base": str(bases.folder(family)), "lr": 0.03, "preview_count": 1, "preview_steps": 3}
        settings |= {
            "controlnet": {"controlnet": str(bases.controlnet(family))} if how == "controlnet" else {},
            "direct": {"objective": "direct", "perceptual_model": ""},
            "images": {"preview_prompts": ""},
        }.get(how, {})
        if kind not in made:
            made[kind] = trained(studio, "images-starter" if how == "images" else "pairs-starter", data, settings)
        return studio, made[kind]

    with Studio(tmp_path_factory.mktemp("home")) as studio:
        yield run


@pytest.fixture
def tried(kind, runs, tmp_path):
    return Tried(kind, *runs(kind), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_variation_carries_the_settings_that_draw_it_again_and_leaves_nothing_behind(tried):
    plain = tried.one()
    steered = {"negative": "fog", "guidance": 2, "strength": 0.5} | ({} if "images" in tried.kind else {"follow": 0.5})
    paths = tried.all(prompt="a hütte 小屋", prompts=["a barn"], variations=2, seed=2**32 - 1, **steered)

    settings = [read_settings(path) for path in paths]
    assert [(one["prompt"], one["seed"]) for one in settings] == [
        (prompt, seed) for prompt in ("a hütte 小屋", "a barn") for seed in (2**32 - 1, 0)
    ]
    assert len({Image.open(path).tobytes() for path in paths}) == 4
    assert distance(tried.one(**settings[3]), Image.open(paths[3])) == 0
    assert distance(tried.one(**settings[3] | {"negative": "rain"}), Image.open(paths[3])) > 0
    assert (read_origin(paths[0]).run, read_origin(paths[0]).step) == (tried.run.name, 4)
    assert distance(tried.one(), plain) == 0
    assert plain.filename.endswith("/output.png" if "images" in tried.kind else "/in_output.png")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:3])
def test_follow_and_not_strength_decides_whether_the_input_is_read(tried):
    other = write(tried.folder, {"other.png": pair(3, 64)[1]}) / "other.png"

    def input_matters(**options):
        return distance(*map(Image.open, tried.all([tried.input, other], **options))) > 0

    assert input_matters(strength=0)
    assert not input_matters(follow=0)
    assert distance(tried.one(follow=2), tried.one()) > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_redraw_changes_only_what_is_masked(tried):
    files = {"original.png": pair(1, 100)[1], "mask.png": mask((50, 50), (10, 10, 35, 35))}
    options = {name[:-4]: str(write(tried.folder, files) / name) for name in files}
    options |= {} if "images" in tried.kind else {"finish": "stretch"}

    first, second = tried.all(variations=2, **options)

    changed = (np.asarray(Image.open(first)) != np.asarray(files["original.png"])).any(axis=2)
    assert changed[25:65, 25:65].mean() > 0.99
    assert changed.sum() == changed[20:70, 20:70].sum()
    assert distance(Image.open(first), Image.open(second)) > 0
    assert read_origin(first).redrawn
    assert tried.folder.name.encode() not in first.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", MULTI_STEP)
def test_a_redrawn_part_sees_the_kept_part_noised_as_in_training(tried, monkeypatch):
    """With the first step's input as the noise, each later one's kept corner must lie between that and the original."""
    original = tried.one(seed=5)
    write(tried.folder, {"mask.png": mask((64, 64), (32, 32, 64, 64))})
    seen, known, keep = [], [], Family._keep

    def watch(family, kept, vae, scheduler):
        keep(family, kept, vae, scheduler)
        known.extend([family, family.encode_target(vae, original)[None], scheduler])
        step = scheduler.step
        scheduler.step = lambda *given, **_: seen.append(given[2]) or step(*given, return_dict=False)

    monkeypatch.setattr(Family, "_keep", watch)
    redrawn = tried.one(original=original.filename, mask=str(tried.folder / "mask.png"))

    family, clean, scheduler = known
    noising = scheduler.scale_noise if "klein" in tried.kind else scheduler.add_noise
    clean, noise, timestep = family.as_sampled(clean), seen[0] / scheduler.sigmas[0], scheduler.timesteps[2:]
    scheduler._begin_index = None
    expected = noising(clean, timestep, noise) if "klein" in tried.kind else noising(clean, noise, timestep)
    close = torch.isclose(seen[2], expected, atol=1e-4)
    assert close.float().mean() == pytest.approx(0.75, abs=0.01)
    assert read_settings(redrawn.filename)["seed"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", DIRECT)
def test_a_colouring_is_added_to_the_very_noise_of_its_seed(tried):
    task = open_task(tried.studio, tried.run)
    [request], hint = task.requests(), next(iter(task.direct.hints.values()))
    with torch.no_grad():
        plain, same, other = (
            task.try_request(request, TryOptions(), Steering(noise_offset=offset))
            for offset in (None, 0 * hint, hint + 1)
        )
    assert distance(plain, same) == 0 < distance(plain, other)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sdxl direct"])
def test_a_one_step_model_varies_its_colouring_and_says_what_it_cannot_do(tried):
    plain, (first, second) = tried.one(), tried.all(variations=2)
    assert distance(plain, Image.open(first)) == 0
    assert distance(tried.one(seed=read_settings(second)["seed"]), Image.open(second)) > 0

    write(tried.folder, {"mask.png": mask((64, 64), (0, 0, 32, 32))})
    [redrawn] = tried.all(original=str(second), mask=str(tried.folder / "mask.png"))
    assert read_settings(redrawn)["colouring"] == 1

    stepped = tried.one(steps=4)
    assert distance(stepped, plain) == 0
    assert "Steps was not used" in how_made(stepped.filename).sentence
    with pytest.raises(InputError, match="Set Guidance above 1"):
        tried.one(negative="fog")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sdxl concat"])
def test_a_second_try_loads_nothing_and_an_option_that_cannot_act_is_refused(tried, monkeypatch):
    tried.one(prompt="one new prompt")
    monkeypatch.setattr(Parts, "load", lambda _, name, *__, **___: pytest.fail(f"{name} was loaded again"))
    assert tried.one(prompt="another new prompt").size == (64, 64)
    with pytest.raises(InputError, match="no colourings"):
        tried.one(colouring=1)


def redraw(folder, **pictures):
    write(folder, {f"{name}.png": picture for name, picture in pictures.items()})
    return Redraw.of(TryOptions(**{name: str(folder / f"{name}.png") for name in pictures}), 1)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        ({"mask": Image.new("L", (8, 8), 255)}, "'original' is missing"),
        ({"original": Image.new("RGB", (8, 8))}, "'mask' is missing"),
        ({"original": Image.new("RGB", (8, 8)), "mask": Image.new("L", (8, 8))}, "mask is empty"),
        ({"original": Image.new("RGB", (8, 8)), "mask": Image.new("RGBA", (8, 8))}, "mask is empty"),
        ({"original": Image.new("RGB", (80, 80)), "mask": Image.new("L", (80, 60), 255)}, "80 x 60.*another shape"),
        ({"original": b"words", "mask": Image.new("L", (8, 8), 255)}, "not a picture"),
    ],
)
def test_a_redraw_that_cannot_be_done_says_why(pictures, message, tmp_path):
    with pytest.raises(InputError, match=message):
        redraw(tmp_path, **pictures)


@pytest.mark.parametrize("box", [(100, 100, 500, 400), (300, 0, 309, 600), (0, 0, 900, 600)])
def test_the_blend_fades_inwards_and_is_whole_in_the_middle(box, tmp_path):
    layer = Image.new("RGBA", (900, 600))
    layer.paste("white", box)
    part = redraw(tmp_path, original=Image.new("RGB", layer.size), mask=layer)

    new = np.asarray(part.blended(Image.new("RGB", layer.size, "white")))[250, :, 0].astype(int)

    assert new.sum() == new[box[0] : box[2]].sum()
    assert new[(box[0] + box[2]) // 2] > 230
    assert (new[box[0]] < 128) == (box[0] > 0)  # the picture's own border is no edge
    with pytest.raises(InputError, match=r"The input tall\.png is 600 x 900"):
        part.fitted(Image.new("RGB", (600, 900)), "tall.png")


def test_old_and_foreign_files_hold_no_settings(tmp_path):
    image, made, text = Image.new("RGB", (8, 8)), Made((8, 8), (8, 8), "stretch"), PngImagePlugin.PngInfo()
    text.add_text("diptych", json.dumps({"size": [8, 8], "drawn_size": [8, 8], "finish": "stretch"}))
    text.add_text("diptych-settings", "[1]")
    image.save(tmp_path / "old.png", pnginfo=text)
    write(tmp_path, {"plain.png": image, "photo.jpg": image, "notes.txt": "words"})
    assert [read_settings(path) for path in tmp_path.glob("*.*")] == [{}] * 4

    save_output(image, made, tmp_path / "new.png", Origin({"prompt": "小屋"}, "run", 4, False))
    assert how_made(tmp_path / "old.png") == how_made(tmp_path / "new.png") == made
    assert "小屋".encode() in (tmp_path / "new.png").read_bytes()
