"""Loads the processor of a language model that sees pictures, without torchvision."""

from typing import Any


def without_video(kind: Any) -> Any:
    """Only a processor's half for videos needs torchvision. What this saves, the stock class loads."""

    def get_attributes(cls: Any) -> list[str]:
        return [name for name in kind.get_attributes() if name != "video_processor"]

    def to_dict(self: Any) -> dict[str, Any]:
        video = {"video_processor_type": kind.__name__.replace("Processor", "VideoProcessor")}
        return {**kind.to_dict(self), "video_processor": video}

    # A pipeline's index names a part by its class and that class's library.
    members = {"__module__": kind.__module__, "get_attributes": classmethod(get_attributes), "to_dict": to_dict}
    return type(kind.__name__, (kind,), members) if "video_processor" in kind.get_attributes() else kind
