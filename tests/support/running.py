import contextlib
import io
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from studio import cli
from studio.engine.contract import Context
from studio.progress import Progress
from studio.recipes.registry import get_recipe

ROOT = Path(__file__).resolve().parents[2]


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def command(*arguments):
    """The exit status and the JSON of the command line, run in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = cli.main([*map(str, arguments), "--json"])
    return status, json.loads(out.getvalue())


def spawn(*arguments):
    # Started in the background, the tests ignore Ctrl+C, and so would their child.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([sys.executable, ROOT / "app.py", *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def finished(summary):
    assert summary["status"] == "finished", Path(summary["folder"], "log.txt").read_text("utf-8")
    return summary


def trained(studio, preset, data=None, settings=None):
    return studio.run(finished(studio.train(preset, data, settings))["run"])


def free_range():
    """A first port that the other test processes do not start from."""
    return 20_000 + os.getpid() % 90 * 100


def weights(run):
    """Everything in the newest checkpoint, to the byte."""
    folder = run.checkpoints()[max(run.checkpoints())]
    return [(folder / name).read_bytes() for name in ("weights.safetensors", "trainer.safetensors")]


def result(run):
    from safetensors.torch import load_file

    return load_file(run.checkpoints()[max(run.checkpoints())] / "weights.safetensors")


def open_task(studio, run):
    from studio.engine.devices import choose_device

    recipe = get_recipe(run.record().recipe)
    settings = recipe.settings.parse(run.record().settings)
    device = choose_device(settings.device, settings.precision)
    task = recipe.build(Context(run, settings, device, Progress(), studio.workspace))
    task.prepare()
    return task


def link_models(folder, *models):
    for model in models:
        (folder / model.name).symlink_to(model, target_is_directory=model.is_dir())


def run_example(folder, *models):
    """Runs an export's example.py as it is written, with the models that it names put beside it."""
    link_models(folder, *models)
    with contextlib.chdir(folder):
        runpy.run_path("example.py")
    return Image.open(folder / "output.png")
