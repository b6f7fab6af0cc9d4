"""A tiny random base for each architecture and each kind of tokenizer that a GGUF is written for."""

import json

import torch
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from benchmarks.gguf_chat import TEXTS
from tests.support.small import CHATML, causal

THINKING = CHATML.replace(
    "assistant\n{% endif %}", "assistant\n{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
NO_SYSTEM_ROLE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    "<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SPECIAL = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]


def _split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def _words(number, letters=r"\p{L}+", other=r"[^\s\p{L}\p{N}]"):
    start, end = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?", r"+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return _split(f"{start}{letters}|{number}| ?{other}{end}")


_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
_GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
CUTS = {
    "gpt2": [_GPT2],
    "smol": [pre_tokenizers.Digits(individual_digits=True), _GPT2],
    "llama3": [_words(r"\p{N}{1,3}"), _BYTES],
    "granite": [_words(r"\p{N}{1,3}"), _BYTES],
    "qwen": [_words(r"\p{N}"), _BYTES],
    "qwen35": [_words(r"\p{N}", r"[\p{L}\p{M}]+", r"[^\s\p{L}\p{M}\p{N}]"), _BYTES],
    "minicpm5": [_split(r"\p{N}{1,3}"), _words(r"\p{N}+"), _BYTES],
    "unknown": [_split(r"\S+"), _BYTES],
}


def _learnt(cut, texts, **options):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = cut
    inner.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False, special_tokens=_SPECIAL, **options))
    model = json.loads(inner.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def _byte_level(kind):
    # Learnt from uncut text, so that merges cross every edge and a wrong pre-tokenizer gives other tokens.
    vocab, merges = _learnt(_BYTES, TEXTS, vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    vocab.setdefault("Ġkosten", len(vocab))  # a word that no merge leads to
    vocab.setdefault("ĊĊ", len(vocab))  # the blank line that llama.cpp puts before a picture
    inner = Tokenizer(models.BPE(vocab, merges, ignore_merges=kind == "llama3"))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Sequence(CUTS[kind]), decoders.ByteLevel()
    return inner


def _sentencepiece(kind):
    # From half of the texts, so that the letters of the others fall back to bytes.
    vocab, _ = _learnt(pre_tokenizers.Metaspace(), TEXTS[::2], vocab_size=160)
    # As transformers converts such a model: any two tokens that make up a third are merged, in that one's order.
    halves = [(token[:at], token[at:]) for token in sorted(vocab, key=vocab.get) for at in range(1, len(token))]
    merges = [pair for pair in halves if set(pair) <= vocab.keys() and "".join(pair) not in _SPECIAL]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    inner = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    if kind == "pieces-legacy":
        inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return inner


def tokenizer(kind, template=CHATML):
    inner = _sentencepiece(kind) if kind.startswith("pieces") else _byte_level(kind)
    inner.add_special_tokens(_SPECIAL)
    inner.add_tokens([AddedToken(mark, normalized=False) for mark in ("<think>", "</think>")])
    ends = {"eos_token": "</s>"}
    if kind.startswith(("pieces", "llama3")):
        inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        ends["bos_token"] = "<s>"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template, **ends)


def _rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **more}, "max_position_embeddings": 16384}


_LLAMA3 = _rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
_LONG = _rope(
    "longrope",
    short_factor=[1.0 + at for at in range(8)],
    long_factor=[9.0] * 8,
    original_max_position_embeddings=4096,
    factor=4.0,
)
_YARN = _rope("yarn", factor=4.0, original_max_position_embeddings=4096)
_SCALED = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2.0}
BASES = {
    "smol": ("Llama", {"tie_word_embeddings": True, **_rope("default")}, "smol", CHATML),
    "llama3": ("Llama", _LLAMA3, "llama3", "{{ bos_token }}" + CHATML),
    "minicpm5": ("Llama", {"head_dim": 32, "attention_bias": True}, "minicpm5", THINKING),
    "mistral": ("Mistral", {"sliding_window": None, **_rope("linear", factor=2.0)}, "pieces-legacy", NO_SYSTEM_ROLE),
    "qwen2": ("Qwen2", {"intermediate_size": 80, **_YARN}, "qwen", None),
    "qwen3": ("Qwen3", {"head_dim": 32, "tie_word_embeddings": True}, "qwen", THINKING),
    "granite": ("Granite", _SCALED, "granite", CHATML),
    "minicpm4": ("Granite", _SCALED | _LONG | {"attention_multiplier": 0.25}, "pieces", "{{ bos_token }}" + THINKING),
    "longrope": ("Granite", _SCALED | _LONG, "pieces", "{{ bos_token }}" + THINKING),
}


@torch.no_grad()
def enlivened(model):
    """A new model's biases are zero and its norms one, which would hide their being mixed up."""
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.add_(0.2 * torch.randn_like(weight))
    return model


def write_base(folder, name, cuts=None):
    kind, changes, usual_cuts, template = BASES[name]
    torch.manual_seed(0)
    tokenizer(cuts or usual_cuts, template).save_pretrained(folder)
    enlivened(causal(kind, vocab_size=448, eos_token_id=2, **changes)).save_pretrained(folder)
    return folder
