"""Adds a run's GGUF export to the user's Ollama."""

import hashlib
import itertools
import re
import threading
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from studio.engine.worker import Job
from studio.errors import Cancelled, InputError, StudioError
from studio.progress import Progress
from studio.runs.exports import Export, list_exports
from studio.runs.folder import Run
from studio.runs.store import RunStore
from studio.service import ollama_program, results

FORMAT = "gguf"
_NAME = re.compile(r"\w[\w.-]{0,79}(:\w[\w.-]{0,79})?", re.ASCII)
_naming = threading.Lock()  # two additions must not both find a name free


@dataclass(frozen=True)
class Added:
    name: str
    export: Export
    is_new: bool
    """False if Ollama had these weights under this name already."""

    @property
    def command(self) -> str:
        return f"ollama run {self.name}"

    @property
    def sentence(self) -> str:
        return f"It is {'now' if self.is_new else 'already'} in Ollama as {self.name}."


def why_not(run: Run) -> str:
    """Empty if the run can be exported for Ollama."""
    recipe = results.recipe_of(run)
    settings = recipe.settings.parse_stored(run.record().settings)
    if any(format.name == FORMAT for format in recipe.formats(settings)):
        return ""
    return f"Ollama needs a GGUF file, and {run.name} cannot have one. {recipe.why_not_as(FORMAT, settings)}".strip()


def model_name(run_name: str) -> str:
    """Ollama's names have only the letters of English, digits and a few marks."""
    plain = "".join(one for one in unicodedata.normalize("NFKD", run_name) if not unicodedata.combining(one))
    return re.sub(r"[^a-z0-9_.]+", "-", plain.lower())[:64].strip("-._") or "diptych"


def _sha256(export: Export, progress: Progress) -> str:
    digest, total = hashlib.sha256(), export.path.stat().st_size
    with export.path.open("rb") as file:
        while chunk := file.read(1 << 24):
            digest.update(chunk)
            progress.update("Comparing it with Ollama's models", file.tell(), total)
    return digest.hexdigest()


def _whole_modelfile(export: Export) -> Path:
    """Ollama would take the name of a file that is missing for that of a model to download."""
    if (path := export.folder / "Modelfile").is_file():
        outside_texts = re.sub(r'^[A-Z]+ """.*?"""$', "", path.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
        if all((export.folder / file).is_file() for file in re.findall(r"^FROM (.+)", outside_texts, re.MULTILINE)):
            return path
    raise InputError("The export has been moved, or has lost a file. Delete it, and export it again.")


def _create(export: Export, wanted: str, chosen: bool, replace: bool, progress: Progress) -> Added:
    taken, name = ollama_program.names(progress), wanted
    if name in taken and not replace:
        digest, numbers = _sha256(export, progress), itertools.count(2)
        while name in taken:
            if ollama_program.has_weights(name, digest, progress):
                return Added(name, export, is_new=False)
            if chosen:
                raise InputError(f"Ollama has another model called {name}. Choose another name, or ask to replace it.")
            name = f"{wanted}-{next(numbers)}"
    progress.update("Adding it to Ollama")
    ollama_program.create(name, _whole_modelfile(export), progress)
    return Added(name, export, is_new=True)


def _check_loads(name: str, progress: Progress) -> None:
    """Ollama takes any GGUF file, also one of an architecture that is newer than it is."""
    try:
        progress.update("Checking that Ollama loads it")
        ollama_program.load(name, progress)
    except Cancelled:
        return  # too late: it has been added
    except StudioError as error:
        raise StudioError(
            f"Ollama has it as {name}, but cannot load it. Update Ollama, or run 'ollama rm {name}'. {error}"
        ) from error


def _awaited(job: Job[Export], progress: Progress) -> Export:
    try:
        while not job.finished.wait(0.1):
            progress.update(job.phase, job.done, job.total)
    except Cancelled:
        job.cancel()
        raise
    if job.cancelled and not job.error:
        raise Cancelled
    return job.result()


def add(
    store: RunStore,
    run: Run,
    name: str,
    step: int | None,
    precision: str | None,
    replace: bool,
    export: Callable[[int], Job[Export]],
) -> Job[Added]:
    if why := why_not(run):
        raise InputError(why)
    if name and not _NAME.fullmatch(name):
        raise InputError(f"Ollama cannot call a model '{name}'. Use letters from a to z, digits, '-', '_' and '.'.")
    ollama_program.require()
    wanted, exports = name.lower().removesuffix(":latest") or model_name(run.name), list_exports(run)
    exports = [one for one in exports if one.format == FORMAT and precision in (None, one.precision)]
    # An export outlives its checkpoint.
    at = step if step is not None and any(one.step == step for one in exports) else results.choose_step(run, step)

    def work(progress: Progress) -> Added:
        ollama_program.names(progress)  # an export takes minutes, so this first finds out whether Ollama is running
        ready = next((one for one in exports if one.step == at), None) or _awaited(export(at), progress)
        with _naming:
            added = _create(ready, wanted, bool(name), replace, progress)
        if not store.training():  # which needs the memory
            _check_loads(added.name, progress)
        return added

    # Not on the worker: an export that is ready need not wait for a training.
    job = Job(work, "Asking Ollama")
    threading.Thread(target=job.execute, daemon=True).start()
    return job
