"""What Data, Monitor and Runs show is true, and their buttons act on nothing else."""

import html
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from studio.data.intake import Intake
from studio.engine.worker import Job
from studio.recipes.registry import get_recipe
from studio.runs.previews import write_texts
from studio.service.report import write_report
from studio.ui.answer import answer
from studio.ui.links import Links
from studio.ui.page import Site
from tests.support.pictures import pair_files, write
from tests.support.running import trained, until
from tests.support.toy import ToyTask
from tests.support.visitor import errors, page_of


@pytest.fixture
def ask(studio, tmp_path):
    site = Site(studio, {role: Links(tmp_path / role) for role in ("owner", "viewer")}, tmp_path, tmp_path, None, [])

    def send(action=None, arguments=None, role="owner", wait=True, **state):
        reply = answer(site, {"action": action, "arguments": arguments, "state": state}, role)
        while wait and (reply["busy"] or reply["state"]["jobs"]):
            reply = answer(site, {"state": reply["state"]}, role)
        return reply

    return send


@pytest.fixture
def toy(toy, monkeypatch):
    monkeypatch.setattr(ToyTask, "evaluate", lambda task: {"val_loss": task._errors(task.points).mean().item()})
    return toy


def buttons(reply):
    """Each action on the page, with the arguments that it carries."""
    found = re.findall(r"""data-(?:do|drop)="([\w.]+)" data-arguments='(.*?)'""", page_of(reply))
    return [(action, json.loads(arguments)) for action, arguments in found]


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.mark.slow
def test_a_run_stopped_after_its_last_score_says_which_step_the_figures_are_of(ask, studio, toy, tmp_path):
    toy.stop_after(32)
    run = studio.run(studio.train("toy", None, {"steps": 60, "eval_every": 20})["run"])
    other = trained(studio, "toy", None, {"steps": 10})
    write_report(run, tmp_path / "report.html")

    monitor, report = words(page_of(ask(tab="monitor", run=run.name))), words((tmp_path / "report.html").read_text())
    compared = words(page_of(ask(tab="runs", ticked=[run.name, other.name], comparing=True)))

    for page in (monitor, report):
        assert "These figures are of step 20; step 32 has not been scored." in page
    assert "Held-out figures at step 20, the last that was scored" in monitor
    assert "Before At step 20" in report
    assert "Figures of step 20 step 10" in compared
    assert "These figures" not in studio.summary(other)["verdict"]["message"]


@pytest.mark.slow
def test_compare_shows_the_examples_of_those_that_have_any_and_names_settings_in_words(ask, studio, toy, pairs, quick):
    done = trained(studio, "toy")
    write_texts(done.preview_folder(30), [("7", "A question", "An answer", "")], held_out=True)
    arrived, release = toy.hold_at(1)
    studio.start("toy")
    assert arrived.wait(60)
    waiting = studio.start("pairs-starter", pairs, quick)

    page = words(page_of(ask(tab="runs", ticked=[done.name, waiting.name], comparing=True)))
    studio.stop(waiting)
    release.set()

    assert f"No previews yet from {waiting.name}. Example 7: A question {done.name}, step 30 An answer" in page
    assert f"{get_recipe('pairs').settings.info('conditioning_dropout').title} — " in page
    assert "Recipe Toy Input/target pairs" in page
    assert not re.findall(r"\b[A-Z]\w*_\w+", page)


@pytest.mark.slow
def test_a_control_is_queued_once_however_often_it_is_asked_for(ask, studio, toy, monkeypatch):
    monkeypatch.setattr(type(toy), "control", ("Compare with dropout", "dropout", "0.5"))
    studio.wait(studio.start("toy", None, {"steps": 4, "dropout": 0.5, "seed": 9}, name="unrelated"))
    run = trained(studio, "toy", None, {"steps": 4})
    named = dict(buttons(ask(tab="monitor", run=run.name)))["monitor.compare_with_control"]

    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda _: ask("monitor.compare_with_control", named), range(2)))
    [control] = set(studio.store.names()) - {run.name, "unrelated"}
    assert [reply["state"]["ticked"] for reply in replies] == [[run.name, control]] * 2
    assert "2 runs compared" in page_of(replies[0])

    studio.wait(control)
    studio.wait(studio.resume(studio.rename(control, "renamed"), {"steps": 6}))
    assert ask("monitor.compare_with_control", named)["state"]["ticked"] == [run.name, "renamed"]


