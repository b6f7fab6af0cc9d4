"""DoRA, LoKr and the text encoders' LoRA through whole runs, on tiny models of the real classes."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from studio.errors import InputError, StudioError
from studio.models.diffusion.exports import adapters, whole
from studio.service import Studio
from studio.service.self_test.picture_models import in_miniature
from tests.support import tiny
from tests.support.pictures import distance
from tests.support.running import finished, open_task, result, run_example, trained, weights
from tests.support.small import CHAT, causal, write_rows

TEXT = {"text_encoder_lr": 0.02}
LOKR = {"adapter": "lokr", "rank": 2, "lr": 0.1}
CASES = {
    "sdxl pairs dora": {"adapter": "dora", "ema": 0.5, **TEXT},
    "sd15 pairs lokr": {**LOKR, **TEXT},
    "sdxl images lokr": {**LOKR, "lokr_factor": 4, "dropout": 0.1},
    "sdxl images lora": {"dropout": 0.1, "gradient_checkpointing": True, **TEXT},
    "klein pairs dora": {"adapter": "dora"},
    "klein images lokr": LOKR,
}
slow = pytest.mark.slow


def settings_for(bases, family, recipe, **changes):
    own = {"base": str(bases.folder(family)), "alpha": 3, "lr": 0.03, "ema": 0, "export_precision": "fp32"}
    own |= {"preview_prompts": ""} if recipe == "images" else {}
    return tiny.QUICK | own | {"guidance": 2, "preview_count": 1, "schedule": "constant"} | changes


class Case:
    def __init__(self, name, studio, bases, pairs):
        family, recipe, self.kind = name.split()
        self.studio, self.pairs, self.base, self.preset = studio, pairs, bases.folder(family), f"{recipe}-starter"
        self.settings = settings_for(bases, family, recipe, **CASES[name])
        self.run = trained(studio, self.preset, pairs, self.settings)

    def preview(self, step):
        return Image.open(self.run.preview_folder(step) / "0_after.png")


@pytest.fixture(scope="module", params=CASES)
def case(request, bases, pairs, tmp_path_factory):
    with Studio(tmp_path_factory.mktemp("home")) as studio:
        yield Case(request.param, studio, bases, pairs)


@slow
def test_every_weight_learns_and_the_plan_counts_them(case):
    task, learnt = open_task(case.studio, case.run), result(case.run)
    start = {name: weight for group in task.parameter_groups() for name, weight in group.parameters.items()}
    assert start.keys() == learnt.keys()
    assert [name for name, weight in learnt.items() if torch.equal(weight, start[name])] == []
    assert any(name.startswith("text_encoder.") for name in learnt) == ("text_encoder_lr" in case.settings)
    plan = case.studio.plan(case.preset, case.pairs, case.settings)
    assert plan.trainable_parameters == sum(weight.numel() for weight in learnt.values())


@slow
def test_a_resumed_run_equals_an_unbroken_one(case):
    broken = trained(case.studio, case.preset, case.pairs, case.settings | {"steps": 2})
    finished(case.studio.wait(case.studio.resume(broken, {"steps": 4})))
    assert weights(broken) == weights(case.run)


@slow
@pytest.mark.parametrize("format", ["lora", "peft", "diffusers", "merged", "checkpoint"])
def test_each_export_s_example_reproduces_the_preview(case, format):
    if (format, case.kind) == ("diffusers", "lokr"):
        with pytest.raises(InputError, match="takes a LoKr for few families"):
            case.studio.export(case.run, format)
        return
    export = case.studio.export(case.run, format, step=4).result()

    drawn = run_example(export.folder, case.base)

    assert distance(drawn, case.preview(4)) < 0.1 < 1 < distance(drawn, case.preview(0))
    assert f"a {case.kind} for" in (export.folder / "README.md").read_text("utf-8").lower()
    nodes = {node["class_type"] for node in json.loads((export.folder / "comfyui_workflow.json").read_text()).values()}
    assert ("LoraLoader" in nodes) == ("text_encoder_lr" in case.settings and format not in ("merged", "checkpoint"))


@slow
@torch.no_grad()
def test_strength_0_is_the_base_and_strength_1_the_preview(case, tmp_path):
    if "pairs" in case.preset:
        item = open_task(case.studio, case.run).shown[0]
        given, options = item.input.path, {"prompt": item.caption, "finish": "stretch"}
    else:
        given, options = open_task(case.studio, case.run).shown[0].caption, {}
    none, whole = (
        Image.open(case.studio.apply(case.run, [given], tmp_path, options | {"strength": one}, step=4).result()[0])
        for one in (0, 1)
    )
    assert distance(whole, case.preview(4)) < 0.1
    # The input's channels are no part of the look, and stay.
    keeps_channels = "pairs" in case.preset and "klein" not in case.base.name
    assert distance(none, whole) > 1 if keeps_channels else distance(none, case.preview(0)) < 0.1


@slow
@pytest.mark.parametrize("kind", ["dora", "lokr"])
@pytest.mark.parametrize(("family", "recipe"), [("qwen", "images"), ("zimage", "images"), ("flux3", "pairs")])
def test_the_other_families_take_each_kind(family, recipe, kind, studio, bases, pairs):
    with in_miniature(family):
        changes = (LOKR if kind == "lokr" else {"adapter": kind}) | {"steps": 2}
        run = trained(studio, f"{recipe}-starter", pairs, settings_for(bases, family, recipe, **changes))
        export = studio.export(run, "lora", step=2).result()
        drawn = run_example(export.folder, bases.folder(family))
    before, after = (Image.open(run.preview_folder(step) / "0_after.png") for step in (0, 2))
    assert distance(drawn, after) < 0.1 * distance(drawn, before)


@slow
@pytest.mark.parametrize(
    ("changes", "spoil", "said"),
    [
        (
            {"adapter": "dora"},
            lambda key, value: value.flatten() if "dora_scale" in key else value,
            "those of the rows",
        ),
        ({"adapter": "dora"}, lambda key, value: value * 1.01 if "dora_scale" in key else value, "another strength"),
        (LOKR, lambda key, value: value * 2 if "alpha" in key else value, "another strength"),
        (TEXT, lambda key, value: value * 2 if "lora_te2" in key and "lora_up" in key else value, "another strength"),
    ],
)
def test_verification_withholds_a_spoilt_file(changes, spoil, said, studio, bases, pairs, monkeypatch):
    run = trained(studio, "images-starter", pairs, settings_for(bases, "sdxl", "images", steps=2, **changes))
    real = adapters.kohya_tensors
    monkeypatch.setattr(adapters, "kohya_tensors", lambda *given: {k: spoil(k, v) for k, v in real(*given).items()})
    with pytest.raises(StudioError, match=f"withheld.*{said}"):
        studio.export(run, "lora", precision="fp16").result()


@slow
def test_verification_withholds_a_merge_that_lacks_the_text_encoders_lora(studio, bases, pairs, monkeypatch):
    run = trained(studio, "images-starter", pairs, settings_for(bases, "sdxl", "images", lr=0.003, **TEXT))
    monkeypatch.setattr(whole, "by_part", lambda family, updates: {"unet": adapters.by_part(family, updates)["unet"]})
    with pytest.raises(StudioError, match=r"withheld.*off the trained model"):
        studio.export(run, "merged", step=4).result()


@slow
def test_each_part_learns_at_its_own_rate_and_magnitudes_do_not_decay(studio, bases, pairs):
    changes = {"steps": 1, "lr": 0.01, "text_encoder_lr": 0.002, "adapter": "dora", "weight_decay": 20}
    run = trained(studio, "images-starter", pairs, settings_for(bases, "sd15", "images", **changes))
    start = {name: p for group in open_task(studio, run).parameter_groups() for name, p in group.parameters.items()}

    def moved(*words):
        """Adam's first step is as long as the rate."""
        names = [name for name in start if all(word in name for word in words)]
        return max(float((result(run)[name] - start[name].detach()).abs().max()) for name in names)

    assert moved("down_blocks", "lora_B") == pytest.approx(0.01, rel=0.02)
    assert moved("text_encoder", "lora_B") == pytest.approx(0.002, rel=0.02)
    assert moved("magnitude") == pytest.approx(0.01, rel=0.02)


