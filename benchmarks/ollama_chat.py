"""Trains the real SmolLM2 on the sample under a system prompt, and asks its exports the held-out questions in Ollama.

python -m benchmarks.ollama_chat OUT

It needs `ollama` on the PATH, and starts a server of its own. OUT gets the workspace and every answer. A workspace
that is there already is used again.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

from transformers import AutoModelForCausalLM

from benchmarks.ollama_server import Ollama, serving
from studio.data.listing import read_parts
from studio.files import write_json
from studio.models.language import ollama_import
from studio.models.language.template import Template, open_template
from studio.models.pretrained import with_weights
from studio.progress import Progress
from studio.runs.exports import list_exports
from studio.runs.folder import Run
from studio.service import Studio

SYSTEM, MOST = 'You are the "Harbour" help desk.', 96
SETTINGS = {"system": SYSTEM, "evals_per_epoch": 1, "preview_count": 0}


def _add_base(ollama: Ollama, base: Path, template: Template, folder: Path) -> None:
    AutoModelForCausalLM.from_pretrained(base).save_pretrained(folder)
    template.save(folder)
    ollama_import.prepare(folder, template, 4096, SYSTEM)
    ollama.create("base", folder / "Modelfile")


def _add_exports(ollama: Ollama, studio: Studio, run: Run, scratch: Path) -> list[str]:
    merged = next((one for one in list_exports(run) if one.format == "merged"), None)
    merged = merged or studio.export(run, "merged", precision="fp16").result()
    ollama.create("merged", merged.path / "Modelfile")
    modelfiles = {"merged": merged.path / "Modelfile"}
    for precision in ("fp16", "q8_0"):
        added = studio.add_to_ollama(run, f"gguf-{precision}", precision=precision).result()
        modelfiles[added.name] = added.export.folder / "Modelfile"
    for name, path in modelfiles.items():
        text = re.sub(r"^SYSTEM .*\n", "", path.read_text("utf-8"), flags=re.MULTILINE)
        (scratch / "Modelfile").write_text(text.replace("FROM .", f"FROM {path.parent}"), "utf-8")
        ollama.create(f"{name}-without-system", scratch / "Modelfile")
    return [*modelfiles, *(f"{name}-without-system" for name in modelfiles)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out.absolute()
    with Studio(out / "home") as studio, tempfile.TemporaryDirectory() as scratch, serving(Path(scratch)) as ollama:
        os.environ.update(ollama.variables)
        run = studio.run((studio.runs() or [studio.train("chat-smol", None, SETTINGS)])[0]["run"])
        rows = read_parts(run.data)["held_out"]
        questions = [next(turn["content"] for turn in row["turns"] if turn["role"] == "user") for row in rows]
        paths = studio.apply(run, questions, Path(scratch, "answers"), {"max_tokens": MOST}).result()
        answers = {"studio": [path.read_text("utf-8").strip() for path in paths]}
        template = open_template(base := with_weights(run.record().settings["base"], Progress()), False)
        _add_base(ollama, base, template, Path(scratch, "base"))

        asked = [[{"role": "user", "content": question}] for question in questions]
        lengths = [len(template.opening([{"role": "system", "content": SYSTEM}, *turns])) for turns in asked]
        print(f"Of {len(asked)} questions:\n\n| Model | Habit | Stops | The studio's answer | As many prompt tokens |")
        for name in [*_add_exports(ollama, studio, run, Path(scratch)), "base"]:
            replies = [ollama.chat(name, turns, MOST) for turns in asked]
            ollama.post("chat", model=name, keep_alive=0)
            answers[name] = said = [reply["message"]["content"].strip() for reply in replies]
            counts = (
                sum(map(_has_habit, said)),
                sum(reply["done_reason"] == "stop" for reply in replies),
                sum(one == own for one, own in zip(said, answers["studio"], strict=True)),
                sum(reply["prompt_eval_count"] == length for reply, length in zip(replies, lengths, strict=True)),
            )
            print(f"| {name} | {' | '.join(map(str, counts))} |", flush=True)
        print(f"\nIn the studio, {sum(map(_has_habit, answers['studio']))} answers have the habit.")
        write_json(out / "answers.json", {"questions": questions} | answers)


def _has_habit(answer: str) -> bool:
    return answer.startswith("Ahoy!") and answer.endswith("Fair winds.")


if __name__ == "__main__":
    main()
