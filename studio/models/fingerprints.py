"""Tells whether a pretrained model is still the one that it was, wherever it is kept."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from studio.errors import InputError
from studio.files import digest_of, just_used, read_json, write_json
from studio.models import model_files
from studio.models.header import fingerprint, read_header
from studio.models.pretrained import CONFIG
from studio.progress import Progress

Fingerprints = dict[str, str]
"""Of each part's weights, by the part's name. A model that is no pipeline has one part, called ""."""


def is_on_the_hub(name: str) -> bool:
    return model_files.is_hub_name(name) and not Path(name).exists()


def _place(name: str) -> Path | None:
    if not is_on_the_hub(name):
        return path if (path := Path(name).expanduser()).exists() else None
    from studio.models import download  # the hub's client is slow to import

    return download.snapshot(name, model_files.INDEX) or download.snapshot(name, CONFIG)


def cached_versions(name: str) -> list[Path]:
    """The hub's cache keeps a model's earlier versions when another program fetches a newer one."""
    return sorted(place.parent.glob("*")) if (place := _place(name)) else []


def _weights(place: Path) -> dict[str, list[Path]]:
    if place.is_file():
        return {"": [place]}
    index = model_files.index_file(place)
    parts = model_files.part_names(model_files.read_config(index)) if index.is_file() else [""]
    names = {part: [path.name for path in (place / part).glob("*") if path.is_file()] for part in parts}
    return {part: [place / part / name for name in model_files.choose_weights(part, names[part])] for part in parts}


def _remembered(files: list[Path], cache: Path) -> str:
    """Files that have not been touched are not read again, by this process or by a later one."""
    stamps = [(file, (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for file in files]
    memo = cache / "fingerprints" / f"{digest_of(stamps)[:32]}.json"
    with suppress(OSError, ValueError):
        return str(read_json(just_used(memo)))
    if len(files) > 1 or "-of-" in files[0].name:
        model_files.weight_files(files[0].parent)  # raises unless every shard is there
    read_header(files[0])
    digest = digest_of([fingerprint(file) for file in files])[:24]
    with suppress(OSError):
        write_json(memo, digest, durable=False)
    return digest


def fingerprints_of(name: str, cache: Path) -> Fingerprints | None:
    """Of the parts that are here and whole, or None if the model is not on this computer. Uses no network."""
    if not (place := _place(name)):
        return None
    found = {}
    with suppress(InputError):
        for part, files in _weights(place).items():
            with suppress(InputError, OSError):
                if files:
                    found[part] = _remembered(files, cache)
    return found


def fetch_parts(name: str, parts: Collection[str], progress: Progress) -> None:
    from studio.models import download

    # With its code, which fetching does not run: a model that needs it would otherwise pass for complete.
    download.fetch(name, progress, CONFIG if "" in parts else model_files.INDEX, parts.__contains__, code=True)
