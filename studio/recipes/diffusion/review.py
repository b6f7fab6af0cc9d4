"""What the plan can tell about a picture run without loading or downloading anything."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from studio.data.pictures.model import PictureReport
from studio.data.pictures.split import split
from studio.engine.contract import Review
from studio.errors import InputError
from studio.files import readable_size
from studio.models import bases
from studio.models.catalog import Traits
from studio.models.header import read_header
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.text import plural

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

_STARTER_BYTES = int(0.7e9)
# The VAE, the adapter with its optimiser state, and the runtime itself.
_OTHER_BYTES = int(1.5e9)


def review_data(review: Review, report: PictureReport, settings: DiffusionSettings) -> None:
    training, held_out = split(report.usable, settings.held_out)
    if not report.count:
        hint = report.findings[0].message if report.findings else "Every example is excluded."
        review.errors.append(f"The dataset has no {'pairs' if report.paired else 'pictures'} to train on. {hint}")
    elif not training:
        review.errors.append("Every example is marked as held out, which leaves none to train on.")
    elif (settings.held_out or 0) >= report.count:
        review.errors.append(
            f"The setting 'held_out' is {settings.held_out}, but there are only {plural(report.count, 'example')}."
        )
    elif not held_out:
        review.warnings.append("Nothing is held out, so previews show training examples and prove nothing.")


def _memory(traits: Traits, settings: DiffusionSettings, device: DeviceInfo, paired: bool, controlnet: str) -> int:
    width = (
        1 if settings.precision in ("bf16", "fp16") or (settings.precision == "auto" and device.kind == "cuda") else 2
    )
    weights = 2 * traits.parameters * (1.5 if controlnet else 1)
    megapixels = (
        settings.batch_size
        * (settings.resolution / 1024) ** 2
        * (2 if paired and traits.reads_input_by == "reference" else 1)
    )
    return int(width * (weights + megapixels * traits.activation_bytes[settings.gradient_checkpointing]) + _OTHER_BYTES)


def _review_hardware(
    review: Review, base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, paired: bool, controlnet: str
) -> None:
    if base.kind == "starter":
        review.memory_bytes = _STARTER_BYTES
        return
    if device.kind == "cpu":
        review.hardware_notes.append("There is no GPU in use. A full-size model would train for days on a CPU.")
    if base.traits and (base.kind == "hub" or _weight_bytes(base) > base.traits.parameters):
        review.memory_bytes = _memory(base.traits, settings, device, paired, controlnet)
        if review.memory_bytes > device.total_bytes:
            advice = "Lower batch_size or resolution" + (
                "" if settings.gradient_checkpointing else ", or turn on gradient_checkpointing"
            )
            review.hardware_notes.append(
                f"This needs about {readable_size(review.memory_bytes)} "
                f"and the device has {readable_size(device.total_bytes)}. "
                f"It may run out of memory or, on Windows, spill into system RAM and crawl. {advice}."
            )


def _weight_bytes(base: bases.Base) -> int:
    if not (base.path and base.traits):
        return 0
    return sum(
        file.stat().st_size
        for file in ([base.path] if base.kind == "file" else (base.path / base.traits.denoiser).glob("*"))
    )


def _review_base(review: Review, settings: DiffusionSettings, paired: bool, controlnet: str) -> bases.Base:
    base = bases.identify(settings.base)
    if base.kind == "starter":
        review.hardware_notes.append(
            "The starter is a miniature practice model: it learns in minutes on any computer, at 128 px. "
            f"For real work on a GPU, choose SDXL ({'pairs' if paired else 'images'}-sdxl)."
        )
    elif base.kind == "hub":
        from studio.models.download import cached  # the hub's client is slow to import

        size = f" (about {readable_size(base.traits.download_bytes)})" if base.traits else ""
        if not cached(base.name):
            review.hardware_notes.append(f"{base.name} will be downloaded first{size}.")
    elif base.kind == "file" and base.path and not (settings.base_config or base.path.with_suffix(".config").is_dir()):
        review.hardware_notes.append(
            "A single file holds no tokenizer, so a few MB are fetched from the hub the first time."
        )
    if controlnet and base.traits and not base.traits.takes_controlnet:
        review.errors.append(f"{base.traits.title} reads the input by itself; leave the setting 'controlnet' empty.")
    if base.in_channels == 8 and base.traits and base.traits.reads_input_by == "concat" and (controlnet or not paired):
        review.errors.append(f"The base {base.name} has 8 input channels, which suits only pairs without a ControlNet.")
    return base


def review_models(
    review: Review, settings: DiffusionSettings, paired: bool, controlnet: str, device: DeviceInfo | None
) -> None:
    if settings.lr >= 0.1:
        review.warnings.append(f"A learning rate of {settings.lr:g} will almost surely ruin the LoRA. 0.0001 is usual.")
    try:
        base = _review_base(review, settings, paired, controlnet)
        if device:
            _review_hardware(review, base, settings, device, paired, controlnet)
    except InputError as error:
        review.errors += error.problems
    for key, name in (
        ("controlnet", controlnet),
        ("base_config", settings.base_config),
        ("init_lora", settings.init_lora),
    ):
        try:
            if key == "init_lora" and name and not Path(name).expanduser().is_file():
                raise InputError(f"The setting 'init_lora' is '{name}', which is not a file.")
            if name and (path := bases.local_path(name, key)) and path.is_file():
                read_header(path)
        except InputError as error:
            review.errors += error.problems
