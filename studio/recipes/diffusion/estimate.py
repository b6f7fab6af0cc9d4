"""The size of a picture run, from the base's header or its family's published figures."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from studio import card
from studio.engine.memory import QUANTISED_BYTES, budget, bytes_a_value, trainable_bytes
from studio.models.adapter_spec import AdapterSpec, LayerShape, LayerShapes, layer_shape
from studio.models.diffusion import bases
from studio.models.diffusion.catalog import Traits
from studio.models.diffusion.catalog.traits import TEXT_LAYERS, WHOLE_FORMATS
from studio.recipes.diffusion.settings import DiffusionSettings

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

# The process with its libraries, and each megapixel of a batch, as measured on a CPU.
_STARTER_BYTES, _STARTER_ACTIVATIONS = int(0.58e9), int(1.3e9)
_RUNTIME_BYTES = int(0.7e9)
_PROCESS_BYTES = int(2.5e9)  # with CUDA's libraries, and the tensor that is being read
_TILE_MEGAPIXELS = 0.25
# What the decoder and the perceptual network keep of a megapixel for the direct objective's gradients, in fp32.
# The full-size decoder's share, 24 GB, is counted by shapes; the figure with checkpointing is an estimate.
_DECODED_A_MEGAPIXEL, _DECODED_CHECKPOINTED, _STARTER_DECODED = int(30e9), int(14e9), int(6e9)
_DIRECT_BYTES = int(0.2e9)  # the perceptual network, and the targets' pixels that are kept at hand
_NEW_COLUMNS = 36
_PLANNED_TOKENS = 3 * 77  # for a caption, when the text encoders are trained
_TEXT_KEPT = 24  # times its width, what a block of CLIP keeps of each token
_MARGIN = 1.04  # for what comes and goes within a layer, so that an error does not eat into the card's headroom


def _matching(weights: Mapping[str, Sequence[int]], patterns: Iterable[str]) -> LayerShapes:
    wanted = re.compile("|".join(rf"(?:{pattern})\.weight" for pattern in patterns))
    return Counter(layer_shape(shape) for name, shape in weights.items() if wanted.fullmatch(name))


def _text_layers(base: bases.Base, traits: Traits) -> LayerShapes:
    found = Counter[LayerShape]()
    for part, encoder in traits.trainable_encoders.items():
        if weights := bases.folder_shapes(base, part):
            blocks = {int(match[1]) for name in weights if (match := re.match(TEXT_LAYERS, name))}
            shapes = _matching(weights, [TEXT_LAYERS]).items()
            found.update({shape: count // len(blocks) * (len(blocks) - encoder.unread) for shape, count in shapes})
        else:
            found.update(encoder.layer_shapes())
    return found


def lora_parameters(base: bases.Base, settings: DiffusionSettings, concatenates: bool, inputs: int = 1) -> int | None:
    if not (traits := base.traits):
        return None
    first, spec = 320, AdapterSpec.of(settings)
    layers = [traits.layer_shapes.get(layer, {}) for layer in set(settings.layers)]
    if base.path and base.kind != "file":
        if not (shapes := bases.folder_shapes(base)):
            return None
        layers = [_matching(shapes, (traits.layer_patterns.get(layer, "") for layer in settings.layers))]
        first = shapes.get("conv_in.weight", [0])[0]
    new_columns = first * inputs * _NEW_COLUMNS if concatenates and traits.reads_input_by == "concat" else 0
    text = spec.for_text().parameters(_text_layers(base, traits)) if settings.text_encoder_lr else 0
    return sum(map(spec.parameters, layers)) + new_columns + text


def _text_activations(traits: Traits, settings: DiffusionSettings, width: int) -> float:
    """What the text encoders keep of a batch for the backward pass, if they are trained."""
    values = sum(one.width * one.depth for one in traits.trainable_encoders.values()) if settings.text_encoder_lr else 0
    kept = _TEXT_KEPT + (1 - _TEXT_KEPT) * settings.checkpointed
    return settings.at_once * _PLANNED_TOKENS * values * kept * width


def _weight_bytes(base: bases.Base) -> int:
    if not (base.path and base.traits):
        return 0
    files = [base.path] if base.kind == "file" else (base.path / base.traits.denoiser).glob("*")
    return sum(file.stat().st_size for file in files)


def _starter_bytes(settings: DiffusionSettings) -> int:
    picture, step = (settings.resolution / 1024) ** 2, (settings.trained_side / 1024) ** 2 * settings.at_once
    training = (_STARTER_ACTIVATIONS + (_STARTER_DECODED if settings.direct else 0)) * step
    fixed = _STARTER_BYTES + (_DIRECT_BYTES if settings.direct else 0)
    return int(fixed + max(training * (1 - settings.checkpointed / 2), _STARTER_ACTIVATIONS * picture))


def _full_size(base: bases.Base) -> Traits | None:
    """None for a base of an unknown size."""
    traits = base.traits
    return traits if traits and (base.kind == "hub" or _weight_bytes(base) > traits.parameters // 2) else None


def _frozen_bytes(traits: Traits, settings: DiffusionSettings, width: int, controlnet: str) -> tuple[float, float]:
    """Of the linear layers, which can be offloaded, and of the rest."""
    beside, quantised = traits.controlnet_parameters if controlnet else 0, QUANTISED_BYTES.get(settings.frozen_weights)
    linear = traits.linear_share * (traits.parameters * (quantised or width) + beside * width)
    if settings.text_encoder_lr and traits.trainable_encoders:
        linear += traits.text_encoder_parameters * width
    return linear, (1 - traits.linear_share) * (traits.parameters + beside) * width


def phases(
    base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, paired: bool, controlnet: str, inputs: int = 1
) -> dict[str, int]:
    """The peak of the device's tensors in each phase of a run's life. Empty for a base of an unknown size."""
    if not (traits := _full_size(base)):
        return {}
    width, on_card = bytes_a_value(settings, device), card.is_card(device.kind)
    linear, rest = _frozen_bytes(traits, settings, width, controlnet)
    weights = rest + linear * (1 - settings.offload_share if on_card else 1)
    trained = lora_parameters(base, settings, paired and not controlnet, inputs) or 0
    vae_weights, vae_a_megapixel = traits.vae_bytes
    references = inputs if paired and traits.reads_input_by == "reference" else 0
    state = trainable_bytes(settings, trained)

    def tokens(side: int) -> float:
        """In megapixels' worth, scaled to this precision."""
        pictures = (side / 1024) ** 2
        reference = traits.input_megapixels or min(pictures, traits.lone_input_megapixels if inputs == 1 else 1)
        return (pictures + references * reference + traits.text_megapixels) * width / 2

    plain, checkpointed = traits.activation_bytes
    step = settings.at_once * tokens(settings.trained_side) * (plain + (checkpointed - plain) * settings.checkpointed)
    step += _text_activations(traits, settings, width)
    if settings.direct:
        decoded = _DECODED_CHECKPOINTED if settings.checkpointed else _DECODED_A_MEGAPIXEL
        step += vae_weights + settings.at_once * (settings.trained_side / 1024) ** 2 * decoded
    picture = max((settings.all_resolutions[-1] / 1024) ** 2, (traits.input_megapixels or 0) if references else 0)
    decoding = vae_a_megapixel * (min(picture, _TILE_MEGAPIXELS) if settings.tiled_vae else picture)
    # A UNet's pipeline draws a batch at once, each picture up to three times over for guidance.
    at_once = 1 if traits.denoiser != "unet" else settings.at_once * (3 if paired and not controlnet else 2)
    drawing = vae_weights + max(decoding, at_once * tokens(settings.resolution) * traits.inference_bytes)
    text = 0 if settings.text_encoder_lr else traits.text_encoder_bytes(width)  # trained, they are among the weights
    found = {
        "encoding pictures": vae_weights + decoding,
        "a step": weights + state + 2 * trained + step,
        "previews": weights + state - 4 * trained + drawing,
        "Use": weights + state + 4 * trained + (drawing if on_card else max(drawing, text)),
    }
    # The text encoders' figure has a margin of its own, and they stream through a card that they do not fit.
    encoding = {"encoding text": text if not on_card or text <= budget(device) else 0}
    return encoding | {phase: int(size * (_MARGIN if on_card else 1)) for phase, size in found.items()}


