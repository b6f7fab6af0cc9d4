"""What the studio does with the box editor's edits, without a browser."""

import errno

import pytest

from studio.ui.access import ROLES
from studio.ui.answer import answer
from studio.ui.links import Links
from studio.ui.page import Site
from studio.ui.views.box_edits import reference
from tests.support.small import write_trays
from tests.support.visitor import errors


@pytest.fixture
def dataset(studio, tmp_path):
    return studio.datasets.create("Trays", "detect", studio.datasets.uploads_from(write_trays(tmp_path / "trays", 2)))


@pytest.fixture
def send(studio, dataset, tmp_path):
    site = Site(studio, {role: Links(tmp_path / role) for role in ROLES}, tmp_path, tmp_path, None, [])
    named = reference(dataset)

    def send(*lefts, role="owner", key="trays/tray0.jpg"):
        boxes = [{"op": "boxes", "key": key, "add": [{"label": "pea", "box": [left, 1, 9, 9]}]} for left in lefts]
        edits = [{"id": str(left), "dataset": named, "edit": edit} for left, edit in zip(lefts, boxes, strict=True)]
        return answer(site, {"state": {"tab": "runs"}, "edits": edits}, role)

    return send


def test_a_viewer_saves_nothing_and_gets_no_receipt(send, dataset):
    assert send(1, role="viewer")["edits"] == {"taken": [], "refused": []}
    assert dataset.edits() == []


def test_an_edit_that_comes_again_does_not_take_back_an_undo(send, dataset):
    send(1)
    dataset.undo()

    assert send(1, 2)["edits"]["taken"] == ["1", "2"]
    assert [edit["add"][0]["box"][0] for edit in dataset.edits()] == [2]


def test_a_refused_edit_is_named_and_holds_up_no_other(send, dataset):
    reply = send(9, 2)

    assert reply["edits"] == {"taken": ["2"], "refused": ["9"]}
    assert "was not saved" in errors(reply)


def test_an_edit_never_lands_on_another_dataset_of_the_same_name(send, dataset, studio, tmp_path):
    studio.datasets.library.delete(dataset.name)
    again = studio.datasets.create("Trays", "detect", studio.datasets.uploads_from(tmp_path / "trays"))

    assert send(1)["edits"]["refused"] == ["1"]
    assert again.edits() == []


def test_on_a_full_disk_the_edits_stay_with_the_browser(send, dataset, studio, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(studio.datasets, "edit", full)
        assert (reply := send(1, 2))["edits"] == {"taken": [], "refused": []}
    assert "keep this tab open" in errors(reply)
    assert send(1, 2)["edits"]["taken"] == ["1", "2"]
