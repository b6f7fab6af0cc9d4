"""Every export of every recipe, by its own card and without Diptych, gives what Diptych gives."""

import ast
import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from PIL import Image
from safetensors.torch import load_file

from benchmarks.ollama_server import serving
from studio.recipes.detect import register_detector
from studio.recipes.detect.settings import USUAL_CONFIDENCE
from studio.recipes.registry import RECIPES
from studio.service import Studio
from tests.support import ollama, own_detector, tiny
from tests.support.fresh import Card
from tests.support.gguf_vision_bases import SIDE, write_colours, write_vision_base
from tests.support.pictures import distance
from tests.support.running import trained
from tests.support.small import CHAT, QUANTUM, quick_detect, quick_prior, write_trays

pytestmark = pytest.mark.slow
PICTURE_FORMATS = ("lora", "diffusers", "peft", "merged", "checkpoint")
CONFIDENCES = {"defective": 0.6, "sound": 0.2}
# A run is named after its recipe, and after its model where that changes the card.
CASES = {
    "pairs": PICTURE_FORMATS,
    "images": PICTURE_FORMATS,
    "chat": ("peft", "merged", "gguf"),
    "vision smolvlm": ("peft", "gguf"),
    "vision minicpm-v": ("merged",),
    "detect dense": ("safetensors", "onnx"),
    "detect detr": ("safetensors", "onnx"),
    "detect own": ("safetensors",),
    "quantum-lm": ("safetensors",),
    "prior": ("safetensors",),
}
# What an example needs although it does not import it.
INDIRECT = {
    "pairs": {"transformers", "peft", "accelerate"},
    "images": {"transformers", "peft", "accelerate"},
    "chat": {"torch"},
    "vision": {"torch"},
    "quantum-lm": {"numpy"},
}


def cases(*recipes, gguf=False):
    chosen = [(run, format) for run, formats in CASES.items() for format in formats if run.split()[0] in recipes]
    return pytest.mark.parametrize(("case", "format"), [pair for pair in chosen if (pair[1] == "gguf") == gguf])


def train(studio, case, folder, small, pairs):
    """The run, and the user's own files that its card may ask for."""
    recipe, _, model = case.partition(" ")
    if recipe in ("pairs", "images"):
        return trained(studio, f"{recipe}-starter", pairs, tiny.QUICK | {"base": "starter", "lr": 0.002}), {}
    if recipe == "chat":
        return ollama.trained(studio, folder, steps=40), {"base": folder / "base"}
    if recipe == "vision":
        base, data = write_vision_base(folder / "base", model), write_colours(folder / "colours")
        (data / "rows.jsonl").write_text((data / "rows.jsonl").read_text().replace("Which?", "What is this?"))
        settings = CHAT | {"base": str(base), "picture_size": SIDE, "steps": 40, "rank": 8, "preview_count": 0}
        return trained(studio, "chat-vision", data, settings), {"base": base, "picture": data / "1.png"}
    if recipe == "detect":
        settings = {
            "dense": {"epochs": 20, "evals_per_epoch": 0.05, "lr": 0.01, "width": 32, "resolution": 96, "tile": 64},
            "detr": {"model": small("detr"), "epochs": 1, "resolution": 96, "confidence": 0.05},
            "own": {"model": register_detector("card", own_detector.build), "epochs": 1, "confidence": 0.3},
        }[model]
        data = write_trays(folder / "trays", 10)
        with pytest.MonkeyPatch.context() as patch:
            # Two validation photos may well choose the same for both classes, which would hide a mix-up.
            patch.setattr("studio.recipes.detect.counting.choose_confidences", lambda *_: CONFIDENCES)
            run = trained(studio, "detect-quick", data, quick_detect(small) | settings | {"preview_count": 0})
        return run, {"photo": data / "tray0.jpg"}
    if recipe == "quantum-lm":
        return trained(studio, "quantum-lm-small", None, QUANTUM | {"steps": 20, "lr": 0.01}), {}
    return trained(studio, "prior-clip", pairs, quick_prior(small) | {"seed": 3}), {"clip": small("clip")}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, small, pairs):
    made = {}
    with Studio(tmp_path_factory.mktemp("home")) as studio:

        def run_of(case):
            if case not in made:
                made[case] = train(studio, case, tmp_path_factory.mktemp("case"), small, pairs)
            return studio, *made[case]

        yield run_of


@pytest.fixture
def given(runs, case, format, tmp_path):
    studio, run, files = runs(case)
    card = Card(
        studio.export(run, format, precision="fp16" if format == "gguf" else "fp32").result(), tmp_path / "copy"
    )
    if format != "gguf":
        named = {Requirement(one).name for one in card.packages()}
        imported = {"pillow" if module == "PIL" else module for module in card.imports()}
        assert named <= imported | INDIRECT.get(case.split()[0], set())

    def apply(inputs, **options):
        return studio.apply(run, inputs, tmp_path / "applied", options).result()

    return SimpleNamespace(run=run, card=card, files=files, apply=apply)


def test_every_format_of_every_recipe_has_a_case():
    covered = {(run.split()[0], format) for run, formats in CASES.items() for format in formats}
    offered = {(name, one.name) for name, recipe in RECIPES.items() for one in recipe.formats(recipe.settings())}
    assert offered == covered


