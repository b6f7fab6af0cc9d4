"""Trains, scores and previews a chat LoRA on conversations about pictures."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from studio.data.chat.turns import Turns
from studio.data.pictures.decode import decode
from studio.data.pictures.model import Picture
from studio.data.snapshot import kept_picture
from studio.engine.contract import Context, Loss
from studio.errors import InputError
from studio.files import staged, unused_path
from studio.models.language.answering import answer
from studio.models.language.loading_code import processor_code
from studio.models.language.seen import Seen, on_device
from studio.models.language.sight import Sight
from studio.models.language.template import Tokens
from studio.recipes.chat.task import ChatTask
from studio.recipes.vision.report import side_by_side
from studio.recipes.vision.settings import VisionOptions
from studio.runs.previews import write_input


def _stored(row: dict[str, Any]) -> list[dict[str, Any]]:
    return [row["picture"], *row["more_inputs"]] if "picture" in row else []


def _count(turns: Turns) -> int:
    return sum(len(turn.get("images", ())) for turn in turns)


class VisionTask(ChatTask):
    shows_pictures = True

    def __init__(self, context: Context[Any]) -> None:
        super().__init__(context)
        self.picture_size: int = context.settings.picture_size
        self.sight = Sight(self.settings.base, self.adapted.folder, self.template, self.picture_size)
        self.seen = Seen(self.device)
        stored = (one for part in ("training", "held_out") for row in self.data[part] for one in _stored(row))
        self.pictures: dict[str, Picture] = {one["path"]: kept_picture(one, context.run.data) for one in stored}

    def _load(self, name: str) -> Image.Image:
        return self.sight.reduced(self.pictures[name].load(self.picture_size), self.pictures[name].size)

    def _tokens(self, row: dict[str, Any]) -> Tokens:
        """Only with the pictures that come before the last answer that `max_length` leaves."""
        tokens, names = super()._tokens(row), [one["path"] for one in _stored(row)]
        sizes = [self.pictures[name].size for name in names]
        cut = self.sight.expanded(tokens, sizes).cut(self.settings.max_length)
        last = [at for at, on in enumerate(tokens.trained) if on][: sum(cut.trained)][-1:] or [0]
        return Tokens(
            cut.ids, cut.trained, pictures=tuple(names[: tokens.ids[: last[0]].count(self.sight.placeholder_id)])
        )

    def _inputs(self, row: Tokens) -> dict[str, Any]:
        return self.sight.inputs([*map(self._load, row.pictures)], row.ids)

    def _set_up_base(self) -> None:
        """Nothing is packed, as only the stock model knows where its pictures go."""
        self.progress.update("Loading the base")
        self.adapted.model  # noqa: B018

    def loss(self, batch: list[Tokens]) -> Loss:
        model = self.model()
        total = torch.stack([self.seen.loss(model, row, self._inputs) for row in batch]).sum()
        return Loss(total, sum(sum(row.trained) for row in batch))

    @cached_property
    def mismatched(self) -> list[Tokens]:
        """The held-out rows, each with the pictures of the next row that has others."""
        names = list(dict.fromkeys(name for row in self.held_out for name in row.pictures))
        if len(names) < 2:
            names += [name for name in self.pictures if name not in names][:1]
        other, rows = dict(zip(names, [*names[1:], *names[:1]], strict=True)), []
        for row in self._scored if len(names) > 1 else ():
            wrong = [{"path": other.get(one["path"], one["path"])} for one in _stored(row)]
            rows.append(self._tokens(row | {"picture": wrong[0], "more_inputs": wrong[1:]} if wrong else row))
        return [row for row in rows if row.ids]

    def evaluate(self) -> dict[str, float]:
        figures = super().evaluate()
        return figures | {"val_loss_wrong_input": self._mean_loss(self.mismatched)} if self.mismatched else figures

    def _answer(self, turns: Turns, pictures: list[Image.Image], options: VisionOptions) -> tuple[str, bool]:
        bare = self.template.opening(turns)
        try:
            ids = self.sight.expanded(Tokens(bare, [False] * len(bare)), [one.size for one in pictures]).ids
        except ValueError as error:
            raise InputError(f"The message {error}. Take it out.") from error
        shown = on_device(self.sight.inputs(pictures, ids), model := self.model(), self.device)
        how = self._room(ids, options), self.progress, options.temperature
        [(text, stopped)] = answer(model, self.template, [ids], *how, verbatim=self._is_verbatim(turns), shown=shown)
        return text.removeprefix(self.template.lead), stopped

    def _asked_about(self, row: dict[str, Any]) -> list[Image.Image]:
        return [self._load(one["path"]) for one in _stored(row)[: _count(self._question(row)[0])]]

    def _answers(self, rows: list[dict[str, Any]], most: int) -> list[tuple[str, bool]]:
        options, each = VisionOptions().model_copy(update={"max_tokens": most}), self.progress.each
        asked = each("Answering held-out questions", rows)
        return [self._answer(self._question(row)[0], self._asked_about(row), options) for row in asked]

    def preview(self, folder: Path) -> dict[str, float]:
        for index, row in enumerate(self._previewed):
            if pictures := self._asked_about(row):
                write_input(self.context.run, index, side_by_side(pictures, self.picture_size))
        return super().preview(folder)

    def _asking(self, export: str) -> list[str]:
        system = [{"role": "system", "content": [{"type": "text", "text": self.system}]}] if self.system else []
        return [
            "",
            "# python example.py PICTURE QUESTION",
            "import sys",
            "from PIL import Image, ImageOps",
            *processor_code(self.sight.processor, export),
            'picture = ImageOps.exif_transpose(Image.open(sys.argv[1])) if sys.argv[1:] else Image.new("L", (64, 64))',
            f"picture.thumbnail(({self.picture_size}, {self.picture_size}), Image.Resampling.LANCZOS)",
            'question = sys.argv[2] if sys.argv[2:] else "What is this?"',
            'parts = [{"type": "image", "image": picture.convert("RGB")}, {"type": "text", "text": question}]',
            *([f"tools = {self.tools!r}"] if self.tools else []),
            f'turns = {system!r} + [{{"role": "user", "content": parts}}]',
            f"asked = processor.apply_chat_template(turns, tokenize=True, return_dict=True, {self._template_options})",
            *self._answering("processor"),
        ]

    def _given(self, options: VisionOptions) -> list[Image.Image]:
        path = Path(options.picture).expanduser()
        return [self.sight.reduced(*decode(path, at_least=self.picture_size))] if options.picture else []

    def _reply(self, turns: Turns, options: VisionOptions) -> str:
        if pictures := self._given(options):
            next(turn for turn in turns if turn["role"] == "user")["images"] = [options.picture]
        return self._answer(turns, pictures, options)[0]

    def apply(self, inputs: Sequence[str], options: Any, folder: Path) -> list[Path]:
        """The answers, and then the picture as the model saw it, without which they would mean little."""
        outputs = super().apply(inputs, options, folder)
        for picture in self._given(options):
            with staged(path := unused_path(folder, "picture", ".png"), durable=False) as stage:
                picture.save(stage)
            outputs.append(path)
        return outputs
