"""Sets runs side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.recipes.registry import get_recipe
from studio.runs.folder import Run
from studio.runs.numbering import split_number, with_number
from studio.runs.previews import drawn_by, preview_files, previewed_examples
from studio.runs.verdict import scored_by
from studio.service import results

# What extending a run changes.
_LENGTH = {"steps", "epochs", "patience"}


@dataclass(frozen=True)
class SharedExample:
    id: str
    caption: str
    given: dict[str, Path]
    """The inputs and the target, where there are any."""
    results: list[Path]
    """One for each run in `Comparison.drawn`."""
    texts: list[str] = field(default_factory=list)
    """The same, for models that write."""


@dataclass(frozen=True)
class Comparison:
    summaries: list[dict[str, Any]]
    curves: list[dict[int, float]]
    differences: dict[str, list[Any]]
    """For each setting or fact about the data that differs, every run's value."""
    warnings: list[str]
    examples: list[SharedExample]
    best: str | None
    """The run with the best held-out score, if the scores can be compared."""
    scored: list[int | None] = field(default_factory=list)
    """The step that each run's figures are of. A run that was stopped has a later checkpoint than that."""
    drawn: dict[str, int] = field(default_factory=dict)
    """The runs that have previews, each with the step of those that are shown."""

    @property
    def figures(self) -> list[str]:
        """The name of each held-out figure that any of the runs has."""
        return list(dict.fromkeys(name for summary in self.summaries for name in summary["metrics"]))

    def as_json(self) -> dict[str, Any]:
        found = {"runs": self.summaries, "differences": self.differences, "warnings": self.warnings, "best": self.best}
        return found | {"scored": self.scored}


def labels_for(names: Iterable[str], recipes: Sequence[Recipe[Any, Any]]) -> dict[str, str]:
    """Settings and figures in words: those of the first recipe that has any."""
    known = {name: score.label for name, score in Recipe.scores.items()}
    for recipe in reversed(recipes):
        known |= recipe.labels() | {info.key: info.title for info in recipe.settings.infos()}
    words = {name: known.get(split_number(name)[0]) or name.replace("_", " ").capitalize() for name in names}
    return {name: with_number(label, name, words) for name, label in words.items()}


def find_control(run: Run, key: str, value: str, among: Iterable[Run]) -> Run | None:
    """One on the same data that differs only in this setting, or has also been extended."""
    record, model, steps = run.record(), results.recipe_of(run).settings, run.state().steps
    wanted = model.parse_stored(record.settings, {key: value}).model_dump(exclude=_LENGTH)
    data = record.recipe, record.dataset, run.fingerprints()

    def is_control(other: Run) -> bool:
        theirs = other.record()
        same_data = (theirs.recipe, theirs.dataset, other.fingerprints()) == data
        return same_data and model.parse_stored(theirs.settings).model_dump(exclude=_LENGTH) == wanted

    found = [other for other in among if other.readable() and is_control(other) and other.state().steps >= steps]
    return min(found, key=lambda other: other.state().steps, default=None)


def _facts(run: Run) -> dict[str, Any]:
    record, prints = run.record(), run.fingerprints()
    data = {"recipe": record.recipe, "dataset": record.dataset, "training examples": record.examples}
    data |= {f"{part.replace('_', '-')} set": digest[:8] for part, digest in prints.items()}
    settings: dict[str, Any] = get_recipe(record.recipe).settings.parse_stored(record.in_force).public()
    return data | settings


def _given(files: Sequence[dict[str, Path]]) -> dict[str, Path]:
    """Those of the first run that has the most inputs."""
    each = ({role: path for role, path in own.items() if role not in ("before", "after")} for own in files)
    return max(each, key=len)


def _shared_examples(runs: Sequence[tuple[Run, int]]) -> list[SharedExample]:
    places, written = [], []
    for run, drawn in runs:
        examples = previewed_examples(run, drawn)
        places.append({(e["id"], e["caption"]): preview_files(run, drawn, i) for i, e in enumerate(examples)})
        written.append({(e["id"], e["caption"]): e["text"] for e in examples if "text" in e})
    shared = [key for key in written[0] if all(key in texts for texts in written)]
    return [SharedExample(*key, {}, [], [texts[key] for texts in written]) for key in shared] + [
        SharedExample(*key, _given([place[key] for place in places]), [place[key]["after"] for place in places])
        for key in places[0]
        if all("after" in place.get(key, {}) for place in places)
    ]


def compare(runs: Sequence[Run]) -> Comparison:
    if len({run.name for run in runs}) < 2:
        raise InputError("Choose at least two runs to compare.")
    summaries, facts = [results.summary(run) for run in runs], [_facts(run) for run in runs]
    values = {key: [one.get(key) for one in facts] for key in dict.fromkeys(key for one in facts for key in one)}
    differences = {key: row for key, row in values.items() if any(value != row[0] for value in row)}
    warnings = []
    if "held-out set" in differences:
        warnings.append("These runs hold out different examples, so their figures cannot be compared with each other.")
    recipes = [results.recipe_of(run) for run in runs]
    criterion = recipes[0].criterion
    scaling = {key: r.settings.info(key).title.lower() for r in recipes for key in r.settings.affecting("loss_scale")}
    if scales := [title for key, title in ({"recipe": "recipe"} | scaling).items() if key in differences]:
        which = "recipe" if "recipe" in differences else " and ".join(scales)
        warnings.append(f"They differ in {which}, which changes the loss's scale. Go by the examples.")
    costs = {
        s["run"]: criterion.cost(s["metrics"][criterion.metric]) for s in summaries if criterion.metric in s["metrics"]
    }
    curves = [
        {step: row[criterion.metric] for step, row in run.metrics.evaluations().items() if criterion.metric in row}
        for run in runs
    ]
    steps = [(run, results.default_step(run) or 0) for run in runs]
    # One that has not started must not hide the others' examples.
    drawn = [(run, at) for run, step in steps if previewed_examples(run, at := drawn_by(run, step))]
    examples = _shared_examples(drawn) if drawn else []
    scored = [scored_by(run.metrics.evaluations(), step) for run, step in steps]
    best = min(costs, key=costs.__getitem__) if len(costs) > 1 and not warnings else None
    shown = {run.name: step for run, step in drawn}
    return Comparison(summaries, curves, differences, warnings, examples, best, scored, shown)
