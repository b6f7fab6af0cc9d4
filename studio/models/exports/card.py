"""What travels with an export: a model card, a Python example and a ComfyUI workflow."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studio.models.exports.comfy import EXAMPLE_INPUT
from studio.models.family import Family, Usage
from studio.models.parts import config_beside

SHEET, SNIPPET, WORKFLOW = "before_after.png", "example.py", "comfyui_workflow.json"


@dataclass(frozen=True)
class Story:
    """Nothing in it may hold a local path."""

    title: str
    step: int
    trigger: str
    how_to_load: str
    settings: Mapping[str, Any]
    before: Mapping[str, float]
    after: Mapping[str, float]
    checks: list[str]


def _loading(family: Family, usage: Usage, options: str) -> list[str]:
    parts, part, pipeline = family.parts, family.traits.denoiser, family.pipeline_name
    if usage.format == "merged" or not (usage.format == "checkpoint" or parts.file):
        source = repr(usage.file) if usage.format == "merged" else "BASE"
        return [f"pipe = diffusers.{pipeline}.from_pretrained({source}, {options})"]
    published = parts.config_name or family.traits.repository
    exported = usage.format == "checkpoint"
    file, config = (repr(usage.file), config_beside(Path(usage.file)).name) if exported else ("BASE", published)
    # diffusers takes every SDXL file for a 4-channel one, so the denoiser is loaded by itself.
    channels = f", in_channels={parts.base.in_channels}" if parts.base.in_channels and not exported else ""
    where = f'{file}, config={config!r}, subfolder="{part}"{channels}'
    denoiser = f"{part} = diffusers.{parts.index[part][1]}.from_single_file({where}, torch_dtype=dtype)"
    if "vae" in family.traits.in_single_file:
        return [
            denoiser,
            f"pipe = diffusers.{pipeline}.from_single_file({file}, config={config!r}, {part}={part}, {options})",
        ]
    rest = repr(published) if parts.file else "BASE"
    return [denoiser, f"pipe = diffusers.{pipeline}.from_pretrained({rest}, {part}={part}, {options})"]


def python_example(family: Family, usage: Usage) -> str:
    own, request, part = family.snippet(usage), usage.request, family.traits.denoiser
    options = ", ".join(f"{key}={value}" for key, value in {**own.options, "torch_dtype": "dtype"}.items())
    loading = _loading(family, usage, options)
    call = {"prompt": repr(request.prompt), "width": request.size[0], "height": request.size[1]}
    call |= {"num_inference_steps": usage.sampling.steps, "guidance_scale": usage.sampling.guidance}
    call |= {**own.call, "generator": f"torch.Generator().manual_seed({request.seed})"}
    lines = ["import diffusers", "import torch", *["from PIL import Image, ImageOps"] * bool(request.input), ""]
    if any("BASE" in line for line in loading):
        where = "" if family.parts.base.kind == "hub" else "  # change this to where it is on your computer"
        lines.append(f"BASE = {family.parts.base.name!r}{where}")
    lines += ['device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)']
    if request.input:
        call["image"] = "picture"
        lines.append(f'picture = ImageOps.fit(Image.open("{EXAMPLE_INPUT}").convert("RGB"), {request.size})')
    lines += [*own.before_loading, "", *loading, *own.after_loading]
    if usage.format == "peft":
        lines += ["import peft", f"peft.PeftModel.from_pretrained(pipe.{part}, {usage.file!r})  # adapts it in place"]
    elif usage.format in ("lora", "diffusers"):
        lines.append(f'pipe.load_lora_weights(".", weight_name={usage.file!r})')
    lines += ["", "result = pipe.to(device)(", *(f"    {key}={value}," for key, value in call.items()), ").images[0]"]
    return "\n".join([*lines, 'result.save("output.png")', ""])


def _text(value: Any) -> str:
    """A user's words, kept from being read as Markdown or HTML."""
    shown = ", ".join(value) if isinstance(value, list | tuple) else str(value)
    return re.sub(r"([\\`*\[\]<>|#&!])", r"\\\1", " ".join(shown.split()))


def _markdown(family: Family, story: Story, example: str, files: list[str]) -> str:
    base, fence = family.parts.base, "`" * max([3, *(len(run) + 1 for run in re.findall("`+", example))])
    front = [f"base_model: {json.dumps(base.name)}"] * (base.kind == "hub") + [
        "library_name: diffusers",
        "tags: [lora, diptych]",
    ]
    lines = ["---", *front, "---", "", f"# {_text(story.title)}", ""]
    lines.append(
        f"A LoRA for {family.traits.title}, trained with Diptych on {_text(base.name)} for {story.step:,} steps."
    )
    if base.kind == "starter":
        lines.append("That is Diptych's miniature practice model; the LoRA works on no other base.")
    lines += ["", f"Trigger word: {_text(story.trigger) or 'none'}", ""]
    if SHEET in files:
        lines += [f"![Examples before and after training]({SHEET})", ""]
    if story.after:
        lines += ["| On held-out examples | Before | After |", "|---|---|---|"]
        lines += [
            f"| {name} | {story.before.get(name, float('nan')):.4g} | {value:.4g} |"
            for name, value in story.after.items()
        ]
    lines += ["", "## Use", "", story.how_to_load, ""]
    comfy = (
        f"For ComfyUI, take the `lora` or `checkpoint` export, drop `{WORKFLOW}` on the canvas "
        "and pick the files in its loaders."
    )
    lines += [comfy + " ComfyUI knows only full-size models, so it cannot run this one." * (base.kind == "starter"), ""]
    lines += [f"In Python, from this folder (`{SNIPPET}`):", "", f"{fence}python", example + fence, ""]
    lines += ["## Checks passed", "", *(f"- {check}." for check in story.checks), ""]
    lines += ["## Settings", "", "| Setting | Value |", "|---|---|"]
    return "\n".join([*lines, *(f"| {key} | {_text(value)} |" for key, value in story.settings.items()), ""])


def write_companions(family: Family, usage: Usage, story: Story, folder: Path) -> None:
    example = python_example(family, usage)
    (folder / SNIPPET).write_text(example, "utf-8")
    if usage.request.input:
        usage.request.input.save(folder / EXAMPLE_INPUT)
    # ComfyUI reads only these two formats, so the others' workflow names the one that does the same.
    comfy = "checkpoint" if usage.format in ("merged", "checkpoint") else "lora"
    named = replace(usage, format=comfy, file=usage.file if usage.format == comfy else f"{story.title}.safetensors")
    (folder / WORKFLOW).write_text(json.dumps(family.workflow(named).nodes, indent=1), "utf-8")
    files = [path.name for path in folder.iterdir()]
    (folder / "README.md").write_text(_markdown(family, story, example, files), "utf-8")
