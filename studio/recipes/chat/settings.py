"""The chat recipe's settings."""

from typing import Any, ClassVar, Literal

from pydantic import field_validator

from studio.data.chat.options import LogSettings
from studio.data.chat.read import parse_columns
from studio.data.chat.tools import read_tools
from studio.settings import MAX_HELD_OUT, LoraSettings, Settings, restated, setting


class ChatSettings(LogSettings, LoraSettings):
    heading = "Conversations"
    alpha_per_rank: ClassVar[float] = 2.0

    steps: int = restated(LoraSettings, "steps", basic=False)
    epochs: int | None = restated(LoraSettings, "epochs", 1, basic=True)
    lr: float = restated(LoraSettings, "lr", 2e-4)
    batch_size: int = restated(LoraSettings, "batch_size", 2)
    grad_accum: int = restated(LoraSettings, "grad_accum", 4)
    schedule: Literal["constant", "linear", "cosine"] = restated(LoraSettings, "schedule", "linear")
    rank: int = restated(LoraSettings, "rank", 16)
    alpha: float | None = setting(
        None,
        "Alpha",
        "The update is scaled by alpha / rank. Empty: twice the rank.",
        gt=0,
        le=10**6,
        validate_default=True,
    )
    dropout: float = restated(LoraSettings, "dropout", 0.05)

    base: str = setting(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "Base model",
        "The hub name or folder of any causal language model.",
        basic=True,
        path=True,
        affects=("pace", "loss_scale"),
    )
    max_length: int = setting(1024, "Longest row", "In tokens. Longer rows are cut off.", basic=True, ge=16, le=2**21)
    system: str = setting(
        "", "System prompt", "For rows that have none. Empty: the template's own.", basic=True, affects=("examples",)
    )
    columns: str = setting(
        "", "Columns", "Such as prompt=Question, response=Answer. Empty: guessed.", affects=("examples",)
    )
    held_out: int | None = setting(
        None, "Held out", "Rows never trained on. Empty: a tenth, 100 at most.", ge=0, le=MAX_HELD_OUT
    )
    add_tools: bool = setting(
        False, "Add tools to the template", "Lets a base whose template has no tools learn to call them."
    )
    packing: bool = setting(True, "Packing", "Joins a batch's rows instead of padding them. Same result, less time.")
    trust_remote_code: bool = setting(
        False, "Run the model's code", "Lets a model run its own Python code, which can do anything on this computer."
    )
    preview_count: int = setting(4, "Previews", "Held-out questions answered at each preview.", ge=0, le=1000)
    preview_tokens: int = setting(128, "Preview length", "The most tokens in a preview's answer.", ge=1, le=100_000)

    @field_validator("columns")
    @classmethod
    def _readable(cls, columns: str) -> str:
        parse_columns(columns)
        return columns

    def lower_precisions(self) -> list[dict[str, Any]]:
        """The memory plan must not step down to what the plan refuses."""
        lower = super().lower_precisions()
        return [change for change in lower if (self.adapter, change.get("frozen_weights")) != ("lokr", "4bit")]


class ChatOptions(Settings):
    adapter: bool = setting(True, "Adapter", "Untick it to let the base model answer.", basic=True)
    temperature: float = setting(0.0, "Temperature", "0 takes the likeliest word each time.", basic=True, ge=0, le=2)
    max_tokens: int = setting(256, "Longest answer", "In tokens.", basic=True, ge=1, le=8192)
    seed: int | None = setting(None, "Seed", "Empty: another each time.", ge=0, lt=2**32)
    earlier: tuple[str, ...] = setting((), "Earlier turns", "Questions and answers by turns, separated by |.")
    tools: str = setting("", "Tools", "Their definitions, as JSON. Empty: those that most rows were trained with.")

    @field_validator("tools")
    @classmethod
    def _readable(cls, tools: str) -> str:
        try:
            read_tools(tools.strip() or [])
        except ValueError as error:
            raise ValueError(f"holds a definition {error}") from error
        return tools.strip()
