"""Which way of reading the input suits a set of pairs. docs/presets.md gives the evidence."""

from collections.abc import Collection
from typing import Literal

from studio.data.pictures.line_art import Lines
from studio.data.pictures.model import PictureReport
from studio.engine.contract import Recommendation, Review
from studio.recipes.pairs.settings import PairsSettings
from studio.text import plural

MANY_PAIRS = 1000
"""The fewest that extra channels have been published to learn from."""

Preparation = Literal["canny", "invert", "none"]
_PREPARATIONS: dict[Lines, tuple[Preparation, str]] = {
    "dark": ("invert", "inverted, as these are line drawings"),
    "light": ("none", "as it is: white lines on black"),
    "": ("canny", "its edges, found by canny"),
}


def preparation(settings: PairsSettings, lines: Lines) -> Preparation:
    """An edge ControlNet has learnt from white lines on black."""
    return _PREPARATIONS[lines][0] if settings.control_preparation == "auto" else settings.control_preparation


def review_preparation(review: Review, report: PictureReport, settings: PairsSettings) -> None:
    if settings.control_preparation == "auto":
        review.facts["ControlNet input"] = _PREPARATIONS[report.input_lines][1]
    elif settings.control_preparation == "canny" and report.input_lines:
        review.warnings.append(
            "The inputs are line drawings, and canny turns each stroke into two lines. "
            "Set 'control_preparation' (ControlNet input, among the other settings) to auto."
        )


def review_inputs(review: Review, report: PictureReport, read: int, extra_channels: bool) -> None:
    if report.input_count > 1:
        review.facts["Inputs"] = f"{read} for each target"
    inputs = report.usable[0].inputs
    references = [str(number) for number, one in enumerate(inputs[:read], 1) if one.reference]
    if len(references) == read and not all(one.reference for one in inputs):
        review.errors.append(
            "The setting 'inputs' leaves out every input that lines up with the target, and keeps only a reference. "
            "Leave it empty, and choose the input to use on the Data tab."
        )
    elif read < len(inputs):
        review.warnings.append(f"These pairs have {len(inputs)} inputs, and the run reads only {read} ('inputs').")
    if references and extra_channels:
        review.warnings.append(
            f"Extra channels lie over the target, so a reference (input {', '.join(references)}) is stretched to its "
            "shape. That serves for a colour or a material. For an object to be placed, choose an edit model."
        )


def review_extra_channels(review: Review, report: PictureReport, settings: PairsSettings) -> None:
    # The direct objective learns from few pairs, and a LoRA to start from may have learnt from many.
    if report.count < MANY_PAIRS and not (settings.direct or settings.init_lora):
        review.warnings.append(
            f"Extra channels have needed about {MANY_PAIRS:,} pairs or more, and this set has {report.count:,}. "
            "An edit model (pairs-klein) or a ControlNet (pairs-sdxl-controlnet) needs far fewer."
        )


def recommend(report: PictureReport | None, fitting: Collection[str]) -> Recommendation:
    """With no report, for the usual case of tens of pairs."""
    pairs = plural(report.count, "pair") if report else "tens of pairs"
    drawn, many = bool(report and report.input_lines), bool(report and report.count >= MANY_PAIRS)
    inputs = "line drawings" if drawn else "an input picture"
    enough = f"With {pairs}, the model can learn to read the input through extra channels, which follow it most closely"
    if many and "pairs-sdxl" in fitting:
        return Recommendation("pairs-sdxl", f"{enough}.")
    if many and "pairs-sd15" in fitting:
        return Recommendation("pairs-sd15", f"{enough}, and SDXL does not fit this computer.")
    if "pairs-klein" in fitting:
        reason = f"With {pairs}, the best chance is an edit model, which can already read {inputs}, and this one fits."
        return Recommendation("pairs-klein", reason)
    if "pairs-sdxl-controlnet" in fitting:
        reads = "your line drawings" if drawn else "the outlines of your inputs, though not their colours"
        reason = (
            f"The edit model does not fit this computer, so with {pairs} it is best that a ControlNet reads {reads}."
        )
        return Recommendation("pairs-sdxl-controlnet", reason)
    reason = f"No full-size model that can learn from {pairs} fits this computer, and this small one does."
    return Recommendation("pairs-quick", reason)
