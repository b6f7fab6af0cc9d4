"""How much memory a chat run needs, from its base's shapes. `benchmarks/chat_phases.py` counts it for a card."""

from __future__ import annotations

from typing import TYPE_CHECKING

from studio import card
from studio.engine import memory
from studio.errors import InputError
from studio.models.adapter_spec import AdapterSpec
from studio.models.language.facts import Shape, shape_of
from studio.models.pretrained import look_up
from studio.recipes.chat.formats import merging_precision
from studio.recipes.chat.report import ChatReport
from studio.recipes.chat.settings import ChatSettings

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

_RUNTIME_BYTES = int(0.75e9)
_PROCESS_BYTES = int(2.5e9)  # beside a card, with CUDA's libraries
_CHUNK_BYTES = 10**8  # the logits of packed rows
_RECURRENT_BYTES = 112  # for a token and each value of a recurrent layer, whose plain torch code works in fp32


def answered_at_once(settings: ChatSettings) -> int:
    """Previews are quicker together, but each keeps its keys and values, for which a tight plan has no room."""
    return settings.at_once if settings.checkpointed == 1 else max(4, settings.at_once)


def _shape(settings: ChatSettings) -> Shape | None:
    try:
        return shape_of(look_up(settings.base))
    except InputError:
        return None


def _kept_bytes(shape: Shape, settings: ChatSettings, width: int, on_card: bool) -> int:
    """What one layer keeps of a token for the backward pass."""
    values = 9 * shape.width + 3 * shape.feedforward
    if on_card:  # the norms' inputs in fp32, and a dropout mask for each adapter, of which a CPU has one for all
        values += 5 * shape.width + (6 * shape.width + shape.feedforward if settings.dropout else 0)
    if settings.adapter == "dora":  # which also keeps what each of its layers puts out
        values += sum(outputs * count for (outputs, _, _), count in shape.layer_shapes.items()) // shape.layers
    return values * width + _RECURRENT_BYTES * shape.recurrent


def _step_bytes(shape: Shape, settings: ChatSettings, rows: list[int], width: int, on_card: bool, sees: bool) -> float:
    longest, packs = max(rows, default=0), settings.packing and not shape.recurrent
    tokens = sum(rows) if packs or sees else len(rows) * longest
    kept, share = _kept_bytes(shape, settings, width, on_card), settings.checkpointed
    # A checkpointed layer keeps only its input. One layer is always at work, with its gradients.
    saved = tokens * shape.layers * ((1 - share) * kept + share * shape.width * width)
    working = tokens * (1.5 if on_card else 2) * kept
    if sees:  # such rows go through the model one by one
        return saved + working + 10 * longest * shape.vocabulary
    if not packs:
        return saved + working + 10 * tokens * shape.vocabulary
    # A card has its chunk of logits back before the backward pass. On a CPU, the sum fits the measured peaks.
    return saved + (max(working, _CHUNK_BYTES) if on_card else working + _CHUNK_BYTES)


def _preview_bytes(shape: Shape, settings: ChatSettings, longest: int, width: int, rows: int) -> int:
    """All the questions' tokens are at work in one layer, and the answers' then join them in the cache."""
    working = 10 * shape.width + 3 * shape.feedforward
    if shape.vision:  # not all of these models can leave out the questions' logits
        working += shape.vocabulary
    cached = (longest + settings.preview_tokens) * shape.cached
    return min(rows, settings.preview_count) * (longest * working + cached) * width


def peak_memory(
    report: ChatReport | None, settings: ChatSettings, device: DeviceInfo, picture_size: int = 0
) -> int | None:
    """`picture_size` is the longest side of the rows' pictures, if they have any."""
    if not (shape := _shape(settings)):
        return None
    width, on_card = memory.bytes_a_value(settings, device), card.is_card(device.kind)
    unquantised, linear = shape.embeddings + shape.vision, memory.QUANTISED_BYTES.get(settings.frozen_weights, width)
    loaded = weights = unquantised * width + (shape.parameters - unquantised) * linear
    if on_card and settings.frozen_weights == "4bit":  # a table that is not also the head then goes to RAM
        weights -= (shape.embeddings - shape.vocabulary * shape.width) * width
    unpacked = 0 if settings.frozen_weights == "full" else shape.width * shape.feedforward * width
    adapter = memory.trainable_bytes(settings, AdapterSpec.of(settings).parameters(shape.layer_shapes))
    rows = report.longest[: settings.at_once] if report else [settings.max_length] * settings.at_once
    step = _step_bytes(shape, settings, rows, width, on_card, bool(picture_size))
    answered = 1 if picture_size else answered_at_once(settings)
    previews = _preview_bytes(shape, settings, max(rows, default=0), width, answered)
    # The vision part is frozen, so only one of its layers is at work. Tiles and an overview double the pixels.
    looking = 2 * picture_size**2 * shape.values_a_pixel * width
    peak = max(loaded, weights + adapter + looking + max(step, previews)) + unpacked
    return int(peak if on_card else peak + _RUNTIME_BYTES)


def merging_ram_needed(settings: ChatSettings) -> int:
    """The whole base is in RAM, and one layer at a time in fp32, with its update and the sum."""
    if not (shape := _shape(settings)):
        return 0
    # A quantised run is merged on the CPU. The presets' bases, which are known without their files, are in bf16.
    is_wide = (
        settings.frozen_weights != "full" and look_up(settings.base).config and merging_precision(settings) != "bf16"
    )
    return _PROCESS_BYTES + shape.parameters * (4 if is_wide else 2) + 12 * shape.width * shape.feedforward
