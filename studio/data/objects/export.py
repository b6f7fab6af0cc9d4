"""Writes photos and their labels as a ZIP that other trainers, and the studio itself, can read."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import yaml
from PIL import ExifTags, Image

from studio.data.objects.class_lists import is_names
from studio.data.objects.coco import FINISHED_REGIONS, as_coco
from studio.data.objects.labelling import rounded
from studio.data.objects.model import Instance, around
from studio.data.objects.photo import Photo
from studio.data.objects.report import ObjectReport
from studio.data.pictures.decode import decode
from studio.data.pictures.names import fold
from studio.errors import InputError
from studio.files import safe_name, staged
from studio.progress import Progress
from studio.text import plural

FORMATS = {"coco": "COCO", "yolo": "YOLO"}
_SPLITS, _UNFINISHED, _LEFT_OUT = ("train", "valid", "test"), "unfinished", "left-out"
_EXACT = "exact.json"
_READ_EVERYWHERE = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
_ABOUT = {
    "train": "finished, to train on.",
    "valid": "finished, to validate on.",
    "test": "finished, to score at the end.",
    _UNFINISHED: "NOT fully labelled. Do not train on them: their unlabelled objects would be learnt as background.",
    _LEFT_OUT: "excluded by hand or also in another split, and here only so that their boxes are not lost.",
}


def _folders(report: ObjectReport) -> dict[str, list[Photo]]:
    """No other trainer knows of finished regions, so only wholly finished photos go into the splits."""
    folders = {
        folder: [photo for photo in photos if photo.finished]
        for folder, photos in zip(_SPLITS, (report.training, report.held_out, report.test), strict=True)
    }
    folders[_UNFINISHED] = [photo for photo in report.waiting if not (photo.trainable and photo.left_out)]
    placed = {photo.key for photos in folders.values() for photo in photos}
    rest = [photo for photo in report.entries if photo.key not in placed and photo.instances and not photo.copy_of]
    folders[_LEFT_OUT] = [photo for photo in rest if photo.edited or not photo.excluded]
    return {folder: photos for folder, photos in folders.items() if photos}


def _stems(photos: Sequence[Photo]) -> dict[str, str]:
    """Different even where case is ignored, and none whose YOLO file would pass for a class list."""
    stems, taken = {}, {"readme"}  # README.txt would pass for its YOLO file
    for photo in photos:
        stem = first = safe_name(photo.title, "photo", longest=60)
        number = 1
        while fold(stem) in taken or is_names(f"{stem}.txt"):
            number += 1
            stem = f"{first}-{number}"
        stems[photo.key] = stem
        taken.add(fold(stem))
    return stems


def _upright(photo: Photo) -> tuple[str, bytes]:
    """A suffix and the content. Trainers disagree on whether to obey an EXIF tag, so none is left to obey."""
    picture = photo.picture
    try:
        with Image.open(picture.path) as opened:
            suffix = _READ_EVERYWHERE.get(opened.format or "")
            if suffix and opened.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                return suffix, picture.path.read_bytes()
    except OSError as error:
        raise InputError(f"{photo.key} cannot be read any more, so the labels were not written.") from error
    image, content = decode(picture.path, picture.name)[0], io.BytesIO()
    if suffix == ".jpg":
        image.save(content, "JPEG", quality=95, subsampling=0)
        return suffix, content.getvalue()
    image.save(content, "PNG", compress_level=2)
    return ".png", content.getvalue()


def _coco(photos: Mapping[str, Photo], classes: Sequence[str], trained_on: bool = True) -> str:
    """From each photo's name as the file is to give it."""
    pictures = [
        (name, photo.picture.size, [replace(one, box=rounded(one.box)) for one in photo.instances])
        for name, photo in photos.items()
    ]
    content = as_coco(pictures, classes)
    for annotation in content["annotations"]:
        del annotation["score"]  # it would pass for a model's result
    if not trained_on:
        for image, photo in zip(content["images"], photos.values(), strict=True):
            image[FINISHED_REGIONS] = photo.regions
    return json.dumps({"info": {"description": "Written by Diptych"}, "licenses": [], **content})


def _polygon(instance: Instance) -> list[float]:
    """YOLO has one ring for an object and takes the box from it, so the rings are joined and fitted to the box."""
    left, top, right, bottom = instance.box
    first, *others = instance.outline or [()]
    ring = list(first)
    for other in others:  # there and back along one line, which has no area
        ring += [*first[:2], *other, *other[:2]]
    if len(ring) < 6 or not Instance("", extent := around([ring])).area:
        return [left, top, right, top, right, bottom, left, bottom]
    across, down = (right - left) / (extent[2] - extent[0]), (bottom - top) / (extent[3] - extent[1])
    fitted = Instance("", extent, [ring]).moved(across, down, left - extent[0] * across, top - extent[1] * down)
    return list(fitted.outline[0])


