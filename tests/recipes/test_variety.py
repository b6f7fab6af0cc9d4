"""Several resolutions, varied captions and regularisation pictures, in training."""

from collections import Counter
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from studio.engine.contract import Draw
from studio.engine.schedule import Order
from studio.recipes.diffusion.tags import varied, wordings
from studio.recipes.images.settings import ImagesSettings
from tests.support import running
from tests.support.datasets import Kept
from tests.support.pictures import pair, pair_files

VARIED = {"trigger": "zqx", "shuffle_tags": True, "tag_dropout": 0.2, "resolutions": "96", "regularisation_weight": 0.5}


def photo(number, size=(96, 96)):
    return pair(number, 96)[1].resize(size)


@pytest.fixture
def dataset(studio, tmp_path):
    kept = Kept(studio, tmp_path, "images")
    files = {f"{n}.png": photo(n) for n in range(5)} | {f"{n}.txt": f"red, tall, old\nview {n}" for n in range(5)}
    kept.drop(files | {f"reg/1_zqx house/{n}.png": photo(n, (144, 80) if n < 13 else (96, 96)) for n in range(10, 22)})
    kept.edit(op="caption_lines", use="alternatives")
    return kept.dataset


@pytest.mark.parametrize(
    ("values", "main", "every"),
    [
        ({"resolution": "512, 768, 1024"}, 1024, [512, 768, 1024]),
        ({"resolution": [768, 512]}, 768, [512, 768]),
        ({"resolution": "512,768"}, 768, [512, 768]),
        ({"resolution": "1,024"}, 1024, [1024]),
        ({"resolution": 768, "resolutions": "512 1024, 768"}, 768, [512, 768, 1024]),
    ],
)
def test_resolutions_are_read_as_people_list_them(values, main, every):
    settings = ImagesSettings.parse(values)
    assert (settings.resolution, settings.all_resolutions, settings.trained_side) == (main, every, every[-1])


@pytest.mark.parametrize("values", [{"resolutions": "512, 700"}, {"resolutions": "big"}, {"resolution": "512, 9000"}])
def test_a_wrong_resolution_is_named(values):
    [problem] = ImagesSettings.parse_leniently(values)[1]
    assert "'resolution" in problem


@given(
    st.permutations(["a", "b c", "1,000 d", "e", "zqx f"]), st.integers(0, 5), st.sampled_from([0, 0.9]), st.integers()
)
def test_the_trigger_and_the_first_tags_are_neither_moved_nor_dropped(tags, keep, dropout, seed):
    settings = ImagesSettings(trigger="zqx", shuffle_tags=True, keep_tags=keep, tag_dropout=dropout)
    result = varied(",".join(tags), settings, Random(seed)).split(", ")
    kept = [tag for tag in tags if tag != "zqx f"][:keep]
    assert [tag for tag in result if tag != "zqx f"][:keep] == kept
    assert "zqx f" in result
    assert not Counter(result) - Counter(tags)
    if not dropout:
        assert (sorted(result), result.index("zqx f")) == (sorted(tags), tags.index("zqx f"))


def test_tags_are_shuffled_and_dropped_as_often_as_asked():
    caption = ", ".join("abcdefghij")
    assert wordings([caption], ImagesSettings(), 16) == [caption]
    assert len(set(wordings([caption], ImagesSettings(shuffle_tags=True), 16))) == 16
    dropped = [one.split(", ") for one in wordings([caption], ImagesSettings(tag_dropout=0.3), 200)]
    assert all(one == sorted(one) for one in dropped)
    assert sum(map(len, dropped)) / 2000 == pytest.approx(0.7, abs=0.03)


def test_the_plan_counts_every_turn_and_warns_of_regularisation_that_cannot_work(studio, dataset):
    plan = studio.plan("images-starter", dataset, VARIED | {"held_out": 1})
    assert (plan.examples, plan.errors, plan.warnings) == (4 * 2 * 2, [], [])
    unweighted = studio.plan("images-starter", dataset, {"held_out": 1, "regularisation_weight": 0})
    assert (unweighted.examples, unweighted.facts.get("Different examples")) == (4, None)
    assert (
        studio.plan("images-starter", dataset, {"held_out": 1, "repeats": 3}).facts["Different examples"]
        == "16, some used several times"
    )
    studio.datasets.edit(dataset, {"op": "regularise", "keys": [f"{n}.png" for n in range(5)]})
    assert "leaves nothing to learn" in " ".join(studio.plan("images-starter", dataset).errors)


