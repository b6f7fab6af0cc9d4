"""Pieces for the families' tiny random pipelines. The tests' recorded losses depend on the weights that they draw."""

from typing import Any

import diffusers
from tokenizers.pre_tokenizers import ByteLevel

from studio.models.diffusion.bases import STARTER_FOLDER
from studio.models.libraries import transformers

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
VAE = {
    "block_out_channels": (8, 8, 16, 16),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "latent_channels": 4,
}
UNET = {
    "block_out_channels": (16, 32),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "attention_head_dim": 2,
    "sample_size": 8,
}


def clip(kind: str, width: int) -> tuple[Any, Any]:
    tokenizer = transformers.CLIPTokenizer.from_pretrained(STARTER_FOLDER / "tokenizer")
    config = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        projection_dim=width,
        intermediate_size=width,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return getattr(transformers, kind)(config), tokenizer


def flux_vae() -> Any:
    vae = diffusers.AutoencoderKLFlux2(**VAE)
    vae.bn.running_mean.normal_(std=0.1)
    vae.bn.running_var.uniform_(0.05, 0.2)
    return vae


def make_steerable(transformer: Any, vae: Any) -> None:
    """For a FLUX, so that a few steps of a LoRA show in its pictures."""
    for weight in (transformer.proj_out.weight, vae.decoder.conv_out.weight):
        weight.data *= 2  # a LoRA inside can steer the output only as far as these let it
    for name, weight in transformer.named_parameters():
        if "modulation" in name:  # the gates on each block, which start nearly shut
            weight.data *= 10


def qwen_tokenizer() -> Any:
    """With a token for each byte."""
    vocabulary = {token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
    tokenizer = transformers.Qwen2Tokenizer(vocabulary, [])
    tokenizer.chat_template = "user: {{ messages[0].content }} assistant:"
    return tokenizer


def qwen3_config(vocabulary: int) -> Any:
    """It is deep because a pipeline may read the hidden state of layer 27."""
    sizes = {"hidden_size": 4, "intermediate_size": 4, "head_dim": 4}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return transformers.Qwen3Config(vocab_size=vocabulary, num_hidden_layers=28, **sizes, **heads)
