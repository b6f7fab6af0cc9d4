"""What the plan and the widened base make of pairs with several inputs."""

import re

import diffusers
import pytest

from studio.errors import InputError
from studio.models.diffusion.bases import identify
from tests.support import pictures, two_inputs
from tests.support.cards import pretend
from tests.support.running import command, open_task, trained


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return pictures.write(tmp_path_factory.mktemp("data") / "two", two_inputs.files(6))


def test_a_model_that_reads_fewer_inputs_than_the_data_has_is_blocked_until_the_rest_are_left_out(
    studio, two, tmp_path
):
    assert "A ControlNet reads 1 input, and these pairs have 2" in studio.plan("pairs-sdxl-controlnet", two).errors[0]
    fewer = studio.plan("pairs-sdxl-controlnet", two, {"inputs": 1})
    assert (fewer.errors, "reads only 1" in " ".join(fewer.warnings)) == ([], True)
    files = two_inputs.files(6)
    files |= {f"control{at}/{n}.png": two_inputs.material(10 * at + n) for at in (3, 4) for n in range(6)}
    assert "at most 3 inputs" in studio.plan("pairs-qwen-edit", pictures.write(tmp_path / "four", files)).errors[0]


def test_each_input_counts_towards_the_memory_and_the_weights_that_are_trained(studio, two):
    def both(preset):
        return [studio.plan(preset, two, {"inputs": count, "memory": "manual"}, card=80) for count in (1, 2)]

    (one, more), (narrow, wide) = both("pairs-klein"), both("pairs-sdxl")
    assert more.memory_bytes > 1.3 * one.memory_bytes
    assert wide.trainable_parameters - narrow.trainable_parameters == 320 * 4 * 3 * 3
    assert any("(input 2) is stretched" in warning for warning in wide.warnings)
    assert not any("stretched" in warning for warning in more.warnings)


def test_a_resolution_at_which_the_pipeline_would_refuse_a_reference_is_blocked(studio, two):
    assert "an input becomes 80 x 48 px" in studio.plan("pairs-klein", two, {"resolution": 64}).errors[0]
    assert studio.plan("pairs-klein", two, {"resolution": 128}).errors == []


def test_reading_only_the_reference_is_blocked(studio, tmp_path):
    other = {"control1": "control2", "control2": "control1", "target": "target"}
    files = {f"{other[name.split('/')[0]]}/{name.split('/')[1]}": one for name, one in two_inputs.files(6).items()}
    plan = studio.plan("pairs-sdxl-controlnet", pictures.write(tmp_path / "swapped", files), {"inputs": 1})
    assert "keeps only a reference" in plan.errors[0]


def test_a_card_says_all_that_the_computer_lacks_and_where_a_lora_of_two_inputs_loads(studio, two, monkeypatch):
    pretend(monkeypatch, 6, 16)
    outlooks = studio.recommend("pairs", two).outlooks
    assert outlooks["pairs-sdxl"].loads_in == "diffusers, on a widened base"
    assert outlooks["pairs-flux3"].licence.endswith(", gated")
    size, ram = re.fullmatch(
        r"Needs a card of (\d+) GB and (\d+) GB of RAM", outlooks["pairs-qwen-edit"].fit_text
    ).groups()
    pretend(monkeypatch, int(size), int(ram))
    assert studio.plan("pairs-qwen-edit", two).errors == []


def test_a_controlnet_is_not_recommended_for_two_inputs(studio, two, pairs, monkeypatch):
    pretend(monkeypatch, 12, 10)
    assert studio.recommend("pairs", pairs).recommended == "pairs-sdxl-controlnet"
    choice = studio.recommend("pairs", two)
    assert choice.recommended == "pairs-quick"
    assert choice.outlooks["pairs-sdxl-controlnet"].fit_text == "Reads too few inputs"


def test_too_little_ram_for_a_merge_does_not_stand_in_the_way_of_training(studio, pairs, monkeypatch):
    pretend(monkeypatch, 24, 32)
    plan = studio.plan("images-qwen", pairs)
    assert plan.errors == []
    assert any("A merged export needs about" in note for note in plan.hardware_notes)


@pytest.mark.slow
def test_a_run_reads_only_as_many_inputs_as_it_is_told(studio, two, quick):
    task = open_task(studio, trained(studio, "pairs-starter", two, quick | {"inputs": 1, "steps": 1}))
    assert ({len(item.inputs) for item in task.training}, task.family.denoiser.config.in_channels) == ({1}, 8)


@pytest.mark.slow
def test_a_base_that_is_widened_for_two_inputs_takes_their_lora_and_no_run_of_one(studio, two, pairs, quick, tmp_path):
    run, wide = trained(studio, "pairs-starter", two, quick), tmp_path / "wide"
    lora = studio.export(run, "lora").result()
    card = (lora.folder / "README.md").read_text("utf-8")
    assert [words in card for words in ("widen --inputs 2", "2. A reference", "input_count")] == [True, True, False]

    assert command("widen", quick["base"], "--out", wide, "--inputs", 2)[0] == 0

    (pipe := diffusers.DiffusionPipeline.from_pretrained(wide)).load_lora_weights(lora.path)
    assert pipe.unet.conv_in.lora_A["default_0"].in_channels == 12
    assert identify(str(wide)).widening == "widened for 2 inputs"
    assert "12 input channels" in studio.plan("pairs-starter", pairs, quick | {"base": str(wide)}).errors[0]
    with pytest.raises(InputError, match="1 to 8 inputs"):
        studio.widen(quick["base"], tmp_path / "none", inputs=0).result()
