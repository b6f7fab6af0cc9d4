"""What a resume, an extension and a full disk do to a run."""

import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.engine import devices
from studio.engine.schedule import Order
from studio.errors import InputError, StudioError
from studio.runs import folder
from studio.runs.folder import Run
from studio.settings import RunSettings
from tests.support.running import finished, trained, weights
from tests.support.toy import EXAMPLES


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    monkeypatch.setattr(devices, "release_memory", lambda: None)


def stopped(studio, toy, calls, settings, run=None):
    toy.stop_after(calls)
    run = studio.resume(run, settings) if run else studio.start("toy", None, settings)
    assert studio.wait(run)["status"] == "stopped"
    return run


@given(
    st.lists(st.integers(0, 2), min_size=1, max_size=20),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 9)), max_size=3),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_every_epoch_has_every_example_once_however_the_steps_change(keys, stretches, grad_accum, processes):
    earlier, step = [], 0
    for length, size in stretches:
        earlier.append((step := step + length, size))
    settings = RunSettings(epochs=12, batch_size=2, grad_accum=grad_accum, processes=processes)
    order = Order(keys, settings, earlier=earlier)
    seen = [index for step in range(order.steps) for index in order.window(step)]
    epochs = [sorted(seen[start : start + len(keys)]) for start in range(0, len(seen), len(keys))]
    assert epochs == [[*range(len(keys))]] * 12
    assert order.epochs_after(order.steps) == 12


@pytest.mark.parametrize("change", [{"batch_size": 8}, {"batch_size": 2}, {"grad_accum": 2}])
def test_a_resume_with_other_batches_gives_the_epochs_asked_for(studio, toy, change):
    run = stopped(studio, toy, 15, {"epochs": 10, "schedule": "linear"})
    promised = studio.resume(run, change).state().steps
    assert finished(studio.wait(run))["step"] == promised
    assert sorted(toy.seen) == sorted([*range(EXAMPLES)] * 10)
    assert run.metrics.rows("train")[15]["lr"] == pytest.approx(0.05 / 2)
    assert not studio.clone(run).record().earlier_windows


def test_a_resume_stays_exact_after_the_batches_have_changed_twice(studio, toy):
    runs = []
    for breaks in (False, True):
        run = stopped(studio, toy, 4, {"epochs": 4, "dropout": 0.3, "schedule": "cosine"})
        stopped(studio, toy, 1, {"batch_size": 3}, run)
        if breaks:
            stopped(studio, toy, 1, {"batch_size": 1}, run)
        finished(studio.wait(studio.resume(run, {"batch_size": 1})))
        runs.append(run)
    assert weights(runs[0]) == weights(runs[1])
    assert sorted(toy.seen) == sorted([*range(EXAMPLES)] * 8)


def test_an_extension_can_be_given_up_until_it_finishes(studio, toy):
    toy.losses = iter([9, 1, 5, 5, 0.5, 0.4, 0.3, 0.2])
    run = trained(studio, "toy", None, {"steps": 15, "eval_every": 5, "keep_checkpoints": 1})

    def standing():
        now = studio.run(run.name)
        state = now.state().model_dump(exclude={"queued_at"})
        rows = now.metrics.rows("train"), now.metrics.evaluations()
        return studio.summary(now), now.record(), state, rows, now.checkpoints(), now.preview_folders(), weights(now)

    before = standing()
    stopped(studio, toy, 12, {"steps": 4000, "lr": 0.01}, run)
    stopped(studio, toy, 12, {"steps": 5000, "batch_size": 2}, run)
    assert run.state().finish.step == 15
    studio.back_to_finish(run)
    assert standing() == before
    with pytest.raises(InputError, match="no unfinished extension"):
        studio.back_to_finish(run)

    finished(studio.wait(studio.resume(run, {"steps": 30})))
    assert (run.state().finish, [*run.checkpoints()]) == (None, [30])


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing_ends_every_run_with_the_cause(studio, toy, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code), "state.json")

    arrived, release = toy.hold_at(3)
    runs = studio.sweep("toy", "lr", [0.1, 0.2])
    assert arrived.wait(60)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_json", refuse)
        release.set()
        for run in runs:
            if code == errno.ENOSPC:
                assert studio.wait(run)["status"] == "failed"
                assert "The disk is full" in Run(run.folder).state().error
            else:
                with pytest.raises(StudioError, match=os.strerror(code)):
                    studio.wait(run)
    for run in runs:
        assert finished(studio.wait(studio.resume(run)))["error"] == ""


def test_a_stopped_run_names_its_scored_step_and_a_resume_keeps_its_place_and_no_old_progress(studio, toy):
    older = stopped(studio, toy, 12, {"eval_every": 10})
    summary = studio.summary(older)
    assert (summary["checkpoint"], summary["scored_step"]) == (12, 10)
    older.update(phase_done=12, phase_total=30)  # as a killed process leaves it
    arrived, release = toy.hold_at(1)
    newer = studio.start("toy")
    assert arrived.wait(60)
    state, names = studio.resume(older).state(), studio.store.names()
    release.set()
    assert (state.status, state.phase_done, state.phase_total) == ("queued", 0, 0)
    assert names == [newer.name, older.name]
