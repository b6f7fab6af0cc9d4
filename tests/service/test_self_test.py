import getpass
import sys
from pathlib import Path
from typing import get_args

import psutil
import pytest

from studio.engine import devices
from studio.models.diffusion.catalog import FAMILIES
from studio.presets import find_preset
from studio.recipes.registry import RECIPES, get_recipe
from studio.service.self_test import report, supervising
from studio.service.self_test.cases import CASES, COMMON
from tests.support.running import command, until
from tests.support.self_test import act_out


def test_the_cases_use_every_recipe_family_optimiser_and_saving(studio):
    presets, used = [find_preset(studio.workspace, case.preset) for case in CASES], []
    for case, preset in zip(CASES, presets, strict=True):
        model = get_recipe(preset.recipe).settings
        used.append(model.parse(model.merge(preset.values, COMMON | case.settings)))

    assert {preset.recipe for preset in presets} == set(RECIPES)
    assert {case.models.get("base") for case in CASES} >= {traits.name for traits in FAMILIES}
    for key in ("optimizer", "frozen_weights", "objective"):
        choices = get_args(get_recipe("pairs").settings.model_fields[key].annotation)
        assert {getattr(settings, key, None) for settings in used} >= set(choices) != set()
    assert any(getattr(settings, "offload_share", 0) for settings in used)


@pytest.mark.slow
def test_doctor_full_trains_in_another_process_and_leaves_only_its_report(home):
    status, found = command("doctor", "--full", "quantum-lm", "chat")
    assert (status, found["errors"]) == (0, [])
    assert [(one["case"], one["stage"]) for one in found["cases"]] == [
        ("quantum-lm", "Use"),
        ("chat", "the gguf export"),
    ]
    assert [path for path in home.rglob("*") if path.is_file()] == [Path(found["report"])]
    assert Path(found["report"]).read_text("utf-8").count("passed in") == 2


@pytest.mark.slow
def test_a_failure_a_crash_and_a_hang_are_each_put_down_to_their_case_and_the_rest_go_on(monkeypatch, home):
    act_out(monkeypatch, {"chat": "fail", "chat-fp8": "crash", "chat-4bit": "hang"})
    monkeypatch.setattr(supervising, "PATIENCE", 3)
    status, found = command("doctor", "--full", "detect-detr", "chat", "chat-fp8", "chat-4bit", "prior")

    assert (status, found["status"]) == (1, "failed")
    assert [error.partition(" failed at training: ")[::2] for error in found["errors"]] == [
        ("chat", f"No such file: {home / 'runs'}"),
        ("chat-fp8", "Its process died, with the exit status 7."),
        ("chat-4bit", "Nothing happened for 3 s."),
    ]
    written = Path(found["report"]).read_text("utf-8")
    assert (written.count("passed in"), written.count("FAILED at training")) == (2, 3)
    assert all(part in written for part in ("The driver's last words", "<workspace>", "<home>", "torch "))
    assert [private for private in (home, Path.home(), sys.prefix, getpass.getuser()) if str(private) in written] == []


def test_cancelling_ends_the_process_and_writes_no_report(studio, monkeypatch, home):
    act_out(monkeypatch, {"chat": "hang"})
    before, job = set(psutil.Process().children()), supervising.start(studio, ["chat"])
    until(lambda: job.phase == "Testing chat: training")
    job.cancel()
    until(job.finished.is_set)
    assert (job.cancelled, set(psutil.Process().children()) - before) == (True, set())
    assert not (home / report.NAME).exists()


def test_a_device_that_cannot_compute_is_reported_without_trying_a_case(studio, monkeypatch):
    monkeypatch.setattr(devices, "self_test", lambda device: 1 / 0)
    made = supervising.start(studio).result()
    assert (made.outcomes, made.as_json()["status"]) == ([], "failed")
    assert "cannot compute" in made.sentence
    assert "cannot compute" in made.path.read_text("utf-8")


def test_an_unknown_case_is_refused():
    status, found = command("doctor", "--full", "chatt")
    assert status == 2
    assert "no case 'chatt'" in found["errors"][0]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        (r"D:\Anna's art\studio\runs\a", r"<workspace>\runs\a"),
        (r"open 'd:\\anna's art\\studio\\runs'", r"open '<workspace>\\runs'"),
        ("D:/Anna's art/studio/runs", "<workspace>/runs"),
        (r'File "C:\Users\Anna Maria\x.py"', r'File "<home>\x.py"'),
        (r"C:\Users\ANNAMA~1\AppData", r"<home>\AppData"),
        ("/home/other/x and /Users/other/y", "<home>/x and <home>/y"),
        ("torchinductor_anna on ANNAS-PC", "torchinductor_<user> on <computer>"),
        ("a savanna in torch/home/users.py", "a savanna in torch/home/users.py"),
    ],
)
def test_private_words_are_taken_out_however_they_are_spelt(text, public):
    places = {r"C:\Users\Anna Maria": "home", r"D:\Anna's art\studio": "workspace", "/": "folder", "C:\\": "folder"}
    assert report.without(text, places, {"anna": "user", "annas-pc": "computer", "": "user"}) == public
