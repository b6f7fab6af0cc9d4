"""What is known of the shipped presets' models without asking the hub. The picture bases have a catalogue."""

from typing import NamedTuple


class Published(NamedTuple):
    licence: str
    parameters: int | None = None
    """Published in fp32. The chat models' sizes are with their families."""


_APACHE, _RAIL = "Apache-2.0", "OpenRAIL++-M"

PUBLISHED = {
    "diffusers/controlnet-canny-sdxl-1.0": Published(_RAIL),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Published(_APACHE),
    "HuggingFaceTB/SmolVLM-256M-Instruct": Published(_APACHE),
    "openbmb/MiniCPM5-1B": Published(_APACHE),
    "openbmb/MiniCPM4.1-8B": Published(_APACHE),
    "openbmb/MiniCPM-V-4.6": Published(_APACHE),
    "ibm-granite/granite-4.2-3b": Published(_APACHE),
    "ibm-granite/granite-4.2-8b": Published(_APACHE),
    "microsoft/resnet-50": Published(_APACHE, 25_600_000),
    "facebook/detr-resnet-50": Published(_APACHE, 41_600_000),
    "PekingU/rtdetr_v2_r50vd": Published(_APACHE, 43_000_000),
    "sentence-transformers/all-MiniLM-L6-v2": Published(_APACHE, 22_700_000),
    "facebook/dinov2-small": Published(_APACHE, 22_100_000),
    "openai/clip-vit-base-patch32": Published("MIT", 151_300_000),
}
