"""Presents a configuration's folders as one dataset, under the names that Diptych's own reader knows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from studio.data import limits
from studio.data.pictures.decode import is_picture
from studio.data.pictures.model import with_trigger
from studio.data.pictures.names import fold
from studio.data.report import some
from studio.data.source import ZONES, Source, input_zone
from studio.errors import InputError
from studio.foreign.conversion import Note, Subset
from studio.text import read_text


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _pictures(subset: Subset) -> list[str]:
    listed = subset.listed_captions
    return [name for name in subset.files if is_picture(name) and (listed is None or _stem(name) in listed)]


def _caption_files(subset: Subset) -> dict[str, str]:
    """By the pictures' names."""
    names = {fold(name): name for name in subset.files} if subset.listed_captions is None else {}
    wanted = [(one, fold(_stem(one) + suffix)) for suffix in subset.caption_suffixes[::-1] for one in _pictures(subset)]
    return {picture: names[name] for picture, name in wanted if name in names}


def review_subsets(subsets: Sequence[Subset]) -> tuple[list[Note], list[str]]:
    """What the folders hold that the configuration passes over, and why they cannot be used, if so."""
    notes, problems = [], []
    for subset in subsets:
        pictures, captions = _pictures(subset), set(_caption_files(subset).values())
        if not pictures:
            problems.append(f"The folder {subset.name} holds no pictures to train on.")
        if len(subset.controls) > limits.MAX_INPUTS:
            problems.append(f"The folder {subset.name} has more than {limits.MAX_INPUTS} inputs, the limit.")
        used = {*pictures, *captions}
        if passed := [n for n in subset.files if n not in used and (is_picture(n) or n.endswith((".txt", ".caption")))]:
            why = f"Captions are read from {' or '.join(subset.caption_suffixes)} files of the pictures' names"
            why = why if subset.listed_captions is None else "Only what the metadata lists is read"
            notes.append(Note(f"({subset.name})", "", "approximated", f"{why}, so these are not: {some(passed)}."))
    return notes, problems


def _by_stem(files: Mapping[str, Path]) -> dict[str, tuple[str, Path]]:
    found = {name: path for name, path in files.items() if is_picture(name) and "/" not in name}
    return {fold(_stem(name)): (name.rpartition(".")[2], path) for name, path in found.items()}


def _caption(subset: Subset, picture: str, file: Path | None, scratch: Path) -> Path | None:
    """The user's own file, unless the configuration adds to what that says."""
    is_changed = subset.prefix or subset.suffix or subset.trigger
    try:
        if file and (not is_changed or file.stat().st_size > limits.MAX_CAPTION_BYTES):
            return file
        text = read_text(file) if file else (subset.listed_captions or {}).get(_stem(picture), "")
    except OSError as error:
        raise InputError(f"The caption of {picture} cannot be read: {error.strerror}.") from error
    lines = [line.strip() for line in text.split("\n") if line.strip()] or [subset.default_caption]
    lines = [" ".join(lines)] if subset.lines == "all" else lines
    lines = [f"{subset.prefix} {line} {subset.suffix}".strip() for line in lines]
    if not (text := "\n".join(with_trigger(line, subset.trigger) if subset.trigger else line for line in lines)):
        return None
    scratch.write_text(text, "utf-8")
    return scratch


def as_source(name: str, subsets: Sequence[Subset], scratch: Path) -> Source:
    """No file is copied. Captions that had to be put together are written into `scratch`."""
    source = Source(name, {})
    files, is_paired = source.files, any(subset.controls for subset in subsets)
    for number, subset in enumerate(subsets, 1):
        # The number keeps a name such as test or masks from being read as saying something.
        title = re.sub(r"^\d+_", "", subset.name)
        folder = f"{'reg/' * subset.is_regularisation}{number} {title}"
        folder += f"/{subset.repeats}_" if subset.repeats > 1 else ""
        home = f"{ZONES['target']}/{folder}" if is_paired else folder
        sides = {f"{ZONES[input_zone(at)]}/{folder}": _by_stem(one) for at, one in enumerate(subset.controls, 1)}
        masks = _by_stem(subset.masks)
        captions, written, taken = _caption_files(subset), [], set()
        for picture in _pictures(subset):
            stem = _stem(picture).replace("/", " - ")
            while fold(stem) in taken:  # a.png beside a.jpg
                stem += " (2)"
            taken.add(fold(stem))
            files[f"{home}/{stem}.{picture.rpartition('.')[2]}"] = subset.files[picture]
            own = subset.files[captions[picture]] if picture in captions else None
            if caption := _caption(subset, picture, own, scratch / f"{len(files)}.txt"):
                files[f"{home}/{stem}.txt"] = caption
                written.append(f"{home}/{stem}.txt")
            own_stem = fold(_stem(picture).rpartition("/")[2])
            for place, by_stem in sides.items():
                if found := by_stem.get(own_stem):
                    files[f"{place}/{stem}.{found[0]}"] = found[1]
            if found := masks.get(own_stem):  # by a word, since one in the stem, such as "before", overrules a folder
                files[f"masks/{folder}/{stem}-masklabel.{found[0]}"] = found[1]
        if written:
            source.edits.append({"op": "caption_lines", "use": subset.lines, "files": written, "pins": []})
    return source
