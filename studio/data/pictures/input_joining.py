"""Finds the files that join each pair as its further inputs, by their names and by the additions that brought them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from studio.data.pictures.input_names import InputNames
from studio.data.pictures.names import Name, fold, in_zone

Pair = Sequence[Name]
"""A target's name, and then its input's."""


def _scene_names(names: Sequence[Name]) -> Iterable[tuple[Name, set[str]]]:
    """Each with what its pair may be called. A word that all of them end in, as in a_wood.png, is not part of that."""
    cuts = [re.fullmatch(r"(.+)[-_. ]([^\W\d_]+)", name.stem) for name in names]
    common = len(names) > 1 and len({cut and fold(cut[2]) for cut in cuts}) == 1
    for name, cut in zip(names, cuts, strict=True):
        yield name, {name.stem, name.base, *([cut[1]] if cut and common else [])}


def _scene(name: Name) -> str:
    return name.base if len(name.word) > 1 else name.stem


class Joiner:
    """`pairs` are all that the files make. `batches` and `renewed` are as a `Source` has them."""

    def __init__(
        self,
        names: InputNames,
        batches: Mapping[str, int],
        pairs: Sequence[Pair] = (),
        renewed: Mapping[str, int] | None = None,
    ) -> None:
        self._names, self._batches, self._renewed = names, batches, renewed or {}
        self._named: dict[int, dict[str, list[Name]]] = defaultdict(lambda: defaultdict(list))
        self._shared: dict[int, list[Name]] = defaultdict(list)
        columns = defaultdict(list)
        for name in sorted(names.further.values(), key=lambda name: name.name):
            if name.name in names.shared:
                self._shared[names.numbers[name.name]].append(name)
            else:
                columns[names.numbers[name.name], name.folder].append(name)
        for (number, _), column in columns.items():
            for name, stems in _scene_names(column):
                for stem in set(map(fold, stems)):
                    self._named[number][stem].append(name)
        self._with_pairs = {self._batch(name) for pair in pairs for name in pair}
        self._owners: dict[str, set[str]] = {}
        """For a file that is named like some pair, the pictures of the pairs that it belongs to."""
        for number in self._named:
            self._assign(number, pairs)

    def _batch(self, name: Name) -> int:
        return self._batches.get(name.name, 0)

    def arrival(self, name: str) -> int:
        """The last addition that brought a file of this name."""
        return self._renewed.get(name) or self._batches.get(name, 0)

    def _is_loose(self, name: Name) -> bool:
        """Its folders do not say which set it belongs to."""
        return in_zone(name) or name.name in self._names.chosen

    def _alike(self, number: int, pair: Pair) -> Iterator[tuple[str, list[Name]]]:
        """For each thing that the pair may be called, the surest first, the files that are called so."""
        scopes = {name.scope for name in pair}
        for stem in dict.fromkeys(stem for name in pair for stem in (name.stem, name.base)):
            # house_a and house_b have one base, and are two scenes.
            found = [
                name
                for name in self._named[number].get(fold(stem), ())
                if name.scope in scopes or (self._is_loose(name) and stem)
                if len(name.word) != 1 or fold(name.stem) == fold(stem)
            ]
            yield stem, found

    def _claim(self, name: Name, pair: Pair, served: set[str]) -> tuple[int, ...]:
        """A file is for the pair that it came with, or else for one that was there, or else for the next to come."""
        batch, theirs = self._batch(name), [*map(self._batch, pair)]
        return (
            batch in theirs,
            -max(batch, *theirs),
            bool(name.scope) and any(name.scope == own.scope for own in pair),
            any(_scene(name) == _scene(own) for own in pair),
            pair[0].name not in served,
            in_zone(name) == in_zone(pair[-1]),
            not self._is_loose(name) and name.scope == pair[0].scope,
        )

    def _assign(self, number: int, pairs: Sequence[Pair]) -> None:
        """Two projects may both have a house20, and each must keep its own inputs."""
        rivals: dict[Name, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
        for pair in pairs:
            for name in {name for _, found in self._alike(number, pair) for name in found}:
                rivals[name][fold(_scene(pair[0]))].append(pair)
        served: set[str] = set()
        before, batch = set[str](), 0
        for name in sorted(rivals, key=self._batch):
            if self._batch(name) != batch:
                before, batch = set(served), self._batch(name)
            owners = self._owners[name.name] = set()
            for namesakes in rivals[name].values():
                claims = [self._claim(name, pair, before) for pair in namesakes]
                best = [pair for pair, claim in zip(namesakes, claims, strict=True) if claim == max(claims)]
                # A zone's a.png belongs to neither of two sets that have the same claim to it.
                if len({(pair[0].scope, max(map(self._batch, pair))) for pair in best}) == 1:
                    owners.update(own.name for pair in best for own in pair)
            served |= owners

    def _named_like(self, number: int, pair: Pair) -> list[Name]:
        own, scopes, suffixes = {n.name for n in pair}, {n.scope for n in pair}, {n.suffix for n in pair}
        for stem, found in self._alike(number, pair):
            if found := [name for name in found if own & self._owners.get(name.name, own)]:
                ranks = [(self.arrival(n.name), n.stem == stem, n.scope in scopes, n.suffix in suffixes) for n in found]
                return sorted(found, key=dict(zip(found, ranks, strict=True)).__getitem__, reverse=True)
        return []

    def _shared_with(self, number: int, pair: Pair) -> list[Name]:
        """A shared picture serves the pairs around it, and those that come later without one."""
        theirs, ranks = [*map(self._batch, pair)], {}
        for name in self._shared.get(number, ()):
            home, batch = () if in_zone(name) else name.scope, self._batch(name)
            is_around = pair[0].scope[: len(home)] == home
            # One that came with pairs of its own replaces nothing in the pairs that were there.
            is_for_others = batch in self._with_pairs and batch not in theirs
            if is_around or batch < max(theirs):
                when = batch if is_for_others else self.arrival(name.name)
                ranks[name] = (not (is_for_others and batch > max(theirs)), when, is_around, len(home))
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def candidates(self, number: int, pair: Pair) -> list[str]:
        """The files that could be this input of the pair. Each gives way to those before it."""
        named = self._named_like(number, pair) if number in self._named else []
        return [name.name for name in (*named, *self._shared_with(number, pair))]

    def join(self, pairs: Sequence[Pair]) -> list[dict[int, str]]:
        """For each pair, the files by their numbers."""
        joined = [
            {number: found[0].name for number in self._shared if (found := self._shared_with(number, pair))}
            for pair in pairs
        ]
        for number in self._named:
            named = [next(iter(self._named_like(number, pair)), None) for pair in pairs]
            # Pairs that were made by hand may have the same name too.
            claims = Counter(name for name, _ in {(n.name, p[0].scope) for n, p in zip(named, pairs, strict=True) if n})
            for files, name, pair in zip(joined, named, pairs, strict=True):
                if name and (
                    name.name in self._owners
                    or claims[name.name] == 1
                    or (not self._is_loose(name) and name.scope == pair[0].scope)
                ):
                    files[number] = name.name
        return joined
