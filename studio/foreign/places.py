"""Finds what a configuration's paths mean, though they may have been written in another folder or on another system."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from studio.data.source import is_clutter, scan_folder
from studio.errors import InputError
from studio.foreign.keys import Key
from studio.progress import Progress


def _parts(written: str) -> list[str]:
    return [part for part in re.split(r"[\\/]+", written) if part not in ("", ".")]


def last_part(written: str) -> str:
    return "".join(_parts(written)[-1:])


@dataclass
class Places:
    check: Callable[[Path], None]
    """Refuses a place that may not be read. It is asked before the disk is, so a refusal tells nothing of the disk."""
    folder: Path | None = None
    """Where the configuration lies. A browser does not tell."""
    dropped: Mapping[str, Path] = field(default_factory=dict)
    """The files that were dropped with it, under their names."""
    progress: Progress = field(default_factory=Progress)
    _meant: dict[object, list[str]] = field(default_factory=dict)

    def _is_free(self, place: object, parts: list[str]) -> bool:
        """D:/reg/img must not be taken for the img/ that already stands for D:/train/img."""
        return self._meant.setdefault(place, parts) == parts

    def _dropped(self, written: str) -> str | None:
        """The dropped file or folder whose name ends most like the path, if there is only one."""
        parts = _parts(written.lower())
        names = {"/".join(steps[:end]) for steps in map(_parts, self.dropped) for end in range(1, len(steps) + 1)}
        for start in range(len(parts)):
            ending = "/" + "/".join(parts[start:])
            if found := [name for name in names if f"/{name.lower()}".endswith(ending)]:
                nearest, *others = sorted(found, key=lambda name: name.count("/"))
                is_clear = not others or others[0].count("/") > nearest.count("/")
                return nearest if is_clear and self._is_free(nearest, parts) else None
        return None

    def _candidates(self, written: str) -> Iterator[tuple[Path, bool]]:
        """Each with whether it is a guess."""
        path, parts = Path(os.path.expanduser(written.replace("\\", "/"))), _parts(written)
        if path.is_absolute():
            yield path, False
        elif self.folder and not re.match("[A-Za-z]:", written):
            yield from ((folder / path, False) for folder in (self.folder, Path.cwd()))
            # The trainers start from their own folder, and configurations are often kept somewhere below it.
            yield from ((folder / path, True) for folder in self.folder.parents if len(parts) > 1)
        if self.folder:  # the whole project may have moved, with the file at its top or in a folder such as config/
            homes = self.folder, self.folder.parent
            yield from ((home.joinpath(*parts[start:]), True) for home in homes for start in range(1, len(parts)))

    def on_disk(self, key: Key, written: str) -> Path:
        refusals = []
        for candidate, is_guess in self._candidates(written):
            try:
                self.check(path := Path(os.path.normpath(candidate)))
            except InputError as error:
                refusals += error.problems * (not is_guess)
                continue
            if os.path.exists(path) and (self._is_free(path, _parts(written)) or not is_guess):
                if is_guess:
                    key.settle("approximated", f"It is taken to mean {path}.")
                return path
        if refusals:
            raise InputError(f"In {key.file}, '{key.label}': {refusals[0]}")
        where = "on this computer" if self.folder else "on this computer or among the dropped files"
        raise InputError(f"In {key.file}, '{key.label}' is {written[:300]}, which is not {where}.")

    def file(self, key: Key) -> Path:
        if (name := self._dropped(written := key.text().strip('"'))) and name in self.dropped:
            return self.dropped[name]
        return self.on_disk(key, written)

    def files_in(self, key: Key, written: str = "") -> dict[str, Path]:
        """Everything under the folder that the key names."""
        if name := self._dropped(written := (written or key.text()).strip('"')):
            inside = {one.removeprefix(f"{name}/"): p for one, p in self.dropped.items() if one.startswith(f"{name}/")}
            return {one: inside[one] for one in sorted(inside) if not is_clutter(one)}
        return scan_folder(self.on_disk(key, written), self.progress)
