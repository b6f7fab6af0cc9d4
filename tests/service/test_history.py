"""The history of tries and the handling of batches, with a toy that draws by copying."""

import io
import json
import shutil
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from studio import cli
from studio.engine.trial import Trial
from studio.engine.worker import Job
from studio.errors import Cancelled, InputError
from studio.files import safe_name, scratch_folder, unused_path
from studio.runs import history
from studio.service import Studio
from studio.service.recording import stream_zip
from studio.settings import Settings, setting
from tests.support.pictures import write, write_zip
from tests.support.running import command, trained, until
from tests.support.toy import ToyTask


class Options(Settings):
    prompt: str = setting("", "Prompt", "")
    strength: float = setting(1.0, "Strength", "", le=4)
    mask: str = setting("", "Mask", "", path=True)


def shade(value):
    return Image.new("RGB", (8, 8), (value,) * 3)


def shade_of(file):
    return Image.open(file).getpixel((0, 0))[0]


def uploads(folder, files):
    """Stored under numbers, as a browser's uploads may be."""
    stored = {f"{number}{Path(name).suffix}": content for number, (name, content) in enumerate(files.items())}
    return [(name, write(folder, {file: stored[file]}) / file) for name, file in zip(files, stored, strict=True)]


@pytest.fixture
def run(studio, toy, monkeypatch):
    """It copies each input, or the mask. It is cancelled at a picture of shade 66, and fails at one of 99."""

    def apply(self, inputs, options, folder):
        folder.mkdir(parents=True, exist_ok=True)
        made = []
        for path in map(Path, inputs):
            if stop := {66: Cancelled, 99: MemoryError}.get(shade_of(path)):
                raise stop
            made.append(unused_path(folder, f"{safe_name(path.stem)}_output", ".png"))
            Image.open(options.mask or path).save(made[-1])
        return made

    monkeypatch.setattr(ToyTask, "apply", apply)
    toy.trial, toy.apply_options = Trial("picture"), Options
    return trained(studio, "toy", settings={"steps": 2, "save_every": 1})


@pytest.fixture
def record(studio, run, tmp_path):
    def record(files=None, options=None, **more):
        given = uploads(Path(tempfile.mkdtemp(dir=tmp_path)), files or {"a.png": shade(1)})
        return studio.tries.record(run, given, options, **more).result()

    return record


def hold_the_worker(studio):
    release = threading.Event()
    studio.worker.submit(Job(lambda _: release.wait(60)))
    return release


def test_an_entry_has_its_own_copies_and_survives_a_moved_workspace(studio, run, home, tmp_path):
    given = uploads(tmp_path / "up", {"Küche 1.png": shade(1), "mask.png": shade(7)})
    original, release = given[0][1].read_bytes(), hold_the_worker(studio)
    job = studio.tries.record(run, given[:1], {"strength": "2", "mask": str(given[1][1])}, 1)
    shutil.rmtree(tmp_path / "up")
    release.set()
    made = job.result()
    assert made == history.read_entry(run, made.id)
    assert str(tmp_path) not in (made.folder / history.RECORD).read_text("utf-8")

    shutil.copytree(home, tmp_path / "moved")
    with Studio(tmp_path / "moved") as moved:
        [entry] = history.heads(moved.run(run.name))
    assert entry.folder.is_relative_to(tmp_path / "moved")
    [input], [result] = entry.inputs, entry.pictures
    assert (entry.step, entry.options, entry.table) == (1, {"strength": 2.0}, None)
    assert (input.name, result.name, result.input) == ("Küche 1.png", "Küche 1_output.png", input.file)
    assert (entry.path(input.file).read_bytes(), shade_of(entry.path(result.file))) == (original, 7)


def test_a_batch_keeps_names_and_folders_and_names_what_it_left_out(studio, run, tmp_path):
    expected = {
        "a/tray1.png": "a/tray1_output.png",
        "b/tray1.png": "b/tray1_png_output.png",
        "b/tray1.bmp": "b/tray1_bmp_output.png",
        "B/TRAY1.png": "B (2)/TRAY1_output.png",
        "托盘 1/план (2).png": "托盘 1/план (2)_output.png",
        "../../up.png": "up_output.png",
        "C:\\x\\con.png": "C_/x/_con_output.png",
        "dot./.partial-what?.png": "dot_/_partial-what__output.png",
        "é" * 200 + ".png": "é" * 100 + "_output.png",
    }
    files = {name: shade(number) for number, name in enumerate(expected)}
    given = uploads(tmp_path / "up", files | {"a/cut.png": b"x", "notes.txt": "x", "bad.zip": b"x"})
    given.append(("more.zip", write_zip(tmp_path / "more.zip", {"a/tray1.png": shade(len(files))})))

    entry = studio.tries.record(run, given).result()

    names = [*expected.values(), "more/a/tray1_output.png"]
    zipped = zipfile.ZipFile(io.BytesIO(b"".join(stream_zip(entry))))
    assert {name: shade_of(zipped.open(name)) for name in zipped.namelist()} == {n: i for i, n in enumerate(names)}
    assert {one.name: shade_of(entry.path(one.input)) for one in entry.results} == {n: i for i, n in enumerate(names)}
    assert entry.left_out.keys() == {"a/cut.png", "notes.txt", "bad.zip"}
    assert "damaged" in entry.left_out["bad.zip"]


