"""What the recipes without drawings leave in the history."""

import csv
import json

import pytest
from PIL import Image

from studio.data.objects.model import Instance
from studio.errors import Cancelled
from studio.models.language.template import Template
from studio.progress import Progress
from studio.recipes.detect.task import DetectTask
from studio.runs import history
from tests.support.pictures import write
from tests.support.running import trained
from tests.support.small import CHAT, QUANTUM, quick_detect, quick_prior, write_rows, write_trays

pytestmark = pytest.mark.slow


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_counts_keep_the_photos_names_even_if_the_batch_is_cancelled(studio, small, tmp_path, monkeypatch):
    data = write_trays(tmp_path / "trays", 6)
    run = trained(studio, "detect-quick", data, quick_detect(small) | {"epochs": 1, "preview_count": 0})
    names, found_in = ["a/tray1.jpg", "b/tray1.jpg", "b/лоток 2.jpg"], DetectTask._found_in

    def cancelled_at_the_last(self, image, name, options):
        if name == "last.jpg":
            raise Cancelled
        return [*found_in(self, image, name, options), Instance(self.classes[0], (1, 1, 9, 9), score=0.9)]

    monkeypatch.setattr(DetectTask, "_found_in", cancelled_at_the_last)
    for more in ([], ["last.jpg"]):
        uploads = [(name, data / "tray0.jpg") for name in names + more]
        entry = studio.tries.record(run, uploads).result()

        assert [result.name for result in entry.pictures] == [name[:-4] + "_output.jpg" for name in names]
        assert [row["photo"] for row in rows(entry.path(entry.table.file))] == names
        assert {row["photo"] for row in rows(entry.path("results/objects.csv"))} == set(names)
        coco = json.loads(entry.path("results/coco.json").read_text("utf-8"))
        assert ([image["file_name"] for image in coco["images"]], [*entry.left_out]) == (names, more)


def test_the_priors_table_holds_the_text(studio, small, tmp_path):
    files = {f"{colour}.png": Image.new("RGB", (32, 32), colour) for colour in ("red", "blue", "green")}
    data = write(tmp_path / "data", files | {name[:-3] + "txt": name for name in files})
    run = trained(studio, "prior-small", data, quick_prior(small) | {"steps": 1, "held_out": 0, "preview_count": 0})
    *_, table, _ = studio.apply(run, ["a red wall", "=1" * 200], tmp_path / "out", {"count": 1}).result()
    expected = [("a red wall", "nearest.jpg"), ("'" + "=1" * 100 + "…", "nearest-2.jpg")]
    assert [(row["text"], row["sheet"]) for row in rows(table)] == expected


def test_a_continuation_starts_with_its_opening_as_it_was_typed(studio):
    run = trained(studio, "quantum-lm-small", None, QUANTUM | {"steps": 1, "preview_count": 0})
    job = studio.tries.record(run, opening := "Once 猫,", {"max_tokens": 103, "seed": 1})
    entry = job.result()
    written = entry.path(entry.results[0].file).read_text("utf-8")
    assert (written[: len(opening)], entry.text, job.text) == (opening, opening, written)
    assert len(written) > len(opening)


def test_earlier_turns_stay_whole_and_a_cancelled_answer_leaves_nothing(studio, small, tmp_path, monkeypatch):
    settings = CHAT | {"base": small("llama"), "steps": 1, "preview_count": 0}
    run, seen = trained(studio, "chat-smol", write_rows(tmp_path / "rows.jsonl"), settings), []
    opening = Template.opening
    monkeypatch.setattr(Template, "opening", lambda self, turns: seen.append(turns) or opening(self, turns))
    options = {"earlier": ["a | b", " one\n\ntwo|", "[c]", ""], "max_tokens": 3}

    studio.apply(run, ["d|e"], tmp_path / "out", options).result()
    entry = history.read_entry(run, studio.tries.record(run, "d|e", options).result().id)

    said = [[turn["content"] for turn in turns if turn["role"] != "system"] for turns in seen[-2:]]
    assert (said, entry.options) == ([[*options["earlier"], "d|e"]] * 2, options)

    def cancelled_while_answering(*_):
        raise Cancelled

    monkeypatch.setattr(Progress, "check", lambda self: setattr(self, "show_text", cancelled_while_answering))
    job = studio.tries.record(run, "more", options, follows=entry.id)
    assert job.finished.wait(60)
    assert (job.cancelled, [*history.history_folder(run).iterdir()]) == (True, [entry.folder])
