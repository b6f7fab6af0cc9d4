"""Previews of a run that holds no photo out. They show training photos, and so come without any figure."""

from collections.abc import Sequence
from pathlib import Path

from studio.data.objects.draw import drawn
from studio.data.objects.model import Instance
from studio.recipes.detect.photos import Photo
from studio.recipes.detect.showing import SHOWN_SIZE
from studio.runs.folder import Run
from studio.runs.previews import Shown, write_previews


def write_trained_on(
    run: Run, folder: Path, classes: Sequence[str], photos: Sequence[tuple[Photo, Sequence[Instance]]]
) -> None:
    shown = []
    for photo, found in photos:
        plain = photo.picture.load(SHOWN_SIZE)
        scale = plain.width / photo.picture.size[0]
        pictures = (
            drawn(plain, [instance.moved(scale, scale) for instance in instances], classes, SHOWN_SIZE)
            for instances in (found, [], photo.instances)
        )
        output, input, truth = pictures
        shown.append(Shown(photo.picture.name, f"{len(photo.objects):,} labelled objects", output, input, truth))
    write_previews(run, folder, shown, False, {}, labels={"input": "Photo", "target": "Truth"})
