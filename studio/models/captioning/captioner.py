"""Loads any of transformers' image-text-to-text models, and has it look at pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from studio.errors import InputError, StudioError
from studio.models import pretrained
from studio.models.captioning.wording import Request
from studio.models.libraries import IMPORTING, transformers
from studio.models.processors import limit_tiles, open_processor
from studio.progress import Progress

LONGEST_SIDE = 768
"""Some models read a picture at whatever size it has, and a camera's would fill the card."""
# Models that cannot be talked to, but know a task by its name. The others of their sort need only the picture.
_TASKS = {"florence2": "<DETAILED_CAPTION>", "paligemma": "<image>caption en"}


def _fetched(name: str, progress: Progress) -> Path:
    """The weights are downloaded only once the configuration has shown that they are of use."""
    progress.update(f"Looking for {name}")
    if not (found := pretrained.look_up(name, "model")).folder:
        raise StudioError(found.trouble)
    if (kind := found.config.get("model_type")) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise InputError(
            f"{name} cannot write captions: transformers has no image-text-to-text model of its type ({kind}), "
            "and code that comes with a model is not run."
        )
    return pretrained.with_weights(name, progress, "model")


class Captioner:
    def __init__(self, name: str, request: Request, device: str, dtype: torch.dtype, progress: Progress) -> None:
        folder = _fetched(name, progress)
        progress.update(f"Loading {name}")
        with IMPORTING:
            self.processor = open_processor(name, folder)
            limit_tiles(self.processor, 0)
            self.template = self.processor.chat_template or self.processor.tokenizer.chat_template
            if not self.template and (request.style != "sentence" or request.compares):
                raise InputError(f"{name} takes no instructions, so it can only describe one picture in a sentence.")
            added = self.processor.tokenizer.get_added_vocab()
            if held := next((token for token in added if token.startswith("<") and token in request.question), None):
                raise InputError(f"The question holds {held}, which has a meaning of its own for {name}. Take it out.")
            model = pretrained.load_whole(transformers.AutoModelForImageTextToText, folder, dtype=dtype)
        self.model = model.to(device).eval()

    def _inputs(self, pictures: Sequence[Image.Image], request: Request) -> Any:
        if not self.template:
            return self.processor(images=pictures, text=_TASKS.get(self.model.config.model_type), return_tensors="pt")
        shown = [{"type": "image", "image": picture} for picture in pictures]
        messages = [{"role": "user", "content": [*shown, {"type": "text", "text": request.prompt}]}]
        if request.opening:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": request.opening}]})
        return self.processor.apply_chat_template(
            messages,
            None if self.processor.chat_template else self.template,
            add_generation_prompt=not request.opening,
            continue_final_message=bool(request.opening),
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"enable_thinking": False} if "enable_thinking" in str(self.template) else {}),
        )

    @torch.no_grad()
    def caption(self, pictures: Sequence[Image.Image], request: Request, progress: Progress) -> str:
        """The same pictures always get the same words."""
        inputs = self._inputs(pictures, request).to(self.model.device, self.model.dtype)
        echoes = "input_ids" in inputs and not self.model.config.is_encoder_decoder
        start, steps, enough = inputs["input_ids"].shape[1] if echoes else 0, 0, False

        def text_of(tokens: torch.Tensor) -> str:
            return str(self.processor.tokenizer.decode(tokens[0, start:].tolist(), skip_special_tokens=True))

        def watch(so_far: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            nonlocal steps, enough
            progress.check()
            steps, enough = steps + 1, request.has_enough(text_of(so_far))
            return so_far.new_full((len(so_far),), enough, dtype=torch.bool)

        written = self.model.generate(
            **inputs, max_new_tokens=request.most_tokens, do_sample=False, num_beams=1, stopping_criteria=[watch]
        )
        return request.caption(text_of(written), ended=not enough and steps < request.most_tokens)
