"""The command line. Exit status: 0 done, 1 the run failed, 2 the input was refused."""

import argparse
import io
import json
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from studio import __version__, terminal
from studio.engine.worker import Job
from studio.errors import InputError, StudioError, explain
from studio.models.bases import list_models
from studio.progress import Progress
from studio.recipes.registry import RECIPES, get_recipe
from studio.runs.folder import Run
from studio.service import Studio
from studio.service.results import copy_export

T = TypeVar("T")


@dataclass
class Outcome:
    json: dict[str, Any]
    lines: list[str]
    status: int = 0


class Commands:
    def __init__(self, studio: Studio, arguments: argparse.Namespace, bar: terminal.Bar) -> None:
        self.studio, self.arguments, self.bar = studio, arguments, bar
        self.progress = Progress(bar.show)
        self.overrides = {}
        for pair in getattr(arguments, "set", []):
            key, equals, value = pair.partition("=")
            if not equals:
                raise InputError(f"--set takes KEY=VALUE, such as steps=500; got '{pair}'.")
            self.overrides[key.strip()] = value

    def _run(self) -> Run:
        folder = Path(self.arguments.run)
        return (
            Run(folder.resolve())
            if folder.name != self.arguments.run and (folder / "run.json").is_file()
            else self.studio.run(self.arguments.run)
        )

    def _watch(self, job: Job[T]) -> T:
        while not job.finished.wait(0.1):
            self.bar.show(job.phase, job.done, job.total)
        return job.result()

    def _follow(self, run: Run) -> Outcome:
        try:
            summary = self.studio.wait(run, self.bar.show_run)
        except KeyboardInterrupt:
            print("\nStopping at a checkpoint...", file=sys.stderr)
            self.studio.stop(run)
            summary = self.studio.wait(run)
        return Outcome(summary, terminal.summary_text(summary), int(summary["status"] not in ("finished", "stopped")))

    def inspect(self) -> Outcome:
        recipe = get_recipe(self.arguments.recipe)
        with self.studio.datasets.open(
            self.arguments.data, recipe, recipe.settings.parse(self.overrides), self.progress
        ) as (_, report):
            if self.arguments.dump:
                report.dump(self.arguments.dump)
            return Outcome(report.as_json(), terminal.report_text(report))

    def plan(self) -> Outcome:
        plan = self.studio.plan(self.arguments.preset, self.arguments.data, self.overrides, self.progress)
        return Outcome(plan.as_json(), terminal.plan_text(plan), 2 if plan.errors else 0)

    def train(self) -> Outcome:
        return self._follow(
            self.studio.start(self.arguments.preset, self.arguments.data, self.overrides, self.progress)
        )

    def resume(self) -> Outcome:
        return self._follow(self.studio.resume(self._run(), self.overrides))

    def stop(self) -> Outcome:
        self.studio.stop(run := self._run())
        return self._follow(run)

    def runs(self) -> Outcome:
        runs = self.studio.runs()
        lines = [f"{r['run']:<32} {r['status']:<12} {r['step']:>7,} / {r['steps']:<7,} {r['preset']}" for r in runs]
        return Outcome({"runs": runs}, lines or ["There are no runs yet."])

    def presets(self) -> Outcome:
        found = [{"preset": p.name, "recipe": p.recipe, "title": p.title} for p in self.studio.presets()]
        return Outcome({"presets": found}, [f"{p['preset']:<26} {p['title']}" for p in found])

    def export(self) -> Outcome:
        run, given = self._run(), self.arguments
        export = self._watch(self.studio.export(run, given.format, step=given.step, precision=given.precision))
        path = copy_export(export, run, given.out)
        found = {"run": run.name, "step": export.step, "exports": {export.format: str(path)}, "checks": export.checks}
        return Outcome(found, [f"{export.format}: {path}", *(f"  verified: {check}" for check in export.checks)])

    def apply(self) -> Outcome:
        given = self.arguments
        outputs = list(
            map(
                str,
                self._watch(self.studio.apply(self._run(), given.input, given.out, self.overrides, step=given.step)),
            )
        )
        return Outcome({"outputs": outputs}, outputs)

    def widen(self) -> Outcome:
        given = self.arguments
        path = str(
            self._watch(self.studio.widen(given.base, given.out, config=given.config, precision=given.precision))
        )
        return Outcome({"base": path}, [path])

    def models(self) -> Outcome:
        found = [
            {"path": str(path), "family": None, "error": base}
            if isinstance(base, str)
            else {
                "path": str(path),
                "family": base.traits and base.traits.name,
                "v_prediction": base.v_prediction,
                "in_channels": base.in_channels,
            }
            for path, base in list_models(self.arguments.folder)
        ]
        lines = [f"{model['path']}: {model['family'] or model['error']}" for model in found]
        return Outcome({"models": found}, lines or ["There are no models there."])

    def doctor(self) -> Outcome:
        found = self.studio.doctor()
        return Outcome(found, terminal.doctor_text(found), int(bool(found["errors"])))

    def serve(self) -> Outcome:
        from studio.ui.server import serve

        serve(self.studio, port=self.arguments.port, browser=not self.arguments.no_browser, share=self.arguments.share)
        return Outcome({"status": "closed"}, [])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def _parser() -> _Parser:
    parser = _Parser("diptych", description="With no command, opens the studio in your browser.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--port", type=int, help="the first port to try (default 7860)")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    parser.add_argument("--share", action="store_true", help="also open a public link, behind a login")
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
    for name, summary in (
        ("plan", "a dry run that writes nothing"),
        ("train", "train from a preset's name or YAML file"),
    ):
        command(name, summary, "preset", settable=True).add_argument(
            "--data", help="folder, ZIP, table or kept dataset (default: the sample)"
        )
    command("resume", "continue a run, or extend it with --set steps=N", "run", settable=True)
    command("stop", "stop a run that another process is training", "run")
    command("runs", "list the runs")
    command("presets", "list the presets")
    export = command("export", "write and verify an export", "run")
    export.add_argument("--format", help="lora (default), diffusers, peft, merged or checkpoint")
    export.add_argument("--precision", help="fp16, bf16 or fp32 (default: the run's export_precision)")
    apply = command("apply", "use a run's result on new inputs", "run", settable=True)
    apply.add_argument("input", nargs="+", metavar="INPUT", help="pictures or folders; for an images run, prompts")
    for sub in (export, apply):
        sub.add_argument("--out", type=Path, required=True, metavar="DIR")
        sub.add_argument("--step", type=int, help="a kept checkpoint (default: the recommended one)")
    widen = command("widen", "give a base the 8 input channels that a concat LoRA needs", "base")
    widen.add_argument("--out", type=Path, required=True, help="a .safetensors file, or a folder for diffusers")
    widen.add_argument("--precision", default="fp16", help="fp16 (default), bf16 or fp32")
    widen.add_argument("--config", default="", help="as the setting base_config")
    command("models", "list the base models in a folder").add_argument("folder", type=Path, metavar="FOLDER")
    command("doctor", "check the installation and the device")
    return parser


def _execute(argv: Sequence[str]) -> Outcome:
    try:
        arguments = _parser().parse_args(argv)
        # Whatever a library prints must not end up inside the JSON.
        with (
            redirect_stdout(sys.stderr if arguments.json else sys.stdout),
            Studio() as studio,
            closing(terminal.Bar()) as bar,
        ):
            outcome: Outcome = getattr(Commands(studio, arguments, bar), arguments.command or "serve")()
            return outcome
    except InputError as error:
        return Outcome({"status": "refused", "errors": error.problems}, [], 2)
    except (StudioError, OSError) as error:
        return Outcome({"status": "failed", "errors": [explain(error)]}, [], 1)
    except KeyboardInterrupt:
        return Outcome({"status": "failed", "errors": ["Interrupted."]}, [], 1)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows console cannot show every file name
            stream.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    outcome = _execute(argv)
    if not outcome.lines and outcome.status:
        print("\n".join(outcome.json["errors"]), file=sys.stderr)
    if text := json.dumps(outcome.json) if "--json" in argv else "\n".join(outcome.lines):
        print(text)
    return outcome.status
