"""Edits that say how picture files are to be read. They act in the layout, before there are examples."""

from typing import Literal

from studio.data.edits import FileChoice, Kinds


class Split(FileChoice):
    """Whether pictures without a partner hold an input and a target side by side."""

    words = "the choice about splitting"
    op: Literal["split"]
    on: bool


class CaptionLines(FileChoice):
    """What to make of a caption file's several lines, or a table's several rows for one picture."""

    words = "the choice about captions' lines"
    op: Literal["caption_lines"]
    use: Literal["all", "first", "alternatives"]


class MasksAsInputs(FileChoice):
    """The masks of a segmentation set are one side of its pairs, where they would otherwise only weigh the loss."""

    words = "taking masks as inputs"
    op: Literal["masks_as_inputs"]


class FurtherInputs(FileChoice):
    """Pictures whose names do not say that they are inputs, such as those of depth/ beside sketch/ and render/."""

    words = "adding an input"
    op: Literal["further_inputs"]
    files: list[str]


# For pairs, and for single pictures.
PAIR_CHOICES: Kinds = (Split, CaptionLines, MasksAsInputs, FurtherInputs)
SINGLE_CHOICES: Kinds = (CaptionLines,)
