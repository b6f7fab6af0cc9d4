"""Makes a run fit: which savings to turn on, before it starts and when memory runs out."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from studio import card
from studio.engine.contract import Recipe, Review
from studio.files import readable_size
from studio.settings import RunSettings
from studio.text import plural

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

S = TypeVar("S", bound=RunSettings)
Change = dict[str, Any]

HEADROOM = 0.95
"""The share of the free RAM that a run on a CPU may take."""
CARD_SIZES = (6, 8, 12, 16, 24, 32, 48, 80)
_SYSTEM_RAM = 4 * 10**9  # what Windows and a browser keep for themselves
_DESKTOP_BYTES = 5 * 10**8  # what they keep of the card
QUANTISED_BYTES = {"fp8": 1.0, "4bit": 0.5625}


def smaller_batches(settings: RunSettings) -> list[Change]:
    sizes, size = [], settings.at_once
    while size > 1:
        sizes.append(size := (size + 1) // 2)
    return [{"micro_batch": size} for size in sizes]


def more_checkpointing(settings: RunSettings) -> list[Change]:
    shares = [share for share in (0.25, 0.5, 0.75, 1.0) if share > settings.checkpointed]
    return [{"gradient_checkpointing": True, "checkpoint_share": share} for share in shares]


def fewer_bits(settings: RunSettings) -> list[Change]:
    """These come last, because they alone change the result by more than rounding."""
    return settings.lower_precisions()


def usual_savings(settings: RunSettings) -> list[Change]:
    """Those that suit any model, the cheapest first."""
    return smaller_batches(settings) + more_checkpointing(settings) + fewer_bits(settings)


def step_down(recipe: Recipe[Any, Any], settings: S, device: str = "cpu") -> S | None:
    """The next plan after one that ran out of memory, if there is one."""
    savings = recipe.savings_on(device, settings) if settings.memory == "auto" else []
    return settings.model_copy(update=savings[0]) if savings else None


def budget(device: DeviceInfo) -> float:
    if card.is_card(device.kind):
        return device.free_bytes - card.HEADROOM * device.total_bytes
    return HEADROOM * device.free_bytes


def card_of(gigabytes: float, like: DeviceInfo) -> DeviceInfo:
    """One that is not here, in this computer, with a desktop on it."""
    total = int(gigabytes * 2**30)
    sizes: dict[str, Any] = {"total_bytes": total, "free_bytes": total - _DESKTOP_BYTES}
    return replace(like, kind=card.CUDA, name=f"A card of {gigabytes:g} GB", warning="", count=1, **sizes)


def _fits_device(recipe: Recipe[S, Any], report: Any, settings: S, device: DeviceInfo) -> bool:
    return (recipe.memory(report, settings, device) or 0) <= max(0, budget(device))


def _fits_ram(recipe: Recipe[S, Any], report: Any, settings: S, device: DeviceInfo) -> bool:
    if not (card.is_card(device.kind) and device.ram_bytes):
        return True
    return settings.processes * (recipe.ram(report, settings, device) or 0) <= device.ram_bytes - _SYSTEM_RAM


def merging_problem(recipe: Recipe[S, Any], settings: S, device: DeviceInfo) -> str:
    """Why this computer could not make a merged export of a run with these settings. Empty if it could."""
    if not (card.is_card(device.kind) and device.ram_bytes):
        return ""
    if (needed := recipe.merging_ram(settings, device) + _SYSTEM_RAM) <= device.ram_bytes:
        return ""
    return (
        f"A merged export needs about {readable_size(needed)} of RAM, and this computer has "
        f"{readable_size(device.ram_bytes)}. The formats that hold only the LoRA do not need it."
    )


def is_within(recipe: Recipe[S, Any], report: Any, settings: S, device: DeviceInfo) -> bool:
    """With these very settings, on the device and in RAM."""
    return _fits_device(recipe, report, settings, device) and _fits_ram(recipe, report, settings, device)


def fits(recipe: Recipe[S, Any], report: Any, settings: S, device: DeviceInfo) -> bool:
    """With whatever savings the plan would choose."""
    return is_within(recipe, report, fitted(recipe, report, settings, device), device)


def fitted(recipe: Recipe[S, Any], report: Any, settings: S, device: DeviceInfo) -> S:
    """The fastest plan whose estimate fits. If none does, the one with every saving."""
    if settings.memory == "manual":
        return settings
    settings = recipe.fastest(report, settings, device)

    def changed(changes: list[Change]) -> S:
        return settings.model_copy(update={key: value for change in changes for key, value in change.items()})

    def fits(changes: list[Change]) -> bool:
        return is_within(recipe, report, changed(changes), device)

    ladder = recipe.savings_on(device.kind, settings)
    chosen = next((ladder[:count] for count in range(len(ladder) + 1) if fits(ladder[:count])), ladder)
    # A late, large saving may have made earlier ones needless.
    for change in reversed(chosen):
        if fits(without := [other for other in chosen if other is not change]):
            chosen = without
    return changed(chosen)


def changes_between(own: RunSettings, chosen: RunSettings) -> Change:
    before = own.model_dump(mode="json")
    return {key: value for key, value in chosen.model_dump(mode="json").items() if value != before[key]}


def refuse_too_large(review: Review, recipe: Recipe[S, Any], report: Any, own: S, device: DeviceInfo) -> None:
    """For settings that no savings make fit a card. It says what would fit, and offers what the user can change."""
    least = fitted(recipe, report, own, device)
    if _fits_device(recipe, report, least, device):
        needed = readable_size(least.processes * (recipe.ram(report, least, device) or 0) + _SYSTEM_RAM)
        problem = f"the computer needs about {needed} of RAM for this, and has {readable_size(device.ram_bytes)}"
    else:
        needed, free = readable_size(recipe.memory(report, least, device) or 0), readable_size(max(0, budget(device)))
        problem = f"this needs about {needed} of the card's memory, and {free} can be used"
    ways = []
    if smaller := next(
        (c for c in recipe.reductions(own) if fits(recipe, report, own.model_copy(update=c), device)), None
    ):
        words = ", ".join(f"{key} {value}" for key, value in smaller.items())
        ways.append(f"at {words}")
        review.offers[f"Use {words}"] = smaller
    idle = replace(device, free_bytes=device.total_bytes - _DESKTOP_BYTES)
    if fits(recipe, report, own, idle):
        ways.append("if other programs that use the card were closed")
    elif size := next((size for size in CARD_SIZES if fits(recipe, report, own, card_of(size, device))), None):
        ways.append(f"on a card of {size} GB")
    would = f"It would fit {', or '.join(ways)}." if ways else "Choose a smaller model."
    savings = "".join(f", {key} to {str(value).lower()}" for key, value in changes_between(own, least).items())
    review.errors.append(
        f"Even with every saving, {problem}. {would} To try it all the same, set memory to manual{savings}."
    )


def in_words(settings: RunSettings) -> str:
    """The savings that are on."""
    parts = []
    if settings.at_once < settings.batch_size:
        parts.append(f"{plural(settings.at_once, 'example')} at a time")
    if settings.gradient_checkpointing:
        parts.append(f"checkpointing on {settings.checkpointed:.0%} of the blocks")
    return ", ".join(parts + settings.exact_savings() + settings.lossy_savings())


def bytes_a_value(settings: RunSettings, device: DeviceInfo) -> int:
    """Of frozen weights and activations."""
    return (
        2 if settings.precision in ("bf16", "fp16") or (settings.precision, device.kind) == ("auto", card.CUDA) else 4
    )


def trainable_bytes(settings: RunSettings, parameters: int) -> int:
    """The weights, their gradients, the optimiser's state and the average."""
    state = {"adamw": 8, "adamw8bit": 2, "prodigy": 16, "muon": 4}[settings.optimizer]
    return parameters * (8 + state + (4 if settings.ema else 0))


def note_memory(review: Review, needed: int | None, settings: RunSettings, device: DeviceInfo, lower: str) -> None:
    """`lower` names the recipe's own settings that drive its memory."""
    review.memory_bytes = needed = needed and round(needed, -7)
    if not needed:
        return
    note = f"This needs about {readable_size(needed)} of memory, and {readable_size(device.free_bytes)} is free."
    if card.is_card(device.kind) and settings.memory == "auto":
        note += f" A plan may use {readable_size(max(0, budget(device)))} of that."
    if needed > device.free_bytes and (settings.memory == "manual" or not card.is_card(device.kind)):
        spill = " or, on Windows, spill into system RAM and crawl" if device.kind == card.CUDA else ""
        other = "set memory to auto" if settings.memory == "manual" else "choose a smaller model"
        surely = "will" if device.kind == "cpu" and needed > 1.5 * device.total_bytes else "may"
        note += f" It {surely} run out of memory{spill}. Close other programs, lower {lower}, or {other}."
    review.hardware_notes.append(note)
