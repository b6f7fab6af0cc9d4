"""COCO's JSON, read and written."""

from collections.abc import Mapping, Sequence
from typing import Any

from studio.data import limits
from studio.data.listing import named_split
from studio.data.objects.masks import traced_run_lengths
from studio.data.objects.model import (
    BOX,
    FAULTS,
    Instance,
    Labels,
    Reading,
    around,
    class_name,
    is_set,
    numbers,
    stated_size,
)

FINISHED_REGIONS = "diptych_finished_regions"
"""Marks a picture that is not fully labelled, and lists the parts of it that are."""
_READ = {"id", "image_id", "category_id", "bbox", "bbox_mode", "area", "segmentation", "iscrowd", "ignore", "rotation"}
_ABOUT_A_PICTURE = {
    *("id", "file_name", "path", "width", "height", "license", "date_captured"),
    *("coco_url", "flickr_url", "url", "extra", FINISHED_REGIONS),
}


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("images"), list) and "categories" in content


def _instance(reading: Reading, file: str, annotation: dict[str, Any], names: Mapping[str, str]) -> Instance:
    label, shape = names[str(annotation["category_id"])], annotation.get("segmentation") or []
    if isinstance(shape, dict):
        rings = traced_run_lengths(shape, limits.MAX_PIXELS)
    else:
        listed = shape if not shape or isinstance(shape[0], list) else [shape]
        rings = [numbers(ring[: len(ring) // 2 * 2]) for ring in listed if len(ring) >= 6]
    left, top, width, height = numbers(annotation.get("bbox") or [0] * 4)
    if annotation.get("bbox_mode") == 0:  # Detectron2's mark for two corners
        width, height = width - left, height - top
    fields = dict(annotation)
    if isinstance(fields.get("attributes"), dict):  # where CVAT keeps the rotation
        fields = fields.pop("attributes") | fields
    if rings and (is_set(fields.get("rotation")) or not (width and height)):
        box = around(rings)
    else:
        box = reading.upright(file, (left, top, left + width, top + height), fields.get("rotation"))
    reading.pass_over_fields(file, fields.items(), _READ)
    return Instance(label, box, rings, is_set(fields.get("iscrowd")) or is_set(fields.get("ignore")))


def read_coco(reading: Reading, file: str, content: dict[str, Any]) -> None:
    names = {str(category["id"]): class_name(category["name"]) for category in content["categories"]}
    if any(names[str(category["id"])] != class_name(category["name"]) for category in content["categories"]):
        reading.refuse(file, "two classes have the same id, so their boxes cannot be told apart")
        return
    reading.declared[file] = set(names.values())
    by_id: dict[str, Labels] = {}
    for image in content["images"]:
        written = str(image.get("file_name") or image.get("path") or image.get("coco_url"))
        size = stated_size(image.get("width"), image.get("height"))
        labels = Labels(file, written, reading.named(written, file), size, part=named_split(file))
        if FINISHED_REGIONS in image:
            labels.regions = [(a, b, c, d) for a, b, c, d in map(numbers, image[FINISHED_REGIONS])]
        if by_id.setdefault(str(image["id"]), labels).written != written:
            reading.refuse(file, f"two pictures have the id {image['id']}, so their boxes cannot be told apart")
            return
        reading.pass_over_fields(file, image.items(), _ABOUT_A_PICTURE)
    annotations = list(content.get("annotations") or [])
    reading.ledger.came[BOX] += len(annotations)
    for number, annotation in enumerate(annotations, 1):
        try:
            by_id[str(annotation["image_id"])].instances.append(_instance(reading, file, annotation, names))
        except FAULTS as error:
            problem = "has no usable box, or names a picture or class that is not listed"
            reading.refuse_shape(file, f"annotation {number}", error, problem)
    reading.labels += by_id.values()


def as_coco(
    pictures: Sequence[tuple[str, tuple[int, int], Sequence[Instance]]], classes: Sequence[str]
) -> dict[str, Any]:
    """From each picture's name, size and objects."""
    found = [(index, instance) for index, (_, _, instances) in enumerate(pictures, 1) for instance in instances]
    return {
        "images": [{"id": i, "file_name": n, "width": w, "height": h} for i, (n, (w, h), _) in enumerate(pictures, 1)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
        "annotations": [
            {
                "id": number,
                "image_id": index,
                "category_id": classes.index(instance.label) + 1,
                "bbox": [
                    round(v, 2)
                    for v in (*instance.box[:2], instance.box[2] - instance.box[0], instance.box[3] - instance.box[1])
                ],
                "area": round(instance.area, 2),
                "segmentation": [[round(value, 2) for value in ring] for ring in instance.outline],
                "iscrowd": int(instance.crowd),
                "score": round(instance.score, 4),
            }
            for number, (index, instance) in enumerate(found, 1)
        ],
    }
