"""Trains, scores, previews and exports a chat LoRA."""

import json
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from studio.data.chat.tools import read_tools
from studio.data.chat.turns import TEXT, Turns, is_trained, without_pictures
from studio.data.listing import read_parts
from studio.engine.contract import Context, Draw, Loss, ParameterGroup, Task
from studio.errors import InputError
from studio.models.adapter_spec import AdapterSpec
from studio.models.blocks import checkpoint_blocks, repeated_blocks
from studio.models.language import facts, losses
from studio.models.language.adapted import Adapted
from studio.models.language.answering import answer
from studio.models.language.template import Tokens, open_template
from studio.models.pretrained import look_up, with_weights
from studio.recipes.chat.estimate import answered_at_once
from studio.recipes.chat.exporting import Export
from studio.recipes.chat.report import with_system
from studio.recipes.chat.settings import ChatOptions, ChatSettings
from studio.recipes.common import adapter_groups, seed_sampling, write_text
from studio.runs.previews import write_texts

MOST_SCORED = 500


class ChatTask(Task):
    shows_pictures = False

    def __init__(self, context: Context[ChatSettings]) -> None:
        self.context, self.settings, self.progress = context, context.settings, context.progress
        trusted, self.device = self.settings.trust_remote_code, context.device.kind
        if trusted:
            facts.check_remote_code(look_up(self.settings.base))
        folder = with_weights(self.settings.base, self.progress, code=trusted)
        self.template = open_template(folder, trusted, self.settings.add_tools)
        self.adapted = Adapted(folder, self.device, context.device.dtype, self.settings.frozen_weights, trusted)
        self.data = read_parts(context.run.data)
        self.packs, self.reach = False, facts.reach(look_up(str(folder)).config)
        rows = self.data["training"]
        self.template.thinks = 2 * sum(self.template.reasons(row["turns"]) for row in rows) > len(rows)

    def _turns(self, row: dict[str, Any]) -> Turns:
        return with_system(row["turns"], self.settings.system)

    @cached_property
    def system(self) -> str:
        """The system prompt that most rows were trained under, which the result needs to behave as it was taught."""
        firsts = (self._turns(row)[0] for row in self.data["training"])
        prompts = Counter(turn["content"] if turn["role"] == "system" else "" for turn in firsts)
        return self.settings.system or next((one for one, count in prompts.items() if 2 * count > prompts.total()), "")

    @cached_property
    def tools(self) -> list[dict[str, Any]]:
        """Those that were offered most often, if most rows had any."""
        offers = [json.dumps(row["turns"][0]["tools"]) for row in self.data["training"] if "tools" in row["turns"][0]]
        usual = self.template.dialect.tools and 2 * len(offers) > len(self.data["training"])
        return list(json.loads(Counter(offers).most_common(1)[0][0])) if usual else []

    def _tokens(self, row: dict[str, Any]) -> Tokens:
        return self.template.encode(self._turns(row))

    def _encoded(self, rows: list[dict[str, Any]]) -> list[Tokens]:
        encoded = []
        for row in self.progress.each("Tokenising", rows):
            try:
                tokens = self._tokens(row).cut(self.settings.max_length)
            except ValueError as error:
                raise InputError(f"{row['id']} {error}. Exclude it on the Data tab.") from error
            if tokens.ids:
                encoded.append(tokens)
        return encoded

    @cached_property
    def training(self) -> list[Tokens]:
        return self._encoded(self.data["training"])

    @property
    def _scored(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.data["held_out"]
        most = max(self.settings.held_out or 0, MOST_SCORED)  # a dataset's own test file may be huge
        return rows[:: max(1, math.ceil(len(rows) / most))]

    @cached_property
    def held_out(self) -> list[Tokens]:
        return sorted(self._encoded(self._scored), key=lambda row: len(row.ids))

    @cached_property
    def usual_count(self) -> float:
        return sum(sum(row.trained) for row in self.training) / len(self.training)

    def prepare(self) -> Sequence[Hashable]:
        if not self.training:
            raise InputError(f"No row has an answer within 'max_length', {self.settings.max_length} tokens. Raise it.")
        return [0] * len(self.training)

    def cost(self, index: int) -> float:
        return len(self.training[index].ids)

    def _set_up_base(self) -> None:
        self.progress.update("Loading the base")
        model = self.adapted.model
        with torch.autocast(self.device, enabled=False):
            why = losses.enable_packing(model, self.settings.max_length, self.device) if self.settings.packing else ""
        if why:
            self.context.run.write_log(f"Rows are padded, not packed: {why}")
        self.packs = self.settings.packing and not why

    def model(self) -> torch.nn.Module:
        if fresh := not self.adapted.loaded:
            self._set_up_base()
        if not self.adapted.wrapper:
            torch.manual_seed(self.settings.seed)
            self.adapted.attach(**vars(AdapterSpec.of(self.settings)))
        if fresh:  # after the adapters, which give the blocks another `forward`
            checkpoint_blocks(self.blocks(), self.settings.checkpointed)
        model: torch.nn.Module = self.adapted.model
        return model

    def blocks(self) -> list[torch.nn.Module]:
        return repeated_blocks(self.adapted.model)

    def parameter_groups(self) -> list[ParameterGroup]:
        return adapter_groups({name: p for name, p in self.model().named_parameters() if p.requires_grad})

    def batch(self, draws: Sequence[Draw]) -> list[Tokens]:
        return [self.training[draw.index] for draw in draws]

    def loss(self, batch: list[Tokens]) -> Loss:
        model = self.model()
        total = (losses.packed_loss if self.packs else losses.padded_loss)(model, batch, self.device)
        return Loss(total, sum(sum(row.trained) for row in batch))

    def _mean_loss(self, rows: list[Tokens]) -> float:
        size = self.settings.at_once
        starts = self.progress.each("Scoring held-out rows", range(0, len(rows), size))
        each = [self.loss(rows[start : start + size]) for start in starts]
        return sum(float(one.total) for one in each) / sum(one.count for one in each)

    def evaluate(self) -> dict[str, float]:
        if not self.held_out:
            return {}
        loss = self._mean_loss(self.held_out)
        return {"val_loss": loss, "perplexity": math.exp(min(loss, 50))}

    def _question(self, row: dict[str, Any]) -> tuple[Turns, str]:
        """A row up to its first answer that is trained on, and that answer. Of plain text, its first half."""
        turns = self._turns(row)
        if turns[0]["role"] == TEXT:
            half = (text := turns[0]["content"]).rfind(" ", 0, len(text) // 2 + 1) % len(text)
            return [{"role": TEXT, "content": text[: half or 1]}], text[half or 1 :]
        asked = [turn["role"] for turn in turns].index("user")
        at = next(at for at in range(asked, len(turns)) if is_trained(turns[at]))
        if "tool_calls" in turns[at] or self.template.reasons(turns[at : at + 1]):
            return turns[:at], self.template.last_answer(turns[: at + 1])
        return turns[:at], turns[at]["content"]

    def _is_verbatim(self, turns: Turns) -> bool:
        return self.template.thinks or (self.template.dialect.tools and "tools" in turns[0])

    def _answers(self, rows: list[dict[str, Any]], most: int) -> list[tuple[str, bool]]:
        longest, size, answers = min(self.settings.max_length, self.reach - most), answered_at_once(self.settings), []
        for start in self.progress.each("Answering held-out questions", range(0, len(rows), size)):
            asked = [self._question(row)[0] for row in rows[start : start + size]]
            openings = [self.template.opening(one)[-longest:] for one in asked]
            verbatim = any(map(self._is_verbatim, asked))
            answers += answer(self.model(), self.template, openings, most, self.progress, verbatim=verbatim)
        return answers

    @property
    def _previewed(self) -> list[dict[str, Any]]:
        return list(self.data["held_out"] or self.data["training"])[: self.settings.preview_count]

    def preview(self, folder: Path) -> dict[str, float]:
        rows = self._previewed
        asked = [self._question(row) for row in rows]
        answers = self._answers(rows, min(self.settings.preview_tokens, self.reach // 2))
        written = [
            (row["id"], turns[-1]["content"], text if stopped else f"{text} […]", reference)
            for row, (turns, reference), (text, stopped) in zip(rows, asked, answers, strict=True)
        ]
        write_texts(folder, written, bool(self.data["held_out"]))
        return {"answers_stopped": sum(stopped for _, stopped in answers) / len(answers)} if answers else {}

    @property
    def _template_options(self) -> str:
        """Those that it was trained with, as Python's keyword arguments."""
        thinks = f", enable_thinking={self.template.thinks}" if self.template.dialect.reasoning else ""
        return f'add_generation_prompt=True, return_tensors="pt"{", tools=tools" if self.tools else ""}{thinks}'

    def _answering(self, decoder: str) -> list[str]:
        skips = not (self.tools or self.template.thinks)
        return [
            f"written = model.generate(**asked, max_new_tokens=64, eos_token_id={self.template.stop_ids})",
            f'print({decoder}.decode(written[0, asked["input_ids"].shape[1] :], skip_special_tokens={skips}))',
        ]

    def _asking(self, export: str) -> list[str]:
        turns = self.template.dialect.messages(with_system([{"role": "user", "content": "Hello!"}], self.system))
        return [
            f"tokenizer = AutoTokenizer.from_pretrained({export!r})",
            *([f"tools = {self.tools!r}"] if self.tools else []),
            f"turns = {turns!r}",
            f"asked = tokenizer.apply_chat_template(turns, {self._template_options})",
            *self._answering("tokenizer"),
        ]

    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        turns = self._turns((self.data["held_out"] or self.data["training"])[0])
        probe = self.template.encode(without_pictures(turns)).ids[:128]
        export = Export(
            self.context, self.adapted, self.template, self.system, probe, self._asking, self.shows_pictures
        )
        return export.write(format, precision, step, folder)

    def _room(self, opening: list[int], options: ChatOptions) -> int:
        if (room := min(options.max_tokens, self.reach - len(opening))) < 1:
            raise InputError(
                f"The conversation has {len(opening):,} tokens, and the base reads {self.reach:,}. Start anew."
            )
        return room

    def _reply(self, turns: Turns, options: Any) -> str:
        opening, verbatim = self.template.opening(turns), self._is_verbatim(turns)
        how = self._room(opening, options), self.progress, options.temperature
        return answer(self.model(), self.template, [opening], *how, verbatim=verbatim)[0][0].removeprefix(
            self.template.lead
        )

    def apply(self, inputs: Sequence[str], options: ChatOptions, folder: Path) -> list[Path]:
        if options.tools and not self.template.dialect.tools:
            raise InputError("This run's template cannot write tools. Empty the option 'tools'.")
        self.model()
        outputs, tools = [], read_tools(options.tools) if options.tools else self.tools
        for text in self.progress.each("Answering", inputs):
            said = [*options.earlier[len(options.earlier) % 2 :], text]
            turns: Turns = [{"role": ("user", "assistant")[at % 2], "content": one} for at, one in enumerate(said)]
            turns[0] |= {"tools": tools} if tools else {}
            seed_sampling(options.seed)
            with nullcontext() if options.adapter else self.adapted.wrapper.disable_adapter():
                outputs.append(write_text(folder, "answer", self._reply(with_system(turns, self.system), options)))
        return outputs
