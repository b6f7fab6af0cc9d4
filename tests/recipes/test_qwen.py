"""What is particular to Qwen-Image and its edit model. test_flow_families.py holds them to their stock pipelines."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import init_empty_weights
from PIL import Image
from safetensors.torch import load_file

from benchmarks.full_size import meta_family
from studio.errors import InputError
from studio.models.diffusion.bases import identify
from studio.models.diffusion.catalog.qwen import QWEN, QWEN_EDIT, TIMESTEP_ZERO
from studio.models.diffusion.family import InputMethod, Request, Sampling, Usage, open_family
from studio.models.diffusion.sources import part_in, sources
from studio.models.diffusion.steering import Kept, Steering
from studio.models.quantisation import QuantisedLinear
from studio.service.self_test.picture_models import in_miniature
from tests.published import qwen_edit
from tests.support import tiny, two_inputs
from tests.support.own_files import checkpoint_tensors, open_parts, scaled_fp8, write, write_hollow
from tests.support.pictures import distance, pair_files
from tests.support.pictures import write as write_pictures
from tests.support.running import open_task, run_example, trained

REQUEST = Request("paint it", (64, 64), 0, two_inputs.painted(0, 0), (two_inputs.material(1),))
_IN_A_BLOCK = {"norm1": "residual.0", "conv1": "residual.2", "norm2": "residual.3", "conv2": "residual.6"}
_WAN = {
    r"^quant_conv": "conv1",
    r"^post_quant_conv": "conv2",
    r"conv_in": "conv1",
    r"norm_out": "head.0",
    r"conv_out": "head.2",
    r"conv_shortcut": "shortcut",
    r"down_blocks": "downsamples",
    r"mid_block\.attentions\.0": "middle.1",
    r"mid_block\.resnets\.(\d)": lambda found: f"middle.{2 * int(found[1])}",
    r"up_blocks\.(\d)\.resnets\.(\d)": lambda found: f"upsamples.{4 * int(found[1]) + int(found[2])}",
    r"up_blocks\.(\d)\.upsamplers\.0": lambda found: f"upsamples.{4 * int(found[1]) + 3}",
    r"(?<=\d\.)(norm|conv)[12]": lambda found: _IN_A_BLOCK[found[0]],
}


def wan_name(key):
    for pattern, name in _WAN.items():
        key = re.sub(pattern, name, key)
    return key


def published_name(key):
    """As transformers 4 wrote the text encoder, and as ComfyUI's file has it."""
    return key.replace("model.language_model.", "model.").replace("model.visual.", "visual.")


def opened(parts, dtype=torch.float32):
    return open_family(parts, InputMethod(reads_input=True), "cpu", dtype)


def draw(family, request=REQUEST, steps=2, steering=None):
    texts = family.texts_of(request, steering.negative if steering else "")
    encoded = dict(zip(texts, family.encode_texts(texts), strict=True))
    with torch.no_grad():
        return family.generate([request], encoded, Sampling(steps, 3.0), steering)[0]


@pytest.fixture
def base(bases):
    with in_miniature("qwen-edit"):
        yield bases.folder("qwen-edit")


