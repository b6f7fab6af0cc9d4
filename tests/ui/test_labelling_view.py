"""The numbers and words round the box editor, without a browser."""

import re

import pytest

from studio.engine.worker import Job
from studio.ui.access import ROLES
from studio.ui.answer import answer
from studio.ui.links import Links
from studio.ui.page import Site
from studio.ui.views.proposing import standing
from tests.support.labelled import NUT
from tests.support.labelling import Labeller, box
from tests.support.visitor import page_of


@pytest.fixture
def site(studio, tmp_path):
    return Site(studio, {role: Links(tmp_path / role) for role in ROLES}, tmp_path, tmp_path, None, [])


def shown(site, **state):
    return page_of(answer(site, {"state": {"tab": "data", **state}}, "owner"))


@pytest.mark.slow
def test_the_numbers_agree_and_the_split_is_explained(site, studio, tmp_path):
    data = Labeller(studio, tmp_path / "files", 6)
    for key in ("1.png", "2.png", "3.png"):
        data.edit(key, add=[box(*NUT)], finished=True)
    data.edit("4.png", add=[box(*NUT)], add_regions=[[0, 0, 70, 70]])
    studio.datasets.edit(data.dataset, {"op": "exclude", "keys": ["1.png"]})
    page = shown(site, preset="detect-few")
    assert "3 photos with 3 objects; 2 more waiting" in page
    filters = dict(re.findall(r">([\w ]+) · (\d+)</option>", page))
    assert filters == {"All photos": "6", "Waiting": "2", "Partly finished": "1", "Finished": "2", "Excluded": "1"}
    assert "None is held out: detect-few" in page
    assert re.search(r"2 things to check<[^>]*>, and 1 note<", page)
    assert page.count("<article") == 3


@pytest.mark.slow
def test_the_words_fit_the_tab_and_a_tile_has_no_hash(site, studio, tmp_path):
    Labeller(studio, tmp_path / "files", {"tray-7_jpg.rf.0123456789abcdef.png": None})
    page = shown(site)
    assert "<bdi>tray-7</bdi>" in page
    assert "Rename or delete" in page
    assert "On the Data tab" not in page


def test_propose_has_one_figure_that_never_goes_back(site):
    job, figures = Job(lambda progress: None), []
    job.started = True
    for job.phase, job.done, job.total in [
        ("Loading the detector", 0, 0),
        ("Caching features", 5, 10),
        ("Training", 200, 400),
        ("Caching features", 1, 10),
        ("Proposing boxes", 1, 2),
    ]:
        figures.append(standing(job).percent)
    assert (figures, standing(job).words) == ([0, 15, 55, 55, 90], "Step 3 of 3: Proposing boxes")
    site.jobs["job"] = job, None
    page = shown(site, jobs={"propose": "job"})
    assert ("Nothing is training" in page, "90%" in page) == (False, True)
