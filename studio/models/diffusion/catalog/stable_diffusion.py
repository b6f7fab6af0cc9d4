"""SDXL and SD1.5."""

from studio.models.diffusion.catalog.part_kinds import CLIP, VAE
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits

_MOST_INPUTS = 8  # extra channels have no limit of their own; this one catches a wrongly read dataset
UNET_LAYERS = {
    "attention": r".*\.attn\d\.(to_q|to_k|to_v|to_out\.0)",
    "projections": r".*\.proj_(in|out)",
    "feedforward": r".*\.ff\.net\.(0\.proj|2)",
    "convolutions": r".*\.resnets\.\d+\.conv(1|2|_shortcut)",
    "resampling": r".*samplers\.0\.conv|conv_out",
}

SDXL = Traits(
    name="sdxl",
    title="SDXL",
    implementation="sdxl:Sdxl",
    pipeline_prefix="StableDiffusionXL",
    repository="stabilityai/stable-diffusion-xl-base-1.0",
    marker="conditioner.embedders.1.model.positional_embedding",
    denoiser="unet",
    in_single_file=("unet", "vae", "text_encoder", "text_encoder_2"),
    other_parts={
        "text_encoder": PublishedPart(246 * 10**6, 768, "clip_l", 120 * 10**6, kind=CLIP),
        "text_encoder_2": PublishedPart(1389 * 10**6, 1280, "clip_g", 690 * 10**6, kind=CLIP),
        "vae": PublishedPart(335 * 10**6, 4, "sdxl_vae", 160 * 10**6, kind=VAE),
    },
    file_name=r"sd_xl_base_1\.0(_0\.9vae)?",
    parameters=2_567_463_684,
    download_bytes=int(7.1 * GB),
    activation_bytes=(int(7.9 * GB), int(0.7 * GB)),
    reads_input_by="concat",
    takes_controlnet=True,
    layer_patterns=UNET_LAYERS,
    lora_widths={
        "attention": 1_451_520,
        "projections": 43_520,
        "feedforward": 1_164_800,
        "convolutions": 350_080,
        "resampling": 31_684,
    },
    linear_share=0.87,
    text_encoder_parameters=817_720_320,
    controlnet_parameters=1_251_014_160,
    inference_bytes=int(0.5 * GB),
    licence="OpenRAIL++-M",
    most_inputs=_MOST_INPUTS,
    tools=("ComfyUI", "Forge", "diffusers"),
)

SD15 = Traits(
    name="sd15",
    title="SD1.5",
    implementation="sd15:Sd15",
    pipeline_prefix="StableDiffusion",
    repository="stable-diffusion-v1-5/stable-diffusion-v1-5",
    marker="cond_stage_model.transformer.text_model.embeddings.position_embedding.weight",
    denoiser="unet",
    in_single_file=("unet", "vae", "text_encoder"),
    other_parts={
        "text_encoder": PublishedPart(246 * 10**6, 768, "clip_l", 120 * 10**6, kind=CLIP),
        "vae": PublishedPart(335 * 10**6, 4, kind=VAE),
    },
    file_name="v1-5-pruned-emaonly(-fp16)?",
    parameters=859_520_964,
    download_bytes=int(2.3 * GB),
    activation_bytes=(int(4.8 * GB), GB),
    reads_input_by="concat",
    takes_controlnet=True,
    layer_patterns=UNET_LAYERS,
    lora_widths={
        "attention": 199_296,
        "projections": 49_920,
        "feedforward": 174_720,
        "convolutions": 524_160,
        "resampling": 57_284,
    },
    linear_share=0.31,
    text_encoder_parameters=123_060_480,
    controlnet_parameters=361_279_120,
    inference_bytes=int(0.5 * GB),
    licence="OpenRAIL-M",
    most_inputs=_MOST_INPUTS,
    tools=("ComfyUI", "Forge", "diffusers"),
)