def memory_needed(
    base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, paired: bool, controlnet: str, inputs: int = 1
) -> int | None:
    """None for a base of an unknown size. An export draws nothing, and so needs less than Use."""
    if base.kind == "starter":
        return _starter_bytes(settings)
    if not (peaks := phases(base, settings, device, paired, controlnet, inputs)):
        return None
    return max(peaks.values()) + (0 if card.is_card(device.kind) else _RUNTIME_BYTES)


def ram_needed(
    base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, paired: bool, controlnet: str
) -> int | None:
    """Beside a card. The peak comes with a new prompt on Use."""
    if not (traits := _full_size(base)):
        return None
    width = bytes_a_value(settings, device)
    offloaded = settings.offload_share * _frozen_bytes(traits, settings, width, controlnet)[0]
    # A checkpoint is gathered in RAM, and then serialised there.
    saving = 2 * trainable_bytes(settings, lora_parameters(base, settings, paired and not controlnet) or 0)
    text = 0 if settings.text_encoder_lr else traits.text_encoder_bytes(width)
    return int(_PROCESS_BYTES + traits.vae_bytes[0] + offloaded + max(text, saving))


def merging_ram_needed(base: bases.Base, settings: DiffusionSettings, device: DeviceInfo, controlnet: str) -> int:
    """Beside a card. A quantised run's merged export is verified on the whole base, which waits in RAM."""
    if not (traits := _full_size(base)) or not set(WHOLE_FORMATS) & set(traits.exports):
        return 0
    whole = settings.unquantised()
    offloaded = whole.offload_share * _frozen_bytes(traits, whole, bytes_a_value(settings, device), controlnet)[0]
    return int(_PROCESS_BYTES + traits.vae_bytes[0] + offloaded)
