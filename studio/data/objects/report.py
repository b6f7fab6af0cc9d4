"""The report on photos of objects: those that can be trained on, and those that wait for labels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from studio.data.edits import Mark
from studio.data.listing import Detail, Listing
from studio.data.objects.draw import dimmed, drawn, with_proposals
from studio.data.objects.edits import Boxes, Classes
from studio.data.objects.imported import READING_EDITS
from studio.data.objects.model import BOX
from studio.data.objects.photo import Photo
from studio.data.objects.read import PHOTO
from studio.files import safe_name, unused_path
from studio.text import plural

WAITING = "waiting for labels"
HOW_TO_LABEL = "On the Data tab, draw a box round each object in a photo, or in a region of it, and mark that finished."
_PARTS = {"train": "training", "val": "validation", "test": "test"}


def _boxes_json(photo: Photo, finished_only: bool) -> dict[str, Any]:
    instances = photo.finished_instances if finished_only else photo.instances
    return {
        "boxes": [{"label": t.label, "box": [round(v, 2) for v in t.box]} for t in instances if not t.crowd],
        "ignored": [[round(v, 2) for v in t.box] for t in instances if t.crowd],
    } | ({} if photo.finished else {"regions": [list(region) for region in photo.regions]})


@dataclass(kw_only=True)
class ObjectReport(Listing[Photo]):
    noun = "photo"
    checked = "missing pictures, empty and stray boxes, sizes that disagree, rare classes and duplicates"
    pictured = True
    edit_kinds = (Boxes, Classes, Mark, *READING_EDITS)

    classes: list[str] = field(default_factory=list)
    """Those that a run is given. One without a finished object is among them only to keep later ones in place."""
    test: list[Photo] = field(default_factory=list)
    smallest: float = 1.0
    """The usual size of the smallest class's objects, as a share of their picture's longest side."""
    named_classes: list[str] = field(default_factory=list)
    """All of them, with or without boxes. Each keeps its place when others are added or it is renamed."""
    waiting: list[Photo] = field(default_factory=list)
    """The unfinished photos that are neither excluded nor copies, those that a model was least sure of first."""
    proposed_by: str = ""
    """The model that made the latest proposals."""
    ranks: dict[str, tuple[int, int, str]] = field(default_factory=dict)

    @property
    def usable(self) -> list[Photo]:
        return [photo for photo in self.entries if photo.trainable and not (photo.excluded or photo.copy_of)]

    @property
    def coloured_classes(self) -> list[str]:
        """All of them, in the order of their colours. A run has only `classes`, and must colour those alike."""
        return list(dict.fromkeys([*self.classes, *self.named_classes]))

    def parts(self) -> dict[str, list[Photo]]:
        return super().parts() | {"test": self.test}

    def units(self, entry: Photo) -> dict[str, int]:
        return {PHOTO: 1, BOX: len(entry.finished_objects)}

    def rank(self, entry: Photo) -> Any:
        return self.ranks.get(entry.key, (1, 0, entry.identity))

    def refusals(self, wanted: int | None) -> list[str]:
        if self.waiting and not self.count and not self.discrepancies():
            return [f"No photo is finished yet, so there is nothing to train on. {HOW_TO_LABEL}"]
        return super().refusals(wanted)

    def detail(self, entry: Photo) -> Detail:
        size = "×".join(map(str, entry.picture.size))  # noqa: RUF001
        facts = [entry.key, size, plural(len(entry.objects), "object"), entry.summary]
        if entry.accepted:
            facts.append(f"{entry.accepted:,} accepted from a model")
        if entry.part:
            facts.append(f"the dataset's {_PARTS[entry.part]} set")
        return Detail(" · ".join(filter(None, facts)))

    def picture(self, entry: Photo, longest: int) -> Image.Image:
        image = entry.picture.load(longest)
        scale = image.width / entry.picture.size[0]
        classes = [*self.coloured_classes, *sorted({one.label for one in (*entry.instances, *entry.proposals)})]
        if entry.regions:
            image = dimmed(image, entry.regions, scale)
        if entry.proposals:
            scale = longest / max(entry.picture.size)
            image = with_proposals(drawn(image, [], classes, longest), entry.proposals, classes, scale)
        return drawn(image, [instance.moved(scale, scale) for instance in entry.instances], classes, longest)

    def items_json(self) -> list[dict[str, Any]]:
        return [
            {
                "id": photo.title,
                "input": photo.key,
                "target": None,
                "caption": "",
                "objects": len(photo.finished_objects),
                "split": photo.part,
            }
            | _boxes_json(photo, finished_only=True)
            for photo in self.usable
        ]

    def as_json(self) -> dict[str, Any]:
        waiting = [
            {"id": photo.title, "input": photo.key, "proposals": len(photo.proposals), "doubt": photo.doubt}
            | _boxes_json(photo, finished_only=False)
            for photo in self.waiting
        ]
        return super().as_json() | {"waiting": len(waiting), "waiting_items": waiting}

    def dump(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for photo in self.usable:
            images = {"input": photo.picture.load(), "target": self.picture(photo, max(photo.picture.size))}
            for role, image in images.items():
                image.save(
                    unused_path(folder, f"{safe_name(photo.title, longest=120)}_{role}", ".png"), compress_level=1
                )
