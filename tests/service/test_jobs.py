"""Exports and tries that wait: their list, their pins, and the model that they keep loaded."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from studio.engine import checkpoints, devices, provenance, session
from studio.engine.contract import ExportFormat
from studio.engine.trial import Trial
from studio.engine.worker import Job
from studio.errors import InputError, StudioError
from studio.runs import pins
from studio.runs.exports import list_exports
from studio.service import Studio, results
from studio.service.run_jobs import submit_for
from tests.support.running import ROOT, finished, trained, weights

OFTEN = {"save_every": 5, "keep_checkpoints": 1}


@pytest.fixture(autouse=True)
def releases(monkeypatch):
    """A real collection after each job would be most of these tests' time."""
    monkeypatch.setattr(devices, "release_memory", lambda: calls.append(1))
    calls = []
    return calls


@pytest.fixture
def run(studio, toy):
    return trained(studio, "toy", None, {"steps": 10, "save_every": 5})


@contextmanager
def busy(studio, run=None):
    """Holds the worker in a job."""
    arrived, release = threading.Event(), threading.Event()

    def work(*given):
        arrived.set()
        while not release.wait(0.005):
            given[-1].check()

    job = submit_for(studio.worker, run, [10], "Busy", work) if run else studio.worker.submit(Job(work))
    assert arrived.wait(60)
    try:
        yield job
    finally:
        release.set()


@pytest.mark.parametrize("room", [False, True])
def test_an_export_of_a_run_in_training_is_made_and_leaves_the_training_exact(studio, toy, monkeypatch, room):
    monkeypatch.setattr(devices, "room_for_another_model", lambda: room)
    settings = OFTEN | {"dropout": 0.3}
    unbroken = trained(studio, "toy", None, settings)
    (arrived, release), (later, go_on) = toy.hold_at(7), toy.hold_at(22)
    run = studio.start("toy", None, settings)
    assert arrived.wait(60)
    job, wanted = studio.export(run, step=5), checkpoints.read_checkpoint(run, 5).weights["1.weight"]
    release.set()
    assert later.wait(60)
    seen = job.finished.is_set(), [*run.checkpoints()]
    go_on.set()
    assert seen == ((True, [20]) if room else (False, [5, 20]))
    assert job.result().path.read_text() == str(wanted.tolist())
    finished(studio.wait(run))
    assert weights(run) == weights(unbroken)


def test_another_process_s_pin_holds_until_that_process_dies(run):
    code = "from studio.runs.pins import *; import sys; p = Pin(Run(Path(sys.argv[1])), [5]); print(); input()"
    command = [sys.executable, "-uc", code, run.folder]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        checkpoints.prune(run, 1, None)
        assert [*run.checkpoints()] == [5, 10]
        other.kill()
    checkpoints.prune(run, 1, None)
    assert [*run.checkpoints()] == [10]
    assert not [*run.folder.glob("pin-*")]


def test_a_waiting_job_follows_a_rename_even_if_another_run_takes_the_old_name(studio, run):
    other = trained(studio, "toy", None, {"steps": 5})
    with busy(studio):
        job = studio.export(run, step=5)
        renamed = studio.rename(run, "New name")
        studio.rename(other, run.name)
        assert job.run == renamed.name
    assert job.result().folder.parent == renamed.exports


def test_a_run_is_not_renamed_under_a_job_and_deleting_it_cancels_its_jobs(studio, run, home):
    with busy(studio, run) as started:
        waiting = studio.export(run)
        with pytest.raises(InputError, match="under way"):
            studio.rename(run, "other")
        with pytest.raises(InputError, match="under way"):
            Studio(home).delete(run.name)
        studio.delete(run)
        for job in (started, waiting):
            with pytest.raises(StudioError, match=f"the run {run.name} was deleted"):
                job.result()
    assert not run.folder.exists()


def test_a_job_whose_run_another_studio_deleted_says_so(studio, run, home):
    with busy(studio):
        job = studio.export(run)
        Studio(home).delete(run.name)
    with pytest.raises(StudioError, match="was deleted"):
        job.result()
    assert job.cancelled
    assert not run.folder.exists()


