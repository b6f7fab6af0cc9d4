"""The single files that ComfyUI's and Forge's users have, as tiny imitations."""

import json
import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from studio.errors import InputError
from studio.models.diffusion.adapter_kinds import check_plain_lora
from studio.models.diffusion.bases import DENOISER_PREFIX, identify, list_models
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.sources import sources
from tests.support.own_files import checkpoint_tensors, open_parts, scaled_fp8, vae_tensors, write, write_hollow
from tests.support.pictures import distance
from tests.support.running import finished, run_example


def worst_error(ours, theirs):
    """Of any tensor, as a share of that tensor's size."""
    got, wanted = ours.state_dict(), theirs.state_dict()
    return max(
        float((got[key] - value).float().norm() / (value.float().norm() + 1e-9)) for key, value in wanted.items()
    )


@pytest.mark.parametrize(
    ("scheme", "prefix"), [("metadata", ""), ("tensors", DENOISER_PREFIX), ("old", ""), ("old", DENOISER_PREFIX)]
)
def test_scaled_fp8_loads_with_no_more_than_its_rounding(scheme, prefix, bases, tmp_path):
    folder = bases.folder("klein")
    file = write(tmp_path / "klein.safetensors", *scaled_fp8(checkpoint_tensors(folder), scheme, prefix))
    original = open_parts(folder).load("transformer")

    assert 0.01 < worst_error(open_parts(file, folder).load("transformer"), original) < 0.04
    assert identify(str(file)).parameters == original.num_parameters()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"img_in.comfy_quant": torch.tensor([*b'{"format": "nvfp4"}'], dtype=torch.uint8)}, "nvfp4"),
        ({"img_in.comfy_quant": torch.tensor([*b"{"], dtype=torch.uint8)}, "damaged"),
        ({"img_in.weight": torch.zeros(32, 8, dtype=torch.uint8)}, "U8 weights"),
        ({"img_in.weight_scale": torch.ones(32, 1)}, "scales for parts"),
        ({"img_in.pre_quant_scale": torch.ones(16)}, "pre_quant_scale"),
        ({"guidance_in.in_layer.weight": torch.zeros(32, 16)}, "FLUX.2 dev"),
    ],
)
def test_a_file_that_would_load_wrongly_is_refused_by_its_header(change, said, bases, tmp_path):
    tensors, _ = scaled_fp8(checkpoint_tensors(bases.folder("klein")), "tensors")
    with pytest.raises(InputError, match=said):
        identify(str(write(tmp_path / "klein.safetensors", tensors | change)))


def test_the_two_sizes_of_klein_are_told_apart_as_files_and_as_folders(bases, tmp_path):
    for traits in (one for one in FAMILIES if one.name.startswith("klein")):
        file = write_hollow(tmp_path / f"{traits.name}.safetensors", {traits.marker: [traits.parameters]})
        assert sources(identify(str(file))).rest == traits.repository
        assert identify(str(bases.folder(traits.name))).traits is traits


def test_a_file_of_another_size_is_not_taken_for_the_published_one(studio, pairs, bases, tmp_path):
    klein = next(traits for traits in FAMILIES if traits.name == "klein")
    exact = write_hollow(tmp_path / "4b.safetensors", {klein.marker: [klein.parameters]})
    larger = write_hollow(tmp_path / "6b.safetensors", {klein.marker: [6 * 10**9]})

    assert sources(identify(str(exact))).rest == klein.repository
    assert "is not of the size of" in studio.plan("pairs-klein", pairs, {"base": str(larger)}).errors[0]
    assert "is not of the size of" in dict(list_models(tmp_path))[larger]
    configured = studio.plan("pairs-klein", pairs, {"base": str(larger), "base_config": str(bases.folder("klein"))})
    assert "1.5 times the size" in configured.warnings[0]
    folder = shutil.copytree(bases.folder("klein"), tmp_path / "6b")
    larger.replace(folder / "transformer" / "diffusion_pytorch_model.safetensors")
    assert "1.5 times the size" in studio.plan("pairs-klein", pairs, {"base": str(folder)}).warnings[0]


