"""Propose, the confidences and the disputed labels, with a tiny model that really learns the trays."""

import csv
import json
import time

import pytest
import torch

from studio.data.objects.model import overlaps
from studio.data.objects.sample import tray
from studio.engine.checkpoints import read_checkpoint
from studio.engine.session import load_result
from studio.errors import InputError, StudioError
from studio.runs.folder import Run
from studio.service import Studio
from tests.support.labelling import Labeller, box
from tests.support.running import open_task, trained

pytestmark = pytest.mark.slow
TRAYS = {f"{seed}.png": tray(seed, 96, (4, 6)) for seed in range(16)}
FINISHED, FORGOTTEN, STRAY = list(TRAYS)[:12], "0.png", "1.png"


def learning(small):
    tuned = {"lr": 0.01, "width": 32, "adapt": "full", "backbone_lr_scale": 0.3, "warmup_steps": 0}
    return tuned | {"backbone": small("resnet"), "steps": 120, "view_size": 96, "pastes": 0, "backgrounds": 0}


class Trays(Labeller):
    def uploads(self, files):
        (folder := self.folder / "trays").mkdir()
        for name, (image, _) in files.items():
            image.save(folder / name)
        return [(name, folder / name) for name in files]


def labeller(studio, folder, finished=FINISHED):
    user = Trays(studio, folder, TRAYS)
    for name in finished:
        user.edit(name, add=[box("bean", *one.box) for one in TRAYS[name][1]], finished=True)
    return user


def test_proposals_land_on_the_objects_and_leave_neither_a_run_nor_an_edit(studio, small, tmp_path):
    user = labeller(studio, tmp_path)
    edits = user.dataset.edits()
    proposed, waiting = studio.propose(user.dataset.name, learning(small)).result(), user.report().waiting
    assert (proposed.photos, proposed.boxes) == (4, sum(len(photo.proposals) for photo in waiting))
    fits = [
        overlaps([one.box for one in TRAYS[photo.key][1]], [one.box for one in photo.proposals]).max(1, initial=0)
        for photo in waiting
    ]
    hits = sum((each > 0.5).sum() for each in fits)
    assert hits > 0.7 * sum(map(len, fits))
    assert hits > 0.5 * proposed.boxes
    assert [photo.doubt for photo in waiting] == sorted({photo.doubt for photo in waiting}, reverse=True)
    assert (user.report().count, user.dataset.edits(), studio.runs()) == (12, edits, [])
    assert not list(studio.workspace.cache.glob("proposing-*"))


def test_a_class_that_only_holds_a_place_is_never_proposed(studio, small, tmp_path):
    user = labeller(studio, tmp_path, [])
    user.classes(add=["stone"])
    for name in FINISHED:
        user.edit(name, add=[box("bean", *one.box) for one in TRAYS[name][1]], finished=True)
    studio.propose(user.dataset, learning(small)).result()
    assert user.report().classes == ["stone", "bean"]
    assert {one.label for photo in user.report().waiting for one in photo.proposals} == {"bean"}


def test_propose_says_what_it_lacks_and_a_cancel_while_it_trains_proposes_nothing(studio, small, tmp_path):
    user = labeller(studio, tmp_path, [])
    with pytest.raises(InputError, match="nothing to learn from"):
        studio.propose(user.dataset)
    with pytest.raises(InputError, match="kept dataset"):
        studio.propose(tmp_path)
    user.edit("0.png", add=[box("bean", 10, 10, 30, 30)], finished=True)
    job = studio.propose(user.dataset, learning(small) | {"steps": 100_000})
    while job.phase != "Training" and not job.finished.is_set():
        time.sleep(0.05)
    job.cancel()
    with pytest.raises(StudioError, match="Cancelled"):
        job.result()
    assert not any(photo.proposals for photo in user.report().waiting)
    for name in TRAYS:
        user.edit(name, finished=True)
    with pytest.raises(InputError, match="nothing to propose"):
        studio.propose(user.dataset)


@pytest.fixture(scope="module")
def slipped(small, tmp_path_factory):
    """A run on labels in which one bean was forgotten, and one box was drawn on the bare tray."""
    with Studio(tmp_path_factory.mktemp("home")) as studio:
        user = labeller(studio, tmp_path_factory.mktemp("photos"), TRAYS)
        forgotten, beans = box("bean", *TRAYS[FORGOTTEN][1][-1].box), [one.box for one in TRAYS[STRAY][1]]
        places = [(x, y, x + 22, y + 22) for x in range(2, 72, 4) for y in range(2, 72, 4)]
        stray = box("bean", *places[overlaps(places, beans).max(1).argmin()])
        user.edit(FORGOTTEN, remove=[forgotten])
        user.edit(STRAY, add=[stray])
        studio.datasets.edit(user.dataset, {"op": "train", "keys": [FORGOTTEN, STRAY]})
        assert studio.disputed(user.dataset) == []
        run = trained(studio, "detect-few", user.dataset, learning(small) | {"held_out": 3})
        yield studio, user, run, forgotten, stray


def test_the_chosen_confidence_counts_in_a_try_and_in_the_export_and_is_the_same_if_it_was_not_recorded(
    slipped, tmp_path
):
    studio, user, run, *_ = slipped
    chosen = studio.summary(run)["metrics"]["confidence/bean"]

    def scores(options):
        *_, objects, _ = studio.apply(run, [user.folder / "trays"], tmp_path / str(len(options)), options).result()
        return [float(row["confidence"]) for row in csv.DictReader(objects.read_text("utf-8-sig").splitlines())]

    counted, all_found = scores({}), scores({"confidence": 0.021})
    assert counted == [score for score in all_found if score >= chosen] != all_found
    assert json.loads((studio.export(run).result().path / "config.json").read_text())["confidences"] == {"bean": chosen}
    run.metrics.path.rename(aside := tmp_path / "metrics")
    try:
        load_result(task := open_task(studio, Run(run.folder)), read_checkpoint(run, 120, trainer=False))
        with torch.no_grad():
            assert task.confidences() == {"bean": chosen}
    finally:
        aside.rename(run.metrics.path)


def test_the_slips_are_disputed_until_they_are_mended(slipped):
    studio, user, _, forgotten, stray = slipped

    def listed(key, slip):
        boxes = [one.box for one in studio.disputed(user.dataset) if one.key == key]
        return (overlaps([slip["box"]], boxes) > 0.5).any()

    assert len(studio.disputed(user.dataset)) < sum(len(photo.objects) for photo in user.report().training) / 4
    assert (listed(FORGOTTEN, forgotten), listed(STRAY, stray)) == (True, True)
    user.edit(FORGOTTEN, add=[forgotten])
    assert (listed(FORGOTTEN, forgotten), listed(STRAY, stray)) == (False, True)
    user.edit(STRAY, remove=[stray])
    assert not listed(STRAY, stray)
