import json

import pytest

from studio.errors import InputError
from studio.runs.metrics import MetricsLog
from tests.support.running import finished


def test_a_half_written_metrics_line_is_survived(tmp_path):
    log = MetricsLog(tmp_path / "metrics.jsonl")
    for step in (1, 2, 3):
        log.append("train", step, {"loss": step / 10})
    with log.path.open("a") as file:
        file.write('{"kind": "train", "step": 4, "lo')
    assert len(log.rows("train")) == 3

    log.rewind(2)
    log.append("train", 3, {"loss": float("inf")})

    assert [row["loss"] for row in log.rows("train")] == [0.1, 0.2, None]
    assert MetricsLog(log.path).rows("train") == log.rows("train")


def test_stray_files_and_damaged_runs_do_not_hide_the_others(studio, toy):
    good, broken, newer, stateless = (studio.run(finished(studio.train("toy"))["run"]) for _ in range(4))
    (broken.folder / "run.json").write_text("{")
    (newer.folder / "run.json").write_text(json.dumps({"format": 99}))
    (stateless.folder / "state.json").write_bytes(b"\0" * 50)
    (studio.workspace.runs / "notes.txt").touch()
    (studio.workspace.runs / "empty").mkdir()

    listed = {run["run"]: (run["status"], run["step"], run["error"]) for run in studio.runs()}

    assert listed == {
        good.name: ("finished", 30, ""),
        broken.name: ("failed", 30, f"{broken.name}/run.json is missing or damaged."),
        newer.name: ("failed", 30, f"{newer.name} was saved by a newer Diptych. Update Diptych to open it."),
        stateless.name: ("interrupted", 30, ""),
    }


def test_a_run_that_lost_its_state_resumes_for_all_its_epochs(studio, toy):
    toy.stop_after(7)
    run = studio.run(studio.train("toy", None, {"epochs": 5})["run"])
    (run.folder / "state.json").unlink()
    assert finished(studio.wait(studio.resume(run)))["step"] == 15


@pytest.mark.parametrize("name", ["", "..", "../runs/sample", "sample/"])
def test_a_run_is_found_by_its_name_and_never_by_a_path(name, studio, toy):
    finished(studio.train("toy"))
    with pytest.raises(InputError, match="There is no run"):
        studio.run(name)
