"""The photos as their files have them, before any box is edited. It is read once and serves every edit."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePosixPath

import numpy as np

from studio.data.account import Ledger
from studio.data.edits import kind_of
from studio.data.memo import Memo
from studio.data.objects.checks import OTHER_SHAPE, Checker, ExifTurn
from studio.data.objects.class_lists import ClassListChoice
from studio.data.objects.labelling import Labelling
from studio.data.objects.model import Box, Instance, Labels
from studio.data.objects.photo import Photo
from studio.data.objects.read import FORMATS_READ, Gathered
from studio.data.objects.remarks import summarised
from studio.data.objects.unlabelled import ASSUMED_EMPTY, WAITING, Unlabelled, without_labels
from studio.data.pictures.duplicates import alike
from studio.data.pictures.measure import Measurer
from studio.data.pictures.names import natural
from studio.data.report import Finding
from studio.data.source import Source
from studio.errors import InputError
from studio.progress import Progress

READING_EDITS = (Unlabelled, ExifTurn, ClassListChoice)


@dataclass
class Imported:
    photos: list[Photo]
    findings: list[Finding]
    ledger: Ledger
    declared: dict[str, set[str]]
    formats: list[str]
    left_out: set[str]
    """The pictures that are not among the photos."""
    replayed: list[Labelling] = field(default_factory=list)
    """What the edits of the last few inspections made of it. The next most often has one edit more, or one less."""


def _finished_regions(labels: Sequence[Labels], size: tuple[int, int]) -> list[Box] | None:
    """None if the whole photo is finished. Regions that were drawn at another size are not trusted."""
    if not labels or any(one.regions is None for one in labels):
        return None
    inside = [Instance("", box).within(*size) for box in labels[0].regions or () if labels[0].size == size]
    return [region.box for region in inside if region.area]


def _photos(gathered: Gathered, measurer: Measurer, source: Source, worked_on: Collection[str]) -> list[Photo]:
    checker, ledger = Checker(gathered, source.edits), gathered.ledger
    labelled = gathered.by_picture()
    bare = without_labels(gathered, labelled, source.edits, worked_on)
    labelled |= {name: [] for name in bare}
    pictures, problems = measurer.open({name: gathered.pictures[name] for name in labelled})
    for name, reason in problems.items():
        gathered.findings.append(Finding("unreadable", "error", [name], f"{name} cannot be read: {reason}."))
        gathered.leave_photo(name, "not readable", labelled[name])
    photos = []
    for name in sorted(pictures, key=natural):
        picture, files = pictures[name], [labels.file for labels in labelled[name]]
        regions = [] if bare.get(name) == WAITING else _finished_regions(labelled[name], picture.size)
        if (instances := checker.instances(picture, labelled[name])) is None:
            ledger.unused |= dict.fromkeys(files, OTHER_SHAPE)
            if name not in worked_on:
                gathered.leave_photo(name, OTHER_SHAPE)
                continue
            instances, files, regions = [], [], []
        photo = Photo(
            key=name,
            title=PurePosixPath(name).stem,
            identity="",
            anchors=(f"{name}|{picture.digest}", picture.digest, name),
            sources=(name, *files),
            picture=picture,
            instances=instances,
            part=gathered.part_of(name, labelled[name]),
            finished=regions is None,
            regions=regions or [],
            assumed_empty=bare.get(name) == ASSUMED_EMPTY,
        )
        photo.identify()
        photos.append(photo)
    gathered.findings += checker.findings({photo.key for photo in photos})
    return photos


def _same_objects(one: Photo, other: Photo) -> bool:
    if not one.instances or len(one.instances) != len(other.instances):
        return False
    a, b = (np.sort(np.array([t.box for t in photo.instances]) / (photo.picture.size * 2), 0) for photo in (one, other))
    return bool(np.abs(a - b).max() < 0.02)


def _group(photos: Sequence[Photo], measurer: Measurer) -> None:
    """Copies share a group: equal files, Roboflow's augmented versions of one photo, and look-alikes.

    A fixed camera makes all its photos look alike, so look-alikes must have the same objects too.
    """
    looks = alike([photo.picture for photo in photos], measurer).tolist() if photos else []
    firsts: dict[object, Photo] = {}
    originals: dict[tuple[int, int], list[Photo]] = defaultdict(list)
    for photo, look in zip(photos, looks, strict=True):
        photo.look, marks = look, [photo.picture.identity]
        if ".rf." in photo.title:
            marks.append(photo.title.partition(".rf.")[0])
        similar = originals[look, len(photo.instances)]
        twins = chain((firsts[m] for m in marks if m in firsts), (p for p in similar[-200:] if _same_objects(photo, p)))
        photo.group = twin.group if (twin := next(twins, None)) else photo.key
        if not twin:
            similar.append(photo)
        for mark in marks:
            firsts.setdefault(mark, photo)


def _read(source: Source, progress: Progress, worked_on: Collection[str]) -> Imported:
    gathered = Gathered(source, progress)
    if not (gathered.pictures or gathered.labels or gathered.findings):
        raise InputError(f"There are no photos in {source.name}. Diptych reads photos, with labels in {FORMATS_READ}.")
    with closing(Memo(source.cache, source.read_only)) as memo:
        photos = _photos(gathered, measurer := Measurer(memo, progress), source, worked_on)
        # By the files' boxes and not the edited ones, so that a correction moves no photo across the split.
        _group(sorted(photos, key=lambda photo: photo.waiting), measurer)
    labelled = [photo for photo in photos if photo.trainable] or photos
    has_training = any(photo.part in ("train", "") for photo in labelled)
    for photo in photos:
        if not has_training:  # all there is cannot be kept back
            photo.part = ""
        photo.held_out = photo.part == "val"
    left_out = gathered.pictures.keys() - {photo.key for photo in photos}
    formats = list(gathered.chosen()[1])
    return Imported(photos, summarised(gathered), gathered.ledger, gathered.declared, formats, left_out)


def imported(source: Source, progress: Progress) -> Imported:
    """A photo that has been labelled here stays in the dataset, whatever a later label file would make of it."""
    made = [edit for edit in source.edits if edit.get("op") != "boxes" and kind_of(edit, READING_EDITS)]
    if source.kept.get("imported", [None])[0] != made:
        source.kept["imported"] = made, {}
    readings: dict[frozenset[str], Imported] = source.kept["imported"][1]

    def reading(worked_on: frozenset[str]) -> Imported:
        if worked_on not in readings:
            readings[worked_on] = _read(source, progress, worked_on)
        return readings[worked_on]

    edited = frozenset(edit["key"] for edit in source.edits if edit.get("op") == "boxes")
    return reading(edited & reading(frozenset()).left_out)
