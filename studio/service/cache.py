"""The kinds of things in the workspace's cache, and trimming them by hand or down to the limit."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from studio.data.snapshot import release_originals
from studio.errors import InputError
from studio.files import discard, is_locked, read_json, remove, without_users, write_json
from studio.home import Workspace
from studio.service.disk import Files, files_in, freed_by_deleting, freed_since
from studio.settings import Settings, setting

log = logging.getLogger(__name__)
RECORD = "storage.json"


class Limit(Settings):
    cache_limit: float = setting(10.0, "Cache limit", "In GB.", ge=0, le=10**6)


@dataclass(frozen=True)
class Kind:
    title: str
    entries: str
    """A pattern for the files or folders that go one at a time."""
    part: str = ""
    """What its readers say that they are `using`. Empty if they can bear to lose an entry at any moment."""


KINDS = {
    "encoded": Kind("Latents and caption embeddings", "encoded/*/*", "models"),
    "features": Kind("Detectors' features", "features/*/*", "models"),
    "embeddings": Kind("Priors' embeddings", "embeddings.sqlite", "models"),
    "finishes": Kind("Scores of finishes", "finishes/*", "models"),
    "unpacked": Kind("Pictures from Parquet files", "unpacked/*", "unpacked"),
    "samples": Kind("Samples", "samples/*", "samples"),
    "measurements": Kind("Measurements of data", "measurements.sqlite"),
    "fingerprints": Kind("Models' fingerprints", "fingerprints/*"),
}


class Cache:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._folder, self._record = workspace, workspace.cache, workspace.root / RECORD
        self.trims = 0
        """How often it has been kept to the limit, which tells a view that its figures are old."""

    def limit(self) -> float:
        """In GB."""
        try:
            return Limit.parse(read_json(self._record)).cache_limit
        except (OSError, ValueError, TypeError, AttributeError, InputError):
            return Limit().cache_limit

    def set_limit(self, gigabytes: float | str) -> None:
        write_json(self._record, Limit.parse({"cache_limit": gigabytes}).model_dump())

    def entries(self, kind: str) -> list[Path]:
        return list(self._folder.glob(KINDS[kind].entries))

    def _idle(self, part: str) -> AbstractContextManager[bool]:
        return without_users(self._folder, part) if part else nullcontext(True)

    def in_use(self, kind: str) -> bool:
        with suppress(OSError), self._idle(KINDS[kind].part) as idle:
            return not idle
        return True

    def _remove(self, part: str, entries: dict[Path, int]) -> None:
        """Those that have not been used since the times given, unless the part is in use."""
        if entries:
            with self._idle(part) as idle:
                for entry, used in entries.items() if idle else ():
                    with suppress(OSError):  # it is gone already, or Windows has it open
                        if entry.lstat().st_mtime_ns <= used:
                            discard(entry)

    def trim(self, kind: str) -> int:
        """Returns the bytes that were freed."""
        files = files_in(entries := self.entries(kind))
        self._remove(KINDS[kind].part, _last_used(entries))
        return freed_since(files)

    def _abandoned(self) -> list[Path]:
        """The folders of launches, measured plans and proposals whose process was killed. None is taken up again."""
        launches = [path for path in self._folder.glob("launches/*") if path.is_dir()]
        found = [path for path in launches if not is_locked(path.with_suffix(".lock"))]
        if scratch := [*self._folder.glob("measuring-*"), *self._folder.glob("proposing-*")]:
            with self._idle("models") as idle:
                found += scratch if idle else []
        return found

    def leftovers(self) -> Files:
        """Deleting them frees only those of the runs' shared copies that no run links to."""
        with suppress(OSError):
            return files_in([*self._abandoned(), *self._workspace.originals.glob("[!.]*")])
        return {}

    def trim_leftovers(self) -> int:
        if freed_by_deleting(files := self.leftovers()):
            for folder in self._abandoned():
                remove(folder)
                with suppress(OSError):
                    folder.with_suffix(".lock").unlink()
            release_originals(self._workspace.originals)
        return freed_since(files)

    def keep_to_limit(self) -> None:
        """The least recently used entries go first. Those of a kind that is in use wait for the next time."""
        try:
            self.trim_leftovers()
            kinds = {entry: kind for kind in KINDS for entry in self.entries(kind)}
            used, room, excess = _last_used(kinds), self.limit() * 1e9, {kind: dict[Path, int]() for kind in KINDS}
            for entry in sorted(used, key=used.__getitem__, reverse=True):
                if (room := room - freed_by_deleting(files_in([entry]))) < 0:
                    excess[kinds[entry]][entry] = used[entry]
            for kind, entries in excess.items():
                self._remove(KINDS[kind].part, entries)
        except OSError:  # the run or the launch that this follows has gone well
            log.exception("The cache could not be trimmed")
        self.trims += 1


def _last_used(entries: Iterable[Path]) -> dict[Path, int]:
    times = {}
    for entry in entries:
        with suppress(OSError):
            times[entry] = entry.lstat().st_mtime_ns
    return times
