"""A model's help with labelling: boxes for the photos that wait, and the labels that a run disagrees with."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studio.data.library import Dataset
from studio.data.objects.labelling import SAME_OBJECT, Labelling, key_of, rounded
from studio.data.objects.model import Box, Instance, overlaps
from studio.data.objects.photo import Photo
from studio.data.objects.report import ObjectReport
from studio.engine.worker import Job
from studio.errors import Cancelled, InputError
from studio.files import using
from studio.home import Workspace
from studio.progress import Progress
from studio.recipes.detect.recipe import FEW_PRESET, Detect
from studio.recipes.registry import get_recipe
from studio.runs.disputes import NEAR, Disputed, read_disputes
from studio.runs.store import RunStore
from studio.service.datasets import Data, Datasets
from studio.service.planning import Plan, planned
from studio.service.starting import create_run
from studio.text import plural

if TYPE_CHECKING:
    from studio.recipes.detect.task import DetectTask

RECIPE = Detect.name


@dataclass(frozen=True)
class Proposed:
    learnt_from: int
    photos: int
    boxes: int
    cancelled: bool = False

    @property
    def sentence(self) -> str:
        stopped = " before it was stopped" if self.cancelled else ""
        return (
            f"From {plural(self.learnt_from, 'labelled photo')}, the model proposed {plural(self.boxes, 'object')} "
            f"in {plural(self.photos, 'photo')}{stopped}. The least sure come first."
        )


@dataclass(frozen=True)
class Dispute:
    key: str
    box: Box
    label: str
    sentence: str
    run: str
    kind: str = ""
    """As in `Disputed`."""
    instead: str = ""
    """The class that the model sees, where that is another than the label's."""


def doubt(found: Sequence[Instance], confidences: Mapping[str, float]) -> float:
    """The share of close calls among a photo's boxes. It is 1 if nothing is found, as on a new kind of background."""
    close_calls = sum(max(0, 1 - 2 * abs(one.score / confidences[one.label] - 1)) for one in found)
    return (close_calls + 1) / (len(found) + 1)


def _labelled(datasets: Datasets, data: Data) -> Dataset:
    if not (dataset := datasets.kept(data)) or dataset.record()["recipe"] != RECIPE:
        raise InputError("Boxes are proposed for a kept dataset of objects to count. Drop the photos on the Data tab.")
    return dataset


def _check(report: object) -> ObjectReport:
    assert isinstance(report, ObjectReport)
    if not report.classes:
        raise InputError("There is nothing to learn from yet. Draw a box round every object in a photo, and finish it.")
    if not report.waiting:
        raise InputError("Every photo is finished, so there is nothing to propose. Add more photos, or train.")
    return report


@contextmanager
def _trained(plan: Plan, workspace: Workspace, progress: Progress) -> Iterator[DetectTask]:
    """In a run folder that is thrown away, as the next few corrections outdate the model."""
    import torch

    from studio.engine import session
    from studio.engine.checkpoints import read_checkpoint
    from studio.engine.loop import Loop
    from studio.engine.reporter import Reporter

    workspace.cache.mkdir(parents=True, exist_ok=True)
    with using(workspace.cache, "models"), tempfile.TemporaryDirectory(None, "proposing-", workspace.cache) as folder:
        run, recipe = create_run(plan, "", RunStore(Workspace(Path(folder))), progress), get_recipe(RECIPE)
        task: Any = recipe.build(context := session.open_context(recipe, run, workspace, progress))
        Loop(task, context, recipe.criterion, Reporter(run, progress.should_stop)).train()
        step = recipe.criterion.recommended(run.metrics.evaluations(), run.checkpoints())
        assert step is not None
        session.load_result(task, read_checkpoint(run, step, trainer=False))
        with torch.no_grad(), context.device.autocast():
            yield task


