import diffusers
import transformers

from studio.models.diffusion import miniatures

PIPELINE = "Flux2KleinPipeline"


def denoiser():
    return diffusers.Flux2Transformer2DModel(
        num_layers=5, num_single_layers=20, num_attention_heads=24, joint_attention_dim=7680, guidance_embeds=False
    )


def qwen3_config(width=2560, intermediate=9728):
    """Qwen3-4B's, unless the sizes are given."""
    sizes = {"hidden_size": width, "intermediate_size": intermediate, "head_dim": 128}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    return transformers.Qwen3Config(vocab_size=151_936, num_hidden_layers=36, **sizes, **heads)


def around(transformer, text_config):
    return {
        "transformer": transformer,
        "vae": diffusers.AutoencoderKLFlux2(),
        "text_encoder": transformers.Qwen3ForCausalLM(text_config),
        "tokenizer": miniatures.qwen_tokenizer(),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
    }


def parts():
    return around(denoiser(), qwen3_config())
