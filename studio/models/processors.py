"""Loads the processor of a language model that sees pictures, without torchvision."""

import importlib.util
import inspect
from pathlib import Path
from typing import Any

from studio.errors import InputError


def _as_minicpm_v_needs(kind: Any) -> dict[str, Any]:
    """It hands its parts on by their places, and reads settings of the video part that the picture part has too."""

    def build(self: Any, image_processor: Any, tokenizer: Any, chat_template: Any = None, **options: Any) -> None:
        kind.__init__(self, image_processor, tokenizer, tokenizer, chat_template=chat_template, **options)

    return {"__init__": build, "video_processor": property(lambda self: self.image_processor)}


def without_video(kind: Any) -> Any:
    """Only a processor's half for videos needs torchvision. What this saves, the stock class loads."""

    def get_attributes(cls: Any) -> list[str]:
        return [name for name in kind.get_attributes() if name != "video_processor"]

    def to_dict(self: Any) -> dict[str, Any]:
        video = {"video_processor_type": kind.__name__.replace("Processor", "VideoProcessor")}
        return {**kind.to_dict(self), "video_processor": video}

    # A pipeline's index names a part by its class and that class's library.
    members = {"__module__": kind.__module__, "get_attributes": classmethod(get_attributes), "to_dict": to_dict}
    if kind.get_attributes() == ["image_processor", "video_processor", "tokenizer"]:
        members |= _as_minicpm_v_needs(kind)
    return type(kind.__name__, (kind,), members) if "video_processor" in kind.get_attributes() else kind


def open_processor(name: str, folder: Path) -> Any:
    from studio.models.libraries import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = transformers.PROCESSOR_MAPPING.get(type(config), None)
        video = kind and inspect.signature(kind.__init__).parameters.get("video_processor")
        optional = video and video.default is None and not importlib.util.find_spec("torchvision")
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