@cases("pairs", "images")
def test_a_picture_model_draws_its_preview(given, case):
    assert ("does not finish" in given.card.text) == (case == "pairs")
    given.card.follow()
    drawn = Image.open(given.card.folder / "output.png")
    after, before = (distance(drawn, Image.open(given.run.preview_folder(step) / "0_after.png")) for step in (4, 0))
    assert after < 1 < before


@cases("chat", "vision")
def test_a_language_model_answers_as_in_the_studio(given, format):
    if format == "peft":
        given.card.supply("base", given.files["base"])
    question, options = "Hello!", {}
    if picture := given.files.get("picture"):
        given.card.supply("picture.jpg", picture)
        question, options = given.card.commands()[-1][-1], {"picture": str(picture)}
    answer = given.apply([question], max_tokens=64, **options)[0].read_text("utf-8")
    assert given.card.follow().strip() == answer.strip() != ""
    assert not picture or answer == "blue"


@cases("chat", "vision", gguf=True)
@pytest.mark.parametrize("program", ["llama-cli", "ollama"])
def test_a_gguf_answers_as_in_the_studio(given, program, tmp_path):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    question, options = "Say 2?", {}
    if picture := given.files.get("picture"):
        given.card.supply("picture.png", picture)
        question, options = "What is this?", {"picture": str(picture)}
    answer = given.apply([question], **options)[0].read_text("utf-8").strip()
    *first, last = [words for words in given.card.commands() if words[0] == program]

    def printed(words, environment=None):
        options = {"cwd": given.card.folder, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 120}
        done = subprocess.run(words, capture_output=True, encoding="utf-8", errors="replace", check=False, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Both commands open a conversation. What is added here stands for the user's typing one question.
    if program == "llama-cli":
        said = printed([*last, "--single-turn", "--prompt", question, "--temp", "0", "--threads", "1"])
    else:
        with serving(tmp_path) as server:
            for words in first:
                printed(words, server.environment)
            said = printed([*last, f"./picture.png {question}" if picture else question], server.environment)
    assert answer
    # llama-cli rubs out its spinner with backspaces.
    assert answer in [line.rpartition("\b")[2].strip() for line in said.splitlines()], said


def check_objects(printed, applied):
    """Against the COCO file of the Use tab, which is returned as counts."""
    coco = json.loads(next(path for path in applied if path.suffix == ".json").read_text("utf-8"))
    names = {one["id"]: one["name"] for one in coco["categories"]}
    *lines, last = printed.splitlines()
    counts = ast.literal_eval(last.partition(" ")[2])
    assert counts == dict.fromkeys(names.values(), 0) | Counter(names[a["category_id"]] for a in coco["annotations"])
    boxes = np.array([ast.literal_eval(line[line.rindex("[") :]) for line in lines])
    assert len(boxes) == sum(counts.values()) > 0
    for left, top, width, height in (one["bbox"] for one in coco["annotations"]):
        assert abs(boxes - [left, top, left + width, top + height]).max(1).min() < 0.2
    return counts


@cases("detect")
def test_a_detector_finds_and_counts_as_in_the_studio(given, case, format, tmp_path):
    # Larger than the training photos, so that a box which is not scaled back shows.
    Image.open(given.files["photo"]).resize((240, 240)).save(photo := tmp_path / "large.jpg")
    given.card.supply("photo.jpg", photo)
    if case == "detect own":
        given.card.supply("my_detector.py", own_detector.__file__)
    counts = check_objects(printed := given.card.follow(), given.apply([photo]))
    if (case, format) != ("detect dense", "onnx"):
        return
    assert "No module named 'torch'" in given.card.python("-c", "import torch").stderr
    example = (given.card.folder / "example.py").read_text("utf-8")
    assert all(f"| {name} | {least} |" in given.card.text for name, least in CONFIDENCES.items())
    assert 0.2 <= min(float(line.split()[1]) for line in printed.splitlines()[:-1]) < USUAL_CONFIDENCE

    Image.fromarray(np.tile(Image.open(given.files["photo"]), (2, 3, 1))).save(wide := tmp_path / "wide.png")
    (given.card.folder / "example.py").write_text(example.replace("TILING = False", "TILING = True"), "utf-8")
    tiled = check_objects(given.card.python("example.py", wide).stdout, given.apply([wide], tiling=True))
    assert sum(tiled.values()) > 3 * sum(counts.values())


@cases("quantum-lm")
def test_the_quantum_model_writes_as_in_the_studio(given):
    opening = given.card.commands()[-1][-1]
    written = given.apply([opening], seed=0, max_tokens=200)[0].read_text("utf-8")
    assert given.card.follow() == written + "\n"
    assert len(written) > len(opening)


@cases("prior")
def test_the_prior_predicts_as_in_the_studio(given):
    given.card.supply("clip", Path(given.files["clip"]))
    given.card.follow()
    text = given.card.commands()[-1][-1]
    ours = load_file(given.apply([text, "Another."])[-1])["predicted"]
    [theirs] = load_file(given.card.folder / "embeddings.safetensors")["predicted"]
    torch.testing.assert_close(theirs, ours[0], atol=1e-6, rtol=0)
    assert not torch.allclose(theirs, ours[1], atol=1e-5, rtol=0)
