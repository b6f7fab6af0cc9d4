import dataclasses
import math

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.full_size import meta_family, meta_updates
from studio.engine.checkpoints import read_checkpoint, write_checkpoint
from studio.errors import InputError, StudioError
from studio.models.diffusion.exports import adapters, whole
from studio.models.diffusion.family import InputMethod
from studio.models.header import read_header
from studio.runs.exports import list_exports
from tests.support.running import finished


@pytest.fixture
def run(studio, pairs, quick):
    settings = quick | {"lr": 0.03, "save_every": 2, "trigger": "ohwx", "prompt": "<b>x</b> | [y](z)"}
    return studio.run(finished(studio.train("pairs-starter", pairs, settings))["run"])


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16), ("fp32", torch.float32)]
)
def test_a_kept_checkpoint_exports_only_the_adapter_with_what_web_uis_read(precision, dtype, studio, run):
    export = studio.export(run, "lora", step=2, precision=precision).result()

    tensors, metadata = load_file(export.path), read_header(export.path).metadata
    assert {value.dtype for value in tensors.values()} == {dtype}
    assert {key.partition(".")[2] for key in tensors} == {"alpha", "lora_down.weight", "lora_up.weight"}
    assert all(tensors[key] == len(tensors[key[:-5] + "lora_down.weight"]) for key in tensors if key.endswith("alpha"))
    wanted = {"ss_base_model_version": "sdxl_base_v1-0", "ss_steps": "2", "modelspec.trigger_phrase": "ohwx"}
    assert wanted.items() <= metadata.items()
    assert r"\<b\>x\</b\> \| \[y\](z)" in (export.folder / "README.md").read_text("utf-8")
    assert len(export.checks) == 4


@pytest.mark.parametrize(("value", "said"), [(math.nan, "holds a NaN"), (0.0, "all zero"), (1e6, "infinity")])
@pytest.mark.slow
def test_a_useless_adapter_is_refused_with_the_reason(value, said, studio, run):
    checkpoint = read_checkpoint(run, 2)
    spoilt = {name: torch.full_like(weight, value) for name, weight in checkpoint.weights.items()}
    write_checkpoint(run, dataclasses.replace(checkpoint, weights=spoilt))
    with pytest.raises(StudioError, match=said):
        studio.export(run, "lora", step=2).result()
    assert 2 not in [export.step for export in list_exports(run)]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda tensors: {k: v * 2 if "lora_up" in k else v for k, v in tensors.items()}, "another strength"),
        (lambda tensors: {k: v for k, v in tensors.items() if "middle_block" not in k}, "did not map"),
    ],
)
def test_verification_withholds_a_file_that_would_load_wrongly(spoil, said, studio, run, monkeypatch):
    real = adapters.kohya_tensors
    monkeypatch.setattr(adapters, "kohya_tensors", lambda *arguments: spoil(real(*arguments)))
    with pytest.raises(StudioError, match=f"withheld.*{said}"):
        studio.export(run, "lora", step=2).result()


@pytest.mark.slow
def test_verification_withholds_a_merge_that_lacks_the_lora(studio, run, monkeypatch):
    monkeypatch.setattr(whole, "_merged_denoiser", lambda family, updates, dtype: family.unread_denoiser(dtype))
    with pytest.raises(StudioError, match=r"withheld.*off the trained model"):
        studio.export(run, "merged").result()


def test_an_unknown_format_or_step_is_refused_with_the_choices(studio, run):
    with pytest.raises(InputError, match="Did you mean 'merged'"):
        studio.export(run, "merge")
    with pytest.raises(InputError, match="It has: 2, 4"):
        studio.export(run, step=3)


@pytest.mark.parametrize(
    ("name", "layers", "known"),
    [
        (
            "sdxl",
            768,
            {
                "input_blocks_0_0": (320, 8, 3, 3),
                "input_blocks_8_1_transformer_blocks_9_attn2_to_k": (1280, 2048),
                "middle_block_2_out_layers_3": (1280, 1280, 3, 3),
                "output_blocks_5_0_skip_connection": (640, 960, 1, 1),
            },
        ),
        ("sd15", 251, {"conv_in": (320, 8, 3, 3), "up_blocks_1_attentions_2_proj_in": (1280, 1280, 1, 1)}),
        ("klein", 80, {"double_blocks_4_img_attn_qkv": (9216, 3072), "single_blocks_19_linear1": (27648, 3072)}),
    ],
)
def test_at_full_size_layers_get_the_names_and_shapes_that_comfyui_has(name, layers, known):
    """A sample. benchmarks/comfyui.py checks every key against ComfyUI itself."""
    family = meta_family(name, InputMethod(reads_input=True))
    assert (
        sum(weight.numel() for weight in family.parts.load(family.traits.denoiser).parameters())
        == family.traits.parameters
    )

    tensors = adapters.kohya_tensors(family, meta_updates(family))

    assert len(tensors) == 3 * layers
    for key, shape in known.items():
        up, down = (tensors[f"lora_unet_{key}.lora_{side}.weight"] for side in ("up", "down"))
        assert (len(up), *down.shape[1:]) == shape


def test_sdxl_s_resampling_layers_get_comfyui_s_names():
    family = meta_family("sdxl", InputMethod())
    tensors = adapters.kohya_tensors(family, meta_updates(family, kinds=("resampling",)))
    names = {key.partition(".")[0].removeprefix("lora_unet_") for key in tensors}
    assert names == {
        "input_blocks_3_0_op",
        "input_blocks_6_0_op",
        "output_blocks_2_2_conv",
        "output_blocks_5_2_conv",
        "out_2",
    }
