"""Gives each pair its further inputs, after the edits, which know a pair by its target and its leading input."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from studio.data.limits import MAX_INPUTS
from studio.data.pictures.edits import Edited
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.pictures.names import in_zone, natural
from studio.data.pictures.references import UNLIKE, Kind, kind_of_input
from studio.data.report import Finding, Fix, some
from studio.text import plural

LACKING = "for lack of an input"
REPLACED = "replaced by another picture"
Inputs = dict[int, Picture]


def _use(count: int, label: str) -> Fix:
    return Fix(label, {"op": "input_count", "count": count})


def _dismiss(files: list[str]) -> Fix:
    return Fix("Dismiss", {"op": "ignore", "files": files})


def _missing(place: int, targets: list[str], listed: bool = False) -> str:
    lost, remedy = plural(len(targets), "pair"), "Correct the table." if listed else "Add a picture of the same name."
    return f"Input {place} is missing for {some(targets)}, which leaves out {lost}. {remedy}"


class SeveralInputs:
    """Of `items`, all that are not excluded have the same number of inputs.

    They are copies, as the next edit must find the state's own as a replay leaves them.
    """

    def __init__(self, state: Edited, items: list[Item], measurer: Measurer) -> None:
        self.items = items = [copy.copy(item) for item in items]
        self._state, self._measurer = state, measurer
        self._inputs = state.inputs(items)
        self._have = Counter(number for inputs in self._inputs.values() for number in inputs)
        self._numbers = self._numbers_in_use()
        self._lacking: dict[int, list[Item]] = {}
        for item in items:
            inputs = self._inputs[item.key]
            missing = [place for place, number in enumerate(self._numbers, 1) if number not in inputs]
            if missing and not item.excluded:
                self._lacking.setdefault(missing[0], []).append(item)
                item.excluded, item.left_out = True, LACKING
        self._complete = [item for item in items if self._inputs[item.key].keys() >= set(self._numbers)]
        self._kinds = self._decide() if len(self._numbers) > 1 and self._complete else {}
        for item in items:
            own = self._inputs[item.key]
            if used := [self._marked(own[number], number) for number in self._numbers if number in own]:
                item.input, item.more_inputs = used[0], tuple(used[1:])
        self.outcome = {number: number in self._kinds and self._kinds[number].reference for number in self._numbers}
        self.joined = {picture.name for inputs in self._inputs.values() for picture in inputs.values()}
        lone = sorted(state.further.keys() - self.joined - state.ignored, key=natural)
        self._replaced = self._replacements(set(lone)) if lone else {}
        lone = [name for name in lone if name not in self._replaced]
        self.orphans = [state.layout.pictures[name] for name in lone]
        self._unled = self._without_leading_input(set(lone))

    def _replacements(self, lone: set[str]) -> dict[str, list[str]]:
        """The files that would be inputs but for others, each with those others."""
        layout, found = self._state.layout, defaultdict[str, dict[str, None]](dict)
        for item in self.items:
            pair = [layout.names[picture.name] for picture in reversed(self._state.items[item.key].pictures)]
            for number, used in self._inputs[item.key].items():
                for name in lone.intersection(layout.joiner.candidates(number, pair)):
                    found[name][used.name] = None
        shared = layout.inputs.shared
        return {name: [n for n in new if name in shared and n in shared] or [*new] for name, new in found.items()}

    @property
    def reasons(self) -> dict[str, str]:
        """For the account, of the inputs that no example uses."""
        spare = (p.name for own in self._inputs.values() for number, p in own.items() if number not in self._numbers)
        return dict.fromkeys(spare, "an input that is not used") | dict.fromkeys(self._replaced, REPLACED)

    def _without_leading_input(self, lone: set[str]) -> dict[str, list[str]]:
        """The targets that made no pair, each with the further inputs that are named after it."""
        state, layout = self._state, self._state.layout
        left = [layout.names[p.name] for p in state.orphans.values() if p.name not in state.ignored]
        targets = [name for name in left if name.role != "input" and name.name not in layout.inputs.leading]
        # One that was unpaired by hand has all its inputs.
        paired = {item.target.name for item in layout.items}
        # The inputs of training_images/ are not in its set, so it takes the other pairs to find them.
        homes = {layout.names[i.target.name].scope: layout.names[i.input.name].scope for i in layout.items if i.input}
        pairs = [[name, replace(name, scope=homes.get(name.scope, name.scope))] for name in targets]
        joined = zip(targets, layout.joiner.join(pairs), strict=True)
        named = {target.name: sorted(lone & set(files.values())) for target, files in joined}
        return {target: files for target, files in named.items() if files and target not in paired}

    def _numbers_in_use(self) -> list[int]:
        if (only := self._state.only_input) and only in self._have:
            return [only]
        if self._state.input_count:
            return sorted(self._have)[: self._state.input_count]
        # A few stray files must not put most of the pairs out of use.
        usual = sorted(number for number, count in self._have.items() if 2 * count >= len(self.items))
        return usual[:MAX_INPUTS] or sorted(self._have)[:1]

    def _marked(self, picture: Picture, number: int) -> Picture:
        is_reference = number in self._kinds and self._kinds[number].reference
        return replace(picture, reference=True, warp=()) if is_reference else picture

    def _decide(self) -> dict[int, Kind]:
        """Excluded pairs count too, so that excluding one does not change what an input is."""
        layout, kinds = self._state.layout, {}
        for number in self._numbers:
            pairs = [(self._inputs[item.key][number], item.target) for item in self._complete]
            kinds[number] = kind_of_input(pairs, self._measurer)
            if kinds[number].why == UNLIKE and pairs[0][0].name in layout.inputs.references:
                kinds[number] = Kind(True, "it is named as one")
        # A depth map or a pose shares few edges with its target. Where nothing else lines up, the first is trusted.
        if all(kind.reference for kind in kinds.values()) and kinds[self._numbers[0]].why == UNLIKE:
            kinds[self._numbers[0]] = Kind(False, "it has the target's shape")
        for place, number in enumerate(self._numbers, 1):
            if (chosen := self._state.references.get(place)) is not None:
                kinds[number] = Kind(chosen, "you chose so")
            elif place <= len(layout.stated_references):
                kinds[number] = Kind(layout.stated_references[place - 1], "the dataset says so")
        return kinds

    @property
    def sentence(self) -> str:
        places = [str(place) for place, kind in enumerate(self._kinds.values(), 1) if kind.reference]
        if not places:
            which = "which line up with the target"
        elif len(places) == 1:
            which = f"of which input {places[0]} is a reference"
        else:
            which = f"of which inputs {', '.join(places[:-1])} and {places[-1]} are references"
        return (f" Each has {len(self._kinds)} inputs, {which}." if self._kinds else "") + "".join(self._folders())

    def _folders(self) -> Iterator[str]:
        """How the pairs were matched tells only of the leading input's folder."""
        layout = self._state.layout
        told = {name.folder.rpartition("/")[2] + "/" for name in layout.inputs.leading.values()}
        for place, number in enumerate(self._numbers, 1):
            names = (self._inputs[item.key][number].name for item in self._complete)
            own = [layout.names[name] for name in names if name in layout.inputs.further]
            folders = {name.folder.rpartition("/")[2] + "/" for name in own if name.folder and not in_zone(name)}
            if folders := folders - told:
                which = f"Input {place}" if self._kinds else "The input in use"
                yield f" {which} is from {some(sorted(folders))}{' and its zone' * any(map(in_zone, own))}."

    def _sharing(self) -> Iterator[str]:
        shared = self._state.layout.inputs.shared
        for place, number in enumerate(self._numbers, 1):
            served = Counter(self._inputs[item.key][number].name for item in self._complete)
            if which := [f"{name} serves {plural(count, 'pair')}" for name, count in served.items() if name in shared]:
                yield f"Input {place} is shared, also with pairs that you add without their own: {some(which)}."

    def _replaced_findings(self) -> Iterator[Finding]:
        arrival, later, twins = self._state.layout.joiner.arrival, dict[str, str](), dict[str, str]()
        for name in sorted(self._replaced, key=natural):
            new = self._replaced[name]
            if any(arrival(other) > arrival(name) for other in new):
                later[name] = f"{name} was replaced by {some(new, 1)}"
            else:
                twins[name] = f"{name} gives way to {some(new, 1)}"
        if files := [*later]:
            message = f"A later picture takes an earlier one's place: {some([*later.values()])}."
            yield Finding("replaced", "note", files, message, fixes=[_dismiss(files)])
        if files := [*twins]:
            message = f"A pair has one picture for each input, so some are not used: {some([*twins.values()])}."
            yield Finding("unused", "warning", files, message, fixes=[_dismiss(files)])

    def _kinds_finding(self) -> Finding:
        example, parts, fixes = self._complete[0], [], []
        for place, kind in enumerate(self._kinds.values(), 1):
            what = "is a reference and keeps its own shape" if kind.reference else "lines up with the target"
            parts.append(f"Input {place} {what}, since {kind.why}.")
            label = f"Input {place} should line up" if kind.reference else f"Make input {place} a reference"
            fixes.append(Fix(label, {"op": "reference", "input": place, "on": not kind.reference}))
        fewer = len(parts) - 1
        parts += self._sharing()
        for place, number in enumerate(self._numbers, 1):
            fixes.append(Fix(f"Use only input {place}", {"op": "only_input", "input": number}))
        if fewer > 1:
            fixes.append(_use(fewer, f"Use only the first {fewer} inputs"))
        references = {"references": [kind.reference for kind in self._kinds.values()]}
        return Finding("inputs", "note", example.files[:-1], " ".join(parts), fixes=fixes, measures=references)

    def _lacking_findings(self) -> Iterator[Finding]:
        for place, items in sorted(self._lacking.items()):
            names = [item.target.ref for item in items]
            message = _missing(self._state.only_input or place, names, listed=all(item.rows for item in items))
            files = [name for item in items for name in item.files]
            fixes = [_use(place - 1, f"Use {plural(place - 1, 'input')} for all")] if place > 1 else []
            yield Finding("missing-input", "error", files, message, [item.key for item in items], fixes)
        if targets := sorted(self._unled, key=natural):
            inputs = self._state.layout.inputs
            place = min((inputs.numbers[name] for name in inputs.leading), default=1)
            files = [name for target in targets for name in (target, *self._unled[target])]
            yield Finding("missing-input", "error", files, _missing(place, targets), fixes=[_dismiss(files)])

    def _spare_findings(self) -> Iterator[Finding]:
        chosen = bool(self._state.input_count)
        for place, number in enumerate(sorted(self._have), 1):
            if number not in self._numbers:
                files = list(dict.fromkeys(own[number].name for own in self._inputs.values() if number in own))
                count = f"{self._have[number]:,} of the {plural(len(self.items), 'pair')}"
                why = "as you chose" if chosen else f"since it is there for only {count}"
                wanted = max(place, sorted(self._have).index(self._numbers[-1]) + 1) if chosen else place
                fixes = [_use(min(wanted, MAX_INPUTS), f"Use {plural(min(wanted, MAX_INPUTS), 'input')}")]
                if place > MAX_INPUTS:
                    why, fixes = f"since a pair has at most {MAX_INPUTS}", []
                message = f"{f'Input {place}' if chosen else 'A further input'} is not used, {why}: {some(files)}."
                yield Finding("unused", "note" if chosen else "warning", files, message, fixes=fixes)
        waiting = {name for files in self._unled.values() for name in files}
        if files := [picture.name for picture in self.orphans if picture.name not in waiting]:
            message = (
                f"These further inputs belong to no pair, so they are left out: {some(files)}. "
                "Name each like its target. A picture that comes alone is shared, unless most pairs have their own."
            )
            yield Finding("orphan", "warning", files, message, fixes=[_dismiss(files)])

    def findings(self, others: list[Finding]) -> list[Finding]:
        """With the `others`, but for those that only say of a target that it has no input."""
        own = [*self._lacking_findings(), *self._spare_findings(), *([self._kinds_finding()] if self._kinds else [])]
        own += self._replaced_findings()
        return own + [f for f in others if not (f.kind == "orphan" and len(f.files) == 1 and f.files[0] in self._unled)]
