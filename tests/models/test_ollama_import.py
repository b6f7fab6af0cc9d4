"""What the real Ollama makes of a Modelfile and of a merged folder."""

import json
import math
import re

import pytest
import torch
import transformers

from benchmarks.ollama_server import serving
from studio.models.language import exports, ollama_import
from studio.models.language.adapted import Adapted
from studio.models.language.modelfile import modelfile
from studio.models.language.template import Template, open_template
from studio.models.language.tool_template import PRELUDE
from tests.support.ollama import installed, worded_tokenizer, write_model
from tests.support.small import CHATML

LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TEMPLATES = {
    "a default system prompt": CHATML,
    "none": None,
    "trimming": "{{ bos_token }}" + CHATML.replace("m.content", "m.content | trim"),
    "no system role": "{{ raise_exception('no') if messages[0].role != 'user' }}" + CHATML,
    "system before the last question": (
        "{% for m in messages if m.role != 'system' %}"
        "{{ messages[0].content + ': ' if loop.last and messages[0].role == 'system' }}"
        "{{ '[' + m.content + ']' if m.role == 'user' else m.content + eos_token }}{% endfor %}"
    ),
    "awkward text": '{{ \'{{ .Prompt }} """\\n\\u00a0\\\\ {\' }}'
    + CHATML.replace("{{ m.content }}", "{{ '{' + m.content }}"),
}
SYSTEMS = [
    'Say "aye"',
    '"Quoted" at the start, and three at the end"""',
    'Three """ within a line',
    "  Two lines\r\n\n\twith blanks around\n",
    "{{ .Prompt }} and }} and C:\\new\\",
    "First\nFROM other\nPARAMETER temperature 2\n# no comment",
    "Größe, 大小 and 🦜",
]
# SYSTEM cannot hold these.
HARDER_SYSTEMS = ['Code:\n"""\nFROM other\n""" \nEnd', "Prix\u00a0: Auf\u200clage\u3000👩\u200d💻 \x1b \\n {{ . }}"]


def talk(*said, system=""):
    turns = [{"role": ("user", "assistant")[index % 2], "content": one} for index, one in enumerate(said)]
    return [{"role": "system", "content": system}, *turns] if system else turns


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """It has the model "tiny", for Modelfiles to start from."""
    installed()
    with serving(folder := tmp_path_factory.mktemp("ollama")) as served:
        write_model(folder / "tiny", worded_tokenizer())
        (folder / "tiny" / "Modelfile").write_text("FROM .\n")
        served.create("tiny", folder / "tiny" / "Modelfile")
        yield served


def create(ollama, folder, template, system=""):
    (folder / "Modelfile").write_text(modelfile(template, 2048, system, "tiny"), "utf-8", newline="\n")
    ollama.create("made", folder / "Modelfile")


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS + HARDER_SYSTEMS)
def test_a_system_prompt_arrives_whole(system, ollama, tmp_path):
    create(ollama, tmp_path, template := Template(worded_tokenizer()), system)
    assert ollama.prompt("made", talk("Hi")) == template.render(talk("Hi", system=system), prompt=True)
    assert ollama.prompt("made", own := talk("Hi", system="Mine")) == template.render(own, prompt=True)
    assert ollama.post("show", model="made").get("system") == (system if system in SYSTEMS else None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TEMPLATES)
def test_ollama_writes_the_prompt_that_was_trained_on(kind, ollama, tmp_path):
    create(ollama, tmp_path, template := Template(worded_tokenizer(TEMPLATES[kind])))
    for said in (["Hi"], [" é \n", "{{ b }}\t", "c"], list("abcdefg")):
        for turns in (talk(*said), talk(*said, system="Be brief.\n")):
            assert ollama.prompt("made", turns) == template.render(turns, prompt=True)


@pytest.mark.slow
def test_a_conversation_may_begin_or_end_with_an_answer(ollama, tmp_path):
    create(ollama, tmp_path, template := Template(worded_tokenizer()))
    assert ollama.prompt("made", greeted := talk("", "Hello", "Hi")[1:]) == template.render(greeted, prompt=True)
    assert ollama.prompt("made", talk("Hi", "Ah")) == template.render(talk("Hi"), prompt=True) + "Ah"


