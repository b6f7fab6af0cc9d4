"""What travels with an export: a model card, a Python example and a ComfyUI workflow."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studio.models.adapter_spec import TITLES
from studio.models.diffusion.bases import DENOISER_PREFIX, STARTER, STARTER_FOLDER
from studio.models.diffusion.comfy import EXAMPLE_INPUT, WORKFLOW, example_input
from studio.models.diffusion.exports.verified import peft_twin
from studio.models.diffusion.family import Family, Usage
from studio.models.diffusion.sources import PART_TITLES, config_beside
from studio.models.model_card import (
    DIFFUSERS,
    EXAMPLE,
    TRANSFORMERS,
    as_text,
    checks_and_settings,
    code_block,
    commands,
    figures_table,
)
from studio.models.model_files import is_hub_name, part_class
from studio.models.scaled import NOTES, SCALES

SHEET, SNIPPET = "before_after.png", EXAMPLE
_NOT_FINISHED = (
    "The example saves the picture at the size at which the model draws it. It does not finish a large picture "
    "at the input's own size, as Diptych's Use tab and its `apply` command do."
)


@dataclass(frozen=True)
class CardFacts:
    """Nothing in it may hold a local path."""

    title: str
    step: int
    trigger: str
    how_to_load: str
    settings: Mapping[str, Any]
    before: Mapping[str, float]
    after: Mapping[str, float]
    checks: list[str]


def _plain_state(family: Family) -> list[str]:
    """diffusers would take scaled fp8 for plain numbers, and knows each denoiser under one prefix only."""
    wanted = DENOISER_PREFIX if family.traits.denoiser == "unet" else ""
    return [
        "import safetensors.torch",
        "stored, state = safetensors.torch.load_file(BASE), {}",
        f"prefix = {DENOISER_PREFIX!r} if any(key.startswith({DENOISER_PREFIX!r}) for key in stored) else ''",
        "for key, value in stored.items():",
        '    layer, _, leaf = key.rpartition(".")',
        f"    if key.startswith(prefix) and leaf not in {SCALES + NOTES!r}:",
        f'        scales = [stored[name] for kind in {SCALES!r} if (name := f"{{layer}}.{{kind}}") in stored]',
        '        value = value.float() * scales[0].float() if scales and leaf == "weight" else value',
        f"        state[{wanted!r} + key.removeprefix(prefix)] = value.to(dtype)",
    ]


def _reads_whole_file(family: Family, usage: Usage) -> bool:
    return "vae" in family.traits.in_single_file and (usage.format == "checkpoint" or family.parts.base.plain)


def _replaced_parts(family: Family, usage: Usage) -> list[str]:
    """Those that the run took from a file, and that the example takes from elsewhere."""
    parts = family.parts
    if usage.format == "merged" or (usage.format == "checkpoint" and _reads_whole_file(family, usage)):
        return []
    from_files = [name for name in PART_TITLES if name in parts.files]
    return [name for name in from_files if parts.own_file_name(name) or not _reads_whole_file(family, usage)]


def _pretrained(family: Family, usage: Usage, source: str, options: str) -> list[str]:
    if not (blocks := family.snippet(usage).blocks):
        return [f"pipe = diffusers.{family.pipeline_name}.from_pretrained({source}, {options}torch_dtype=dtype)"]
    # Only the components that the blocks use, and that were not given, are loaded or downloaded.
    given = f"pipe.update_components({options.removesuffix(', ')})"
    # A copy's index may still name the original, and training took every part from the copy.
    loading = f"pipe.load_components(pretrained_model_name_or_path={source}, dtype=dtype)"
    return [*blocks, f"pipe = blocks.init_pipeline({source})", given, loading]


def _loading(family: Family, usage: Usage) -> list[str]:
    parts, part, pipeline = family.parts, family.traits.denoiser, family.pipeline_name
    options = "".join(f"{key}={value}, " for key, value in family.snippet(usage).options.items())
    if usage.format == "merged" or not (usage.format == "checkpoint" or parts.file):
        source = repr(usage.file) if usage.format == "merged" else "BASE"
        return _pretrained(family, usage, source, options)
    published = parts.config_name or family.traits.repository
    exported = usage.format == "checkpoint"
    file, config = (repr(usage.file), config_beside(Path(usage.file)).name) if exported else ("BASE", published)
    # diffusers takes every SDXL file for a 4-channel one, so the denoiser is loaded by itself.
    channels = f", in_channels={parts.base.in_channels}" if parts.base.in_channels and not exported else ""
    plain = exported or parts.base.plain
    where = f'{file if plain else "state"}, config={config!r}, subfolder="{part}"{channels}'
    lines = [] if plain else _plain_state(family)
    lines.append(f"{part} = diffusers.{part_class(parts.index, part)[1]}.from_single_file({where}, torch_dtype=dtype)")
    if not _reads_whole_file(family, usage):
        rest = repr(published) if parts.file else "BASE"
        return [*lines, *_pretrained(family, usage, rest, f"{part}={part}, {options}")]
    if not (exported or "vae" in parts.base.holds):
        lines.append(f'vae = diffusers.AutoencoderKL.from_pretrained({config!r}, subfolder="vae", torch_dtype=dtype)')
        options = f"vae=vae, {options}"
    return [
        *lines,
        f"pipe = diffusers.{pipeline}.from_single_file({file}, config={config!r}, {part}={part}, {options}"
        "torch_dtype=dtype)",
    ]


def _needs_base(family: Family, usage: Usage) -> bool:
    return any("BASE" in line for line in _loading(family, usage))


def _local_models(family: Family, usage: Usage) -> list[str]:
    """The user's own models that the example loads. They are too large to include, and their paths are private."""
    parts, names = family.parts, family.snippet(usage).local_models
    if _needs_base(family, usage):
        if parts.base.kind in ("folder", "file"):
            names.append(parts.base.name)
        if parts.config_name and not is_hub_name(parts.config_name):
            names.append(parts.config_name)
    return names


