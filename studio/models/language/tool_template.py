"""Teaches tools to a template that has none, by rewriting the messages before the template reads them.

The tags are those of Hermes and Qwen, which the servers of local models already parse. A conversation without tools
is written exactly as before.
"""

import json
import re

from studio.data.chat.tools import Call

OPEN, CLOSE = "<tool_call>", "</tool_call>"

PRELUDE = r"""
{%- set rewritten = namespace(messages=[], offer='', results='') -%}
{%- if tools -%}
  {%- set rewritten.offer = 'Tools:' -%}
  {%- for tool in tools -%}
    {%- set rewritten.offer = rewritten.offer + '\n' + ((tool.function if tool.function else tool) | tojson) -%}
  {%- endfor -%}
  {%- set rewritten.offer = rewritten.offer + '\nTo use one, write <tool_call>{"name": NAME, "arguments": {...}}</tool_call>' -%}
  {%- if messages[0].role != 'system' -%}
    {%- set rewritten.messages = [{'role': 'system', 'content': rewritten.offer}] -%}
  {%- endif -%}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'system' and loop.first and tools -%}
    {%- set rewritten.messages = [{'role': 'system', 'content': message.content + '\n\n' + rewritten.offer}] -%}
  {%- elif message.role == 'tool' -%}
    {%- set rewritten.results = rewritten.results + '<tool_response>\n' + message.content + '\n</tool_response>\n' -%}
    {%- if loop.last or messages[loop.index].role != 'tool' -%}
      {%- set rewritten.messages = rewritten.messages + [{'role': 'user', 'content': rewritten.results | trim}] -%}
      {%- set rewritten.results = '' -%}
    {%- endif -%}
  {%- elif message.tool_calls -%}
    {%- set said = namespace(text=message.content or '') -%}
    {%- for call in message.tool_calls -%}
      {%- set given = call.function.arguments -%}
      {%- set said.text = said.text + ('\n' if said.text else '') + '<tool_call>\n{"name": ' + (call.function.name | tojson) -%}
      {%- set said.text = said.text + ', "arguments": ' + (given if given is string else given | tojson) + '}\n</tool_call>' -%}
    {%- endfor -%}
    {%- set rewritten.messages = rewritten.messages + [{'role': 'assistant', 'content': said.text}] -%}
  {%- else -%}
    {%- set rewritten.messages = rewritten.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = rewritten.messages -%}
{%- set tools = none -%}
""".strip()  # noqa: E501


def calls_written(text: str) -> list[Call] | None:
    """The calls between these tags in an answer. None if one of them is not well formed."""
    try:
        calls = [json.loads(found) for found in re.findall(f"{OPEN}(.*?){CLOSE}", text, re.DOTALL)]
    except ValueError:
        return None
    whole = all(isinstance(one, dict) and isinstance(one.get("arguments"), dict) and "name" in one for one in calls)
    return calls if whole and len(calls) == text.count(OPEN) else None
