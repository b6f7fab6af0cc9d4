"""SDXL and SD1.5."""

from studio.models.adapter_spec import LayerShapes
from studio.models.diffusion.catalog.part_kinds import CLIP, VAE
from studio.models.diffusion.catalog.traits import GB, PublishedPart, TrainableEncoder, Traits

_MOST_INPUTS = 8  # extra channels have no limit of their own; this one catches a wrongly read dataset
UNET_LAYERS = {
    "attention": r".*\.attn\d\.(to_q|to_k|to_v|to_out\.0)",
    "projections": r".*\.proj_(in|out)",
    "feedforward": r".*\.ff\.net\.(0\.proj|2)",
    "convolutions": r".*\.resnets\.\d+\.conv(1|2|_shortcut)",
    "resampling": r".*samplers\.0\.conv|conv_out",
}


def _resnet_shapes(innermost: int, widest: int) -> LayerShapes:
    """A block that changes the width has a shortcut of one pixel beside its first convolution."""
    changing = {(320, 640): 2, (320, 960): 1, (1280, 640): 1, (1280, 1920): 1, (1280, 2560): widest}
    changing |= {(640, inputs): 1 for inputs in (320, 960, 1280, 1920)}
    keeping = {(320, 320, 9): 7, (640, 640, 9): 6, (1280, 1280, 9): innermost}
    return keeping | {(*sides, area): count for sides, count in changing.items() for area in (1, 9)}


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
    layer_shapes={
        "attention": {(640, 640, 1): 60, (640, 2048, 1): 20, (1280, 1280, 1): 360, (1280, 2048, 1): 120},
        "projections": {(640, 640, 1): 10, (1280, 1280, 1): 12},
        "feedforward": {(640, 2560, 1): 10, (1280, 5120, 1): 60, (5120, 640, 1): 10, (10240, 1280, 1): 60},
        "convolutions": _resnet_shapes(innermost=10, widest=2),
        "resampling": {(4, 320, 9): 1, (320, 320, 9): 1, (640, 640, 9): 2, (1280, 1280, 9): 1},
    },
    trainable_encoders={
        "text_encoder": TrainableEncoder("lora_te1", 768, 12, unread=1),
        "text_encoder_2": TrainableEncoder("lora_te2", 1280, 32),
    },
    linear_share=0.87,
    text_encoder_parameters=817_720_320,
    caption_values=77 * 2048,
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
    layer_shapes={
        "attention": {
            (320, 320, 1): 30,
            (320, 768, 1): 10,
            (640, 640, 1): 30,
            (640, 768, 1): 10,
            (1280, 768, 1): 12,
            (1280, 1280, 1): 36,
        },
        "projections": {(320, 320, 1): 10, (640, 640, 1): 10, (1280, 1280, 1): 12},
        "feedforward": {
            (320, 1280, 1): 5,
            (640, 2560, 1): 5,
            (1280, 5120, 1): 6,
            (2560, 320, 1): 5,
            (5120, 640, 1): 5,
            (10240, 1280, 1): 6,
        },
        "convolutions": _resnet_shapes(innermost=17, widest=5),
        "resampling": {(4, 320, 9): 1, (320, 320, 9): 1, (640, 640, 9): 2, (1280, 1280, 9): 3},
    },
    trainable_encoders={"text_encoder": TrainableEncoder("lora_te", 768, 12)},
    linear_share=0.31,
    text_encoder_parameters=123_060_480,
    caption_values=77 * 768,
    controlnet_parameters=361_279_120,
    inference_bytes=int(0.5 * GB),
    licence="OpenRAIL-M",
    most_inputs=_MOST_INPUTS,
    tools=("ComfyUI", "Forge", "diffusers"),
)
