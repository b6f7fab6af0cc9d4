"""Chooses the random views that a detector trains on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from random import Random

import numpy as np

from studio.data.objects.model import Box, Instance
from studio.engine.contract import Draw
from studio.engine.schedule import derive_seed
from studio.recipes.detect.collage import COVERED, Background, Cutout, Paste, rings_of
from studio.recipes.detect.photos import Photo
from studio.recipes.detect.regions import grown, shared_area
from studio.recipes.detect.settings import DetectSettings
from studio.recipes.detect.views import Size, View, augmented, training_canvas, windows

_CUTOUTS_A_CLASS, _PLACES_TRIED = 100, 16
_MOST_PASTED = 0.25  # of a view, so that most of it is still a real scene


def _shared_out(photos: Sequence[Photo], count: int) -> list[Photo]:
    """Each photo once, and then again by its finished area, until there are so many."""
    areas = [sum(width * height for *_, width, height in windows(photo.areas, photo.scaled)) for photo in photos]
    ends = [round(max(0, count - len(photos)) * reached / sum(areas)) for reached in accumulate(areas)]
    return [photo for photo, start, end in zip(photos, [0, *ends], ends, strict=False) for _ in range(1 + end - start)]


class TrainingViews:
    def __init__(self, photos: Sequence[Photo], settings: DetectSettings) -> None:
        self._photos, self._settings = photos, settings
        self.examples = _shared_out(photos, settings.total_views or 0)
        """The photo of each example in an epoch."""
        self._cached: dict[int, list[View]] = {}

    def canvas(self, photo: Photo) -> Size:
        return training_canvas(photo.scaled, self._settings, photo.areas)

    def cached(self, index: int) -> list[View]:
        """All the views that an example has when a frozen backbone's features are cached."""
        if index not in self._cached:
            photo, settings = self.examples[index], self._settings
            turns = [index] if settings.total_views else range(settings.views * len(photo.tiles(settings.tile)))
            self._cached[index] = [self._view(photo, derive_seed(photo.picture.identity, turn), turn) for turn in turns]
        return self._cached[index]

    def drawn(self, draw: Draw) -> tuple[Photo, View]:
        photo = self.examples[draw.index]
        if not self._settings.caches:
            return photo, self._view(photo, draw.seed, draw.seed)
        views = self.cached(draw.index)
        return photo, views[draw.seed % len(views)]

    def _view(self, photo: Photo, seed: int, turn: int) -> View:
        settings, size, random = self._settings, photo.picture.size, Random(derive_seed("collage", seed))
        view = augmented(photo.scaled, settings, seed, turn, photo.areas)
        instances = [one for one in photo.instances if not view.cuts_first or view.shows(one, size)]
        if random.random() < settings.backgrounds:
            view = replace(view, background=_background(instances, size, view.scaled, random))
        if settings.pastes:
            rooms = (view.placed(Instance("", area), (1, 1)).within(*view.canvas) for area in photo.areas)
            room = max(rooms, key=lambda room: room.area)
            view = replace(view, pasted=self._pastes(view.objects(instances, size), room, random))
        return view.without_ignored(instances, size).without(photo.outside, size)

    @cached_property
    def _cutouts(self) -> list[list[Cutout]]:
        """Some objects of each class, at the scale at which the model sees them."""
        objects, wanted, cutouts = defaultdict(list), defaultdict(list), defaultdict(list)
        for photo in self._photos:
            for instance in photo.objects:
                objects[instance.label].append((photo, instance))
        for found in objects.values():
            whole = [pair for pair in found if _is_whole(*pair)] or found
            for photo, instance in Random(0).sample(whole, min(len(whole), _CUTOUTS_A_CLASS)):
                wanted[photo].append(instance)
        for photo, instances in wanted.items():
            size, scaled = photo.picture.size, photo.scaled
            view = View(scaled, scaled).without_ignored(photo.instances, size).without(photo.outside, size)
            image = view.image(photo.picture.load(2 * max(scaled)))
            for instance in instances:
                cutouts[instance.label].append(Cutout.of(image, view.placed(instance, size)))
        return [cutouts[label] for label in sorted(cutouts)]

    def _pastes(self, present: Sequence[Instance], room: Instance, random: Random) -> tuple[Paste, ...]:
        """Every class is chosen as often, however rare it is."""
        settings, boxes, pastes, spare = self._settings, [one.box for one in present], [], _MOST_PASTED * room.area
        for _ in range(settings.pastes if self._cutouts else 0):
            cutout = random.choice(random.choice(self._cutouts))
            scale, stretch = 1 + random.uniform(-1, 1) * settings.scale_jitter, random.uniform(0.9, 1.1)
            across = random.choice((-1, 1)) if settings.flips != "none" else 1
            down = random.choice((-1, 1)) if settings.flips == "both" else 1
            # Without an outline, the box round a turned object is known only for a quarter turn.
            degrees = random.uniform(0, 360) if cutout.instance.outline else random.choice((0, 90))
            paste = Paste(cutout, (across * scale * stretch, down * scale / stretch), degrees if settings.turns else 0)
            if (placed := paste.placed).area <= spare and (middle := _free_place(placed.box, room.box, boxes, random)):
                pastes.append(paste := replace(paste, middle=middle))
                boxes.append(paste.placed.box)
                spare -= placed.area
        return tuple(pastes)


def _is_whole(photo: Photo, instance: Instance) -> bool:
    around = Instance("", grown(instance.box, 2))
    return around.within(*photo.picture.size) == around and not any(shared_area(around.box, o) for o in photo.outside)


def _free_place(box: Box, room: Box, taken: Sequence[Box], random: Random) -> tuple[float, float] | None:
    """Of a few shifts that keep the box in the room, the one at which it overlaps the others least."""
    lowest, highest = (room[0] - box[0], room[1] - box[1]), (room[2] - box[2], room[3] - box[3])
    if lowest[0] > highest[0] or lowest[1] > highest[1]:
        return None
    shifts = np.array([[*map(random.uniform, lowest, highest)] for _ in range(_PLACES_TRIED)])
    tried, others = (np.tile(shifts, 2) + box)[:, None], np.array(taken).reshape(-1, 4)
    shared = (np.minimum(tried[..., 2:], others[:, 2:]) - np.maximum(tried[..., :2], others[:, :2])).clip(0).prod(-1)
    smaller = np.minimum((others[:, 2:] - others[:, :2]).prod(-1), math.prod((box[2] - box[0], box[3] - box[1])))
    x, y = shifts[np.minimum(shared / smaller.clip(1e-6), COVERED).sum(1).argmin()].tolist()
    return x, y


def _background(instances: Sequence[Instance], size: Size, scaled: Size, random: Random) -> Background:
    moved = [one.moved(scaled[0] / size[0], scaled[1] / size[1]) for one in instances if not one.crowd]
    grey = random.uniform(30, 235)
    colour = tuple(min(255, round(grey * random.uniform(0.72, 1.28))) for _ in range(3))
    outlines = tuple(ring for one in moved if one.outline for ring in rings_of(one))
    return Background(colour, outlines, tuple(one.box for one in moved if not one.outline))