@slow
@pytest.mark.parametrize(("family", "prefixes"), [("sdxl", {"lora_te1", "lora_te2"}), ("sd15", {"lora_te"})])
def test_a_dora_goes_on_from_a_lora_and_its_text_encoders(family, prefixes, studio, bases, pairs, tmp_path):
    settings = settings_for(bases, family, "images", steps=2, preview_count=0, **TEXT)
    first = finished(studio.train("images-starter", pairs, settings))
    tensors = load_file(first["exports"]["lora"])
    assert {key.partition("_text_model_encoder_layers_")[0] for key in tensors if "lora_te" in key} == prefixes
    if family == "sdxl":  # kohya's scripts also write the first encoder's last block, which SDXL never reads
        tensors |= {k.replace("layers_0", "layers_1"): v.clone() for k, v in tensors.items() if "lora_te1" in k}
    save_file(tensors, file := tmp_path / "start.safetensors")
    settings |= {"init_lora": str(file), "adapter": "dora", "rank": 6, "steps": 1}

    with_text, without = (
        finished(studio.train("images-starter", pairs, settings | more)) for more in ({}, {"text_encoder_lr": 0})
    )

    assert with_text["baseline"]["val_loss"] == pytest.approx(first["metrics"]["val_loss"], rel=1e-5)
    assert without["baseline"]["val_loss"] != pytest.approx(first["metrics"]["val_loss"], rel=1e-4)
    assert "not carried over" in Path(without["folder"], "log.txt").read_text("utf-8")


