import shutil

import pytest
from playwright.sync_api import expect

from studio.runs.exports import list_exports
from studio.service import results
from tests.support.hub import REPOSITORY, serving
from tests.support.own_files import as_published, write_comfyui

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_name_comfyui_train_on_its_files_and_send_the_lora_back(
    user, studio, pairs, quick, bases, tmp_path, monkeypatch
):
    as_published(monkeypatch, bases.folder("klein"), REPOSITORY)
    models = write_comfyui(tmp_path / "ComfyUI", bases.folder("klein")) / "models"
    shutil.copy(next(models.rglob("flux-2*")), models / "diffusion_models" / "<b>mine.safetensors")
    (models / "checkpoints" / "old.ckpt").write_bytes(b"PK")
    studio.save_preset("Tiny", "pairs-klein", quick | {"base": REPOSITORY, "memory": "manual"})
    with serving(bases.folder("klein"), tmp_path / "hub", monkeypatch):
        user.upload(sorted(pairs.iterdir()))
        user.press("Next: Train →")
        user.see(".preset", "Tiny").click()
        expect(user.see(".preset.on")).to_contain_text("Tiny")
        expect(user.see(".plan")).to_contain_text("16.0 GB")

        user.see(".label-wrap", "Use models that you already have").click()
        user.fill("ComfyUI or Forge folder", models.parent)
        user.press("Use this folder")
        expect(user.see(".model", "In use")).to_have_count(3)
        expect(user.see(".plan")).to_contain_text("Only the configuration and tokenizers")
        expect(user.see(".preset.on")).to_contain_text("20.0 MB to download")
        user.see(".model", "<b>mine").get_by_role("button").click()
        expect(user.see(".plan")).to_contain_text("<b>mine")
        user.press("Undo")
        expect(user.see(".plan")).to_contain_text("flux-2-klein-base-4b-fp8")

        user.press("Start")
        expect(user.see("#status")).to_contain_text("finished", ignore_case=True)
        user.tab("Use")
        user.press("Send to ComfyUI")
        expect(user.see("#toasts")).to_contain_text("It is in loras")

    assert [path.name for path in (models / "loras").iterdir()] == [
        results.download_name(run := studio.store.all()[0], list_exports(run)[0])
    ]
