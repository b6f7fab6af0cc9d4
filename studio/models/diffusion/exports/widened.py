"""Makes the copy of a base, with four more channels for each input, that its concat LoRAs load on."""

import tempfile
from pathlib import Path

import torch

from studio.errors import InputError
from studio.files import PARTIAL, replace
from studio.models.diffusion import bases
from studio.models.diffusion.exports import whole
from studio.models.diffusion.family import InputMethod, open_family
from studio.models.diffusion.parts import Parts
from studio.models.diffusion.sources import config_beside
from studio.progress import Progress


@torch.no_grad()
def write_widened(base: str, config: str, out: Path, dtype: torch.dtype, progress: Progress, inputs: int = 1) -> None:
    """One file if `out` ends in .safetensors, else a diffusers folder."""
    for path in (out, config_beside(out)):
        if path.exists() and not (path.is_dir() and not any(path.iterdir())):
            raise InputError(f"{path} already exists. Choose another name.")
    family = open_family(
        Parts(bases.identify(base), config, progress), InputMethod(reads_input=True, inputs=inputs), "cpu", dtype
    )
    if not family.concatenates:
        raise InputError(f"{family.traits.title} uses no extra channels, so it needs no widening.")
    if not 1 <= inputs <= family.traits.most_inputs:
        raise InputError(f"A base can be widened for 1 to {family.traits.most_inputs} inputs, not for {inputs}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out.parent, ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch) / out.name
        whole.check_written(family, draft, dtype, whole.write(family, {}, dtype, draft, out.stem))
        for path in sorted(Path(scratch).iterdir()):
            if (target := out.with_name(path.name)).is_dir():
                target.rmdir()
            replace(path, target)