def _preamble(family: Family, usage: Usage) -> list[str]:
    lines = ["import os", "", "import diffusers", "import torch"]
    if usage.request.input:
        lines.append("from PIL import Image, ImageOps")
    lines += ["", "os.chdir(os.path.dirname(os.path.abspath(__file__)))"]
    if _needs_base(family, usage):
        lines.append(f"BASE = {family.parts.base.name!r}")
    if names := _local_models(family, usage):
        listed = ", ".join("BASE" if name == family.parts.base.name else repr(name) for name in names)
        lines += [
            f"for model in [{listed}]:",
            "    if not os.path.exists(model):",
            '        raise SystemExit(f"Put your model {model} beside example.py, or write its whole path there.")',
        ]
    lines.append('device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)')
    return lines


def _reading_input(size: tuple[int, int]) -> list[str]:
    return [
        "",
        f'INPUT = "{EXAMPLE_INPUT}"  # or a picture of your own',
        'picture = ImageOps.exif_transpose(Image.open(INPUT)).convert("RGBA")',
        'picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")',
        "# It is drawn and saved at about the size that was trained on, not finished at the input's own.",
        f"scale = ({size[0]} * {size[1]} / (picture.width * picture.height)) ** 0.5",
        "picture = picture.resize([16 * max(1, round(side * scale / 16)) for side in picture.size], Image.LANCZOS)",
    ]