def _yolo(photo: Photo, classes: Sequence[str], outlines: bool) -> str:
    """Ultralytics reads a file as all boxes or all polygons, and a dataset likewise."""
    lines = []
    for one in photo.objects:
        left, top, right, bottom = one.box
        values = _polygon(one) if outlines else [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        shares = (min(max(0.0, value / photo.picture.size[i % 2]), 1.0) for i, value in enumerate(values))
        lines.append(" ".join([str(classes.index(one.label)), *(f"{share:.8f}" for share in shares)]) + "\n")
    return "".join(lines)


def _fits_yolo(instance: Instance, outlines: bool) -> bool:
    if instance.crowd or len(instance.outline) != int(outlines):
        return False
    return not outlines or rounded(around(instance.outline)) == rounded(instance.box)


def _yolo_files(
    splits: Mapping[str, Mapping[str, Photo]], classes: Sequence[str], every: Sequence[str]
) -> dict[str, str]:
    photos = {name: photo for named in splits.values() for name, photo in named.items()}
    outlines = any(one.outline for photo in photos.values() for one in photo.objects)
    files = {
        f"{name.replace('/images/', '/labels/', 1).rpartition('.')[0]}.txt": _yolo(photo, classes, outlines)
        for name, photo in photos.items()
    }
    # Ultralytics insists on a validation set. With no `path`, it looks beside this file.
    settings = {"train": "train/images", "val": "valid/images" if "valid" in splits else "train/images"}
    settings |= {"test": "test/images"} if "test" in splits else {}
    names = {"names": dict(enumerate(classes))}
    files["data.yaml"] = yaml.safe_dump(settings | names, allow_unicode=True, sort_keys=False)
    inexact = {n: photo for n, photo in photos.items() if not all(_fits_yolo(t, outlines) for t in photo.instances)}
    return files | ({_EXACT: _coco(inexact, every)} if inexact else {})


def _readme(folders: Mapping[str, Sequence[Photo]], format: str, has_exact: bool) -> str:
    photos = [photo for each in folders.values() for photo in each]
    notes = [f"Photos and their labels in {FORMATS[format]} format, written by Diptych. The photos are upright."]
    notes.append("\n".join(f"{name}/: {plural(len(each), 'photo')}, {_ABOUT[name]}" for name, each in folders.items()))
    if format == "coco":
        notes.append(
            "Each split has its labels in _annotations.coco.json. Regions that count neither way have iscrowd: 1."
        )
        if any(len(one.outline) > 1 for photo in photos for one in photo.instances):
            notes.append("A polygon inside another of the same object is a hole, which most COCO readers fill.")
    else:
        notes.append("data.yaml names the classes and the splits. An empty label file is a photo with no objects.")
        if "valid" not in folders:
            notes.append("No photo is held out, so data.yaml validates on the training photos. That flatters a model.")
    if has_exact:
        notes.append(
            "YOLO has no ignored regions, so its trainers take those for background. It has one polygon for an object: "
            "several are joined, each is stretched to its box, and a plain box among polygons is a rectangle. "
            f"{_EXACT} has the labels of the photos concerned as they really are, in COCO format."
        )
    if apart := [f"{name}/boxes.json" for name in folders if name not in _SPLITS]:
        notes.append(
            f"The boxes of the photos outside the splits are in {' and '.join(apart)}, in COCO format. A photo's "
            f"{FINISHED_REGIONS} lists its fully labelled rectangles as left, top, right and bottom. Diptych reads "
            "these photos back as unfinished. Remove them before you give this ZIP to another tool."
        )
    if accepted := sum(photo.accepted for photo in photos):
        notes.append(f"Boxes that a model proposed, and that were accepted unchanged: {accepted:,}.")
    return "\n\n".join([*notes, "Proposals that nobody has accepted are not included.\n"])


def write_labels(report: ObjectReport, path: Path, format: str, progress: Progress) -> None:
    if format not in FORMATS:
        raise InputError(f"Labels cannot be written as '{format}'. Choose {' or '.join(FORMATS)}.")
    if not (folders := _folders(report)):
        raise InputError("There are no photos to write: all are excluded or cannot be read.")
    photos = [(folder, photo) for folder, each in folders.items() for photo in each]
    stems = _stems([photo for _, photo in photos])
    classes = report.named_classes
    every = list(dict.fromkeys([*classes, *(one.label for _, photo in photos for one in photo.instances)]))
    written: dict[str, dict[str, Photo]] = {folder: {} for folder in folders}
    with staged(path, durable=False) as stage, zipfile.ZipFile(stage, "w") as archive:
        for folder, photo in progress.each("Writing the ZIP", photos):
            suffix, content = _upright(photo)
            inside = f"{folder}/images" if format == "yolo" and folder in _SPLITS else folder
            archive.writestr(name := f"{inside}/{stems[photo.key]}{suffix}", content)
            written[folder][name] = photo
        splits = {folder: each for folder, each in written.items() if folder in _SPLITS}
        files = _yolo_files(splits, classes, every) if format == "yolo" else {}
        for folder, each in written.items():
            beside = {name.removeprefix(f"{folder}/"): photo for name, photo in each.items()}
            if folder not in _SPLITS:
                files[f"{folder}/boxes.json"] = _coco(beside, every, trained_on=False)
            elif format == "coco":
                files[f"{folder}/_annotations.coco.json"] = _coco(beside, every)
        files["README.txt"] = _readme(folders, format, _EXACT in files)
        for name, text in files.items():
            archive.writestr(name, text, zipfile.ZIP_DEFLATED)