@pytest.mark.slow
def test_no_button_of_a_stale_page_acts_on_another_run_of_the_same_name(ask, studio, toy):
    arrived, release = toy.hold_at(5)
    name = trained(studio, "toy", None, {"steps": 4}).name
    pages = [ask(tab=tab, run=name, opened=name) for tab in ("monitor", "runs")]
    studio.resume(name, {"steps": 8})
    assert arrived.wait(60)
    pages += [ask(tab=tab, run=name) for tab in ("monitor", "runs")]
    studio.stop(name)
    release.set()
    studio.wait(name)
    pages.append(ask(tab="monitor", run=name))
    studio.rename(name, "keeper")
    assert trained(studio, "toy", None, {"steps": 2}).name == name

    typed = {"runs.rename": {"name": "x"}, "runs.clone": {"key": "lr", "value": "0.1"}}
    pressed = [one for page in pages for one in buttons(page) if "run" in one[1] and one[0] != "runs.tick"]
    for action, arguments in pressed:
        assert f"another is now called {name}" in errors(ask(action, arguments | typed.get(action, {}))), action
    assert {"monitor.stop", "monitor.resume", "monitor.back_to_finish", "runs.delete", *typed} <= dict(pressed).keys()

    back = ask("monitor.back_to_finish", dict(pressed)["monitor.back_to_finish"] | {"run": "keeper"})
    assert (errors(back), studio.run("keeper").state().status) == ("", "finished")


def dataset_of(studio, folder, count):
    return studio.datasets.create("mine", "pairs", studio.datasets.uploads_from(write(folder, pair_files(count, 64))))


@pytest.mark.slow
def test_no_button_of_a_stale_page_acts_on_another_dataset_of_the_same_name(ask, studio, tmp_path):
    dataset_of(studio, tmp_path / "first", 3)
    pressed = [one for one in buttons(ask(tab="data")) if one[0] not in ("data.choose", "strip.self_test")]
    studio.datasets.library.delete("mine")
    before = (second := dataset_of(studio, tmp_path / "second", 3)).record()
    upload = write(tmp_path / "upload", {"a.txt": "a"}) / "a.txt"
    typed = {
        "data.caption": {"text": "my words"},
        "data.describe": {"title": "x", "recipe": "pairs"},
        "data.read_folder": {"folder": str(tmp_path / "first")},
        "data.receive": {"files": [["a.txt", str(upload)]]},
    }

    state = ask(tab="data")["state"]  # a poll that was answered between the click and its turn
    said = {action: errors(ask(action, given | typed.get(action, {}), **state)) for action, given in pressed}

    assert {"data.edit", "data.undo", "data.delete", "data.download", *typed} <= said.keys()
    assert [action for action, text in said.items() if "another is now called mine" not in text] == []
    assert said["data.caption"].endswith("not saved: my words")
    assert second.record() == before


@pytest.mark.slow
def test_files_for_a_new_dataset_join_neither_one_that_is_opened_nor_one_that_is_importing(
    ask, studio, tmp_path, monkeypatch
):
    old = dataset_of(studio, tmp_path / "old", 2)
    given = dict(buttons(ask(tab="data", dataset="")))["data.read_folder"]
    new, more = ({"folder": str(write(tmp_path / name, pair_files(3, 64)))} for name in ("new", "more"))
    assert ask("data.read_folder", given | new, dataset="mine")["state"]["dataset"] == "new"

    add_file, release = Intake.add_file, threading.Event()
    monkeypatch.setattr(Intake, "add_file", lambda *arguments: (release.wait(60), add_file(*arguments)))
    state = ask("data.read_folder", more, wait=False, tab="runs", dataset="mine")["state"]
    state = ask("data.read_folder", new, wait=False, **state | {"dataset": ""})["state"]
    release.set()
    assert (ask(**state)["state"]["dataset"], len(old.additions())) == ("new-2", 2)


def test_the_owner_alone_sees_storage_and_the_waiting_jobs_and_cancels_one(ask, studio):
    release = threading.Event()
    studio.worker.submit(Job(lambda _: release.wait(60), title="Exporting"))
    waiting = studio.worker.submit(Job(lambda _: None, title="Trying <b>"))
    try:
        page, viewers = (ask(tab="runs", role=role) for role in ("owner", "viewer"))
        assert ("Trying &lt;b&gt;" in page_of(page), "Trying" in page_of(viewers)) == (True, False)
        ask(*buttons(page)[1])
        until(lambda: waiting.cancelled)
    finally:
        release.set()
    shown = ["storage-heading" in page_of(ask(tab="runs", storage=True, role=role)) for role in ("owner", "viewer")]
    assert shown == [True, False]
