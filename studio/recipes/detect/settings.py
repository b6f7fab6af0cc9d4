"""The detect recipe's settings."""

from collections.abc import Callable
from typing import Any, Literal

from studio.settings import MAX_FACTOR, MAX_HELD_OUT, LoraSettings, RunSettings, Settings, restated, setting

DENSE, CUSTOM = "dense", "own:"
USUAL_CONFIDENCE = 0.4
CUSTOM_DETECTORS: dict[str, Callable[[int], Any]] = {}


def register_detector(name: str, build: Callable[[int], Any]) -> str:
    """Returns the value for the setting `model`.

    `build` takes the number of classes, the background included, and returns a module in torchvision's convention.
    """
    CUSTOM_DETECTORS[CUSTOM + name] = build
    return CUSTOM + name


class DetectSettings(RunSettings):
    heading = "The detector"

    steps: int = restated(RunSettings, "steps", basic=False)
    epochs: int | None = restated(RunSettings, "epochs", 30, basic=True)
    lr: float = restated(RunSettings, "lr", 3e-3)
    batch_size: int = restated(RunSettings, "batch_size", 4)
    schedule: Literal["constant", "linear", "cosine"] = restated(RunSettings, "schedule", "cosine")
    evals_per_epoch: float | None = restated(RunSettings, "evals_per_epoch", 1.0)

    model: str = setting(
        DENSE, "Model", "dense, or the hub name or folder of a transformers detector.", basic=True, path=True
    )
    backbone: str = setting("microsoft/resnet-50", "Backbone", "The ResNet under the dense head.", path=True)
    adapt: Literal["frozen", "lora", "full"] = setting(
        "frozen", "Pretrained part", "frozen trains only the head, and is many times quicker.", basic=True
    )
    rank: int = restated(LoraSettings, "rank", basic=False)
    adapter: Literal["lora", "dora", "lokr"] = setting(
        "lora", "Adapter", "Its kind, when the pretrained part is set to lora.", affects=("pace",)
    )
    lokr_factor: int | None = restated(LoraSettings, "lokr_factor")
    backbone_lr_scale: float = setting(
        0.1, "Backbone rate", "As a multiple of lr, when it is trained.", gt=0, le=MAX_FACTOR
    )
    width: int = setting(
        64, "Head width", "Channels in the dense head.", ge=8, le=4096, multiple_of=8, affects=("pace",)
    )
    feature_dropout: float = setting(
        0.25, "Feature dropout", "The share of the backbone's channels that the dense head lacks in a step.", ge=0, lt=1
    )
    resolution: int | None = setting(
        None,
        "Resolution",
        "The longest side that photos are scaled to. Empty: what the smallest objects need.",
        basic=True,
        ge=32,
        le=8192,
        affects=("pace", "loss_scale"),
    )
    tile: int = setting(640, "Tile", "Larger photos are seen in pieces of this size.", ge=64, le=16_384, multiple_of=32)
    view_size: int | None = setting(
        None,
        "View size",
        "Training sees random pieces of at most this size. Empty: a tile.",
        ge=64,
        le=16_384,
        multiple_of=32,
        affects=("pace",),
    )
    masks: bool = setting(True, "Outlines", "Learn outlines too, where the labels have them.", affects=("loss_scale",))
    flips: Literal["none", "sideways", "both"] = setting("sideways", "Flips", "both suits photos taken from above.")
    quarter_turns: bool = setting(
        False, "Quarter turns", "With flips set to both, photos are also turned on their side."
    )
    scale_jitter: float = setting(0.15, "Scale jitter", "Photos are enlarged or shrunk by up to this.", ge=0, le=0.75)
    colour_jitter: float = setting(0.2, "Colour jitter", "The same for brightness, contrast and colour.", ge=0, le=0.9)
    tint_jitter: float = setting(0.0, "Tint jitter", "The same for red, green and blue, each alone.", ge=0, le=0.9)
    pastes: int = setting(
        0, "Pasted objects", "Up to so many are pasted into each view, of every class alike.", ge=0, le=100
    )
    backgrounds: float = setting(
        0.0, "Recoloured backgrounds", "The share of views whose background gets another colour.", ge=0, le=1
    )
    views: int = setting(4, "Cached views", "Augmented versions of each photo, with a frozen backbone.", ge=1, le=64)
    total_views: int | None = setting(
        None,
        "Views in all",
        "Shared among the photos, as the examples of an epoch. When set, it replaces views.",
        ge=1,
        le=100_000,
    )
    confidence: float | None = setting(
        USUAL_CONFIDENCE,
        "Confidence",
        "Only objects this sure are counted and drawn. Empty: for each class, what counts the held-out photos best.",
        gt=0,
        lt=1,
    )
    held_out: int | None = setting(
        None,
        "Held out",
        "Photos to validate on, if the dataset has no set for it. Empty: a tenth.",
        ge=0,
        le=MAX_HELD_OUT,
    )
    hold_out_from: int = setting(
        1, "Hold out from", "With fewer labelled photos than this, no tenth is held out.", ge=1, le=MAX_HELD_OUT
    )
    preview_count: int = setting(4, "Previews", "Held-out photos drawn at each preview.", ge=0, le=1000)

    def paths(self) -> dict[str, str]:
        return {key: value for key, value in super().paths().items() if value != DENSE and not value.startswith(CUSTOM)}

    @property
    def caches(self) -> bool:
        return self.model == DENSE and self.adapt == "frozen"

    @property
    def training_tile(self) -> int:
        return min(self.tile, self.view_size or self.tile)

    @property
    def turns(self) -> bool:
        """What has a right way up is not laid on its side either."""
        return self.quarter_turns and self.flips == "both"


class DetectOptions(Settings):
    confidence: float | None = setting(
        None, "Confidence", "One for all classes. Empty: the run's own for each.", basic=True, gt=0, lt=1
    )
    tiling: bool = setting(
        False, "Tile large photos", "On, a photo is not shrunk more than the training photos were.", basic=True
    )