def _proposals(
    task: DetectTask, photos: Sequence[Photo], progress: Progress
) -> Iterator[tuple[str, tuple[list[Instance], float]]]:
    confidences = task.confidences()
    least = {name: value / 2 for name, value in confidences.items()}
    for photo in progress.each("Proposing boxes", photos):
        with task.progress.following(Progress()):  # one bar for all the photos, and a Cancel keeps whole ones
            [found] = task.search([photo.picture], least, "")
        yield photo.key, ([one for one in found if one.score >= confidences[one.label]], doubt(found, confidences))


def propose_job(
    datasets: Datasets, store: RunStore, data: Data, overrides: Mapping[str, Any], after: Callable[[], None]
) -> Job[Proposed]:
    dataset, recipe = _labelled(datasets, data), get_recipe(RECIPE)
    created = dataset.record()["created"]
    _check(datasets.report(dataset, recipe, recipe.settings(), Progress()))  # now, as the job may have to wait

    def work(progress: Progress) -> Proposed:
        found: dict[str, tuple[list[Instance], float]] = {}
        with planned(FEW_PRESET, dataset, {"preview_count": 0, **overrides}, datasets, store, progress, False) as plan:
            if plan.errors:
                raise InputError(*plan.errors)
            report = _check(plan.report)
            try:
                with _trained(plan, store.workspace, progress) as task:
                    found.update(_proposals(task, report.waiting, progress))
            except Cancelled:
                if not found:
                    raise
        if not dataset.readable() or dataset.record()["created"] != created:
            raise InputError(f"The dataset {dataset.name} was deleted while boxes were being proposed for it.")
        datasets.set_proposals(dataset, FEW_PRESET, found)
        after()
        boxes = sum(len(instances) for instances, _ in found.values())
        return Proposed(report.count, len(found), boxes, len(found) < len(report.waiting))

    return Job(work, "Waiting for the device", f"Proposals for {dataset.name}")


def _stands(disputed: Disputed, photo: Photo) -> bool:
    """A doubt is dismissed as a proposal is rejected: by its rectangle, so that it stays away after the next run."""
    if disputed.kind == "unlabelled":
        if (overlaps([disputed.box], photo.rejected) > SAME_OBJECT).any():
            return False
        return not (overlaps([disputed.box], [one.box for one in photo.instances]) >= NEAR).any()
    if rounded(disputed.box) in photo.rejected:
        return False
    return any(key_of(one) == (disputed.label, rounded(disputed.box)) for one in photo.objects)


def _as_named_now(listed: Sequence[Disputed], labelling: Labelling) -> Iterator[Disputed]:
    """Taking the model's class must not bring back a name that has been changed or removed since the run."""
    for one in listed:
        label, instead = labelling.name_now(one.label), labelling.name_now(one.instead)
        if label != instead and (instead or label) in labelling.classes:
            yield one._replace(label=label, instead=instead)


def _sentence(disputed: Disputed) -> str:
    return {
        "class": f"Labelled {disputed.label}, but the model sees {disputed.instead}.",
        "size": f"Labelled {disputed.label}, but it has the size of {disputed.instead}.",
        "unseen": f"Labelled {disputed.label}, but the model sees none that fits the box.",
        "unlabelled": f"The model sees {disputed.label} here, and there is no label.",
    }[disputed.kind]


def disputes_of(datasets: Datasets, store: RunStore, data: Data) -> list[Dispute]:
    """Of the dataset's newest run that has a list, without the labels that have been changed or upheld since."""
    dataset, recipe = _labelled(datasets, data), get_recipe(RECIPE)
    source, created = datasets.identify(dataset)[1], dataset.record()["created"]
    for run in store.all():
        if not run.readable() or (record := run.record()).source != source or record.created < created:
            continue
        if (listed := read_disputes(run)) is not None:
            report = datasets.report(dataset, recipe, recipe.settings(), Progress())
            assert isinstance(report, ObjectReport)
            assert isinstance(report.editing, Labelling)
            photos = {photo.picture.identity: photo for photo in report.usable}
            return [
                Dispute(photo.key, rounded(one.box), one.label, _sentence(one), run.name, one.kind, one.instead)
                for one in _as_named_now(listed, report.editing)
                if (photo := photos.get(one.picture)) and _stands(one, photo)
            ]
    return []
