"""The exports that a run holds. Each has a folder, which appears only once the export is verified."""

from dataclasses import dataclass, replace
from pathlib import Path

from studio import files
from studio.errors import InputError
from studio.files import read_json, write_json
from studio.runs.folder import Run

RECORD = "export.json"
PROJECTOR = "mmproj-"
"""Before a GGUF's name, it names the file with that model's vision part. LM Studio finds that file by it."""


@dataclass(frozen=True)
class Export:
    format: str
    step: int
    precision: str
    folder: Path
    main: str
    """The file or folder to load, within `folder`; the rest are its companions."""
    checks: list[str]

    @property
    def path(self) -> Path:
        return self.folder / self.main

    @property
    def is_one_file(self) -> bool:
        """Whether `path` is of use without anything beside it."""
        return self.path.is_file() and not (self.folder / f"{PROJECTOR}{self.main}").exists()

    def write_record(self, folder: Path) -> None:
        write_json(folder / RECORD, {key: value for key, value in vars(self).items() if key != "folder"})


def export_folder(run: Run, format: str, step: int, precision: str) -> Path:
    return run.exports / f"{format}-{step:06d}-{precision}"


def list_exports(run: Run) -> list[Export]:
    """Latest step first, whether or not the run still has that checkpoint."""
    found = []
    for path in sorted(run.exports.glob(f"[!.]*/{RECORD}")):
        try:
            export = Export(folder=path.parent, **read_json(path))
        except (OSError, ValueError, TypeError):
            continue
        if export.path.suffix == ".onnx":  # the first release recorded the precision asked for, and wrote this one
            export = replace(export, precision="fp32")
        if export.path.exists():
            found.append(export)
    return sorted(found, key=lambda export: -export.step)


def delete_export(run: Run, folder_name: str) -> None:
    """Only a listed one, so that text from a browser can name nothing else."""
    if not (found := [export.folder for export in list_exports(run) if export.folder.name == folder_name]):
        raise InputError(f"The run {run.name} has no export '{folder_name}'. It may have been deleted already.")
    # Renamed first, so that half an export is never offered.
    files.replace(found[0], doomed := run.exports / f"{files.PARTIAL}{folder_name}")
    files.remove(doomed)
