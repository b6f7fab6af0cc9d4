import diffusers
import transformers

from tests.published.sd15 import around, clip_config

PIPELINE = "StableDiffusionXLPipeline"


def denoiser():
    return diffusers.UNet2DConditionModel(
        sample_size=128,
        block_out_channels=(320, 640, 1280),
        transformer_layers_per_block=(1, 2, 10),
        attention_head_dim=(5, 10, 20),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=2048,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=256,
        projection_class_embeddings_input_dim=2816,
    )


def parts():
    first = around(denoiser(), 0.13025)
    config = clip_config(first["tokenizer"], 1280, 32, projection_dim=1280, hidden_act="gelu")
    return first | {
        "text_encoder_2": transformers.CLIPTextModelWithProjection(config),
        "tokenizer_2": first["tokenizer"],
    }
