"""Turns a try into an entry of the run's history."""

import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.data.named import NamedPath, PortableNames
from studio.engine.trial import more_inputs_of
from studio.errors import Cancelled, InputError, StudioError, explain
from studio.files import PARTIAL, link_or_copy, staged
from studio.runs import history
from studio.runs.folder import Run
from studio.runs.history import Entry, Result
from studio.runs.outputs import read_settings
from studio.runs.sketch import Sketch, keep_sketch
from studio.service.batch import Batch, Upload
from studio.service.zip_stream import zip_stream
from studio.settings import Settings

log = logging.getLogger(__name__)


def stream_zip(entry: Entry) -> Iterator[bytes]:
    """The results, under the user's names and folders."""
    files = {result.name: entry.path(result.file) for result in entry.results}
    if gone := next((name for name, path in files.items() if not path.is_file()), None):
        raise InputError(f"{gone} is no longer in the run's folder. Make the result again.")
    return zip_stream(files)


def hold(uploads: Sequence[Upload], options: Settings, folder: Path) -> tuple[list[Upload], dict[str, str]]:
    """Takes the uploads, and the files that options name, into the folder, so that the caller may delete its own."""
    held, paths = [], {}
    try:
        for number, (name, file) in enumerate(uploads):
            link_or_copy(file, copy := folder / f"upload {number}")  # with a space, which no safe name has
            held.append((name, copy))
        for key, name in options.paths().items():
            (own := folder / f"option {key}").mkdir()
            paths[key] = str(shutil.copyfile(Path(name).expanduser(), own / Path(name).name))
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    return held, paths


def given_options(options: Settings) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude_unset=True, exclude={i.key for i in options.infos() if i.path})


@dataclass(frozen=True)
class Recording:
    """What is known of an entry before its results are made."""

    step: int | None
    options: dict[str, Any]
    text: str
    follows: str
    live: bool
    sketch: Sketch | None = None
    """What a reduced input was made from, so that it can be reopened at its full size."""

    def _made(self, make: Callable[[Path], list[Path]], folder: Path) -> tuple[list[Path], str]:
        """The files, and why the work ended early if it did."""
        try:
            return make(folder), ""
        except (Cancelled, Exception) as error:
            done = [path for path in folder.iterdir() if not path.name.startswith(PARTIAL)]
            if self.live or not done:
                raise
            if not isinstance(error, Cancelled | StudioError):
                log.exception("A batch failed")
            reason = "the work was cancelled" if isinstance(error, Cancelled) else explain(error)
            return sorted(done, key=lambda path: (path.stat().st_mtime_ns, path.name)), reason

    def _options_of(self, path: Path) -> dict[str, Any]:
        return read_settings(path) or self.options

    def write(self, run: Run, batch: Batch, make: Callable[[Path], list[Path]]) -> Entry:
        """`make` writes the results into the folder that it is handed."""
        with staged(folder := history.new_entry_folder(run), folder=True, durable=not self.live) as stage:
            (out := stage / "results").mkdir()
            made, stopped = self._made(make, out)
            filed = batch.filed(made, out)
            if self.step is None and batch.pictures:  # a grid is not named after its input
                filed = dict.fromkeys(filed, batch.pictures[0])
            used = set(filed.values())
            undone = [picture.name for picture in batch.pictures if stopped and picture not in used]
            tried = [picture for picture in batch.pictures if not stopped or picture in used]
            inputs, more = _keep_inputs(tried, stage), _keep_more_inputs(tried, stage)
            results = [
                Result(
                    file=path.relative_to(stage).as_posix(),
                    name=path.relative_to(out).as_posix(),
                    input=inputs[picture].file if picture else "",
                    options=self._options_of(path),
                    more_inputs={n: more[n][one].file for n, one in more_inputs_of(picture or "").items()},
                )
                for path, picture in filed.items()
            ]
            left_out = batch.left_out | (dict.fromkeys(undone or ["The rest"], stopped) if stopped else {})
            entry = Entry(
                folder=folder,
                created=time.time(),
                inputs=[*inputs.values()],
                matched_inputs=[kept for each in more.values() for one, kept in each.items() if one in batch.matched],
                results=results,
                left_out=left_out,
                **{key: value for key, value in vars(self).items() if key != "sketch"},
            )
            if self.sketch:
                keep_sketch(self.sketch, stage)
            history.write_entry(entry, stage)
        return entry


def _keep_inputs(pictures: Iterable[NamedPath], stage: Path, folder: str = "inputs") -> dict[str, Result]:
    names, kept = PortableNames(), dict[str, Result]()
    for picture in pictures:
        name = names.take(picture.name)
        (copy := stage / folder / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(Path(picture), copy)
        kept[picture] = Result(file=f"{folder}/{name}", name=name)
    return kept


def _keep_more_inputs(pictures: Sequence[NamedPath], stage: Path) -> dict[int, dict[str, Result]]:
    """By their numbers. Each is kept once, however many pictures share it."""
    columns = defaultdict[int, dict[NamedPath, None]](dict)
    for picture in pictures:
        for number, other in more_inputs_of(picture).items():
            columns[number][other] = None
    return {number: _keep_inputs(column, stage, f"inputs{number}") for number, column in columns.items()}