@pytest.mark.slow
def test_the_command_keeps_folders_apart_and_goes_on_past_a_damaged_picture(run, tmp_path, capsys):
    given = write(tmp_path / "in", {"a/my tray.png": shade(1), "b/my tray.png": shade(2), "b/cut.png": b""})
    for number, inputs in enumerate(([given], [given / "a", given / "b"], sorted(given.glob("*/*")))):
        status, told = command("apply", run.name, *inputs, "--out", out := tmp_path / str(number))
        assert (status, told["left_out"]) == (0, {"b/cut.png": "it is empty"})
        assert told["outputs"] == [str(out / folder / "my tray_output.png") for folder in "ab"]
        assert [*map(shade_of, told["outputs"])] == [1, 2]
    cli.main(["apply", run.name, str(given), "--out", str(tmp_path / "out.zip")])
    assert "Left out b/cut.png: it is empty." in capsys.readouterr().err


@pytest.mark.parametrize(("stop", "reason"), [(66, "cancelled"), (99, "out of memory")])
def test_a_batch_that_ends_early_keeps_what_was_done(record, run, stop, reason):
    entry = record({"x/a.png": shade(1), "x/b.png": shade(stop), "y.png": shade(2)})
    assert [result.name for result in (*entry.inputs, *entry.results)] == ["x/a.png", "x/a_output.png"]
    assert {name: reason in why for name, why in entry.left_out.items()} == {"x/b.png": True, "y.png": True}


def test_a_try_without_a_result_leaves_nothing_behind(studio, run, record, tmp_path):
    before = set(scratch_folder().iterdir())
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        record({"cut.png": b"x", "notes.txt": "x"})
    with pytest.raises(InputError, match="no pictures"):
        record({"notes.txt": "x"})
    with pytest.raises(InputError, match="'strength'"):
        studio.tries.record(run, uploads(tmp_path, {"a.png": shade(1)}), {"strength": 9})
    with pytest.raises(InputError, match="tried on a picture"):
        studio.tries.record(run, "a text")
    release = hold_the_worker(studio)
    jobs = [studio.tries.record(run, uploads(tmp_path / str(n), {"a.png": shade(n)})) for n in (1, 66)]
    jobs[0].cancel()
    release.set()
    assert [job.finished.wait(60) and job.cancelled for job in jobs] == [True, True]
    assert [*history.history_folder(run).iterdir()] == []
    until(lambda: set(scratch_folder().iterdir()) <= before, 10)


def test_a_shared_studio_refuses_options_that_name_other_files(studio, run, home, tmp_path):
    inside, options = write(home / "up", {"a.png": shade(1)}) / "a.png", {"mask": str(tmp_path / "own.png")}
    studio.boundary.confine([home])
    for attempt in (
        lambda: studio.apply(run, [inside], home / "out", options),
        lambda: studio.grid(run, home / "out", inside, options),
        lambda: studio.tries.record(run, [("a.png", inside)], options),
        lambda: studio.tries.record(run, [("a.png", tmp_path / "own.png")]),
    ):
        with pytest.raises(InputError, match="while the studio is shared"):
            attempt()


def test_a_stroke_replaces_only_a_live_entry(record, run):
    kept = record()
    first = record(live=True, replaces=kept.id)
    second = record(live=True, replaces=first.id)
    assert history.ids(run) == [second.id, kept.id]


def test_a_grid_is_one_result_of_no_step(record):
    entry = record(grid=True)
    [sheet] = entry.results
    assert (entry.step, sheet.name, sheet.input) == (None, "grid.png", "inputs/a.png")
    assert Image.open(entry.path(sheet.file)).height // 256 == 2


def test_deleting_a_conversation_spares_the_turns_that_another_shares(record, run):
    first = record()
    second, retried = record(follows=first.id), record(follows=first.id)
    third = record(follows=second.id)
    assert (history.heads(run), history.chain(run, third.id)) == ([third, retried], [first, second, third])
    history.delete_entry(run, third.id)
    assert history.ids(run) == [retried.id, first.id]
    history.delete_entry(run, retried.id)
    assert [*history.history_folder(run).iterdir()] == []


@pytest.mark.parametrize("damage", [None, {"format": 99}, {"results": [{"file": "../../run.json", "name": "a"}]}])
def test_a_damaged_entry_hides_only_itself_and_no_id_leaves_the_folder(record, run, damage):
    sound = record()
    file = (damaged := record(follows=sound.id)).folder / history.RECORD
    file.write_text(json.dumps(json.loads(file.read_text()) | damage) if damage else "{")
    assert history.heads(run) == [sound]
    for id in (damaged.id, "", "..", f"../history/{sound.id}", str(sound.folder)):
        with pytest.raises(InputError):
            history.read_entry(run, id)
        history.delete_entry(run, id)
    assert history.ids(run) == [sound.id]
