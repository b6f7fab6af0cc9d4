"""The parts of a tiny random Qwen-Image, and the few that are the same at any size."""

from typing import Any

import diffusers

from studio.models.diffusion import miniatures
from studio.models.libraries import transformers
from studio.models.processors import without_video

_PICTURE_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def tokenizer() -> Any:
    made = miniatures.qwen_tokenizer()
    made.add_tokens(["<|im_start|>", "<|im_end|>", *_PICTURE_TOKENS.values()], special_tokens=True)
    return made


def processor() -> Any:
    return without_video(transformers.Qwen2VLProcessor)(transformers.Qwen2VLImageProcessorPil(), tokenizer())


def text_encoder(text: dict[str, Any], vision: dict[str, Any]) -> Any:
    """Of these sizes, for `tokenizer`."""
    vocabulary = tokenizer().get_vocab()
    config = transformers.Qwen2_5_VLConfig(
        text_config={"vocab_size": len(vocabulary), "bos_token_id": None, "eos_token_id": None, **text},
        vision_config={"out_hidden_size": text["hidden_size"], **vision},
        **{name: vocabulary[token] for name, token in _PICTURE_TOKENS.items()},
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config)


def scheduler() -> Any:
    """The published one."""
    return diffusers.FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
    )


def parts(zero_cond_t: bool) -> dict[str, Any]:
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "initializer_range": 0.2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    rotation = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 1, 1]}}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "fullatt_block_indexes": [0]}
    vae = diffusers.AutoencoderKLQwenImage(
        base_dim=4, z_dim=4, latents_mean=[0.1, -0.2, 0.0, 0.2], latents_std=[0.3, 0.2, 0.4, 0.25]
    )
    transformer = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=16,
        axes_dims_rope=(4, 6, 6),
        zero_cond_t=zero_cond_t,
    )
    transformer.proj_out.weight.data *= 2  # a LoRA inside can steer the output only as far as this lets it
    for name, weight in transformer.named_parameters():
        if "_mod." in name:  # the gates on each block, which start nearly shut
            weight.data *= 5
    return {
        "scheduler": scheduler(),
        "vae": vae,
        "text_encoder": text_encoder(text | rotation, vision),
        "tokenizer": tokenizer(),
        "transformer": transformer,
    }
