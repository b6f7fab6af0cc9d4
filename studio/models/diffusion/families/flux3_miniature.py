"""A tiny random FLUX 3, which saves itself in the layout of the published repository."""

from pathlib import Path
from typing import Any

import diffusers

from studio.files import write_json
from studio.models.diffusion import miniatures
from studio.models.libraries import transformers
from studio.models.model_files import MODULAR_INDEX, modular_entry
from studio.models.processors import without_video

_TEXT_WIDTH = 8
_TEMPLATE = "user: {{ messages[0].content }}{% if add_generation_prompt %} assistant:{% endif %}"


def processor() -> Any:
    tokenizer, pictures = miniatures.qwen_tokenizer(), transformers.Qwen2VLImageProcessorPil()
    return without_video(transformers.Qwen3VLProcessor)(pictures, tokenizer, chat_template=_TEMPLATE)


def _text_encoder(vocabulary: int) -> Any:
    """It is deep because the pipeline reads the hidden state of layer 32."""
    text = {"hidden_size": _TEXT_WIDTH, "intermediate_size": 4, "head_dim": 8, "num_hidden_layers": 33}
    text |= {"num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": vocabulary}
    rope = {"rope_type": "default", "rope_theta": 100, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    vision = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1, "out_hidden_size": _TEXT_WIDTH}
    config = transformers.Qwen3VLConfig(
        text_config={**text, "rope_parameters": rope, "initializer_range": 0.3},
        vision_config={**vision, "patch_size": 2, "num_position_embeddings": 4, "deepstack_visual_indexes": [0]},
        tie_word_embeddings=True,
    )
    return transformers.Qwen3VLForConditionalGeneration(config)


class Miniature:
    """The stock pipeline would save the tokenizer in a folder of its own, and write that folder's path down."""

    def __init__(self) -> None:
        self.tokenizer = processor()
        self.text_encoder = _text_encoder(len(self.tokenizer.tokenizer))
        self.vae = miniatures.flux_vae()
        self.transformer = diffusers.Flux3Transformer2DModel(
            in_channels=16,
            cond_in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=4,  # so that it is wide enough to be quantised
            joint_attention_dim=8 * _TEXT_WIDTH,
            timestep_channels=16,
            axes_dims_rope=(4, 4, 4, 4),
        )
        miniatures.make_steerable(self.transformer, self.vae)

    def save_pretrained(self, folder: Path | str) -> None:
        folder = Path(folder)
        index: dict[str, Any] = {"_blocks_class_name": "Flux3AutoBlocks", "_class_name": "Flux3ModularPipeline"}
        for name, part in vars(self).items():
            part.save_pretrained(folder / (place := "text_encoder" if name == "tokenizer" else name))
            index[name] = modular_entry(type(part).__module__.partition(".")[0], type(part).__name__, place)
        write_json(folder / MODULAR_INDEX, index)