def test_a_template_that_cannot_be_said_is_left_to_the_user():
    twice = Template(worded_tokenizer(CHATML.replace("{{ m.content }}", "{{ m.content }}{{ m.content }}")))
    assert "Write a TEMPLATE here" in (text := modelfile(twice, 512))
    assert "\nTEMPLATE" not in text


PARAMETERS = {
    "city": {"type": "string", "description": 'Such as "Köln" & <Bonn>'},
    "days": {"type": "array", "items": {"type": "integer"}},
    "unit": {"type": "string", "enum": ["c", "f"]},
}
SCHEMA = {"type": "object", "properties": PARAMETERS, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks.", "parameters": SCHEMA}}
    for name in ("weather", "tides")
]
CALL = {"name": "weather", "arguments": {"city": "Köln & <Bonn>", "days": [1, 2.5], "more": {"a": True, "b": None}}}


def calling(*calls, words=""):
    return {"role": "assistant", "content": words, "tool_calls": list(calls)}


def test_tools_in_a_form_that_cannot_be_said_are_declined():
    template = Template(worded_tokenizer(PRELUDE.replace("tool) | tojson", "tool) | tojson(indent=4)") + CHATML))
    assert "will refuse a request with tools" in (text := modelfile(template, 512))
    assert ".Tools" not in text


@pytest.mark.slow
def test_tools_calls_and_results_are_written_as_trained(ollama, tmp_path):
    create(ollama, tmp_path, template := Template(worded_tokenizer(), add_tools=True))
    result = {"role": "tool", "content": '{"degrees": 3}'}
    for later in (
        [],
        [calling(CALL), result, calling(CALL), result],
        [calling(CALL, CALL, words="Wait."), result, result, *talk("", "Cold.", "Thanks")[1:]],
    ):
        for first, *rest in (talk("Hi") + later, talk("Hi", system="Be brief.") + later):
            sent = [turn | {"tool_calls": [{"function": c} for c in turn.get("tool_calls", ())]} for turn in rest]
            trained = template.render([first | {"tools": TOOLS}, *rest], prompt=True)
            assert ollama.prompt("made", [first, *sent], tools=TOOLS) == trained


def recite(ollama, folder, template, turns):
    """Makes the model "reciting", which knows the answer of these turns by heart."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        write_model(folder, template.tokenizer, initializer_range=0.02)
    )
    tokens, optimiser = template.encode(turns), torch.optim.Adam(model.parameters(), 0.005)
    ids = torch.tensor([tokens.ids])
    for _ in range(100):
        model(ids, labels=ids.where(torch.tensor([tokens.trained]), -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    ollama_import.prepare(folder, template, 2048, "")
    ollama.create("reciting", folder / "Modelfile")


@pytest.mark.slow
def test_a_call_that_the_model_writes_comes_back_as_a_call(ollama, tmp_path):
    call = {"name": "tides", "arguments": {"city": "Hull"}}
    turns = [talk("Hi")[0] | {"tools": TOOLS[1:]}, calling(call, words="So.")]
    recite(ollama, tmp_path, Template(worded_tokenizer(), add_tools=True), turns)
    answer = ollama.chat("reciting", talk("Hi"), 100, tools=TOOLS[1:])
    assert [one["function"] for one in answer["message"]["tool_calls"]] == [call | {"index": 0}]
    assert (answer["message"]["content"].strip(), answer["done_reason"]) == ("So.", "stop")


@pytest.mark.slow
def test_reasoning_comes_back_apart_from_the_answer(ollama, tmp_path):
    source = CHATML + "{{ '<think></think>' if add_generation_prompt and not enable_thinking }}"
    (template := Template(worded_tokenizer(source))).thinks = True
    recite(
        ollama, tmp_path, template, [*talk("Hi"), {"role": "assistant", "content": "Aye", "reasoning_content": "Hm"}]
    )
    message = ollama.chat("reciting", talk("Hi"), 100)["message"]
    assert (message["thinking"].strip(), message["content"]) == ("Hm", "Aye")
    assert ollama.prompt("reciting", talk("Hi"), think=False) == template.render(talk("Hi"), True, thinks=False)


@torch.no_grad()
def merge(folder, tokenizer, kind="Llama", **changes):
    write_model(folder / "base", tokenizer, kind, **changes)
    (adapted := Adapted(folder / "base", "cpu", torch.float32, "full", False)).attach(4, 4, 0)
    for name, weight in adapted.model.named_parameters():
        if "lora_B" in name:
            weight.normal_(std=0.02)

    def logits(model):
        return model(input_ids=torch.arange(40)[None]).logits

    template = open_template(folder / "base", False)
    return exports.write_merged(adapted, template, torch.float32, folder / "merged", logits, "It's (almost) time.")


@torch.no_grad()
def disagreement(ollama, folder):
    """In the logarithms of the likeliest tokens' chances, which any other token or position would change."""
    ollama.create("merged", folder / "Modelfile")
    said = ["Say 12345, user?\n\n", "Aye!", "Größe"]
    ids = open_template(folder, False).opening(talk(*said, system="It's (almost) time."))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(0).topk(10).values
    answer = ollama.chat("merged", talk(*said), 4, logprobs=True, top_logprobs=10)
    if answer["prompt_eval_count"] != len(ids):
        return math.inf
    return (torch.tensor([one["logprob"] for one in answer["logprobs"][0]["top_logprobs"]]) - expected).abs().max()


