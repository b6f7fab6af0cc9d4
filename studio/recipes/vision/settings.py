"""The vision recipe's settings, which are the chat recipe's and a few more."""

from studio.recipes.chat.settings import ChatOptions, ChatSettings
from studio.settings import setting


class VisionSettings(ChatSettings):
    heading = "Questions about pictures"

    base: str = setting(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "Base model",
        "The hub name or folder of a vision-language model.",
        basic=True,
        path=True,
        affects=("pace", "loss_scale"),
    )
    picture_size: int = setting(
        512,
        "Picture size",
        "The longest side, in pixels. Small print needs more, which takes more tokens and time.",
        basic=True,
        ge=32,
        le=4096,
        affects=("pace", "loss_scale"),
    )


class VisionOptions(ChatOptions):
    picture: str = setting("", "Picture", "The file that the conversation is about.", path=True)
