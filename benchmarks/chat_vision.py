"""Trains `chat-vision`, and asks the held-out questions before and after, and after with another row's picture.

An answer counts as right if it holds the words of the true one, so that a wordy base is not marked down.
"""

import argparse
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from studio.data.listing import read_parts
from studio.service import Studio


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower())) - {"the", "a", "an"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="single questions with a picture each; else the sample")
    parser.add_argument("--held-out", type=int, default=24)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        began = time.perf_counter()
        studio.wait(run := studio.start("chat-vision", given.data, {"held_out": given.held_out}))
        print(f"Trained in {time.perf_counter() - began:.0f} s")
        for step, figures in run.metrics.evaluations().items():
            print(f"  step {step}: loss {figures['val_loss']:.3f}, {figures['val_loss_wrong_input']:.3f} wrong picture")
        data = read_parts(run.data)
        rows, own = data["held_out"], [row["picture"]["path"] for row in data["held_out"]]
        names = list(dict.fromkeys(own))
        wrong = [names[(names.index(name) + 1) % len(names)] for name in own]

        def right(row: dict[str, Any], said: str) -> bool:
            return words(row["turns"][-1]["content"]) <= words(said)

        def commonest(question: str) -> str:
            answers = (
                one["turns"][-1]["content"] for one in data["training"] if one["turns"][-2]["content"] == question
            )
            return next(iter(Counter(answers).most_common(1)), ("", 0))[0]

        guessed = sum(right(row, commonest(row["turns"][-2]["content"])) for row in rows)
        print(f"The commonest answer to each question: {guessed} of {len(rows)}")
        for title, pictures, adapter in (("Before", own, False), ("After", own, True), ("Wrong picture", wrong, True)):
            said = []
            for row, picture in zip(rows, pictures, strict=True):
                options = {"picture": str(run.data / picture), "adapter": adapter, "max_tokens": 24}
                made = studio.apply(run, [row["turns"][-2]["content"]], Path(scratch) / "out", options).result()
                said.append(made[0].read_text("utf-8"))
            print(f"{title}: {sum(map(right, rows, said))} of {len(rows)}, such as {said[:4]}")


if __name__ == "__main__":
    main()
