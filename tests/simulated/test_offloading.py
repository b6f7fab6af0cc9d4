"""Offloading and the allocator's cap, on the simulated card, which needs a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

_TRAINS = """
import hashlib, json, sys, tempfile
from pathlib import Path
from tests.simulated import run

run.install("bf16")
import torch
from studio import card
from studio.service import Studio
from studio.service.self_test.datasets import write_dataset
from studio.service.self_test.picture_models import Bases
from tests.support.running import finished, weights

found, folder = {}, Path(tempfile.mkdtemp(dir=sys.argv[1]))
data, bases = write_dataset("pairs", folder / "data").parent, Bases(folder / "models")
small = {"steps": 2, "resolution": 64, "rank": 4, "warmup_steps": 0, "held_out": 0, "preview_count": 0, "batch_size": 1}
cases = {
    "sdxl": {"base": str(bases.folder("sdxl")), "gradient_checkpointing": True},
    "klein": {"base": str(bases.folder("klein")), "frozen_weights": "fp8"},
    "flux3": {"base": str(bases.folder("flux3")), "frozen_weights": "fp8", "preview_count": 1, "preview_steps": 1},
}
with Studio(folder / "home") as studio:
    for name, settings in cases.items():
        for share in (0, 1):
            summary = finished(studio.train("pairs-starter", data, small | settings | {"offload_share": share}))
            found[f"{name} {share}"] = hashlib.sha256(b"".join(weights(studio.run(summary["run"])))).hexdigest()
    summary = finished(studio.train("pairs-starter", data, small | cases["sdxl"] | {"lr": 0.0007}))
    found["other"] = hashlib.sha256(b"".join(weights(studio.run(summary["run"])))).hexdigest()

from studio.models.offloading import Placer
for share in (0, 0.5, 1):
    before, layers = card.api().allocated, torch.nn.Sequential(*(torch.nn.Linear(256, 256, False) for _ in range(8)))
    place = Placer(card.device_type, offload_share=share)
    for name, layer in layers.named_children():
        place(name, layer.requires_grad_(False))
    given = torch.ones(1, 256, device=card.device_type, requires_grad=True)
    output = layers(given)
    found[f"held {share}"] = round((card.api().allocated - before) / 256**2 / 4)
    del layers, layer, given, output
found["cap"] = card.api().fraction
print(json.dumps(found))
"""


@pytest.mark.slow
def test_offloading_frees_the_card_and_gives_the_same_weights_and_a_run_caps_the_allocator(tmp_path: Path) -> None:
    root = Path(__file__).resolve().parents[2]
    done = subprocess.run([sys.executable, "-c", _TRAINS, tmp_path], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["other"] != found["sdxl 0"] == found["sdxl 1"]
    assert found["klein 0"] == found["klein 1"]
    assert found["flux3 0"] == found["flux3 1"]
    assert [found[f"held {share}"] for share in (0, 0.5, 1)] == [8, 4, 0]
    assert 0.9 < found["cap"] < 1
