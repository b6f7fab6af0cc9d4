"""The captions and masks that belong to pictures."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from PIL import ImageFilter

from studio.data import limits
from studio.data.account import Ledger
from studio.data.edits import choices
from studio.data.pictures.choices import CaptionLines
from studio.data.pictures.decode import is_picture
from studio.data.pictures.direction import COLOURLESS, sample
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Picture
from studio.data.pictures.names import Name, fold, parse
from studio.data.pictures.paths import folders_above
from studio.data.report import Finding, Fix, some
from studio.data.source import Source, is_paperwork
from studio.text import plural

_MASK_FOLDER = re.compile(r"(?<![a-z])(masks?|mattes?|alphas?)(?![a-z])|masked.?loss|lossmask", re.IGNORECASE)
_MOST_OWNERS = 16


class Companions:
    """Finds a picture's caption or mask: in its own folder first, then anywhere in the same set."""

    def __init__(self, names: list[Name], batches: Mapping[str, int] | None = None, of: Iterable[Name] = ()) -> None:
        self._index: dict[tuple[object, str], list[str]] = defaultdict(list)
        for name in names:
            stem = fold(name.base if name.word_role == "mask" and is_picture(name.name) else name.stem)
            self._index[name.folder, stem].append(name.name)
            self._index[name.scope, stem].append(name.name)
            if name.scope and name.scope[-1].lower() in ("caption", "captions", "prompts", "text", "txt"):
                self._index[name.scope[:-1], stem].append(name.name)
        # One that came together with a picture of its name is that picture's, and no earlier or later one's.
        self._batches = batches = batches or {}
        self._spoken_for = {
            found
            for picture in (of if batches else ())
            for found in self._named_like([picture])
            if batches.get(found, 0) == batches.get(picture.name, 0)
        }

    def _named_like(self, pictures: Collection[Name]) -> list[str]:
        places = [(n.folder, stem) for n in pictures for stem in (n.stem, f"{n.stem}.{n.suffix}")]
        bases = [(n, n.base or "caption") for n in pictures if n.base != n.stem]
        keys = [
            *places,
            *((n.folder, b) for n, b in bases),
            *((n.scope, n.stem) for n in pictures),
            *((n.scope, b) for n, b in bases),
        ]
        return list(dict.fromkeys(name for place, stem in keys for name in self._index.get((place, fold(stem)), [])))

    def find(self, *pictures: Name) -> list[str]:
        own = {self._batches.get(picture.name, 0) for picture in pictures}
        return [n for n in self._named_like(pictures) if n not in self._spoken_for or self._batches.get(n, 0) in own]


class Captions:
    """The caption files. Those that belong to a picture are read at once, so asking for one later changes nothing."""

    def __init__(self, source: Source, suffixes: tuple[str, ...], pictures: Collection[Name], ledger: Ledger) -> None:
        self.files = [name for name in source.files if name.lower().endswith(suffixes)]
        self._companions = Companions(list(map(parse, self.files)), source.batches, pictures)
        self.texts: dict[str, str] = {}
        self.alternatives: dict[str, tuple[str, ...]] = {}
        self.unreadable: dict[str, str] = {}
        self.undecided: set[str] = set()
        """Those of several lines, about which the user has not chosen."""
        self.owned = dict.fromkeys(name for picture in pictures for name in self._companions.find(picture))
        chosen = choices(source.edits, CaptionLines)
        for name in self.owned:
            try:
                if source.files[name].stat().st_size > limits.MAX_CAPTION_BYTES:
                    limit = f"the limit is {limits.MAX_CAPTION_BYTES // 10**6} MB"
                    self.unreadable[name] = f"{name} is too large to be a caption: {limit}."
                    continue
                lines = [line for line in ledger.read_text(name, source.files[name]).split("\n") if line.strip()]
            except OSError as error:
                self.unreadable[name] = f"{name} cannot be read: {error.strerror}."
                continue
            if not (choice := chosen(name)) and len(lines) > 1:
                self.undecided.add(name)
            use, lines = choice.use if choice else "all", [" ".join(line.split()) for line in lines]
            self.texts[name] = " ".join(lines if use == "all" else lines[:1])
            if use == "alternatives":
                self.alternatives[name] = tuple(lines[1:])

    def named_like(self, *pictures: Name) -> list[str]:
        return [name for name in self._companions.find(*pictures) if name in self.texts]

    def find(self, *pictures: Name) -> tuple[str, list[str]]:
        """The caption, and the files that say just that or nothing."""
        files = self.named_like(*pictures)
        text = next(filter(None, map(self.texts.get, files)), "")
        return text, [name for name in files if self.texts[name] in (text, "")]

    def lines_finding(self, used: Collection[str]) -> Iterator[Finding]:
        if files := [name for name in self.files if name in self.undecided and name in used]:
            message = (
                f"Several lines are joined into one caption in {plural(len(files), 'file')}: {some(files)}. "
                "If each line is a caption of its own, training can draw one at random each time."
            )
            labels = {"alternatives": "Draw one at random", "first": "Use the first line", "all": "Keep them joined"}
            fixes = [Fix(label, {"op": "caption_lines", "use": use, "files": files}) for use, label in labels.items()]
            yield Finding("caption-lines", "note", files, message, fixes=fixes)

    @property
    def lone(self) -> list[str]:
        return [name for name in self.files if name not in self.owned and not is_paperwork(name)]