@pytest.mark.slow
def test_an_input_of_any_size_is_read_at_the_pipeline_s_two_areas(bases):
    family, input = opened(open_parts(bases.folder("qwen-edit"))), two_inputs.material(0, (96, 24))
    with family.vae() as vae:
        assert family.encode_input(vae, input).shape[1:] == (512 // 16, 2048 // 16)
    one, two = (replace(REQUEST, input=input, more_inputs=more) for more in ((), (input,)))
    lengths = [len(text["prompt_embeds"]) for text in family.encode_texts([family.texts_of(r)[0] for r in (one, two)])]
    # 768 x 192 pixels are 27 x 7 tokens, and the tiny tokenizer has one for each letter of "Picture 2: ".
    assert lengths[1] - lengths[0] == 27 * 7 + len("Picture 2: ") + 2


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "prefix"), [("old", ""), ("tensors", "model.diffusion_model.")])
def test_comfyui_s_three_files_draw_what_the_same_weights_draw_from_a_folder(base, tmp_path, scheme, prefix):
    parts = open_parts(base)
    encoder = {published_name(key): value for key, value in parts.load("text_encoder").state_dict().items()}
    vae = {wan_name(key): value for key, value in parts.load("vae").state_dict().items()}
    assert "decoder.upsamples.4.residual.2.weight" in vae
    file = write(tmp_path / "model.safetensors", *scaled_fp8(checkpoint_tensors(base), scheme, prefix))
    files = {"text_encoder": write(tmp_path / "text.safetensors", *scaled_fp8(encoder, scheme))}
    files["vae"] = write(tmp_path / "vae.safetensors", vae)
    empty = shutil.copytree(base, tmp_path / "config", ignore=shutil.ignore_patterns("*.safetensors"))

    own = open_parts(file, empty, **files)

    assert own.traits is QWEN_EDIT
    for name in ("transformer", "text_encoder", "vae"):
        rounding = {"rtol": 0, "atol": 0} if name == "vae" else {"rtol": 1 / 16, "atol": 1e-4}
        torch.testing.assert_close(own.load(name).state_dict(), parts.load(name).state_dict(), **rounding)
    expected = draw(opened(parts))
    other = draw(opened(parts), replace(REQUEST, seed=1))
    assert distance(draw(opened(own)), expected) < 0.3 * distance(other, expected)


@pytest.mark.slow
def test_the_published_text_encoder_and_vae_are_known_by_their_headers_and_wan_s_larger_vae_is_not(tmp_path):
    with init_empty_weights():
        parts = qwen_edit.parts()
    for name, rename, count in (("text_encoder", published_name, 8_292_166_656), ("vae", wan_name, 126_892_531)):
        assert sum(weight.numel() for weight in parts[name].parameters()) == count
        for naming in (rename, str):
            shapes = {naming(key): list(value.shape) for key, value in parts[name].state_dict().items()}
            part = QWEN.other_parts[name]
            assert part_in(write_hollow(tmp_path / f"{name}-{naming.__name__}.safetensors", shapes)) == (
                part.kind,
                part.width,
            )
    wan = {"decoder.conv1.weight": [1024, 48, 3, 3, 3], "decoder.head.0.gamma": [256, 1, 1, 1]}
    with pytest.raises(InputError, match="is not a VAE for Qwen/Qwen-Image"):
        sources(identify(QWEN.repository), part_files={"vae": str(write_hollow(tmp_path / "wan.safetensors", wan))})


def denoiser_file(path, marked):
    shapes = {"txt_norm.weight": [3584], "the_rest.weight": [QWEN.parameters - 3584]}
    return str(write_hollow(path, shapes | ({TIMESTEP_ZERO: [0]} if marked else {})))


@pytest.mark.parametrize(
    ("name", "marked", "traits"),
    [("mine", True, QWEN_EDIT), ("qwen_image_bf16", False, QWEN), ("qwen_credit_edition", False, QWEN)],
)
def test_a_file_s_mark_tells_the_edit_model(name, marked, traits, tmp_path):
    assert sources(identify(denoiser_file(tmp_path / f"{name}.safetensors", marked))).rest == traits.repository


@pytest.mark.parametrize("name", ["qwen_image_edit_2509_bf16", "QwenImageEdit2511"])
def test_an_edit_model_without_the_mark_has_to_be_told_its_release(name, tmp_path):
    base = identify(denoiser_file(tmp_path / f"{name}.safetensors", marked=False))
    assert base.traits is QWEN_EDIT
    with pytest.raises(InputError, match=r"which release.*'base_config'"):
        sources(base)
    assert sources(base, QWEN_EDIT.repository).rest == QWEN_EDIT.repository


