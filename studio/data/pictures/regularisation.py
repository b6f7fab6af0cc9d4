"""Finds a dataset's regularisation pictures, which keep a model from forgetting what it could draw."""

import re
from collections.abc import Collection

from studio.data.pictures.model import Item
from studio.data.pictures.names import Name, parse
from studio.data.report import Finding, Fix, some
from studio.data.source import ZONES

_SPELT_OUT = r"regulari[sz]ation"
_ENDING = r"([-_ ]?(images?|imgs?|pictures?|photos?|data|dir|set))?"
_FOLDER = re.compile(rf"(^|/)((regs?|{_SPELT_OUT}){_ENDING}|class[-_ ]?(images|imgs|data))(/|$)", re.IGNORECASE)
_SURE_FOLDER = re.compile(rf"(^|/)_?{_SPELT_OUT}{_ENDING}(/|$)", re.IGNORECASE)


def was_dropped_as_such(name: str) -> bool:
    return name.startswith(ZONES["regularisation"] + "/")


def regularisation(names: Collection[Name], paired: bool) -> list[str]:
    """Single pictures in a folder for them. Among pairs, reg/ may mean "registered", so it takes repeats too."""
    others = [name for name in names if not was_dropped_as_such(name.name)]
    found = [n.name for n in others if _FOLDER.search(n.folder) and (n.folder_caption or not paired)]
    return [n.name for n in names if was_dropped_as_such(n.name)] + (found if len(found) < len(others) else [])


def mark_regularisation(items: list[Item], paired: bool) -> list[Finding]:
    names = [parse(item.target.name) for item in items]
    if paired:
        found = {name.name for name in names if _SURE_FOLDER.search(name.folder)}
        found = found if any(name.name not in found for name in names) else set()
    else:
        found = set(regularisation(names, paired))
    for item in items:
        item.regularisation = item.target.name in found
    if not (guessed := [item for item in items if item.regularisation and not was_dropped_as_such(item.target.name)]):
        return []
    files, keys = [item.target.name for item in guessed], [item.key for item in guessed]
    message = (
        f"Taken for regularisation pictures, by their folder's name: {some(files)}. They get no trigger word, and "
        "keep the model from forgetting what it could draw."
    )
    fix = Fix("Learn from them instead", {"op": "regularise", "keys": keys, "on": False})
    return [Finding("regularisation", "note", files, message, keys, [fix])]
