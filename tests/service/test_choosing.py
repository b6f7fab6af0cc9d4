"""The preset that is recommended, and what each one's card says."""

import pytest
from PIL import Image, ImageDraw, ImageOps

from studio.data.pictures.line_art import lines_in
from studio.errors import InputError
from studio.models import download
from studio.presets import SHIPPED, read_preset
from studio.recipes.pairs import choosing
from studio.recipes.registry import RECIPES
from tests.support import pictures
from tests.support.cards import pretend
from tests.support.hub import serving
from tests.support.running import command, finished, trained, weights


def sketch(index, size=128):
    return pictures.pair(index, size)[0]


def label_map(index):
    """Flat colours on white, so that the ground alone cannot tell it from a drawing."""
    pen = ImageDraw.Draw(image := Image.new("RGB", (128, 128), "white"))
    pen.rectangle((10, 30 + index, 110, 127), "yellow")
    for left in range(20, 100, 20):
        pen.rectangle((left, 60, left + 10, 80), "blue")
    return image


def on_paper(image, colour):
    return ImageOps.colorize(image.convert("L"), (70, 70, 80), colour)


INPUTS = {
    "ink": (sketch, "dark"),
    "pencil on cream paper": (lambda index: on_paper(sketch(index, 256), (225, 215, 190)), "dark"),
    "a large scan": (lambda index: sketch(index, 256).resize((1500, 1500)), "dark"),
    "white on black": (lambda index: ImageOps.invert(sketch(index)), "light"),
    "label map": (label_map, ""),
    "render": (lambda index: pictures.pair(index)[1], ""),
    "blank": (lambda index: Image.new("RGB", (128, 128), "white"), ""),
    "one pixel": (lambda index: Image.new("RGB", (1, 1)), ""),
}


def pairs_of(kind, folder, count=4):
    files = {f"{index}_input.png": INPUTS[kind][0](index) for index in range(count)}
    return pictures.write(folder, files | {f"{i}_target.png": pictures.warm(pictures.pair(i)[1]) for i in range(count)})


@pytest.mark.parametrize("kind", INPUTS)
def test_line_drawings_are_told_from_other_pictures(kind):
    draw, lines = INPUTS[kind]
    assert [lines_in(draw(index)) for index in range(3)] == [lines] * 3


@pytest.mark.parametrize(
    ("card", "ram", "many", "kind", "preset", "words"),
    [
        (24, 32, False, "ink", "pairs-klein", "With 4 pairs, the best chance is an edit model"),
        (12, 16, False, "label map", "pairs-klein", "can already read an input picture"),
        (8, 32, False, "ink", "pairs-klein", "can already read line drawings"),
        (12, 10, False, "ink", "pairs-sdxl-controlnet", "a ControlNet reads your line drawings"),
        (12, 10, False, "label map", "pairs-sdxl-controlnet", "not their colours"),
        (12, 16, True, "ink", "pairs-sdxl", "extra channels"),
        (2, 16, False, "ink", "pairs-quick", "No full-size model"),
        (None, 64, True, "ink", "pairs-quick", "No NVIDIA card"),
    ],
)
def test_the_card_the_count_and_the_input_decide(card, ram, many, kind, preset, words, tmp_path, monkeypatch):
    pretend(monkeypatch, card, ram)
    monkeypatch.setattr(choosing, "MANY_PAIRS", 4 if many else 5)
    status, found = command("recommend", "--data", pairs_of(kind, tmp_path / "pairs"))
    assert (status, found["recommended"]) == (0, preset)
    assert words in found["reason"]


@pytest.mark.parametrize("card", [4, 8, 24])
def test_each_card_agrees_with_its_presets_plan(card, studio, pairs, monkeypatch):
    pretend(monkeypatch, card, 16)
    for name, outlook in studio.recommend("pairs", pairs).outlooks.items():
        plan = studio.plan(name, pairs)
        assert (outlook.fits == "no") == any("every saving" in error for error in plan.errors), name
        assert outlook.fits == "no" or (outlook.fits == "slowly") == ("in RAM" in plan.savings), name
        assert name == "pairs-quick" or outlook.download_bytes == plan.download_bytes, name  # that one asks the hub


