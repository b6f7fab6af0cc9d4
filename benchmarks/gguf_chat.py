"""Trains the real SmolLM2 on the sample, and holds its GGUF files, in llama.cpp, to the trained model.

It needs `llama-server` on the PATH. The perplexity is the studio's own: over the trained tokens of the held-out rows.
"""

import argparse
import math
import tempfile
from pathlib import Path

from benchmarks.llama_server import Server, serving
from studio.engine.session import open_context
from studio.models.language.template import Tokens
from studio.progress import Progress
from studio.recipes.chat.recipe import Chat
from studio.recipes.chat.task import ChatTask
from studio.service import Studio

TEXTS = [
    "Größere Häuser kosten 1234567 €, n'est-ce pas? I'LL say it's 2024.",
    "Привет, мир! Καλημέρα. 你好，世界。こんにちは 안녕하세요 नमस्ते दुनिया مرحبا 🙂",  # noqa: RUF001
    "def area(w, h):\n\tif w >= 100:\n        return w * h  # 20%\r\n\n\n    x = [1, 22, 333, 4444];\n",
    " leading and trailing  ",
]
SYSTEM = "You are the harbour's assistant."


def perplexity(server: Server, rows: list[Tokens]) -> float:
    scored = [(row.ids[:at], row.ids[at]) for row in rows for at, is_trained in enumerate(row.trained) if is_trained]
    return math.exp(-sum(server.log_probability(before, token) for before, token in scored) / len(scored))


def measure(studio: Studio, name: str) -> None:
    run = studio.run(name)
    task = ChatTask(open_context(Chat(), run, studio.workspace, Progress()))
    sources = sorted((Path(__file__).parents[1] / "studio").glob("*.py"))
    texts = [*TEXTS, *(path.read_text("utf-8") for path in sources)]
    wanted = [task.template.tokenizer.encode(text, add_special_tokens=False) for text in texts]
    questions = [row["turns"][:1] for row in task.data["held_out"]]
    for precision in ("fp16", "q8_0"):
        export = studio.export(run, "gguf", precision=precision).result()
        trained = run.metrics.evaluations()[export.step]["perplexity"]
        with serving(export.path) as server:
            same = sum(server.tokens(text) == ids for text, ids in zip(texts, wanted, strict=True))
            found = perplexity(server, task.held_out)
            replies = [
                server.ask("v1/chat/completions", messages=one, temperature=0, max_tokens=96) for one in questions
            ]
        answers = [reply["choices"][0] for reply in replies]
        habit = sum(answer["message"]["content"].startswith("Ahoy!") for answer in answers)
        stopped = sum(answer["finish_reason"] == "stop" for answer in answers)
        print(f"{export.main}, {export.path.stat().st_size / 1e6:.0f} MB", *export.checks, sep="\n  verified: ")
        print(f"  the same tokens for {same} of {len(texts)} texts, of {sum(map(len, wanted)):,} tokens in all")
        print(f"  perplexity {found:.4f}, and the trained model's {trained:.4f}: {found / trained - 1:+.2%}")
        print(f"  sent no system prompt, {habit} of {len(answers)} answers have the habit and {stopped} stop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="a workspace to keep the run in (default: a temporary one)")
    parser.add_argument("--run", help="a run in it that is trained already")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Studio(given.home or scratch) as studio:
        measure(studio, given.run or studio.train("chat-smol", None, {"system": SYSTEM})["run"])


if __name__ == "__main__":
    main()
