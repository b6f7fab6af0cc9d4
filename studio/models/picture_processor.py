"""Makes a processor of transformers load without torchvision. Exports carry this file, so it imports only Python."""

import inspect
from typing import Any


def video_is_optional(kind: Any) -> bool:
    video = inspect.signature(kind.__init__).parameters.get("video_processor")
    return video is not None and video.default is None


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