def _reading_several(family: Family, usage: Usage) -> list[str]:
    """It leaves `pictures`, and the `size` to draw at."""
    request, (width, height) = usage.request, usage.request.size
    names = [example_input(position) for position in range(len(request.inputs))]
    aligned = [position for position in range(len(names)) if not usage.is_reference(position)]
    lines = [
        "",
        f"INPUTS = {names!r}  # or pictures of your own",
        'pictures = [ImageOps.exif_transpose(Image.open(name)).convert("RGBA") for name in INPUTS]',
        'pictures = [Image.alpha_composite(Image.new("RGBA", p.size, "white"), p).convert("RGB") for p in pictures]',
        "",
        "",
        "def own_size(picture, pixels):",
        "    scale = (pixels / (picture.width * picture.height)) ** 0.5",
        "    return tuple(16 * max(1, round(side * scale / 16)) for side in picture.size)",
        "",
        "",
        "# It is drawn and saved at about the size that was trained on, not finished at the input's own.",
        f"size = own_size(pictures[{aligned[0]}], {width} * {height})" if aligned else f"size = {width}, {height}",
    ]
    for position, input in enumerate(request.inputs):
        one = f"pictures[{position}]"
        if position in aligned:
            lines.append(f"{one} = ImageOps.fit({one}, size, Image.LANCZOS)")
        else:
            as_tokens = family.traits.reads_input_by == "reference"
            wanted = f"own_size({one}, {input.width} * {input.height})" if as_tokens else "size"
            lines.append(f"{one} = {one}.resize({wanted}, Image.LANCZOS)  # a reference, which is not cropped")
    return lines


def _adapting(family: Family, usage: Usage) -> list[str]:
    has_twin = usage.format == "lora" and usage.adapter != "lora"
    if usage.format == "peft" or has_twin:
        folder = peft_twin(usage.file) if has_twin else usage.file
        encoders = family.traits.trainable_encoders if family.trains_text else ()
        folders = {family.traits.denoiser: folder} | {part: f"{folder}/{part}" for part in encoders}
        loading = (f"peft.PeftModel.from_pretrained(pipe.{part}, {own!r})" for part, own in folders.items())
        return ["import peft", *(f"{line}  # adapts it in place" for line in loading)]
    if usage.format in ("lora", "diffusers"):
        return [f'pipe.load_lora_weights(".", weight_name={usage.file!r})']
    return []


def python_example(family: Family, usage: Usage) -> str:
    own, request = family.snippet(usage), usage.request
    prompt = f"**encode({request.prompt!r})" if own.encoding else f"prompt={request.prompt!r}"
    call: dict[str, object] = {"width": request.size[0], "height": request.size[1]}
    call |= {"num_inference_steps": usage.sampling.steps, **family.guidance_arguments(usage.sampling.guidance)}
    call |= {**own.call, "generator": f"torch.Generator().manual_seed({request.seed})"}
    lines = _preamble(family, usage)
    if request.more_inputs or usage.is_reference(0):
        call |= {"image": "pictures" if request.more_inputs else "pictures[0]", "width": "size[0]", "height": "size[1]"}
        lines += _reading_several(family, usage)
    elif request.input:
        call |= {"image": "picture", "width": "picture.width", "height": "picture.height"}
        lines += _reading_input(request.size)
    lines += [*own.before_loading, "", *_loading(family, usage), *own.after_loading, *_adapting(family, usage)]
    lines += [*own.encoding, "", "result = pipe.to(device)(", f"    {prompt},"]
    lines += [*(f"    {key}={value}," for key, value in call.items()), ").images[0]"]
    return "\n".join([*lines, 'result.save("output.png")', 'print("Saved", os.path.abspath("output.png"))', ""])


def _packages(family: Family, usage: Usage) -> list[str]:
    # diffusers applies any adapter through peft, which brings accelerate. Without accelerate it takes more memory
    # to load a model, and FLUX.3's transformer does not load.
    loader = "peft" if _adapting(family, usage) else "accelerate"
    pillow = ["pillow"] if usage.request.input else []
    return ["torch", DIFFUSERS, TRANSFORMERS, loader, *pillow, *family.snippet(usage).packages]


