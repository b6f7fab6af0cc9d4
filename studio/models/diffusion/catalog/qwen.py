"""Qwen-Image, and its edit model, which has the same shapes."""

from dataclasses import replace

from studio.models.diffusion.catalog.part_kinds import PartKind, Shapes
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits

QWEN_LAYERS = {
    "attention": r".*\.attn\.(to_[qkv]|add_[qkv]_proj|to_out\.0|to_add_out)",
    "feedforward": r".*\.(img|txt)_mlp\.net\.(0\.proj|2)",
}
TIMESTEP_ZERO = "__index_timestep_zero__"
"""An empty tensor, by which ComfyUI knows a model that reads its inputs as free of noise, as 2511 does."""


def _text_width(shapes: Shapes) -> int | None:
    # Qwen2-VL's picture layers have no gate, and neither have Qwen3-VL's.
    if not any(key.endswith("visual.blocks.0.mlp.gate_proj.weight") for key in shapes):
        return None
    return next((shape[-1] for key, shape in shapes.items() if key.endswith("model.embed_tokens.weight")), None)


def _latent_channels(shapes: Shapes) -> int | None:
    """Under the names of Wan, whose video VAE this is, or under diffusers'."""
    for first, norm in (("conv1", "head.0"), ("conv_in", "norm_out")):
        if len(shape := shapes.get(f"decoder.{first}.weight", [])) == 5 and f"decoder.{norm}.gamma" in shapes:
            return shape[1]
    return None


QWEN = Traits(
    name="qwen",
    title="Qwen-Image",
    implementation="qwen:Qwen",
    pipeline_prefix="QwenImagePipeline",
    repository="Qwen/Qwen-Image",
    marker="txt_norm.weight",
    denoiser="transformer",
    in_single_file=("transformer",),
    other_parts={
        "text_encoder": PublishedPart(
            16_584 * 10**6, 3584, r"qwen_2\.5_vl_(7b_fp8_scaled|7b)", 8 * GB, kind=PartKind(_text_width)
        ),
        "vae": PublishedPart(254 * 10**6, 16, "qwen_image_vae", 250 * 10**6, kind=PartKind(_latent_channels, "z_dim")),
    },
    file_name="qwen_image_(fp8_e4m3fn|bf16)",
    parameters=20_430_401_088,
    download_bytes=int(57.7 * GB),
    activation_bytes=(37 * GB, int(2.5 * GB)),
    reads_input_by="",
    takes_controlnet=False,
    takes_direct=False,
    layer_patterns=QWEN_LAYERS,
    layer_shapes={"attention": {(3072, 3072, 1): 480}, "feedforward": {(3072, 12288, 1): 120, (12288, 3072, 1): 120}},
    text_encoder_parameters=7_070_619_136,
    caption_values=80 * 3584,
    inference_bytes=int(0.45 * GB),
    text_megapixels=0.125,
    vae_bytes=(int(0.51 * GB), int(7.3 * GB)),
    overflows_fp16=True,
    licence="Apache-2.0",
)

QWEN_EDIT = replace(
    QWEN,
    name="qwen-edit",
    title="Qwen-Image-Edit",
    implementation="qwen:QwenEdit",
    pipeline_prefix="QwenImageEditPlus",
    repository="Qwen/Qwen-Image-Edit-2511",
    marker=TIMESTEP_ZERO,
    file_name="qwen_image_edit_2511_(fp8mixed|bf16)",
    # Earlier releases' files have no mark, and nor have some copies of this one's.
    unmarked_name="(?<!cr)edit(?!ed|ion|orial)",
    activation_bytes=(int(42.5 * GB), int(2.55 * GB)),
    inference_bytes=int(0.52 * GB),
    reads_input_by="reference",
    text_encoder_parameters=7_747_169_280,
    caption_values=280 * 3584,
    most_inputs=3,  # as many as ComfyUI's node takes
    needs_input=True,
    text_sees_inputs=True,
    input_megapixels=1.0,
)
