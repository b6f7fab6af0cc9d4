"""FLUX.2 klein, in its two sizes."""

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
        "text_encoder": PublishedPart(8045 * 10**6, 2560, "qwen_3_4b(_fp8.*)?", 3 * GB, "qwen3"),
        "vae": PublishedPart(168 * 10**6, 32, "flux2-vae", 160 * 10**6, "normalised vae"),
    },
    file_name="flux-2-klein-base-4b(-fp8)?",
    parameters=3_875_544_576,
    download_bytes=16 * GB,
    activation_bytes=(int(17.2 * GB), int(1.85 * GB)),
    reads_input_by="reference",
    takes_controlnet=False,
    layer_patterns=KLEIN_LAYERS,
    lora_widths={"attention": 1_167_360, "feedforward": 337_920},
    text_encoder_parameters=3_114_088_192,
    inference_bytes=int(0.5 * GB),
    text_megapixels=0.125,
    licence="Apache-2.0",
    most_inputs=4,
)
