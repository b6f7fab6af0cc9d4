import diffusers

from studio.models.diffusion.families import qwen_miniature

PIPELINE = "QwenImagePipeline"


def denoiser():
    return (
        diffusers.QwenImageTransformer2DModel()
    )  # the defaults of this class and of the VAE's are the published sizes


def around(transformer):
    text = {"vocab_size": 152_064, "hidden_size": 3584, "intermediate_size": 18_944, "num_hidden_layers": 28}
    text |= {"num_attention_heads": 28, "num_key_value_heads": 4, "rms_norm_eps": 1e-6}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
    return {
        "transformer": transformer,
        "vae": diffusers.AutoencoderKLQwenImage(),
        "text_encoder": qwen_miniature.text_encoder(text, vision),
        "tokenizer": qwen_miniature.tokenizer(),
        "scheduler": qwen_miniature.scheduler(),
    }


def parts():
    return around(denoiser())
