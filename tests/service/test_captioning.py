import gc
import shutil
import sys
import threading
import zipfile

import pytest
import torch
import yaml

from studio.data.pictures.cleaned import write_cleaned
from studio.engine.worker import Job
from studio.errors import Cancelled, InputError, StudioError
from studio.progress import Progress
from tests.support import pictures
from tests.support.captioning import stand_in, tiny_captioner
from tests.support.datasets import Kept
from tests.support.running import command

MODEL = "owner/model"


def photo(number):
    """Its width tells which it is."""
    return pictures.pair(number, 64)[1].resize((64 + number, 64))


@pytest.fixture
def kept(studio, tmp_path):
    made = Kept(studio, tmp_path, "images")
    made.drop({f"{n}.png": photo(n) for n in range(3)} | {"0.txt": "mine"})
    return made


def captions(kept):
    return [(item.caption, item.captioned_by) for item in kept.report().items]


def test_the_missing_captions_are_one_edit_and_stay_marked_until_they_are_read(studio, kept, monkeypatch):
    stand_in(monkeypatch)
    before = captions(kept)
    assert studio.caption(kept.dataset, model=MODEL).result().sentence == "2 captions written, 1 kept."
    assert captions(kept) == [("mine", ""), ("a house of 65", MODEL), ("a house of 66", MODEL)]
    kept.dataset.undo()
    assert captions(kept) == before

    studio.caption(kept.dataset, model=MODEL, which="all").result()
    kept.edit(op="rename_word", find="house", text="barn")
    kept.edit(op="caption", key="1.png", text="a shed")
    kept.edit(op="accept_captions", keys=["2.png"])
    assert captions(kept) == [("a barn of 64", MODEL), ("a shed", ""), ("a barn of 66", "")]
    assert [*studio.caption(kept.dataset, model=MODEL, which="unchecked").result().captions] == ["0.png"]


def test_a_caption_that_is_typed_meanwhile_is_not_overwritten(studio, kept, monkeypatch):
    stand_in(monkeypatch, lambda number, _: number == 1 and kept.edit(op="caption", key="1.png", text="typed"))
    assert studio.caption(kept.dataset, model=MODEL).result().kept == ["0.png", "1.png"]
    assert captions(kept)[1:] == [("typed", ""), ("a house of 66", MODEL)]


@pytest.mark.parametrize("error", [Cancelled(), torch.OutOfMemoryError("out of memory")])
def test_what_was_finished_outlasts_cancel_and_a_fault(error, studio, kept, monkeypatch):
    def interrupt(number, _):
        if number == 1:
            raise error

    stand_in(monkeypatch, interrupt)
    job = studio.caption(kept.dataset, model=MODEL)
    if isinstance(error, Cancelled):
        assert job.result().cancelled
    else:
        with pytest.raises(StudioError, match=r"not enough memory.*kept: 1 caption"):
            job.result()
    assert [caption for caption, _ in captions(kept)] == ["mine", "a house of 65", ""]


def test_the_command_writes_a_file_for_each_picture_and_leaves_the_folder_alone(tmp_path, monkeypatch):
    asked = stand_in(monkeypatch)
    files = {"a.png": photo(0), "a.jpg": photo(1), "in here/é.png": photo(2), "own.png": photo(3), "own.txt": "mine"}
    data, out = pictures.write(tmp_path / "data", files | {"broken.png": b"no picture"}), tmp_path / "out"
    before = {path: path.read_bytes() for path in data.rglob("*.*")}
    status, done = command("caption", data, "--recipe", "images", "--out", out, "--style", "tags")
    assert (status, [*done["left_out"]], {request.style for request in asked}) == (0, ["broken.png"], {"tags"})
    assert {path.relative_to(out).as_posix(): path.read_text("utf-8") for path in out.rglob("*.txt")} == {
        "a.png.txt": "a house of 64\n",
        "a.jpg.txt": "a house of 65\n",
        "in here/é.txt": "a house of 66\n",
        "own.txt": "mine",
    }
    (out / "own.txt").write_text("mended")
    assert command("caption", data, "--out", out, "--all")[1]["captions"] == {}
    assert (out / "own.txt").read_text() == "mended"
    for inside in (data, data / "captions"):
        assert "never changed" in str(command("caption", data, "--out", inside)[1])
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
def test_the_commands_files_can_be_copied_beside_the_pictures(studio, tmp_path, monkeypatch):
    stand_in(monkeypatch)
    files = {'<b> "x"?.png': photo(0), "two.png": photo(1), "two.txt": b"one\r\ntwo"}
    studio.caption(data := pictures.write(tmp_path / "data", files), tmp_path / "out").result()
    shutil.copytree(tmp_path / "out", data, dirs_exist_ok=True)
    assert {path.name: path.read_bytes() for path in data.glob("*.txt")} == {
        '<b> "x"?.txt': b"a house of 64\n",
        "two.txt": b"one\r\ntwo",
    }


