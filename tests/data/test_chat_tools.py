import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.data.chat.rows import BadRowError, conversation
from tests.support.texts import chat, save, told

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "description": "Looks outside", "parameters": SCHEMA}
OSLO, LIMA = ({"name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Lima"))
CLEAN = [
    {"role": "user", "content": "Oslo or Lima?", "tools": [{"type": "function", "function": TOOL}]},
    {"role": "assistant", "content": "", "tool_calls": [OSLO, LIMA]},
    {"role": "tool", "content": "Snow"},
    {"role": "tool", "content": "Sun"},
    {"role": "assistant", "content": "Lima."},
]


def openai(call, id, as_text=True):
    arguments = json.dumps(call["arguments"]) if as_text else call["arguments"]
    return {"id": id, "type": "function", "function": call | {"arguments": arguments}}


def spoken(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


ASK, END = spoken(("user", "Oslo or Lima?"), ("assistant", "Lima."))
SPELLINGS = {
    "OpenAI, the results out of order": {
        "tools": [{"type": "function", "function": TOOL}],
        "messages": [
            ASK,
            {"role": "assistant", "content": None, "tool_calls": [openai(OSLO, "a"), openai(LIMA, "b")]},
            {"role": "tool", "tool_call_id": "b", "name": "weather", "content": "Sun"},
            {"role": "tool", "tool_call_id": "a", "name": "weather", "content": "Snow"},
            END,
        ],
    },
    "Anthropic": {
        "tools": [{"name": "weather", "description": "Looks outside", "input_schema": SCHEMA}],
        "messages": spoken(
            ("user", "Oslo or Lima?"),
            (
                "assistant",
                [{"type": "tool_use", "id": c, "name": "weather", "input": {"city": c}} for c in ("Oslo", "Lima")],
            ),
            (
                "user",
                [
                    {"type": "tool_result", "tool_use_id": "Oslo", "content": "Snow"},
                    {"type": "tool_result", "tool_use_id": "Lima", "content": [{"type": "text", "text": "Sun"}]},
                ],
            ),
            ("assistant", "Lima."),
        ),
    },
    "Gemini": {
        "tools": [{"functionDeclarations": [TOOL]}],
        "contents": spoken(
            ("user", [{"text": "Oslo or Lima?"}]),
            ("model", [{"functionCall": {"name": "weather", "args": {"city": c}}} for c in ("Oslo", "Lima")]),
            ("user", [{"functionResponse": {"name": "weather", "response": said}} for said in ("Snow", "Sun")]),
            ("model", [{"text": "Lima."}]),
            keys=("role", "parts"),
        ),
    },
    "ShareGPT": {
        "tools": json.dumps([TOOL]),
        "conversations": spoken(
            ("human", "Oslo or Lima?"),
            ("function_call", json.dumps([OSLO, LIMA])),
            ("observation", "Snow"),
            ("observation", "Sun"),
            ("gpt", "Lima."),
            keys=("from", "value"),
        ),
    },
    "parts with values": {
        "tools": json.dumps([TOOL]),
        "messages": [
            ASK,
            {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(one)} for one in (OSLO, LIMA)]},
            *spoken(*(("tool", [{"type": "text", "value": said}]) for said in ("Snow", "Sun"))),
            END,
        ],
    },
    "a turn for each call": {
        "tools": json.dumps([TOOL]),
        "messages": [
            ASK,
            *spoken(("tool_call", json.dumps(OSLO)), ("tool_call", json.dumps(LIMA))),
            *spoken(("tool_response", "Snow"), ("tool_response", "Sun")),
            END,
        ],
    },
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_tools_gives_the_same_conversation(spelling, suffix, tmp_path):
    report = chat(save(tmp_path / f"rows.{suffix}", [SPELLINGS[spelling]]))
    assert [row.turns for row in report.usable] == [CLEAN]
    assert report.is_clean


def test_parquet_does_not_lend_one_calls_arguments_to_another(tmp_path):
    calls = [OSLO, {"name": "timer", "arguments": {"minutes": 5}}]
    answers = [{"role": "assistant", "tool_calls": [openai(call, "a", as_text=False)]} for call in calls]
    report = chat(save(tmp_path / "rows.parquet", [{"messages": [ASK, answer]} for answer in answers]))
    assert [row.turns[1]["tool_calls"] for row in report.usable] == [[call] for call in calls]


def test_an_answer_that_is_the_bare_json_of_an_offered_tool_is_a_call(tmp_path):
    tool = {"name": "weather", "parameters": {"city": {"type": "str"}, "days": {"type": "int, optional"}}}
    answers = [json.dumps([OSLO]), json.dumps({"name": "Ann"})]
    rows = [{"query": "Oslo?", "answers": answer, "tools": json.dumps([tool])} for answer in answers]
    call, record = (row.turns for row in chat(save(tmp_path / "rows.json", rows)).usable)
    assert call[1] == {"role": "assistant", "content": "", "tool_calls": [OSLO]}
    assert record[1] == {"role": "assistant", "content": answers[1]}
    schema = call[0]["tools"][0]["function"]["parameters"]
    assert (schema["properties"]["days"], schema["required"]) == ({"type": "integer"}, ["city"])


def test_the_tools_stay_on_the_first_turn_when_a_system_prompt_goes_in_front():
    turns = conversation(
        SPELLINGS["ShareGPT"] | {"system": "Be brief."}, {"messages": "conversations", "system": "system"}
    )
    assert ["tools" in turn for turn in turns] == [True] + [False] * 5


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, END | {"reasoning_content": "Sun beats snow."}]},
        {"messages": [ASK, END | {"thinking": "Sun beats snow.\n"}]},
        {"question": ASK["content"], "reasoning": "Sun beats snow.", "answer": "Lima."},
        {
            "messages": [
                ASK,
                END
                | {"content": [{"type": "thinking", "thinking": "Sun beats snow."}, {"type": "text", "text": "Lima."}]},
            ]
        },
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(row, tmp_path):
    report = chat(save(tmp_path / "rows.jsonl", [row]))
    assert report.usable[0].turns == [ASK, END | {"reasoning_content": "Sun beats snow."}]
    assert report.is_clean


def test_malformed_calls_are_named_in_one_finding(tmp_path):
    broken = {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": '{"city": '}}]}
    report = chat(save(tmp_path / "rows.jsonl", [{"messages": [ASK, broken]}] * 30))
    assert [finding.kind for finding in report.findings] == ["bad-row"]
    assert "'weather' whose arguments are not a JSON object" in told(report, "error")
    assert report.account_json()["row"]["reasons"] == {"with a malformed tool call": 30}


_WORDS = st.sampled_from(["name", "function", "arguments", "type", "tool_use", "tool_result", "id", "text", "thinking"])
_JSON = st.recursive(
    st.none() | st.integers(0, 2) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_JSON, _JSON, _JSON)
def test_any_json_gives_turns_that_can_be_stored_or_a_reason(tools, calls, content):
    row = {"tools": tools, "messages": [ASK, {"role": "assistant", "content": content, "tool_calls": calls}, END]}
    try:
        turns = conversation(row, {"messages": "messages"})
    except BadRowError as error:
        turns = [{"content": str(error)}]
    assert all(isinstance(turn["content"], str) for turn in turns)
    assert json.loads(json.dumps(turns)) == turns
