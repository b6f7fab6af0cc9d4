"""Counts a chat preset's memory in every phase, at full size by shapes, and sets it beside the plan's estimate.

The studio's own code runs on a simulated card, on a base that reads as zeros. Every row has the preset's `max_length`,
which is the worst case. The figures are the card's tensors, before fragmentation.
"""

import argparse
import copy
import gc
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from tests.simulated import shapes
from tests.simulated.card import Card


def _write_base(name: str, folder: Path, layers: int | None) -> str:
    from benchmarks.hollow import write_model
    from studio.models.language import facts
    from studio.service.self_test.other_models import byte_tokenizer
    from tests.published.chat import CONFIGS

    config = copy.deepcopy(CONFIGS[name])
    if layers:
        (text := config.get("text_config", config))["num_hidden_layers"] = layers
        del text.get("layer_types", [])[layers:]
    write_model(facts.skeleton(config), folder)
    (folder / "config.json").write_text(json.dumps(config))
    byte_tokenizer().save_pretrained(folder)
    return str(folder)


def _write_rows(path: Path, tokens: int) -> Path:
    """A token is a byte, and the template adds 38. Questions are long, because they fill the previews' cache."""
    rows = [{"prompt": chr(65 + number) * (tokens - 138), "completion": "a" * 100} for number in range(20)]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def _live(studio: Any, run: Any, phase: Callable[[str, Callable[[], Any]], None]) -> None:
    from studio.engine import session
    from studio.engine.loop import Loop
    from studio.engine.reporter import Reporter
    from studio.service.results import recipe_of

    recipe, reporter = recipe_of(run), Reporter(run, lambda: False)
    context = session.open_context(recipe, run, studio.workspace, reporter.progress)
    task: Any = recipe.build(context)
    loops: list[Loop] = []
    phase("loading", lambda: loops.append(Loop(task, context, recipe.criterion, reporter)))
    # The optimiser's state exists only from the second.
    phase("a step", lambda: [step() for step in [loops[0].train_step] * 2])
    task.model().eval()
    with torch.no_grad(), context.device.autocast():
        phase("scoring", task.evaluate)
        phase("previews", lambda: task.preview(run.folder))
    loops.pop().feed.close()


def _packs(model: Any, device: str) -> str:
    """In place of the probe, which cannot compare the losses of a model that computes nothing."""
    from studio.models.language import facts, packing

    config = facts.language_part(model).config
    if "linear_attention" in getattr(config, "layer_types", ()):
        return "it has recurrent layers"
    config._attn_implementation = packing.ATTENTION
    return ""


def _multiply_as_cuda_does() -> torch.library.Library:
    """bitsandbytes unpacks a 4-bit weight there in one kernel. Elsewhere that takes large tensors in between."""
    import bitsandbytes  # noqa: F401  # which defines the operators

    def multiply(x: Any, codes: Any, shape: Any, scales: Any, block: int, kind: str, bias: Any = None) -> Any:
        weight = torch.ops.bitsandbytes.dequantize_4bit(codes, scales, block, kind, shape, x.dtype)
        return torch.nn.functional.linear(x, weight, bias)

    def unpack(codes: Any, scales: Any, block: int, kind: str, shape: Any, dtype: torch.dtype) -> Any:
        return codes.new_empty(shape, dtype=dtype)

    def pack(weight: Any, block: int, kind: str, storage: torch.dtype) -> Any:
        size = weight.numel()
        return weight.new_empty(size // 2, 1, dtype=storage), weight.new_empty(size // block, dtype=torch.float32)

    library = torch.library.Library("bitsandbytes", "IMPL")
    for name, kernel in {"gemm_4bit": multiply, "dequantize_4bit": unpack, "quantize_4bit": pack}.items():
        library.impl(name, kernel, "PrivateUse1")
    return library


def count(card: Card, name: str, changes: dict[str, str], layers: int | None, folder: Path) -> dict[str, Any]:
    from studio.presets import find_preset
    from studio.progress import Progress
    from studio.service import Studio, starting

    with Studio(folder / "home") as studio, mock.patch("studio.models.language.losses._probe", _packs):
        values = find_preset(studio.workspace, name).values | changes
        base = _write_base(values["base"], folder / "base", layers)
        settings = {"held_out": "4", "preview_tokens": "2"} | changes | {"base": base}
        plan = studio.plan(name, _write_rows(folder / "rows.jsonl", int(values["max_length"])), settings)
        run, peaks = starting.create_run(plan, "counted", studio.store, Progress()), {}
        others = card.allocated

        def phase(title: str, work: Callable[[], Any]) -> None:
            gc.collect()
            card.reset_peak_memory_stats()
            work()
            peaks[title] = card.peak - others

        _live(studio, run, phase)
    free = 1 - (max(peaks.values()) + others) / card.total_bytes
    return {"savings": plan.savings, "estimate": plan.memory_bytes, "counted": peaks, "free": round(free, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--card", type=float, default=8, metavar="GB")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--layers", type=int, help="cuts the model down to so many, which is quicker")
    given = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    card = shapes.install(given.card)
    _kernels = _multiply_as_cuda_does()  # they last as long as this does
    desktop = card.take(5 * 10**8)
    vars(card)["memory_reserved"] = lambda: card.allocated - desktop  # it is another program's
    with tempfile.TemporaryDirectory() as folder:
        changes = dict(pair.split("=", 1) for pair in given.set)
        print(json.dumps(count(card, given.preset, changes, given.layers, Path(folder))))


if __name__ == "__main__":
    main()
