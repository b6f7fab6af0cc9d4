"""Trains SmolLM2 on generated tool calls, and counts the well-formed calls for held-out requests, before and after.

The held-out requests have wordings and values that training never saw. A quarter ask for a tool that it never saw.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from random import Random
from typing import Any

from studio.models.language.tool_template import calls_written
from studio.service import Studio

VALUES: dict[str, list[Any]] = {
    "city": ["Oslo", "Lima", "Cairo", "Tokyo", "Leeds", "Quito", "Perth", "Dublin", "Porto", "Hanoi", "Denver", "Riga"],
    "minutes": [5, 10, 12, 20, 25, 30, 40, 90, 3, 15, 45, 60],
    "order": [1041, 2207, 3318, 4590, 5012, 6673, 7789, 8120, 9934, 1572, 2846, 3905],
    "person": ["Ann", "Raj", "Mia", "Tom", "Lena", "Omar", "Kim", "Paul", "Ines", "Yuki", "Sam", "Nora"],
    "word": [
        "apple",
        "river",
        "ladder",
        "quiet",
        "bridge",
        "candle",
        "winter",
        "sharp",
        "harbour",
        "eager",
        "maple",
        "dusk",
    ],
}
_UNSEEN_VALUES = 4
# Each tool's last wording is held out, and so is the whole of the last tool.
TOOLS = {
    "get_weather": ("The weather in a city", "Weather in {city}?|Is it raining in {city}?|How warm is {city} today?"),
    "set_timer": (
        "Starts a timer",
        "Set a timer for {minutes} minutes.|Wake me in {minutes} min.|Count down {minutes} minutes.",
    ),
    "track_order": ("Where an order is", "Where is order {order}?|Track {order} for me.|Has my order {order} shipped?"),
    "call_contact": ("Phones a person", "Call {person}.|Get {person} on the phone.|I need to ring {person}."),
    "book_taxi": (
        "Books a taxi",
        "A taxi for {person} in {city}.|{person} needs a cab in {city}.|In {city}, get {person} a ride.",
    ),
    "cancel_order": (
        "Cancels an order",
        "Cancel order {order}.|I no longer want {order}.|Please stop my order {order}.",
    ),
    "define_word": ("Looks up a word's meaning", "What does '{word}' mean?"),
}
UNSEEN_TOOL = "define_word"
# From six tools the model learns those six. These are only for training, so that it learns to read a definition.
_VERBS = {
    "find": "Where is the {thing} {value}?",
    "describe": "What is the {thing} '{value}'?",
    "price": "How much does the {thing} {value} cost?",
    "rate": "Is '{value}' a good {thing}?",
    "save": "Keep the {thing} {value}.",
    "share": "Send {value} round, the {thing}.",
    "open": "Show me the {thing} '{value}'.",
}
_THINGS = "song film book plant recipe hotel game shop boat painting wine poem trail cheese planet font"
_NAMES = "Amber Juniper Orbit Velvet Saturn Willow Copper Echo Marble Falcon Indigo Nutmeg Pebble Tundra Zephyr Clover"


def parameters(name: str) -> list[str]:
    return [key for key in VALUES if f"{{{key}}}" in TOOLS[name][1]]


def definition(name: str) -> dict[str, Any]:
    kinds = {key: {"type": "integer" if isinstance(VALUES[key][0], int) else "string"} for key in parameters(name)}
    schema = {"type": "object", "properties": kinds}
    return {"type": "function", "function": {"name": name, "description": TOOLS[name][0], "parameters": schema}}


def conversation(name: str, held_out: bool, random: Random) -> dict[str, Any]:
    """In OpenAI's format, with one other tool on offer."""
    pools = {key: VALUES[key][-_UNSEEN_VALUES:] if held_out else VALUES[key][:-_UNSEEN_VALUES] for key in VALUES}
    arguments = {key: random.choice(pools[key]) for key in parameters(name)}
    *wordings, last = TOOLS[name][1].split("|")
    offered = [name, random.choice([other for other in TOOLS if other not in (name, UNSEEN_TOOL)])]
    asked = (last if held_out else random.choice(wordings)).format(**arguments)
    return _row(asked, name, arguments, [definition(one) for one in offered], random)