def test_the_plan_refuses_what_cannot_work_for_pictures(studio, pairs, quick, tmp_path):
    save_file({"lora_unet_a.lora_down.weight": torch.ones(1)}, file := tmp_path / "start.safetensors")
    save_file({"lora_te1_a.dora_scale": torch.ones(1)}, dora := tmp_path / "dora.safetensors")
    for changes, said in (
        ({"adapter": "lokr", "init_lora": str(file)}, "A LoKr cannot hold"),
        ({"base": "black-forest-labs/FLUX.2-klein-base-4B", **TEXT}, "Only SDXL's and SD1.5's text encoders"),
        ({"init_lora": str(dora), **TEXT}, "is a DoRA"),
    ):
        assert said in " ".join(studio.plan("images-starter", pairs, quick | changes).errors)


@slow
@pytest.mark.parametrize(("kind", "frozen"), [("dora", "full"), ("dora", "4bit"), ("lokr", "full"), ("lokr", "fp8")])
def test_chat_trains_resumes_and_exports_each_kind(kind, frozen, studio, small, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl")
    settings = CHAT | {"base": small("llama"), "adapter": kind, "frozen_weights": frozen, "schedule": "constant"}
    whole, broken = (trained(studio, "chat-smol", rows, settings | {"steps": steps}) for steps in (4, 2))
    finished(studio.wait(studio.resume(broken, {"steps": 4})))

    assert weights(broken) == weights(whole)
    assert any({"dora": "magnitude", "lokr": "lokr_w1"}[kind] in name for name in result(whole))
    count = sum(weight.numel() for weight in result(whole).values())
    assert studio.plan("chat-smol", rows, settings).trainable_parameters == count
    for format in ("peft", "merged"):
        assert "it predicts within 0.0" in " ".join(studio.export(whole, format, precision="fp32").result().checks)


@slow
@pytest.mark.parametrize(
    ("model", "changes", "said"),
    [
        ("Llama", {"adapter": "lokr", "frozen_weights": "4bit"}, "in 4 bits"),
        ("GPT2", {"adapter": "lokr"}, "GPT-2's kind"),
        ("Mixtral", {"adapter": "dora"}, "mixture of experts"),
    ],
)
def test_the_plan_refuses_what_peft_cannot_do_for_chat(model, changes, said, studio, small, tmp_path):
    from tests.support.small import byte_tokenizer

    for part in (causal(model), byte_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    settings = CHAT | {"base": str(tmp_path / "model")} | changes
    assert said in " ".join(studio.plan("chat-smol", write_rows(tmp_path / "rows.jsonl"), settings).errors)


def test_a_lokr_of_whole_matrices_does_not_blow_up_the_text_encoders_lora(studio, pairs):
    def of_text(**changes):
        with_text, without = (
            studio.plan("images-sdxl", pairs, changes | {"text_encoder_lr": rate}).trainable_parameters
            for rate in (1e-4, 0)
        )
        return with_text - without

    assert of_text(adapter="lokr", rank=4096) == of_text(rank=32) > of_text(adapter="lokr", rank=8) > 0
