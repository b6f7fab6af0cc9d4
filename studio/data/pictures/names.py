"""What a file's name and folders say about its part in a pair."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from studio.data.source import ZONES, zone_number

Role = Literal["input", "target", "mask", ""]


def _roles(inputs: str, targets: str, masks: str = "") -> dict[str, Role]:
    words: dict[Role, str] = {"input": inputs, "target": targets, "mask": masks}
    return {word: role for role, text in words.items() for word in text.split()}


_WORDS = _roles(
    "input before start sketch source src control cond condition condlabel lineart a",
    "target after end render output result edited gt b",
    "mask masklabel",
)
_FOLDERS = _roles(
    "input inputs inputimages before start sketch sketches source sources sourceimages src control controls "
    "control1 controlimages cond condition conditions conditioning conditioningimages lineart traina testa vala",
    "target targets targetimages after end render renders output outputs result results edited editedimages gt "
    "trainb testb valb",
    "mask masks",
)
# These are common as plain folder names too, so they count only where no surer name is in the path.
_WEAK_FOLDERS = _roles("a", "b image images img imgs")
_ZONES: dict[str, Role] = {one: "input" for one in ZONES.values() if zone_number(one)}
_ZONES[ZONES["target"]] = "target"

_SUFFIX = re.compile(rf"(?:(.*)[-_. ])?({'|'.join(_WORDS)})", re.IGNORECASE)
_PREFIX = re.compile(rf"({'|'.join(w for w in _WORDS if len(w) > 1)})(?:[-_. ]|(?=\d))(.+)", re.IGNORECASE)
# At most three digits and no leading zero: "2024_projects" and "01_intro" are not repeat counts.
_KOHYA = re.compile(r"([1-9]\d{0,2})_(.*)")
_SPLIT = re.compile(r"(train|test|val|valid|validation|heldout)[ab]?")


def fold(text: str) -> str:
    """macOS stores accents apart from their letters, and Windows users never see case."""
    return unicodedata.normalize("NFC", text).casefold()


def natural(text: str) -> list[tuple[int, str]]:
    """Sorts 2 before 10."""
    return [(len(part), part) if part.isdecimal() else (10**6, part) for part in re.split(r"(\d+)", fold(text))]


def _plain(folder: str) -> str:
    return re.sub(r"[-_ ]", "", folder.lower())


def folder_role(folder: str) -> Role:
    return _FOLDERS.get(_plain(folder)) or _WEAK_FOLDERS.get(_plain(folder), "")


@dataclass(frozen=True)
class Name:
    name: str
    folder: str
    stem: str
    suffix: str
    word: str
    """The role word at either end of the stem, in lower case."""
    base: str
    """The stem without that word."""
    word_role: Role
    folder_role: Role
    scope: tuple[str, ...]
    """The folders that say which set the file belongs to, as opposed to its role."""
    repeats: int
    folder_caption: str
    held_out: bool

    @property
    def role(self) -> Role:
        """A lone letter is weaker than a folder's name; any other word is stronger."""
        return self.word_role if len(self.word) > 1 else self.folder_role or self.word_role


def in_zone(name: Name) -> bool:
    return name.folder.partition("/")[0] in _ZONES


def sure_role(name: Name) -> Role:
    """Its role, unless that rests on a lone letter or on a folder as common as images/."""
    sure = len(name.word) > 1 or any(_plain(folder) in _FOLDERS for folder in name.folder.split("/"))
    return name.role if sure else ""


def kohya_folder(folder: str) -> tuple[int, str] | None:
    """The repeats and the caption that a folder such as 30_name gives."""
    return (int(found[1]), found[2].strip()) if (found := _KOHYA.fullmatch(folder)) else None


def _role_word(stem: str) -> tuple[str, str]:
    if (match := _SUFFIX.fullmatch(stem)) and (match[1] or len(match[2]) > 1):
        return match[2].lower(), match[1] or ""
    if match := _PREFIX.fullmatch(stem):
        return match[1].lower(), match[2]
    return "", stem


def parse(name: str) -> Name:
    *folders, file = name.split("/")
    stem, _, suffix = file.rpartition(".")
    word, base = _role_word(stem)
    zone = _ZONES.get(folders[0], "") if folders else ""
    table = _FOLDERS if any(_plain(folder) in _FOLDERS for folder in folders) else _WEAK_FOLDERS
    role: Role = ""
    scope, repeats, caption, held_out = [], 1, "", False
    for folder in folders:
        role = table.get(_plain(folder), role)
        if split := _SPLIT.fullmatch(_plain(folder)):
            scope.append(split[1])
            held_out = split[1] != "train"
        elif kohya := kohya_folder(folder):
            scope.append(folder)
            repeats, caption = kohya
        elif _plain(folder) not in table:
            scope.append(folder)
    word_role = _WORDS.get(word, "")
    if zone and word_role != "mask":
        role, word_role = zone, word_role and zone
    folder = "/".join(folders)
    return Name(
        name, folder, stem, suffix.lower(), word, base, word_role, role, tuple(scope), repeats, caption, held_out
    )