def made_up(random: Random) -> dict[str, Any]:
    tools = []
    for verb, thing in zip(random.sample([*_VERBS], 2), random.sample(_THINGS.split(), 2), strict=True):
        key = random.choice([thing, "title", "name", "query"])
        schema = {"type": "object", "properties": {key: {"type": "string"}}}
        function = {"name": f"{verb}_{thing}", "description": f"{verb.title()}s a {thing}", "parameters": schema}
        tools.append({"type": "function", "function": function})
    value = random.choice([str.title, str.lower])(random.choice(_NAMES.split()))
    return _row(_VERBS[verb].format(thing=thing, value=value), f"{verb}_{thing}", {key: value}, tools, random)


def _row(asked: str, name: str, arguments: dict[str, Any], tools: list[Any], random: Random) -> dict[str, Any]:
    """One in four goes on to the result and an answer."""
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    reference = random.randint(100, 999)
    messages = [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({"status": "done", "reference": reference})},
        {"role": "assistant", "content": f"Done. Your reference is {reference}."},
    ]
    return {"messages": messages[: 2 if reference % 4 else 4], "tools": random.sample(tools, 2)}


def marks(row: dict[str, Any], said: str) -> tuple[bool, bool]:
    """Whether it is one call of an offered tool with just that tool's parameters, and whether it is the right one."""
    if len(calls := calls_written(said) or []) != 1:
        return False, False
    name, arguments = calls[0]["name"], calls[0]["arguments"]
    offered = [tool["function"]["name"] for tool in row["tools"]]
    formed = name in offered and {k: type(v) for k, v in arguments.items()} == {
        k: type(VALUES[k][0]) for k in parameters(name)
    }
    true = row["messages"][1]["tool_calls"][0]["function"]
    return formed, (name, arguments) == (true["name"], json.loads(true["arguments"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=240)
    parser.add_argument("--held-out", type=int, default=48)
    given, random, seen = parser.parse_args(), Random(0), [name for name in TOOLS if name != UNSEEN_TOOL]
    training = [conversation(seen[at % len(seen)], False, random) for at in range(given.rows // 2)]
    training += [made_up(random) for _ in range(given.rows // 2)]
    asked = [*seen, UNSEEN_TOOL, UNSEEN_TOOL]
    held_out = [conversation(asked[at % len(asked)], True, random) for at in range(given.held_out)]
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        (data := Path(scratch) / "calls.jsonl").write_text("".join(json.dumps(row) + "\n" for row in training))
        began, settings = (
            time.perf_counter(),
            {"add_tools": True, "lr": 0.0005, "epochs": 1, "grad_accum": 2, "held_out": 0, "preview_count": 0},
        )
        studio.wait(run := studio.start("chat-smol", data, settings))
        print(f"Trained on {len(training)} conversations in {time.perf_counter() - began:.0f} s")
        for title, adapter in (("Base", False), ("Trained", True)):
            said = []
            for row in held_out:
                options = {"tools": json.dumps(row["tools"]), "adapter": adapter, "max_tokens": 56}
                made = studio.apply(run, [row["messages"][0]["content"]], Path(scratch) / "out", options).result()
                said.append(made[0].read_text("utf-8"))
            for which, unseen in (("all", (False, True)), ("the unseen tool", (True,))):
                each = [
                    marks(r, s)
                    for r, s in zip(held_out, said, strict=True)
                    if (UNSEEN_TOOL in str(r["messages"])) in unseen
                ]
                formed, right = map(sum, zip(*each, strict=True))
                print(f"{title}, {which}: {formed} of {len(each)} well formed, {right} right")
            print(f"  such as {said[:2]} and {said[-1:]}")


if __name__ == "__main__":
    main()
