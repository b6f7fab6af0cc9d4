"""Z-Image."""

from studio.models.diffusion.catalog.flux2 import KLEIN
from studio.models.diffusion.catalog.part_kinds import VAE
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits

ZIMAGE_LAYERS = {
    "attention": r".*\.attention\.(to_[qkv]|to_out\.0)",
    "feedforward": r".*\.feed_forward\.w[123]",
}

ZIMAGE = Traits(
    name="zimage",
    title="Z-Image",
    implementation="zimage:ZImage",
    pipeline_prefix="ZImagePipeline",
    repository="Tongyi-MAI/Z-Image",
    marker="cap_pad_token",
    denoiser="transformer",
    in_single_file=("transformer",),
    other_parts={
        "text_encoder": KLEIN.other_parts["text_encoder"],  # both have Qwen3-4B as it was published
        "vae": PublishedPart(168 * 10**6, 16, "ae", 160 * 10**6, kind=VAE),
    },
    file_name="z_image_bf16",
    parameters=6_154_908_736,
    download_bytes=int(20.5 * GB),
    activation_bytes=(int(30 * GB), int(2.2 * GB)),
    reads_input_by="",
    takes_controlnet=False,
    layer_patterns=ZIMAGE_LAYERS,
    layer_shapes={"attention": {(3840, 3840, 1): 136}, "feedforward": {(3840, 10240, 1): 34, (10240, 3840, 1): 68}},
    text_encoder_parameters=4_022_468_096,
    caption_values=80 * 2560,
    inference_bytes=int(1.2 * GB),  # guidance draws with and without the prompt at once
    text_megapixels=0.125,
    licence="Apache-2.0",
    overflows_fp16=True,
)
