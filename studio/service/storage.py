"""What the workspace takes of the disk, and trimming what can be made again."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from studio.engine import provenance
from studio.engine.worker import Job
from studio.errors import InputError, StudioError
from studio.files import discard, file_digest, free_bytes, read_json, until_changed
from studio.models.diffusion.sources import config_beside
from studio.presets import preset_files, read_preset
from studio.runs.exports import list_exports
from studio.runs.folder import Run
from studio.runs.store import RunStore
from studio.service.cache import KINDS, Cache
from studio.service.disk import Tally, files_in, freed_by_deleting, freed_since
from studio.service.results import brief, recipe_of

TOTALS = {
    "runs": "Runs",
    "run_data": "Runs' data",
    "datasets": "Datasets",
    "bases": "Widened bases",
    "cache": "Cache",
    "other": "Other",
}
_SECONDS_FRESH = 60
_WEIGHTS, _SUMS = "weights.safetensors", "checkpoint.json"  # the engine's module for checkpoints imports torch
_IN_USE = "in use"


@dataclass(frozen=True)
class Item:
    """A kind of cache, an export or a widened base."""

    key: str
    """Names it to `Storage.trim`. For an export or a base, it is the path within the workspace."""
    title: str
    bytes: int
    """What deleting it frees."""
    kept: str = ""
    """Why it is not trimmed."""


@dataclass(frozen=True)
class ExportItem(Item):
    run: str = ""
    created: float = 0.0
    """When its run was, because a name can pass to another run."""
    folder: str = ""
    last_copy: bool = False
    """It cannot be made again, and nothing needs it."""


@dataclass
class Usage:
    """In bytes. A file with several hard links is in only one of the `totals`, and in only one run."""

    free: int
    totals: dict[str, int] = field(default_factory=dict)
    runs: dict[str, dict[str, int]] = field(default_factory=dict)
    """Without their copies of the data, which they share."""
    datasets: dict[str, int] = field(default_factory=dict)
    cache: list[Item] = field(default_factory=list)
    exports: list[ExportItem] = field(default_factory=list)
    bases: list[Item] = field(default_factory=list)
    hub_cache: int = 0
    """Hugging Face's, which other tools share."""


def _children(folder: Path, but: Collection[str] = ()) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.name not in but)


_digest = until_changed(file_digest)


