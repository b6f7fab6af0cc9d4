"""What is particular to FLUX 3. test_flow_families.py sets its training and its exports beside the stock pipeline."""

import json
import re
import shutil
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from accelerate import init_empty_weights
from PIL import Image
from safetensors.torch import load_file

from benchmarks.full_size import meta_family, meta_updates
from studio.errors import Cancelled, InputError
from studio.models.diffusion import lora, sources
from studio.models.diffusion.bases import identify
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.catalog.flux3 import FLUX3, QWEN3_VL
from studio.models.diffusion.exports.adapters import kohya_tensors
from studio.models.diffusion.family import InputMethod, Request, Sampling, Usage, open_family
from studio.models.diffusion.steering import Kept, Steering
from studio.models.quantisation import QuantisedLinear
from studio.progress import Progress
from tests.published import flux3 as published
from tests.support import tiny, two_inputs
from tests.support.own_files import checkpoint_tensors, open_parts, scaled_fp8, vae_tensors, write
from tests.support.pictures import distance, pair_files
from tests.support.pictures import write as write_pictures
from tests.support.running import finished, open_task, run_example, trained, weights

pytestmark = pytest.mark.slow

REQUEST = Request("paint it", (64, 64), 3, two_inputs.painted(0, 0), (two_inputs.material(0),))


@pytest.fixture
def base(bases):
    return bases.folder("flux3")


@pytest.fixture
def data(tmp_path):
    return write_pictures(tmp_path / "data", pair_files(4, 64))


def opened(parts, dtype=torch.float32, inputs=2):
    family = open_family(parts, InputMethod(reads_input=True, inputs=inputs), "cpu", dtype)
    family.keeps_text_encoders = True
    return family


@torch.no_grad()
def draw(family, request=REQUEST, **steering):
    texts = family.texts_of(request, steering.get("negative", ""))
    encoded = dict(zip(texts, family.encode_texts(texts), strict=True))
    return family.generate([request], encoded, Sampling(3, 2), Steering(**steering))[0]


def comfyui_encoder(base):
    """ComfyUI's file has the names of transformers 4."""
    state = load_file(base / "text_encoder" / "model.safetensors")
    return {key.replace("language_model.", "").replace("model.visual", "visual"): one for key, one in state.items()}


def comfyui_layers():
    """The shapes of the weights in the blocks of the published file, which are those of ComfyUI's model."""
    stacks = {"content_mode_blocks.image": 5, "content_mode_blocks.image_cond": 5, "txt_mode_blocks": 5}
    layers = dict.fromkeys(("q_proj", "k_proj", "v_proj", "attn_out"), (3072, 3072))
    layers |= {"mlp_in": (18432, 3072), "mlp_out": (3072, 9216)}
    blocks = [f"{stack}.{at}" for stack, count in (stacks | {"single_blocks": 28}).items() for at in range(count)]
    return {f"{block}.{name}": shape for block in blocks for name, shape in layers.items()}


def test_at_full_size_the_lora_and_the_checkpoint_have_the_names_and_shapes_of_comfyui_s_model():
    family, layers = meta_family("flux3", InputMethod(reads_input=True)), comfyui_layers()
    tensors = kohya_tensors(family, meta_updates(family, 8, ("attention", "feedforward")))
    # ComfyUI maps "diffusion_model." and the name of any of its weights, and diffusers knows only these endings.
    assert {key: value.shape for key, value in tensors.items()} == {
        f"diffusion_model.{name}.lora_{side}.weight": shape
        for name, (rows, columns) in layers.items()
        for side, shape in (("A", (8, columns)), ("B", (rows, 8)))
    }
    assert sum(value.numel() for value in tensors.values()) == 8 * sum(FLUX3.lora_widths.values())

    wanted = layers | {"txt_in": (3072, 20480), "time_in.in_layer": (3072, 256), "time_in.out_layer": (3072, 3072)}
    wanted |= {"final_layer.image.adaLN_modulation.1": (6144, 3072), "final_layer.image.linear": (128, 3072)}
    wanted |= dict.fromkeys(("emb_in.image", "emb_in.image_cond"), (3072, 128))
    for stage in ("early", "single"):
        wanted |= {f"{stage}_stream_modulations.{mode}.lin": (9216, 3072) for mode in ("image", "image_cond", "txt")}
    norms = {f"{name.rpartition('.')[0]}.norm.{of}_norm.scale": (128,) for name in layers for of in ("query", "key")}
    whole = family.single_file({"transformer": family.denoiser.state_dict()})
    assert {key: value.shape for key, value in whole.items()} == norms | {f"{n}.weight": s for n, s in wanted.items()}


def test_the_published_text_encoder_has_its_size_and_its_file_is_of_no_other_kind():
    with init_empty_weights():
        encoder = published.text_encoder()
    shapes = {key: list(value.shape) for key, value in encoder.model.state_dict().items()}
    assert sum(map(np.prod, shapes.values())) == 4_437_815_808
    kinds = {part.kind for traits in FAMILIES for part in traits.other_parts.values()}
    for rename in (lambda key: f"model.{key}", lambda key: key.replace("language_model", "model")):
        named = {rename(key): shape for key, shape in shapes.items()}
        assert {kind: width for kind in kinds if (width := kind.width_in(named))} == {QWEN3_VL: 2560}


