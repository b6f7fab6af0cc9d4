"""Renders a conversation with the model's own template, and finds the tokens to train on."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2

from studio.data.chat.turns import TEXT, Turns, is_trained
from studio.errors import InputError
from studio.models.language.dialect import MARK as MARK
from studio.models.language.dialect import WITH_TOOLS, Dialect, find_dialect
from studio.models.language.minicpm import granite_config
from studio.models.language.spans import answer_span
from studio.models.language.tool_template import PRELUDE
from studio.models.processors import open_processor

# For a base model that has no template.
PLAIN = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:{{ '\\n' }}{{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}{{ '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{{ '\\n' }}{% endif %}"
)
NO_TOOLS = "has a tool call, which the model's template cannot write"


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    trained: list[bool]
    text: str = ""
    ends: tuple[int, ...] = ()
    """Where each token ends in the text."""
    pictures: tuple[str, ...] = ()
    """The names of those that its placeholders stand for."""

    def cut(self, longest: int) -> "Tokens":
        """What follows the last trained token cannot affect the loss, so it goes too."""
        kept = self.trained[:longest]
        length = len(kept) - kept[::-1].index(True) if any(kept) else 0
        return Tokens(self.ids[:length], kept[:length], pictures=self.pictures)


class Template:
    thinks = False
    """The model reasons before it answers. A task sets this if its data taught that."""

    def __init__(self, tokenizer: Any, add_tools: bool = False, processor: Any = None) -> None:
        """`processor` is that of a model which sees."""
        self.tokenizer, self.processor = tokenizer, processor
        tokenizer.chat_template = getattr(processor, "chat_template", None) or tokenizer.chat_template
        self.own = bool(tokenizer.chat_template)
        if tokenizer.eos_token is None:
            raise InputError("The base's tokenizer has no end token, so its answers could never stop.")
        tokenizer.chat_template = tokenizer.chat_template or PLAIN
        self.dialect = find_dialect(self._written, str(tokenizer.chat_template))
        if add_tools and not self.dialect.tools:
            own, tokenizer.chat_template = tokenizer.chat_template, PRELUDE + tokenizer.get_chat_template()
            self.dialect = find_dialect(self._written, tokenizer.chat_template)
            tokenizer.chat_template = tokenizer.chat_template if self.dialect.tools else own
        self.special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        answered = self.render([{"role": "user", "content": "?"}, {"role": "assistant", "content": MARK}])
        head, _, tail = answered.rpartition(MARK)
        asked = self.render([{"role": "user", "content": "?"}], prompt=True)
        self.lead = " " if head == f"{asked} " else ""
        """What the model writes before each answer, and the template adds again when that answer is read back."""
        self.end_of_turn: str = min(
            (token for token in tokenizer.get_added_vocab() if token.strip() and token in tail),
            key=tail.index,
            default=tokenizer.eos_token,
        )
        self.stop_tokens = list(dict.fromkeys([self.end_of_turn, tokenizer.eos_token, *self._end_of_call()]))
        self.stop_ids: list[int] = tokenizer.convert_tokens_to_ids(self.stop_tokens)
        self.adds_start = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id

    def _end_of_call(self) -> list[str]:
        """Some models end a call with another token than an answer."""
        called = self.render(WITH_TOOLS[:2]).rstrip() if self.dialect.tools else ""
        return [token for token in self.special if called.endswith(token)]

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        if self.processor:
            self.processor.chat_template = self.tokenizer.chat_template
            self.processor.save_pretrained(folder)

    def _written(self, turns: Turns, dialect: Dialect, prompt: bool = False, thinks: bool = True) -> str:
        options = {"tokenize": False, "add_generation_prompt": prompt, "enable_thinking": thinks}
        tools = turns[0].get("tools") if dialect.tools else None
        try:
            return str(self.tokenizer.apply_chat_template(dialect.messages(turns), tools=tools, **options))
        except (jinja2.TemplateError, TypeError, AttributeError) as error:
            if len(turns) < 2 or turns[0]["role"] != "system":
                raise ValueError(f"is refused by the model's template ({error})") from error
        # Some templates have no system role.
        joined = turns[0] | turns[1] | {"content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}
        return self._written([joined, *turns[2:]], dialect, prompt, thinks)

    def render(self, turns: Turns, prompt: bool = False, thinks: bool | None = None) -> str:
        """With `prompt`, it ends where the assistant's next answer starts."""
        return self._written(turns, self.dialect, prompt, self.thinks if thinks is None else thinks)

    def reasons(self, turns: Turns) -> bool:
        return self.dialect.reasoning and any("reasoning_content" in turn for turn in turns)

    def _answers(self, turns: Turns, text: str) -> list[tuple[int, int]]:
        """Where each answer that is trained on starts, and where its end-of-turn token ends."""
        spans, at, thinks = [], 0, self.reasons(turns)
        render = functools.partial(self.render, thinks=thinks)
        for index, turn in enumerate(turns):
            content = turn["content"].strip()
            answers = turn["role"] == "assistant" and any(earlier["role"] == "user" for earlier in turns[:index])
            if answers and ("tool_calls" in turn or (thinks and "reasoning_content" in turn)):
                start, at = answer_span(render, turns, index, text, self.end_of_turn, self.tokenizer.eos_token)
                spans += [(start, at)] if is_trained(turn) else []
                continue
            # A template may render a turn differently once others follow, so a prefix is used only if it is one.
            prefix = render(turns[:index], True) if answers else ""
            exact = bool(prefix) and text.startswith(prefix)
            start = found = text.find(content, since := len(prefix) if exact else at)
            if found < 0 and "</think>" in content:  # a template may lay reasoning out anew, or drop it
                last = content.rpartition("</think>")[2].strip()
                turn_end = text.find(self.end_of_turn, text.find(last, since) + len(last))
                found, content = text.rfind(last, since, turn_end if turn_end > 0 else None), last
                start = thought if (thought := text.find("<think>", since, max(found, 0))) >= 0 else found
            if found < 0:
                continue
            at = found + len(content)
            if answers:
                ended = text[at:].lstrip().startswith(self.end_of_turn)
                at = text.index(self.end_of_turn, at) + len(self.end_of_turn) if ended else at
                if is_trained(turn):
                    spans.append((len(prefix) if exact else start, at))
        return spans

    def _tokenised(self, text: str, spans: list[tuple[int, int]]) -> tuple[list[int], list[int]]:
        if self.tokenizer.is_fast:
            encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            return encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]
        cuts = sorted({0, len(text), *(edge for span in spans for edge in span)})
        pieces = [(self.tokenizer.encode(text[a:b], add_special_tokens=False), b) for a, b in pairwise(cuts)]
        return [id for ids, _ in pieces for id in ids], [end for ids, end in pieces for _ in ids]

    def encode(self, turns: Turns) -> Tokens:
        if turns[0]["role"] == TEXT:
            text = (
                (self.tokenizer.bos_token if self.adds_start else "") + turns[0]["content"] + self.tokenizer.eos_token
            )
            spans = [(0, len(text))]
        else:
            if not self.dialect.tools and any("tool_calls" in turn for turn in turns):
                raise ValueError(NO_TOOLS)
            text, last = self.render(turns, thinks=self.reasons(turns)), turns[-1]
            said = last["tool_calls"][-1]["name"] if "tool_calls" in last else last["content"].strip()
            stops = self.stop_tokens if "tool_calls" in last else [self.end_of_turn]
            if left_open := not any(end in text.rpartition(said)[2] for end in stops):
                text = text.rstrip() + self.end_of_turn  # a template that leaves it to the next turn
            spans = self._answers(turns, text)
            if left_open and spans and is_trained(last):
                spans[-1] = spans[-1][0], len(text)
        ids, ends = self._tokenised(text, spans)
        trained = [index > 0 and any(a < end <= b for a, b in spans) for index, end in enumerate(ends)]
        return Tokens(ids, trained, text, tuple(ends))

    def last_answer(self, turns: Turns) -> str:
        """As the model is taught to write it, up to its stop token."""
        text = self.render(turns, thinks=self.reasons(turns))
        said = text[slice(*self._answers(turns, text)[-1])]
        return functools.reduce(str.removesuffix, self.stop_tokens, said)

    def opening(self, turns: Turns) -> list[int]:
        """What a model is given to answer, or for plain text to continue."""
        if turns[0]["role"] == TEXT:
            return list(self.tokenizer(turns[0]["content"])["input_ids"])
        return list(self.tokenizer(self.render(turns, prompt=True), add_special_tokens=False)["input_ids"])


def _processor(folder: Path) -> Any:
    """None also if it cannot be loaded, as text can be trained without it."""
    from studio.models.libraries import IMPORTING

    if not any((folder / name).is_file() for name in ("processor_config.json", "preprocessor_config.json")):
        return None
    with suppress(InputError), IMPORTING:
        return open_processor(folder.name, folder)
    return None


def open_template(folder: Path, trust_code: bool, add_tools: bool = False) -> Template:
    from studio.models.libraries import IMPORTING, transformers

    try:
        options = granite_config(folder)
        with IMPORTING:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_code, **options)
        if len(tokenizer) < 16:  # with no files to read, transformers makes up an empty one
            raise ValueError("it has no vocabulary")
        return Template(tokenizer, add_tools, _processor(folder))
    except InputError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception
        raise InputError(
            f"The base's tokenizer cannot be loaded: {str(error).strip().splitlines()[0][:160]}"
        ) from error


shared_template = functools.lru_cache(2)(open_template)
"""For inspections. A run has its own."""
