"""The chat presets for a GPU: their sizes without the hub, and their memory on a card by the count of shapes."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from studio.engine import memory
from studio.engine.devices import describe
from studio.models.language import facts, losses
from studio.models.language.adapted import Adapted
from studio.models.language.table_in_ram import keep_table_in_ram
from studio.models.language.template import Tokens
from studio.models.pretrained import ModelInfo, glancing
from studio.presets import find_preset
from studio.recipes.chat.recipe import Chat
from studio.recipes.vision.recipe import Vision
from tests.published.chat import CONFIGS, PARAMETERS
from tests.support.small import causal

RECIPES = {"chat-granite-3b": Chat, "chat-granite-8b": Chat, "chat-minicpm-8b": Chat, "chat-vision-minicpm": Vision}


def preset_of(studio, name):
    return RECIPES[name](), RECIPES[name].settings.parse(find_preset(studio.workspace, name).values)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_what_is_known_without_the_hub_is_what_the_published_configuration_builds(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    built = facts.shape_of(ModelInfo(name, tmp_path))
    assert vars(facts.KNOWN[name]) == vars(built)
    assert built.parameters == PARAMETERS.get(name, built.parameters)


@pytest.mark.parametrize("name", RECIPES)
def test_rows_of_the_full_length_fit_a_card_of_8_gb_at_the_presets_precision(name, studio):
    (recipe, settings), card = preset_of(studio, name), memory.card_of(8, describe("cpu"))
    with glancing():
        chosen = memory.fitted(recipe, None, settings, card)
        assert 0 < recipe.memory(None, chosen, card) <= memory.budget(card)
    assert chosen.frozen_weights == settings.frozen_weights


@pytest.mark.parametrize(("name", "ram", "merges"), [("3b", 16, True), ("8b", 16, False), ("8b", 32, True)])
def test_a_merged_export_needs_room_for_the_whole_base_in_ram(name, ram, merges, studio):
    card = replace(memory.card_of(8, describe("cpu")), ram_bytes=ram * 2**30)
    with glancing():
        assert (not memory.merging_problem(*preset_of(studio, f"chat-granite-{name}"), card)) == merges


@pytest.mark.slow
def test_the_estimate_is_near_the_count_on_a_simulated_card():
    """Two layers of the real size, because all forty take a minute."""
    command = [sys.executable, "-m", "benchmarks.chat_phases", "chat-granite-8b", "--layers", "2"]
    for change in (
        "memory=manual",
        "batch_size=1",
        "grad_accum=1",
        "gradient_checkpointing=true",
        "checkpoint_share=1",
        "max_length=4096",
        "preview_count=1",
    ):
        command += ["--set", change]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    assert 0.98 < figures["estimate"] / max(figures["counted"].values()) < 1.06


@pytest.mark.parametrize("tied", [False, True])
def test_a_table_that_is_not_the_head_leaves_the_weights_and_gives_the_same_logits(tied):
    model, ids = causal(tie_word_embeddings=tied), torch.arange(9)[None]
    logits, size = model(ids).logits, model.num_parameters()
    keep_table_in_ram(model)
    assert size - model.num_parameters() == (0 if tied else 258 * 64)
    assert torch.equal(model(ids).logits, logits)


@pytest.mark.slow
def test_gradients_pass_through_4_bit_layers_that_have_been_scored(tmp_path):
    causal().save_pretrained(tmp_path)
    rows, gradients = [Tokens([5, 6, 7, 8], [False, True, True, True])], []
    for scored_first in (False, True):
        adapted = Adapted(tmp_path, "cpu", torch.float32, "4bit", False)
        if scored_first:
            with torch.no_grad():
                losses.padded_loss(adapted.model, rows, "cpu")
        torch.manual_seed(0)
        adapted.attach(4, 4, 0)
        losses.padded_loss(adapted.model.train(), rows, "cpu").backward()
        gradients.append({name: one.grad for name, one in adapted.model.named_parameters() if one.requires_grad})
    torch.testing.assert_close(*gradients)
