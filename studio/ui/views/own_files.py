"""The user's ComfyUI or Forge folder, as the Train and Use tabs show it."""

from typing import Any

from studio.errors import InputError
from studio.models.diffusion import bases
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.runs.exports import list_exports
from studio.runs.folder import Run
from studio.ui.draft import Draft
from studio.ui.page import Page, action
from studio.ui.views.named import named_run


def _family(settings: DiffusionSettings) -> str:
    try:
        base = bases.identify(settings.base)
    except InputError:
        return ""
    return base.traits.name if base.traits and base.kind != "starter" else ""


def offered(page: Page, draft: Draft) -> dict[str, Any] | None:
    if not isinstance(draft.settings, DiffusionSettings):
        return None
    own = page.studio.own_files
    try:
        folder, files = own.folder(), own.files()
    except InputError as error:
        return {"locked": own.locked, "folder": None, "problem": str(error), "rows": [], "others": []}
    family, in_force, rows, others = _family(draft.settings), own.preferred(draft.settings), [], []
    for file in files:
        if key := dict(file.uses).get(family):
            used = getattr(in_force, key) == str(file.path)
            rows.append({"file": file, "key": key, "used": used, "picked": used and key in draft.values})
        else:
            others.append(file.problem or f"{file.path.name} ({file.title}) suits another preset.")
    return {
        "locked": own.locked,
        "folder": folder,
        "problem": folder and folder.problem,
        "rows": rows,
        "others": others,
    }


def destination(page: Page, run: Run) -> str:
    """The name of the program that the run's LoRA can be sent to, if there is one."""
    try:
        page.studio.own_files.lora_folder(run)
        folder = page.studio.own_files.folder()
    except InputError:
        return ""
    return folder.tool if folder else ""


@action
def name(page: Page, folder: str) -> None:
    found = page.studio.own_files.name(folder)
    page.site.plan, page.site.choice = ("", 0.0, None), (None, 0.0, None)  # their downloads have changed
    page.say(f"Diptych will use the models of your {found.tool}." if found else "The folder is forgotten.")


def name_folder(page: Page, folder: str) -> None:
    """As `name`, for which an empty path forgets the folder."""
    if not folder.strip():
        raise InputError("Type the folder's path first.")
    name(page, folder)


@action
def drop(page: Page, key: str) -> None:
    page.state.values.pop(key, None)
    page.state.revision += 1


@action
def send(page: Page, run: str, export: str, created: float | None = None) -> None:
    found = named_run(page, run, created)
    if not (chosen := next((one for one in list_exports(found) if one.folder.name == export), None)):
        raise InputError("That export is no longer there. Export it again.")
    path = page.studio.own_files.send(found, chosen)
    taken = "" if path.name == chosen.path.name else " Its own name was taken, so choose this one in the workflow."
    page.say(f"It is in {path.parent.name} as {path.name}. Refresh the list of LoRAs there to see it.{taken}")