def test_a_game_that_holds_the_card_changes_nothing_and_an_absent_card_can_be_asked_about(studio, monkeypatch):
    pretend(monkeypatch, 12, 32, free=1)
    busy = studio.recommend()
    pretend(monkeypatch, None, 32)
    imagined = studio.recommend(card=12)
    assert (busy.recommended, busy.outlooks) == ("pairs-klein", imagined.outlooks)
    assert studio.recommend().outlooks["pairs-klein"].fit_text == "Needs a GPU"
    assert command("recommend", "--card", "0")[0] == 2


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_shipped_preset_tells_all_four_things_without_asking_the_hub(recipe, studio, monkeypatch):
    pretend(monkeypatch, 48, 64)
    monkeypatch.setattr(download, "peek", lambda *_: pytest.fail("asked the hub"))
    choice = studio.recommend(recipe)
    assert read_preset(SHIPPED / f"{choice.recommended}.yaml").needs_gpu
    for name, one in choice.outlooks.items():
        assert (one.fits, one.download_bytes is not None, bool(one.loads_in)) == ("yes", True, True), name
        assert "not known" not in one.licence, name
        assert " GB" not in read_preset(SHIPPED / f"{name}.yaml").description


def test_a_users_broken_or_unfamiliar_preset_gets_a_card_that_claims_nothing(studio, monkeypatch):
    pretend(monkeypatch, 12, 32)
    studio.workspace.presets.mkdir(parents=True)
    for name, line in {"broken": "steps: many", "gone": "base: /no/such.safetensors", "other": "base: a/b"}.items():
        (studio.workspace.presets / f"{name}.yaml").write_text(f"recipe: pairs\n{line}")
    with serving(studio.workspace.presets, studio.workspace.cache, monkeypatch) as hub:
        choice = studio.recommend()
    assert (choice.recommended, hub.tokens) == ("pairs-klein", set())
    for one in map(choice.outlooks.get, ("broken", "gone", "other")):
        assert (one.fits, one.download_text) == ("unknown", "Download not known"), one


def test_data_with_no_pairs_gets_no_recommendation(studio, tmp_path):
    with pytest.raises(InputError, match="no examples for the recipe pairs"):
        studio.recommend("pairs", pictures.write(tmp_path / "one", {"a.png": sketch(0)}))


def test_a_plan_warns_of_too_few_pairs_for_extra_channels_and_of_canny_on_lines(studio, pairs):
    def warnings(preset, **changes):
        return " ".join(studio.plan(preset, pairs, changes, card=24).warnings)

    assert "1,000 pairs or more" in warnings("pairs-sdxl")
    assert "two lines" in warnings("pairs-sdxl-controlnet", control_preparation="canny")
    assert [warnings(name) for name in ("pairs-klein", "pairs-sdxl-controlnet", "pairs-starter")] == [""] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "how"), [("ink", "invert"), ("white on black", "none"), ("label map", "canny")])
def test_the_controlnet_gets_white_lines_on_black_unasked(kind, how, studio, quick, bases, tmp_path):
    settings = quick | {"controlnet": str(bases.controlnet("sdxl")), "steps": 1, "preview_count": 1}
    run = trained(studio, "pairs-sdxl-controlnet", pairs_of(kind, tmp_path / "pairs"), settings)
    assert run.record().settings["control_preparation"] == how
    if how == "invert":
        clone = studio.clone(run, {"control_preparation": "auto"})
        finished(studio.wait(clone))
        assert weights(clone) == weights(run)
        other = studio.clone(run, {"control_preparation": "canny"})
        finished(studio.wait(other))
        assert weights(other) != weights(run)
