"""Finds the other inputs of each picture that a run with several inputs is tried on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from studio.data.named import NamedPath
from studio.data.pictures.input_sets import match_inputs, sort_inputs, without_input_folder
from studio.data.pictures.names import Name, parse
from studio.data.snapshot import read_snapshot
from studio.engine.trial import LeadingInput
from studio.errors import InputError, StudioError
from studio.runs.folder import Run
from studio.runs.numbering import leading_number
from studio.service import results
from studio.service.batch import Batch
from studio.text import plural

_BY_FLAG = "Name its picture or folder with --input{0}, or in Python with more_inputs={{{0}: ...}}"
_BY_PLACE = "Add a picture under Input {0}"


def references(run: Run) -> tuple[bool, ...]:
    """For each of the run's inputs, whether it is not meant to line up with the result."""
    trial = results.recipe_of(run).trial
    try:
        return _references(run.data, run.record().created) if trial.draws and trial.takes_pictures else (False,)
    except (StudioError, OSError):  # the try itself will say what is lost
        return (False,)


@lru_cache(32)
def _references(data: Path, created: float) -> tuple[bool, ...]:
    """`created` tells a run from a deleted one that had its name."""
    return tuple(input.reference for item in read_snapshot(data).training[:1] for input in item.inputs) or (False,)


def leading(run: Run) -> int:
    return leading_number(references(run))


def other_numbers(run: Run) -> list[int]:
    kinds = references(run)
    return [number for number in range(1, len(kinds) + 1) if number != leading_number(kinds)]


def _check_range(run: Run, numbers: Collection[int]) -> None:
    count = len(references(run))
    for number in numbers:
        if number not in range(1, count + 1):
            raise InputError(
                f"The run {run.name} reads {plural(count, 'input')}, so it has no use for input {number}. Leave it out."
            )


def main_number(run: Run, given: Collection[int]) -> int:
    """Which input the pictures are that come without a number, beside those that are `given` with one."""
    _check_range(run, given)
    if free := [number for number in (leading(run), *other_numbers(run)) if number not in given]:
        return free[0]
    raise InputError(
        f"The run {run.name} reads {plural(len(given), 'input')}, and {len(given) + 1} were given. The pictures that "
        f"come without a number are input {leading(run)}, so do not give that one again."
    )


@dataclass(frozen=True)
class _Column:
    """The pictures of one input."""

    pictures: Mapping[str, NamedPath]
    names: list[Name]
    serves_all: bool = False
    spare: NamedPath | None = None
    """It serves whatever none of them is named like."""

    @classmethod
    def of(cls, batch: Batch) -> "_Column":
        pictures = {picture.name: picture for picture in batch.pictures}
        return cls(pictures, [*map(parse, pictures)], batch.is_one_file)


def _joined(columns: Mapping[int, _Column], lead: int, batch: Batch, together: bool) -> None:
    """Fills the batch with each leading picture that has all of its other inputs. They may have come `together`."""
    first, others = columns[lead], {number: column for number, column in sorted(columns.items()) if number != lead}
    matches = {
        number: {name.name: [*column.pictures] for name in first.names}
        if column.serves_all
        else match_inputs(first.names, column.names)
        for number, column in others.items()
    }
    reasons = {}
    for name in (one.name for one in first.names):
        found = {
            number: [column.pictures[one] for one in matches[number][name]] or [*filter(None, [column.spare])]
            for number, column in others.items()
        }
        if unsure := next((number for number, pictures in found.items() if len(pictures) != 1), None):
            reasons[name] = f"no picture of input {unsure} is named like it"
            if found[unsure]:
                reasons[name] = f"its input {unsure} could be {' or '.join(one.name for one in found[unsure][:3])}"
        else:
            more = {number: pictures[0] for number, pictures in found.items()}
            result_name = without_input_folder(name) if together else name
            batch.pictures.append(LeadingInput.of(first.pictures[name], more, result_name))
    if not batch.pictures:
        advice = "Name the inputs of one result alike, or give a single picture that serves them all."
        raise InputError(*(f"{name}: {reason}." for name, reason in [*reasons.items()][:10]), advice)
    for number, column in others.items():
        used = {one.more[number] for one in batch.pictures if isinstance(one, LeadingInput)}
        for name in (one.name for one in column.names if column.pictures[one.name] not in used):
            key = f"{name} (input {number})" if name in first.pictures else name
            reasons[key] = f"it goes with no picture of input {lead} that could be used"
    batch.left_out |= reasons


def with_more_inputs(run: Run, batch: Batch, given: Mapping[int, Batch], waiting: bool = False) -> Batch:
    """`given` has the inputs that came by themselves. If they were only `waiting`, those within the batch go first."""
    if len(kinds := references(run)) == 1:
        return batch
    main, pictures = main_number(run, given), {picture.name: picture for picture in batch.pictures}
    within = sort_inputs([*pictures], kinds, main, by_endings=waiting or len(given) < len(kinds) - 1)
    _check_range(run, within.by_number)
    together, lead = len(within.by_number) > 1, leading_number(kinds)
    if lead in given and not together:
        raise InputError(
            f"In the run {run.name}, the pictures that come without a number are input {lead}, which the result is "
            f"named after. Leave out --input{lead}, and give input {main}{', the reference,' * kinds[main - 1]} with "
            f"--input{main}, or in Python with more_inputs={{{main}: ...}}."
        )
    joined = Batch(left_out=batch.left_out | dict.fromkeys(within.others, "it is not named as one of the inputs"))
    columns = {number: _Column(pictures, names) for number, names in within.by_number.items()}
    joined.matched = {*pictures.values()}
    for number, own in given.items():
        if waiting and number in columns:
            columns[number] = replace(columns[number], spare=own.pictures[0])
        else:
            replaced = within.by_number.get(number, ())
            joined.left_out |= own.left_out | {one.name: f"another input {number} was given" for one in replaced}
            columns[number] = _Column.of(own)
    if missing := next((number for number in range(1, len(kinds) + 1) if number not in columns), None):
        raise InputError(
            f"The run {run.name} reads {plural(len(kinds), 'input')}, and input {missing} is missing. "
            f"{(_BY_PLACE if waiting else _BY_FLAG).format(missing)}. Or give one folder that holds control1/, "
            "control2/ and so on, with the pictures of one result named alike."
        )
    _joined(columns, lead, joined, together)
    return joined


def only_set(run: Run, names: Collection[str]) -> dict[int, str]:
    """By number, if these names are one picture for each of several inputs."""
    kinds = references(run)
    found = sort_inputs([*names], kinds, leading_number(kinds), by_endings=True).by_number
    is_one_set = len(names) == len(found) > 1 and leading_number(kinds) in found and max(found) <= len(kinds)
    return {number: column[0].name for number, column in found.items()} if is_one_set else {}
