import diffusers
import transformers

from studio.models.diffusion.families import flux3_miniature
from studio.models.processors import without_video

PIPELINE = "Flux3ModularPipeline"


def denoiser():
    """The class's defaults are the published sizes."""
    return diffusers.Flux3Transformer2DModel()


def text_encoder():
    """Qwen3-VL-4B-Instruct."""
    text = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "vocab_size": 151_936}
    text |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    rope = {"rope_type": "default", "rope_theta": 5_000_000, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    vision = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16, "out_hidden_size": 2560}
    config = transformers.Qwen3VLConfig(
        text_config=text | {"rope_parameters": rope},
        vision_config=vision | {"deepstack_visual_indexes": [5, 11, 17]},
        tie_word_embeddings=True,
    )
    return transformers.Qwen3VLForConditionalGeneration(config)


def parts():
    return {
        "transformer": denoiser(),
        "vae": diffusers.AutoencoderKLFlux2(),
        "text_encoder": text_encoder(),
        "tokenizer": flux3_miniature.processor(),
    }


def load(folder, **options):
    """The stock pipeline without its prompt upsampler, and without guidance."""
    blocks = diffusers.Flux3AutoBlocks()
    del blocks.sub_blocks["prompt_upsampler"]
    pipe = blocks.init_pipeline(str(folder))
    tokenizer = without_video(transformers.Qwen3VLProcessor).from_pretrained(folder / "text_encoder")
    pipe.update_components(tokenizer=tokenizer, guider=diffusers.ClassifierFreeGuidance(1.0))
    pipe.load_components(**options)
    return pipe
