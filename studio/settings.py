"""A setting is declared once, here or in a recipe; forms, presets, `--set` and the docs read that."""

import difflib
import functools
import math
import re
import reprlib
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from studio.errors import InputError

Effect = Literal["pace", "loss_scale", "examples"]
# Upper bounds sit far above real use. They exist to refuse a slip of the keyboard before it exhausts the memory.
MAX_COUNT, MAX_FACTOR, MAX_HELD_OUT, MAX_PARAMETERS = 10**9, 1000, 10**7, 2 * 10**10
_BRIEFLY = reprlib.Repr()
_BRIEFLY.maxlevel, _BRIEFLY.maxstring = 2, 200


class Product(NamedTuple):
    """A size that several settings decide together, and which can be absurd though each is within its bounds."""

    keys: tuple[str, ...]
    size: int
    limit: int
    unit: str

    @property
    def problem(self) -> str:
        named = ", ".join(f"'{key}'" for key in self.keys[:-1]) + f" and '{self.keys[-1]}'"
        return f"The settings {named} together give {self.size:,} {self.unit}; the limit is {self.limit:,}."


def setting(
    default: Any,
    title: str,
    description: str,
    *,
    basic: bool = False,
    path: bool = False,
    affects: tuple[Effect, ...] = (),
    resumable: bool = False,
    **bounds: Any,
) -> Any:
    """Declares a setting.

    A `basic` one is in the short form, and a `path` may name a place on this computer. Runs that agree in all that
    `affects` the pace take as long for a step, and those that agree in the loss_scale have comparable losses.
    A value that affects the examples belongs to one dataset, and the form forgets it when another is chosen.
    A resume may change a `resumable` one: it decides neither the data, the noise, nor what a checkpoint holds.
    """
    marks: dict[str, Any] = {"basic": basic, "path": path, "affects": affects, "resumable": resumable}
    return Field(default, title=title, description=description, json_schema_extra=marks, **bounds)


adjustable = functools.partial(setting, resumable=True)


