"""Has a real ComfyUI run an exported workflow on the CPU, and compares its UNet's predictions with Diptych's.

The base is a full-size SD1.5 with random weights, which `pairs-sd15` trains for a few steps. ComfyUI runs in its own
Python, listens on this computer alone, and keeps its models in a scratch folder. This needs about 12 GB of memory.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from skimage.metrics import peak_signal_noise_ratio

from benchmarks.full_size import write_random
from studio.data.drawing.sample import write_sample
from studio.engine.checkpoints import read_checkpoint
from studio.engine.devices import release_memory
from studio.engine.optimiser import assign, learnt
from studio.engine.session import open_context
from studio.models.diffusion.comfy import EXAMPLE_INPUT, WORKFLOW
from studio.models.diffusion.family import Noised, Tensors
from studio.progress import Progress
from studio.recipes.diffusion.batches import load_examples
from studio.runs.exports import Export, list_exports
from studio.runs.folder import Run
from studio.runs.previews import preview_files
from studio.service import Studio
from studio.service.results import recipe_of

TOLERANCE = 1e-4
SETTINGS = {"resolution": 64, "steps": 3, "batch_size": 1, "lr": 0.003, "warmup_steps": 0, "alpha": 4, "device": "cpu"}
SETTINGS |= {"held_out": 0, "preview_count": 1, "preview_steps": 4, "export_precision": "fp32"}
_PATIENCE = 1800


def write_base(checkout: Path, folder: Path) -> None:
    write_random("sd15", folder)
    # ComfyUI always reads prompts with CLIP's published vocabulary, which it ships.
    shutil.rmtree(folder / "tokenizer")
    published = transformers.CLIPTokenizer.from_pretrained(checkout / "comfy" / "sd1_tokenizer", model_max_length=77)
    published.save_pretrained(folder / "tokenizer")


def furnish(home: Path, export: Export, studio: Studio, base: Path) -> None:
    """What the model card asks of a user, and the extension that records the UNet's calls."""
    for name in ("models/loras", "input", "custom_nodes", "calls"):
        (home / name).mkdir(parents=True)
    shutil.copy(export.path, home / "models" / "loras")
    shutil.copy(export.folder / EXAMPLE_INPUT, home / "input")
    shutil.copy(Path(__file__).with_name("comfyui_recorder.py"), home / "custom_nodes")
    widened = home / "models" / "checkpoints" / f"{base.name}-widened.safetensors"
    studio.widen(str(base), widened, precision="bf16").result()  # as the base is stored, so nothing is rounded


@contextmanager
def serving(checkout: Path, python: Path, home: Path) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [python, checkout / "main.py", "--listen", "127.0.0.1", "--port", port, "--base-directory", home]
    command += ["--cpu", "--force-fp32", "--fp32-text-enc", "--disable-api-nodes"]
    command += ["--database-url", "sqlite:///:memory:"]
    with (
        (home / "log").open("w") as log,
        subprocess.Popen([*map(str, command)], stdout=log, stderr=log, cwd=checkout) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE, trust_env=False) as client,
    ):
        try:
            for _ in range(_PATIENCE):
                with suppress(httpx.ConnectError):
                    system = client.get("/system_stats").json()["system"]
                    print(f"ComfyUI {system['comfyui_version']} with torch {system['pytorch_version']}", flush=True)
                    break
                if server.poll() is not None:
                    sys.exit(f"ComfyUI did not start:\n{(home / 'log').read_text()[-4000:]}")
                time.sleep(1)
            yield client
        finally:
            server.kill()


