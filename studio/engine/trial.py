"""How a recipe's result is tried. The Use tab, `apply` and the history are all built from this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from studio.data.named import NamedPath, name_of
from studio.errors import InputError
from studio.text import plural

Output = Literal["drawing", "picture", "text", "table"]


class LeadingInput(NamedPath):
    """A picture to try on a run that reads several inputs. The result is named after it."""

    more: Mapping[int, NamedPath]
    """The other inputs, by their numbers. It is itself the one whose number is missing."""
    result_name: str
    """Its name without a folder that only says which input it is."""

    @classmethod
    def of(cls, picture: NamedPath, more: Mapping[int, NamedPath], result_name: str = "") -> Self:
        leading = cls(picture, picture.name)
        leading.more = dict(sorted(more.items()))
        leading.result_name = result_name or picture.name
        return leading


def more_inputs_of(input: str) -> Mapping[int, NamedPath]:
    return input.more if isinstance(input, LeadingInput) else {}


def result_name_of(input: NamedPath) -> str:
    return input.result_name if isinstance(input, LeadingInput) else input.name


def all_inputs_of(input: str, count: int) -> list[str]:
    """In the order in which a run of `count` inputs reads them."""
    if len(more := more_inputs_of(input)) != count - 1:
        raise InputError(
            f"This run reads {plural(count, 'input')}, and {name_of(input)} came as one of {len(more) + 1}."
        )
    return [more.get(number, input) for number in range(1, count + 1)]


@dataclass(frozen=True)
class Trial:
    input: Literal["text", "picture", "conversation"] = "text"
    """A conversation's earlier turns go into the option `earlier`."""
    outputs: tuple[Output, ...] = ("drawing",)
    """A drawing is made from a prompt, so it can be varied and redrawn in part. A picture only shows a result."""
    stays_loaded: bool = True
    """The model waits in memory for the next try."""
    label: str = "Text"
    """What the input is called on the Use tab."""
    button: str = "Draw"
    hint: str = "Write a prompt and press Draw."
    """Stands in for the result until there is one."""

    @property
    def draws(self) -> bool:
        return "drawing" in self.outputs

    @property
    def takes_pictures(self) -> bool:
        return self.input == "picture"

    @property
    def use(self) -> Literal["draw", "chat", "write", "find", "search"]:
        """The word that `Recipe.use` has for it."""
        if self.draws:
            return "draw"
        if "text" in self.outputs:
            return "chat" if self.input == "conversation" else "write"
        return "find" if self.takes_pictures else "search"

    @classmethod
    def from_use(cls, use: str, takes_pictures: bool) -> "Trial":
        """For a recipe that declares only `use` and `takes_pictures`."""
        outputs: dict[str, tuple[Output, ...]] = {"draw": ("drawing",), "chat": ("text",), "write": ("text",)}
        return cls(
            "picture" if takes_pictures else "conversation" if use == "chat" else "text",
            outputs.get(use, ("picture", "table")),
            stays_loaded=use != "draw",
            button=use.capitalize(),
            hint="The result appears here.",
        )