def with_own_caption(names: Iterable[Name], files: Iterable[str], suffixes: tuple[str, ...]) -> set[str]:
    """The pictures beside which lies a caption of their very name."""
    stems = {fold(name.rpartition(".")[0]) for name in files if name.lower().endswith(suffixes)}
    return {n.name for n in names if fold(n.name) in stems or fold(n.name.rpartition(".")[0]) in stems}


def _is_two_toned(picture: Picture) -> bool:
    """Broad areas of black and of white. A line drawing's black is too thin."""
    small = picture.load(128).convert("L").resize((96, 96))
    levels, black = np.asarray(small), np.asarray(small.filter(ImageFilter.MaxFilter(5))) < 32
    return bool(((levels < 32) | (levels > 223)).mean() > 0.85 and black.mean() > 0.05 and levels.max() > 223)


def in_mask_folders(
    names: Collection[Name], pictures: Mapping[str, Picture], measurer: Measurer, source: Source, paired: bool
) -> Iterator[Name]:
    """The pictures of folders that hold other pictures' masks, each moved into its owner's set.

    Such a folder repeats the names of its neighbours, has no colour, and is named as masks are. For single pictures,
    where it cannot be a side of pairs, it may instead look as masks do.
    """
    folders: dict[str, list[Name]] = defaultdict(list)
    under: dict[tuple[str, str], list[Name]] = defaultdict(list)
    for name in names:
        folders[name.folder].append(name)
        for above in folders_above(name.name):
            under[above, fold(name.stem)].append(name)

    def owner(mask: Name, root: str, home: str) -> Name | None:
        near, own = under[root, fold(mask.stem)], source.batches.get(mask.name, 0)
        near = [n for n in near if not f"{n.folder}/".startswith(home)] if len(near) <= _MOST_OWNERS else []
        tail = f"{mask.folder}/".removeprefix(home)
        near = [n for n in near if tail and f"/{n.folder}/".endswith(f"/{tail}")] or near
        near = [n for n in near if source.batches.get(n.name, 0) == own] or near
        return near[0] if len({n.scope for n in near}) == 1 else None

    for folder, inside in folders.items():
        parts = folder.split("/")
        named = [at for at, part in enumerate(parts) if _MASK_FOLDER.search(part)]
        if not folder or (paired and not named):
            continue
        at = named[-1] if named else len(parts) - 1
        owners = [owner(name, "/".join(parts[:at]), "/".join(parts[: at + 1]) + "/") for name in inside]
        if 2 * sum(map(bool, owners)) <= len(owners):
            continue
        some_of = [pictures[name.name] for name in sample(inside, 6)]
        colourless = all(facts.style[1] < COLOURLESS for facts in measurer.facts(some_of))
        theirs = [pictures[name.name] for name in sample(list(filter(None, owners)), 6)]
        if colourless and (named or (all(map(_is_two_toned, some_of)) and not any(map(_is_two_toned, theirs)))):
            for name, found in zip(inside, owners, strict=True):
                yield replace(name, folder_role="mask", word="", word_role="", scope=(found or name).scope)