def restated(model: type[BaseModel], key: str, default: Any = ..., *, basic: bool | None = None) -> Any:
    """Another class's setting, with its words and bounds, but another default or place in the form."""
    field = model.model_fields[key]
    marks = typing.cast(dict[str, Any], field.json_schema_extra)
    bounds = {
        name: getattr(rule, name) for rule in field.metadata for name in ("gt", "ge", "lt", "le") if hasattr(rule, name)
    }
    return setting(
        field.default if default is ... else default,
        field.title or key,
        field.description or "",
        basic=marks["basic"] if basic is None else basic,
        **bounds,
    )


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to "unknown ...": the closest known word, if any is close."""
    known = list(known)
    match = difflib.get_close_matches(word.lower(), known, 1, 0.6) or [k for k in known if k in word.split("_")]
    return f" Did you mean '{match[0]}'?" if match else ""


def public_name(name: str) -> str:
    """For what leaves this computer: of a local path, only its last part."""
    return Path(name).name if Path(name).is_absolute() else name


@dataclass(frozen=True)
class SettingInfo:
    key: str
    title: str
    description: str
    basic: bool
    path: bool
    default: Any
    kind: Literal["text", "number", "switch", "choice", "choices"]
    options: tuple[str, ...]
    optional: bool
    affects: frozenset[Effect] = frozenset()
    resumable: bool = False
    at_most: float | None = None
    below: float | None = None
    at_least: float | None = None
    whole: bool = False


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    heading: ClassVar[str] = ""
    """What the form calls the settings that a class adds."""

    @classmethod
    @functools.cache
    def info(cls, key: str) -> SettingInfo:
        field = cls.model_fields[key]
        annotation, arguments = field.annotation, typing.get_args(field.annotation)
        optional = type(None) in arguments
        if optional:
            annotation = arguments[0]
        kind: Any = {bool: "switch", int: "number", float: "number"}.get(annotation, "text")  # type: ignore[arg-type]
        options: tuple[str, ...] = ()
        if typing.get_origin(annotation) is Literal:
            kind, options = "choice", typing.get_args(annotation)
        elif typing.get_origin(annotation) is tuple:
            options = typing.get_args(arguments[0]) if typing.get_origin(arguments[0]) is Literal else ()
            kind = "choices" if options else "text"
        marks = typing.cast(dict[str, bool], field.json_schema_extra)
        # What a setting affects stays true when a subclass gives it another default or other words.
        declared = [
            typing.cast(dict[str, Any], parent.model_fields[key].json_schema_extra)
            for parent in cls.__mro__
            if issubclass(parent, Settings) and key in parent.model_fields
        ]
        return SettingInfo(
            key,
            field.title or key,
            field.description or "",
            marks["basic"],
            marks["path"],
            field.default,
            kind,
            options,
            optional,
            frozenset(effect for one in declared for effect in one.get("affects", ())),
            any(one.get("resumable") for one in declared),
            next((rule.le for rule in field.metadata if hasattr(rule, "le")), None),
            next((rule.lt for rule in field.metadata if hasattr(rule, "lt")), None),
            next((rule.ge for rule in field.metadata if hasattr(rule, "ge")), None),
            annotation is int,
        )

    @classmethod
    def infos(cls) -> list[SettingInfo]:
        return [cls.info(key) for key in cls.model_fields]

    @classmethod
    def affecting(cls, effect: Effect) -> list[str]:
        return [info.key for info in cls.infos() if effect in info.affects]

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, context: ValidationInfo) -> Any:
        """Forms, presets and the command line hand over text."""
        info = cls.info(str(context.field_name))
        if isinstance(value, int | float) and info.kind == "text":
            value = str(value).lower()
        if isinstance(value, bool) and info.kind != "switch":
            raise ValueError("cannot be true or false")
        if value is None and info.default == "":
            return ""
        if not isinstance(value, str):
            return value
        if info.optional and value.strip().lower() in ("", "none", "null", "auto"):
            return None
        if isinstance(info.default, tuple):
            parts = value.strip("[] ").split(",") if info.options else value.replace("\n", "|").split("|")
            return [part.strip() for part in parts if part.strip()]
        if info.kind == "number" and "," in value:
            if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value.strip()) and isinstance(info.default, int):
                return value.replace(",", "")
            raise ValueError("needs a point for decimals, as in 0.005")
        return value.strip().strip('"') if info.path else value.strip()  # Windows' "Copy as path" adds quotes

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        settings, problems = cls.parse_leniently(values)
        if problems:
            raise InputError(*problems)
        return settings

    @classmethod
    def parse_leniently(cls, values: Mapping[str, Any]) -> tuple[Self, list[str]]:
        """Refused values fall back to their defaults, so that the checks that follow can still run."""
        settings, refused = cls.parse_each(values)
        problems = [*refused.values()]
        while excess := next((product for product in settings.products() if product.size > product.limit), None):
            problems.append(excess.problem)
            if values.keys().isdisjoint(excess.keys):
                break
            values = {key: value for key, value in values.items() if key not in excess.keys}
            settings = cls.parse_each(values)[0]
        return settings, problems

    @classmethod
    def parse_stored(cls, stored: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Self:
        """A run's settings, which stand even past an upper bound that came after it. Overrides are held to them."""
        values = cls.merge(stored, overrides) if overrides else stored
        past = {}
        for info in cls.infos():
            value = values.get(info.key)
            if info.key not in (overrides or {}) and isinstance(value, int | float) and value > (info.at_most or value):
                past[info.key] = value
        settings, refused = cls.parse_each({key: value for key, value in values.items() if key not in past})
        settings = settings.model_copy(update=past)
        changed = [product for product in settings.products() if set(product.keys) & set(overrides or {})]
        if problems := [*refused.values(), *(product.problem for product in changed if product.size > product.limit)]:
            raise InputError(*problems)
        return settings

    def products(self) -> list[Product]:
        return []

    @classmethod
    def is_oversized(cls, values: Mapping[str, Any]) -> bool:
        """Whether a value, or a product of several, is past its upper bound."""
        try:
            return any(product.size > product.limit for product in cls.model_validate(values).products())
        except ValidationError as error:
            return any(detail["type"] == "less_than_equal" for detail in error.errors())

    @classmethod
    def parse_each(cls, values: Mapping[str, Any]) -> tuple[Self, dict[str, str]]:
        """Refused values fall back to their defaults. The reasons are given by key."""
        try:
            return cls.model_validate(values), {}
        except ValidationError as error:
            problems: dict[str, str] = {}
            for detail in error.errors():
                key = str(detail["loc"][0])
                if key not in cls.model_fields:
                    problems[key] = f"Unknown setting '{key}'.{nearest(key, cls.model_fields)}"
                else:
                    reason = detail["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable")[0]
                    got = _BRIEFLY.repr(detail["input"])
                    problems[key] = f"The setting '{key}' ({cls.info(key).title}) {reason}; got {got}."
        return cls.model_validate({k: v for k, v in values.items() if str(k) not in problems}), problems

    @classmethod
    def merge(cls, values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        return {**values, **overrides}

    def paths(self) -> dict[str, str]:
        return {info.key: value for info in self.infos() if info.path and (value := getattr(self, info.key))}

    def with_absolute_paths(self, but: str = "") -> Self:
        """So that a run can be resumed from any working folder. `but` is a name that is never a path."""
        found = {key: Path(value).expanduser() for key, value in self.paths().items() if value != but}
        return self.model_copy(update={key: str(path.absolute()) for key, path in found.items() if path.exists()})

    def public(self) -> dict[str, Any]:
        """For what leaves this computer."""
        local = {key: public_name(value) for key, value in self.paths().items()}
        return {
            key: value for key, value in (self.model_dump(mode="json") | local).items() if value not in (None, "", [])
        }


# Asking for the first turns off the second, which would otherwise overrule it.
OVERRULED = (
    ("steps", "epochs", None),
    ("epochs", "min_steps", None),
    ("warmup_steps", "warmup_share", None),
    ("batch_size", "micro_batch", None),
    ("eval_every", "evals_per_epoch", None),
    ("save_every", "saves_per_epoch", None),
    ("eval_every", "preview_share", 1.0),
    ("evals_per_epoch", "preview_share", 1.0),
)


class RunSettings(Settings):
    """What the engine reads. Every recipe's settings extend these."""

    heading = "Training"

    steps: int = adjustable(1000, "Steps", "How many times the weights are updated.", basic=True, ge=1, le=MAX_COUNT)
    epochs: int | None = adjustable(
        None, "Epochs", "Passes over the data. When set, it replaces steps.", ge=1, le=10**6
    )
    min_steps: int | None = adjustable(
        None, "Fewest steps", "A dataset so small that its epochs have fewer steps gets more epochs.", ge=1, le=10**6
    )
    lr: float = adjustable(
        1e-4, "Learning rate", "How far each step moves the weights.", basic=True, gt=0, le=MAX_FACTOR
    )
    batch_size: int = adjustable(
        1, "Batch size", "Examples processed at once. More needs more memory.", ge=1, le=65_536, affects=("pace",)
    )
    grad_accum: int = adjustable(
        1, "Accumulation", "Batches added up for each step, at no cost in memory.", ge=1, le=65_536, affects=("pace",)
    )
    schedule: Literal["constant", "linear", "cosine"] = adjustable(
        "constant", "Schedule", "How the learning rate falls. Only constant is unaffected by extending a run."
    )
    warmup_steps: int = adjustable(
        0, "Warm-up", "Steps over which the learning rate rises from zero.", ge=0, le=MAX_COUNT
    )
    warmup_share: float | None = adjustable(
        None, "Warm-up share", "Of all the steps. When set, it replaces warmup_steps.", gt=0, le=1
    )
    optimizer: Literal["adamw", "adamw8bit", "prodigy", "muon"] = setting(
        "adamw",
        "Optimiser",
        "adamw8bit keeps a quarter of the state. prodigy finds its own rate, and ignores lr. "
        "muon gets further in a short run of a small model.",
    )
    beta2: float = adjustable(0.999, "Beta 2", "How long the optimiser remembers the gradients' size.", gt=0, lt=1)
    weight_decay: float = adjustable(
        0.01, "Weight decay", "AdamW's pull of the weights towards zero.", ge=0, le=MAX_FACTOR
    )
    max_grad_norm: float = adjustable(
        1.0, "Clipping", "Larger gradients are scaled down to this norm; 0 is off.", ge=0, le=10**9
    )
    ema: float = setting(0.0, "Averaging", "Decay of the running average that is exported; 0 is off.", ge=0, lt=1)
    seed: int = setting(42, "Seed", "Fixes the order of the data and all noise.", ge=0, lt=2**32)
    device: Literal["auto", "cuda", "mps", "cpu"] = adjustable("auto", "Device", "auto prefers CUDA, then Apple's MPS.")
    precision: Literal["auto", "bf16", "fp16", "fp32"] = adjustable(
        "auto", "Precision", "auto is bf16 on CUDA cards that have it, fp16 on older ones, fp32 elsewhere."
    )
    processes: int = adjustable(
        1, "Devices", "GPUs, or CPU processes, that each take a batch at every step.", ge=1, le=64
    )
    memory: Literal["auto", "manual"] = adjustable(
        "auto", "Memory", "auto turns on as many of the savings below as it takes to fit, and more if memory runs out."
    )
    micro_batch: int | None = adjustable(
        None,
        "Micro-batch",
        "Examples at once, in place of batch_size. A step's examples stay the same.",
        ge=1,
        le=65_536,
    )
    gradient_checkpointing: bool = adjustable(
        False, "Gradient checkpointing", "Saves much memory at some cost in speed.", affects=("pace",)
    )
    checkpoint_share: float = adjustable(
        1.0, "Checkpointed share", "Of the blocks, when checkpointing is on.", gt=0, le=1
    )
    compile: Literal["off", "blocks", "graphs"] = adjustable(
        "off", "Compile", "Compiles the repeated blocks; graphs adds CUDA graphs. Needs CUDA and Triton. Experimental."
    )
    eval_every: int = adjustable(
        250, "Preview every", "Steps between held-out scores and previews.", ge=1, le=MAX_COUNT
    )
    evals_per_epoch: float | None = adjustable(
        None, "Previews an epoch", "When set, it replaces eval_every.", gt=0, le=10**6
    )
    preview_share: float = adjustable(
        0.1,
        "Preview time",
        "Previews are cut short to stay within this share of the time. Setting eval_every lifts it.",
        gt=0,
        le=1,
    )
    save_every: int = adjustable(
        250, "Save every", "Steps between checkpoints. Each preview saves one too.", ge=1, le=MAX_COUNT
    )
    saves_per_epoch: float | None = adjustable(
        None, "Saves an epoch", "When set, it replaces save_every.", gt=0, le=10**6
    )
    log_every: int | None = adjustable(
        None, "Log every", "Steps between lines in the log, and any live probes.", ge=1, le=MAX_COUNT
    )
    keep_checkpoints: int = adjustable(
        3, "Checkpoints kept", "The newest ones; the best is kept as well.", ge=1, le=10**6
    )
    patience: int | None = adjustable(
        None,
        "Stop early",
        "Ends the run after so many previews in a row without a better held-out score.",
        ge=1,
        le=10**6,
    )
    max_skipped: int = adjustable(
        20, "Skip limit", "So many non-finite steps in a row fail the run.", ge=1, le=MAX_COUNT
    )
    export_precision: Literal["fp16", "bf16", "fp32"] = adjustable(
        "fp16", "Export precision", "Of the exported weights."
    )
    report_to: Literal["none", "tensorboard"] = adjustable("none", "Report to", "Also write metrics for TensorBoard.")

    @classmethod
    def merge(cls, values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        merged = super().merge(values, overrides)
        for asked, overruled, off in OVERRULED:
            # A preset, too, overrules a recipe's default.
            in_preset = asked in values and overruled not in values and cls.model_fields[overruled].default and not off
            if (asked in overrides or in_preset) and overruled not in overrides:
                merged[overruled] = off
        return merged

    def products(self) -> list[Product]:
        return [Product(("batch_size", "grad_accum", "processes"), self.window, 2**20, "examples in a step")]

    @property
    def window(self) -> int:
        """Examples in a step."""
        return self.batch_size * self.grad_accum * self.processes

    @property
    def at_once(self) -> int:
        """Examples that go through the model together."""
        return min(self.micro_batch or self.batch_size, self.batch_size * self.grad_accum)

    @property
    def checkpointed(self) -> float:
        return self.checkpoint_share if self.gradient_checkpointing else 0.0

    def lower_precisions(self) -> list[dict[str, Any]]:
        """Changes that would hold something in fewer bits, the gentlest first."""
        return [{"optimizer": "adamw8bit"}] if self.optimizer == "adamw" else []

    def lossy_savings(self) -> list[str]:
        """In words, the savings of memory that are on and that change the result by more than rounding."""
        return ["8-bit optimiser state"] if self.optimizer == "adamw8bit" else []

    def exact_savings(self) -> list[str]:
        """In words, those of a recipe's own that leave the result as it is."""
        return []

    @property
    def whole_base_fits(self) -> bool:
        """Whether the card can run the model with the settings that `unquantised` gives."""
        return False

    def unquantised(self) -> Self:
        """The same, with the base's weights held as they were published."""
        return self

    def steps_per_epoch(self, examples: int) -> int:
        return max(1, math.ceil(examples / self.window))

    def epochs_of(self, steps_per_epoch: int) -> int | None:
        """None for a run that is measured in steps."""
        return self.epochs and max(self.epochs, math.ceil((self.min_steps or 0) / steps_per_epoch))

    def intervals(self, examples: int) -> tuple[int, int]:
        """Steps between evaluations, and between checkpoints. Epochs that `min_steps` adds bring no more of them."""
        epoch = self.total_steps(examples) / self.epochs if self.epochs else self.steps_per_epoch(examples)
        return (
            math.ceil(epoch / self.evals_per_epoch) if self.evals_per_epoch else self.eval_every,
            math.ceil(epoch / self.saves_per_epoch) if self.saves_per_epoch else self.save_every,
        )

    def total_steps(self, examples: int) -> int:
        epochs = self.epochs_of(epoch := self.steps_per_epoch(examples))
        return epochs * epoch if epochs else self.steps


class LoraSettings(RunSettings):
    heading = "The LoRA"

    rank: int = setting(
        8, "Rank", "The LoRA's capacity. Higher learns more and makes a larger file.", basic=True, ge=1, le=4096
    )
    alpha: float | None = setting(
        None, "Alpha", "The update is scaled by alpha / rank. Empty: the rank.", gt=0, le=10**6, validate_default=True
    )
    dropout: float = setting(0.0, "Dropout", "Share of the LoRA's inputs dropped in training.", ge=0, lt=1)
    adapter: Literal["lora", "dora", "lokr"] = setting(
        "lora",
        "Adapter",
        "dora also learns the length of each row of weights, and is slower. lokr makes a much smaller file.",
        affects=("pace",),
    )
    lokr_factor: int | None = setting(
        None, "LoKr factor", "Lower learns more and makes a larger file. Empty: the smallest file.", ge=2, le=4096
    )
    frozen_weights: Literal["full", "fp8", "4bit"] = adjustable(
        "full", "Frozen weights", "How the base's linear layers are held. fp8 and 4bit save memory and round them."
    )
    alpha_per_rank: ClassVar[float] = 1.0

    @field_validator("alpha")
    @classmethod
    def _alpha_follows_rank(cls, alpha: float | None, context: ValidationInfo) -> float:
        return cls.alpha_per_rank * context.data.get("rank", 1) if alpha is None else alpha

    def lower_precisions(self) -> list[dict[str, Any]]:
        lower = {"full": ["fp8", "4bit"], "fp8": ["4bit"], "4bit": []}[self.frozen_weights]
        return super().lower_precisions() + [{"frozen_weights": kind} for kind in lower]

    def lossy_savings(self) -> list[str]:
        savings = super().lossy_savings()
        if self.frozen_weights != "full":
            savings.append(f"{self.frozen_weights.replace('bit', '-bit')} frozen weights")
        return savings

    def unquantised(self) -> Self:
        return self.model_copy(update={"frozen_weights": "full"})

    @classmethod
    def merge(cls, values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Changing the rank alone keeps the strength, alpha / rank."""
        merged = super().merge(values, overrides)
        if "rank" in overrides and "alpha" not in overrides and values.get("alpha") is not None:
            (old, _), (new, _) = cls.parse_leniently(values), cls.parse_leniently(merged)
            if old.alpha == new.alpha and old.alpha:
                merged["alpha"] = old.alpha * new.rank / old.rank
        return merged
