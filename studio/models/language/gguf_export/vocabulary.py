"""A tokenizer and its stop tokens, as a GGUF's metadata."""

import json
import re
from typing import Any

from gguf import TokenType

from studio.errors import InputError
from studio.models.language.gguf_export import splitting
from studio.models.language.gguf_export.support import refusal
from studio.models.language.template import Template

SPACE = "▁"
"""As SentencePiece writes it."""
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_NEVER_MERGED = -1e9


def definition_of(template: Template) -> dict[str, Any]:
    """Of the tokenizer in use. Its class may have rebuilt it, so the base's tokenizer.json can say something else."""
    if not template.tokenizer.is_fast:
        raise InputError(refusal("a tokenizer that runs code of its own"))
    definition: dict[str, Any] = json.loads(template.tokenizer.backend_tokenizer.to_str())
    if definition["model"]["type"] != "BPE":
        raise InputError(refusal(f"a {definition['model']['type']} tokenizer"))
    return definition


def _tokens(definition: dict[str, Any], rows: int) -> tuple[list[str], list[int]]:
    """One for each row of the embeddings, which often has more than the tokenizer."""
    model, found = definition["model"], {}
    for token, id in model["vocab"].items():
        found[id] = token, TokenType.BYTE if model["byte_fallback"] and _BYTE.fullmatch(token) else TokenType.NORMAL
    for added in definition["added_tokens"]:
        found[added["id"]] = added["content"], TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    listed = [found.get(id, (f"[PAD{id}]", TokenType.UNUSED)) for id in range(rows)]
    return [token for token, _ in listed], [int(kind) for _, kind in listed]


def _byte_level(definition: dict[str, Any]) -> dict[str, Any]:
    # llama.cpp refuses a file without merges. This one never applies, because no symbol of a word is a real space.
    merges = [" ".join(pair) for pair in definition["model"]["merges"]] or ["   "]
    return {"model": "gpt2", "pre": splitting.name_of(definition), "merges": merges}


def _sentencepiece(definition: dict[str, Any], tokens: list[str], template: Template) -> dict[str, Any]:
    """llama.cpp joins the pair whose token has the highest score, so the scores are the merges' order."""
    scores: dict[str, float] = {}
    for rank, (left, right) in enumerate(definition["model"]["merges"]):
        scores.setdefault(left + right, -float(rank))
    # llama.cpp puts a space after every special token or after none, and a conversation is full of them.
    after_special = template.tokenizer.tokenize(template.end_of_turn + "a")[1:]
    return {
        "model": "llama",
        "pre": "default",
        "scores": [scores.get(token, _NEVER_MERGED) for token in tokens],
        "add_space_prefix": "".join(after_special).startswith(SPACE),
    }


def _special_ids(template: Template) -> dict[str, Any]:
    tokenizer = template.tokenizer
    opening = template.render([{"role": "user", "content": "?"}], prompt=True)
    ids = {
        # llama.cpp would take an ordinary token for a missing start token.
        "bos_token_id": tokenizer.eos_token_id if tokenizer.bos_token is None else tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "eot_token_id": template.stop_ids[0],
        "eom_token_id": template.stop_ids[-1],  # which ends a tool call, if the model has a token for that
        "unknown_token_id": tokenizer.unk_token_id,
        "padding_token_id": tokenizer.pad_token_id,
        # Training had a start token only where the template writes one.
        "add_bos_token": bool(template.adds_start and opening.startswith(tokenizer.bos_token)),
        "add_eos_token": False,
    }
    return {key: value for key, value in ids.items() if value is not None}


def metadata(template: Template, rows: int) -> dict[str, Any]:
    definition = definition_of(template)
    tokens, kinds = _tokens(definition, rows)
    if any(step["type"] == "ByteLevel" for step in splitting.steps(definition["pre_tokenizer"], "pretokenizers")):
        merging = _byte_level(definition)
    elif definition["model"]["byte_fallback"]:
        merging = _sentencepiece(definition, tokens, template)
    else:
        raise InputError(refusal("a tokenizer that is neither byte-level nor SentencePiece"))
    found = merging | {"tokens": tokens, "token_type": kinds} | _special_ids(template)
    return {f"tokenizer.ggml.{key}": value for key, value in found.items()}
