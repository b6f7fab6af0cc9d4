"""The Use tab."""

import uuid
import zipfile
from pathlib import Path
from typing import Any

from studio.data.pictures.decode import decode
from studio.errors import InputError
from studio.files import folder_bytes, read_json, safe_name, write_json
from studio.models.bases import STARTER
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.registry import get_recipe
from studio.runs.exports import RECORD, Export, list_exports
from studio.runs.folder import Run
from studio.runs.previews import preview_files
from studio.service.results import recommended_step
from studio.ui.page import Page, action
from studio.ui.views.monitor import run_names
from studio.ui.views.train import field_text


def _write_bundle(export: Export, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(export.folder.rglob("*")):
            if file.is_file() and file != export.folder / RECORD:
                archive.write(file, file.relative_to(export.folder))


def _offer(page: Page, run: Run, export: Export) -> dict[str, Any]:
    version, name = (export.folder, export.folder.stat().st_mtime_ns), f"{run.name}-{export.format}.zip"
    return {
        "export": export,
        "bytes": export.path.stat().st_size if export.path.is_file() else folder_bytes(export.path),
        "file": export.path.is_file() and page.links.file(export.path, export.main),
        "bundle": page.links.made(version, ".zip", lambda path: _write_bundle(export, path), name),
    }


def _tried_folder(page: Page) -> Path:
    return page.site.scratch / safe_name(page.state.tried)


def _tried(page: Page) -> dict[str, str]:
    folder = _tried_folder(page)
    if not (folder / "tried.json").is_file():
        return {}
    names = read_json(folder / "tried.json")
    return {role: page.links.file(folder / name) for role, name in names.items()} | {
        "download": page.links.file(folder / names["output"], names["output"])
    }


def _widened_path(page: Page, settings: dict[str, Any]) -> Path:
    return (
        page.studio.workspace.bases / f"{Path(settings['base']).name.removesuffix('.safetensors')}-widened.safetensors"
    )


def view(page: Page) -> dict[str, Any]:
    if not (run := page.run()):
        return {"run": None}
    record, kept, recommended = run.record(), list(run.checkpoints()), recommended_step(run)
    recipe = get_recipe(record.recipe)
    settings, step = (
        recipe.settings.parse(record.settings),
        page.state.checkpoint if page.state.checkpoint in kept else recommended,
    )
    needs_widening = (
        isinstance(recipe, DiffusionRecipe) and recipe.needs_widened_base(settings) and settings.base != STARTER
    )
    widened = _widened_path(page, record.settings) if needs_widening else None
    options = [
        (info, page.state.options.get(info.key, field_text(info, info.default)))
        for info in recipe.apply_options.infos()
    ]
    return {
        "run": run,
        "names": run_names(page),
        "recipe": recipe,
        "kept": kept,
        "step": step,
        "recommended": recommended,
        "practice": record.settings.get("base") == STARTER,
        "formats": {format.name: format for format in recipe.formats(settings)},
        "offers": [_offer(page, run, export) for export in list_exports(run) if export.step == step],
        "options": [(info, text) for info, text in options if info.basic],
        "tried": _tried(page),
        "has_example": "input" in preview_files(run, 0, 0),
        "needs_widening": needs_widening,
        "widened": widened and widened.is_file() and page.links.file(widened, widened.name),
        "training": page.studio.store.training(),
    }


def _chosen(page: Page) -> tuple[Run, int | None]:
    run = page.studio.run(page.state.run)
    return run, page.state.checkpoint if page.state.checkpoint in run.checkpoints() else None


def _try(page: Page, picture: Path | None, name: str = "") -> None:
    run, step = _chosen(page)
    folder, names = page.site.scratch / uuid.uuid4().hex, {}
    folder.mkdir(parents=True)
    if picture:
        names["input"] = f"{safe_name(Path(name).stem)}.png"
        decode(picture, name)[0].save(folder / names["input"], compress_level=1)
    job = page.studio.apply(run, [folder / names["input"] if picture else ""], folder, page.state.options, step=step)

    def then(page: Page, outputs: list[Path]) -> None:
        write_json(folder / "tried.json", names | {"output": outputs[0].name}, durable=False)
        page.state.tried = folder.name

    page.follow("try", job, then)


@action
def change(page: Page, **options: str) -> None:
    page.state.options |= {key: str(value) for key, value in options.items()}


@action
def receive(page: Page, files: list[list[str]], zone: str = "") -> None:
    name, path = page.uploaded(files)[0]
    _try(page, path, name)


@action
def again(page: Page) -> None:
    """With the last picture, or else a held-out one; or from the prompt alone."""
    run, _ = _chosen(page)
    if not get_recipe(run.record().recipe).takes_pictures:
        _try(page, None)
    elif (record := _tried_folder(page) / "tried.json").is_file():
        _try(page, record.with_name(name := read_json(record)["input"]), name)
    elif example := preview_files(run, 0, page.state.example).get("input"):
        _try(page, example, "held-out.png")
    else:
        raise InputError("Drop a picture first.")


@action
def export(page: Page, format: str, precision: str = "") -> None:
    run, step = _chosen(page)
    job = page.studio.export(run, format, step=step, precision=precision or None)
    page.follow("export", job, lambda page, _: page.say("The export is written and verified."))


@action
def widen(page: Page) -> None:
    settings = _chosen(page)[0].record().settings
    job = page.studio.widen(settings["base"], _widened_path(page, settings), config=settings["base_config"])
    page.follow("export", job, lambda page, _: page.say("The widened base is ready."))
