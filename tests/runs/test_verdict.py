import pytest

from studio.runs.choice import Criterion
from studio.runs.verdict import judge


def scores(*losses, **others):
    return {100 * index: {"val_loss": loss, **others} for index, loss in enumerate(losses)}


@pytest.mark.parametrize(
    ("figures", "kind", "said", "step"),
    [
        (scores(1, 0.6, 0.5, 0.5, 0.502), "improved", "fell 49.8%, from 1 to 0.502", 400),
        (scores(1, 0.8, 0.7, 0.6, 0.5), "still-improving", "16.7% since step 300", 400),
        (scores(1, 0.6, 0.5, 0.55, 0.6), "overfitting", "Overfitting since step 200", 200),
        (scores(1, 1.2, 1.1), "no-better", "rose 10.0%", 200),
        (scores(1, 0.5, val_loss_wrong_input=0.501), "ignoring-input", "another pair's input", 100),
        (scores(1, 0.5, val_loss_wrong_input=0.501, psnr=20, psnr_wrong_input=15), "improved", "to 20.0 dB", 100),
        (scores(1, 0.5, val_loss_wrong_input=0.7), "improved", "fell 50.0%", 100),
        (scores(1), "unproven", "not been scored", None),
        ({0: {}, 100: {}}, "unproven", "Nothing was held out", 100),
    ],
)
def test_the_verdict_and_the_recommendation_follow_the_held_out_figures(figures, kind, said, step):
    verdict = judge(figures, Criterion())
    assert (verdict.kind, Criterion().recommended(figures, [kept for kept in figures if kept])) == (kind, step)
    assert said in f"{verdict.title} {verdict.message}"


@pytest.mark.parametrize(("later_loss", "kind"), [(0.1, "overfitting"), (0.9, "unstable")])
def test_overfitting_is_told_from_blowing_up_by_the_training_loss(later_loss, kind):
    training = [{"step": step, "loss": 0.3 if step <= 100 else later_loss} for step in range(1, 201)]
    assert judge(scores(1, 0.3, 0.9), Criterion(), training).kind == kind


def test_a_figure_for_which_higher_is_better_is_judged_that_way():
    figures = {0: {"recall": 0.1}, 1: {"recall": 0.8}, 2: {"recall": 0.6}}
    assert judge(figures, Criterion("recall", lower_is_better=False)).title == "Overfitting since step 1"
