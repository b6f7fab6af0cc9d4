"""A tiny random SmolVLM and MiniCPM-V, with the tokens by which llama.cpp lays a picture out for each."""

import json

import torch
import transformers
from PIL import Image

from tests.support.gguf_bases import enlivened, tokenizer
from tests.support.small import CHATML, SIZES

SIDE = 64
_PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else 'PLACEHOLDER' }}{% endfor %}{% endif %}"
)
_TEXT = SIZES | {"vocab_size": 480, "num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": None}
_VISION = SIZES | {"intermediate_size": 96, "image_size": SIDE, "patch_size": 8, "initializer_range": 0.1}


def _tokenizer(cuts, placeholder, others):
    made = tokenizer(cuts, CHATML.replace("{{ m.content }}", _PARTS.replace("PLACEHOLDER", placeholder)))
    made.add_tokens([placeholder, *others], special_tokens=True)
    made.pad_token = made.eos_token
    return made


def _smolvlm():
    words = _tokenizer("smol", "<image>", ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
    text = _TEXT | {"model_type": "llama"}
    ids = {"image_token_id": words.convert_tokens_to_ids("<image>"), "pad_token_id": None}
    config = transformers.Idefics3Config(text_config=text, vision_config=_VISION, scale_factor=2, **ids)
    pictures = {"size": {"longest_edge": 4 * SIDE}, "max_image_size": {"longest_edge": SIDE}}
    pictures |= {
        "image_processor_type": "Idefics3ImageProcessor",
        "image_mean": [0.3, 0.5, 0.6],
        "image_std": [0.4] * 3,
    }
    return config, words, {"image_processor": pictures, "image_seq_len": 16, "processor_class": "Idefics3Processor"}


def _minicpm():
    marks = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    for kind in ("image", "slice", "image_id"):
        marks |= {f"{kind}_start_token": f"<{kind}>", f"{kind}_end_token": f"</{kind}>"}
    words = _tokenizer("qwen35", marks["image_token"], marks.values())
    words._set_model_specific_special_tokens(marks)
    rope = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
    text = _TEXT | {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 32,
        "rope_parameters": rope,
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 4),
    }
    # llama.cpp knows only the published grid of 70 by 70 positions.
    vision = _VISION | {"image_size": 70 * 8, "num_hidden_layers": 3}
    ids = {"image_token_id": words.convert_tokens_to_ids(marks["image_token"]), "tie_word_embeddings": True}
    config = transformers.MiniCPMV4_6Config(text_config=text, vision_config=vision, insert_layer_id=1, **ids)
    pictures = {"image_processor_type": "MiniCPMV4_6ImageProcessor", "scale_resolution": SIDE, "patch_size": 8}
    return config, words, {"image_processor": pictures, "processor_class": "MiniCPMV4_6Processor"}


VISION_BASES = {"smolvlm": _smolvlm, "minicpm-v": _minicpm}


def write_vision_base(folder, name):
    torch.manual_seed(0)
    config, words, processor = VISION_BASES[name]()
    enlivened(transformers.AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    words.save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(processor))
    return folder


def write_colours(folder):
    """Each picture has a ramp, so that it looks different when it is turned or its patches are out of order."""
    folder.mkdir()
    rows, ramp = [], Image.linear_gradient("L").resize((SIDE, SIDE))
    for number in range(12):
        colour = ("red", "blue")[number % 2]
        picture = Image.new("RGB", (SIDE, SIDE), colour)
        picture.paste(ramp.rotate(30 * number).crop((0, 0, SIDE // 2, SIDE // 3)), (number, 2 * number))
        picture.save(folder / f"{number}.png")
        rows.append({"image": f"{number}.png", "question": "Which?", "answer": colour})
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
