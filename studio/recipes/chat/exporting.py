"""Writes a chat run's export in the format asked for, with its card."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from studio.engine.contract import Context
from studio.engine.devices import DTYPES
from studio.models import picture_processor
from studio.models.adapter_spec import TITLES
from studio.models.language import exports
from studio.models.language.adapted import Adapted
from studio.models.language.gguf_export.export import Probe, write_gguf
from studio.models.language.gguf_export.support import LABELS
from studio.models.language.loading_code import PROCESSOR_CODE, loading_code, stock_class
from studio.models.language.template import Template
from studio.models.model_card import TRANSFORMERS
from studio.recipes.chat.gguf_card import how_to_use
from studio.recipes.chat.settings import ChatSettings
from studio.recipes.common import carry, where_to_get, write_card, write_readme
from studio.settings import public_name


@dataclass(frozen=True)
class Export:
    context: Context[ChatSettings]
    adapted: Adapted
    template: Template
    system: str
    """The system prompt that it was trained under."""
    probe: list[int]
    """The tokens on which the stored model's prediction is compared with the trained one's."""
    asking: Callable[[str], list[str]]
    """For an export's folder, the lines of its example that put a question to `model`."""
    shows_picture: bool
    """Whether that question is about a picture, which the command line names."""

    def _logits(self, model: Any) -> torch.Tensor:
        with self.context.device.autocast():
            ids = torch.tensor([self.probe], device=self.context.device.kind)
            found: torch.Tensor = model(input_ids=ids).logits.float()
        return found

    @property
    def _what(self) -> str:
        return f"A chat {TITLES[self.context.settings.adapter]} for {public_name(self.context.settings.base)}."

    def write(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        if format == "gguf":
            return self._write_gguf(precision, step, folder)
        return self._write_for_transformers(format, precision, step, folder)

    def _write_gguf(self, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        run, probe = self.context.run.name, Probe(self.probe, self._logits)
        path = folder / f"{run}-step{step}-{LABELS[precision]}.gguf"
        checks = write_gguf(self.adapted, self.template, self.system, precision, path, probe, self.context.progress)
        use = how_to_use(run, path.name, self.system, self.adapted)
        write_readme(self.context, step, folder, self._what, use, checks)
        return path.name, checks

    def _write_for_transformers(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        logits = self._logits
        name, base = f"{self.context.run.name}-{format}", public_name(self.context.settings.base)
        lines = loading_code(self.adapted.config, name, base if format == "peft" else None)
        if format == "peft":
            checks = exports.write_peft(self.adapted, self.template, base, DTYPES[precision], folder / name, logits)
        else:
            checks = exports.write_merged(
                self.adapted, self.template, DTYPES[precision], folder / name, logits, self.system
            )
        packages, arguments, notes = ["torch", TRANSFORMERS], "", []
        if format == "peft":
            packages.append("peft")
            notes.append(where_to_get("base", self.context.settings.base))
        if self.shows_picture:
            packages.append("pillow")
            if picture_processor.video_is_optional(kind := stock_class(self.template.processor)):
                carry(picture_processor, folder / f"{PROCESSOR_CODE}.py")
            elif "video_processor" in kind.get_attributes():
                packages.append("torchvision")
            arguments = 'picture.jpg "What is this?"'
            notes.append("Put a picture of yours in this folder as `picture.jpg`. The example prints the answer.")
        else:
            notes.append("The example prints the answer to the conversation in `turns`.")
        what, example = self._what, [*lines, *self.asking(name)]
        write_card(
            self.context, step, folder, what, example, checks, packages=packages, arguments=arguments, notes=notes
        )
        return name, checks
