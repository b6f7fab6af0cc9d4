"""The prior as Diptych trains and saves it. Its network is in `standalone/network.py`."""

from dataclasses import asdict
from pathlib import Path

import torch

from studio.files import write_json
from studio.models.export_checks import save_finite
from studio.models.prior.standalone.network import Config, PriorNetwork, Texts, in_slots

__all__ = ["Config", "Prior", "Texts", "in_slots"]


class Prior(PriorNetwork):
    def save(self, folder: Path, dtype: torch.dtype, config: Config) -> str:
        write_json(folder / "config.json", asdict(config))
        return save_finite(self.state_dict(), dtype, folder / "model.safetensors")
