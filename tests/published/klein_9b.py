import diffusers

from tests.published.klein import around, qwen3_config

PIPELINE = "Flux2KleinPipeline"


def denoiser():
    return diffusers.Flux2Transformer2DModel(
        num_layers=8, num_single_layers=24, num_attention_heads=32, joint_attention_dim=12288, guidance_embeds=False
    )


def parts():
    return around(denoiser(), qwen3_config(4096, 12288))
