"""FLUX.2 klein, in its two sizes."""

from dataclasses import replace

from studio.models.diffusion.catalog.part_kinds import NORMALISED_VAE, QWEN3
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits

KLEIN_LAYERS = {
    "attention": r".*\.attn\.(to_[qkv]|add_[qkv]_proj|to_out(\.0)?|to_add_out|to_qkv_mlp_proj)",
    "feedforward": r".*\.ff(_context)?\.linear_(in|out)",
}

KLEIN = Traits(
    name="klein",
    title="FLUX.2 klein",
    implementation="klein:Klein",
    pipeline_prefix="Flux2Klein",
    repository="black-forest-labs/FLUX.2-klein-base-4B",
    marker="double_stream_modulation_img.lin.weight",
    denoiser="transformer",
    in_single_file=("transformer",),
    other_parts={
        "text_encoder": PublishedPart(8045 * 10**6, 2560, "qwen_3_4b(_fp8.*)?", 3 * GB, kind=QWEN3),
        "vae": PublishedPart(168 * 10**6, 32, "flux2-vae", 160 * 10**6, kind=NORMALISED_VAE),
    },
    file_name="flux-2-klein-base-4b(-fp8)?",
    parameters=3_875_544_576,
    download_bytes=16 * GB,
    activation_bytes=(int(17.2 * GB), int(1.85 * GB)),
    reads_input_by="reference",
    takes_controlnet=False,
    layer_patterns=KLEIN_LAYERS,
    layer_shapes={
        "attention": {(3072, 3072, 1): 40, (3072, 12288, 1): 20, (27648, 3072, 1): 20},
        "feedforward": {(3072, 9216, 1): 10, (18432, 3072, 1): 10},
    },
    text_encoder_parameters=3_114_088_192,
    caption_values=512 * 7680,
    inference_bytes=int(0.5 * GB),
    text_megapixels=0.125,
    licence="Apache-2.0",
    least_input_side=64,
    most_inputs=4,  # as many as its makers say that it reads
)

KLEIN_9B = replace(
    KLEIN,
    name="klein-9b",
    title="FLUX.2 klein 9B",
    implementation="klein:Klein9B",
    repository="black-forest-labs/FLUX.2-klein-base-9B",
    told_by={"num_layers": 8},
    other_parts={
        "text_encoder": PublishedPart(16_382 * 10**6, 4096, "qwen_3_8b(_fp8.*)?", 7 * GB, kind=QWEN3),
        "vae": KLEIN.other_parts["vae"],
    },
    file_name="flux-2-klein-base-9b(-fp8)?",
    parameters=9_078_581_248,
    download_bytes=int(34.7 * GB),
    activation_bytes=(int(29.4 * GB), int(2.75 * GB)),
    layer_shapes={
        "attention": {(4096, 4096, 1): 64, (4096, 16384, 1): 24, (36864, 4096, 1): 24},
        "feedforward": {(4096, 12288, 1): 16, (24576, 4096, 1): 16},
    },
    text_encoder_parameters=5_831_883_520,
    caption_values=512 * 12_288,
    inference_bytes=int(0.67 * GB),
    licence="FLUX Non-Commercial",
    licence_limit="The model, and LoRAs trained on it, may not be used commercially.",
    gated=True,
)
