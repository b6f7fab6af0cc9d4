import re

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


# Label maps and photographs: the input shares the target's edges and none of its colours.
FACADES = {"shared_edges": 0.38, "structure_input": 0.38, "psnr_input": 6.1, "structure_mean": 0, "psnr_mean": 14.4}
FACADES |= {"structure_wrong_input": 0.01, "palette_match": 0.4, "palette_match_input": 0.02, "sharpness": 0.6}
GENTLE_GRADE = FACADES | {"shared_edges": 0.95, "structure_input": 0.97, "psnr_input": 27, "palette_match_input": 0.8}
UNALIGNED = FACADES | {"shared_edges": 0.02, "structure_input": 0.02}


@pytest.mark.parametrize(
    ("pictures", "title"),
    [
        (FACADES | {"structure": 0.04, "psnr": 14.8}, "The pictures do not follow their inputs"),
        (FACADES | {"structure": 0.3, "structure_wrong_input": 0.25, "psnr": 18}, "The pictures do not follow"),
        (FACADES | {"structure": 0.36, "psnr": 14.2}, "Improved"),
        (FACADES | {"structure": 0.25, "psnr": 9.5}, "Improved"),  # a large base's render, in colours of its own
        (FACADES | {"structure": 0.38, "psnr": 6.3, "palette_match": 0.03}, "No better than the input unchanged"),
        (GENTLE_GRADE | {"structure": 0.9, "psnr": 24, "psnr_detail": 33}, "Improved"),
        (GENTLE_GRADE | {"structure": 0.9, "psnr": 24, "psnr_detail": 26}, "No better than the input unchanged"),
        (UNALIGNED | {"structure": 0.0, "psnr": 19}, "Improved"),
        (UNALIGNED | {"structure": 0.0, "psnr": 14.5}, "No better than an average picture"),
    ],
)
def test_a_fallen_loss_is_not_enough_without_pictures_that_follow_and_beat_the_baselines(pictures, title):
    verdict = judge(scores(1, 0.5, **pictures), Criterion(), advice="Try this.")
    assert verdict.title.startswith(title)
    assert verdict.good == verdict.usable == (title == "Improved") != verdict.message.endswith("Try this.")
    assert ("Lines and edges" in verdict.message) == (pictures["shared_edges"] > 0.1)


def losses(*stretches):
    return [{"step": 1 + step, "loss": stretches[step // 100]} for step in range(100 * len(stretches))]


@pytest.mark.parametrize(
    ("figures", "training", "usable"),
    [
        (scores(1, 3, 2.5, val_loss_wrong_input=2.5), losses(2, 2), False),
        (scores(1), losses(0.9, None), False),
        ({0: {"val_loss": 1}, 100: {}}, losses(0.9), False),
        (scores(1, 0.9, 2, val_loss_wrong_input=0.9), losses(0.9, 2), False),
        (scores(1, 0.5), losses(0.5, None), True),
    ],
)
def test_a_run_that_got_worse_or_blew_up_is_told_to_lower_its_rate(figures, training, usable):
    verdict = judge(figures, Criterion(), training)
    assert (verdict.good, verdict.usable) == (False, usable)
    assert re.search("[Ll]ower (the )?learning rate", verdict.message)
    assert "pair" not in verdict.message


def test_a_checkpoint_whose_score_was_not_finite_is_passed_over():
    assert Criterion().recommended(scores(1, 0.5) | {200: {}}, [100, 200]) == 100


def test_a_loss_that_gains_parts_has_not_blown_up():
    training = [row | {"loss_latents" if row["step"] <= 100 else "loss_pixels": 1} for row in losses(0.3, 1.5)]
    assert judge(scores(2, 1, 1.1), Criterion(), training).kind == "overfitting"


@pytest.mark.parametrize(("later_loss", "kind"), [(0.1, "overfitting"), (0.9, "unstable")])
def test_overfitting_is_told_from_blowing_up_by_the_training_loss(later_loss, kind):
    training = [{"step": step, "loss": 0.3 if step <= 100 else later_loss} for step in range(1, 201)]
    assert judge(scores(1, 0.3, 0.9), Criterion(), training).kind == kind


def test_a_figure_for_which_higher_is_better_is_judged_that_way():
    figures = {0: {"recall": 0.1}, 1: {"recall": 0.8}, 2: {"recall": 0.6}}
    assert judge(figures, Criterion("recall", lower_is_better=False)).title == "Overfitting since step 1"


TWO = {"input_count": 2, "psnr": 20, "psnr_wrong_input": 12, "val_loss_wrong_input": 0.9}
SECOND_USED, SECOND_UNUSED = ({"psnr_wrong_input2": a, "val_loss_wrong_input2": b} for a, b in ((15, 0.7), (19.8, 0.5)))
FIRST_UNUSED = {"psnr_wrong_input": 20, "val_loss_wrong_input": 0.501}


@pytest.mark.parametrize(
    ("figures", "title", "usable"),
    [
        (TWO | SECOND_USED, "Improved", True),
        (TWO | SECOND_UNUSED, "Ignoring input 2", True),
        (TWO | FIRST_UNUSED | SECOND_USED, "Ignoring input 1", True),
        (TWO | FIRST_UNUSED | SECOND_UNUSED, "Ignoring inputs 1 and 2", False),
        (TWO, "Improved", True),  # all pairs share the second, so it has no wrong one
        (TWO | FIRST_UNUSED, "Ignoring input 1", False),
    ],
)
def test_the_verdict_names_the_input_that_is_ignored(figures, title, usable):
    verdict = judge(scores(1, 0.5, **figures), Criterion())
    assert (verdict.title, verdict.usable, verdict.good) == (title, usable, title == "Improved")


@pytest.mark.parametrize("loss", [0.5, 1, 1.2])
def test_an_input_that_all_pairs_share_is_said_not_to_be_judged(loss):
    shared, own = (judge(scores(1, loss, **figures), Criterion()).message for figures in (TWO, TWO | SECOND_USED))
    assert ("Every pair has the same input 2" in shared, "Every pair" in own) == (True, False)


def test_only_one_of_several_inputs_need_give_the_lines_and_each_is_a_baseline():
    pictures = FACADES | TWO | SECOND_USED | {"structure": 0.36, "structure_wrong_input": 0.35}
    pictures |= {"structure_wrong_input2": 0.02, "structure_input2": 0.4, "palette_match_input2": 0.4}

    good, copied = (judge(scores(1, 0.5, **pictures, psnr_input2=psnr), Criterion()) for psnr in (9, 21))

    assert (good.title, copied.title) == ("Improved", "No better than input 2 unchanged")
    assert "against 0.02 from another pair's input 2" in good.message
    assert "A wrong picture costs 8.0 dB for input 1 and 5.0 dB for input 2." in good.message
