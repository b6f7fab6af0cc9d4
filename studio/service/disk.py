"""Counts bytes as the disk does: in whole blocks, and a file with several hard links once."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Files = dict[str, os.stat_result]


def files_in(paths: Iterable[Path]) -> Files:
    """A symbolic link counts as itself: deleting it frees nothing of what it leads to."""
    found = {}
    for path in paths:
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        below = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
        for name in below if is_folder else [str(path)]:
            with suppress(OSError):  # a running job has just replaced it
                found[name] = os.lstat(name)
    return found


def _sizes(files: Files) -> dict[tuple[int, int], int]:
    # Windows does not tell the blocks.
    return {(s.st_dev, s.st_ino): 512 * s.st_blocks if hasattr(s, "st_blocks") else s.st_size for s in files.values()}


def freed_by_deleting(files: Files) -> int:
    """A file that has a link elsewhere stays on the disk."""
    links = Counter((stat.st_dev, stat.st_ino) for stat in files.values())
    return sum(_sizes({name: s for name, s in files.items() if links[s.st_dev, s.st_ino] >= s.st_nlink}).values())


def freed_since(files: Files) -> int:
    return freed_by_deleting({name: stat for name, stat in files.items() if not os.path.lexists(name)})


class Tally:
    """A file counts towards the first sum that meets it."""

    def __init__(self) -> None:
        self._counted: set[tuple[int, int]] = set()

    def add(self, files: Files) -> int:
        new = {inode: size for inode, size in _sizes(files).items() if inode not in self._counted}
        self._counted.update(new)
        return sum(new.values())

    def of(self, *paths: Path) -> int:
        return self.add(files_in(paths))
