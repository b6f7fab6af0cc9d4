"""A ComfyUI or Forge folder, with a tiny klein in the place of the published one."""

import json
import shutil

import pytest
import torch

from studio.errors import InputError
from studio.models.diffusion.tool_folder import open_tool_folder, weights_in
from studio.runs.exports import list_exports
from studio.ui.server import running
from tests.support.hub import REPOSITORY, serving
from tests.support.own_files import as_published, vae_tensors, write, write_comfyui
from tests.support.running import command, free_range, trained, until
from tests.support.visitor import Visitor, errors, page_of


@pytest.fixture
def hub(bases, tmp_path, monkeypatch):
    monkeypatch.setattr("studio.models.diffusion.sources._RETRY_SECONDS", 1e-6)
    with serving(bases.folder("klein"), tmp_path / "hub", monkeypatch) as server:
        yield server


@pytest.fixture
def comfyui(hub, bases, tmp_path, monkeypatch):
    as_published(monkeypatch, bases.folder("klein"), REPOSITORY)
    return write_comfyui(tmp_path / "private place" / "ComfyUI", bases.folder("klein"))


@pytest.fixture
def klein(quick):
    return quick | {"base": REPOSITORY, "memory": "manual"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_plan_counts_only_what_the_folder_lacks(comfyui, studio, pairs, klein):
    def planned(**changes):
        plan = studio.plan("pairs-klein", pairs, klein | changes)
        assert plan.errors == []
        return plan

    assert planned().download_bytes == 16 * 10**9
    studio.own_files.name(f'"{comfyui.parent}"')
    assert planned().download_bytes == 20 * 10**6
    assert planned().facts["Your own files"].split(", ")[0] == "flux-2-klein-base-4b-fp8"
    assert planned(use_own_files=False).download_bytes == 16 * 10**9

    (comfyui / "models" / "text_encoders" / "qwen_3_4b.safetensors").write_bytes(b"cut short")
    assert planned().download_bytes == 8045 * 10**6
    assert "have no text encoder, which will be downloaded" in " ".join(planned().hardware_notes)

    # The distilled model has the same header, so it is offered but never taken unasked.
    base = next((comfyui / "models" / "diffusion_models").rglob("*.safetensors"))
    distilled = base.rename(base.with_name("flux-2-klein-4b-fp8.safetensors"))
    assert planned().download_bytes == 16 * 10**9 - 168 * 10**6
    assert planned(base=str(distilled)).download_bytes == 8045 * 10**6
    listed = {file["path"]: file for file in command("folder")[1]["files"]}
    assert listed[str(distilled)]["settings"] == {"klein": "base"}
    assert sum("cut short" in file["error"] for file in listed.values()) == 1


def test_a_hub_model_is_sized_or_refused_before_any_weights_are_fetched(hub, studio, pairs, klein):
    weights = sum(len(content) for name, content in hub.files.items() if name.endswith(".safetensors"))
    assert studio.plan("pairs-klein", pairs, klein).download_bytes == pytest.approx(weights, rel=0.05)

    hub.files["model_index.json"] = b'{"_class_name": "StableDiffusion3Pipeline", "transformer": ["diffusers", "X"]}'
    assert "is a StableDiffusion3Pipeline" in studio.plan("pairs-klein", pairs, klein).errors[0]
    del hub.files["model_index.json"]
    assert "not in diffusers' format" in studio.plan("pairs-klein", pairs, klein).errors[0]
    assert set(hub.sent) == {"model_index.json"}


def test_the_plan_counts_a_controlnet_that_is_not_here(studio, pairs, quick):
    assert studio.plan("pairs-sdxl-controlnet", pairs, quick).download_bytes == pytest.approx(2.5e9, rel=0.01)


@pytest.mark.slow
def test_a_run_takes_the_folders_models_and_gives_back_a_lora_without_changing_a_file(
    comfyui, hub, studio, pairs, klein
):
    assert command("folder", comfyui / "models")[1]["folder"] == str(comfyui)
    run = trained(studio, "pairs-klein", pairs, klein)
    name = f"{run.name}-step{run.state().step}"
    write(comfyui / "models" / "loras" / f"{name}.safetensors", {"mine": torch.ones(1)})
    before = contents(comfyui)

    sent = [command("send", run.name)[1]["path"] for _ in range(2)]

    assert [name for name in hub.sent if name.endswith(".safetensors")] == []
    export = next(one for one in list_exports(run) if one.format == "lora")
    new = comfyui / "models" / "loras" / f"{name}-2.safetensors"
    assert sent == [str(new)] * 2
    assert contents(comfyui) == before | {new: export.path.read_bytes()}
    assert "flux-2-klein-base-4b-fp8.safetensors" in (export.folder / "comfyui_workflow.json").read_text()
    for format in ("merged", "checkpoint"):
        written = contents(studio.export(run, format).result().folder)
        assert not [path for path, content in written.items() if b"private place" in content]

    vae = comfyui / "models" / "vae" / "flux2-vae.safetensors"
    moved = vae.rename(comfyui / "moved.safetensors")
    assert [one.setting for one in studio.lost_models(run)] == ["vae_file"]
    assert studio.relocate(run, moved) == {"vae_file": True}


def test_forges_folders_and_comfyuis_extra_paths_are_found(tmp_path):
    forge, comfy = tmp_path / "forge" / "webui", tmp_path / "ComfyUI"
    inside = ("Stable-diffusion/xl/a.safetensors", "VAE/b.safetensors", "Lora/c.safetensors")
    files = [write(forge / "models" / name, {}) for name in inside]
    (forge / "models" / "Stable-diffusion" / "xl" / "circle").symlink_to(forge / "models" / "Stable-diffusion")
    (comfy / "models" / "checkpoints").mkdir(parents=True)
    lines = ["a111:", " base_path: ../forge/webui", " checkpoints: |", "  models/Stable-diffusion", "  missing"]
    lines += [" vae: models/VAE", " loras: models/Lora", " embeddings: embeddings"]

    def opened(*more):
        (comfy / "extra_model_paths.yaml").write_text("\n".join([*lines, *more]))
        return open_tool_folder(comfy)

    for found, tool, loras in ((open_tool_folder(forge.parent), "Forge", files[2].parent), (opened(), "ComfyUI", None)):
        assert found.tool == tool
        assert [weights_in(found.folders[kind]) for kind in ("bases", "parts")] == [files[:1], files[1:2]]
        assert found.folders["loras"][0] == (loras or comfy / "models" / "loras")
    assert opened(" is_default: true").folders["loras"][0] == files[2].parent
    for damage in ("other: [", "other: text"):
        assert "extra_model_paths.yaml" in opened(damage).problem


def test_a_folder_that_is_not_one_or_has_gone_is_named_and_stops_no_plan(comfyui, studio, pairs, klein, tmp_path):
    for path, said in ((tmp_path / "none", "There is no folder"), (tmp_path, "not a ComfyUI or Forge folder")):
        assert said in command("folder", path)[1]["errors"][0]
    studio.own_files.name(comfyui)
    shutil.rmtree(comfyui)
    with pytest.raises(InputError, match="There is no folder"):
        studio.own_files.files()
    assert studio.plan("pairs-klein", pairs, klein).download_bytes == 16 * 10**9
    assert command("folder", "--forget") == command("folder") == (0, {"folder": None, "files": []})


@pytest.mark.slow
@pytest.mark.parametrize("given", [False, True])
def test_a_shared_studio_keeps_the_folder_to_itself(given, comfyui, studio, pairs, klein, tmp_path):
    studio.own_files.name(comfyui)
    studio.datasets.create("mine", "pairs", studio.datasets.uploads_from(pairs))
    run = trained(studio, "pairs-klein", "mine", klein)
    sending = {"run": run.name, "export": next(one.folder.name for one in list_exports(run) if one.format == "lora")}

    with running(studio, free_range(), share=True, models=[comfyui] if given else []) as site:
        until(lambda: site.tunnel.link)
        owner, viewer = Visitor(site, "owner"), Visitor(site, "viewer")
        assert "while the studio is shared" in errors(owner.ask("own_files.name", {"folder": ""}))
        assert "change nothing" in errors(viewer.ask("own_files.send", sending))
        for tab in ("train", "use", "monitor", "runs"):
            assert "private place" not in json.dumps(viewer.ask(tab=tab, opened=run.name))
        assert ("private place" in page_of(owner.ask(tab="train", values={"base": REPOSITORY}))) == given
        assert ("--models" in errors(owner.ask("own_files.send", sending))) != given

    assert (comfyui / "models" / "loras").exists() == given


def test_a_small_model_under_a_published_name_is_not_taken_unasked(studio, pairs, bases, tmp_path):
    (tmp_path / "ComfyUI" / "models" / "checkpoints").mkdir(parents=True)
    write(tmp_path / "ComfyUI" / "models" / "vae" / "sdxl_vae.safetensors", vae_tensors(bases.folder("sdxl")))
    studio.own_files.name(tmp_path / "ComfyUI")
    assert ("sdxl", "vae_file") in studio.own_files.files()[0].uses
    assert studio.plan("pairs-sdxl", pairs).settings.vae_file == ""
