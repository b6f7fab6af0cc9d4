"""The command line. Exit status: 0 done, 1 the run failed, 2 the input was refused."""

import argparse
import gc
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from studio import terminal
from studio.arguments import make_parser
from studio.data.limits import MAX_INPUTS
from studio.engine.worker import Job
from studio.errors import InputError, StudioError, explain
from studio.files import check_is_folder, unused_path
from studio.home import Workspace, launched_processes
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.exports import list_exports
from studio.runs.folder import Run
from studio.runs.outputs import how_all_made
from studio.service import Studio
from studio.service.results import choose_step, copy_export, relocation_text
from studio.service.self_test import supervising
from studio.service.storage_report import storage_command
from studio.service.trying import Outputs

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
            self.overrides[key.strip().removeprefix("lora.").removeprefix("training.")] = value
        if launched_processes() > 1:
            self.overrides["processes"] = str(launched_processes())

    def _run(self) -> Run:
        folder = Path(self.arguments.run)
        return (
            Run(folder.resolve())
            if folder.name != self.arguments.run and (folder / "run.json").is_file()
            else self.studio.run(self.arguments.run)
        )

    def _more_inputs(self) -> dict[int, str]:
        found = {n: paths for n in range(1, MAX_INPUTS + 1) if (paths := getattr(self.arguments, f"input{n}"))}
        if twice := next((number for number, paths in found.items() if len(paths) > 1), None):
            raise InputError(f"--input{twice} takes one picture, folder or ZIP. Put several pictures in a folder.")
        return {number: paths[0] for number, paths in found.items()}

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
        failed = summary["error"] or summary["status"] not in ("finished", "stopped")
        return Outcome(summary, terminal.summary_text(summary), int(bool(failed)))

    def inspect(self) -> Outcome:
        recipe = get_recipe(self.arguments.recipe)
        with self.studio.datasets.open(
            self.arguments.data, recipe, recipe.settings.parse(self.overrides), self.progress
        ) as (_, report):
            if self.arguments.dump:
                check_is_folder(self.arguments.dump)
                report.dump(self.arguments.dump)
            return Outcome(report.as_json(), terminal.report_text(report))

    def caption(self) -> Outcome:
        given = self.arguments
        options = {name: getattr(given, name) for name in ("recipe", "style", "purpose", "question", "model")}
        job = self.studio.caption(given.data, given.out, which="all" if given.all else "missing", **options)
        try:
            done = self._watch(job)
        except KeyboardInterrupt:
            job.cancel()
            done = job.result()
        written = [f"{name}: {caption}" for name, caption in done.captions.items()]
        left_out = [f"Left out {name}: {reason}." for name, reason in done.left_out.items()]
        return Outcome(done.as_json(), [*written, *left_out, done.sentence])

    def plan(self) -> Outcome:
        given = self.arguments
        if given.card and given.measure:
            raise InputError("--measure needs the card itself, so it cannot go with --card.")
        plan = self.studio.plan(given.preset, given.data, self.overrides, self.progress, card=given.card)
        outcome = Outcome(plan.as_json(), terminal.plan_text(plan), 2 if plan.errors else 0)
        if self.arguments.measure and not plan.errors:
            measured = self._watch(self.studio.measure(self.arguments.preset, self.arguments.data, self.overrides))
            outcome.json["measured"] = vars(measured)
            outcome.lines.append(
                terminal.measurement_text(measured.memory_bytes, measured.seconds_per_step, plan.steps)
            )
        return outcome

    def train(self) -> Outcome:
        given = self.arguments
        if given.resume:
            run = self.studio.latest(given.preset, given.data) if given.resume == "latest" else given.resume
            return self._follow(self.studio.resume(run, self.overrides))
        return self._follow(self.studio.start(given.preset, given.data, self.overrides, self.progress))

    def resume(self) -> Outcome:
        return self._follow(self.studio.resume(self._run(), self.overrides))

    def clone(self) -> Outcome:
        return self._follow(self.studio.clone(self._run(), self.overrides))

    def sweep(self) -> Outcome:
        given = self.arguments
        runs = self.studio.sweep(given.preset, given.key, given.values, given.data, self.overrides, self.progress)
        status = 0
        for run in runs:
            outcome = self._follow(run)
            status |= outcome.status
            if outcome.json["status"] == "stopped":  # Ctrl+C means the whole sweep
                for other in reversed(runs):
                    self.studio.stop(other)
        comparison = self.studio.compare(runs)
        return Outcome(comparison.as_json(), terminal.comparison_text(comparison), status)

    def compare(self) -> Outcome:
        comparison = self.studio.compare(self.arguments.runs)
        return Outcome(comparison.as_json(), terminal.comparison_text(comparison))

    def rename(self) -> Outcome:
        name = self.studio.rename(self.arguments.run, self.arguments.name).name
        return Outcome({"run": name}, [f"It is now called {name}."])

    def relocate(self) -> Outcome:
        changed = self.studio.relocate(run := self._run(), self.arguments.path, self.arguments.setting)
        found = {"run": run.name, "settings": {key: run.record().settings[key] for key in changed}}
        return Outcome(found | {"checked": all(changed.values())}, [relocation_text(changed)])

    def delete(self) -> Outcome:
        self.studio.delete(self.arguments.run)
        return Outcome({"deleted": self.arguments.run}, [f"{self.arguments.run} was deleted."])

    def report(self) -> Outcome:
        from studio.service.report import write_metrics_csv, write_report

        run, out = self._run(), self.arguments.out.expanduser().absolute()
        check_is_folder(out)
        write_report(run, page := unused_path(out, f"{run.name}-report", ".html"))
        write_metrics_csv(run, table := unused_path(out, f"{run.name}-metrics", ".csv"))
        return Outcome({"report": str(page), "metrics": str(table)}, [str(page), str(table)])

    def grid(self) -> Outcome:
        run, given = self._run(), self.arguments
        job = self.studio.grid(run, given.out, given.input, self.overrides, more_inputs=self._more_inputs())
        path = str(self._watch(job))
        return Outcome({"outputs": [path]}, [path])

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

    def recommend(self) -> Outcome:
        given = self.arguments
        choice = self.studio.recommend(given.recipe, given.data, self.progress, card=given.card)
        return Outcome(choice.as_json(), terminal.choice_text(choice))

    def export(self) -> Outcome:
        run, given = self._run(), self.arguments
        export = self._watch(self.studio.export(run, given.format, step=given.step, precision=given.precision))
        path = copy_export(export, run, given.out)
        found = {"run": run.name, "step": export.step, "exports": {export.format: str(path)}, "checks": export.checks}
        return Outcome(found, [f"{export.format}: {path}", *(f"  verified: {check}" for check in export.checks)])

    def apply(self) -> Outcome:
        run, given = self._run(), self.arguments
        inputs = [Path(one) if os.path.isfile(one) else one for one in given.input]
        job = self.studio.apply(
            run, inputs, given.out, self.overrides, step=given.step, more_inputs=self._more_inputs()
        )
        made = how_all_made(paths := self._watch(job))
        outputs, results = list(map(str, paths)), [{"output": name, **one.as_json()} for name, one in made.items()]
        left_out = paths.left_out if isinstance(paths, Outputs) else {}
        if not given.json:
            for name, one in made.items():  # standard output stays a list of paths
                print(f"{Path(name).name}: {one.sentence}", file=sys.stderr)
            for name, reason in left_out.items():
                print(f"Left out {name}: {reason.rstrip('.')}.", file=sys.stderr)
        return Outcome({"outputs": outputs, "results": results, "left_out": left_out}, outputs)

    def widen(self) -> Outcome:
        given = self.arguments
        path = str(
            self._watch(
                self.studio.widen(
                    given.base, given.out, config=given.config, precision=given.precision, inputs=given.inputs
                )
            )
        )
        return Outcome({"base": path}, [path])

    def folder(self) -> Outcome:
        own, given = self.studio.own_files, self.arguments
        if given.forget and given.path:
            raise InputError("Give either a folder or --forget.")
        if not (found := own.name(given.path or "") if given.forget or given.path else own.folder()):
            return Outcome({"folder": None, "files": []}, ["No ComfyUI or Forge folder is named."])
        files = own.files()
        listed = [{"path": str(file.path), "settings": dict(file.uses), "error": file.problem} for file in files]
        lines = [f"{found.tool}: {found.root}", *(f"  {file.path}: {file.problem or file.title}" for file in files)]
        described = {"folder": str(found.root), "tool": found.tool, "files": listed, "warning": found.problem}
        return Outcome(described, [*lines, found.problem] if found.problem else lines)

    def send(self) -> Outcome:
        own, run = self.studio.own_files, self._run()
        own.lora_folder(run)  # refuses before any model is loaded
        step = choose_step(run, self.arguments.step)
        ready = next((one for one in list_exports(run) if (one.format, one.step) == ("lora", step)), None)
        path = str(own.send(run, ready or self._watch(self.studio.export(run, "lora", step=step))))
        return Outcome({"run": run.name, "step": step, "path": path}, [path])

    def ollama(self) -> Outcome:
        run, given = self._run(), self.arguments
        added = self._watch(
            self.studio.add_to_ollama(
                run, given.name, step=given.step, precision=given.precision, replace=given.replace
            )
        )
        found = {"run": run.name, "step": added.export.step, "precision": added.export.precision, "name": added.name}
        found |= {"command": added.command, "added": added.is_new}
        return Outcome(found, [f"{added.sentence} To talk to it:", added.command])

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
            for path, base in self.studio.models(self.arguments.folder)
        ]
        lines = [f"{model['path']}: {model['family'] or model['error']}" for model in found]
        return Outcome({"models": found}, lines or ["There are no models there."])

    def storage(self) -> Outcome:
        return Outcome(*storage_command(self.studio.storage, self.arguments.trim, self.arguments.limit))

    def doctor(self) -> Outcome:
        if (cases := getattr(self.arguments, "full", None)) is not None:
            report = self._watch(supervising.start(self.studio, cases))
            return Outcome(report.as_json(), terminal.self_test_text(report), int(bool(report.errors)))
        found = self.studio.doctor()
        return Outcome(found, terminal.doctor_text(found), int(bool(found["errors"])))

    def serve(self) -> Outcome:
        gc.disable()  # while Gradio loads, collections find nothing and take a fifth of the time
        try:
            from studio.ui.server import serve
        finally:
            gc.freeze()
            gc.enable()
        given = self.arguments
        threading.Thread(target=self.studio.storage.cache.keep_to_limit, daemon=True).start()
        serve(self.studio, given.port, not given.no_browser, given.share, given.host, given.models)
        return Outcome({"status": "closed"}, [])


def _execute(argv: Sequence[str]) -> Outcome:
    try:
        arguments = make_parser().parse_args(argv)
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
    if launched_processes() > 1 and int(os.environ["RANK"]):
        from studio.service.distributed_process import follow

        follow(Workspace.locate())
        return 0
    outcome = _execute(argv)
    if not outcome.lines and outcome.status:
        print("\n".join(outcome.json["errors"]), file=sys.stderr)
    if text := json.dumps(outcome.json) if "--json" in argv else "\n".join(outcome.lines):
        print(text)
    return outcome.status
