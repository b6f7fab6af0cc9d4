import json

import pytest

from studio.errors import InputError
from studio.models.language.template import Template, open_template
from studio.models.language.tool_template import calls_written
from studio.recipes.chat import task as chat_task
from studio.runs.previews import preview_texts
from tests.support.running import trained
from tests.support.small import CHAT, CHATML, byte_tokenizer, write_rows

TOOL = {"type": "function", "function": {"name": "sky", "description": "Looks up", "parameters": {}}}
# Like Qwen3's, it keeps only the reasoning that follows the last question, and its prompt can switch reasoning off.
NATIVE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and 'user' not in messages[loop.index:] | map(attribute='role') %}"
    "{% if loop.last or m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<try>{{ c.function.name }} {{ c.function.arguments.values() | join }}</try>"
    "{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{{ '' if enable_thinking else '<think></think>' }}{% endif %}"
)


def exchange(place, thinks=False):
    thought = {"reasoning_content": f"Is it {place}?"} if thinks else {}
    return [
        {"role": "user", "content": f"And {place}?"},
        {"role": "assistant", "content": "", "tool_calls": [{"name": "sky", "arguments": {"at": place}}]} | thought,
        {"role": "tool", "content": "Snow"},
        {"role": "assistant", "content": "Snow"},
    ]


def offered(turns):
    return [turns[0] | {"tools": [TOOL]}, *turns[1:]]


def trained_text(template, turns):
    tokens = template.encode(turns)
    return template.tokenizer.decode([id for id, on in zip(tokens.ids, tokens.trained, strict=True) if on])


def test_calls_are_trained_and_results_are_not_though_the_answer_repeats_them():
    template, turns = Template(byte_tokenizer(NATIVE)), offered(exchange("Oslo") + exchange("Oslo"))
    assert trained_text(template, turns) == "<try>sky Oslo</try><|end|>Snow<|end|>" * 2
    tokens = template.encode(turns)
    result = tokens.text.index("tool\nSnow")
    assert "Looks up" in tokens.text
    assert not any(on for on, end in zip(tokens.trained, tokens.ends, strict=True) if result < end < result + 20)


def test_reasoning_is_trained_where_the_template_keeps_it():
    template, turns = Template(byte_tokenizer(NATIVE)), offered(exchange("Oslo", True) + exchange("Lima", True))
    first, second = "<try>sky Oslo</try><|end|>Snow<|end|>", "<think>Is it Lima?</think><try>sky Lima</try><|end|>"
    assert trained_text(template, turns) == f"{first}{second}<think></think>Snow<|end|>"


def test_added_tools_leave_other_conversations_as_they_were_and_can_be_read_back():
    own, added = Template(byte_tokenizer()), Template(byte_tokenizer(), add_tools=True)
    plain = [{"role": "system", "content": "Yo"}, *exchange("Oslo")[::3]]
    assert (added.encode(plain), added.encode(plain[1:])) == (own.encode(plain), own.encode(plain[1:]))
    assert (own.dialect.tools, added.dialect.tools) == (False, True)
    taught = trained_text(added, turns := offered(exchange('O"slo')))
    assert calls_written(taught) == turns[1]["tool_calls"]
    assert (taught.count("Snow"), added.encode(turns).text.count("Snow")) == (1, 2)
    assert Template(byte_tokenizer(NATIVE), add_tools=True).tokenizer.chat_template == NATIVE


@pytest.mark.parametrize(
    "text", ['<tool_call>{"name": "a"', '<tool_call>{"name": "a"}</tool_call>', "<tool_call>a</tool_call>"]
)
def test_a_broken_call_is_not_well_formed(text):
    assert calls_written(text) is None


def test_a_template_that_wants_parts_is_given_them():
    parts = CHATML.replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}")
    assert trained_text(Template(byte_tokenizer(parts)), exchange("Oslo")[::3]) == "Snow<|end|>"


@pytest.fixture
def calls(tmp_path):
    rows = [{"messages": exchange(f"town {n}", thinks=True), "tools": [TOOL]} for n in range(12)]
    return write_rows(tmp_path / "calls.jsonl", rows)


def test_the_plan_names_a_template_that_cannot_write_tools_or_reasoning(studio, small, calls):
    settings = CHAT | {"base": small("llama")}
    plan = studio.plan("chat-smol", calls, settings)
    assert "cannot write tool calls. Turn on 'add_tools'" in " ".join(plan.errors)
    assert list(plan.offers.values()) == [{"add_tools": True}]
    plan = studio.plan("chat-smol", calls, settings | {"add_tools": True})
    assert not plan.errors
    assert "without their reasoning, which the template of" in " ".join(plan.warnings)


@pytest.mark.slow
def test_a_run_keeps_its_tools_in_previews_tries_and_exports(studio, small, calls, tmp_path, monkeypatch):
    run = trained(studio, "chat-smol", calls, CHAT | {"base": small("llama"), "add_tools": True})
    assert calls_written(preview_texts(run, 3, 0)["target"])[0]["name"] == "sky"
    exported = open_template(studio.export(run, "peft").result().path, False)
    assert "Looks up" in exported.render(offered(exchange("Oslo")))

    asked, answer = [], chat_task.answer

    def heard(model, template, openings, *how, **more):
        asked.append(template.tokenizer.decode(openings[0]))
        return answer(model, template, openings, *how, **more)

    monkeypatch.setattr(chat_task, "answer", heard)
    for options in ({}, {"tools": json.dumps([{"name": "tide", "description": "Looks down"}])}):
        studio.apply(run, ["Oslo?"], tmp_path / "out", options | {"max_tokens": 2}).result()
    assert [("Looks up" in one, "Looks down" in one) for one in asked] == [(True, False), (False, True)]
    with pytest.raises(InputError, match="not JSON with a name"):
        studio.apply(run, ["Oslo?"], tmp_path / "out", {"tools": "{"})


def test_the_space_that_a_template_puts_before_an_answer_is_known():
    spaced = CHATML.replace("{{ m.role }}\n", "{{ m.role }}: ").replace("assistant\n{% endif", "assistant:{% endif")
    assert [Template(byte_tokenizer(source)).lead for source in (spaced, CHATML)] == [" ", ""]
