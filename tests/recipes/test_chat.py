import contextlib
import json
import runpy
from pathlib import Path

import peft
import pytest
import torch
import transformers

from studio.engine.checkpoints import read_checkpoint
from studio.engine.schedule import Order
from studio.engine.session import load_result
from studio.errors import InputError
from studio.models.fast_lora import use_fast_layers
from studio.models.language import losses
from studio.models.language.facts import check_remote_code
from studio.models.language.template import Template, Tokens
from studio.models.pretrained import look_up
from studio.progress import Progress
from studio.recipes.chat.recipe import Chat
from tests.support.running import command, finished, flags, open_task, result, trained
from tests.support.small import CHAT, CHATML, ROWS, byte_tokenizer, causal, write_rows

TURNS = [
    {"role": role, "content": text}
    for role, text in zip(["user", "assistant"] * 2, ["Hi", "Yo", "Yo", "Bye"], strict=True)
]


@pytest.fixture
def chat(small):
    return CHAT | {"base": small("llama")}


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl")


def trained_text(template, turns):
    tokens = template.encode(turns)
    return template.tokenizer.decode([id for id, on in zip(tokens.ids, tokens.trained, strict=True) if on])


THINKS_ONLY_LAST = CHATML.replace(
    "{{ m.content }}", "{{ '<think/>' if loop.last and m.role == 'assistant' }}{{ m.content }}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHATML
NO_END = (
    "{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}{{ '[assistant] ' if add_generation_prompt }}"
)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        *((one, "Yo<|end|>Bye<|end|>") for one in (CHATML, NO_SYSTEM, None)),
        (THINKS_ONLY_LAST.replace("assistant\n{% endif", "assistant\n<think/>{% endif"), "Yo<|end|>Bye<|end|>"),
        (NO_END, "YoBye<|end|>"),
    ],
)
def test_only_answers_and_their_end_tokens_are_trained(source, wanted):
    assert trained_text(Template(byte_tokenizer(source)), [{"role": "system", "content": "Yo"}, *TURNS]) == wanted


def test_reasoning_is_trained_as_the_template_lays_it_out():
    parts = "m.content.split('</think>')"
    thought = f"{{{{ '<think>\\n' ~ {parts}[0][7:] ~ '\\n</think>\\n' if loop.last and m.role == 'assistant' }}}}"
    template = Template(byte_tokenizer(CHATML.replace("{{ m.content }}", f"{thought}{{{{ {parts}[-1] }}}}")))
    turns = [
        turn | {"content": "<think>Bye?</think>" * (index % 2) + turn["content"]} for index, turn in enumerate(TURNS)
    ]
    assert trained_text(template, turns) == "Yo<|end|><think>\nBye?\n</think>\nBye<|end|>"


def gradients(model, loss, rows):
    model.zero_grad()
    (total := loss(model, rows, "cpu")).backward()
    return total, {name: p.grad.clone() for name, p in model.named_parameters() if p.requires_grad}


def test_packed_rows_give_stock_pefts_padded_loss_and_gradients(monkeypatch):
    monkeypatch.setattr(losses, "LOGITS_AT_ONCE", 258 * 5)
    template, config = Template(byte_tokenizer()), peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    talks = [TURNS, TURNS[:2], TURNS[:2], TURNS[2:], [{"role": "text", "content": "Plain"}], TURNS * 3]
    rows = [template.encode(turns).cut(999) for turns in talks]
    model = peft.get_peft_model(causal(), config).get_base_model()
    padded = gradients(model, losses.padded_loss, rows)

    use_fast_layers(model)
    assert losses.enable_packing(model, 999, "cpu") == ""

    torch.testing.assert_close(gradients(model, losses.packed_loss, rows), padded, rtol=1e-3, atol=1e-3)
    assert losses.pack_rows(rows, "cpu").tokens.numel() < 0.6 * sum(len(row.ids) for row in rows)


@pytest.mark.parametrize(
    ("kind", "changes", "why"),
    [
        ("Mistral", {"sliding_window": 8}, "window"),
        ("Granite", {"logits_scaling": 4.0}, ""),
        ("HyperCLOVAX", {"logits_scaling": 4.0}, "another loss"),
        ("Lfm2", {"layer_types": ["conv", "full_attention"]}, "other means"),
        ("Qwen3", {"head_dim": 16}, ""),
    ],
)
def test_a_model_that_cannot_be_packed_safely_is_padded(kind, changes, why):
    model, row = causal(kind, **changes), Tokens([5, 6, 7, 8], [False, False, True, True])
    said = losses.enable_packing(model, 64, "cpu")
    assert why in said if why else not said
    labelled = model(torch.tensor([row.ids]), labels=torch.tensor([[-100, -100, 7, 8]])).loss
    torch.testing.assert_close(losses.padded_loss(model, [row], "cpu") / 2, labelled)


def test_one_batch_of_8_equals_2_batches_of_4_and_padding(studio, chat, rows):
    ways = (
        {"batch_size": 8, "grad_accum": 1},
        {"batch_size": 4, "grad_accum": 2},
        {"batch_size": 1, "grad_accum": 8, "packing": False},
    )
    first, *others = (
        trained(studio, "chat-smol", rows, chat | {"dropout": 0, "memory": "manual", "preview_count": 0} | way)
        for way in ways
    )
    for other in others:
        torch.testing.assert_close(result(other), result(first), atol=2e-4, rtol=1e-3)
        for name in ("loss", "grad_norm"):
            assert [r[name] for r in other.metrics.rows("train")] == pytest.approx(
                [r[name] for r in first.metrics.rows("train")], rel=1e-3
            )


