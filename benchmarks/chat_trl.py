"""Trains the same rows with the same settings through Diptych and through TRL's SFTTrainer, which must be installed.

Every adapter is then scored by the same code on the same held-out rows. Loading is not timed.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from benchmarks.bench import open_loop
from benchmarks.speed import GPU, seconds
from studio.data.chat.read import read_conversations
from studio.data.local import open_path
from studio.models.language.losses import padded_loss
from studio.progress import Progress
from studio.service import Studio

QUICK = {"gradient_checkpointing": False}


def configurations(window: int) -> dict[str, dict[str, Any]]:
    whole = QUICK | {"per_device_train_batch_size": window, "gradient_accumulation_steps": 1}
    return {
        "defaults": {},
        "no checkpointing": QUICK,
        "one batch": whole,
        "padding-free": whole | {"padding_free": True, "max_length": None},
    }


def held_out_loss(model: Any, task: Any) -> float:
    with torch.no_grad():
        total = sum(float(padded_loss(model.eval(), [row], task.device)) for row in task.held_out)
    return total / int(sum(sum(row.trained) for row in task.held_out))


def with_trl(task: Any, changes: dict[str, Any], scratch: str) -> tuple[float, float]:
    s, turns = task.settings, [row["turns"] for row in task.data["training"]]
    options = {"per_device_train_batch_size": s.batch_size, "gradient_accumulation_steps": s.grad_accum}
    options |= {
        "learning_rate": s.lr,
        "weight_decay": s.weight_decay,
        "num_train_epochs": 1,
        "max_length": s.max_length,
    }
    # bf16 is its default, but a CPU without it emulates it, several times slower.
    options |= {"bf16": GPU, "use_cpu": not GPU, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(task.adapted.folder, dtype=task.adapted.dtype),
        trl.SFTConfig(scratch, **options | changes),
        train_dataset=datasets.Dataset.from_list([{"prompt": one[:-1], "completion": one[-1:]} for one in turns]),
        processing_class=transformers.AutoTokenizer.from_pretrained(task.adapted.folder),
        peft_config=peft.LoraConfig(r=s.rank, lora_alpha=s.alpha, lora_dropout=s.dropout, target_modules="all-linear"),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    began = time.perf_counter()
    trainer.train()
    return time.perf_counter() - began, held_out_loss(trainer.model, task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="single-turn rows, such as an Alpaca file")
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--held-out", type=int, default=24)
    parser.add_argument("--join", type=int, default=1, help="makes long rows, each of so many short ones")
    parser.add_argument("--grad-accum", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="the names of TRL's configurations to run")
    given = parser.parse_args()
    datasets.disable_progress_bars()
    with open_path(given.data, Progress(), alone=True) as source:
        turns = [row.turns for row in read_conversations(source, "", Progress()).rows]
    starts = range(0, (given.rows + given.held_out) * given.join, given.join)
    sides = {"prompt": 0, "completion": 1}
    rows = [
        {k: "\n".join(t[i]["content"] for t in turns[at : at + given.join]) for k, i in sides.items()} for at in starts
    ]
    results: dict[str, list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        (data := Path(scratch) / "rows.json").write_text(json.dumps(rows))
        for _ in range(given.rounds):
            settings = {"held_out": given.held_out, "grad_accum": given.grad_accum, "epochs": 1}
            loop = open_loop(studio, "chat-smol", data, settings)
            task: Any = loop.task
            took = seconds(loop.train_step, loop.steps)
            results.setdefault("Diptych", []).append((took, held_out_loss(loop.model, task)))
            for name, changes in configurations(loop.settings.window).items():
                if name in (given.only or [name]):
                    results.setdefault(f"TRL, {name}", []).append(with_trl(task, changes, scratch))
    length = sum(len(row.ids) for row in task.training) / len(task.training)
    print(f"TRL {trl.__version__}; {len(task.training)} rows of {length:.0f} tokens on average, {loop.steps} steps")
    for name, each in results.items():
        (took, loss), ours = min(each), min(results["Diptych"])[0]
        print(f"  {name:<24}{len(task.training) / took:6.2f} rows/s  {took / ours:5.2f} x the time  loss {loss:.3f}")


if __name__ == "__main__":
    main()
