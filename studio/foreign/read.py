"""Tells whose configuration a file is, and converts it."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from studio.data.report import some
from studio.errors import InputError
from studio.foreign.ai_toolkit import convert_ai_toolkit
from studio.foreign.conversion import Conversion
from studio.foreign.dataset import review_subsets
from studio.foreign.keys import parse
from studio.foreign.kohya import convert_kohya
from studio.foreign.places import Places
from studio.presets import preset_text, trainer_of
from studio.progress import Progress

Check = Callable[[Path], None]
_CONVERTERS = {"kohya": convert_kohya, "ai-toolkit": convert_ai_toolkit}
_SUFFIXES = (".toml", ".json", ".yaml", ".yml")
# kohya's GUI leaves two such copies beside the weights. They count only if there is no other file, and then the newest.
_SAVED_AT_EACH_START = re.compile(r"[-_](\d{8}-\d{6})\.(json|toml)$")


def convert(text: str, name: str, places: Places) -> Conversion:
    trainer = trainer_of(text)
    if trainer not in _CONVERTERS:
        what = f"a configuration for {trainer}" if trainer else "not a configuration that Diptych knows"
        raise InputError(
            f"{name} is {what}. Diptych converts those of kohya's sd-scripts, its GUI and ai-toolkit. "
            "Choose one of Diptych's presets, and change its settings to match."
        )
    if not isinstance(content := parse(text, name), dict):
        raise InputError(f"{name} must hold keys with their values. Its name must end in .toml, .json or .yaml.")
    conversion = _CONVERTERS[trainer](name, content, places)
    notes, problems = review_subsets(conversion.subsets)
    conversion.notes += notes
    if problems:
        conversion.subsets, conversion.data_problems = [], problems
    return conversion


def convert_file(path: Path, check: Check, progress: Progress) -> Conversion:
    return convert(preset_text(path), path.name, Places(check, path.absolute().parent, progress=progress))


def _could_be_configuration(name: str) -> bool:
    return name.lower().removesuffix(".txt").endswith(_SUFFIXES)


def _texts_among(files: Mapping[str, Path]) -> dict[str, str]:
    texts = {}
    for name in filter(_could_be_configuration, files):
        with suppress(InputError):  # such as a large table of captions
            texts[name] = preset_text(files[name], name)
    return texts


def configurations_near_top(files: Mapping[str, Path]) -> list[str]:
    """Looks at only a few files, since a dataset may have a JSON file for each picture."""
    tops = sorted(filter(_could_be_configuration, files), key=lambda name: name.count("/"))[:20]
    texts = _texts_among({name: files[name] for name in tops})
    return [name for name, text in texts.items() if trainer_of(text) in _CONVERTERS]


def _configuration_among(files: Mapping[str, Path]) -> str:
    if not (found := {name: text for name, text in _texts_among(files).items() if trainer_of(text)}):
        raise InputError(
            "Nothing that was dropped is a configuration of kohya or ai-toolkit (.toml, .json or .yaml). "
            "Pictures and other data go on the Data tab."
        )

    def is_named_by_another(name: str) -> bool:
        own = PurePosixPath(name).name
        return any(
            "dataset_config" in line and own in line
            for other in found.keys() - {name}
            for line in found[other].split("\n")
        )

    leading = [name for name in found if not is_named_by_another(name)] or list(found)
    saved = {name: at[1] for name in leading if (at := _SAVED_AT_EACH_START.search(name))}
    if not (leading := [name for name in leading if name not in saved]):
        return max(saved, key=lambda name: (saved[name], name.endswith("json")))
    if len(leading) > 1:
        raise InputError(
            f"Several configurations were dropped: {some(leading)}. "
            "Drop one, with the dataset config that it names and its folders."
        )
    return leading[0]


def convert_dropped(files: Mapping[str, Path], check: Check, progress: Progress) -> Conversion:
    """One is the configuration. The others may be what its paths name."""
    name = next(iter(files)) if len(files) == 1 and str(*files).lower().endswith(_SUFFIXES) else ""
    name = name or _configuration_among(files)
    title = PurePosixPath(name).name
    others = {other: path for other, path in files.items() if other != name}
    return convert(preset_text(files[name], title), title, Places(check, dropped=others, progress=progress))
