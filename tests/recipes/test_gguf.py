"""The GGUF export: what is offered, what is written, and that each of its checks can fail."""

import json
import shutil
import zipfile

import gguf
import pytest
import torch
from safetensors.torch import save_file

from studio.errors import InputError, StudioError
from studio.models.language import exports
from studio.models.language.gguf_export import chat_template, checks, file, support, vocabulary
from studio.models.language.gguf_export import export as writing
from studio.models.language.gguf_export.tokenising import StoredTokenizer
from studio.models.language.template import Template
from studio.progress import Progress
from studio.recipes.chat.recipe import Chat
from studio.recipes.chat.settings import ChatSettings
from studio.runs.exports import list_exports
from studio.service import Studio, results
from tests.published.chat import CONFIGS
from tests.support.gguf_bases import TEXTS, THINKING, tokenizer, write_base
from tests.support.gguf_vision_bases import write_vision_base
from tests.support.running import command, trained
from tests.support.small import CHAT, causal, write_rows

QUICK = CHAT | {"system": "Sail.", "preview_count": 1, "preview_tokens": 1}


def train_on(studio, base, **settings):
    return trained(studio, "chat-smol", write_rows(base.parent / "rows.jsonl"), QUICK | {"base": str(base)} | settings)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    with Studio(folder / "home") as studio:
        yield studio, train_on(studio, write_base(folder / "base", "llama3"))


@pytest.mark.parametrize("base", CONFIGS)
def test_each_published_base_of_a_preset_has_a_gguf(base):
    assert support.problem(CONFIGS[base]) == ""


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"model_type": "gpt2"}, "the architecture 'gpt2'"),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, "the architecture 'llava'"),
        ({"model_type": "idefics3", "text_config": {"model_type": "phi3"}}, "the architecture 'phi3'"),
        ({"model_type": "llama", "hidden_act": "relu"}, "activation is relu"),
        ({"model_type": "mistral", "sliding_window": 4096}, "sliding window"),
        ({"model_type": "llama", "rope_scaling": {"type": "dynamic"}}, "positions (dynamic)"),
        ({"model_type": "qwen3", "rope_parameters": {"rope_type": "yarn", "beta_fast": 8}}, "positions (yarn)"),
    ],
)
def test_any_other_model_is_pointed_to_the_converter(tmp_path, config, why):
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    settings = ChatSettings(base=str(tmp_path))
    assert [format.name for format in Chat().formats(settings)] == ["peft", "merged"]
    assert why in Chat().why_not_as("gguf", settings)
    assert "convert_hf_to_gguf.py" in Chat().why_not_as("gguf", settings)
    assert "LM Studio" not in Chat().loads_in(settings)


@pytest.mark.parametrize(
    ("cuts", "name"),
    [("gpt2", "gpt-2"), ("smol", "smollm"), ("llama3", "llama-bpe"), ("granite", "dbrx"), ("qwen", "qwen2")],
)
def test_the_pre_tokenizer_is_named_by_its_definition_and_another_name_is_caught(cuts, name):
    template = Template(tokenizer(cuts))
    metadata = vocabulary.metadata(template, 448)
    assert metadata["tokenizer.ggml.pre"] == name
    wanted = template.tokenizer.encode("".join(TEXTS), add_special_tokens=False)
    for other in ("gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2"):
        found = StoredTokenizer(metadata | {"tokenizer.ggml.pre": other}).encode("".join(TEXTS))
        assert (found == wanted) == (other == name), other


def test_a_pre_tokenizer_is_never_guessed():
    with pytest.raises(InputError, match=r"cutting a text into words.*convert_hf_to_gguf"):
        vocabulary.metadata(Template(tokenizer("unknown")), 448)
    template = Template(tokenizer("minicpm5"))
    assert "spaces before a digit" in checks.check_tokenizer(vocabulary.metadata(template, 448), template)


@pytest.mark.parametrize("thinks", [False, True])
def test_the_template_thinks_only_if_the_model_was_taught_to(thinks):
    template = Template(tokenizer("qwen", THINKING))
    template.thinks = thinks
    metadata = vocabulary.metadata(template, 448)
    checks.check_template(metadata | {"tokenizer.chat_template": chat_template.embedded(template, "")}, template, "")
    with pytest.raises(StudioError, match="its template"):
        checks.check_template(metadata | {"tokenizer.chat_template": THINKING}, template, "")


