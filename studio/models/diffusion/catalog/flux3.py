"""FLUX 3 klein base."""

from studio.models.diffusion.catalog.part_kinds import NORMALISED_VAE, PartKind, Shapes
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits


def _qwen3_vl_width(shapes: Shapes) -> int | None:
    # No other Qwen has these mergers. ComfyUI, too, knows the model by them, although FLUX 3 never shows it a picture.
    if not any("visual.deepstack_merger_list." in key for key in shapes):
        return None
    return next((shape[-1] for key, shape in shapes.items() if key.endswith("model.embed_tokens.weight")), None)


QWEN3_VL = PartKind(_qwen3_vl_width)

FLUX3 = Traits(
    name="flux3",
    title="FLUX 3 klein base",
    implementation="flux3:Flux3",
    pipeline_prefix="Flux3Modular",
    repository="black-forest-labs/flux-3-image-klein-base",
    marker="early_stream_modulations.image.lin.weight",
    distilled_markers=("ref_time_in.in_layer.weight", "target_timestep_embedder.linear_1.weight"),
    denoiser="transformer",
    in_single_file=("transformer",),
    other_parts={
        "text_encoder": PublishedPart(8876 * 10**6, 2560, "qwen3vl_4b_(bf16|fp8.*)", 4 * GB, kind=QWEN3_VL),
        "vae": PublishedPart(336 * 10**6, 32, "flux2-vae", 160 * 10**6, kind=NORMALISED_VAE),
    },
    file_name="flux3-image-klein-base-bf16",
    parameters=5_538_458_368,
    download_bytes=int(20.3 * GB),
    activation_bytes=(int(21.5 * GB), int(2.1 * GB)),
    reads_input_by="reference",
    takes_controlnet=False,
    layer_patterns={"attention": r".*\.attn\.(to_[qkv]|to_out\.0)", "feedforward": r".*\.ff\.linear_(in|out)"},
    layer_shapes={"attention": {(3072, 3072, 1): 172}, "feedforward": {(3072, 9216, 1): 43, (18432, 3072, 1): 43}},
    text_encoder_parameters=3_618_742_272,
    caption_values=80 * 20_480,
    inference_bytes=int(0.75 * GB),
    text_megapixels=0.08,
    licence="FLUX Kommunity",
    licence_limit="It allows commercial use only below US$5 million of revenue a year, and on conditions.",
    gated=True,
    overflows_fp16=True,  # ComfyUI, which runs FLUX.2 in fp16, allows this one only bf16 and fp32
    most_inputs=10,
    lone_input_megapixels=4,
)
