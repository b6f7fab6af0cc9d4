"""Names the pre-tokenizer: the patterns that cut a text into words, within which tokens are merged.

A GGUF cannot hold the patterns, only a name for which llama.cpp has them. A wrong name loads without complaint, and
gives the model tokens that it was never trained on.
"""

from typing import Any

from studio.errors import InputError
from studio.models.language.gguf_export.support import refusal

_DIGIT = r"\p{N}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(number: str, letter: str = r"\p{L}", not_punctuation: str = r"\s\p{L}\p{N}") -> str:
    """GPT-4's pattern, which later models vary."""
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letter}+|{number}"
        rf"| ?[^{not_punctuation}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_LLAMA3 = (_words(r"\p{N}{1,3}"),)
PATTERNS = {
    "gpt-2": (_GPT2,),
    "smollm": (_DIGIT, _GPT2),
    "qwen2": (_words(_DIGIT),),
    "qwen35": (_words(_DIGIT, r"[\p{L}\p{M}]", r"\s\p{L}\p{M}\p{N}"),),
    "llama-bpe": _LLAMA3,
    "dbrx": _LLAMA3,
}
TAKES_WHOLE_WORDS = "llama-bpe"
"""Under this name alone, a word that is in the vocabulary is not built up by merges."""

# llama.cpp build 9222 and Ollama 0.24 refuse a file that has MiniCPM5's own name. Llama 3's pattern differs from its
# two only in cutting the last space off a run of them before a digit.
_MINICPM5 = (r"\p{N}{1,3}", _words(r"\p{N}+"))


def steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """Of a tokenizer's normalizer or pre-tokenizer, whose sequences list them under `key`."""
    if not part:
        return []
    return [step for inner in part[key] for step in steps(inner, key)] if part["type"] == "Sequence" else [part]


def _patterns(definition: dict[str, Any]) -> tuple[str, ...] | None:
    found = []
    for step in steps(definition["pre_tokenizer"], "pretokenizers"):
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            found += [_GPT2] if step["use_regex"] else []
        elif step["type"] == "Digits" and step["individual_digits"]:
            found.append(_DIGIT)
        elif step["type"] == "Split" and (step["behavior"] == "Isolated" or step["invert"]):
            found.append(step["pattern"].get("Regex", ""))
        else:
            return None
    return tuple(found)


def is_approximate(definition: dict[str, Any]) -> bool:
    return _patterns(definition) == _MINICPM5


def name_of(definition: dict[str, Any]) -> str:
    """For a byte-level tokenizer, given as its tokenizer.json would have it."""
    patterns = _LLAMA3 if is_approximate(definition) else _patterns(definition)
    if patterns == _LLAMA3:
        return TAKES_WHOLE_WORDS if definition["model"].get("ignore_merges") else "dbrx"
    for name, known in PATTERNS.items():
        if known == patterns:
            return name
    raise InputError(refusal("this tokenizer, whose way of cutting a text into words it does not know"))
