"""A run is held to the models that it was trained on, and follows them when they move."""

import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from studio.engine import provenance
from studio.errors import InputError
from studio.models import download
from studio.models.model_files import INDEX
from studio.progress import Progress
from studio.recipes.registry import RECIPES
from studio.service import Studio
from studio.settings import setting
from tests.support.hub import REPOSITORY, serving
from tests.support.own_files import as_published, write_comfyui
from tests.support.release import unpack_workspace
from tests.support.running import command, finished, trained, weights
from tests.support.toy import ToyTask

UNET = "unet/diffusion_pytorch_model.safetensors"


def retrain(file):
    """Other numbers under the same names, in a file of the same size."""
    tensors = {name: tensor + 1 if tensor.dtype.kind == "f" else tensor for name, tensor in load_file(file).items()}
    file.unlink()
    save_file(tensors, file, {"format": "pt"})


def uses(studio, run, input, out):
    return [
        lambda: studio.export(run).result(),
        lambda: studio.apply(run, [input], out).result(),
        lambda: finished(studio.wait(studio.resume(run, {"steps": run.state().step + 1}))),
    ]


def assert_refused(studio, run, input, out, words):
    before = run.state(), run.record()
    for use in uses(studio, run, input, out):
        with pytest.raises(InputError, match=words):
            use()
    assert (run.state(), run.record()) == before


@pytest.fixture
def based(toy, monkeypatch, bases, tmp_path):
    """The toy's runs name a copy of a real base, in a setting of theirs. Gives a function that trains one."""

    class Based(toy.settings):
        base: str = setting("", "Base", "", path=True)

    monkeypatch.setattr(toy, "settings", Based)
    monkeypatch.setattr(toy, "pretrained", lambda settings, training=True: {"base": settings.base})

    def train(studio, folder=tmp_path / "base"):
        shutil.copytree(bases.folder("sdxl"), folder)
        return trained(studio, "toy", None, {"base": str(folder), "steps": 3}), folder

    return train


@pytest.mark.parametrize("part", [UNET, "text_encoder/model.safetensors"])
def test_a_changed_base_is_refused_and_the_run_stays_finished(part, based, studio, tmp_path):
    run, base = based(studio)
    retrain(base / part)
    assert_refused(studio, run, "x", tmp_path / "out", "has changed since the run was trained")
    with pytest.raises(InputError, match="its weights differ"):
        studio.relocate(run, base)


@pytest.mark.slow
def test_a_moved_base_is_asked_for_and_only_the_same_weights_are_taken(based, studio, bases, tmp_path):
    run, base = based(studio)
    moved = base.rename(tmp_path / "another name")
    assert_refused(studio, run, "x", tmp_path / "out", f"no longer there.*relocate {run.name} PATH")
    (tmp_path / "notes.txt").write_text("not a model")
    wrong = {bases.folder("sd15"): "weights differ", tmp_path / "notes.txt": "not a model's", base: "not on this"}
    wrong |= {tmp_path: "not a model's own", moved / UNET: "only that model's unet"}
    for path, words in (wrong | {" ": "Give the path"}).items():
        with pytest.raises(InputError, match=words):
            studio.relocate(run, path)

    status, said = command("relocate", run.name, f'"{moved}"')

    assert (status, said) == (0, {"run": run.name, "settings": {"base": str(moved)}, "checked": True})
    assert studio.lost_models(run) == []
    assert all(use() for use in uses(studio, run, "x", tmp_path / "out"))


def test_a_base_that_moved_with_the_workspace_is_found_unasked(based, home, tmp_path):
    with Studio() as studio:
        name = based(studio, home / "bases" / "mine")[0].name
    with Studio(home.rename(tmp_path / "moved")) as studio:
        run = studio.run(name)
        assert all(use() for use in uses(studio, run, "x", tmp_path / "out"))
        assert Path(run.record().settings["base"]) == studio.workspace.bases / "mine"


def test_a_base_that_goes_while_the_run_is_queued_leaves_it_finished(based, studio, toy, bases, tmp_path):
    run, base = based(studio)
    arrived, release = toy.hold_at(1)
    studio.start("toy", None, {"base": str(bases.folder("sdxl")), "steps": 1})
    arrived.wait(60)
    studio.resume(run, {"steps": 9})
    base.rename(tmp_path / "moved")
    release.set()

    summary = studio.wait(run)
    assert (summary["status"], summary["steps"], run.record().settings["steps"]) == ("finished", 3, 3)
    assert "no longer there" in summary["error"]
    studio.relocate(run, tmp_path / "moved")
    assert run.state().error == ""


def fail(*_):
    raise RuntimeError("planted")


