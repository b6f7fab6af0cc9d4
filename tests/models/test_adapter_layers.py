"""Each kind of adapter on single layers, against peft's own."""

import copy

import peft
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.models import adapters
from studio.models.adapter_spec import AdapterSpec, layer_shape
from studio.models.diffusion import lora
from studio.models.fast_lora import use_fast_layers

LAYERS = {
    "linear": (lambda: torch.nn.Linear(48, 160), (3, 5, 48)),
    "no bias": (lambda: torch.nn.Linear(160, 48, bias=False), (3, 160)),
    "convolution": (lambda: torch.nn.Conv2d(24, 40, 3, stride=2, padding=1), (2, 24, 6, 8)),
    "one pixel": (lambda: torch.nn.Conv2d(24, 96, 1), (2, 24, 4, 3)),
}
SPECS = {
    "lora": AdapterSpec(2, 7),
    "dora": AdapterSpec(2, 7, kind="dora"),
    "lokr": AdapterSpec(2, 7, kind="lokr"),
    "whole lokr": AdapterSpec(32, 7, kind="lokr", factor=4),
}
each = pytest.mark.parametrize(("layer", "spec"), [(layer, spec) for layer in LAYERS for spec in SPECS])


def adapted(layer, spec, fast=True, moved=True, dtype=torch.float32):
    """The model, its bare twin, and an input."""
    torch.manual_seed(0)
    bare = torch.nn.Sequential(LAYERS[layer][0]()).to(dtype)
    adapters.attach(model := copy.deepcopy(bare), spec, ["0"], fast=fast)
    for weight in model.parameters():
        if weight.requires_grad and moved:
            weight.data += 0.1 * torch.randn_like(weight)
    return model, bare, torch.randn(LAYERS[layer][1], dtype=dtype, requires_grad=True)


def output_and_gradients(model, x):
    (output := model(x)).square().sum().backward()
    return output, x.grad, {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


@each
def test_the_quick_passes_give_pefts_results_and_gradients(layer, spec):
    (ours, _, x), (stock, _, same) = (adapted(layer, SPECS[spec], fast) for fast in (True, False))
    assert type(ours[0]).__module__.startswith("studio")
    assert type(stock[0]).__module__.startswith("peft")
    torch.testing.assert_close(output_and_gradients(ours, x), output_and_gradients(stock, same), rtol=2e-4, atol=2e-3)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_fast_lora_path_does_not_take_a_doras_magnitudes_out_of_training(layer):
    model, _, x = adapted(layer, SPECS["dora"], fast=False)
    use_fast_layers(model)
    assert output_and_gradients(model, x)[2]["0.lora_magnitude_vector.default.weight"].all()


@each
def test_a_new_adapter_changes_nothing_in_16_bits(layer, spec):
    model, bare, x = adapted(layer, SPECS[spec], moved=False, dtype=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model(x), bare(x))
    assert {weight.dtype for weight in model.parameters() if weight.requires_grad} == {torch.float32}


@each
@torch.no_grad()
def test_the_update_that_is_read_back_merges_to_the_same_layer(layer, spec):
    model, bare, x = adapted(layer, SPECS[spec])
    bare[0].weight.copy_(lora.read_updates(model)["0"].applied(bare[0].weight.clone()))
    torch.testing.assert_close(bare(x), model(x), rtol=1e-4, atol=1e-4)


@each
@torch.no_grad()
def test_strength_scales_the_whole_change_and_is_undone(layer, spec):
    model, bare, x = adapted(layer, SPECS[spec])
    whole = model(x)
    for strength in (0, 0.5, 2):
        with adapters.at_strength([model[0]], strength):
            torch.testing.assert_close(model(x), torch.lerp(bare(x), whole, strength), rtol=1e-4, atol=1e-4)
    assert torch.equal(model(x), whole)


@pytest.mark.parametrize("kind", ["dora", "lokr"])
@pytest.mark.parametrize("layer", ["linear", "convolution"])
@torch.no_grad()
def test_dropout_acts_on_the_update_alone_and_only_in_training(layer, kind):
    model, _, x = adapted(layer, spec := AdapterSpec(2, 2, 0.5, kind))
    assert not torch.equal(model.train()(x), model(x))
    assert torch.equal(model.eval()(x), model(x))
    new, bare, _ = adapted(layer, spec, moved=False)
    torch.testing.assert_close(new.train()(x), bare(x))


@pytest.mark.parametrize("kind", ["dora", "lokr"])
def test_the_quick_passes_keep_nothing_as_large_as_the_weight(kind):
    adapters.attach(model := torch.nn.Sequential(torch.nn.Linear(256, 256)), AdapterSpec(2, 2, kind=kind), ["0"])
    kept, weight = [], model[0].base_layer.weight
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one) or one, lambda one: one):
        model(torch.randn(3, 256, requires_grad=True))
    assert max(one.numel() for one in kept if one.data_ptr() != weight.data_ptr()) < weight.numel() / 20


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200), st.sampled_from([1, 3])),
    st.integers(1, 12),
    st.sampled_from(["lora", "dora", "lokr"]),
    st.none() | st.integers(2, 40),
)
def test_the_count_of_weights_is_pefts(sizes, rank, kind, factor):
    model, spec = torch.nn.Sequential(layer := torch.nn.Conv2d(*sizes)), AdapterSpec(rank, rank, 0, kind, factor)
    peft.inject_adapter_in_model(adapters.peft_config(spec, ["0"], {}), model)
    counted = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    assert spec.parameters({layer_shape(layer.weight.shape): 1}) == counted
