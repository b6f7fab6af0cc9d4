import threading

import pytest

from studio.errors import InputError
from studio.service import Studio
from tests.support.running import command, finished, trained, until, weights

pytestmark = pytest.mark.slow


def order_trained(runs):
    return [run.name for run in sorted(runs, key=lambda run: run.metrics.path.stat().st_mtime_ns)]


def test_the_queue_can_be_reordered_and_cancelled_and_a_failure_blocks_nothing(studio, toy):
    arrived, release = toy.hold_at(1)
    toy.on_loss[2] = lambda task, total: 1 / 0
    first, a, b, c, d = (studio.start("toy", name=name) for name in ("first", *"abcd"))
    assert arrived.wait(60)

    studio.move(d, -9)
    studio.move(a, 1)
    studio.stop(c)
    with pytest.raises(InputError, match="not waiting"):
        studio.move(first, 1)
    assert [run.name for run in studio.store.queued()] == ["d", "b", "a"]
    release.set()

    assert [studio.wait(run)["status"] for run in (first, a, b, c, d)] == [
        "failed",
        "finished",
        "finished",
        "stopped",
        "finished",
    ]
    assert order_trained([a, b, d]) == ["d", "b", "a"]


def test_the_queue_survives_a_restart_and_a_second_launch_trains_nothing_twice(studio, toy, home):
    arrived, release = toy.hold_at(3)
    first, a, b = (studio.start("toy", name=name) for name in ("first", "a", "b"))
    assert arrived.wait(60)
    studio.move(b, -1)
    worker = studio.worker
    threading.Thread(
        target=lambda: until(lambda: all(job.stopping() for job in worker._unfinished.copy())) and release.set()
    ).start()
    studio.close()
    assert [run.state().status for run in (first, a, b)] == ["stopped", "queued", "queued"]
    assert [run.name for run in studio.store.queued()] == ["b", "a"]

    with Studio(home) as again, Studio(home) as twice:
        again.continue_queue()
        twice.continue_queue()
        assert [finished(again.wait(run))["step"] for run in (a, b)] == [30, 30]

    assert toy.calls == 3 + 2 * 30


def test_a_sweep_queues_every_value_or_none_and_compares_them(studio, toy):
    assert command("sweep", "toy", "lr", "0.1", "-1")[0] == 2
    assert studio.runs() == []

    status, found = command("sweep", "toy", "lr", "0.001", "0.1")

    assert (status, found["differences"], found["best"]) == (0, {"lr": [0.001, 0.1]}, "sample-lr-0.1")


def test_a_clone_equals_a_fresh_run_with_that_change_even_when_its_original_is_deleted(studio, pairs, quick):
    original = trained(studio, "pairs-starter", pairs, quick)
    for change, said in (({"held_out": 1}, "keeps the run's data"), ({"base": "gone.safetensors"}, "'base'")):
        with pytest.raises(InputError, match=said):
            studio.clone(original, change)

    clone = studio.clone(original, {"rank": "2"})
    studio.delete(original)
    assert not original.folder.exists()

    assert finished(studio.wait(clone))["run"] == "pairs-rank-2"
    assert weights(clone) == weights(trained(studio, "pairs-starter", pairs, quick | {"rank": 2}))


def test_a_renamed_run_keeps_everything_and_replaces_nothing(studio, toy):
    run, other = trained(studio, "toy"), trained(studio, "toy")
    with pytest.raises(InputError, match="already a run"):
        studio.rename(run, other.name)

    assert command("rename", run.name, "../Mitt bästa") == (0, {"run": "Mitt-bästa"})

    assert "Mitt-bästa" in studio.summary("Mitt-bästa")["exports"]["text"]
    arrived, release = toy.hold_at(1)
    studio.resume("Mitt-bästa", {"steps": 40})
    assert arrived.wait(60)
    for change in (lambda: studio.rename("Mitt-bästa", "x"), lambda: studio.delete("Mitt-bästa")):
        with pytest.raises(InputError, match="in use"):
            change()
    release.set()
    assert finished(studio.wait("Mitt-bästa"))["step"] == 40


def test_early_stopping_ends_the_run_and_extending_it_goes_on(studio, toy):
    toy.losses = iter([9, 5, 4, 4.5, 4.2])
    summary = finished(studio.train("toy", None, {"eval_every": 2, "patience": 2}))

    assert (summary["step"], summary["checkpoint"], summary["verdict"]["kind"]) == (8, 4, "overfitting")
    assert summary["notes"][0].startswith("Ended early at step 8")
    assert finished(studio.wait(studio.resume(summary["run"])))["step"] == 30
