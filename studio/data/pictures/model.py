"""Pictures, the examples made of them, and the report on a dataset."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from studio.data.example import Example
from studio.data.listing import Detail, Listing
from studio.data.pictures import buckets
from studio.data.pictures.decode import decode
from studio.data.pictures.derive import derive
from studio.data.pictures.line_art import Lines
from studio.data.report import Finding
from studio.files import digest_of, unused_path

TRIGGER = "[trigger]"
MARK = 12
# So that a run which uses none of these is stored as every release reads it.
_STORED_IF_SET = ("more_inputs", "alternatives", "captioned_by", "regularisation")


@dataclass(frozen=True)
class Framing:
    """What the user has chosen to be learnt of a picture, and so of its example."""

    box: tuple[float, ...] = ()
    """Left, top, right and bottom, as shares of the picture's size."""
    mask: "Picture | None" = None
    """The painted one."""
    without_mask_file: bool = False


@dataclass(frozen=True)
class Picture:
    """A file, and what is done to it on reading. The file itself is never changed."""

    name: str
    path: Path
    digest: str
    size: buckets.Size
    half: str = ""
    derived: str = ""
    warp: tuple[float, ...] = ()
    """Shift right, shift down (as shares of the size) and scale about the centre."""
    reference: bool = False
    """An input that is not meant to line up with its target, such as a material. It keeps its own shape."""
    crop: tuple[float, ...] = ()
    """Left, top, right and bottom, as shares of `uncropped`. `size` is that of the part that is kept."""
    uncropped: buckets.Size | None = None
    painted: bool = False
    """A mask that was painted in the studio."""
    framing: Framing | None = None
    """Set only while edits are replayed. It rides on the picture, so that it follows it from pair to pair."""

    @cached_property
    def ref(self) -> str:
        """How edits and messages name it."""
        return (
            self.name + (f" ({self.half} half)" if self.half else "") + (f" ({self.derived})" if self.derived else "")
        )

    @cached_property
    def identity(self) -> str:
        """Equal for equal pixels, whatever the file is called."""
        return f"{self.digest}|{self.half}|{self.derived}|{list(self.warp)}" + (
            f"|{list(self.crop)}" if self.crop else ""
        )

    @property
    def whole(self) -> "Picture":
        """Without its crop."""
        return replace(self, size=self.uncropped, crop=(), uncropped=None) if self.uncropped else self

    def cropped(self, box: Sequence[float]) -> "Picture":
        """The box is in shares of the whole picture."""
        whole = self.whole
        left, top, right, bottom = buckets.in_pixels(box, whole.size)
        size = max(1, round(right - left)), max(1, round(bottom - top))
        return replace(whole, size=size, crop=tuple(box), uncropped=whole.size)

    @property
    def mark(self) -> str:
        """Stands in an edit for its content, whatever has been done to it."""
        return self.digest[:MARK] + self.half[:1]

    def _decoded(self, at_least: int | None) -> Image.Image:
        if at_least and self.uncropped:  # it is the part that is kept which must have that many pixels
            at_least = math.ceil(at_least * min(self.uncropped) / min(self.size))
        image, _ = decode(self.path, self.name, at_least and at_least * (2 if self.half else 1))
        width, height = image.size
        if self.half:
            left = 0 if self.half == "left" else width - width // 2
            image = image.crop((left, 0, left + width // 2, height))
        return _warped(image, *self.warp) if self.warp else image

    def load(self, at_least: int | None = None) -> Image.Image:
        image = self._decoded(at_least)
        if self.crop:
            image = buckets.cut(image, buckets.in_pixels(self.crop, image.size))
        return derive(image, self.derived) if self.derived else image

    def fitted(self, bucket: buckets.Size) -> Image.Image:
        """As the model sees it. Edges are found after resizing, or shrinking would fade them away."""
        image = self._decoded(2 * max(bucket))
        if self.crop:
            image = buckets.cut(image, buckets.middle(buckets.in_pixels(self.crop, image.size), bucket), bucket)
        else:
            image = buckets.fit(image, bucket)
        return derive(image, self.derived) if self.derived else image


def _warped(image: Image.Image, right: float, down: float, scale: float) -> Image.Image:
    width, height = image.size
    left, top = width * (0.5 - (0.5 + right) / scale), height * (0.5 - (0.5 + down) / scale)
    paper: Any = max(image.resize((32, 32), Image.Resampling.NEAREST).getcolors(1024) or [])[1]
    matrix = (1 / scale, 0, left, 0, 1 / scale, top)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=paper)


@dataclass
class Item(Example):
    key: str
    """Stays the same through edits, which refer to it."""
    id: str
    """Short, unique and safe as a file name."""
    target: Picture
    input: Picture | None = None
    mask: Picture | None = None
    caption: str = ""
    repeats: int = 1
    held_out: bool = False
    excluded: bool = False
    doubted: bool = False
    """Its pictures may not belong together, so it would be poor proof."""
    group: str = ""
    """Shared by duplicates, which stay on one side of the split."""
    rows: int = 0
    """How many rows of tables describe it."""
    more_inputs: tuple[Picture, ...] = ()
    """The second input and those after it."""
    alternatives: tuple[str, ...] = ()
    """Further captions. Each use of the example draws one of these or `caption`."""
    captioned_by: str = ""
    """The model that wrote the caption, until the user has edited or accepted it."""
    regularisation: bool = False
    """It shows what the model should go on drawing without the trigger word, and is never held out or previewed."""

    @property
    def captions(self) -> tuple[str, ...]:
        return self.caption, *self.alternatives

    @property
    def inputs(self) -> tuple[Picture, ...]:
        return (self.input, *self.more_inputs) if self.input else ()

    def trained_captions(self, trigger: str, default: str = "") -> list[str]:
        """As the model is given them."""
        worded = without_trigger if self.regularisation else with_trigger
        return [worded(caption or default, trigger) for caption in self.captions]

    @property
    def title(self) -> str:
        return self.id

    @property
    def files_used(self) -> Sequence[str]:
        """A picture that came inside a table is not a file, and the account passes over its name."""
        return [*(picture.name for picture in (self.target, *self.inputs, self.mask) if picture), *self.sources]

    @property
    def content(self) -> list[Any]:
        kind = ["regularisation"] if self.regularisation else []
        painted = [self.mask.identity] if self.mask and self.mask.painted else []
        return [self.caption, self.repeats, *self._identities, *self.alternatives, *kind, *painted]

    @property
    def _identities(self) -> list[str]:
        """A reference reaches the model in another shape, so it makes another example."""
        return [picture.identity + "|reference" * picture.reference for picture in self.pictures]

    def stored(self) -> dict[str, Any]:
        unset = (name for name in _STORED_IF_SET if not getattr(self, name))
        passing = {"rows", *unset, *(field.name for field in fields(Example))}
        own = {key: value for key, value in vars(self).items() if key not in passing}
        return own | {"identity": digest_of(self._identities)}

    @property
    def pictures(self) -> list[Picture]:
        return [self.input, *self.more_inputs, self.target] if self.input else [self.target]

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(picture.name for picture in self.pictures))


