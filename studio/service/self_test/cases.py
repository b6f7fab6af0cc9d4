"""Between them, the cases use every recipe, family, input method, adapter, optimiser and way to save memory."""

from dataclasses import dataclass, field
from typing import Any

from studio.models.diffusion.catalog import FAMILIES, Traits

_NEW_PROMPT = "a lighthouse in fog"


@dataclass(frozen=True)
class Case:
    name: str
    preset: str
    settings: dict[str, Any]
    models: dict[str, str] = field(default_factory=dict)
    """For each setting that names a model, which of the tiny ones."""
    options: dict[str, Any] = field(default_factory=dict)
    """For Use."""
    text: str = _NEW_PROMPT
    """The input for Use, if it is not a picture."""


@dataclass
class Outcome:
    case: str
    device: str = ""
    seconds: float = 0.0
    stage: str = "starting"
    """The last one that was begun."""
    ended: bool = False
    error: str = ""
    details: str = ""


def _picture(name: str, preset: str, models: dict[str, str], **settings: Any) -> Case:
    small = {"resolution": 64, "rank": 4, "lr": 0.005, "preview_steps": 1}
    options = {"prompt": _NEW_PROMPT, "finish": "stretch"} if preset.startswith("pairs") else {}
    return Case(name, preset, small | settings, models, options)


def _transformer(traits: Traits) -> Case:
    if traits.reads_input_by:
        return _picture(f"{traits.name}-{traits.reads_input_by}", "pairs-starter", {"base": traits.name}, guidance=3)
    return _picture(f"{traits.name}-images", "images-starter", {"base": traits.name}, guidance=3, **_PROMPTS)


def _chat(name: str, **settings: Any) -> Case:
    small = {"lr": 0.01, "rank": 4, "preview_tokens": 3, "batch_size": 2}
    return Case(name, "chat-smol", small | settings, {"base": "llama"}, {"max_tokens": 3, "temperature": 0.5})


COMMON: dict[str, Any] = {
    "steps": 2,
    "batch_size": 1,
    "warmup_steps": 0,
    "held_out": 1,
    "preview_count": 1,
    "eval_every": 99,
}
COMMON |= {"memory": "manual"}  # each case has the savings that it names, on any card
_PROMPTS: dict[str, Any] = {"preview_prompts": ["a house"]}
_LONG_TRIGGER = " ".join(["a house"] * 40)  # more than CLIP reads at once
_QUANTUM = {"width": 16, "heads": 2, "layers": 1, "feedforward": 32, "length": 16, "preview_tokens": 4, "log_every": 1}
_PRIOR = {"width": 32, "depth": 1, "heads": 2, "sampling_steps": 2, "batch_size": 2, "held_out": 2}

CASES = (
    _picture("sdxl-channels", "pairs-starter", {"base": "sdxl"}, gradient_checkpointing=True, guidance=3),
    _picture("sdxl-controlnet", "pairs-starter", {"base": "sdxl", "controlnet": "controlnet"}, min_snr_gamma=5),
    _picture("sd15-channels", "pairs-starter", {"base": "sd15"}, optimizer="prodigy"),
    *(_transformer(traits) for traits in FAMILIES if traits.denoiser == "transformer"),
    _picture("klein-offloaded", "images-starter", {"base": "klein"}, offload_share=0.5, **_PROMPTS),
    _picture(
        "images-fp8",
        "images-starter",
        {"base": "sd15"},
        frozen_weights="fp8",
        offload_share=0.5,
        layers=["attention", "feedforward"],  # only the latter are large enough to be quantised
        **_PROMPTS,
    ),
    _picture("sdxl-dora", "pairs-starter", {"base": "sdxl"}, adapter="dora", dropout=0.1, frozen_weights="fp8"),
    _picture("sd15-lokr", "pairs-starter", {"base": "sd15"}, adapter="lokr", rank=2, lr=0.05, offload_share=0.5),
    _picture(
        "sdxl-text-encoders",
        "images-starter",
        {"base": "sdxl"},
        text_encoder_lr=0.005,
        gradient_checkpointing=True,
        offload_share=0.5,
        batch_size=2,
        caption_dropout=0.5,  # so that texts of two lengths share a batch
        trigger=_LONG_TRIGGER,
        guidance=3,
        **_PROMPTS,
    ),
    _picture(
        "direct-4bit",
        "pairs-quick",
        {"perceptual_model": "resnet"},
        frozen_weights="4bit",
        crop=None,
        latent_steps=1,
        layers=["attention"],
    ),
    _chat("chat", optimizer="adamw8bit", rank=64),  # smaller weights would keep their state in 32 bits
    _chat("chat-fp8", frozen_weights="fp8", gradient_checkpointing=True, packing=False),
    _chat("chat-4bit", frozen_weights="4bit"),
    _chat("chat-dora", adapter="dora", frozen_weights="4bit"),
    _chat("chat-lokr", adapter="lokr", frozen_weights="fp8"),
    Case(
        "vision",
        "chat-vision",
        {"lr": 0.01, "rank": 4, "preview_tokens": 3, "picture_size": 32, "held_out": 4, "gradient_checkpointing": True},
        {"base": "smolvlm"},
        {"max_tokens": 3},
    ),
    Case("detect-dense", "detect-quick", {"views": 2, "width": 16}, {"backbone": "resnet"}),
    Case("detect-detr", "detect-detr", {"resolution": 96}, {"model": "detr"}),
    Case("detect-rtdetr", "detect-rtdetr", {"resolution": 96}, {"model": "rtdetr"}),
    Case("quantum-lm", "quantum-lm-small", _QUANTUM, options={"max_tokens": 4}, text="Say la"),
    Case("prior", "prior-small", _PRIOR, {"text_encoder": "clip", "image_encoder": "clip"}),
)
