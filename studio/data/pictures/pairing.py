"""Pairs files by their names alone. Stems must match whole: nothing is ever matched by a prefix."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import combinations

from studio.data.pictures.names import Name, Role, fold, folder_role, in_zone, sure_role

_LOSSY = ("jpg", "jpeg", "jfif", "heic", "heif", "avif", "webp")


@dataclass(frozen=True)
class Match:
    input: Name
    target: Name
    id: str
    guessed: bool = False
    """The names pair the two but do not say which is the input."""
    sides: tuple[str, ...] = ()
    """The input's and the target's pattern, where these were learnt from the names."""

    def reversed(self) -> "Match":
        return Match(self.target, self.input, self.id, self.guessed, self.sides[::-1])

    @property
    def rule(self) -> str:
        """How the two were matched, to follow "N pairs"."""
        a, b = self.input, self.target
        if in_zone(a) and in_zone(b) and a.role != b.role:
            return "from the Input and Target zones, matched by name"
        if in_zone(a) != in_zone(b):
            return f"matched by name, with one side from the {'Input' if in_zone(a) else 'Target'} zone"
        if self.sides:
            return f"matched by name, from {self.sides[0]} to {self.sides[1]}"
        if a.word == "condlabel":
            return "in OneTrainer's layout (-condlabel is the input)"
        if a.folder != b.folder and fold(a.stem) == fold(b.stem):
            first, second = (
                next((f for f in reversed(x.folder.split("/")) if f not in y.folder.split("/")), x.folder or ".")
                for x, y in ((a, b), (b, a))
            )
            return f"with the same name in {first}/ (inputs) and {second}/ (targets)"
        if fold(a.stem) == fold(b.stem):
            return f"with the same name (.{a.suffix} is the input and .{b.suffix} the target)"
        return f"matched by name, from {_pattern(a)} to {_pattern(b)}"


def _pattern(name: Name) -> str:
    """The stem with a star for the part that differs from pair to pair."""
    if not name.word or not name.base:
        return name.word or "*"
    written = name.name.rpartition("/")[2].rpartition(".")[0]  # the first of several inputs is read under another stem
    stem = written.lower()
    return "*" + stem[len(name.base) :] if written.startswith(name.base) else stem[: -len(name.base)] + "*"


Reading = Callable[[Name], tuple[Role, Hashable, str]]
"""One way to read a name: its role, the place where its partner must be, and the stem they share."""


class _Matcher:
    def __init__(self, names: Iterable[Name]) -> None:
        self.free = {name.name: name for name in sorted(names, key=lambda name: name.name)}
        self.matches: list[Match] = []

    def take(self, a: Name, b: Name, id: str, guessed: bool = False) -> None:
        del self.free[a.name], self.free[b.name]
        self.matches.append(Match(a, b, id or b.folder.rpartition("/")[2] or b.stem, guessed))

    def by(self, reading: Reading, guessed: bool = False, allowed: Callable[[Name, Name], bool] | None = None) -> None:
        # Exact spelling first, so that a.png and A.png can both exist; then the extension as a tie-break.
        for spelling, with_suffix in ((str, False), (fold, False), (fold, True)):
            places: dict[Hashable, dict[Role, list[Name]]] = defaultdict(lambda: defaultdict(list))
            for name in self.free.values():
                role, place, stem = reading(name)
                places[place, spelling(stem), with_suffix and name.suffix][role].append(name)
            for roles in places.values():
                if len(roles["input"]) == len(roles["target"]) == 1:
                    a, b = roles["input"][0], roles["target"][0]
                    if not allowed or allowed(a, b):
                        self.take(a, b, reading(b)[2], guessed)

    def by_extension(self, roles_present: set[Role]) -> None:
        twins = defaultdict(list)
        for name in self.free.values():
            # Beside a target/ folder, input/a.png and input/a.jpg are two inputs, not a pair.
            if not (name.role and {"input", "target"} <= roles_present):
                twins[name.folder, fold(name.stem)].append(name)
        for names in twins.values():
            if len(names) == 2 and names[0].suffix != names[1].suffix:
                # Drawings and label maps are usually saved without loss, and photographs are not.
                a, b = sorted(names, key=lambda name: (name.suffix in _LOSSY, name.suffix))
                self.take(a, b, b.stem, guessed=True)

    def by_unknown_folders(self, allowed: Callable[[Name, Name], bool]) -> None:
        homes = defaultdict(list)
        for name in self.free.values():
            homes[fold(name.stem)].append(name)
        sizes = Counter(name.folder for name in self.free.values())
        shared = Counter(
            (a.folder, b.folder)
            for names in homes.values()
            if len(names) == 2
            for a, b in combinations(names, 2)
            if a.folder != b.folder and a.held_out == b.held_out and not (a.folder_caption and b.folder_caption)
            if allowed(a, b)
        )
        folders = defaultdict(list)
        for name in self.free.values():
            folders[name.folder].append(name)
        for (first, second), count in shared.items():
            if 2 * count > min(sizes[first], sizes[second]):
                self._by_two_folders(first, second, folders[first] + folders[second])

    def _by_two_folders(self, first: str, second: str, names: list[Name]) -> None:
        one, other = (folder_role(folder.rpartition("/")[2]) for folder in (first, second))
        if one != other and (one == "target" or other == "input"):
            first, second = second, first
        roles: dict[str, Role] = {first: "input", second: "target"}
        # Beside images/, a folder of unknown name may as well hold what is to be made of them.
        guessed = one == other or not any(map(sure_role, names))
        within = _Matcher(name for name in names if name.name in self.free)
        within.by(lambda n: (roles[n.folder], None, n.stem))
        for match in within.matches:
            self.take(match.input, match.target, match.id, guessed)


def _beside_plain(role: Role, words: Callable[[str], bool]) -> Reading:
    """`a_sketch.png` beside `a.png`: only one of the two carries a word."""
    other: Role = "target" if role == "input" else "input"
    return lambda n: (role, n.folder, n.base) if n.word_role == role and words(n.word) else (other, n.folder, n.stem)


def pair_names(names: Iterable[Name], earlier: Iterable[Name] = ()) -> tuple[list[Match], list[Name]]:
    """Returns the pairs and the files left over. The surest readings go first. `earlier` are paired already."""
    matcher = _Matcher(names)
    scopes = {(name.role, name.scope) for name in matcher.free.values()}
    roles_present = {role for role, _ in scopes}
    scopes |= {(name.role, name.scope) for name in earlier}

    def has_no_partner_at_home(a: Name, b: Name) -> bool:
        return any(not {("input", name.scope), ("target", name.scope)} <= scopes for name in (a, b))

    matcher.by(_beside_plain("input", lambda word: word == "condlabel"))
    matcher.by(lambda n: (n.folder_role, n.scope, n.stem))
    matcher.by(lambda n: (n.word_role, n.folder, n.base))
    matcher.by(lambda n: (n.role, n.scope, n.base))
    for role in ("input", "target"):
        matcher.by(_beside_plain(role, lambda word: len(word) > 1), allowed=lambda a, b: not (a.word and b.word))
    matcher.by(lambda n: (n.folder_role, n.held_out, n.stem), allowed=has_no_partner_at_home)
    matcher.by(lambda n: (n.role, n.held_out, n.base or n.name), allowed=has_no_partner_at_home)
    matcher.by_extension(roles_present)
    matcher.by_unknown_folders(has_no_partner_at_home)
    return matcher.matches, list(matcher.free.values())