def test_it_learns_to_answer_and_stop_and_both_exports_load(studio, chat, rows, tmp_path):
    summary = finished(studio.train("chat-smol", rows, chat | {"steps": 40, "rank": 8}))
    assert summary["metrics"]["val_loss"] < summary["baseline"]["val_loss"] / 3
    assert (summary["baseline"]["answers_stopped"], summary["metrics"]["answers_stopped"]) == (0, 1)
    run, ids = studio.run(summary["run"]), torch.arange(30)[None]
    load_result(task := open_task(studio, run), read_checkpoint(run, 40, trainer=False))

    base = transformers.AutoModelForCausalLM.from_pretrained(chat["base"])
    stock = peft.PeftModel.from_pretrained(base, summary["exports"]["peft"])
    torch.testing.assert_close(stock(ids).logits, task.model()(ids).logits, atol=1e-4, rtol=1e-4)

    merged = studio.export(run, "merged").result()
    with contextlib.chdir(merged.folder):
        example = runpy.run_path("example.py")
    torch.testing.assert_close(example["model"](ids).logits, stock(ids).logits, atol=1e-3, rtol=1e-3)
    modelfile = (merged.path / "Modelfile").read_text()
    assert 'PARAMETER stop "<|end|>"' in modelfile
    assert r'{{ "<|start|>system\n" }}{{ $system }}' in modelfile
    assert not [path for path in merged.folder.rglob("*.*") if chat["base"].encode() in path.read_bytes()]

    on, off = (
        studio.apply(run, ["Say 2?"], tmp_path, {"adapter": a, "max_tokens": 12}).result()[0] for a in (True, False)
    )
    assert on.read_text().startswith("Aye")
    assert not off.read_text("utf-8").startswith("Aye")


@pytest.mark.parametrize("frozen", ["fp8", "4bit"])
def test_a_base_in_fewer_bits_trains_with_checkpointing_and_merges(frozen, studio, chat, rows):
    settings = chat | {"frozen_weights": frozen, "gradient_checkpointing": True, "checkpoint_share": 0.5, "steps": 6}
    summary = finished(studio.train("chat-smol", rows, settings | {"preview_count": 0}))
    assert summary["metrics"]["val_loss"] < 0.9 * summary["baseline"]["val_loss"]
    assert studio.export(summary["run"], "merged").result().checks


def test_rows_that_are_cut_off_or_have_nothing_to_train_on_are_found(chat, tmp_path):
    odd = [{"prompt": "Long " * 30, "completion": "No."}, {"prompt": "Hi", "completion": "Long " * 30}]
    data = write_rows(tmp_path / "rows.jsonl", [*ROWS[:3], *odd, ROWS[0]])
    _, report = command("inspect", data, "--recipe", "chat", *flags({"base": chat["base"], "max_length": 80}))
    found = {finding["kind"]: finding["message"] for finding in report["findings"]}
    assert (report["count"], [*found]) == (5, ["nothing-to-train", "cut-off", "duplicate"])
    assert "line 4" in found["nothing-to-train"]
    assert "line 5" in found["cut-off"]


def test_the_plan_counts_what_is_trained_and_refuses_what_cannot_be(studio, chat, rows, small, tmp_path):
    plan = studio.plan("chat-smol", rows, chat)
    run = trained(studio, "chat-smol", rows, chat | {"preview_count": 0})
    assert plan.trainable_parameters == sum(weight.numel() for weight in result(run).values())

    assert "vision model" in studio.plan("chat-smol", rows, {"base": small("clip")}).errors[0]
    assert studio.plan("chat-minicpm-1b", rows).download_bytes == 2 * 1_080_632_832
    assert studio.plan("chat-minicpm-8b", rows).status == "valid"
    assert studio.plan("chat-minicpm-8b", rows, {"trust_remote_code": True}).status == "valid"
    studio.boundary.confine([tmp_path])
    assert "while the studio is shared" in studio.plan("chat-minicpm-8b", rows, {"trust_remote_code": True}).errors[0]


def test_a_models_own_code_is_not_run_without_consent(studio, rows, tmp_path):
    causal().save_pretrained(base := tmp_path / "custom")
    byte_tokenizer().save_pretrained(base)
    Path(base, "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nfrom transformers import gone")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((base / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (base / "config.json").write_text(json.dumps(config))
    assert "trust_remote_code" in studio.plan("chat-smol", rows, {"base": str(base)}).errors[0]
    studio.boundary.confine([tmp_path])
    consenting = Chat.settings(base=str(base), trust_remote_code=True)
    with pytest.raises(InputError, match="while the studio is shared"):
        studio.datasets.report(
            studio.datasets.create("Rows", "chat", [("a.jsonl", rows)]), Chat(), consenting, Progress()
        )
    assert not (tmp_path / "ran").exists()

    with pytest.raises(InputError, match="own code does not run with the installed transformers"):
        check_remote_code(look_up(str(base)))
    assert (tmp_path / "ran").exists()


def test_a_small_dataset_gets_more_epochs_unless_their_number_is_chosen(studio, small, rows):
    settings = {"base": small("llama"), "held_out": 2}
    plan = studio.plan("chat-smol", rows, settings)
    assert (plan.steps, Order([0] * 18, plan.settings).steps, plan.settings.intervals(18)[0]) == (51, 51, 13)
    assert "17 epochs" in " ".join(plan.hardware_notes)
    assert [studio.plan("chat-smol", rows, settings | {key: 2}).steps for key in ("epochs", "steps")] == [6, 2]