@pytest.mark.parametrize(
    ("family", "rename", "holds"),
    [
        ("sd15", lambda key: key.replace("text_model.", ""), {"unet", "text_encoder", "vae"}),
        ("sdxl", lambda key: not key.startswith("first_stage") and key, {"unet", "text_encoder", "text_encoder_2"}),
        ("klein", lambda key: key.replace("_norm.scale", "_norm.weight"), {"transformer"}),
    ],
)
def test_a_checkpoint_gives_the_parts_that_it_has_and_the_rest_come_from_elsewhere(
    family, rename, holds, bases, tmp_path
):
    folder = open_parts(bases.folder(family))
    tensors = {rename(key): value for key, value in checkpoint_tensors(folder.folder).items() if rename(key)}
    parts = open_parts(write(tmp_path / "model.safetensors", tensors), folder.folder)

    assert parts.files.keys() == holds
    for name in {"vae", *holds}:
        assert worst_error(parts.load(name), folder.load(name)) == 0


def test_a_unet_alone_is_known_by_the_width_of_its_text_and_a_controlnet_is_not_taken_for_one(tmp_path):
    def family(width, *others):
        shapes = {"middle_block.1.transformer_blocks.0.attn2.to_k.weight": [8, width]} | {key: [4] for key in others}
        return identify(str(write_hollow(tmp_path / "unet.safetensors", shapes))).traits.name

    assert [family(width, "out.2.weight") for width in (2048, 768)] == ["sdxl", "sd15"]
    for arguments in ((1024, "out.2.weight"), (768,)):
        with pytest.raises(InputError, match="not a model of a known kind"):
            family(*arguments)


@pytest.mark.parametrize("family", ["sdxl", "klein"])
def test_text_encoders_and_vaes_load_from_files_of_their_own(family, bases, tmp_path):
    folder = open_parts(bases.folder(family))
    stored = {name: load_file(folder.folder / name / "model.safetensors") for name in folder.names if "encoder" in name}
    stored["vae"] = vae_tensors(folder.folder)
    doubled = {name: {key: 2 * value for key, value in state.items()} for name, state in stored.items()}
    files = {name: write(tmp_path / f"{name}.safetensors", state) for name, state in doubled.items()}

    parts = open_parts(folder.folder, **files)

    for name in files:
        wanted = {key: 2 * value for key, value in folder.load(name).state_dict().items()}
        torch.testing.assert_close(parts.load(name).state_dict(), wanted, rtol=0, atol=0)
        assert parts.fingerprint(name) != folder.fingerprint(name)
    other = write(tmp_path / "other.safetensors", vae_tensors(bases.folder("klein" if family == "sdxl" else "sdxl")))
    for part, file in (("vae", other), ("text_encoder", files.get("text_encoder_2", files["vae"]))):
        with pytest.raises(InputError, match=f"{file.name} is not a .* '{part}_file'"):
            open_parts(folder.folder, **{part: file})


@pytest.mark.slow
@pytest.mark.parametrize("family", ["klein", "sdxl"])
def test_the_example_of_a_run_on_an_unusual_file_draws_the_preview(family, studio, pairs, quick, bases, tmp_path):
    folder = bases.folder(family)
    tensors = {key: value for key, value in checkpoint_tensors(folder).items() if not key.startswith("first_stage")}
    stored = scaled_fp8(tensors, "old", DENOISER_PREFIX) if family == "klein" else (tensors,)
    file = write(tmp_path / "model.safetensors", *stored)
    settings = quick | {"base": str(file), "base_config": str(folder), "lr": 0.03, "export_precision": "fp32"}
    run = studio.run(finished(studio.train("pairs-starter", pairs, settings))["run"])

    drawn = run_example(studio.export(run, "lora").result().folder, file, folder)

    assert distance(drawn, Image.open(run.preview_folder(4) / "0_after.png")) < 0.1
    assert "read back the same" in json.dumps(studio.export(run, "checkpoint").result().checks)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ("lora_unet_a.dora_scale", "a DoRA"),
        ("unet.a.lora_magnitude_vector", "a DoRA"),
        ("lora_unet_a.hada_w1_a", "a LoHa"),
        ("lora_unet_a.lokr_w1", "a LoKr"),
        ("lora_unet_a.lora_mid.weight", "Tucker"),
        ("lora_unet_a.diff_b", "holds lora_unet_a.diff_b"),
    ],
)
def test_an_adapter_that_is_more_than_a_lora_blocks_the_plan(extra, said, studio, pairs, quick, tmp_path):
    plain = {f"lora_unet_a.{leaf}": torch.ones(1) for leaf in ("lora_down.weight", "lora_up.weight", "alpha")}
    check_plain_lora(write(tmp_path / "plain.safetensors", plain))
    file = write(tmp_path / "other.safetensors", plain | {extra: torch.ones(1)})
    assert said in studio.plan("pairs-starter", pairs, quick | {"init_lora": str(file)}).errors[0]
