"""The user's ComfyUI or Forge folder: its models take the place of downloads, and it takes in LoRAs."""

import filecmp
import functools
import itertools
import re
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from studio.errors import InputError
from studio.files import PARTIAL, read_json, replace, write_json
from studio.home import Workspace
from studio.models.diffusion import bases, sources
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.tool_folder import ToolFolder, open_tool_folder, weights_in
from studio.models.pretrained import glancing
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.runs.exports import Export
from studio.runs.folder import Run
from studio.service.boundary import Boundary
from studio.service.results import download_name, recipe_of
from studio.settings import RunSettings

RECORD = "own_files.json"
S = TypeVar("S", bound=RunSettings)


@dataclass(frozen=True)
class OwnFile:
    path: Path
    size: int = 0
    uses: tuple[tuple[str, str], ...] = ()
    """Each family that it can serve, by name, with the setting that takes it."""
    title: str = ""
    problem: str = ""
    """Why it has no use."""


def _as_part(path: Path, size: int) -> OwnFile:
    found = sources.part_in(path)
    suited = [
        (traits, part)
        for traits in FAMILIES
        for part in traits.other_parts
        if sources.suits(found, sources.part_needed(traits, part, traits.repository))
    ]
    if not suited:
        raise InputError(f"{path.name} is not a text encoder or a VAE of a model that Diptych trains on.")
    title = f"{sources.PART_TITLES[suited[0][1]]} for {' or '.join(traits.title for traits, _ in suited)}"
    return OwnFile(path, size, tuple((traits.name, f"{part}_file") for traits, part in suited), title)


def _as_base(path: Path, size: int) -> OwnFile:
    sources.sources(base := bases.identify(str(path)))  # which refuses another size
    assert base.traits
    title = base.traits.title
    if base.v_prediction:
        title += ", v-prediction"
    if base.widening:
        title += f", {base.widening}"
    return OwnFile(path, size, ((base.traits.name, "base"),), title)


@functools.lru_cache(4096)
def _examined(path: Path, kind: str, size: int, changed: int) -> OwnFile:
    """Remembered until the file changes, because the Train tab lists them every second."""
    try:
        return (_as_base if kind == "bases" else _as_part)(path, size)
    except InputError as error:
        return OwnFile(path, size, problem=str(error))


def _examine(path: Path, kind: str) -> OwnFile:
    try:
        return _examined(path, kind, (stat := path.stat()).st_size, stat.st_mtime_ns)
    except OSError as error:
        return OwnFile(path, problem=f"{path.name} cannot be read: {error.strerror}.")


def _published(folder: ToolFolder, kind: str, pattern: str, use: tuple[str, str], least_bytes: int = 0) -> str:
    """By its name, since a fine-tuned or a distilled model has the same header. The largest is the most exact."""
    named = [path for path in weights_in(folder.folders[kind]) if re.fullmatch(pattern, path.stem, re.IGNORECASE)]
    usable = [file for path in named if use in (file := _examine(path, kind)).uses and file.size >= least_bytes]
    return str(max(usable, key=lambda file: file.size).path) if usable else ""


def _missing(settings: DiffusionSettings) -> dict[str, int]:
    base = bases.identify(settings.base)
    return sources.to_download(sources.sources(base, settings.base_config, settings.part_files), base.traits) or {}


def _replacements(settings: DiffusionSettings, folder: ToolFolder) -> dict[str, str]:
    base, changes = bases.identify(settings.base), {}
    if not (traits := base.traits) or settings.base_config not in ("", traits.repository):
        return {}
    if base.kind == "hub" and traits.denoiser in _missing(settings):
        changes["base"] = _published(folder, "bases", traits.file_name, (traits.name, "base")) or settings.base
    for part in _missing(settings.model_copy(update=changes)).keys() & traits.other_parts.keys():
        key, published = f"{part}_file", traits.other_parts[part]
        changes[key] = _published(folder, "parts", published.file_name, (traits.name, key), published.least_bytes)
    return changes


def _copy_in(source: Path, wanted: Path) -> Path:
    """Under a name that was free, unless an equal file is there already."""
    (folder := wanted.parent).mkdir(exist_ok=True)
    draft = folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"  # without the suffix, so that no program lists it
    try:
        shutil.copyfile(source, draft)
        for number in itertools.count(1):
            target = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
            with suppress(FileExistsError):
                target.touch(exist_ok=False)  # takes the name in one step, so that no other writer can have it
                replace(draft, target)
                break
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                break
    finally:
        draft.unlink(missing_ok=True)
    return target


class OwnFiles:
    def __init__(self, workspace: Workspace, boundary: Boundary) -> None:
        self._record, self._boundary = workspace.root / RECORD, boundary

    @property
    def locked(self) -> bool:
        """Others can reach the studio, and only the user at this computer may say what it reads and writes."""
        return self._boundary.folders is not None

    def name(self, path: str | Path) -> ToolFolder | None:
        """Keeps the folder for all later launches. An empty path forgets it."""
        if self.locked:
            raise InputError("The ComfyUI or Forge folder cannot be changed while the studio is shared.")
        if not (given := str(path).strip().strip('"')):  # Windows' "Copy as path" adds quotes
            self._record.unlink(missing_ok=True)
            return None
        found = open_tool_folder(Path(given).expanduser().absolute())
        write_json(self._record, {"folder": str(found.root)})
        return found

    def _allowed(self, path: Path) -> bool:
        with suppress(InputError):
            self._boundary.check(path)
            return True
        return False

    def folder(self) -> ToolFolder | None:
        """None if none has been named. A shared studio sees only what it was given with --models."""
        try:
            root = Path(read_json(self._record)["folder"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{RECORD} in the workspace is damaged. Name your ComfyUI or Forge folder again."
            ) from error
        if not self._allowed(root / "models"):
            raise InputError(
                "A shared studio uses your ComfyUI or Forge folder only if you launch it with that folder in --models."
            )
        found = open_tool_folder(root)
        found.folders = {kind: [*filter(self._allowed, paths)] for kind, paths in found.folders.items()}
        return found

    def files(self) -> list[OwnFile]:
        """Every model in the folder, with what it can serve as or why it cannot."""
        folders = found.folders if (found := self.folder()) else {}
        return [_examine(path, kind) for kind in ("bases", "parts") for path in weights_in(folders.get(kind, ()))]

    def preferred(self, settings: S) -> S:
        """The settings, with the user's copy of each published file that would otherwise be downloaded."""
        if not (isinstance(settings, DiffusionSettings) and settings.use_own_files):
            return settings
        # The plan says what is wrong, or what it will download.
        with suppress(InputError), glancing():
            if folder := self.folder():
                return settings.model_copy(update=_replacements(settings, folder))
        return settings

    def lora_folder(self, run: Run) -> Path:
        """Where the run's LoRA would go."""
        settings = recipe_of(run).settings.parse_stored(run.record().settings)
        if not isinstance(settings, DiffusionSettings) or settings.base == bases.STARTER:
            raise InputError(
                f"ComfyUI and Forge load only LoRAs for full-size picture models, which {run.name} is not."
            )
        if not (found := self.folder()):
            raise InputError("Name your ComfyUI or Forge folder first, on the Train tab or with 'diptych folder PATH'.")
        return found.folders["loras"][0]

    def send(self, run: Run, export: Export) -> Path:
        """Copies a `lora` export into the folder of LoRAs. No file there is ever replaced."""
        folder = self.lora_folder(run)
        if export.format != "lora":
            raise InputError(f"ComfyUI and Forge read the format 'lora', and this export is '{export.format}'.")
        return _copy_in(export.path, folder / download_name(run, export))
