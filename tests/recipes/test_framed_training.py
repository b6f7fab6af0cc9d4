"""Training on pictures that were cropped and masked in the studio."""

import pytest
from PIL import Image, ImageDraw

from studio.recipes.diffusion.batches import build_batch, losses
from tests.support import running
from tests.support.datasets import Kept
from tests.support.pictures import pair_files

pytestmark = pytest.mark.slow

PIXELS = (64, 32, 128, 96)


def mask():
    """Over the left half of the crop."""
    ImageDraw.Draw(image := Image.new("L", (128, 128))).rectangle((0, 0, 95, 127), 255)
    return image


def framed(studio, tmp_path, recipe, files):
    (kept := Kept(studio, tmp_path, recipe)).drop(files)
    for item in kept.report().items:
        kept.edit(op="mask", key=item.key, digest=kept.dataset.keep_mask(mask()), size=(128, 128))
        kept.edit(op="crop", key=item.key, box=[at / 128 for at in PIXELS])
    return kept.dataset


@pytest.mark.parametrize("recipe", ["pairs", "images"])
def test_the_loss_ignores_what_is_outside_a_painted_mask(recipe, studio, quick, tmp_path):
    files = {name: content for name, content in pair_files(1).items() if recipe == "pairs" or "target" in name}
    run = running.trained(studio, f"{recipe}-starter", framed(studio, tmp_path, recipe, files), quick | {"held_out": 0})
    task = running.open_task(studio, run)
    example = task.example(task.training[0])
    assert example.geometry() == [64, 64, 0, 0, 64, 64]  # SDXL is told of a whole picture of the crop's size
    batch = build_batch([example], task.family, task.encoded)
    before = losses(batch, task.family)
    batch.noised.target[..., 4:] += 9
    assert losses(batch, task.family) == before
    batch.noised.target[..., :4] += 9
    assert losses(batch, task.family) > 10 * before


def test_a_resumed_run_equals_one_on_files_that_were_cropped_and_masked_elsewhere(studio, quick, tmp_path):
    files, settings = pair_files(2), quick | {"held_out": 0, "flip": True}
    dataset = framed(studio, tmp_path, "pairs", files)
    halted = running.trained(studio, "pairs-starter", dataset, settings | {"steps": 2})
    studio.datasets.library.delete(dataset.name)
    for path in (studio.workspace.cache / "encoded").rglob("*.safetensors"):
        path.unlink()
    running.finished(studio.wait(studio.resume(halted, {"steps": 5})))

    files |= {f"{number}_mask.png": mask() for number in range(2)}
    cut = {name: content.crop(PIXELS) if name.endswith(".png") else content for name, content in files.items()}
    (tmp_path / "elsewhere").mkdir()
    (plain := Kept(studio, tmp_path / "elsewhere")).drop(cut)
    whole = running.trained(studio, "pairs-starter", plain.dataset, settings | {"steps": 5})
    assert running.weights(halted) == running.weights(whole)
