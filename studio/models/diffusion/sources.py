"""Says which file or repository each part of a base comes from, and what has to be downloaded. Loads no weights."""

import functools
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.errors import InputError, StudioError
from studio.models import model_files
from studio.models.diffusion import bases
from studio.models.diffusion.bases import config_beside as config_beside
from studio.models.diffusion.catalog import FAMILIES, Traits
from studio.models.diffusion.catalog.part_kinds import PartKind
from studio.models.header import read_header
from studio.models.pretrained import GLANCING
from studio.models.scaled import weight_scales

PART_TITLES = {"text_encoder": "text encoder", "text_encoder_2": "second text encoder", "vae": "VAE"}
"""The parts that can have a file of their own, which the setting <part>_file names."""
SMALL_FILES_BYTES = 20 * 10**6
"""A bound on a pipeline's configurations and tokenizers."""

_RETRY_SECONDS = 120


@dataclass(frozen=True)
class Sources:
    files: Mapping[str, Path]
    """The parts that come from single files."""
    rest: str
    """The diffusers folder or hub name that has the other parts, and every configuration and tokenizer."""

    def wants(self, part: str) -> bool:
        """Whether its weights come from `rest`."""
        return model_files.has_weights(part) and part not in self.files


def part_in(file: Path) -> tuple[PartKind, int] | None:
    """The kind of model that a file of one part holds, and its width."""
    header = read_header(file)
    weight_scales(file, header)
    kinds = dict.fromkeys(part.kind for traits in FAMILIES for part in traits.other_parts.values())
    return next(((kind, width) for kind in kinds if (width := kind.width_in(header.shapes))), None)


def part_needed(traits: Traits, part: str, rest: str) -> tuple[PartKind, int | None] | None:
    """As `part_in` gives it. The width is None where only a download would tell."""
    if not (published := traits.other_parts.get(part)):
        return None
    width = published.width if rest == traits.repository else None
    with suppress(InputError):
        config = model_files.read_config(Path(rest).expanduser() / part / "config.json")
        width = config.get("text_config", config).get(published.kind.config_key)
    return published.kind, width


def suits(found: tuple[PartKind, int] | None, needed: tuple[PartKind, int | None] | None) -> bool:
    return bool(found and needed and found[0] == needed[0] and needed[1] in (None, found[1]))


def sources(base: bases.Base, config: str = "", part_files: Mapping[str, str] | None = None) -> Sources:
    own = {part: Path(name).expanduser().absolute() for part, name in (part_files or {}).items()}
    files, rest = own, str(base.path or base.name)
    if base.kind == "file" and base.path and base.traits:
        files, beside = dict.fromkeys(base.holds, base.path) | own, config_beside(base.path)
        # That folder has no weights, so it serves only if the files have them all.
        enough = all(part in files and (beside / part).is_dir() for part in base.traits.other_parts)
        rest = config or (str(beside) if enough else base.traits.repository)
        if rest == base.traits.repository:
            bases.check_size(base)
            if base.unmarked and not config:
                raise InputError(
                    f"By its name, {base.name} is {base.traits.title}, but it does not say which release it is. "
                    f"Set 'base_config' to that release's hub name or diffusers folder, such as {rest}."
                )
    for part, file in own.items():
        if not file.is_file():
            raise InputError(f"The setting '{part}_file' is '{file}', which is not a file.")
        found = part_in(file)
        if base.traits and not suits(found, part_needed(base.traits, part, rest)):
            raise InputError(
                f"{file.name} is not a {PART_TITLES[part]} for {base.name}, which is {base.traits.title}. "
                f"Choose another in the setting '{part}_file', or leave that empty."
            )
    return Sources(files, rest)


@functools.lru_cache(32)
def _peeked(repository: str, period: int) -> tuple[dict[str, Any], dict[str, int]] | str | None:
    """Remembered for a `period`, a refusal or a failure too, because the Train tab asks every few seconds."""
    from studio.models import download  # the hub's client is slow to import

    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return download.peek_pipeline(repository, Path(scratch), lambda index: bases.family_in(index, repository))
    except InputError as error:
        return str(error)
    except StudioError:
        return None  # the download will say why


def _part_sizes(repository: str, traits: Traits | None) -> Mapping[str, int] | None:
    """It refuses a model of another family, before any of its weights are downloaded."""
    if traits and repository == traits.repository:
        others = {name: part.download_bytes for name, part in traits.other_parts.items()}
        return {traits.denoiser: traits.download_bytes - sum(others.values()), **others}
    if GLANCING.get():
        return None
    if isinstance(peeked := _peeked(repository, int(time.monotonic() // _RETRY_SECONDS)), str):
        raise InputError(peeked)
    return peeked[1] if peeked else None


def to_download(found: Sources, traits: Traits | None) -> dict[str, int] | None:
    """The bytes of each part that is not here yet, or under "" those of the small files alone. None if not known."""
    if folder := model_files.local_path(found.rest, "base_config"):
        for part in model_files.part_names(model_files.read_index(folder)):
            if found.wants(part) and not (folder / part).is_dir():
                raise InputError(f"{folder} has no {part} folder, so this is not a complete diffusers model.")
        return {}
    from studio.models import download

    if folder := download.cached(found.rest, wants=found.wants):
        bases.family_in(model_files.read_index(folder), found.rest)
        return {}
    if (sizes := _part_sizes(found.rest, traits)) is None:
        return None
    wanted = [
        part for part in sizes if found.wants(part) and not download.cached(found.rest, wants={part}.__contains__)
    ]
    return {part: sizes[part] for part in wanted} or {"": SMALL_FILES_BYTES}
