"""Trains, scores, previews and exports the language model."""

import math
import shutil
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load
from tokenizers import Tokenizer
from torch import Tensor

from studio.data.corpus import tokens
from studio.data.listing import read_parts
from studio.engine.contract import Context, Draw, Loss, ParameterGroup, Task
from studio.engine.devices import DTYPES
from studio.errors import InputError
from studio.files import write_json
from studio.models.blocks import checkpoint_blocks, to_device
from studio.models.export_checks import check_same, save_finite, verifying
from studio.models.quantum import model as quantum
from studio.models.quantum.probes import probe
from studio.recipes.common import carry, seed_sampling, write_card, write_text
from studio.recipes.quantum.settings import START, TOKENIZER, TOKENS, QuantumSettings, WriteOptions
from studio.runs.previews import write_texts

PADDING = -100
MOST_SCORED, PROBED_TOKENS, OPENING_TOKENS = 2048, 64, 24


class QuantumTask(Task):
    def __init__(self, context: Context[QuantumSettings]) -> None:
        self.context, self.settings, self.progress = context, context.settings, context.progress
        self.tokenizer = Tokenizer.from_file(str(context.run.data / TOKENIZER))
        data, streams = read_parts(context.run.data), load((context.run.data / TOKENS).read_bytes())

        def sequences(part: str) -> list[Tensor]:
            documents = streams[part].split([one["tokens"] + 1 for one in data[part]]) if data[part] else ()
            return [
                d[at : at + size + 1] for d in documents for at, size in tokens.cuts(len(d) - 1, self.settings.length)
            ]

        self.training, held_out = sequences("training"), sequences("held_out")
        self.held_out = held_out[:: max(1, math.ceil(len(held_out) / MOST_SCORED))]

    @cached_property
    def network(self) -> quantum.QuantumLM:
        s = self.settings
        torch.manual_seed(s.seed)
        size = self.tokenizer.get_vocab_size()
        network = quantum.QuantumLM(
            quantum.Config(size, s.width, s.layers, s.heads, s.feedforward, s.length, s.attention, s.dropout)
        )
        if s.init_from:
            try:
                network.load_state_dict(load((self.context.run.data / START).read_bytes()))
            except RuntimeError as error:
                raise InputError("The model in 'init_from' has another shape than this run's settings.") from error
        checkpoint_blocks(list(network.blocks), s.checkpointed)
        return network.to(self.context.device.kind)

    def prepare(self) -> Sequence[Hashable]:
        return [0] * len(self.training)

    @property
    def usual_count(self) -> float:
        return self.settings.length

    def model(self) -> torch.nn.Module:
        return self.network

    def blocks(self) -> list[torch.nn.Module]:
        return list(self.network.blocks)

    def cost(self, index: int) -> float:
        return len(self.training[index])

    def parameter_groups(self) -> list[ParameterGroup]:
        weights = dict(self.network.named_parameters())
        return [
            ParameterGroup({n: p for n, p in weights.items() if p.dim() == dims}, decays=dims == 2) for dims in (2, 1)
        ]

    def _padded(self, sequences: Sequence[Tensor]) -> tuple[Tensor, int]:
        ids = torch.nn.utils.rnn.pad_sequence(list(sequences), batch_first=True, padding_value=PADDING).long()
        return to_device(ids, self.context.device.kind), sum(len(sequence) - 1 for sequence in sequences)

    def batch(self, draws: Sequence[Draw]) -> tuple[Tensor, int]:
        return self._padded([self.training[draw.index] for draw in draws])

    def loss(self, batch: tuple[Tensor, int]) -> Loss:
        ids, count = batch
        logits = self.network(ids[:, :-1].clamp(min=0)).flatten(0, 1).float()
        total = torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten(), ignore_index=PADDING, reduction="sum")
        return Loss(total, count)

    def probe(self) -> dict[str, float]:
        self.network.eval()
        return probe(self.network, self.training[0][:-1][:PROBED_TOKENS].long().to(self.context.device.kind))

    def evaluate(self) -> dict[str, float]:
        size = self.settings.at_once
        starts = self.progress.each("Scoring held-out text", range(0, len(self.held_out), size))
        if not (each := [self.loss(self._padded(self.held_out[start : start + size])) for start in starts]):
            return {}
        total, sizes = sum(float(one.total) for one in each), torch.tensor(tokens.token_bytes(self.tokenizer))
        loss, written = total / sum(one.count for one in each), sizes[torch.cat([s[1:] for s in self.held_out])].sum()
        return {
            "val_loss": loss,
            "perplexity": math.exp(min(loss, 50)),
            "bits_per_byte": total / math.log(2) / int(written),
        }

    def _continued(self, opening: list[int], options: WriteOptions, before: str = "") -> str:
        """What the model writes, after the text `before`."""
        seed_sampling(options.seed)
        written: list[int] = []
        for token in self.network.generate(opening, options.max_tokens, options.temperature, options.top_k):
            written.append(token)
            self.progress.check()
            if len(written) % (1 + len(written) // 100) == 0:
                self.progress.show_text(before + self.tokenizer.decode(written))
        self.progress.show_text(whole := before + str(self.tokenizer.decode(written)))
        return whole

    def preview(self, folder: Path) -> dict[str, float]:
        pool, count, written = self.held_out or self.training, self.settings.preview_count, []
        options = WriteOptions(max_tokens=self.settings.preview_tokens, seed=self.settings.seed)
        for number, sequence in enumerate(pool[:: max(1, len(pool) // max(1, count))][:count], 1):
            ids = [token for token in sequence.tolist() if token != tokens.END_ID]
            opening, rest = ids[: (at := min(OPENING_TOKENS, len(ids) // 2))], ids[at:]
            self.progress.update("Continuing held-out passages")
            continued = self._continued(opening, options)
            written.append((str(number), self.tokenizer.decode(opening), continued, self.tokenizer.decode(rest)))
        write_texts(folder, written, bool(self.held_out))
        return {}

    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        (path := folder / (name := f"{self.context.run.name}-model")).mkdir()
        checks = [save_finite(self.network.state_dict(), DTYPES[precision], path / "model.safetensors")]
        write_json(path / "config.json", asdict(self.network.config))
        shutil.copyfile(self.context.run.data / TOKENIZER, path / TOKENIZER)
        carry(quantum, path / "quantum_lm.py")
        ids = (self.held_out or self.training)[0][None, :-1].long()
        with verifying(format):
            trained, loaded = self.network(ids.to(self.context.device.kind)), quantum.load(path)[0](ids)
            checks.append(check_same(trained, loaded, DTYPES[precision], "with every tensor in place"))
        example = [
            "import sys",
            "",
            "import torch",
            "",
            f"sys.path.append({name!r})",
            "from quantum_lm import load",
            "",
            f"model, tokenizer = load({name!r})",
            'opening = tokenizer.encode(sys.argv[1] if sys.argv[1:] else "Once").ids',
            "torch.manual_seed(0)  # another seed gives another text",
            "print(tokenizer.decode([*opening, *model.generate(opening, 200, temperature=0.8, top_k=40)]))",
        ]
        what = f"A language model with {self.settings.attention} attention. It is a classical simulation."
        packages = "torch", "numpy", "safetensors", "tokenizers"  # torch warns without numpy
        notes = ["It continues the text that you give it. The network is `quantum_lm.py`, beside the weights."]
        write_card(
            self.context, step, folder, what, example, checks, packages=packages, arguments='"Once"', notes=notes
        )
        return name, checks

    def apply(self, inputs: Sequence[str], options: WriteOptions, folder: Path) -> list[Path]:
        outputs = []
        for text in self.progress.each("Writing", inputs):
            whole = self._continued(tokens.encode(self.tokenizer, text).tolist(), options, before=text)
            outputs.append(write_text(folder, "continuation", whole))
        return outputs
