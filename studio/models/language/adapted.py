"""A language model with an adapter on every linear layer but its head. A vision part stays as it is."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from studio import card
from studio.models import adapters, model_files
from studio.models.adapter_spec import AdapterSpec, Kind
from studio.models.language import facts
from studio.models.language.minicpm import granite_config
from studio.models.language.table_in_ram import keep_table_in_ram
from studio.models.libraries import IMPORTING, transformers
from studio.models.pretrained import CONFIG, load_whole
from studio.models.quantisation import quantise


def _beside_language(config: dict[str, Any]) -> list[str]:
    """The names of the linear layers that keep their precision: the head, the vision part and its connector."""
    model = facts.skeleton(config)
    adapted = facts.linear_layers(model)
    return [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear) and name not in adapted]


class Adapted:
    def __init__(self, folder: Path, device: str, dtype: torch.dtype, frozen: str, trust_code: bool) -> None:
        self.folder, self.device, self.dtype, self.frozen, self.trust_code = folder, device, dtype, frozen, trust_code
        self.wrapper: Any = None
        """peft's, while an adapter is attached."""

    @cached_property
    def config(self) -> dict[str, Any]:
        """The base's, as it is published."""
        return model_files.read_config(self.folder / CONFIG)

    @property
    def sees(self) -> bool:
        return facts.sees(self.config)

    def read(self, folder: Path, **options: Any) -> Any:
        config, translated = model_files.read_config(folder / CONFIG), granite_config(folder)
        options |= translated | {"trust_remote_code": self.trust_code and not translated}
        with IMPORTING:
            kind = getattr(transformers, "GraniteForCausalLM" if translated else facts.auto_class(config))
        return load_whole(kind, folder, **options).requires_grad_(False).eval()

    def load(self, folder: Path) -> Any:
        options: dict[str, Any] = {"dtype": self.dtype}
        if self.frozen == "4bit":  # quantised as it is read, so the whole model is never in memory
            options["device_map"] = {"": card.current() if card.is_card(self.device) else self.device}
            skipped = _beside_language(self.config) if self.sees else None
            with IMPORTING:
                options["quantization_config"] = transformers.BitsAndBytesConfig(
                    load_in_4bit=True,
                    bnb_4bit_quant_type="nf4",
                    bnb_4bit_compute_dtype=self.dtype,
                    llm_int8_skip_modules=skipped,
                )
        model = self.read(folder, **options)
        if self.frozen == "fp8":
            quantise(facts.language_part(model), "fp8", self.device)
        if self.frozen != "4bit":
            return model.to(self.device)
        for layer in facts.linear_layers(model).values():
            # On some CPUs, bitsandbytes would switch for good to a kernel for inference, which passes no gradient on.
            layer.support_avx512bf16_for_cpu = False
        if card.is_card(self.device):
            keep_table_in_ram(model)
        return model

    @cached_property
    def model(self) -> Any:
        return self.load(self.folder)

    @property
    def loaded(self) -> bool:
        return "model" in vars(self)

    def attach(self, rank: int, alpha: float, dropout: float, kind: Kind = "lora", factor: int | None = None) -> None:
        spec = AdapterSpec(rank, alpha, dropout, kind, factor)
        layers = facts.linear_layers(self.model) if self.sees else "all-linear"
        self.wrapper = adapters.attach(self.model, spec, layers, task_type="CAUSAL_LM").eval()

    def detach(self, merge: bool = False) -> Any:
        """Returns the model. Merged, it is no longer the base, so the next use loads that again."""
        wrapper, self.wrapper = self.wrapper, None
        if merge:
            del self.model
            return wrapper.merge_and_unload()
        adapters.detach(self.model)  # peft's own way fails for a LoKr on quantised layers
        return self.model
