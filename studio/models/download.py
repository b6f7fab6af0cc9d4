"""Fetches from the Hugging Face Hub only the files that training needs, with progress and Stop."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError, RepositoryNotFoundError
from tqdm import tqdm

from studio.errors import InputError, StudioError, causes, is_disk_full
from studio.files import free_bytes, readable_size
from studio.models.model_files import (
    INDEX,
    INDEXES,
    choose_weights,
    has_weights,
    part_folder,
    part_names,
    read_index,
    weight_files,
)
from studio.models.resuming import download_file, partial_bytes
from studio.progress import Progress

_SMALL = (".json", ".txt", ".jinja", ".model", ".tiktoken")
_TOKENIZER = ("config", "tokenizer", "special_tokens", "added_tokens", "chat_template", "vocab", "merges")
_WIDTHS = {"F32": 4, "BF16": 2, "F16": 2, "I64": 8}
NO_SUCH_MODEL = "The hub has no model"
# Published only as a pickle. This revision adds the same weights as safetensors.
_REVISIONS = {"openai/clip-vit-base-patch32": "refs/pr/15"}

Wants = Callable[[str], bool]
"""Whether a part's weights are needed, or only its configuration."""
Check = Callable[[dict[str, Any]], object]
"""Takes a pipeline's index before anything else is fetched, and raises if the pipeline is of no use."""


class _Quiet(tqdm):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(disable=True)


def _parts(folder: Path, index: str) -> dict[str, str]:
    """Each with the name of its folder."""
    if index != INDEX:
        return {"": ""}
    stated = read_index(folder)
    return {part: part_folder(stated, part) for part in part_names(stated)}


def _spellings(index: str) -> tuple[str, ...]:
    return INDEXES if index == INDEX else (index,)


def _index_among(repository: str, index: str, files: Collection[str]) -> str:
    if found := next((name for name in _spellings(index) if name in files), None):
        return found
    raise InputError(
        f"{repository} is not in diffusers' format: it has no {index}. Download its .safetensors file and name that."
    )


def snapshot(repository: str, index: str) -> Path | None:
    """The cache's folder for the repository, however little is in it."""
    revision = _REVISIONS.get(repository)
    found = (hub.try_to_load_from_cache(repository, name, revision=revision) for name in _spellings(index))
    return next((Path(file).parent for file in found if isinstance(file, str)), None)


def cached(repository: str, index: str = INDEX, wants: Wants = has_weights) -> Path | None:
    """The folder, if everything is already here. This is what lets later runs work offline."""
    if not (folder := snapshot(repository, index)):
        return None
    try:
        for part, place in _parts(folder, index).items():
            if not any((folder / place).glob("config.json" if has_weights(part) else "*config.json")):
                return None
            if wants(part):
                weight_files(folder / part)
    except InputError:
        return None
    return folder


def _needed(
    repository: str, parts: dict[str, str], sizes: dict[str, int], wants: Wants, code: bool = False
) -> list[str]:
    small, weights = [], []
    for part, place in parts.items():
        prefix = f"{place}/" if place else ""
        names = [name.removeprefix(prefix) for name in sizes if name.rpartition("/")[0] == place]
        # A part's config comes last: `cached` takes it to mean that the files beside it are there.
        ordered = sorted(names, key=lambda name: (name.endswith("config.json"), name == "config.json"))
        small += [prefix + name for name in ordered if name.endswith(_SMALL) or (code and name.endswith(".py"))]
        if wants(part):
            if not (chosen := choose_weights(part, names)):
                raise InputError(f"{repository} has no .safetensors weights in {prefix or 'its top folder'}.")
            weights += [prefix + name for name in chosen]
    return list(dict.fromkeys(small + weights))


def _download(repository: str, index: str, wants: Wants, progress: Progress, code: bool, check: Check | None) -> Path:
    progress.update(f"Contacting the hub for {repository}")
    revision = _REVISIONS.get(repository)
    info = hub.HfApi().model_info(repository, revision=revision, files_metadata=True, timeout=20)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
    folder = Path(hub.hf_hub_download(repository, _index_among(repository, index, sizes), revision=revision)).parent
    if check:
        check(read_index(folder))
    names = _needed(repository, _parts(folder, index), sizes, wants, code)
    missing = [name for name in names if not (folder / name).is_file() or (folder / name).stat().st_size < sizes[name]]
    total, done = sum(sizes[name] for name in missing), 0
    if total - partial_bytes(folder) > (free := free_bytes(folder)):
        raise StudioError(f"{repository} needs {readable_size(total)} of disk and only {readable_size(free)} is free.")
    phase = f"Downloading {repository} ({readable_size(total)})"

    class Reporting(_Quiet):
        def __init__(self, **options: Any) -> None:
            super().__init__()
            self.received = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self.received += n or 0
            progress.update(phase, int(done + self.received), total)

    for name in missing:
        progress.update(phase, done, total)
        if name.endswith(".safetensors"):
            download_file(repository, name, folder, Reporting, progress)
        else:
            hub.hf_hub_download(
                repository, name, revision=revision, tqdm_class=Reporting, force_download=(folder / name).is_file()
            )
        done += sizes[name]
    return folder


