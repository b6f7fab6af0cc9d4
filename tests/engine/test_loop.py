import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from studio.engine.schedule import Order
from studio.errors import InputError
from studio.settings import RunSettings
from tests.support import running
from tests.support.running import finished, result, weights
from tests.support.toy import EXAMPLES, nan_loss

EVERYTHING_ON = {"dropout": 0.2, "ema": 0.9, "warmup_steps": 5, "eval_every": 7, "save_every": 4}


def trained(studio, **settings):
    return running.trained(studio, "toy", None, settings)


def column(run, name):
    return [row[name] for row in run.metrics.rows("train")]


def test_a_run_beats_its_baseline_on_held_out_examples(studio, toy):
    summary = finished(studio.train("toy", None, {"steps": 80}))
    assert summary["metrics"]["val_loss"] < summary["baseline"]["val_loss"] / 20
    assert list(summary["exports"]) == ["text"]


def test_stop_at_10_resume_to_25_and_to_30_equals_an_unbroken_run(studio, toy):
    unbroken = trained(studio, **EVERYTHING_ON)
    toy.stop_after(10)
    broken = studio.train("toy", None, EVERYTHING_ON | {"steps": 25})
    assert (broken["status"], broken["step"]) == ("stopped", 10)

    assert finished(studio.wait(studio.resume(broken["run"])))["step"] == 25
    finished(studio.wait(run := studio.resume(broken["run"], {"steps": 30})))

    assert weights(run) == weights(unbroken)
    assert run.metrics.rows("train") == unbroken.metrics.rows("train")


def test_five_epochs_raised_to_ten_are_exactly_five_more(studio, toy):
    run = trained(studio, epochs=5)
    assert sorted(toy.seen) == sorted([*range(EXAMPLES)] * 5)

    assert finished(studio.wait(studio.resume(run, {"epochs": 10})))["step"] == 30

    epochs = [tuple(toy.seen[start : start + EXAMPLES]) for start in range(0, len(toy.seen), EXAMPLES)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(EXAMPLES))] * 10
    assert len(set(epochs)) == 10


def test_accumulation_equals_a_larger_batch_even_in_a_short_last_window(studio, toy):
    whole, parted = trained(studio, batch_size=6), trained(studio, batch_size=3, grad_accum=2)
    torch.testing.assert_close(result(parted), result(whole))
    assert column(parted, "loss") == pytest.approx(column(whole, "loss"), rel=1e-4)


def test_the_seed_decides_the_result(studio, toy):
    assert weights(trained(studio)) == weights(trained(studio, seed=42)) != weights(trained(studio, seed=1))


def test_a_step_is_plain_adamw_with_clipping(studio, toy):
    run = trained(studio, steps=5, batch_size=EXAMPLES, max_grad_norm=0.5)
    torch.manual_seed(0)
    points, line = torch.randn(2 * EXAMPLES, 3)[:EXAMPLES], torch.nn.Linear(3, 1)
    adamw = torch.optim.AdamW(line.parameters(), 0.05, (0.9, 0.999), 1e-8, 0.01)
    for _ in range(5):
        adamw.zero_grad()
        ((line(points)[:, 0] - points.sum(dim=1)) ** 2).mean().backward()
        assert torch.nn.utils.clip_grad_norm_(line.parameters(), 0.5) > 0.5
        adamw.step()
    torch.testing.assert_close(result(run)["1.weight"], line.weight.data)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_the_rate_warms_up_and_then_follows_its_schedule(schedule, shares, studio, toy):
    run = trained(studio, steps=6, warmup_steps=2, schedule=schedule)
    assert column(run, "lr") == pytest.approx([0.05 * share for share in (0.5, 1, *shares)], rel=1e-3)


def test_a_batch_never_mixes_shapes_and_an_epoch_misses_nothing():
    keys, settings = list("aaaaabbbc"), RunSettings(batch_size=2, grad_accum=2)
    batches = [batch for step in range(3) for batch in Order(keys, settings).batches(step)]
    assert sorted(draw.index for batch in batches for draw in batch) == list(range(9))
    assert all(len({keys[draw.index] for draw in batch}) == 1 and len(batch) <= 2 for batch in batches)


def nan_gradient(task, total):
    return total + (task.network[1].weight * 0).sum().sqrt()


@pytest.mark.parametrize("fault", [nan_loss, nan_gradient])
def test_a_non_finite_step_is_skipped_counted_and_never_recorded_as_zero(fault, studio, toy):
    toy.on_loss = {3: fault, 4: fault}
    run = trained(studio, steps=8)
    assert run.state().skipped == 2
    assert [loss is None for loss in column(run, "loss")] == [False] * 2 + [True] * 2 + [False] * 4
    assert all(value.isfinite().all() for value in result(run).values())


def test_a_streak_fails_with_advice_and_keeps_the_last_good_checkpoint(studio, toy):
    toy.on_loss = dict.fromkeys(range(7, 99), nan_loss)
    summary = studio.train("toy", None, {"save_every": 2, "keep_checkpoints": 1, "max_skipped": 5})
    assert (summary["status"], summary["checkpoint"], summary["exports"]) == ("failed", 6, {})
    assert all(part in summary["error"] for part in ("5 steps in a row", "step 6 is kept", "lower 'lr'"))


def test_the_last_few_and_the_best_checkpoints_are_kept_and_the_best_is_exported(studio, toy):
    toy.losses = iter([9, 5, 1, 2, 3, 4, 5])
    summary = finished(studio.train("toy", None, {"eval_every": 5, "keep_checkpoints": 2}))
    assert list(studio.run(summary["run"]).checkpoints()) == [10, 25, 30]
    assert (summary["checkpoint"], summary["metrics"]) == (10, {"val_loss": 1})
    assert "text-000010" in summary["exports"]["text"]


def test_figures_reach_tensorboard_only_when_asked(studio, toy):
    assert not (trained(studio).folder / "tensorboard").exists()
    run = trained(studio, report_to="tensorboard")
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(column(run, "loss"))


def test_one_process_can_train_in_two_precisions(studio, toy):
    assert weights(trained(studio, precision="bf16")) != weights(exact := trained(studio, precision="fp32"))
    assert exact.state().device.endswith("fp32")


@pytest.mark.parametrize(
    ("change", "said"), [({"steps": 5}, "already at step 30"), ({"seed": 1}, "'seed' cannot change")]
)
def test_a_resume_that_would_spoil_the_run_is_refused(change, said, studio, toy):
    run = trained(studio)
    with pytest.raises(InputError, match=said):
        studio.resume(run, change)
    assert run.state().status == "finished"
