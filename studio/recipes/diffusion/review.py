"""What the plan can tell about a picture run without loading or downloading anything."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from studio.data.pictures.buckets import bucket_for
from studio.data.pictures.model import PictureReport
from studio.data.pictures.split import split
from studio.engine.contract import Review
from studio.engine.memory import note_memory
from studio.errors import InputError
from studio.files import readable_size
from studio.models import model_files, pretrained
from studio.models.diffusion import bases
from studio.models.diffusion.adapter_kinds import TEXT_ENCODER, check_plain_lora
from studio.models.diffusion.catalog import Traits
from studio.models.diffusion.sources import PART_TITLES, sources, to_download
from studio.models.fingerprints import is_on_the_hub
from studio.models.header import read_header
from studio.recipes.diffusion.estimate import lora_parameters, memory_needed
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.text import plural

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo


def review_data(review: Review, report: PictureReport, settings: DiffusionSettings) -> None:
    training, held_out = split(report.usable, settings.held_out)
    review.errors += report.discrepancies()
    if trigger := settings.trigger or report.trigger:
        review.facts["Trigger word"] = trigger
    if report.trigger and trigger != report.trigger:
        review.warnings.append(
            f"The setting 'trigger' ({trigger}) takes the place of the dataset's ({report.trigger})."
        )
    if not report.count:
        hint = report.findings[0].message if report.findings else "Every example is excluded."
        review.errors.append(f"The dataset has no {'pairs' if report.paired else 'pictures'} to train on. {hint}")
    elif not training:
        review.errors.append("Every example is marked as held out, which leaves none to train on.")
    elif (settings.held_out or 0) >= (count := sum(not item.regularisation for item in report.usable)):
        review.errors.append(
            f"The setting 'held_out' is {settings.held_out}, but there are only {plural(count, 'example')}."
        )
    elif not held_out:
        review.warnings.append("Nothing is held out, so previews show training examples and prove nothing.")


def review_input_sizes(review: Review, report: PictureReport, traits: Traits, resolution: int, inputs: int) -> None:
    shapes = {(one if one.reference else item.target).size for item in report.usable for one in item.inputs[:inputs]}
    if problem := traits.size_problem(bucket_for(size, resolution) for size in sorted(shapes)):
        review.errors.append(problem)


def _review_hardware(
    review: Review, base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, inputs: int, controlnet: str
) -> None:
    needed = memory_needed(base, settings, device, bool(inputs), controlnet, inputs)
    if device.kind == "cpu" and base.kind != "starter" and (needed or base.kind == "hub"):
        review.hardware_notes.append("There is no GPU in use. A full-size model would train for days on a CPU.")
        review.warns_of_cpu = True
    in_fp16 = settings.precision == "fp16" or (settings.precision == "auto" and not device.has_bf16)
    if in_fp16 and base.traits and base.traits.overflows_fp16:
        review.warnings.append(
            f"{base.traits.title} may overflow in fp16, which gives a NaN loss and black pictures. "
            f"Set 'precision' to {'bf16' if device.has_bf16 else 'fp32, as this card has no bf16'}."
        )
    note_memory(review, needed, settings, device, "batch_size or resolution")


def _review_sources(review: Review, base: bases.Base, settings: DiffusionSettings) -> None:
    found = sources(base, settings.base_config, settings.part_files)
    if names := dict.fromkeys(file.stem for file in found.files.values()):
        review.facts["Your own files"] = ", ".join(names)
    parameters = base.parameters or sum(map(math.prod, bases.folder_shapes(base).values()))
    if (traits := base.traits) and (times := parameters / traits.parameters) > 1.05:
        review.warnings.append(
            f"{base.name} is {times:.1f} times the size of {traits.repository}, "
            "which the estimate of memory is for. Use Measure before you start."
        )
    if (missing := to_download(found, traits)) is None:
        review.hardware_notes.append(f"{found.rest} will be downloaded first.")
        review.download_bytes = None
    elif missing:
        review.download_bytes = sum(missing.values())
        size = readable_size(review.download_bytes)
        if "" in missing:
            note = f"Only the configuration and tokenizers of {found.rest} will be downloaded (under {size})."
        elif found.files:
            parts = " and ".join(PART_TITLES.get(part, part) for part in missing)
            note = f"Your files have no {parts}, which will be downloaded from {found.rest} first (about {size})."
        else:
            note = f"{found.rest} will be downloaded first (about {size})."
        review.hardware_notes.append(note)
        if traits and traits.gated and found.rest == traits.repository:
            review.hardware_notes.append(
                f"{found.rest} is gated. Before you start, accept its licence at https://huggingface.co/{found.rest}, "
                "then sign in with 'hf auth login' or set HF_TOKEN."
            )


def _review_controlnet(review: Review, name: str, traits: Traits) -> None:
    from studio.models.download import cached  # the hub's client is slow to import

    if is_on_the_hub(name) and not cached(name, pretrained.CONFIG):
        size = 2 * traits.controlnet_parameters
        review.hardware_notes.append(
            f"The ControlNet {name} will be downloaded first (about {readable_size(size)}, if it is of the usual size)."
        )
        if review.download_bytes is not None:
            review.download_bytes += size


def _review_start(review: Review, path: Path, settings: DiffusionSettings) -> None:
    check_plain_lora(path, with_text := settings.text_encoder_lr > 0)
    if not with_text and any(key.startswith(TEXT_ENCODER) for key in read_header(path).shapes):
        review.warnings.append(
            f"{path.name} also adapts the text encoder, and that part is not carried over. "
            "For SDXL and SD1.5 it is, if 'text_encoder_lr' is above 0."
        )


def _review_adapter(review: Review, settings: DiffusionSettings, traits: Traits | None) -> None:
    if settings.adapter == "lokr" and settings.init_lora:
        review.errors.append(
            "A LoKr cannot hold what the LoRA in 'init_lora' has learnt. Set 'adapter' to lora or dora instead."
        )
    if settings.text_encoder_lr and traits and not traits.trainable_encoders:
        review.errors.append(
            f"{traits.title} reads its prompts with a large language model, which stays out of memory while it "
            "trains. Only SDXL's and SD1.5's text encoders can be trained: set 'text_encoder_lr' to 0."
        )
        review.offers["Leave the text encoder alone"] = {"text_encoder_lr": 0}
    elif settings.text_encoder_lr and settings.optimizer == "prodigy":
        review.warnings.append("prodigy finds one rate for all weights, so 'text_encoder_lr' only turns that LoRA on.")


def _review_licence(review: Review, traits: Traits) -> None:
    review.facts["Licence"] = traits.licence + (", gated" if traits.gated else "")
    if traits.licence_limit:
        review.hardware_notes.append(f"{traits.title} has the {traits.licence} licence. {traits.licence_limit}")


def _inputs_problem(base: bases.Base, traits: Traits, inputs: int, controlnet: str) -> str:
    if inputs and not traits.reads_input_by:
        return f"{traits.title} reads no input picture, so it cannot learn from pairs. Choose an edit model."
    if traits.needs_input and not inputs:
        return f"{traits.title} always edits an input, so it cannot learn from single pictures. Choose another base."
    if controlnet and not traits.takes_controlnet:
        return f"{traits.title} reads the input by itself; leave the setting 'controlnet' empty."
    reader, most = ("A ControlNet", 1) if controlnet else (traits.title, traits.most_inputs)
    if inputs > most:
        return (
            f"{reader} reads {'at most ' if most > 1 else ''}{plural(most, 'input')}, and these pairs have {inputs}. "
            "Choose another preset, or read fewer: choose one on the Data tab, or set 'inputs' (among the other "
            f"settings) to {most}."
        )
    if base.in_channels and traits.reads_input_by == "concat":
        return bases.channels_problem(base.name, base.in_channels, 0 if controlnet else inputs)
    return ""


def _review_base(review: Review, settings: DiffusionSettings, inputs: int, controlnet: str) -> bases.Base:
    base = bases.identify(settings.base)
    if base.kind == "starter" and settings.direct:
        review.hardware_notes.append(
            f"This trains a miniature model that draws at about {settings.resolution} px, and needs no GPU. "
            "It suits pairs that line up. For photographic detail, choose a full-size model on a GPU."
        )
    elif base.kind == "starter":
        review.hardware_notes.append(
            "The starter is a miniature practice model: it learns in minutes on any computer, at 128 px. "
            "For real work on a GPU, choose a full-size model."
        )
    _review_sources(review, base, settings)
    if controlnet and base.traits and base.traits.takes_controlnet:
        _review_controlnet(review, controlnet, base.traits)
    if base.traits and base.kind != "starter":
        _review_licence(review, base.traits)
    if base.traits and (problem := _inputs_problem(base, base.traits, inputs, controlnet)):
        review.errors.append(problem)
    elif base.traits and settings.direct and not base.traits.takes_direct:
        review.errors.append(f"{base.traits.title} cannot be trained with the objective 'direct'. Choose 'diffusion'.")
    return base


def review_perceptual(review: Review, name: str) -> None:
    try:
        network = pretrained.look_up(name, "perceptual_model")
    except InputError as error:
        review.errors += error.problems
        return
    if network.trouble:
        # Not a warning, which the run would keep: it tries again, and says what became of that.
        review.hardware_notes.append(
            f"The perceptual network {name} cannot be downloaded just now. Without it the run still trains, "
            "but its pictures will be poorer."
        )
    elif network.folder and network.config.get("model_type") != "resnet":
        review.errors.append(f"The setting 'perceptual_model' is {name}, which is not a ResNet.")
    elif network.download_bytes != 0:
        size = f" ({readable_size(network.download_bytes)})" if network.download_bytes else ""
        review.hardware_notes.append(f"The perceptual network {name}{size} will be downloaded first, once.")
        known = review.download_bytes is not None and network.download_bytes
        review.download_bytes = (review.download_bytes or 0) + (network.download_bytes or 0) if known else None


def review_models(
    review: Review,
    settings: DiffusionSettings,
    paired: bool,
    controlnet: str,
    device: DeviceInfo | None,
    inputs: int = 1,
) -> None:
    inputs = inputs if paired else 0
    if settings.lr >= 0.1:
        review.warnings.append(f"A learning rate of {settings.lr:g} will almost surely ruin the LoRA. 0.0001 is usual.")
    try:
        base = _review_base(review, settings, inputs, controlnet)
        _review_adapter(review, settings, base.traits)
        review.trainable_parameters = lora_parameters(base, settings, paired and not controlnet, inputs)
        if device:
            _review_hardware(review, base, settings, device, inputs, controlnet)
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
            if name and (path := model_files.local_path(name, key)) and path.is_file():
                read_header(path)
                if key == "init_lora":
                    _review_start(review, path, settings)
        except InputError as error:
            review.errors += error.problems
