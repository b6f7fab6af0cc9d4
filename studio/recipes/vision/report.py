"""Inspects conversations about pictures."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from PIL import Image, ImageOps

from studio.data.chat.model import Row
from studio.data.chat.pictures import PicturedRow, with_pictures
from studio.data.chat.turns import without_pictures
from studio.data.pictures.decode import is_picture
from studio.data.pictures.model import Picture
from studio.data.report import Edit
from studio.data.source import Source
from studio.errors import InputError
from studio.files import digest_of
from studio.models.language.template import Tokens
from studio.models.pretrained import look_up
from studio.progress import Progress
from studio.recipes.chat.report import ChatReport, completed
from studio.recipes.vision.settings import VisionSettings

if TYPE_CHECKING:
    from studio.models.language.sight import Sight

_NO_PICTURE = (200, 200, 200)


def pictures_of(row: Row) -> tuple[Picture, ...]:
    return row.pictures if isinstance(row, PicturedRow) else ()


def side_by_side(pictures: list[Image.Image], longest: int) -> Image.Image:
    """One picture for a row that may have several, or none."""
    if not pictures:
        return Image.new("RGB", (longest, longest // 4), _NO_PICTURE)
    scaled = [one.resize((max(1, one.width * longest // one.height), longest)) for one in pictures]
    strip, left = Image.new("RGB", (sum(one.width for one in scaled), longest)), 0
    for one in scaled:
        strip.paste(one, (left, 0))
        left += one.width
    return ImageOps.contain(strip, (longest, longest))


@dataclass(kw_only=True)
class VisionReport(ChatReport):
    pictured = sees = True
    checked = "missing pictures, " + ChatReport.checked
    groups_by_question = False

    settings: VisionSettings
    opened: tuple[Source, Progress] | None = field(default=None, repr=False)
    """While it is being read."""

    @cached_property
    def sight(self) -> "Sight | None":
        """None if the base cannot be given pictures, which the plan explains."""
        from studio.models.language.sight import Sight

        with suppress(InputError):
            if self.template and (folder := look_up(self.settings.base).folder):
                return Sight(self.settings.base, folder, self.template, self.settings.picture_size)
        return None

    def replay(
        self, edits: Iterable[Edit], files: Iterable[str] = (), batches: Mapping[str, int] | None = None
    ) -> None:
        assert self.opened
        self.entries, missing = with_pictures(self.entries, *self.opened)
        # The account names the pictures that no row has asked for.
        self.findings = [f for f in self.findings if f.kind != "unused" or not any(map(is_picture, f.files))] + missing
        super().replay(edits, files, batches)

    def tokens(self, row: Row) -> Tokens:
        if not self.sight:
            return super().tokens(replace(row, turns=without_pictures(row.turns)))
        return self.sight.expanded(super().tokens(row), [one.size for one in pictures_of(row)])

    def rank(self, entry: Row) -> str:
        """By its picture, which no correction of its words changes."""
        return entry.group if pictures_of(entry) else super().rank(entry)

    def picture(self, entry: Row, longest: int) -> Image.Image:
        return side_by_side([one.load(longest) for one in pictures_of(entry)], longest)


def inspect_vision(source: Source, settings: VisionSettings, progress: Progress) -> VisionReport:
    report = VisionReport(entries=[], settings=settings, opened=(source, progress))
    report.read(source, settings.columns, progress, settings.as_edits())
    report.opened = None
    for row in report.entries:
        if isinstance(row, PicturedRow) and row.corrected and not row.left_out:  # which may have lost a question
            known = {picture.name: picture for picture in row.pictures}
            row.pictures = tuple(known[name] for turn in row.turns for name in turn.get("images", ()))
        if digests := [picture.digest for picture in pictures_of(row)]:
            said = [turn | {"images": len(turn.get("images", ()))} for turn in row.turns]
            # Many rows ask the same question, and it is the picture that must be new to a held-out one.
            row.identity, row.group = digest_of(said, digests), digests[0]
    return completed(report, source, progress)
