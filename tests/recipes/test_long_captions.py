"""Captions past CLIP's 75 tokens."""

import shutil
from dataclasses import replace

import diffusers
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from studio.models.diffusion import bases as known
from studio.models.diffusion import clip_text
from studio.models.diffusion.family import InputMethod, Request, Sampling, open_family
from studio.models.diffusion.parts import Parts
from studio.progress import Progress
from studio.recipes.diffusion.batches import build_batch, losses
from studio.recipes.diffusion.encoded import Encoded
from studio.recipes.diffusion.task import CAPTIONS_RECORD
from tests.support.pictures import distance
from tests.support.running import finished, open_task, run_example, trained

FULL = "a house " * 37 + "a "  # 75 tokens
SHORT, TWO, THREE = "a red house", FULL + "red roof", FULL * 2 + "blue door"


def family_of(base, **attributes):
    family = open_family(Parts(known.identify(str(base)), "", Progress()), InputMethod(), "cpu", torch.float32)
    vars(family).update(attributes)
    return family


@pytest.mark.parametrize("name", ["sdxl", "sd15"])
@torch.no_grad()
def test_each_chunk_is_what_the_stock_pipeline_makes_of_its_words(name, bases):
    pipe = diffusers.DiffusionPipeline.from_pretrained(bases.folder(name))
    how = {"device": "cpu", "num_images_per_prompt": 1, "do_classifier_free_guidance": False}
    first, second = (pipe.encode_prompt(text, **how) for text in (FULL, "red roof"))

    full, short, long = family_of(bases.folder(name)).encode_texts([FULL, "red roof", TWO])

    assert torch.equal(full["prompt_embeds"], first[0][0])
    assert torch.equal(short["prompt_embeds"], second[0][0])
    torch.testing.assert_close(long["prompt_embeds"], torch.cat([first[0][0], second[0][0]]))
    if name == "sdxl":
        assert torch.equal(short["pooled_prompt_embeds"], second[2][0])
        torch.testing.assert_close(long["pooled_prompt_embeds"], first[2][0])


def test_no_word_is_lost_when_the_two_tokenizers_count_differently():
    clip = family_of("starter").clip
    clip.tokenizers[0].add_tokens("!!!")  # as in CLIP's vocabulary, where SDXL's second tokenizer pads with "!"
    text = "!a" * 30 + "!!!" * 9 + " house"
    counts = [len(tokenizer(text).input_ids) for tokenizer in clip.tokenizers]
    for extra in range(76):
        padded = "a " * extra + text
        for tokenizer, ids in zip(clip.tokenizers, clip.tokens(padded)["tokens"].T, strict=True):
            assert tokenizer.decode(ids, skip_special_tokens=True).strip().endswith("house")
    assert counts[0] != counts[1]


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=8))
def test_each_text_is_in_one_pass_whose_length_its_own_divides(lengths):
    passes = clip_text.passes(lengths)
    assert sorted(at for positions in passes.values() for at in positions) == [*range(len(lengths))]
    assert all(length in lengths and length % lengths[at] == 0 for length, own in passes.items() for at in own)


def test_an_entry_that_was_cut_short_is_not_taken_from_the_cache(tmp_path):
    def length(**attributes):
        (encoded := Encoded(family_of("starter", **attributes), tmp_path, Progress())).encode_prompts([TWO])
        return len(encoded[TWO]["prompt_embeds"])

    assert [length(truncates_prompts=True), length()] == [77, 154]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("sdxl", {}),
        ("sdxl", {"text_encoder_lr": 0.03}),
        ("sd15", {"text_encoder_lr": 0.03}),
        ("sd15", {"controlnet": 1}),
    ],
)
def test_an_example_s_loss_and_gradient_do_not_depend_on_its_batch(name, changes, studio, pairs, quick, bases):
    changes = changes | ({"controlnet": str(bases.controlnet(name))} if "controlnet" in changes else {})
    small = {"base": str(bases.folder(name)), "steps": 1, "preview_count": 0}
    task = open_task(studio, trained(studio, "pairs-starter", pairs, quick | small | changes))
    captions = [TWO, SHORT, THREE, None, FULL + "blue door"]
    examples = [replace(task.example(task.training[0], 0.5, 1), caption=caption) for caption in captions]
    task.encode(examples)

    def measured(*batches):
        task.model().zero_grad()
        each = torch.cat([losses(build_batch(batch, task.family, task.encoded), task.family) for batch in batches])
        each.sum().backward()
        return each, [weight.grad for weight in task.model().parameters() if weight.requires_grad]

    together = measured(examples)

    torch.testing.assert_close(together, measured(*([example] for example in examples)), rtol=1e-4, atol=1e-5)
    assert abs(together[0][0] - together[0][4]) > 1e-5  # which differ only after token 75; rounding is 1e-7


@pytest.mark.slow
def test_previews_of_several_lengths_are_what_each_is_alone(bases):
    family, prompts = family_of(bases.folder("sdxl")), [TWO, SHORT, THREE]
    texts = dict(zip([*prompts, None], family.encode_texts([*prompts, None]), strict=True))
    requests, sampling = [Request(prompt, (64, 64), 1) for prompt in prompts], Sampling(2, 3.0)
    for request, drawn in zip(requests, family.generate(requests, texts, sampling), strict=True):
        assert distance(drawn, family.generate([request], texts, sampling)[0]) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recipe", "changes"), [("sdxl", "images", {"text_encoder_lr": 0.03}), ("sd15", "pairs", {})]
)
def test_late_words_change_a_try_and_reach_the_example(name, recipe, changes, studio, pairs, quick, bases, tmp_path):
    own = {"base": str(bases.folder(name)), "trigger": FULL.strip(), "guidance": 4, "export_precision": "fp32"}
    run = trained(studio, f"{recipe}-starter", pairs, quick | own | {"steps": 2, "preview_count": 1} | changes)
    input = open_task(studio, run).shown[0].input

    def tried(prompt, negative=""):
        options = {"prompt": prompt, "negative": negative} | ({"finish": "stretch"} if input else {})
        return Image.open(studio.apply(run, [input.path if input else prompt], tmp_path, options).result()[0])

    assert distance(tried("red roof"), tried("blue door")) > 0.1
    assert distance(tried("red roof", THREE), tried("red roof", FULL * 2 + "red roof")) > 0.1
    export = studio.export(run, "lora", step=2).result()
    assert "def encode(" in (export.folder / "example.py").read_text("utf-8")
    preview = Image.open(run.preview_folder(2) / "0_after.png")
    assert distance(run_example(export.folder, bases.folder(name)), preview) < 0.05


@pytest.mark.slow
def test_a_run_of_an_earlier_release_goes_on_with_the_captions_that_it_began_with(studio, pairs, quick):
    run = trained(studio, "images-starter", pairs, quick | {"trigger": FULL.strip(), "steps": 1, "preview_count": 0})

    def length():
        task = open_task(studio, run)
        return len(task.encoded[task.training[0].caption]["prompt_embeds"])

    assert length() == 154
    (run.folder / CAPTIONS_RECORD).unlink()
    finished(studio.wait(studio.resume(run, {"steps": 2})))
    assert length() == 77
    for folder in run.checkpoints().values():  # with nothing to go on from, it starts anew
        shutil.rmtree(folder)
    assert length() == 154
