"""Writing that a crash cannot leave half done, and names that are safe on every file system."""

import atexit
import csv
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from studio.errors import InputError

T = TypeVar("T")

PARTIAL = ".partial-"
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def replace(source: Path, target: Path) -> None:
    # On Windows a reader or a virus scanner may hold the target for a moment.
    for wait in (0.01, 0.05, 0.2, 0.5, 1.0):
        try:
            os.replace(source, target)
            return
        except PermissionError:
            time.sleep(wait)
    os.replace(source, target)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """A folder is renamed first, so that a crash cannot leave half of it under a good name."""
    if path.is_dir():
        replace(path, path := path.with_name(PARTIAL + uuid.uuid4().hex[:8]))
    remove(path)


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())


@contextmanager
def staged(target: Path, *, folder: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yields a hidden path to fill, which takes the target's place only if the block succeeds.

    `durable` also guards against a power cut; leave it off for what can be made again.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = target.with_name(PARTIAL + uuid.uuid4().hex[:8] + ("" if folder else target.suffix))
    old = stage.with_name(stage.name + "-old")
    try:
        if folder:
            stage.mkdir()
        yield stage
        if durable:
            _flush(stage)
        if folder and target.exists():
            replace(target, old)
        replace(stage, target)
    finally:
        remove(stage)
        remove(old)


@functools.cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="diptych-")


def scratch_folder() -> Path:
    """For files that are needed until this process ends, and no longer."""
    return Path(_scratch().name)


def sweep_partial(folder: Path) -> None:
    """Removes what a killed process left behind. Only for a folder that nobody else is writing."""
    for path in list(folder.rglob(PARTIAL + "*")):
        remove(path)


def is_locked(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def using(cache: Path, part: str) -> Iterator[None]:
    """No process trims this part of the cache during the block. Any number may use it, and a crash frees it."""
    marks = cache / "locks" / part
    mark = FileLock(marks / f"{uuid.uuid4().hex}.lock", thread_local=False)
    with suppress(OSError), FileLock(marks / "gate"):  # a workspace that cannot be written to is not trimmed either
        mark.acquire()
    try:
        yield
    finally:
        mark.release()
        with suppress(OSError):
            os.unlink(mark.lock_file)


@functools.cache
def use_until_exit(cache: Path, part: str) -> None:
    (held := ExitStack()).enter_context(using(cache, part))
    atexit.register(held.close)


@contextmanager
def without_users(cache: Path, part: str) -> Iterator[bool]:
    """Whether nobody is `using` the part. Nobody begins to during the block."""
    marks = cache / "locks" / part
    with FileLock(marks / "gate"):
        live = [mark for mark in marks.glob("*.lock") if is_locked(mark)]
        for mark in set(marks.glob("*.lock")).difference(live):
            with suppress(OSError):
                mark.unlink()
        yield not live


def just_used(entry: Path) -> Path:
    """Puts a cache entry last in line for trimming. Many disks do not record when a file was read."""
    with suppress(OSError):
        os.utime(entry)
    return entry


def until_changed(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Remembers what was read from a file, or why it was refused, until the file changes."""

    @functools.lru_cache(4096)
    def outcome(path: Path, *stamp: int) -> T | InputError:
        try:
            return read(path)
        except InputError as error:
            return InputError(*error.problems)  # without the frames, which hold all that was read

    def remembered(path: Path) -> T:
        stat = path.stat()
        found = outcome(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        if isinstance(found, InputError):
            raise InputError(*found.problems)
        return found

    return remembered


def write_json(path: Path, value: Any, *, durable: bool = True, indent: int | None = 1) -> None:
    with staged(path, durable=durable) as stage:
        # A file name that is not valid Unicode comes out as the JSON escape that reads back the same.
        stage.write_text(json.dumps(value, indent=indent, ensure_ascii=False), "utf-8", errors="backslashreplace")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it stays text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # With a byte-order mark, or Excel misreads accents. Text is quoted, so no other separator can split it.
    with (
        staged(path, durable=False) as stage,
        stage.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in (columns, *rows))


def read_csv(path: Path) -> list[list[str]]:
    """One that `write_csv` wrote, with its text as it was given."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [[text[1:] if text and _cell(text[1:]) == text else text for text in row] for row in csv.reader(file)]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8"))
    except PermissionError:  # Windows, while the file is being replaced
        time.sleep(0.05)
        return json.loads(path.read_text("utf-8"))


def read_record(path: Path, newest_format: int) -> dict[str, Any]:
    """Reads a versioned JSON file that the studio wrote."""
    try:
        record = read_json(path)
        too_new = record["format"] > newest_format
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path.parent.name}/{path.name} is missing or damaged.") from error
    if too_new:
        raise InputError(f"{path.parent.name} was saved by a newer Diptych. Update Diptych to open it.")
    return dict(record)


def link_or_copy(source: Path, target: Path) -> None:
    """Only for the studio's own files: a link to a user's file would change when they edit it."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def file_digest(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.path.getsize(os.path.join(parent, name))
            except OSError:  # a running job has just replaced it
                continue
    return total


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.absolute().parents) if p.exists())).free


def readable_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.{1 if size < 1e8 else 0}f} MB" if size >= 1e5 else f"{size / 1e3:.0f} kB"


def safe_name(text: str, fallback: str = "unnamed", longest: int = 48) -> str:
    """One path component that keeps the letters of any script and nothing that a shell would act on."""
    name = re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", text)).strip("-.")[:longest].rstrip("-.")
    return f"_{name}" if _WINDOWS_DEVICES.fullmatch(name) else name or fallback


def check_is_folder(out: Path) -> None:
    """For a folder to write into, which need not exist yet."""
    if file := next(filter(Path.is_file, (out, *out.parents)), None):
        raise InputError(f"{file} is a file. Name a folder to write into.")


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    path, number = folder / f"{stem}{suffix}", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}-{number}{suffix}"
    return path


def make_unused_folder(parent: Path, stem: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            (path := unused_path(parent, stem)).mkdir()
            return path
        except FileExistsError:  # another process took the name first
            continue
