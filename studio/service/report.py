"""A run as files to hand on: one self-contained page, and its figures as CSV. Neither holds a local path."""

import base64
import io
import math
from pathlib import Path
from typing import Any

from PIL import Image

from studio.files import staged, write_csv
from studio.pages import environment
from studio.runs.curves import loss_lines
from studio.runs.folder import Run
from studio.runs.numbering import role_title
from studio.runs.previews import drawn_by, preview_files, preview_texts, previewed_examples, read_previews
from studio.runs.verdict import scored_by
from studio.service import results
from studio.service.compare import labels_for

WIDTH, HEIGHT = 860, 260


def _embedded(path: Path) -> str:
    with Image.open(path) as image:
        image.thumbnail((768, 768))
        image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def _chart(run: Run) -> dict[str, Any]:
    """As SVG paths, so that the page needs no script."""
    lines = loss_lines(run.metrics.rows("train"), run.metrics.evaluations())
    right = max((x for line in lines.values() for x in line["x"]), default=0) or 1
    top = max((y for line in lines.values() for y in line["y"] if y), default=1)
    unit = 4 * 10 ** math.floor(math.log10(abs(top) / 8))
    top = math.ceil(top / unit) * unit  # so that its quarters are round numbers
    paths = {}
    for name, line in lines.items():
        drawn, pen = [], "M"
        for x, y in zip(line["x"], line["y"], strict=True):
            if y is not None:
                drawn.append(f"{pen}{WIDTH * x / right:.1f} {HEIGHT * (1 - y / top):.1f}")
            pen = "M" if y is None else "L"
        paths[name] = "".join(drawn)
    return {"paths": paths, "right": right, "top": top, "width": WIDTH, "height": HEIGHT}


def write_report(run: Run, path: Path) -> None:
    recipe, summary, chosen = results.recipe_of(run), results.summary(run), results.default_step(run) or 0
    settings = recipe.settings.parse_stored(run.record().in_force).public()
    previews = read_previews(run, step := drawn_by(run, chosen)) or {"examples": []}
    examples = [
        example
        | {"pictures": {role: _embedded(file) for role, file in preview_files(run, step, index).items()}}
        | {"texts": preview_texts(run, step, index)}
        for index, example in enumerate(previews["examples"])
    ]
    page = (
        environment("studio.service")
        .get_template("report.html")
        .render(
            summary=summary,
            labels=labels_for([*summary["metrics"], *settings], [recipe]),
            scored=scored_by(run.metrics.evaluations(), chosen),
            drawn=step,
            role_title=role_title,
            device=run.state().device,
            chart=_chart(run),
            examples=examples,
            held_out=previews.get("held_out"),
            settings=settings,
        )
    )
    with staged(path, durable=False) as stage:
        stage.write_text(page, "utf-8", errors="replace")


def write_metrics_csv(run: Run, path: Path) -> None:
    """A row for each step, each held-out score, and each previewed example."""
    rows = run.metrics.rows("train") + run.metrics.rows("eval")
    for step in run.preview_folders():
        for example in previewed_examples(run, step):
            names = {"example": example["id"], "caption": example["caption"]}
            rows.append({"kind": "example", "step": step, **example["scores"], **names})
    columns = list(dict.fromkeys(["kind", "step", *(key for row in rows for key in row)]))
    rows.sort(key=lambda row: row["step"])
    write_csv(path, columns, ([row.get(column, "") for column in columns] for row in rows))
