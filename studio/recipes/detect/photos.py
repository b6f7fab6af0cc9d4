"""A run's photos, and which parts of them are trained and scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studio.data.objects.model import IGNORED, Box, Instance
from studio.data.pictures.model import Picture
from studio.data.snapshot import kept_picture
from studio.models.detection.standalone.counting import scaled_to
from studio.recipes.detect.regions import grown, merged, outside_of, reach_of, shared_area
from studio.recipes.detect.views import WHOLE, Size, View, tiles, windows

_MOST_CUT = 0.3  # of a labelled object, by a region's edge; with more gone, it counts neither way


@dataclass(frozen=True, eq=False)
class Photo:
    picture: Picture
    instances: list[Instance]
    """With ignored regions over whatever is not finished."""
    scaled: Size
    areas: Sequence[Box] = WHOLE
    """Where views are taken, as shares of its size."""
    outside: Sequence[Box] = ()
    """What is not finished, in its own pixels. No model sees it."""

    @property
    def objects(self) -> list[Instance]:
        return [instance for instance in self.instances if not instance.crowd]

    def finished_only_in(self, regions: Sequence[Box], reach: float) -> "Photo":
        width, height = size = self.picture.size
        regions = [inside.box for box in regions if (inside := Instance(IGNORED, box).within(*size)).area]
        if not (outside := outside_of(regions, size)):
            return self
        instances = [
            replace(one, crowd=True)
            if sum(shared_area(one.box, box) for box in outside) > _MOST_CUT * one.area
            else one
            for one in self.instances
        ]
        # Nobody need have labelled an object that the edge cuts, so a strip as wide as an object is ignored too.
        instances += [Instance(IGNORED, grown(box, reach * max(size)), crowd=True).within(*size) for box in outside]
        areas = [(x / width, y / height, right / width, low / height) for x, y, right, low in merged(regions)]
        return Photo(self.picture, instances, self.scaled, areas or WHOLE, outside)

    def tiles(self, tile: int) -> list[tuple[View, Box]]:
        """Plain views that cover its areas, each with the part whose objects it alone reports."""
        pieces: list[tuple[View, Box]] = []
        for x, y, width, height in windows(self.areas, self.scaled):
            for piece, (left, top, right, bottom) in tiles((width, height), tile):
                view = View(self.scaled, piece.canvas, (piece.corner[0] - x, piece.corner[1] - y))
                own = left + x, top + y, right + x, bottom + y
                pieces.append((view.without(self.outside, self.picture.size), own))
        return pieces


def read_photos(data: Mapping[str, Any], folder: Path, resolution: int) -> list[list[Photo]]:
    """Those for training, those held out and those of the test set."""

    def whole(stored: Mapping[str, Any]) -> Photo:
        picture = kept_picture(stored["picture"], folder)
        instances = [Instance(**instance | {"box": tuple(instance["box"])}) for instance in stored["things"]]
        return Photo(picture, instances, scaled_to(picture.size, resolution))

    parts = [[(whole(one), one.get("regions")) for one in data[part]] for part in ("training", "held_out", "test")]
    reach = reach_of((photo.instances, photo.picture.size) for photo, _ in parts[0])
    return [[photo.finished_only_in(regions, reach) if regions else photo for photo, regions in part] for part in parts]
