"""A photo, its boxes, and how much of it has been labelled."""

from dataclasses import dataclass, field
from typing import Any

from studio.data.listing import Entry
from studio.data.objects.model import Box, Instance
from studio.data.pictures.model import Picture
from studio.files import digest_of


def touches(box: Box, region: Box) -> bool:
    return box[0] < region[2] and region[0] < box[2] and box[1] < region[3] and region[1] < box[3]


@dataclass(kw_only=True)
class Photo(Entry):
    """Reports share its lists with one another, so they are replaced and never changed."""

    picture: Picture
    instances: list[Instance]
    """The boxes from label files and from edits, whether they are finished or not."""
    part: str = ""
    """The dataset's own word: "train", "val" or "test"."""
    finished: bool = True
    """The whole photo is labelled, so whatever has no box is background."""
    regions: list[Box] = field(default_factory=list)
    """The finished rectangles of an unfinished photo."""
    proposals: list[Instance] = field(default_factory=list)
    """A model's boxes that nobody has accepted or rejected yet. They are never trained on."""
    doubt: float | None = None
    """How unsure that model was of this photo."""
    rejected: list[Box] = field(default_factory=list)
    accepted: int = 0
    """How many of the instances are a model's proposals, accepted as they were."""
    edited: bool = False
    look: int = 0
    """Shared by the photos of one inspection whose pictures look alike."""
    copy_of: str = ""
    """The key of the photo in whose favour this one is left out."""
    assumed_empty: bool = False
    """It is finished only because YOLO writes no file for an empty scene."""

    @property
    def waiting(self) -> bool:
        return not self.finished

    @property
    def trainable(self) -> bool:
        return self.finished or bool(self.regions)

    @property
    def objects(self) -> list[Instance]:
        """Without the regions that count neither way."""
        return [instance for instance in self.instances if not instance.crowd]

    @property
    def finished_instances(self) -> list[Instance]:
        """One that only reaches into a finished region is among them, or that part of it would be background."""
        if self.finished:
            return self.instances
        return [one for one in self.instances if any(touches(one.box, region) for region in self.regions)]

    @property
    def finished_objects(self) -> list[Instance]:
        return [instance for instance in self.finished_instances if not instance.crowd]

    def identify(self, exactly: bool = False) -> None:
        """Files round their boxes in many ways, so whole pixels do for those. An edit may be smaller than a pixel."""
        instances = self.finished_instances
        if exactly:
            boxes: list[Any] = sorted((one.label, *one.box, one.crowd, bool(one.outline)) for one in instances)
        else:
            boxes = sorted((one.label, *map(round, one.box)) for one in instances)
        regions = [] if self.finished else [sorted(self.regions)]
        self.identity = digest_of(self.picture.identity, boxes, *regions)

    def stored(self) -> dict[str, Any]:
        things = [vars(one) for one in self.finished_instances]
        stored = {"identity": self.identity, "picture": self.picture, "things": things}
        return stored if self.finished else stored | {"regions": [list(region) for region in self.regions]}
