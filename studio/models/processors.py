"""Loads the processor of a language model that sees pictures, without torchvision."""

import importlib.util
from pathlib import Path
from typing import Any

from studio.errors import InputError
from studio.models.picture_processor import video_is_optional, without_video

__all__ = ["limit_tiles", "open_processor", "without_video"]


def open_processor(name: str, folder: Path) -> Any:
    from studio.models.libraries import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = transformers.PROCESSOR_MAPPING.get(type(config), None)
        optional = kind and video_is_optional(kind) and not importlib.util.find_spec("torchvision")
        loader = without_video(kind) if optional else transformers.AutoProcessor
        processor = loader.from_pretrained(folder, trust_remote_code=False)
    except (ImportError, OSError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise InputError(f"The processor of {name} cannot be loaded: {reason}.") from error
    return processor


def limit_tiles(processor: Any, longest: int) -> None:
    """Idefics and SmolVLM would enlarge each picture to up to 17 tiles, which takes as many times longer."""
    sizing = getattr(processor, "image_processor", None)
    if sizing and hasattr(sizing, "do_image_splitting") and (tile := getattr(sizing, "max_image_size", None)):
        sizing.do_image_splitting = longest > tile["longest_edge"]
        sizing.size = {"longest_edge": max(longest, tile["longest_edge"])}