@pytest.mark.slow
def test_an_earlier_release_trains_in_one_step_previews_and_exports_without_the_mark(base, studio, tmp_path):
    earlier = shutil.copytree(base, tmp_path / "earlier")
    config = earlier / "transformer" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"zero_cond_t": False}))
    settings = tiny.QUICK | {"base": str(earlier), "lr": 0.03, "preview_steps": 1, "export_precision": "fp32"}
    run = trained(studio, "pairs-starter", write_pictures(tmp_path / "data", pair_files(4, 64)), settings)

    export = studio.export(run, "checkpoint").result()

    assert TIMESTEP_ZERO not in load_file(export.path)
    assert TIMESTEP_ZERO in checkpoint_tensors(base)
    assert identify(str(export.path)).traits is QWEN_EDIT
    assert "index_timestep_zero" not in (export.folder / "comfyui_workflow.json").read_text()
    preview = Image.open(run.preview_folder(export.step) / "0_after.png")
    assert np.asarray(preview).std() > 5
    assert distance(run_example(export.folder, earlier), preview) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("bits", ["fp8", "4bit"])
def test_a_quantised_run_learns_and_exports_a_merged_model(bits, base, studio, tmp_path):
    settings = tiny.QUICK | {"base": str(base), "lr": 0.03, "frozen_weights": bits, "gradient_checkpointing": True}
    run = trained(studio, "pairs-starter", write_pictures(tmp_path / "data", pair_files(4, 64)), settings)
    assert any(isinstance(layer, QuantisedLinear) for layer in open_task(studio, run).family.denoiser.modules())
    export = studio.export(run, "merged").result()
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, export.step))
    assert distance(run_example(export.folder), after) < 0.5 * distance(before, after)


@pytest.mark.slow
def test_a_picture_can_be_steered_except_by_follow(base):
    family = opened(open_parts(base))
    plain = draw(family)
    assert distance(draw(family, steering=Steering(negative="fog")), plain) > 0
    assert distance(draw(family, steering=Steering(noise_offset=torch.ones(16))), plain) > 1
    kept = draw(family, steering=Steering(kept=Kept(REQUEST.input, Image.new("L", REQUEST.size))))
    assert distance(kept, family.round_trip(REQUEST.input)) < 0.01 < distance(kept, plain)
    assert distance(draw(opened(open_parts(base), torch.bfloat16)), plain) > 0  # beside a VAE in fp32
    with pytest.raises(InputError, match="Leave 'follow' at 1"):
        draw(family, steering=Steering(follow=0.5))
    with pytest.raises(InputError, match="takes for a picture"):
        draw(family, replace(REQUEST, prompt="a <|image_pad|>"))


@pytest.mark.parametrize(
    ("preset", "settings", "reason"),
    [
        ("images-qwen", {"base": QWEN_EDIT.repository}, "always edits an input"),
        ("pairs-qwen-edit", {"base": QWEN.repository}, "reads no input picture"),
        ("pairs-qwen-edit", {"objective": "direct"}, "cannot be trained with the objective 'direct'"),
    ],
)
@pytest.mark.slow
def test_the_plan_refuses_what_the_model_cannot_do(preset, settings, reason, studio):
    assert any(reason in error for error in studio.plan(preset, None, settings).errors)


@pytest.mark.slow
def test_the_workflow_names_comfyui_s_files_and_shows_both_prompts_each_input():
    family = meta_family("qwen-edit", InputMethod(reads_input=True))
    usage = Usage("lora", "mine.safetensors", replace(REQUEST, size=(1024, 1024)), Sampling(20, 4.0), (False, True))
    nodes = family.workflow(usage).nodes

    def inputs(kind):
        return [node["inputs"] for node in nodes.values() if node["class_type"] == kind]

    assert inputs("UNETLoader")[0]["unet_name"] == "qwen_image_edit_2511_fp8mixed.safetensors"
    assert inputs("CLIPLoader")[0]["clip_name"] == "qwen_2.5_vl_7b_fp8_scaled.safetensors"
    assert inputs("ModelSamplingAuraFlow")[0]["shift"] == 2.0
    texts = inputs("TextEncodeQwenImageEditPlus")
    assert [text["prompt"] for text in texts] == ["paint it", ""]
    for text in texts:
        scaled = [nodes[text[name][0]]["class_type"] for name in ("image1", "image2")]
        assert scaled == ["ImageScale", "ImageScaleToTotalPixels"]
