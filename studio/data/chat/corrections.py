"""A row's turns as the user has corrected them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from studio.data.chat.model import Row
from studio.data.chat.rows import finished
from studio.data.chat.turns import CONTEXT_ONLY, TEXT, BadRowError, Remarks, Turns, calls_in
from studio.data.edits import Editing, EditKind
from studio.data.report import Edit
from studio.errors import InputError


class Turn(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: Literal["system", "user", "assistant", "tool", "text"]
    content: str = ""
    reasoning_content: str = ""
    tool_calls: list[dict[str, Any]] = []
    trained: bool = True
    was: int | None = Field(None, ge=0)
    """Its place among the row's turns before, whose pictures it keeps. None: the place that it has now."""

    def made(self, earlier: dict[str, Any]) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": self.role, "content": self.content.encode(errors="replace").decode()}
        if self.role != "assistant" and (self.reasoning_content or self.tool_calls):
            raise BadRowError("has reasoning or a tool call outside an answer")
        if self.reasoning_content:
            turn["reasoning_content"] = self.reasoning_content
        if self.tool_calls:
            turn["tool_calls"] = [
                {key: call[key] for key in ("name", "arguments")} for call in calls_in(self.tool_calls)
            ]
        if "images" in earlier:
            turn["images"] = earlier["images"]
        return turn | CONTEXT_ONLY if self.role == "assistant" and not self.trained else turn


class Correct(EditKind):
    words = "the correction"
    op: Literal["correct"]
    key: str
    turns: list[Turn]

    def concerns(self, state: Editing[Row]) -> list[Row]:
        return state.chosen([self.key])

    def basis(self, example: Row) -> str:
        return example.as_read

    def _turns(self, row: Row) -> Turns:
        earlier = dict(enumerate(row.turns))
        turns = [one.made(earlier.get(at if one.was is None else one.was, {})) for at, one in enumerate(self.turns)]
        if any("images" in turn and turn["role"] != "user" for turn in turns):
            raise BadRowError("has a picture outside a question")
        if any(turn["role"] == TEXT for turn in turns):
            if len(turns) > 1 or not turns[0]["content"].strip():
                raise BadRowError("is neither one text nor a conversation")
            return turns
        if finished(turns, Remarks()) != turns:
            raise BadRowError("does not end with an answer that is trained on")
        if "tools" in row.turns[0]:
            turns[0]["tools"] = row.turns[0]["tools"]
        return turns

    def pinned(self, state: Editing[Row]) -> Edit:
        if not (rows := self.concerns(state)):
            raise InputError(f"There is no row '{self.key}'.")
        try:
            self._turns(rows[0])
        except BadRowError as error:
            raise InputError(f"The correction is not saved, as the row then {error}.") from error
        return super().pinned(state)

    def apply(self, state: Editing[Row]) -> None:
        for row in state.reached(self):
            row.edit_turns(self._turns(row))
            row.corrected = True
