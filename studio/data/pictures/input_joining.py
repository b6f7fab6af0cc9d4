"""Finds the files that join each pair as its further inputs, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from studio.data.pictures.input_names import Home, InputNames
from studio.data.pictures.names import Name, fold, in_zone


def _scene_names(names: Sequence[Name]) -> Iterable[tuple[Name, set[str]]]:
    """Each with what its pair may be called. A word that all of them end in, as in a_wood.png, is not part of that."""
    cuts = [re.fullmatch(r"(.+)[-_. ]([^\W\d_]+)", name.stem) for name in names]
    common = len(names) > 1 and len({cut and fold(cut[2]) for cut in cuts}) == 1
    for name, cut in zip(names, cuts, strict=True):
        yield name, {name.stem, name.base, *([cut[1]] if cut and common else [])}


class Joiner:
    def __init__(self, names: InputNames, batches: dict[str, int]) -> None:
        self._names, self._batches = names, batches
        self._named: dict[int, dict[str, list[Name]]] = defaultdict(lambda: defaultdict(list))
        self._shared: dict[Home, dict[int, str]] = defaultdict(dict)
        columns = defaultdict(list)
        for name in sorted(names.further.values(), key=lambda name: name.name):
            if name.name in names.shared:
                self._shared[() if in_zone(name) else name.scope][names.numbers[name.name]] = name.name
            else:
                columns[names.numbers[name.name], name.folder].append(name)
        for (number, _), column in columns.items():
            for name, stems in _scene_names(column):
                for stem in set(map(fold, stems)):
                    self._named[number][stem].append(name)

    def _is_loose(self, name: Name) -> bool:
        """Its folders do not say which set it belongs to."""
        return in_zone(name) or name.name in self._names.chosen

    def _named_like(self, number: int, pair: Sequence[Name]) -> Name | None:
        scopes, suffixes = {name.scope for name in pair}, {name.suffix for name in pair}
        for stem in (stem for name in pair for stem in (name.stem, name.base)):
            # house_a and house_b have one base, and are two scenes.
            found = [
                name
                for name in self._named[number].get(fold(stem), ())
                if name.scope in scopes or (self._is_loose(name) and stem)
                if len(name.word) != 1 or fold(name.stem) == fold(stem)
            ]
            if found:
                return max(
                    found,
                    key=lambda n: (
                        n.stem == stem,
                        self._batches.get(n.name, 0),
                        n.scope in scopes,
                        n.suffix in suffixes,
                    ),
                )
        return None

    def join(self, pairs: Sequence[Sequence[Name]]) -> list[dict[int, str]]:
        """For each pair, given as its target's and its input's name, the files by their numbers."""
        joined: list[dict[int, str]] = []
        for pair in pairs:
            scope = pair[0].scope
            joined.append({n: f for end in range(len(scope) + 1) for n, f in self._shared.get(scope[:end], {}).items()})
        for number in self._named:
            found = [self._named_like(number, pair) for pair in pairs]
            # A zone's a.png belongs to neither of two sets that both have an a.png.
            claims = Counter(name for name, _ in {(n.name, p[0].scope) for n, p in zip(found, pairs, strict=True) if n})
            for files, name, pair in zip(joined, found, pairs, strict=True):
                if name and (claims[name.name] == 1 or (not self._is_loose(name) and name.scope == pair[0].scope)):
                    files[number] = name.name
        return joined