def run_workflow(client: httpx.Client, workflow: dict[str, Any], home: Path) -> tuple[list[Tensors], Image.Image]:
    """The UNet's calls, and the picture that was saved."""
    if (answer := client.post("/prompt", json={"prompt": workflow})).is_error:
        sys.exit(f"ComfyUI refused the workflow: {answer.text}")
    id = answer.json()["prompt_id"]
    for _ in range(_PATIENCE):
        if done := client.get(f"/history/{id}").json().get(id):
            break
        time.sleep(1)
    log = (home / "log").read_text()
    if not done or done["status"]["status_str"] != "success" or "not loaded" in log or "ERROR lora" in log:
        sys.exit(f"The workflow failed, or ran without part of the LoRA:\n{log[-4000:]}")
    calls = []
    for path in sorted((home / "calls").iterdir()):
        calls.append(load_file(path))
        path.unlink()
    (saved,) = (image for output in done["outputs"].values() for image in output["images"])
    return calls, Image.open(home / "output" / saved["filename"])


def without_lora(workflow: dict[str, Any]) -> dict[str, Any]:
    return {
        id: node | {"inputs": node["inputs"] | {"strength_model": 0.0}} if "lora_name" in node["inputs"] else node
        for id, node in workflow.items()
    }


def trained_task(studio: Studio, run: Run, step: int) -> Any:
    """From the run's checkpoint, not from its export."""
    recipe = recipe_of(run)
    task = recipe.build(open_context(recipe, run, studio.workspace, Progress()))
    task.prepare()
    task.model().eval()
    assign(learnt(task), read_checkpoint(run, step, trainer=False).weights)
    return task


@torch.no_grad()
def errors(task: Any, calls: list[Tensors]) -> list[float]:
    """Only the noisy latents and the timesteps are ComfyUI's. The prompt and the input are encoded by Diptych.

    Guidance asks three things at each step, in an order of ComfyUI's choosing. Each of ours must be among them.
    """
    whole, found = task.example(task.shown[0]), []
    asked = [whole, replace(whole, caption=None), replace(whole, caption=None, hide_input=True)]
    conditioning = load_examples(asked, task.family, task.encoded).conditioning
    rows = {name: torch.cat([call[name] for call in calls]) for name in calls[0]}
    for timestep in rows["timesteps"].unique():
        now = rows["timesteps"] == timestep
        latents = rows["latents"][now][:1, :4].expand(len(asked), -1, -1, -1)
        ours = task.family.predict(Noised.pure(latents, timestep.expand(len(asked))), conditioning)
        found += [min(float(one.dist(theirs) / one.norm()) for theirs in rows["prediction"][now]) for one in ours]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("python", type=Path, help="of an environment with ComfyUI's requirements")
    arguments = parser.parse_args()
    checkout, python = arguments.checkout.absolute(), arguments.python.absolute()
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        base, data, home = (Path(scratch) / name for name in ("random-sd15", "pairs", "comfyui"))
        write_base(checkout, base)
        write_sample(data, Progress(), sketches=True, count=3)
        summary = studio.train("pairs-sd15", data, SETTINGS | {"base": str(base)})
        if summary["status"] != "finished":
            sys.exit(summary["error"])
        run = studio.run(summary["run"])
        export = next(export for export in list_exports(run) if export.format == "lora")
        furnish(home, export, studio, base)
        release_memory()
        workflow = json.loads((export.folder / WORKFLOW).read_text("utf-8"))
        with serving(checkout, python, home) as client:
            results = [run_workflow(client, each, home) for each in (workflow, without_lora(workflow))]
        task, found = trained_task(studio, run, export.step), []
        preview = np.array(Image.open(preview_files(run, export.step, 0)["after"]))
        for title, (calls, picture) in zip(("as exported", "without the LoRA"), results, strict=True):
            found.append(each := errors(task, calls))
            psnr = peak_signal_noise_ratio(preview, np.array(picture))
            print(f"{title}: {len(each)} predictions are off by {min(each):.1e} to {max(each):.1e};", end=" ")
            print(f"the picture is within {psnr:.1f} dB of the run's preview")
    return int(not max(found[0]) < TOLERANCE < min(found[1]))


if __name__ == "__main__":
    sys.exit(main())