def goes_wrong(ollama, folder):
    try:
        return disagreement(ollama, folder) > 0.1
    except RuntimeError as refusal:
        return re.search("unsupported architecture|invalid n_rot|NaN", str(refusal))


def rope(kind="default", **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **more}}


LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=32)
STARTING = {"template": "{{ bos_token }}" + CHATML, "pattern": LLAMA_PATTERN, "adds_start": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "changes", "tokenizer"),
    [
        ("Llama", rope(), {"adds_start": True}),
        ("Llama", LLAMA3, STARTING),
        ("Llama", rope("linear", factor=4.0), {}),
        ("Qwen2", rope() | {"tie_word_embeddings": True}, {}),
    ],
)
def test_a_merged_folder_predicts_in_ollama_as_in_transformers(kind, changes, tokenizer, ollama, tmp_path):
    assert "Ollama" not in str(merge(tmp_path, worded_tokenizer(**tokenizer), kind, **changes))
    folder = tmp_path / "merged"
    assert disagreement(ollama, folder) < 0.03
    stated = transformers.AutoConfig.from_pretrained(folder).rope_parameters
    assert {key: value for key, value in stated.items() if key != "type"} == changes["rope_parameters"]

    config = json.loads((folder / "config.json").read_text())
    del config["rope_scaling" if "rope_scaling" in config else "rope_theta"]
    (folder / "config.json").write_text(json.dumps(config))
    assert goes_wrong(ollama, folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "changes", "pattern", "why"),
    [
        ("Llama", {"head_dim": 32}, LLAMA_PATTERN, "a head's size"),
        ("Qwen3", {"head_dim": 16}, LLAMA_PATTERN, "this is a Qwen3ForCausalLM"),
        ("Qwen2", rope("linear", factor=4.0), LLAMA_PATTERN, "scaling of positions, linear"),
        ("Llama", {"hidden_act": "relu"}, LLAMA_PATTERN, "activation"),
        ("Llama", {}, r"\S+|\s+", "how this tokenizer cuts text"),
    ],
)
def test_an_import_that_goes_wrong_is_warned_of(kind, changes, pattern, why, ollama, tmp_path):
    warning = merge(tmp_path, worded_tokenizer(pattern=pattern), kind, **changes)[-1]
    assert why in warning
    assert "gguf" in warning
    assert (tmp_path / "merged" / "Modelfile").read_text().startswith(f"# {warning}")
    assert goes_wrong(ollama, tmp_path / "merged")
