"""A run's append-only record: one JSON object a line.

`{"kind": "train" | "eval", "step": n, ...}` holds figures, and "time" the seconds of training and of validation
since the last such line. `{"kind": "rewind", "step": n}` says that the run went back to a checkpoint, which voids
the earlier lines about later steps.
"""

import json
import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class MetricsLog:
    """Reading picks up where it left off, so polling a long run costs only its new lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[Row]] = {}
        self._offset = 0
        self._reading = threading.Lock()

    def append(self, kind: str, step: int, values: Mapping[str, float | None]) -> None:
        finite = {key: value if value is None or math.isfinite(value) else None for key, value in values.items()}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"kind": kind, "step": step, **finite}) + "\n")

    def rewind(self, step: int) -> None:
        if self.path.exists():
            # The leading line break closes a line that a crash left half written.
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps({"kind": "rewind", "step": step}) + "\n")

    def rows(self, kind: str) -> list[Row]:
        with self._reading:
            self._read_new_lines()
            return list(self._rows.get(kind, []))

    def evaluations(self) -> dict[int, dict[str, float]]:
        return {
            row["step"]: {key: value for key, value in row.items() if key not in ("kind", "step") and value is not None}
            for row in self.rows("eval")
        }

    def _read_new_lines(self) -> None:
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                complete, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return
        self._offset += len(complete) + len(newline)
        for line in complete.splitlines():
            try:
                row = json.loads(line)
                kind, step = str(row["kind"]), int(row["step"])
            except (ValueError, KeyError, TypeError):
                continue
            if kind == "rewind":
                self._rows = {k: [r for r in rows if r["step"] <= step] for k, rows in self._rows.items()}
            else:
                self._rows.setdefault(kind, []).append(row)