def test_comfyui_s_three_files_draw_what_the_folder_draws(base, tmp_path):
    plain = draw(opened(open_parts(base)))
    vae = write(tmp_path / "flux2-vae.safetensors", vae_tensors(base))
    denoiser = write(tmp_path / "mine.safetensors", checkpoint_tensors(base))
    encoder = write(tmp_path / "encoder.safetensors", comfyui_encoder(base))
    config = shutil.copytree(base, tmp_path / "config", ignore=shutil.ignore_patterns("*.safetensors"))

    family = opened(open_parts(denoiser, config, text_encoder=encoder, vae=vae))

    assert distance(draw(family), plain) == 0
    graph = json.dumps(family.workflow(Usage("lora", "out.safetensors", REQUEST, Sampling(3, 2))).nodes)
    assert re.findall(r"[\w-]+\.safetensors", graph) == [denoiser.name, "out.safetensors", encoder.name, vae.name]
    small = write(tmp_path / "fp8.safetensors", *scaled_fp8(comfyui_encoder(base), "tensors"))
    assert sources.part_in(small) == (QWEN3_VL, 8)
    other = draw(family, replace(REQUEST, prompt="something else entirely"))
    assert 0 < distance(draw(opened(open_parts(base, text_encoder=small))), plain) < distance(other, plain)


def test_the_workflow_names_the_usual_files_and_gives_both_prompts_each_input():
    family = meta_family("flux3", InputMethod(reads_input=True, inputs=2))
    nodes = family.workflow(Usage("lora", "out.safetensors", REQUEST, Sampling(20, 3.5), (False, True))).nodes
    by_kind = {node["class_type"]: node["inputs"] for node in nodes.values()}
    assert by_kind["UNETLoader"]["unet_name"] == "flux3-image-klein-base-bf16.safetensors"
    assert by_kind["CLIPLoader"] == {"clip_name": "qwen3vl_4b_bf16.safetensors", "type": "flux3"}

    def sources_of(link):
        given = nodes[link[0]]["inputs"]
        links = [value for key, value in given.items() if isinstance(value, tuple) and key not in ("clip", "vae")]
        return [one for each in links for one in sources_of(each)] or [given.get("text", given.get("image"))]

    for side, text in (("positive", "paint it"), ("negative", "")):
        assert sources_of(by_kind["CFGGuider"][side]) == [text, "example_input.png", "example_input2.png"]


def test_the_step_distilled_file_is_refused_by_that_name(base, tmp_path):
    extra = {f"ref_time_in.{name}_layer.weight": torch.zeros(2, 2) for name in ("in", "out")}
    with pytest.raises(InputError, match="is the step-distilled model"):
        identify(str(write(tmp_path / "fast.safetensors", checkpoint_tensors(base) | extra)))


def test_in_bf16_it_loads_and_draws_as_the_stock_pipeline_does(base):
    family, pipe = opened(open_parts(base), torch.bfloat16), published.load(base, dtype={"default": torch.bfloat16})
    pipe.update_components(
        vae=diffusers.AutoencoderKLFlux2.from_pretrained(base / "vae"), guider=diffusers.ClassifierFreeGuidance(2)
    )
    torch.testing.assert_close(family.denoiser.state_dict(), pipe.transformer.state_dict(), rtol=0, atol=0)
    assert family.denoiser.single_transformer_blocks[0].attn.norm_q.weight.dtype == torch.float32
    size = {"width": 64, "height": 64, "num_inference_steps": 3, "generator": torch.Generator().manual_seed(3)}
    assert distance(draw(family), pipe(prompt=REQUEST.prompt, image=list(REQUEST.inputs), **size).images[0]) == 0


@pytest.mark.parametrize(("inputs", "side"), [(1, 1280), (2, 1024)])
def test_a_large_input_is_kept_whole_only_if_it_is_the_only_one(inputs, side, base, monkeypatch):
    """The VAE is spared, since its attention is slow at this size."""
    family, pipe, large = opened(open_parts(base), inputs=inputs), published.load(base), Image.new("RGB", (1280, 1280))
    monkeypatch.setattr(family, "_encode", lambda vae, pixels: pixels)
    prepare = pipe.blocks.sub_blocks["vae_encoder"].sub_blocks["image_conditioning"].sub_blocks["preprocess"]
    theirs = prepare.init_pipeline()(image=[large] * inputs, output="condition_images")[0]
    assert family.encode_input(None, large).shape == theirs.shape == (1, 3, side, side)


