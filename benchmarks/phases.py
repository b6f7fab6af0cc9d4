"""Counts a picture preset's memory in every phase, at full size by shapes, and sets it beside the plan's estimate.

The studio's own code runs on a simulated card, on models that read as zeros. The card's figures are its tensors, before
fragmentation and cuDNN's workspace. The figure for RAM is this process's real peak, without CUDA's libraries.
"""

import argparse
import gc
import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch

from tests.simulated import shapes
from tests.simulated.card import Card


class _Spared:
    """Counts the weights that wait in RAM instead of holding them, for a model larger than this computer's."""

    def __init__(self) -> None:
        self.bytes = self.peak = 0

    def _add(self, size: int) -> None:
        self.bytes += size
        self.peak = max(self.peak, self.bytes)

    def install(self) -> None:
        from studio.models import offloading

        real = offloading._offload

        def offload(layer: Any, device: str) -> None:
            real(layer, device)
            vars(layer)["stored"] = stored = shapes.untouched(layer.stored)
            self._add(stored.nbytes)
            weakref.finalize(stored, self._add, -stored.nbytes)

        offloading._offload = offload


_SPARED = _Spared()


def _local_settings(values: dict[str, Any], folder: Path) -> dict[str, str]:
    from benchmarks import hollow
    from studio.models.diffusion.bases import identify

    traits = identify(values["base"]).traits
    assert traits
    hollow.write_base(traits.name, folder / "base")
    if not values.get("controlnet"):
        return {"base": str(folder / "base")}
    hollow.write_controlnet(traits.name, folder / "controlnet")
    return {"base": str(folder / "base"), "controlnet": str(folder / "controlnet")}


def _data(folder: Path, side: int, count: int) -> Path:
    from PIL import Image

    folder.mkdir()
    for number in range(count):
        for role in ("input", "target"):
            Image.effect_noise((side // 16,) * 2, 60).resize((side, side)).save(folder / f"{number}_{role}.jpg")
    return folder


def _live(studio: Any, run: Any, formats: list[str], phase: Callable[[str, Callable[[], Any]], None]) -> None:
    from studio.engine import checkpoints, session
    from studio.engine.loop import Loop
    from studio.engine.reporter import Reporter
    from studio.service.results import recipe_of

    recipe, reporter = recipe_of(run), Reporter(run, lambda: False)
    context = session.open_context(recipe, run, studio.workspace, reporter.progress)
    task: Any = recipe.build(context)
    task.family.keeps_text_encoders = False  # as `prepare` has it
    texts = [task.example(item).text(task.family) for item in task.training]
    phase("encoding text", lambda: task.encoded.encode_prompts(texts))
    phase("encoding pictures", task.prepare)
    loops: list[Loop] = []
    phase("loading", lambda: loops.append(Loop(task, context, recipe.criterion, reporter)))
    # The optimiser's state exists only from the second.
    phase("a step", lambda: [step() for step in [loops[0].train_step] * 2])
    with torch.no_grad():
        for weight in task.model().parameters():
            if weight.requires_grad:  # so that the exports have something to verify
                weight.copy_(torch.full(weight.shape, 0.01))
    phase("a checkpoint", loops[0]._save)
    task.model().eval().zero_grad()
    with torch.no_grad(), context.device.autocast():
        requests = task.requests()[:1] * context.settings.at_once
        phase("previews", lambda: task.generate(requests))
    options = recipe.apply_options.parse({"steps": 1, "prompt": "a new prompt"})
    given = [str(task.training[0].target.path) if recipe.takes_pictures else "a new prompt"]
    with session.applying(recipe, run, studio.workspace, reporter.progress, task) as apply:
        phase("Use", lambda: apply(given, options, 2, run.folder / "tried"))
    checkpoint = checkpoints.read_checkpoint(run, 2, trainer=False)
    # Every prediction is zero.
    with mock.patch("studio.models.diffusion.exports.verified.check_prediction", return_value="Not compared."):
        phase("lora, on finishing", lambda: session._export(task, context, "lora", "bf16", checkpoint))
        loops.pop().feed.close()
        vars(task).clear()
        for format in formats:
            phase(format, lambda: session.export(recipe, run, studio.workspace, format, "bf16", 2, reporter.progress))  # noqa: B023


def count(card: Card, name: str, changes: dict[str, str], ram: float, formats: list[str], folder: Path) -> None:
    from studio.engine.measure import peak_memory
    from studio.presets import find_preset
    from studio.progress import Progress
    from studio.service import Studio, starting

    memory = psutil.virtual_memory()._replace(total=int(ram * 2**30))
    with Studio(folder / "home") as studio, mock.patch("psutil.virtual_memory", return_value=memory):
        preset = find_preset(studio.workspace, name)
        settings = {"held_out": "0", "preview_steps": "1"} | changes | _local_settings(preset.values | changes, folder)
        side = int(settings.get("resolution", preset.values["resolution"]))
        data = _data(folder / "data", side, int(settings.get("batch_size", preset.values["batch_size"])))
        plan = studio.plan(name, data, settings)
        run, peaks = starting.create_run(plan, "counted", studio.store, Progress()), {}
        others = card.allocated

        def phase(title: str, work: Callable[[], Any]) -> None:
            gc.collect()
            card.reset_peak_memory_stats()
            _SPARED.peak = _SPARED.bytes
            with peak_memory("cpu") as host:
                work()
            host.bytes += _SPARED.peak
            peaks[title] = card.peak - others, host.bytes
            print(f"  {title:<20} card {peaks[title][0] / 1e9:5.2f} GB, RAM {host.bytes / 1e9:5.2f} GB", flush=True)

        print(f"{name} {changes or ''} on {card.total_bytes / 2**30:g} GB: {plan.savings or 'no savings'}", flush=True)
        _live(studio, run, formats, phase)
    most, host = map(max, zip(*peaks.values(), strict=True))
    estimate, free = plan.memory_bytes or 0, 1 - (most + others) / card.total_bytes
    print(f"  card: counted {most / 1e9:.2f} GB, estimated {estimate / 1e9:.2f} ({estimate / most - 1:+.1%})")
    print(f"  {free:.0%} of it stays free")
    print(f"  RAM: {host / 1e9:.1f} GB, estimated {(plan.ram_bytes or 0) / 1e9:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--card", type=float, default=12, metavar="GB")
    parser.add_argument("--ram", type=float, default=16, metavar="GB")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--formats", nargs="*", default=[], help="further exports; merged ones really write their GB")
    parser.add_argument("--spare-ram", action="store_true", help="add offloaded weights to the RAM by their shapes")
    given = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    card = shapes.install(given.card)
    if given.spare_ram:
        _SPARED.install()
    desktop = card.take(5 * 10**8)
    vars(card)["memory_reserved"] = lambda: card.allocated - desktop  # it is another program's
    with tempfile.TemporaryDirectory() as folder:
        count(
            card, given.preset, dict(pair.split("=", 1) for pair in given.set), given.ram, given.formats, Path(folder)
        )


if __name__ == "__main__":
    main()
