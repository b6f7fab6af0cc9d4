import diffusers
import transformers

from studio.models.diffusion import bases, miniatures

PIPELINE = "StableDiffusionPipeline"


def denoiser():
    return diffusers.UNet2DConditionModel(cross_attention_dim=768)


def vae(**config):
    return diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
        **config,
    )


def clip_config(tokenizer, width, layers, **config):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 64}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    return transformers.CLIPTextConfig(num_hidden_layers=layers, **sizes, **ends, **config)


def around(unet, scaling_factor):
    tokenizer = transformers.CLIPTokenizer.from_pretrained(bases.STARTER_FOLDER / "tokenizer")
    return {
        "unet": unet,
        "vae": vae(scaling_factor=scaling_factor),
        "text_encoder": transformers.CLIPTextModel(clip_config(tokenizer, 768, 12)),
        "tokenizer": tokenizer,
        "scheduler": diffusers.EulerDiscreteScheduler(**miniatures.BETAS, steps_offset=1),
    }


def parts():
    return around(denoiser(), 0.18215)