def _running(family: Family, usage: Usage) -> list[str]:
    lines = [*commands(_packages(family, usage)), "The result is `output.png`.", ""]
    if names := _local_models(family, usage):
        lines += [f"First put your own {' and '.join(map(as_text, names))} in this folder, which lacks it.", ""]
    elif _needs_base(family, usage) and family.parts.base.kind == "starter":
        lines += [f"The base is included, in the folder `{STARTER}`.", ""]
    elif _needs_base(family, usage):
        lines += ["The first run downloads the base from the Hugging Face Hub.", ""]
    for name in _replaced_parts(family, usage):
        file = as_text(family.parts.files[name].name)
        lines += [f"The run took its {PART_TITLES[name]} from {file}. The example uses the usual one instead.", ""]
    if usage.format == "lora" and usage.adapter != "lora":
        twin, kind = as_text(peft_twin(usage.file)), TITLES[usage.adapter]
        lines += [
            f"diffusers does not read every {kind} from such a file, so the example loads its copy in {twin}.",
            "",
        ]
    if usage.sampling.steps == 1:
        lines += ["It draws in one step. In any other tool, too, set the steps to 1 and the guidance to 1.", ""]
    if usage.request.input:
        lines += [_NOT_FINISHED, ""]
    for note in family.snippet(usage).notes:
        lines += [note, ""]
    return lines


def _markdown(family: Family, usage: Usage, facts: CardFacts, example: str, files: list[str]) -> str:
    base, front = family.parts.base, ["library_name: diffusers", "tags: [lora, diptych]"]
    if base.kind == "hub":
        front.insert(0, f"base_model: {json.dumps(base.name)}")
    lines = ["---", *front, "---", "", f"# {as_text(facts.title)}", ""]
    title = f"a miniature of {family.traits.title}" if base.kind == "starter" else family.traits.title
    kind = TITLES[usage.adapter]
    lines.append(f"A {kind} for {title}, trained with Diptych on {as_text(base.name)} for {facts.step:,} steps.")
    if family.trains_text:
        lines.append("It adapts the text encoding too, so a loader must apply it to CLIP as well as to the model.")
    if base.kind == "starter":
        lines.append(f"That is Diptych's miniature practice model; the {kind} works on no other base.")
    elif limit := family.traits.licence_limit:
        lines.append(f"The licence of {family.traits.repository} applies to it. {limit}")
    lines += ["", f"Trigger word: {as_text(facts.trigger) or 'none'}", ""]
    if usage.request.more_inputs:
        lines += ["It reads these inputs, in this order:", ""]
        for position in range(len(usage.request.inputs)):
            kind = "A reference of any shape" if usage.is_reference(position) else "One that lines up with the result"
            lines.append(f"{position + 1}. {kind}, such as `{example_input(position)}`.")
        lines.append("")
    if SHEET in files:
        lines += [f"![Examples before and after training]({SHEET})", ""]
    lines += [*figures_table(facts.before, facts.after), "## Use", "", facts.how_to_load, ""]
    formats = " or ".join(f"`{name}`" for name in ("lora", "checkpoint") if name in family.traits.exports)
    comfy = f"For ComfyUI, take the {formats} export, drop `{WORKFLOW}` on the canvas "
    comfy += "and pick the files in its loaders."
    if missing := family.why_no_workflow():
        comfy = missing
    elif base.kind == "starter":
        comfy += " ComfyUI knows only full-size models, so it cannot run this one."
    lines += [comfy, "", *_running(family, usage), f"This is `{SNIPPET}`:", "", *code_block(example, "python")]
    return "\n".join(lines + checks_and_settings(facts.checks, facts.settings))


def write_companions(family: Family, usage: Usage, facts: CardFacts, folder: Path) -> None:
    example = python_example(family, usage)
    (folder / SNIPPET).write_text(example, "utf-8")
    for position, input in enumerate(usage.request.inputs):
        input.save(folder / example_input(position))
    if family.parts.base.kind == "starter" and _needs_base(family, usage):  # it is small, and on no hub
        shutil.copytree(STARTER_FOLDER, folder / STARTER, copy_function=shutil.copyfile)
    # ComfyUI reads only these two formats, so the others' workflow names the one that does the same.
    comfy = "checkpoint" if usage.format in ("merged", "checkpoint") else "lora"
    named = replace(usage, format=comfy, file=usage.file if usage.format == comfy else f"{facts.title}.safetensors")
    if not family.why_no_workflow():
        (folder / WORKFLOW).write_text(json.dumps(family.workflow(named).nodes, indent=1), "utf-8")
    files = [path.name for path in folder.iterdir()]
    (folder / "README.md").write_text(_markdown(family, usage, facts, example, files), "utf-8")
