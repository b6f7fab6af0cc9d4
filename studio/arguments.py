"""The command line's commands and flags."""

import argparse
from itertools import product
from pathlib import Path
from typing import NoReturn

from studio import __version__
from studio.data.limits import MAX_INPUTS
from studio.errors import InputError
from studio.models.captioning.wording import PURPOSES, STYLES
from studio.recipes.registry import RECIPES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser("diptych", description="With no command, opens the studio in your browser.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--port", type=int, help="the first port to try (default 7860)")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    parser.add_argument("--share", action="store_true", help="also open a public link, behind a login")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; any but loopback needs a login")
    parser.add_argument(
        "--models",
        type=Path,
        action="append",
        default=[],
        metavar="FOLDER",
        help="a folder that a shared studio may read",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object; progress goes to standard error")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, *positional: str, settable: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
        for argument in positional:
            sub.add_argument(argument, metavar=argument.upper())
        if settable:
            sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
        return sub

    inspect = command("inspect", "report on a folder, ZIP or table", "data", settable=True)
    inspect.add_argument("--recipe", default="pairs", help=f"{', '.join(RECIPES)} (default pairs)")
    inspect.add_argument("--dump", type=Path, metavar="DIR", help="write each example as it was decoded")
    caption = command("caption", "have a model write a .txt caption for each picture, into another folder", "data")
    caption.add_argument("--out", type=Path, required=True, metavar="DIR", help="a folder outside the dataset")
    caption.add_argument("--recipe", help="images or pairs (default: images, or a kept dataset's own)")
    caption.add_argument("--style", choices=STYLES, default="", help="default: sentence")
    caption.add_argument("--question", default="", help="your own question about each picture, in place of a style")
    about = "what the LoRA is to learn, which the captions leave out; or an instruction for a pair (default: general)"
    caption.add_argument("--purpose", choices=PURPOSES, default="general", help=about)
    caption.add_argument("--model", default="", help="a hub name or a folder (default: one that suits the device)")
    caption.add_argument("--all", action="store_true", help="also caption the pictures that have a caption")
    plan = command("plan", "a dry run that writes nothing", "preset", settable=True)
    about = "train from a preset's name or file, or from a kohya or ai-toolkit configuration"
    train = command("train", about, "preset", settable=True)
    sweep = command("sweep", "train once for each value of one setting, and compare", "preset", "key", settable=True)
    sweep.add_argument("values", nargs="+", metavar="VALUE")
    about = "folder, ZIP, table or kept dataset (default: the configuration's own, or the sample)"
    for sub in (plan, train, sweep):
        sub.add_argument("--data", help=about)
    plan.add_argument("--card", type=float, metavar="GB", help="plan for an NVIDIA card of this size that is not here")
    plan.add_argument("--measure", action="store_true", help="also take a few real steps, for the true memory and time")
    train.add_argument("--resume", metavar="latest|RUN", help="continue the newest run of this preset and data instead")
    command("clone", "train again on a run's data, with some settings changed", "run", settable=True)
    command("resume", "continue a run, or extend it with --set steps=N", "run", settable=True)
    command("stop", "stop a run that another process is training", "run")
    command("runs", "list the runs")
    command("rename", "give a run another name", "run", "name")
    relocate = command("relocate", "tell a run where a model that it is built on has moved to", "run", "path")
    relocate.add_argument("--setting", default="", help="which model it is, such as base (default: found out)")
    command("delete", "delete a run with its checkpoints, exports and history", "run")
    command("compare", "set runs side by side").add_argument("runs", nargs="+", metavar="RUN")
    report = command("report", "write a run's HTML report and its metrics as CSV", "run")
    grid = command("grid", "draw one input at every kept checkpoint and several strengths", "run", settable=True)
    grid.add_argument("input", nargs="?", metavar="INPUT", help="a picture or a prompt (default: a held-out example)")
    for sub in (report, grid):
        sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    command("presets", "list the presets")
    recommend = command("recommend", "say which preset suits the data and this computer, and why")
    recommend.add_argument("--data", help="folder, ZIP, table or kept dataset (default: go by the computer alone)")
    recommend.add_argument("--recipe", default="pairs", help=f"{', '.join(RECIPES)} (default pairs)")
    recommend.add_argument("--card", type=float, metavar="GB", help="for an NVIDIA card of this size that is not here")
    export = command("export", "write and verify an export", "run")
    export.add_argument(
        "--format", help="pictures: lora, diffusers, peft, merged, checkpoint; chat: peft, merged, gguf"
    )
    export.add_argument("--precision", help="fp16, bf16, fp32, or for gguf q8_0 (default: the run's export_precision)")
    apply = command("apply", "use a run's result on new inputs", "run", settable=True)
    apply.add_argument(
        "input", nargs="+", metavar="INPUT", help="pictures, folders or ZIPs; or prompts, texts or text files"
    )
    about = "for a run with several inputs: one picture for all, or a folder or ZIP to match by name; --input3 likewise"
    for sub, number in product((apply, grid), range(1, MAX_INPUTS + 1)):
        sub.add_argument(
            f"--input{number}", action="append", metavar="PATH", help=about if number == 2 else argparse.SUPPRESS
        )
    for sub in (export, apply):
        sub.add_argument("--out", type=Path, required=True, metavar="DIR", help="for apply, also a .zip file")
        sub.add_argument("--step", type=int, help="a kept checkpoint (default: the recommended one)")
    widen = command("widen", "give a base the extra input channels that a concat LoRA needs", "base")
    widen.add_argument("--inputs", type=int, default=1, help="how many inputs the LoRA reads (default: 1)")
    widen.add_argument("--out", type=Path, required=True, help="a .safetensors file, or a folder for diffusers")
    widen.add_argument("--precision", default="fp16", help="fp16 (default), bf16 or fp32")
    widen.add_argument("--config", default="", help="as the setting base_config")
    folder = command("folder", "name your ComfyUI or Forge folder, and list the models in it")
    folder.add_argument("path", nargs="?", metavar="PATH", help="kept for later commands and for the page")
    folder.add_argument("--forget", action="store_true", help="stop using the folder")
    send = command("send", "copy a run's LoRA into your ComfyUI or Forge folder", "run")
    send.add_argument("--step", type=int, help="a kept checkpoint (default: the recommended one)")
    ollama = command("ollama", "add a chat run's model to Ollama, exporting its GGUF file if need be", "run")
    ollama.add_argument("--name", default="", help="its name in Ollama (default: the run's, numbered if that is taken)")
    ollama.add_argument("--replace", action="store_true", help="overwrite Ollama's model of that name")
    ollama.add_argument("--step", type=int, help="a kept checkpoint (default: the recommended one)")
    ollama.add_argument("--precision", help="of the GGUF file, as for export (default: one that is exported already)")
    command("models", "list the base models in a folder").add_argument("folder", type=Path, metavar="FOLDER")
    storage = command("storage", "show what the workspace takes of the disk, and trim what can be made again")
    groups, about = ("cache", "exports", "bases", "all"), "what to trim (default: the cache)"
    storage.add_argument("--trim", nargs="?", const="cache", choices=groups, help=about)
    storage.add_argument("--limit", metavar="GB", help="keep the cache to this size from now on")
    doctor = command("doctor", "check the installation and the device")
    about = "also train and export tiny models of every kind, and write a report; name cases to try only those"
    doctor.add_argument("--full", nargs="*", metavar="CASE", help=about)
    return parser
