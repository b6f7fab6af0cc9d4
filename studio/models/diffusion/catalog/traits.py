"""What a family declares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from studio.models.adapter_spec import AdapterSpec, LayerShapes
from studio.models.diffusion.catalog.part_kinds import PartKind

GB = 10**9
ADAPTER_FORMATS, WHOLE_FORMATS = ("lora", "peft", "diffusers"), ("merged", "checkpoint")
TEXT_LAYERS = r".*encoder\.layers\.(\d+)\.(?:self_attn\.(?:q|k|v|out)_proj|mlp\.fc[12])"
"""Those of a CLIP text encoder that get a LoRA, as in kohya's scripts. The group is the block's number."""


@dataclass(frozen=True)
class PublishedPart:
    """A text encoder or the VAE of a published base."""

    download_bytes: int
    width: int
    """A text encoder's hidden size, or a VAE's latent channels."""
    file_name: str = ""
    """A pattern for the names under which ComfyUI's users have these very weights."""
    least_bytes: int = 0
    """In the fewest bits that it is passed round in. A smaller file of that name is some other model."""
    kind: PartKind = field(kw_only=True)


@dataclass(frozen=True)
class TrainableEncoder:
    """A CLIP text encoder that can be given a LoRA."""

    kohya_prefix: str
    width: int
    depth: int
    """This and the width are the published one's."""
    unread: int = 0
    """Layers at its end that the pipeline takes nothing from, and which could therefore learn nothing."""

    def layer_shapes(self) -> LayerShapes:
        width, depth = self.width, self.depth - self.unread
        return {(width, width, 1): 4 * depth, (4 * width, width, 1): depth, (width, 4 * width, 1): depth}


@dataclass(frozen=True)
class Traits:
    name: str
    title: str
    implementation: str
    """The class, as module:name under studio.models.diffusion.families."""
    pipeline_prefix: str
    """How the names of its diffusers pipelines begin. It recognises a folder, and is used to name those classes."""
    repository: str
    """The published base. A single file takes its configuration and tokenizers from here."""
    marker: str
    """A tensor that tells its single files from later families'. Those that share one are told apart by their size."""
    denoiser: str
    in_single_file: tuple[str, ...]
    parameters: int
    """The published denoiser's."""
    download_bytes: int
    activation_bytes: tuple[int, int]
    """For a megapixel in 16 bits, without and with gradient checkpointing. `benchmarks/phases.py` counts them."""
    reads_input_by: str
    """How it reads an input without a ControlNet: "concat", "reference" (as tokens), or "" for not at all."""
    takes_controlnet: bool
    layer_patterns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For each choice of the `layers` setting, the modules that it means."""
    lora_widths: Mapping[str, int] = field(default_factory=dict, compare=False)
    """For each of those, the published denoiser's LoRA parameters for each unit of rank, from `layer_shapes`."""
    linear_share: float = 1.0
    """Of the denoiser's parameters, those in linear layers, which are what quantising shrinks."""
    text_encoder_parameters: int = 0
    """Those that are loaded."""
    controlnet_parameters: int = 0
    inference_bytes: int = 0
    """For a megapixel in 16 bits, without gradients."""
    text_megapixels: float = 0.0
    """How large a picture would have as many tokens as its text, if the two are read as one sequence."""
    other_parts: Mapping[str, PublishedPart] = field(default_factory=dict, compare=False)
    """Those with weights, beside the denoiser."""
    file_name: str = ""
    """A pattern for the names of the published base's single files."""
    distilled_markers: tuple[str, ...] = ()
    """Tensors that only a distilled model of the same kind has, where that needs other calls than the base."""
    unmarked_name: str = ""
    """Found in a file's name, it says that the file is this family's, though it has only a lookalike's marker."""
    licence: str = ""
    licence_limit: str = ""
    """A sentence on what the licence does not allow."""
    gated: bool = False
    """The hub serves it only to those who have accepted the licence there."""
    overflows_fp16: bool = False
    """Its activations need the range of bf16 or fp32."""
    most_inputs: int = 1
    least_input_side: int = 0
    """Its pipeline refuses an input with a shorter side, in pixels."""
    caption_values: int = field(default=0, kw_only=True)
    """Tokens times width, of a usual caption once it is encoded."""
    needs_input: bool = False
    """Its pipeline cannot draw from a prompt alone."""
    takes_direct: bool = True
    """The objective 'direct' needs a VAE whose decoder can be checkpointed."""
    text_sees_inputs: bool = False
    """Its text encoder reads the inputs too, so an embedding depends on them."""
    input_megapixels: float | None = None
    """The size to which its pipeline brings every input. None if it leaves them as they are, up to a megapixel."""
    lone_input_megapixels: float = 1.0
    """Where it leaves them as they are, the limit for an input that is the only one."""
    vae_bytes: tuple[int, int] = (int(0.34 * GB), int(3.3 * GB))
    """In fp32: its weights, and the peak of decoding a megapixel."""
    exports: tuple[str, ...] = (*ADAPTER_FORMATS, *WHOLE_FORMATS)
    tools: tuple[str, ...] = ("ComfyUI", "diffusers")
    """Those that load its LoRAs."""
    no_workflow: str = ""
    """A sentence on why its exports have no ComfyUI workflow, if they have none."""
    told_by: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Values in its denoiser's configuration that tell it from an earlier family with the same pipeline."""
    layer_shapes: Mapping[str, LayerShapes] = field(default_factory=dict, compare=False)
    """For each choice of the `layers` setting, the published denoiser's layers."""
    trainable_encoders: Mapping[str, TrainableEncoder] = field(default_factory=dict, compare=False)
    """By their part's name, in the order in which the pipeline joins their results."""

    def __post_init__(self) -> None:
        widths = {kind: AdapterSpec(1, 1).parameters(shapes) for kind, shapes in self.layer_shapes.items()}
        object.__setattr__(self, "lora_widths", widths or self.lora_widths)

    def size_problem(self, sizes: Iterable[tuple[int, int]]) -> str:
        """Why it cannot read inputs that have been brought to these sizes. Empty if it can."""
        if not (small := next((size for size in sizes if min(size) < self.least_input_side), None)):
            return ""
        return (
            f"At this resolution an input becomes {small[0]} x {small[1]} px, and {self.title} needs at least "
            f"{self.least_input_side} on each side. A 'resolution' of {2 * self.least_input_side} suits every shape."
        )

    def text_encoder_bytes(self, width: int) -> int:
        """On the card, with what they take to run."""
        return int(1.06 * self.text_encoder_parameters * width)
