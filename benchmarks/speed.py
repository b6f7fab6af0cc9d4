"""Times a step of Diptych beside the floor and a plain diffusers + peft loop, and the time to a held-out PSNR.

It downloads nothing. Full-size models have random weights; on a CPU, SDXL needs 20 GB of memory and 8 GB of disk.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import torch

from benchmarks.bench import open_loop
from benchmarks.full_size import write_random
from benchmarks.rivals import PlainLoop, frozen, stock_peft
from studio.data.drawing.sample import write_sample
from studio.engine.devices import release_memory
from studio.engine.loop import Loop
from studio.engine.measure import peak_memory
from studio.progress import Progress
from studio.service import Studio

GPU = torch.cuda.is_available()
PARTS = ("starter", "sd15", "sdxl", "psnr")


def seconds(work: Callable[[], object], times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - began


def time_steps(name: str, loop: Loop, rounds: int, burst: int) -> None:
    plain, unet = PlainLoop(loop, 1e-5), loop.model
    contenders: dict[str, tuple[Callable[[], AbstractContextManager[None]], Callable[[], object]]] = {
        "floor": (lambda: frozen(unet), plain.floor),
        "Diptych": (nullcontext, loop.train_step),
        "peft, cached": (lambda: stock_peft(unet), lambda: plain.step(plain.cached())),
        "peft, uncached": (lambda: stock_peft(unet), lambda: plain.step(plain.uncached())),
    }
    times: dict[str, list[float]] = {label: [] for label in contenders}
    peaks = {}
    for label, (arranged, step) in contenders.items():  # also the warm-up; the encoders are loaded last
        release_memory()
        with arranged(), peak_memory(loop.device.kind) as peak:
            seconds(step, burst)
        peaks[label] = peak.bytes
    for turn in range(rounds):
        # In a new order each time, so that none always inherits the same one's heap.
        for label, (arranged, step) in Random(turn).sample(list(contenders.items()), len(contenders)):
            with arranged():
                times[label].append(seconds(step, burst) / burst)
    settings: Any = loop.settings
    print(f"{name}, {settings.resolution} px, batch {settings.batch_size}, rank {settings.rank}, {loop.device.label}")
    for label, each in times.items():
        ratios = sorted(own / floor for own, floor in zip(each, times["floor"], strict=True))
        against = f"{median(ratios):.2f} x the floor ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        pace = f"{median(each):7.3f} s a step (best {min(each):.3f})"
        print(f"  {label:<15}{pace}  {against}  {peaks[label] / 1e9:.1f} GB", flush=True)


def held_out_psnr(loop: Loop) -> float:
    loop.model.eval()
    with (
        tempfile.TemporaryDirectory() as folder,
        torch.no_grad(),
        loop.optimiser.using_result(),
        loop.device.autocast(),
    ):
        return loop.task.preview(Path(folder))["psnr"]


def time_to_psnr(studio: Studio, rates: list[float]) -> None:
    """Both take the preset's batch, rank and steps. Scoring is not timed."""
    reached = {}
    for rate in rates:
        loop = open_loop(studio, "pairs-starter", None, {"layers": "attention", "ema": 0})
        plain = PlainLoop(loop, rate)
        with stock_peft(loop.model):
            took = seconds(lambda plain=plain: plain.step(plain.cached()), loop.steps)  # type: ignore[misc]
        reached[held_out_psnr(loop)] = took
        print(f"  attention only, lr {rate:g}: {[*reached][-1]:.2f} dB after {took:.1f} s", flush=True)
    goal, loop, took, psnr = max(reached), open_loop(studio, "pairs-starter", None, {}), 0.0, 0.0
    while psnr < goal and loop.step < loop.steps:
        took += seconds(loop.train_step, 10)
        psnr = held_out_psnr(loop)
    print(f"  Diptych: {psnr:.2f} dB at step {loop.step}, after {took:.1f} s: {took / reached[goal]:.2f} of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--resolution", type=int, default=1024 if GPU else 256, help="for the full-size models")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.002, 0.005, 0.01])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as compile=graphs")
    given = parser.parse_args()
    changes = {"steps": 10**6, "memory": "manual", **dict(pair.split("=", 1) for pair in given.set)}
    for part in given.parts:
        with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
            if part == "psnr":
                time_to_psnr(studio, given.rates)
                continue
            write_sample(
                data := Path(scratch) / "pairs", Progress(), sketches=True, count=8 if part == "starter" else 1
            )
            settings = changes | {"held_out": 0, "repeats": 16}  # so that every step has a whole batch of one shape
            if part != "starter":
                write_random(part, base := Path(scratch) / part)
                settings = {"base": str(base), "resolution": given.resolution, "rank": 16, "batch_size": 1} | settings
            loop = open_loop(studio, f"pairs-{part}", data, settings)
            time_steps(part, loop, given.rounds * (3 if part == "starter" else 1), 4 if GPU or part == "starter" else 1)
            del loop
            release_memory()


if __name__ == "__main__":
    main()