def test_the_download_names_masks_for_ai_toolkit(studio, tmp_path):
    kept = Kept(studio, tmp_path, "images")
    kept.drop({"a.png": photo(0), "b.png": photo(1), "a-masklabel.png": photo(0).convert("L")})
    write_cleaned(kept.report(), tmp_path / "cleaned.zip", Progress())
    with zipfile.ZipFile(tmp_path / "cleaned.zip") as archive:
        [dataset] = yaml.safe_load(archive.read("ai-toolkit.yaml"))
        assert f"{dataset['mask_path']}/a.png" in archive.namelist()


def test_an_instruction_is_written_from_the_input_and_then_the_target(studio, tmp_path, monkeypatch):
    stand_in(monkeypatch)
    data = pictures.write(tmp_path / "data", {"1_input.png": photo(1), "1_target.png": photo(2)})
    done = studio.caption(data, tmp_path / "out", recipe="pairs", purpose="instruction").result()
    assert [*done.captions.values()] == ["a house of 65 and 66"]
    with pytest.raises(InputError, match="needs the recipe pairs"):
        studio.caption(data, tmp_path / "out", purpose="instruction")


@pytest.mark.parametrize(("changes", "warns"), [({}, True), ({"trigger": "zqx"}, False), ({"prompt": "a hut"}, False)])
def test_the_plan_warns_of_pictures_without_any_words(changes, warns, studio, kept):
    assert [finding.severity for finding in pictures.found(kept.report(), "no-captions")] == ["warning"]
    warnings = studio.plan("images-starter", kept.dataset, changes).warnings
    assert any("2 of 3 pictures have no caption" in warning for warning in warnings) == warns


@pytest.mark.slow
def test_a_real_model_looks_at_each_picture_and_then_leaves_memory(studio, kept, small, tmp_path):
    model = tiny_captioner(tmp_path / "tiny")
    first, again = (studio.caption(kept.dataset, model=model, which="all").result().captions for _ in range(2))
    assert first == again
    assert len(set(first.values())) == 3
    assert {author for _, author in captions(kept)} == {"tiny"}
    assert not [
        one for one in gc.get_objects() if type(one).__name__ == "Idefics3ForConditionalGeneration" and one.name_or_path
    ]
    with pytest.raises(InputError, match="cannot write captions"):
        studio.caption(kept.dataset, model=small("llama"), which="all").result()
    with pytest.raises(InputError, match="has a meaning of its own"):
        studio.caption(kept.dataset, model=model, question="What is <image>?", which="all").result()


def test_no_run_starts_on_a_dataset_that_waits_for_its_captions(studio, kept, monkeypatch):
    stand_in(monkeypatch)
    free = threading.Event()
    studio.worker.submit(Job(lambda _: free.wait(60)))
    job = studio.caption(kept.dataset, model=MODEL)
    with pytest.raises(InputError, match="Captions are being written"):
        studio.start("images-starter", kept.dataset)
    free.set()
    job.result()
    assert studio.plan("images-starter", kept.dataset).errors == []
