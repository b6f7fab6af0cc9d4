"""Starting from an existing LoRA file."""

import shutil
from pathlib import Path

from studio.errors import InputError
from studio.files import staged
from studio.models.diffusion import concat
from studio.models.diffusion.adapter_kinds import check_plain_lora
from studio.models.diffusion.exports.adapters import read_foreign
from studio.models.diffusion.family import Family
from studio.models.diffusion.updates import Update
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.runs.folder import Run


def starting_updates(family: Family, settings: DiffusionSettings, run: Run) -> dict[str, Update]:
    """By the names that `Family.adapted_layers` gives."""
    if not settings.init_lora:
        return {}
    # The file decides which layers the run has, so the run keeps it, as it keeps its data.
    given, kept = Path(settings.init_lora), run.data / "start.safetensors"
    if not kept.exists():
        check_plain_lora(given, family.trains_text)
        with staged(kept) as stage:
            shutil.copyfile(given, stage)
    try:
        updates, left_out = read_foreign(family, kept)
    except (ValueError, RuntimeError, KeyError, IndexError) as error:
        reason = str(error).strip().splitlines()[-1].strip()[:200]
        raise InputError(
            f"The LoRA {given.name} in 'init_lora' does not fit this base and its way of reading the input: {reason}"
        ) from error
    if not updates:
        raise InputError(f"The file {given.name} in 'init_lora' holds no LoRA for a {family.traits.title} model.")
    needed = max(
        (u.rank for name, u in updates.items() if not (family.concatenates and name == concat.LAYER)), default=0
    )
    if needed > settings.rank:
        raise InputError(f"The LoRA {given.name} has rank {needed}. Set 'rank' to at least that to go on from it.")
    if left_out:
        run.write_log(f"{given.name} also adapts the text encoder; those {left_out} tensors are not carried over")
    return updates
