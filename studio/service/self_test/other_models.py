"""Tiny random models of transformers' real classes. The tests' recorded losses depend on these very weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import torch

from studio.models.diffusion.bases import STARTER_FOLDER
from studio.models.libraries import transformers

CHATML = (
    "{% if messages[0].role != 'system' %}<|start|>system\nBe kind.<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WITH_PARTS = (
    "{% for m in messages %}<|start|>{{ m.role }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def byte_tokenizer(template: str | None = CHATML) -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({token: id for id, token in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<|start|>", "<|end|>"])
    ends = {"eos_token": "<|end|>", "pad_token": "<|end|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template, **ends)


def causal(kind: str = "Llama", **changes: Any) -> Any:
    options = SIZES | {"vocab_size": 258, "num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": None}
    config = getattr(transformers, f"{kind}Config")(**options | {"eos_token_id": 257, "bos_token_id": None} | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def seeing() -> tuple[Any, Any]:
    """A model of SmolVLM's classes, and its processor."""
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    sizing = transformers.Idefics3ImageProcessorPil(**sizes)
    processor = transformers.Idefics3Processor(sizing, byte_tokenizer(None), image_seq_len=4, chat_template=WITH_PARTS)
    text = SIZES | {"model_type": "llama", "vocab_size": len(processor.tokenizer), "initializer_range": 0.3}
    config = transformers.Idefics3Config(
        vision_config=SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        text_config=text | {"pad_token_id": None, "bos_token_id": None, "eos_token_id": 257},
        image_token_id=processor.image_token_id,
        pad_token_id=257,
        scale_factor=2,
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


def _resnet_config(**changes: Any) -> Any:
    return transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32, 32, 32], depths=[1, 1, 1, 1], **changes)


@torch.no_grad()
def _enlivened(detector: Any) -> Any:
    """A new RT-DETR's features vanish on the way up. Its scores then tie, and its gradients overflow fp16."""
    for layer in detector.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    detector.train()(torch.rand(4, 3, 96, 96))  # which sets the norms' statistics
    return detector


def _parts(name: str) -> tuple[Any, ...]:
    sizes: dict[str, Any]
    if name == "llama":
        return causal(), byte_tokenizer()
    if name == "smolvlm":
        return seeing()
    if name == "resnet":
        return (transformers.ResNetModel(_resnet_config()),)
    if name in ("detr", "rtdetr"):
        sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        sizes |= {"num_queries": 12, "num_labels": 5, "backbone_config": _resnet_config(out_indices=[2, 3, 4])}
        if name == "detr":
            return (transformers.DetrForObjectDetection(transformers.DetrConfig(**sizes)),)
        sizes |= {
            "decoder_layers": 2,
            "encoder_hidden_dim": 32,
            "encoder_in_channels": [32] * 3,
            "decoder_in_channels": [32] * 3,
        }
        config = transformers.RTDetrV2Config(num_denoising=4, **sizes)
        return (_enlivened(transformers.RTDetrV2ForObjectDetection(config)),)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(STARTER_FOLDER / "tokenizer")
    ends = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    sizes = SIZES | {"hidden_size": 32, "num_hidden_layers": 1}
    sides = {"text_config": sizes | ends, "vision_config": sizes | {"patch_size": 56}}
    return transformers.CLIPModel(transformers.CLIPConfig(**sides, projection_dim=16)), tokenizer


def saved_models(root: Path) -> Callable[[str], str]:
    """A function from llama, smolvlm, resnet, detr, rtdetr or clip to its folder."""

    @functools.cache
    def folder(name: str) -> str:
        torch.manual_seed(0)
        for part in _parts(name):
            part.save_pretrained(root / name)
        return str(root / name)

    return folder