def test_no_failure_before_a_new_checkpoint_marks_a_finished_run_failed(studio, toy, monkeypatch):
    run = trained(studio, "toy", None, {"steps": 3})
    before = run.record(), weights(run)
    with monkeypatch.context() as patch:
        patch.setattr(ToyTask, "prepare", fail)
        status, summary = command("resume", run.name, "--set", "steps=9")
    assert (status, summary["status"], summary["step"], summary["steps"]) == (1, "finished", 3, 3)
    assert "planted" in summary["error"]
    assert (run.record(), weights(run)) == before

    toy.on_loss[toy.calls + 3] = fail  # now it has gone on, and the longer run is the one that failed
    assert studio.wait(studio.resume(run, {"steps": 9, "save_every": 1}))["status"] == "failed"


def test_a_damaged_record_is_named_and_hides_no_page(based, studio):
    run, _ = based(studio)
    (run.folder / provenance.RECORD).write_text("[1")
    assert studio.lost_models(run) == []
    with pytest.raises(InputError, match=r"models\.json is damaged"):
        studio.export(run).result()


def test_a_hub_base_is_fetched_again_checked_and_found_among_earlier_versions(
    based, studio, bases, tmp_path, monkeypatch
):
    with serving(bases.folder("sdxl"), tmp_path / "hub", monkeypatch) as hub:
        download.fetch(REPOSITORY, Progress())
        run = trained(studio, "toy", None, {"base": REPOSITORY, "steps": 3})
        shutil.rmtree(tmp_path / "hub")
        assert studio.export(run).result()
        assert hub.sent.count(UNET) == 2

        # Another program fetches a newer version, with other weights.
        first = download.snapshot(REPOSITORY, INDEX)
        retrain(shutil.copytree(first, first.with_name("b" * 40)) / UNET)
        (first.parents[1] / "refs" / "main").write_text("b" * 40)
        aside = first.rename(first.parents[1] / "aside")
        assert_refused(studio, run, "x", tmp_path / "out", "has changed")
        aside.rename(first)
        assert studio.export(run).result()
        assert Path(run.record().settings["base"]) == first


def test_a_run_of_the_release_has_no_fingerprint_and_can_still_be_pointed_at_its_base(home, tmp_path):
    unpack_workspace(home)
    with Studio() as studio:
        run = studio.run("chat")
        base = Path(run.record().settings["base"])
        moved = base.rename(tmp_path / "elsewhere")
        assert_refused(studio, run, "the foxes", tmp_path / "out", "no longer there")
        with pytest.raises(InputError, match="not a model's"):
            studio.relocate(run, home / "presets")
        assert studio.relocate(run, moved) == {"base": False}
        assert finished(studio.wait(studio.resume(run)))["step"] == 6


def test_every_setting_that_names_a_model_is_held_or_is_copied_into_the_run():
    copied = {"init_lora", "init_from"}
    for name, recipe in RECIPES.items():
        keys = {info.key for info in recipe.settings.infos() if info.path} - copied
        named = recipe.settings().model_copy(update=dict.fromkeys(keys, "a.safetensors") | {"objective": "direct"})
        held = {*recipe.pretrained(named), *recipe.pretrained(recipe.settings())}
        assert keys <= held, name


@pytest.mark.slow
@pytest.mark.parametrize("which", ["base", "controlnet"])
def test_a_picture_run_follows_each_of_its_models(which, studio, pairs, quick, bases, tmp_path):
    models = {"base": bases.folder("sdxl"), "controlnet": bases.controlnet("sdxl")}
    own = {key: str(shutil.copytree(folder, tmp_path / key)) for key, folder in models.items()}
    run, input = trained(studio, "pairs-starter", pairs, quick | own | {"steps": 1}), next(pairs.rglob("*.png"))
    retrain(tmp_path / which / (UNET if which == "base" else Path(UNET).name))
    assert_refused(studio, run, input, tmp_path / "out", f"The {which} of .* has changed")

    assert studio.relocate(run, models[which]) == {which: True}
    assert all(use() for use in uses(studio, run, input, tmp_path / "out"))


@pytest.mark.slow
def test_what_a_single_file_takes_from_the_hub_is_held_too(studio, pairs, quick, bases, tmp_path, monkeypatch):
    klein = bases.folder("klein")
    as_published(monkeypatch, klein, REPOSITORY)
    file = next(write_comfyui(tmp_path / "ComfyUI", klein).rglob("*klein*.safetensors"))
    with serving(klein, tmp_path / "hub", monkeypatch):
        run = trained(studio, "pairs-klein", pairs, quick | {"base": str(file), "steps": 1, "preview_count": 0})
        retrain(download.snapshot(REPOSITORY, INDEX) / "text_encoder" / "model.safetensors")
        assert_refused(studio, run, next(pairs.glob("*.png")), tmp_path / "out", f"{REPOSITORY}, has changed")
        assert studio.relocate(run, klein) == {"base_config": True}
        assert studio.export(run).result().checks


def test_a_damaged_record_gives_no_fingerprint_and_no_error(based, studio):
    run, _ = based(studio)
    assert provenance.fingerprint(run, "base")
    (run.folder / provenance.RECORD).write_text("{")
    assert provenance.fingerprint(run, "base") == ""
