"""Decides which pictures make a pair, and which way round, addition by addition, so a later one undoes nothing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cmp_to_key

from studio.data.edits import choices
from studio.data.pictures.choices import Split
from studio.data.pictures.direction import Both, Cue, belong_together, guess_direction
from studio.data.pictures.halves import NARROWEST, halves, is_wide, look_side_by_side
from studio.data.pictures.manifest import Row
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Picture
from studio.data.pictures.names import Name, fold, sure_role
from studio.data.pictures.pairing import Match, pair_names
from studio.data.pictures.patterns import Family, Pattern, Side, families
from studio.data.source import Source

SIDE_BY_SIDE = "side by side in one picture (the left half is the input)"
_ENOUGH_TO_TELL = 3


@dataclass(frozen=True)
class Planned:
    input: Picture
    target: Picture
    rule: str
    """How the two were matched, to follow "N pairs"."""
    id: str = ""
    row: Row | None = None
    batch: int = 0
    doubt: str | None = None
    """Set if the direction is a guess: what the inputs are beside their targets, or "" if nothing told."""
    learnt: bool = False


@dataclass
class Arranger:
    source: Source
    pictures: dict[str, Picture]
    names: dict[str, Name]
    """A name that a learnt pattern pairs gets the base that it shares with its partner."""
    measurer: Measurer
    pairs: list[Planned] = field(default_factory=list)
    free: dict[str, Name] = field(default_factory=dict)
    further: list[str] = field(default_factory=list)
    """More inputs for a target that has one."""
    _batch: int = 0
    _patterns: set[Pattern] = field(default_factory=set)
    _directions: dict[str, Cue] = field(default_factory=dict)
    _unlisted: set[str] = field(default_factory=set)

    def _batch_of(self, *names: str | None) -> int:
        return max(self.source.batches.get(name or "", 0) for name in names)

    def _both(self, couples: Iterable[tuple[Name, Name]]) -> Both:
        return [(self.pictures[a.name], self.pictures[b.name]) for a, b in couples]

    def _direction(self, rule: str, pairs: Both) -> Cue:
        """A few more pairs of a known kind follow the earlier ones, whatever they look like."""
        known = self._directions.get(rule)
        cue = None if known and len(pairs) < _ENOUGH_TO_TELL else guess_direction(pairs, self.measurer)
        self._directions.setdefault(rule, cue := cue or (known[0] if known else True, ""))
        return cue

    def _release(self, unwanted: set[str]) -> None:
        """Parts the earlier pairs of these pictures, which a table or a partner has now claimed."""
        pairs, self.pairs = self.pairs, []
        for pair in pairs:
            if pair.row or not {pair.input.name, pair.target.name} & unwanted:
                self.pairs.append(pair)
            else:
                self.free |= {picture.name: self.names[picture.name] for picture in (pair.input, pair.target)}

    def _oriented(self, rows: Sequence[Row]) -> list[tuple[Row, str | None]]:
        """A table's rows of pairs, each the right way round and with its doubt."""
        if not rows[0].guessed:
            return [(row, None) for row in rows]
        both = [(self.pictures[row.input or ""], self.pictures[row.target]) for row in rows]
        # A set's shards lie in one folder, and must all go one way.
        shards = re.sub(r"(train|test|validation)?-\d+-of-\d+[^/]*$", "", rows[0].table)
        forwards, why = self._directions.get(shards) or self._direction(shards, both)
        return [(row if forwards else replace(row, input=row.target, target=row.input or ""), why) for row in rows]

    def oriented_all(self, rows: list[Row]) -> list[Row]:
        """For single pictures: where the columns do not say which is the finished one, the pictures do."""
        tables = defaultdict(list)
        for row in rows:
            if row.guessed and row.input in self.pictures:
                tables[row.table].append(row)
        turned = {a: b for listed in tables.values() for a, (b, _) in zip(listed, self._oriented(listed), strict=True)}
        return [turned.get(row, row) for row in rows]

    def _by_table(self, table: str, rows: list[Row], is_first: bool) -> None:
        listed = {name for row in rows for name in (row.input or "", row.target)}
        more = {name for row in rows for name in row.more if name}
        if listed & self.source.files.keys() - self.free.keys():
            self._release(listed)
        for row, doubt in self._oriented(rows):
            input, target = self.pictures[row.input or ""], self.pictures[row.target]
            self.pairs.append(Planned(input, target, f"listed in {table}", "", row, self._batch, doubt))
        for name in listed | more:
            self.free.pop(name, None)
        if is_first and listed & self.source.files.keys():
            # Beside a table of pairs, a file that it leaves out may have been left out on purpose.
            home, folders = table[: table.rfind("/") + 1], {self.names[name].folder for name in listed}
            here = (n for n in self.free.values() if n.name.startswith(home) or n.folder in folders)
            self._unlisted.update(n.name for n in here if self._batch_of(n.name) == self._batch)

    def _is_new(self, *names: Name) -> bool:
        """Files that were left alone before are paired only with one that has come since."""
        return any(self._batch_of(n.name) == self._batch and n.name not in self._unlisted for n in names)

    def _take(self, matches: Iterable[Match], why: str = "") -> None:
        by_rule = defaultdict(list)
        for match in matches:
            by_rule[match.rule, match.guessed].append(match)
        for (rule, guessed), group in by_rule.items():
            both = self._both((match.input, match.target) for match in group)
            if guessed and not group[0].sides:
                # Two additions may well both number their pictures from 1.
                apart = all(self._batch_of(a.name) != self._batch_of(b.name) for a, b in both)
                elsewhere = apart and group[0].input.folder != group[0].target.folder
                if elsewhere and len(both) > 1 and not belong_together(both, self.measurer):
                    continue
                forwards, why = self._direction(rule, both)
                group = group if forwards else [match.reversed() for match in group]
            rule = group[0].rule
            for match in group:
                input, target = (self.pictures[self.free.pop(n.name).name] for n in (match.input, match.target))
                doubt = why if guessed else None
                self.pairs.append(Planned(input, target, rule, match.id, None, self._batch, doubt, bool(match.sides)))

    def _by_words(self) -> None:
        # A picture that was split for want of a partner is whole again if the partner comes.
        split = {p.target.name: self.names[p.target.name] for p in self.pairs if p.target.half}
        split = {name: parsed for name, parsed in split.items() if parsed.role or not is_wide(self.pictures[name])}
        earlier = [self.names[picture.name] for pair in self.pairs if not pair.target.half for picture in _sides(pair)]
        matches = [m for m in pair_names((split | self.free).values(), earlier)[0] if self._is_new(m.input, m.target)]
        matches = [m for m in matches if not (m.guessed and {m.input.name, m.target.name} & split.keys())]
        if whole := {name.name for m in matches for name in (m.input, m.target)} & split.keys():
            self._release(whole)
        self._take(matches)

    def _order(self, family: Family, first: Side, second: Side) -> tuple[Cue, bool]:
        """Which of two sides is the input, and whether that is a guess."""
        couples = [(a, family[second][at]) for at, a in family[first].items() if at in family[second]]
        if not couples:
            return (True, ""), True
        a, b = couples[0]
        for one, other in ((sure_role(a), sure_role(b)), (a.role, b.role)):
            if one != other and ((sure_role(a) or sure_role(b)) or (one and other)):
                return (one == "input" or other == "target", ""), False
        if a.role == b.role == "input":
            return (True, ""), False
        return self._direction(f"{first} {second}", self._both(couples)), True

    def _take_family(self, family: Family) -> None:
        sides = list(family)

        def order(first: Side, second: Side) -> int:
            if sides.index(first) > sides.index(second):
                return -order(second, first)
            return -1 if self._order(family, first, second)[0][0] else 1

        target = max(sides, key=cmp_to_key(order))
        # Of the others, the one that most targets have; and of several controls or scales, the first.
        input = max((side for side in sides if side != target), key=lambda side: len(family[side]))
        (_, why), guessed = self._order(family, *sorted((input, target), key=sides.index))
        matches, shown = [], tuple[str, ...]()
        for at, b in family[target].items():
            if a := family[input].get(at):
                rest = min(target.rest(b), input.rest(a), key=len)
                shown = shown or (input.shown(a, rest), target.shown(b, rest))
                matches.append(Match(a, b, rest or b.folder.rpartition("/")[2], guessed, shown))
                self.names |= {name.name: replace(name, base=rest) for name in (a, b)}
                others = (family[side][at].name for side in sides if side not in (input, target) and at in family[side])
                self.further += [self.free.pop(name).name for name in others]
        self._take(matches, why)

    def _by_patterns(self) -> None:
        names = [name for name in self.free.values() if name.name not in self._unlisted]
        if any(map(self._is_new, names)):
            for family in families(names, self.pictures, self.measurer, self._patterns):
                if any(self._is_new(*side.values()) for side in family.values()):
                    self._take_family(family)

    def _further_inputs(self) -> None:
        """musubi-tuner's a_1.png beside a_0.png, and ai-toolkit's control2/ beside control1/."""

        def place(name: Name) -> tuple[str, str]:
            return re.sub(r"_?\d$", "", name.folder), fold(name.stem)

        inputs = [self.names[pair.input.name] for pair in self.pairs if not pair.row]
        inputs = [name for name in inputs if name.folder_role == "input"]
        in_folders = {place(name) for name in inputs}
        numbered = {(n.folder, fold(found[1])) for n in inputs if (found := re.fullmatch(r"(.+)_0+", n.stem))}
        targets = {self.names[pair.target.name].stem for pair in self.pairs}
        for name in list(self.free.values()):
            found = re.fullmatch(r"(.+)_\d+", name.stem)
            in_a_series = found and found[1] in targets and (name.folder, fold(found[1])) in numbered
            if in_a_series or (name.folder[-1:].isdigit() and place(name) in in_folders):
                self.further.append(self.free.pop(name.name).name)

    def _split(self, new: list[Name]) -> None:
        chosen = choices(self.source.edits, Split)
        whole = [self.pictures[n.name] for n in new if n.name in self.free and n.name not in self._unlisted]
        whole = [picture for picture in whole if picture.size[0] >= NARROWEST]
        # Beside other pairs, a lone picture is more likely one whose partner is missing.
        if any(not pair.target.half for pair in self.pairs):
            whole = [picture for picture in whole if is_wide(picture) and not sure_role(self.names[picture.name])]
        found = {p.name for p in whole} if whole and look_side_by_side(whole, self.measurer) else set()
        for picture in [self.pictures[name.name] for name in new if name.name in self.free]:
            choice = chosen(picture.name)
            if picture.size[0] >= NARROWEST and (choice.on if choice else picture.name in found):
                stem = self.free.pop(picture.name).stem
                self.pairs.append(Planned(*halves(picture), SIDE_BY_SIDE, stem, batch=self._batch, doubt=""))

    def arrange(self, names: Iterable[Name], rows: Iterable[Row]) -> None:
        """`names` are the pictures that are files. A row acts from the addition that brought the last of its files."""
        new: dict[int, list[Name]] = defaultdict(list)
        tables: dict[int, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for name in names:
            new[self._batch_of(name.name)].append(name)
        for row in rows:
            tables[self._batch_of(row.table, row.input, row.target)][row.table].append(row)
        seen: set[str] = set()
        for batch in sorted({*new, *tables}):
            self._batch = batch
            self.free |= {name.name: name for name in new[batch]}
            for table, listed in tables[batch].items():
                self._by_table(table, listed, table not in seen)
                seen.add(table)
            self._by_words()
            self._by_patterns()
            self._further_inputs()
            self._split(new[batch])


def _sides(pair: Planned) -> tuple[Picture, Picture]:
    return pair.input, pair.target
