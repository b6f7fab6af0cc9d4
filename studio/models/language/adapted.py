"""A causal language model with an adapter on every linear layer but its head."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from studio import card
from studio.models import adapters
from studio.models.adapter_spec import AdapterSpec, Kind
from studio.models.libraries import IMPORTING, transformers
from studio.models.pretrained import load_whole
from studio.models.quantisation import quantise


class Adapted:
    def __init__(self, folder: Path, device: str, dtype: torch.dtype, frozen: str, trust_code: bool) -> None:
        self.folder, self.device, self.dtype, self.frozen, self.trust_code = folder, device, dtype, frozen, trust_code
        self.wrapper: Any = None
        """peft's, while an adapter is attached."""

    def read(self, folder: Path, **options: Any) -> Any:
        with IMPORTING:
            kind = transformers.AutoModelForCausalLM
        return load_whole(kind, folder, trust_remote_code=self.trust_code, **options).requires_grad_(False).eval()

    def load(self, folder: Path) -> Any:
        options: dict[str, Any] = {"dtype": self.dtype}
        with IMPORTING:
            if self.frozen == "4bit":  # quantised as it is read, so the whole model is never in memory
                options["device_map"] = {"": card.current() if card.is_card(self.device) else self.device}
                options["quantization_config"] = transformers.BitsAndBytesConfig(
                    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=self.dtype
                )
        model = self.read(folder, **options)
        if self.frozen == "fp8":
            quantise(model.base_model, "fp8", self.device)
        return model if self.frozen == "4bit" else model.to(self.device)

    @cached_property
    def model(self) -> Any:
        return self.load(self.folder)

    @property
    def loaded(self) -> bool:
        return "model" in vars(self)

    def attach(self, rank: int, alpha: float, dropout: float, kind: Kind = "lora", factor: int | None = None) -> None:
        spec = AdapterSpec(rank, alpha, dropout, kind, factor)
        self.wrapper = adapters.attach(self.model, spec, "all-linear", task_type="CAUSAL_LM").eval()

    def detach(self, merge: bool = False) -> Any:
        """Returns the model. Merged, it is no longer the base, so the next use loads that again."""
        wrapper, self.wrapper = self.wrapper, None
        if merge:
            del self.model
            return wrapper.merge_and_unload()
        adapters.detach(self.model)  # peft's own way fails for a LoKr on quantised layers
        return self.model
