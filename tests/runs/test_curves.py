import json

from studio.runs.curves import loss_lines


def test_a_hundred_thousand_steps_are_thinned_but_keep_their_spikes():
    rows = [{"step": step, "loss": 1 / step**0.1} for step in range(1, 100_001)]
    rows[54_320]["loss"], rows[777]["loss"] = 9.0, 0.001

    lines = loss_lines(rows, {})

    raw = dict(zip(lines["raw"]["x"], lines["raw"]["y"], strict=True))
    assert (raw[54_321], raw[778], lines["smoothed"]["x"][-1]) == (9.0, 0.001, 100_000)
    assert len(json.dumps(lines)) < 30_000


def test_a_skipped_step_is_a_gap_and_not_a_zero():
    rows = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": None}, {"step": 3, "loss": 2.0}]
    lines = loss_lines(rows, {0: {"val_loss": 3.0}, 2: {}})
    assert (lines["raw"]["y"], lines["smoothed"]["y"]) == ([2, None, 2], [2, None, 2])
    assert lines["validation"] == {"x": [0], "y": [3]}


def test_the_thinned_smoothed_line_breaks_exactly_where_steps_were_skipped():
    skipped = {7, *range(5000, 5003), *range(19_990, 20_001)}
    rows = [{"step": step, "loss": None if step in skipped else 1.0} for step in range(1, 20_001)]

    line = loss_lines(rows, {})["smoothed"]

    x, gaps = line["x"], [place for place, y in enumerate(line["y"]) if y is None]
    assert [x[place - 1 : place + 2] for place in gaps[:2]] == [[6, 7, 8], [4999, 5000, 5003]]
    assert max(step for step, y in zip(x, line["y"], strict=True) if y) == 19_989


def test_a_run_without_steps_plots_nothing():
    assert all(line == {"x": [], "y": []} for line in loss_lines([], {}).values())


def test_smoothing_starts_afresh_when_the_loss_gains_parts():
    rows = [{"step": step, "loss": 1, "loss_latents": 1} for step in (1, 2)]
    rows += [{"step": step, "loss": 4, "loss_pixels": 2, "loss_edges": 2} for step in (3, 4)]
    assert loss_lines(rows, {})["smoothed"]["y"] == [1, 1, 4, 4]
    assert loss_lines([], {})["smoothed"]["y"] == []
