"""A vision-language model as a chat base: its language part is trained, and the rest is left as it is."""

import pytest
import torch

from studio.models.adapter_spec import AdapterSpec
from studio.models.adapters import adapted_layers
from studio.models.language import facts, losses
from studio.models.language.adapted import Adapted
from studio.models.language.template import Tokens
from studio.models.pretrained import look_up
from tests.support.captioning import tiny_captioner

ROWS = [Tokens([5, 6, 7, 8, 9], [False, False, True, True, True]), Tokens([5, 6, 3], [False, False, True])]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    tiny_captioner(folder := tmp_path_factory.mktemp("smol"))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("frozen", ["full", "fp8", "4bit"])
def test_only_the_language_part_is_adapted_and_quantised(frozen, smol, monkeypatch):
    monkeypatch.setattr("studio.models.quantisation._SMALLEST", 1)
    monkeypatch.setattr("studio.models.quantisation._BLOCK", 1)
    (adapted := Adapted(smol, "cpu", torch.float32, frozen, False)).attach(4, 4, 0)
    model, shape = adapted.model, facts.shape_of(look_up(str(smol)))

    layers = adapted_layers(model)
    assert len(layers) == 7 * shape.layers
    assert all(name.startswith("model.text_model.") for name in layers)
    assert {type(layer.base_layer) is torch.nn.Linear for layer in layers.values()} == {frozen == "full"}
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    assert trained == AdapterSpec(4, 4).parameters(shape.layer_shapes)

    seeing = torch.nn.ModuleList([model.model.vision_model, model.model.connector])
    assert {type(one) for one in (*seeing.modules(), model.lm_head) if isinstance(one, torch.nn.Linear)} == {
        torch.nn.Linear
    }
    assert shape.vision == sum(weight.numel() for weight in seeing.parameters())


@pytest.mark.slow
def test_text_is_packed_and_pictures_are_still_seen(smol):
    model = Adapted(smol, "cpu", torch.float32, "full", False).model
    asked = {
        "input_ids": torch.tensor([[5, *[model.config.image_token_id] * 4, 6]]),
        "pixel_values": torch.randn(1, 1, 3, 32, 32),
    }
    seen, padded = model(**asked).logits, losses.padded_loss(model, ROWS, "cpu")

    assert losses.enable_packing(model, 64, "cpu") == ""

    torch.testing.assert_close(losses.packed_loss(model, ROWS, "cpu"), padded)
    torch.testing.assert_close(model(**asked).logits, seen)


def test_its_reach_is_its_language_parts():
    assert facts.reach({"vision_config": {}, "text_config": {"max_position_embeddings": 77}}) == 77
