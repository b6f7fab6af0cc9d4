"""What a GGUF must pass once it is read back. Each check returns what it has shown, in a sentence."""

import math
from typing import Any

import torch
from gguf import TokenType

from studio.data.chat.turns import Turns
from studio.errors import StudioError
from studio.models.language.gguf_export import splitting
from studio.models.language.gguf_export.file import Entry, Stored, spans
from studio.models.language.gguf_export.tokenising import StoredTokenizer
from studio.models.language.gguf_export.vocabulary import definition_of
from studio.models.language.template import Template
from studio.progress import Progress

_CONVERSATION: Turns = [
    {"role": "user", "content": "Größe: 1234567 m², n'est-ce pas? Привет! 你好。नमस्ते 🙂"},
    {"role": "assistant", "content": "I'LL try:\n\ndef area(w, h):\n\tif w:\n        return w * h  # 20%"},
    {"role": "user", "content": "Thanks."},
]


def take_tensors(stored: Stored, tensors: dict[str, Entry], progress: Progress) -> str:
    """Compares them with the model's, and leaves the model with the file's values."""
    if stored.shapes != {name: tuple(entry.weight.shape) for name, entry in tensors.items()}:
        raise StudioError("its tensors are not the model's, by their names or shapes")
    errors, sizes = [], []
    for name, entry in progress.each("Reading the GGUF back", list(tensors.items())):
        for span in spans(stored.shapes[name]):
            wanted, found = entry.weight[entry.rows(span)].float(), stored.read(name, span)
            if not torch.all((found - wanted).abs() <= stored.allowed_error(name, wanted)):
                raise StudioError(f"its tensor {name} is not the merged model's")
            entry.weight[entry.rows(span)] = found.to(entry.weight.dtype)
            errors.append(float((found - wanted).norm()))
            sizes.append(float(wanted.norm()))
    rounding = f", but for quantising, which moves them by {math.hypot(*errors) / math.hypot(*sizes):.2%}"
    same = f"Each of the {len(tensors):,} tensors of {stored.path.name} is the merged model's"
    return same + rounding if any(errors) else same


def _rendered(metadata: dict[str, Any], template: Template, turns: Turns) -> str:
    """As a program would that has only the file, and that asks for thinking if the model was not taught it."""
    tokens = metadata["tokenizer.ggml.tokens"]
    ends = {f"{end}_token": tokens[metadata[f"tokenizer.ggml.{end}_token_id"]] for end in ("bos", "eos")}
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": not template.thinks}
    source, messages = metadata["tokenizer.chat_template"], template.dialect.messages(turns)
    return str(template.tokenizer.apply_chat_template(messages, chat_template=source, **options, **ends))


def check_template(metadata: dict[str, Any], template: Template, system: str) -> str:
    trained = [{"role": "system", "content": system}] if system else []
    another = [{"role": "system", "content": "Be brief."}]
    for given, meant in (([], trained), (another, another)):
        if _rendered(metadata, template, given + _CONVERSATION) != template.render(meant + _CONVERSATION, prompt=True):
            raise StudioError("its template does not write a conversation as it was trained on")
    return "Its template writes a conversation as in training" + (", system prompt included" if system else "")


def check_tokenizer(metadata: dict[str, Any], template: Template) -> str:
    if StoredTokenizer(metadata).encode(template.render(_CONVERSATION, prompt=True)) != template.opening(_CONVERSATION):
        raise StudioError("its tokenizer differs from the one trained with")
    shown = "Its tokenizer gives the trained tokens for text in four scripts and for code"
    if splitting.is_approximate(definition_of(template)):
        return f"{shown}, but divides several spaces before a digit differently"
    return shown


def check_stops(metadata: dict[str, Any], template: Template) -> str:
    stops = {metadata.get(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot", "eom")}
    kinds = metadata["tokenizer.ggml.token_type"]
    if not all(id in stops and kinds[id] != TokenType.UNUSED for id in template.stop_ids):
        raise StudioError("it has lost its stop tokens")
    return f"It stops at {' or '.join(template.stop_tokens)}"
