"""Which model writes the captions unless the user names one."""

from typing import NamedTuple

from studio import card


class Default(NamedTuple):
    name: str
    download_bytes: int


SMALL = Default("HuggingFaceTB/SmolVLM-256M-Instruct", 520_000_000)
LARGE = Default("Qwen/Qwen3-VL-2B-Instruct", 4_300_000_000)
# A card that is sold as 6 GB. The large model's weights take 4.3, and a picture of 768 px adds little.
_LEAST_CARD_BYTES = 6e9


def default_for(device: str, total_bytes: int) -> Default:
    return LARGE if card.is_card(device) and total_bytes >= _LEAST_CARD_BYTES else SMALL