def test_a_picture_can_be_steered_in_every_way_and_nothing_is_printed_or_left_behind(base, capfd):
    family = opened(open_parts(base))
    plain, swapped = draw(family), replace(REQUEST, input=two_inputs.painted(1, 1))
    assert distance(draw(family, negative="fog"), plain) > 0
    assert distance(draw(family, noise_offset=torch.ones(16)), plain) > 1
    kept = draw(family, kept=Kept(REQUEST.input, Image.new("L", REQUEST.size)))
    assert distance(kept, family.round_trip(REQUEST.input)) < 0.01 < distance(kept, plain)

    alone = draw(family, Request(REQUEST.prompt, REQUEST.size, REQUEST.seed))
    assert distance(draw(family, follow=0), alone) < 0.01 < distance(alone, plain)
    assert (
        distance(draw(family, swapped, follow=0), draw(family, follow=0)) == 0 < distance(draw(family, swapped), plain)
    )
    assert (
        0 < distance(draw(family, follow=0.5), alone) < distance(plain, alone) < distance(draw(family, follow=2), alone)
    )

    texts = dict(zip(("paint it", None), family.encode_texts(("paint it", None)), strict=True))
    family.parts.progress, going = Progress(lambda *_: None, lambda: True), family.parts.progress
    with pytest.raises(Cancelled):
        family.generate([REQUEST], texts, Sampling(3, 2), Steering(follow=0))
    family.parts.progress = going
    assert distance(draw(family), plain) == 0
    assert capfd.readouterr().err == ""


def test_a_quantised_model_with_a_lora_is_still_given_values_in_its_own_precision(base):
    family, seen = opened(open_parts(base), torch.bfloat16), []
    family.frozen_weights = "fp8"
    for layer in family.denoiser.modules():  # at full size these, too, are wide enough
        if type(layer) is torch.nn.Linear:
            weight = layer.weight.detach()
            del layer.weight
            layer.register_buffer("weight", weight)
    lora.attach(family.denoiser, ["single_transformer_blocks.0.attn.to_q"], 2, 2, 0, False)
    assert family.denoiser.dtype == torch.float32
    family.denoiser.proj_out.register_forward_hook(lambda _, given, made: seen.append(given[0].dtype))
    with torch.autocast("cpu"):
        family.denoiser.x_embedders["image"].register_forward_pre_hook(lambda _, given: seen.append(given[0].dtype))
        draw(family)
    assert set(seen) == {torch.bfloat16}


@pytest.mark.parametrize("bits", ["fp8", "4bit"])
def test_a_quantised_run_learns_and_its_merged_model_is_a_base_again(bits, base, studio, data):
    settings = tiny.QUICK | {"base": str(base), "lr": 0.03, "frozen_weights": bits, "gradient_checkpointing": True}
    run = trained(studio, "pairs-starter", data, settings)
    assert any(isinstance(layer, QuantisedLinear) for layer in open_task(studio, run).family.denoiser.modules())
    export = studio.export(run, "merged").result()
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, export.step))
    assert distance(run_example(export.folder), after) < 0.5 * distance(before, after)
    assert distance(draw(opened(open_parts(export.path))), draw(opened(open_parts(base)))) > 1


def test_a_run_on_a_single_file_exports_an_example_that_loads_it(base, studio, data, tmp_path):
    file = write(tmp_path / "mine.safetensors", *scaled_fp8(checkpoint_tensors(base), "metadata"))
    settings = tiny.QUICK | {"base": str(file), "base_config": str(base), "lr": 0.03, "export_precision": "fp32"}
    run = trained(studio, "pairs-starter", data, settings)
    export = studio.export(run, "lora").result()
    assert distance(run_example(export.folder, file, base), Image.open(run.preview_folder(4) / "0_after.png")) < 0.1


def test_single_pictures_resume_exactly_and_start_a_run_on_pairs_though_the_inputs_blocks_learnt_nothing(
    base, studio, data
):
    settings = tiny.QUICK | {"base": str(base), "lr": 0.03, "preview_count": 0, "preview_prompts": "", "ema": 0}
    whole = trained(studio, "images-starter", data, settings | {"schedule": "constant"})
    half = trained(studio, "images-starter", data, settings | {"schedule": "constant", "steps": 2})
    finished(studio.wait(studio.resume(half, {"steps": 4})))
    assert weights(half) == weights(whole)

    tensors = load_file(file := studio.export(whole, "lora").result().path)
    unused = {key for key, value in tensors.items() if not value.any()}
    assert unused == {key for key in tensors if ".image_cond." in key and "lora_B" in key} != set()
    run = trained(studio, "pairs-starter", data, tiny.QUICK | {"base": str(base), "init_lora": str(file), "steps": 1})
    assert distance(*(Image.open(run.preview_folder(step) / "0_after.png") for step in (0, 1))) > 0


def test_the_direct_objective_draws_what_one_step_of_the_pipeline_does(base, studio, data):
    settings = tiny.QUICK | {"base": str(base), "lr": 0.03, "objective": "direct", "perceptual_model": ""}
    run = trained(studio, "pairs-starter", data, settings | {"export_precision": "fp32"})
    export = studio.export(run, "lora").result()
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, export.step))
    assert distance(run_example(export.folder, base), after) < 0.1 < distance(before, after)
