"""The boxes that a model proposes, and how the user's answers hide them."""

import numpy as np
import pytest

from studio.data.objects.draw import colour
from studio.data.objects.model import Instance
from tests.support.labelled import NUT
from tests.support.labelling import Labeller, box, boxes

FOUND = [Instance("nut", (x, 10, x + 20, 30), score=np.float32(0.5)) for x in (0, 25, 50, 75)]


@pytest.fixture
def data(studio, tmp_path):
    data = Labeller(studio, tmp_path / "files", 4)
    data.edit("4.png", add=[box(*NUT)], finished=True)
    found = {"1.png": (FOUND, 0.1), "3.png": ([], 0.9), "4.png": (FOUND, 1), "gone.png": (FOUND, 1)}
    data.datasets.set_proposals(data.dataset, "run-1", found)
    return data


def lefts(data):
    return [one.box[0] for one in data.photo("1.png").proposals]


def test_proposals_order_the_waiting_photos_and_are_no_labels(data):
    report = data.report()
    assert [(photo.key, photo.doubt) for photo in report.waiting] == [("3.png", 0.9), ("1.png", 0.1), ("2.png", None)]
    assert (report.proposed_by, report.count, report.account_json()["box"]["came"]) == ("run-1", 1, 1)
    assert (data.photo("4.png").proposals, len(data.dataset.edits())) == ([], 1)
    assert data.photo("1.png").summary == "waiting for labels · 4 proposals"
    shown = report.picture(data.photo("1.png"), 100)
    assert shown.getpixel((25, 10)) == colour(0) != shown.getpixel((35, 10))

    data.datasets.set_proposals(data.dataset, "run-2", {"3.png": (FOUND[:1], 0.0)})
    assert [(photo.key, len(photo.proposals)) for photo in data.afresh().waiting[:2]] == [("1.png", 4), ("3.png", 1)]
    assert data.report().proposed_by == "run-2"


def test_an_answered_proposal_is_not_shown_again(data):
    data.edit("1.png", add=[box("nut", *FOUND[0].box)], reject=[FOUND[1].box], regions=[[55, 0, 80, 80]])
    assert (lefts(data), data.photo("1.png").accepted) == ([75], 1)
    data.datasets.set_proposals(data.dataset, "run-2", {"1.png": ([one.moved(1, 1, 2) for one in FOUND], 0.1)})
    assert lefts(data) == [77]
    data.edit("1.png", restore=[FOUND[1].box])
    assert lefts(data) == [27, 77]


def test_proposals_follow_a_rename_and_its_undoing(data):
    def labels():
        return {one.label for one in data.photo("1.png").proposals}

    data.classes(rename={"nut": "bolt"})
    assert labels() == {"bolt"}
    data.datasets.set_proposals(data.dataset, "begun-before", {"1.png": (FOUND, 0.1)})
    assert labels() == {"bolt"}
    data.dataset.undo()
    assert labels() == {"nut"}
    data.edit("4.png", remove=[box(*NUT)])
    data.classes(remove=["nut"])
    assert (labels(), data.report().named_classes) == (set(), [])


def test_damaged_proposals_cost_no_label(data):
    data.dataset.proposals.write_text('{"format": 1, "pict')
    assert (lefts(data), boxes(data.photo("4.png").instances)) == ([], [NUT])
    data.datasets.set_proposals(data.dataset, "run-2", {"1.png": (FOUND, 0.1)})
    assert lefts(data) == [0, 25, 50, 75]