def test_jobs_are_listed_in_order_and_a_waiting_one_cancels_at_once(studio, run):
    with busy(studio, run):
        export, measurement = studio.export(run, step=5), studio.measure("toy")
        assert [(job.title, job.run, job.started) for job in studio.jobs()] == [
            ("Busy", run.name, True),
            ("Text of step 5", run.name, False),
            ("Measurement of toy", "", False),
        ]
        studio.cancel_job(export.id)
        measurement.cancel()
        assert export.cancelled
        assert export.finished.is_set()
        assert [job.title for job in studio.jobs()] == ["Busy"]
        assert pins.pinned_steps(run) == {10}
    studio.export(run).result()
    assert [export.step for export in list_exports(run)] == [10]


def test_a_guest_of_the_run_in_training_is_listed_before_those_that_wait_for_it(studio, toy, run):
    arrived, release = toy.hold_at(7)
    training = studio.start("toy", None, OFTEN)
    assert arrived.wait(60)
    export = studio.export(run)
    guest = submit_for(studio.worker, training, [5], "A try", lambda *_: None, guest=True)
    listed = studio.jobs()
    release.set()
    assert listed == [guest, export]


def test_a_format_is_recorded_in_the_precision_that_it_has(studio, toy, monkeypatch):
    monkeypatch.setattr(toy, "formats", lambda _: [ExportFormat("text", "Text", "", True, precisions=("fp32",))])
    run = trained(studio, "toy", None, {"steps": 2})
    assert studio.export(run, precision="fp16").result().precision == "fp32"
    assert [(one.precision, one.folder.name) for one in list_exports(run)] == [("fp32", "text-000002-fp32")]


def test_exports_are_named_by_run_and_step_outlive_their_checkpoints_and_can_be_deleted(studio, run):
    studio.export(run, step=5).result()
    checkpoints.prune(run, 1, None)
    run = studio.rename(run, "Villa")
    last, early = list_exports(run)
    assert [results.download_name(run, one) for one in (last, early)] == [f"Villa-text-step{n}.txt" for n in (10, 5)]
    assert results.bundle_name(run, early) == "Villa-text-step5.zip"
    with pytest.raises(InputError, match="no export"):
        studio.delete_export(run, "../checkpoints")
    studio.delete_export(run, early.folder.name)
    assert [*run.exports.iterdir()] == [last.folder]


def test_a_repeated_try_loads_nothing_again(studio, toy, run, monkeypatch, tmp_path, releases):
    monkeypatch.setattr(type(toy), "trial", Trial(outputs=("text",)))
    calls = []
    for owner, name in ((session, "read_checkpoint"), (provenance, "check"), (toy, "build")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k))

    def tried(step):
        text = studio.apply(run, ["a"], tmp_path / "out", step=step).result()[0].read_text()
        return text, next(iter(studio.worker.shelf.values())).task.loaded_step

    first = tried(10)
    calls.clear()
    releases.clear()
    studio.device()
    with pytest.raises(StudioError, match="Cancelled"):
        (job := Job(lambda _: None)).cancel() or studio.worker.submit(job).result()
    assert tried(10) == first
    assert (calls, releases, first[1]) == ([], [], 10)
    assert tried(5) == (str(checkpoints.read_checkpoint(run, 5).weights["1.weight"].tolist()), 5)
    assert calls == ["read_checkpoint"]


@pytest.mark.slow
def test_a_picture_model_s_export_between_two_steps_leaves_the_training_exact(studio, pairs, quick, monkeypatch):
    from studio.engine.loop import Loop

    settings, jobs, step = quick | {"steps": 4, "save_every": 1, "dropout": 0.2, "lr": 0.03}, [], Loop.train_step
    unbroken = trained(studio, "pairs-starter", pairs, settings)

    def train_step(loop):
        if loop.step == 2:
            jobs.append(studio.export(loop.run, "lora", step=2))
        assert loop.step < 3 or jobs[0].finished.is_set()
        step(loop)

    monkeypatch.setattr(Loop, "train_step", train_step)
    monkeypatch.setattr(devices, "room_for_another_model", lambda: True)
    assert weights(trained(studio, "pairs-starter", pairs, settings)) == weights(unbroken)
    assert jobs[0].result().step == 2