def _explain(repository: str, error: Exception) -> str | None:
    chain = causes(error)
    if any(isinstance(cause, GatedRepoError) for cause in chain):
        return (
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, then sign in with "
            "'hf auth login' or set HF_TOKEN, and resume."
        )
    if any(isinstance(cause, RepositoryNotFoundError) for cause in chain):
        return f"{NO_SUCH_MODEL} {repository}. Check the spelling; for a private one, set HF_TOKEN."
    if is_disk_full(error):
        return f"The disk filled up while {repository} was downloading. Free some space and resume."
    if "Consistency check failed" in str(error):
        return f"A file of {repository} arrived truncated. Resume to download the rest."
    if answered := next((cause for cause in chain if isinstance(cause, HfHubHTTPError)), None):
        status = answered.response.status_code
        advice = "Check the spelling, or try again later" if status in (401, 403, 404) else "Try again later"
        return f"The hub would not serve {repository} (HTTP {status}). {advice}."
    if any(isinstance(c, LocalEntryNotFoundError | ConnectionError) or "httpx" in type(c).__module__ for c in chain):
        return f"{repository} is not on this computer and the hub cannot be reached. Check the network, then resume."
    return None


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    # Xet transfers run in native threads that Stop cannot reach.
    xet_was_off, constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_XET, True
    try:
        yield
    except StudioError:
        raise
    except Exception as error:
        if message := _explain(repository, error):
            # Not chained: the traceback goes to the run's log, and a request's details can hold the token.
            raise StudioError(message) from None
        raise
    finally:
        constants.HF_HUB_DISABLE_XET = xet_was_off


def fetch(
    repository: str,
    progress: Progress,
    index: str = INDEX,
    wants: Wants = has_weights,
    code: bool = False,
    check: Check | None = None,
) -> Path:
    """`index` is `INDEX` for any pipeline, a modular one too, and config.json for a model that may bring its `code`."""
    if folder := cached(repository, index, wants):
        return folder
    with _explained(repository):
        return _download(repository, index, wants, progress, code, check)


def peek_pipeline(repository: str, scratch: Path, check: Check | None = None) -> tuple[dict[str, Any], dict[str, int]]:
    """A pipeline's index, fetched into `scratch`, and the bytes of each part's weights."""
    with _explained(repository):
        info = hub.HfApi().model_info(repository, files_metadata=True, timeout=10)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
        file = _index_among(repository, INDEX, sizes)
        folder = Path(hub.hf_hub_download(repository, file, cache_dir=scratch, tqdm_class=_Quiet)).parent
    index = read_index(folder)
    if check:
        check(index)
    parts = filter(has_weights, _parts(folder, INDEX))
    return index, {
        part: sum(map(sizes.__getitem__, _needed(repository, {part: part}, sizes, has_weights))) for part in parts
    }


def peek(repository: str, scratch: Path) -> tuple[Path, int | None, int | None]:
    """A single model's configuration and tokenizer, fetched into `scratch`; its weights' bytes; and their number."""
    with _explained(repository):
        revision = _REVISIONS.get(repository)
        info = hub.HfApi().model_info(repository, revision=revision, files_metadata=True, timeout=10)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or [] if "/" not in file.rfilename}
        if "config.json" not in sizes or not (weights := choose_weights("", list(sizes))):
            raise StudioError(f"{NO_SUCH_MODEL} {repository} with a config.json and .safetensors weights.")
        for name in (name for name in sizes if name.startswith(_TOKENIZER) and name.endswith(_SMALL)):
            folder = Path(
                hub.hf_hub_download(repository, name, revision=revision, cache_dir=scratch, tqdm_class=_Quiet)
            ).parent
    counts = info.safetensors.parameters if info.safetensors else {}
    size = sum(sizes[name] for name in weights) or sum(n * _WIDTHS.get(kind, 1) for kind, n in counts.items())
    return folder, size or None, sum(counts.values()) or None