def test_the_plan_counts_the_disk_that_the_variants_of_captions_take(studio, dataset):
    plain, shuffled = (
        studio.plan("images-klein", dataset, {"shuffle_tags": on, "caption_variants": 100}, card=24)
        for on in (False, True)
    )
    assert shuffled.disk_bytes - plain.disk_bytes == (5 + 1) * 100 * 512 * 7680 * 2
    assert "4.7 GB" in shuffled.facts["Caption variants"]


@pytest.mark.slow
def test_what_the_steps_draw(studio, dataset, quick):
    settings = quick | VARIED | {"steps": 1, "caption_dropout": 0, "preview_prompts": ""}
    task = running.open_task(studio, running.trained(studio, "images-starter", dataset, settings))
    order = Order(task.prepare(), task.settings)
    batches = [task.drawn_examples(draws) for step in range(300) for draws in order.batches(step)]
    assert all(len({example.size for example in batch}) == 1 for batch in batches)
    others = [example for batch in batches for example in batch if example.item.regularisation]
    own = [example for batch in batches for example in batch if not example.item.regularisation]
    assert len(own) == len(others)
    assert {(one.caption, one.weight) for one in others} == {("house", 0.5)}
    assert len({one.item.key for one in others}) == 12
    assert Counter(one.size for one in own) == {(64, 64): len(own) // 2, (96, 96): len(own) // 2}
    assert all(one.caption.startswith("zqx") and one.weight == 1 for one in own)
    worded = [one.caption.split(", ")[1:] for one in own]
    assert sum(any(tag.startswith("view") for tag in one) for one in worded) / len(own) == pytest.approx(0.4, abs=0.1)
    assert len({tuple(one) for one in worded if len(one) == 3}) > 1
    assert any(len(one) == 2 for one in worded)
    assert not any(item.regularisation for item in (*task.held_out, *task.shown))
    assert task.usual_prompt() == "zqx, red, tall, old"


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["diffusion", "direct"])
def test_the_weight_scales_the_loss_of_regularisation_alone(objective, studio, tmp_path, quick):
    kept = Kept(studio, tmp_path)
    kept.drop(pair_files(5, 64))
    kept.edit(op="regularise", keys=["4_target.png"])
    settings, found = quick | {"steps": 1, "objective": objective, "perceptual_model": ""}, []
    for weight in (1, 0.25):
        run = running.trained(studio, "pairs-starter", kept.dataset, settings | {"regularisation_weight": weight})
        task = running.open_task(studio, run)
        with torch.no_grad():
            found.append([float(task.loss(task.batch([Draw(index, 7, 0)])).total) for index in (0, -1)])
    assert found[1] == pytest.approx([found[0][0], found[0][1] / 4])


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(studio, dataset, quick):
    settings = quick | VARIED | {"flip": True, "ema": 0}
    whole = running.trained(studio, "images-starter", dataset, settings | {"steps": 9})
    halted = running.trained(studio, "images-starter", dataset, settings | {"steps": 4})
    running.finished(studio.wait(studio.resume(halted, {"steps": 9})))
    assert running.weights(halted) == running.weights(whole)


@pytest.mark.slow
def test_use_adds_the_trigger_word_unless_told_not_to(studio, dataset, quick, tmp_path):
    run = running.trained(studio, "images-starter", dataset, quick | {"trigger": "zqx", "steps": 1})

    def drawn(prompt, add):
        [path] = studio.apply(run, [prompt], tmp_path / "drawn", {"add_trigger": add, "seed": 1}).result()
        return Image.open(path).tobytes()

    assert drawn("a barn", True) == drawn("zqx, a barn", False) != drawn("a barn", False)