def _word(trigger: str) -> str:
    return rf"(?<![\w-]){re.escape(trigger)}(?![\w-]|\.\w)"


def with_trigger(caption: str, trigger: str) -> str:
    if TRIGGER in caption:
        return " ".join(caption.replace(TRIGGER, trigger).split()).strip(", ")
    if not trigger or re.search(_word(trigger), caption, re.IGNORECASE):
        return caption
    return f"{trigger}, {caption}" if caption else trigger


def without_trigger(caption: str, trigger: str) -> str:
    """A regularisation picture's caption, which must not teach the trigger word."""
    bare = re.sub(_word(trigger), "", caption, flags=re.IGNORECASE) if trigger else caption
    if (bare := bare.replace(TRIGGER, "")) == caption:
        return caption
    return ", ".join(filter(None, (" ".join(tag.split()) for tag in bare.split(","))))


class PictureReport(Listing[Item]):
    pictured = True
    checked: ClassVar[str] = "unreadable and blank files, duplicates, sizes and captions"

    def __init__(
        self,
        layout: str,
        items: list[Item],
        orphans: list[Picture],
        paired: bool,
        trigger: str = "",
        findings: list[Finding] | None = None,
    ) -> None:
        super().__init__(layout=layout, entries=items, findings=findings or [])
        self.orphans, self.paired, self.trigger = orphans, paired, trigger
        self.input_lines: Lines = ""
        """Whether the inputs are line drawings."""

    @property
    def items(self) -> list[Item]:
        return self.entries

    @items.setter
    def items(self, items: list[Item]) -> None:
        self.entries = items

    @property
    def input_count(self) -> int:
        """Every usable pair has this many."""
        return next((len(item.inputs) for item in self.items if not item.excluded), int(self.paired))

    def units(self, entry: Item) -> dict[str, int]:
        return {self.noun: 1, "row": entry.rows} if entry.rows else {self.noun: 1}

    def detail(self, entry: Item) -> Detail:
        inputs = " + ".join(picture.ref + " (reference)" * picture.reference for picture in entry.inputs)
        facts = [" → ".join(filter(None, (inputs, entry.target.ref))), "×".join(map(str, entry.target.size))]  # noqa: RUF001
        if entry.target.crop:
            facts[-1] = f"cropped to {facts[-1]}"
        if entry.mask:
            facts.append("masked")
        if entry.regularisation:
            facts.append("regularisation")
        if entry.alternatives:
            facts.append(f"{len(entry.captions)} captions, drawn at random")
        if entry.repeats > 1:
            facts.append(f"{entry.repeats} repeats")
        return Detail(" · ".join(facts))

    def items_json(self) -> list[dict[str, Any]]:
        return [
            {
                "id": item.id,
                "input": item.input and item.input.name,
                "inputs": [picture.name for picture in item.inputs],
                "target": item.target.name,
                "caption": item.trained_captions(self.trigger)[0] if self.trigger else item.caption,
                "alternatives": item.trained_captions(self.trigger)[1:] if self.trigger else [*item.alternatives],
                "captioned_by": item.captioned_by,
                "regularisation": item.regularisation,
                "mask": item.mask and item.mask.name,
                "crop": [round(at) for at in buckets.in_pixels(item.target.crop, item.target.whole.size)] or None,
                "repeats": item.repeats,
                "size": list(item.target.size),
                "key": item.key,
            }
            for item in self.usable
        ]

    def dump(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for item in self.usable:
            more = ((f"input{number}", picture) for number, picture in enumerate(item.more_inputs, 2))
            for role, picture in (("input", item.input), *more, ("target", item.target), ("mask", item.mask)):
                if picture:
                    picture.load().save(unused_path(folder, f"{item.id}_{role}", ".png"), compress_level=1)
