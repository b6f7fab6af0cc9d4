"""A folder for one launch's uploads and thumbnails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from studio.files import remove
from studio.home import Workspace


@contextmanager
def launch_folder(workspace: Workspace) -> Iterator[Path]:
    """Also clears the folders of launches that were killed. A live launch holds its lock, so is left alone."""
    parent = workspace.cache / "launches"
    parent.mkdir(parents=True, exist_ok=True)
    for old in [path for path in parent.iterdir() if path.is_dir()]:
        with suppress(Timeout, OSError):
            with FileLock(old.with_suffix(".lock"), timeout=0):
                remove(old)
            old.with_suffix(".lock").unlink()
    folder = parent / os.urandom(4).hex()
    with FileLock(folder.with_suffix(".lock")):
        (folder / "uploads").mkdir(parents=True)
        os.environ["GRADIO_TEMP_DIR"] = str(folder / "uploads")
        try:
            yield folder
        finally:
            remove(folder)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
