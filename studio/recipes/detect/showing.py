"""A detector's previews, and its results as files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studio.data.objects.coco import as_coco
from studio.data.objects.draw import drawn
from studio.data.objects.masks import filled
from studio.data.objects.model import Instance
from studio.data.pictures.model import Picture
from studio.files import unused_path, write_csv, write_json
from studio.recipes.detect.scoring import Judged, Scored, by_class, instances_of
from studio.recipes.detect.settings import USUAL_CONFIDENCE, DetectSettings
from studio.recipes.detect.views import Size
from studio.runs.curves import Plot
from studio.runs.folder import Run
from studio.runs.previews import Shown, write_previews

SHOWN_SIZE, WORST_SHOWN, MOST_CURVES = 768, 4, 12
_AREA_GRID = 64


def _counts_plot(scored: Scored) -> Plot:
    shown = list(scored.photo_counts.items())[:MOST_CURVES]
    dots = [{"name": n, "x": [a for a, _ in each], "y": [b for _, b in each], "mode": "markers"} for n, each in shown]
    ends = [0, max((count for _, each in shown for pair in each for count in pair), default=1)]
    return Plot(
        title="Counted against labelled",
        axes=["Labelled", "Counted"],
        series=[*dots, {"name": "exact", "x": ends, "y": ends, "mode": "lines", "guide": True}],
        about="A dot is one class in one photo. Above the line, the model counts too many.",
    )


def write_detections(
    run: Run,
    folder: Path,
    settings: DetectSettings,
    classes: Sequence[str],
    photos: Sequence[tuple[Picture, Judged]],
    scored: Scored,
) -> None:
    confidence = scored.confidence or settings.confidence or USUAL_CONFIDENCE

    def with_found(picture: Picture, one: Judged) -> tuple[Any, Any]:
        plain = picture.load(SHOWN_SIZE)
        scale = plain.width / one.size[0]
        instances = [instance.moved(scale, scale) for instance in instances_of(one.found, classes, confidence)]
        return plain, drawn(plain, instances, classes, SHOWN_SIZE)

    shown = []
    for picture, one in photos[: settings.preview_count]:
        plain, found = with_found(picture, one)
        scale = plain.width / one.size[0]
        truth = drawn(plain, [instance.moved(scale, scale) for instance in one.truth], classes, SHOWN_SIZE)
        caption = f"{sum(not instance.crowd for instance in one.truth):,} labelled objects"
        shown.append(Shown(picture.name, caption, found, drawn(plain, [], classes, SHOWN_SIZE), truth))
    mistakes = [one.mistakes(classes, confidence) for _, one in photos]
    worst: list[tuple[str, str]] = []
    for index in sorted(range(len(photos)), key=lambda i: -sum(mistakes[i]))[: WORST_SHOWN if shown else 0]:
        with_found(*photos[index])[1].save(folder / (name := f"worst_{len(worst)}.jpg"), quality=88)
        worst.append(
            (name, f"{Path(photos[index][0].name).name[:28]}: {mistakes[index][0]} missed, {mistakes[index][1]} extra")
        )
    recalls = [step / 100 for step in range(101)]
    curves = [{"name": name, "x": recalls, "y": curve} for name, curve in list(scored.curves.items())[:MOST_CURVES]]
    each = by_class(confidence, classes)
    rows = [
        [c, scored.figures.get(f"map50/{c}"), scored.figures.get(f"map/{c}"), *scored.counts[c], each[c]]
        for c in classes
    ]
    write_previews(
        run,
        folder,
        shown,
        True,
        {"confidence": settings.confidence or "each class's own"},
        labels={"input": "Photo", "target": "Truth"},
        plots=[
            {"title": "Precision and recall", "axes": ["Recall", "Precision"], "series": curves},
            _counts_plot(scored),
        ],
        table={
            "title": "Each class",
            "columns": ["Class", "mAP50", "mAP", "Labelled", "Found", "Confidence"],
            "rows": rows,
        },
        gallery={"title": "The worst held-out photos", "pictures": worst},
    )


def _size(instance: Instance) -> tuple[float, float, float]:
    """The box's width and height, and the area inside the outline, or else the box's."""
    left, top, right, bottom = instance.box
    share = filled(instance.outline, instance.box, _AREA_GRID, _AREA_GRID).mean() if instance.outline else 1
    return right - left, bottom - top, float(share) * instance.area


def write_results(
    folder: Path, results: Sequence[tuple[str, Size, list[Instance]]], classes: Sequence[str]
) -> list[Path]:
    counts, objects, coco = (
        unused_path(folder, *name) for name in (("counts", ".csv"), ("objects", ".csv"), ("coco", ".json"))
    )
    tallies = [(name, Counter(instance.label for instance in instances)) for name, _, instances in results]
    write_csv(counts, ["photo", *classes, "total"], ([n, *(c[k] for k in classes), c.total()] for n, c in tallies))
    rows = (
        [name, t.label, round(t.score, 4), *(round(v, 1) for v in (*t.box, *_size(t)))]
        for name, _, instances in results
        for t in instances
    )
    write_csv(
        objects, ["photo", "class", "confidence", "left", "top", "right", "bottom", "width", "height", "area"], rows
    )
    write_json(coco, as_coco(results, classes), durable=False)
    return [counts, objects, coco]