@pytest.mark.parametrize("precision", ["fp16", "q8_0"])
def test_a_tensor_is_written_and_read_in_portions(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(file, "_VALUES_AT_ONCE", 200)
    weight, order = torch.randn(10, 64).half(), torch.randperm(10)
    tensors = {"a": file.Entry(weight.clone(), order), "odd": file.Entry(weight[:, :40].clone())}
    file.write(tmp_path / "a.gguf", file.Contents("llama", {}, tensors), precision, Progress())
    whole, odd = gguf.GGUFReader(tmp_path / "a.gguf").tensors
    assert (whole.tensor_type.name, odd.tensor_type.name) == (support.LABELS[precision], "F16")
    found = torch.tensor(gguf.dequantize(whole.data, whole.tensor_type))
    torch.testing.assert_close(found, weight[order].float(), atol=0.02, rtol=0)
    checks.take_tensors(file.Stored(tmp_path / "a.gguf"), tensors, Progress())
    assert torch.equal(tensors["a"].weight[order], found.half())


@pytest.mark.slow
def test_the_precision_is_chosen_by_either_name_and_only_for_a_gguf(taught, tmp_path, monkeypatch):
    studio, run = taught
    monkeypatch.setenv("DIPTYCH_HOME", str(studio.workspace.root))
    status, said = command("export", run.name, "--format", "gguf", "--precision", "Q8_0", "--out", tmp_path / "out")
    small, usual = tmp_path / "out" / f"{run.name}-step3-Q8_0.gguf", studio.export(run, "gguf").result()
    assert (status, said["exports"]) == (0, {"gguf": str(small)})
    assert f"FROM ./{small.name}\n" in small.with_name("Modelfile").read_text()
    assert f"llama-cli --jinja -m {small.name}" in small.with_name("README.md").read_text()
    assert [file.Stored(one).storages["blk.0.attn_q.weight"].name for one in (small, usual.path)] == ["Q8_0", "F16"]
    assert studio.export(run, "gguf", precision="F16").result().precision == usual.precision == "fp16"
    assert results.download_name(run, usual) == usual.main
    assert run.record().settings["base"].encode() not in usual.path.read_bytes()
    with pytest.raises(InputError, match="'q8_0' is for the format 'gguf', not 'merged'"):
        studio.export(run, "merged", precision="q8_0")
    with pytest.raises(InputError, match=r"no precision 'q4'.*q8_0, fp16"):
        studio.export(run, "gguf", precision="q4")


def stating(key, value):
    return lambda contents: contents.metadata.update({key: value})


def swap_two_tensors(contents):
    up, gate = (contents.tensors[f"blk.1.ffn_{name}.weight"] for name in ("up", "gate"))
    contents.tensors.update({"blk.1.ffn_up.weight": gate, "blk.1.ffn_gate.weight": up})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (swap_two_tensors, r"its tensor blk\.1\.ffn_gate\.weight"),
        (lambda contents: contents.tensors.pop("output.weight"), "its tensors are not the model's"),
        (stating("llama.rope.freq_base", 10000.0), "its prediction is"),
        (stating("tokenizer.ggml.pre", "qwen2"), "its tokenizer differs"),
        (stating("tokenizer.chat_template", "{{ bos_token }}" + THINKING), "its template"),
        (lambda contents: [contents.metadata.pop(f"tokenizer.ggml.{end}_token_id") for end in ("eot", "eom")], "stop"),
    ],
)
def test_a_spoilt_file_is_withheld(taught, monkeypatch, spoil, why):
    (studio, run), write = taught, file.write

    def spoilt(path, contents, *rest):
        spoil(copy := file.Contents(contents.architecture, dict(contents.metadata), dict(contents.tensors)))
        write(path, copy, *rest)

    for export in list_exports(run):
        shutil.rmtree(export.folder)
    monkeypatch.setattr(file, "write", spoilt)
    with pytest.raises(StudioError, match=f"gguf export was withheld.*{why}"):
        studio.export(run, "gguf", precision="q8_0").result()
    assert not list_exports(run)


@pytest.mark.slow
def test_a_file_without_the_adapter_or_with_unturned_heads_is_withheld(taught, monkeypatch):
    studio, run = taught
    with monkeypatch.context() as patch:
        patch.setattr("peft.tuners.lora.Linear.merge", lambda layer: None)
        with pytest.raises(StudioError, match="is not the base's with the LoRA added"):
            studio.export(run, "gguf").result()
    monkeypatch.setattr(writing.decoder, "ROTATES_NEIGHBOURS", ())
    with pytest.raises(StudioError, match="its prediction is"):
        studio.export(run, "gguf").result()


@pytest.mark.slow
@pytest.mark.parametrize(("adapter", "frozen"), [("dora", "4bit"), ("lokr", "fp8")])
def test_a_quantised_run_is_merged_into_the_published_base_in_its_own_precision(
    studio, tmp_path, monkeypatch, adapter, frozen
):
    base, held, write = write_base(tmp_path / "base", "smol"), [], exports.merged
    published = causal(vocab_size=448).bfloat16()
    published.save_pretrained(base)
    run = train_on(studio, base, adapter=adapter, frozen_weights=frozen)
    monkeypatch.setattr(exports, "merged", lambda adapted, *how: held.append(adapted.dtype) or write(adapted, *how))
    stored = file.Stored(studio.export(run, "gguf").result().path)
    assert held == [torch.bfloat16]
    torch.testing.assert_close(stored.read("output.weight"), published.lm_head.weight.float(), atol=1e-6, rtol=0)
    assert not torch.equal(stored.read("blk.0.ffn_up.weight"), published.model.layers[0].mlp.up_proj.weight.float())


@pytest.mark.slow
def test_a_model_that_sees_is_downloaded_with_its_second_file(studio, tmp_path):
    run = train_on(studio, write_vision_base(tmp_path / "base", "smolvlm"))
    export = studio.export(run, "gguf").result()
    assert results.download_name(run, export).endswith(".zip")
    results.write_bundle(export, tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as bundle:
        assert set(bundle.namelist()) == {export.main, f"mmproj-{export.main}", "Modelfile", "README.md"}
        assert f"FROM ./mmproj-{export.main}\n" in bundle.read("Modelfile").decode()


@pytest.mark.slow
def test_minicpm_v_says_that_ollama_cannot_load_its_vision_part(studio, tmp_path):
    run = train_on(studio, base := write_vision_base(tmp_path / "base", "minicpm-v"))
    export = studio.export(run, "gguf", precision="q8_0").result()
    assert "cannot load this vision part" in (export.folder / "README.md").read_text()
    assert "mmproj" in (export.folder / "Modelfile").read_text().splitlines()[-1]
    assert "Ollama" not in Chat().loads_in(ChatSettings(base=str(base)))