def _checkpoint_problem(folder: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if _digest(folder / _WEIGHTS) == read_json(folder / _SUMS)["sha256"][_WEIGHTS]:
            return ""
    return f"its checkpoint is {'damaged' if folder.exists() else 'gone'}"


class Storage:
    def __init__(self, store: RunStore) -> None:
        self._store, self._workspace = store, store.workspace
        self.cache = Cache(store.workspace)
        self._looking = threading.Lock()
        self._job: Job[Usage] | None = None
        self._last: Usage | None = None
        self._version: object = None
        self._began = 0.0

    def _named_paths(self) -> Iterator[tuple[str, str]]:
        """Each path that a run or a preset starts from, with the name of that run or preset."""
        values = []
        for run in self._store.all():
            with suppress(InputError):
                values += [(run.name, value) for value in run.record().settings.values()]
        for name, path in preset_files(self._workspace).items():
            with suppress(InputError):
                values += [(name, value) for value in read_preset(path).values.values()]
        for name, value in values:
            if isinstance(value, str) and ("/" in value or "\\" in value):
                yield name, value.replace("\\", "/")
                with suppress(OSError, ValueError, RuntimeError):  # it may lead here through a link
                    yield name, Path(value).expanduser().resolve().as_posix()

    def _has_lost_a_model(self, run: Run) -> bool:
        try:
            return any(not one.found_at for one in provenance.lost(recipe_of(run), run, self._workspace, False))
        except InputError:
            return True

    def _remakeable(self) -> tuple[list[ExportItem], list[Item]]:
        named, runs = list(self._named_paths()), self._store.all()

        def needed(key: str) -> str:
            # By the path's end, because a run follows its model when the workspace has moved.
            return next((f"needed by {name}" for name, path in named if f"/{key}/" in f"/{path}/"), "")

        exports, bases = [], []
        for run in runs:
            found = list_exports(run)
            lost = bool(found) and self._has_lost_a_model(run)
            for export in found:
                key, name = f"runs/{run.name}/exports/{export.folder.name}", export.folder.name
                gone = _checkpoint_problem(run.checkpoint_folder(export.step))
                # A run that trains on will prune the checkpoint.
                waits = needed(key) or ("its run is not over" if not gone and run.state().active else "")
                kept = waits or gone or ("its run cannot be loaded" if lost else "")
                title = f"{run.name} · {export.format} · step {export.step:,} · {export.precision}"
                size, created = freed_by_deleting(files_in([export.folder])), brief(run)["created"]
                last_copy = bool(kept and not waits)
                exports.append(ExportItem(key, title, size, kept, run.name, created, name, last_copy))
        for path in sorted(self._workspace.bases.glob("**/*.safetensors")):
            key, config = path.relative_to(self._workspace.root).as_posix(), config_beside(path)
            # The user may keep other models here, and a widening that is under way has a hidden folder.
            if path.stem.endswith("-widened") and "/." not in key and not path.is_symlink():
                own = [run for run in runs if provenance.fingerprint(run, "base") == path.parent.name]
                lost = bool(own) and all(map(self._has_lost_a_model, own))
                kept = needed(key) or needed(key.removesuffix(path.suffix) + config.suffix)
                size = freed_by_deleting(files_in([path, config]))
                bases.append(Item(key, path.name, size, kept or ("its base is gone" if lost else "")))
        return exports, bases

    def measure(self) -> Usage:
        """Walks the whole workspace."""
        from huggingface_hub.constants import HF_HUB_CACHE

        home, tally = self._workspace, Tally()
        usage, runs = Usage(free_bytes(home.root)), self._store.all()
        usage.exports, usage.bases = self._remakeable()
        for run in runs:
            parts = {name: tally.of(run.folder / name) for name in ("checkpoints", "exports", "history")}
            usage.runs[run.name] = parts | {"other": tally.of(*_children(run.folder, [*parts, run.data.name]))}
        usage.datasets = {path.name: tally.of(path) for path in _children(home.datasets) if path.is_dir()}
        usage.totals = {
            "runs": sum(sum(parts.values()) for parts in usage.runs.values()),
            "run_data": tally.of(*(run.data for run in runs)),
            "datasets": sum(usage.datasets.values()),
            "bases": tally.of(*_children(home.bases)),
            "cache": 0,
        }
        for name, kind in KINDS.items():
            if size := freed_by_deleting(files := files_in(self.cache.entries(name))):
                usage.cache.append(Item(name, kind.title, size, _IN_USE if self.cache.in_use(name) else ""))
            usage.totals["cache"] += tally.add(files)
        if size := freed_by_deleting(files := self.cache.leftovers()):
            usage.cache.append(Item("leftovers", "Leftovers", size))
        usage.totals["cache"] += tally.add(files)
        if size := tally.of(home.cache / "launches"):
            usage.cache.append(Item("launches", "Uploads and thumbnails", size, _IN_USE))
        known = [kind.entries.partition("/")[0] for kind in KINDS.values()]
        usage.totals["cache"] += size + tally.of(*_children(home.cache, known))
        usage.hub_cache = tally.of(*_children(Path(HF_HUB_CACHE)))
        folders = [folder.name for folder in (home.runs, home.datasets, home.bases, home.cache)]
        usage.totals["other"] = tally.of(*_children(home.root, folders), *_children(home.runs, usage.runs))
        return usage

    def _stamp(self) -> object:
        home, stamps = self._workspace, []
        for folder in (home.runs, home.datasets, *home.bases.glob("*"), *home.runs.glob("*/exports")):
            with suppress(OSError):
                stamps.append(folder.stat().st_mtime_ns)
        return stamps, (training := self._store.training()) and training.name, self.cache.trims

    def latest(self) -> tuple[Usage | None, bool]:
        """The last measurement, and whether a newer one is under way. It never waits, and so suits every poll."""
        with self._looking:
            if (job := self._job) and job.finished.is_set():
                self._job = None
                self._last = job.result()
            version, now = self._stamp(), time.monotonic()
            if not self._job and (version != self._version or now - self._began > _SECONDS_FRESH):
                self._job, self._version, self._began = Job(lambda _: self.measure()), version, now
                threading.Thread(target=self._job.execute, daemon=True).start()
            return self._last, self._job is not None

    def trim(self, keys: Collection[str]) -> tuple[int, list[str]]:
        """Deletes the items named, if they can still be made again. Gives the bytes freed, and why any stayed."""
        freed, stayed, root = 0, [], self._workspace.root
        exports, bases = self._remakeable() if any("/" in key for key in keys) else ([], [])
        for item in (item for item in (*exports, *bases) if item.key in keys):
            if item.kept:
                stayed.append(f"{item.title} stays: {item.kept}.")
                continue
            path = root / item.key
            files = files_in(paths := [path] if isinstance(item, ExportItem) else [path, config_beside(path)])
            try:
                for one in paths:
                    discard(one)
            except OSError as error:
                stayed.append(f"{item.title} stays: {error.strerror}.")
            freed += freed_since(files)
        for name in (name for name in KINDS if name in keys):
            freed += self.cache.trim(name)
            if self.cache.entries(name) and self.cache.in_use(name):
                stayed.append(f"{KINDS[name].title} stay: {_IN_USE}.")
        if "leftovers" in keys:
            freed += self.cache.trim_leftovers()
        self._version = None
        return freed, stayed

    def check_unneeded(self, run: Run, folder: str) -> None:
        """Before an export is deleted by its own button."""
        for item in self._remakeable()[0]:
            if (item.run, item.folder) == (run.name, folder) and item.kept and not item.last_copy:
                raise StudioError(f"{item.title} stays: {item.kept}.")
