"""How the command line shows progress and results to a person."""

import sys
from typing import Any

from tqdm import tqdm

from studio.data.listing import Listing
from studio.data.report import Report
from studio.files import readable_size
from studio.runs.folder import RunState
from studio.service import Plan
from studio.service.choosing import Choice
from studio.service.compare import Comparison
from studio.service.self_test import report as self_test
from studio.text import duration


class Bar:
    """One line on standard error. A pipe or a log gets it seldom, so as not to fill with redraws."""

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None

    def show(self, phase: str, done: int, total: int) -> None:
        if self._bar is None:
            seconds = 0.1 if sys.stderr.isatty() else 5
            layout = "{desc}: {percentage:3.0f}% |{bar:24}| {n_fmt}/{total_fmt}{postfix}"
            self._bar = tqdm(
                total=1, bar_format=layout, mininterval=seconds, miniters=0, delay=0.5, leave=False, file=sys.stderr
            )
        self._bar.set_description_str(phase, refresh=False)
        self._bar.total, self._bar.unit_scale = max(total, done, 1), total > 10**6
        self._bar.update(done - self._bar.n)  # with `n` set lower by hand, tqdm would wait for it to catch up

    def show_run(self, state: RunState) -> None:
        if self._bar and state.seconds_left is not None:
            self._bar.set_postfix_str(f"{duration(state.seconds_left)} left", refresh=False)
        counts = (
            (state.phase_done, state.phase_total) if state.phase_total and not state.step else (state.step, state.steps)
        )
        self.show(state.phase or state.status.capitalize(), *counts)

    def close(self) -> None:
        if self._bar:
            self._bar.close()


def findings_text(report: Report) -> list[str]:
    account = [f"  {tally.sentence}" for tally in report.account] if isinstance(report, Listing) else []
    return account + [f"  {finding.severity}: {finding.message}" for finding in report.findings]


def report_text(report: Report) -> list[str]:
    clean = report.is_clean if isinstance(report, Listing) else not report.findings
    return [report.layout, *findings_text(report), *(["No problems found."] if clean else [])]


def plan_text(plan: Plan) -> list[str]:
    lines = [f"{plan.preset}: {plan.status}. Nothing was trained or written.", *(f"  error: {e}" for e in plan.errors)]
    if plan.conversion:
        lines += plan.conversion.lines()
    if plan.report:
        lines += [
            f"Data: {plan.report.layout} {plan.examples} to train on, {plan.held_out} held out.",
            *findings_text(plan.report),
        ]
    if plan.settings and not plan.errors:
        memory = f", about {readable_size(plan.memory_bytes)}" if plan.memory_bytes else ""
        time = f", about {duration(plan.seconds)}" if plan.seconds else ""
        device = (plan.device or "no device").replace("A card", "a card")
        lines += [f"{plan.steps:,} steps on {device}{memory}{time}, into {plan.output_dir}"]
        if plan.trainable_parameters:
            lines.append(f"{plan.trainable_parameters:,} trainable parameters; to download: {download_text(plan)}")
        lines += [f"{label}: {fact}" for label, fact in plan.facts.items()]
        if plan.ram_bytes:
            lines.append(f"RAM: about {readable_size(plan.ram_bytes)} of the computer's own memory")
        if plan.savings:
            lines.append(f"  to save memory: {plan.savings}")
        lines += [f"  note: {note}" for note in plan.warnings + plan.hardware_notes]
        lines += ["Settings:", *(f"  {key}: {value}" for key, value in plan.settings.model_dump(mode="json").items())]
    return lines


def choice_text(choice: Choice) -> list[str]:
    lines = [f"Recommended: {choice.recommended}. {choice.reason}", f"Device: {choice.device}"]
    for name, one in choice.outlooks.items():
        facts = (one.fit_text, one.download_text, one.licence, one.loads_in and f"Loads in {one.loads_in}")
        lines.append(f"  {name:<24} {'. '.join(filter(None, facts))}.")
    return lines


def download_text(plan: Plan) -> str:
    return (
        readable_size(plan.download_bytes)
        if plan.download_bytes
        else "nothing"
        if plan.download_bytes == 0
        else "not known"
    )


def measurement_text(memory: int, seconds: float, steps: int) -> str:
    pace = f"{seconds:.3g} s a step, so {duration(seconds * steps)} of steps"
    return f"Measured: {readable_size(memory)} at the peak, and {pace}."


def summary_text(summary: dict[str, Any]) -> list[str]:
    lines = [f"{summary['run']}: {summary['status']} at step {summary['step']:,} after {duration(summary['seconds'])}."]
    lines += [f"  {text}" for text in (summary["error"], *summary["notes"]) if text]
    verdict, step = summary["verdict"], summary.get("recommended", summary["checkpoint"])
    if step:
        lines.append(f"{verdict['title']}. {verdict['message']} Use the checkpoint at step {step:,}.")
    elif not verdict["usable"]:
        lines.append(f"{verdict['title']}. {verdict['message']} No checkpoint is recommended.")
    if summary["metrics"]:
        lines.append(f"{'Held out':<24}{'before':>10}{'after':>10}")
        before = summary["baseline"]
        lines += [
            f"{name:<24}{format(before[name], '.4g') if name in before else '':>10}{value:>10.4g}"
            for name, value in summary["metrics"].items()
        ]
    lines += [f"{kind}: {path}" for kind, path in summary["exports"].items()]
    if summary["status"] != "finished":
        lines.append(f"The log is in {summary['folder']}. To go on: resume {summary['run']}")
    return lines


def comparison_text(comparison: Comparison) -> list[str]:
    summaries, figures = comparison.summaries, comparison.figures
    table = {
        "": [summary["run"] for summary in summaries],
        **comparison.differences,
        **{name: [f"{s['metrics'][name]:.4g}" if name in s["metrics"] else "" for s in summaries] for name in figures},
        "checkpoint": [summary["checkpoint"] for summary in summaries],
        "verdict": [summary["verdict"]["title"] for summary in summaries],
    }
    width = max(len(str(cell)) for row in table.values() for cell in row) + 2
    lines = [f"{name:<24}" + "".join(f"{cell!s:<{width}}" for cell in row).rstrip() for name, row in table.items()]
    return lines + (comparison.warnings or [f"Best on the held-out examples: {comparison.best or 'none was scored'}"])


def self_test_text(report: self_test.Report) -> list[str]:
    lines = [*doctor_text(report.found), *self_test.case_lines(report.outcomes)]
    if report.outcomes:
        lines += [*report.errors, report.sentence]
    return [*lines, f"Attach this file to a bug report. It names none of your folders: {report.path}"]


def doctor_text(found: dict[str, Any]) -> list[str]:
    lines = [", ".join(f"{name} {version}" for name, version in found["versions"].items())]
    if "device" in found:
        lines.append(f"Device: {found['device_name']}, {readable_size(found['memory_bytes'])}, {found['precision']}")
    lines.append(f"Workspace: {found['workspace']}, {readable_size(found['free_disk_bytes'])} free")
    if found.get("warning"):
        lines.append(f"WARNING: {found['warning']}")
    return lines + (found["errors"] or ["A convolution and attention ran correctly on the device."])
