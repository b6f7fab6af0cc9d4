"""Checks full-size exports and their workflows against a ComfyUI checkout, on the meta device.

ComfyUI's own requirements must be importable. Nothing is sampled and no weights are needed: to compare each
kind of adapter's arithmetic, a few layers get random ones.
"""

import argparse
import asyncio
import importlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from transformers import CLIPTokenizer

from benchmarks.comfyui_weights import TOLERANCE, Loaded, comfy, weight_errors
from benchmarks.full_size import meta_family, meta_updates
from studio.models.adapter_spec import TITLES, AdapterSpec
from studio.models.diffusion.catalog import FAMILIES, Traits
from studio.models.diffusion.clip_text import ClipText
from studio.models.diffusion.exports.adapters import kohya_tensors
from studio.models.diffusion.family import Family, InputMethod, Request, Sampling, Usage

INPUT_METHODS = {
    "concat or reference": InputMethod(reads_input=True),
    "ControlNet, canny": InputMethod(True, "owner/controlnet", "canny"),
    "ControlNet, invert": InputMethod(True, "owner/controlnet", "invert"),
    "images": InputMethod(),
}
_EXTRAS = (
    "custom_sampler",
    "ip2p",
    "canny",
    "flux",
    "edit_model",
    "model_advanced",
    "qwen",
    "cfg",
    "sd3",
    "latent",  # before the next, which cannot be the first to import it
    "post_processing",
)
# LoKr's second matrix is of low rank in one and whole in the other, where the loaders treat alpha differently.
ADAPTERS = {
    "LoRA": AdapterSpec(8, 3),
    "DoRA": AdapterSpec(8, 3, kind="dora"),
    "LoKr": AdapterSpec(8, 3, kind="lokr", factor=8),
    "whole LoKr": AdapterSpec(256, 96, kind="lokr"),
}
_LONG_PROMPT = "a tall brick house with 12 green shutters, a weather-beaten door and wisteria, " * 9


def key_problems(family: Family) -> tuple[str, list[str]]:
    """Has ComfyUI recognise the one-file checkpoint, build its own model for it, and map each adapter onto that."""
    try:
        loaded = Loaded(family)
    except LookupError as error:
        return "not recognised", [str(error)]
    ours, wanted = loaded.denoiser, {name: one.shape for name, one in loaded.model.diffusion_model.state_dict().items()}
    problems = [
        f"checkpoint: {k}" for k in wanted.keys() | ours.keys() if k not in ours or wanted.get(k) != ours[k].shape
    ]
    counts = []
    for kind in ("lora", "dora", "lokr"):
        patches = loaded.patches(tensors := kohya_tensors(family, meta_updates(family, adapter=kind)))
        mapped = {key for _, patch, _ in patches for key in patch.loaded_keys}
        problems += [f"{kind}: {key} is not mapped" for key in tensors.keys() - mapped]
        counts.append(f"{len(patches)} {TITLES[kind]}")
        for key, patch, part in patches if kind != "lokr" else ():
            up, down = patch.weights[:2]
            if (len(up), *down.shape[1:]) != (loaded.weights[key].narrow(*part) if part else loaded.weights[key]).shape:
                problems.append(f"{kind}: {key} has another shape")
    return f"{type(loaded.config).__name__}, {len(ours)} tensors; {', '.join(counts)} layers", problems


def chunk_problems(checkout: Path) -> list[str]:
    """With CLIP's published vocabulary, which ComfyUI ships, and SDXL's two ways to pad."""
    folder, theirs = checkout / "comfy" / "sd1_tokenizer", comfy("sdxl_clip").SDXLTokenizer()
    tokenizers = [CLIPTokenizer.from_pretrained(folder, model_max_length=77, **pad) for pad in ({}, {"pad_token": "!"})]
    problems = []
    for prompt in ("", "a house", "a " * 75, "a " * 76, _LONG_PROMPT):
        found = theirs.tokenize_with_weights(prompt)
        wanted = [[id for chunk in found[name] for id, _ in chunk] for name in "lg"]
        if ClipText(tokenizers, True, True).tokens(prompt)["tokens"].T.tolist() != wanted:
            problems.append(f"a prompt of {len(wanted[0]) // 77} chunks has other tokens")
    return problems


def _family(name: str, input_method: InputMethod, v_prediction: bool = False) -> Family:
    family = meta_family(name, input_method, v_prediction)
    family.trains_text = bool(family.traits.trainable_encoders) and not input_method.controlnet
    return family


def _weights_differ(name: str) -> bool:
    failed = False
    for title, spec in ADAPTERS.items():
        family = _family(name, InputMethod(reads_input=True))
        errors = weight_errors(family, spec)
        worst = max(errors, key=errors.__getitem__)
        print(f"{name}, {title}: {len(errors) // 2} weights, off by at most {errors[worst]:.1e} of their change")
        if not errors[worst] < TOLERANCE:
            print(f"  {worst} differs")
            failed = True
    return failed


def _input_problem(value: Any, spec: Any, graph: dict[str, Any], classes: dict[str, Any]) -> str:
    kind, options = spec[0], spec[1] if len(spec) > 1 else {}
    if isinstance(value, tuple):
        given = classes[graph[value[0]]["class_type"]].RETURN_TYPES[value[1]]
        return "" if given == kind else f"takes {kind}, not {given}"
    if kind == "COMBO" or isinstance(kind, list):
        choices = options["options"] if kind == "COMBO" else kind
        return "" if value in choices or value.endswith((".safetensors", ".png")) else f"has no choice {value}"
    if not isinstance(value, {"INT": int, "FLOAT": int | float, "STRING": str, "BOOLEAN": bool}[kind]):
        return f"takes {kind}"
    return "" if options.get("min", value) <= value <= options.get("max", value) else f"is out of range at {value}"


def workflow_problems(graph: dict[str, Any], classes: dict[str, Any]) -> list[str]:
    if unknown := [node["class_type"] for node in graph.values() if node["class_type"] not in classes]:
        return [f"there is no node {kind}" for kind in unknown]
    problems = []
    for node in graph.values():
        kind, given = node["class_type"], node["inputs"]
        declared = classes[kind].INPUT_TYPES()
        specs = declared.get("required", {}) | declared.get("optional", {})
        problems += [f"{kind} needs {name}" for name in declared.get("required", {}).keys() - given.keys()]
        for name, value in given.items():
            if problem := _input_problem(value, specs[name], graph, classes) if name in specs else "is unknown":
                problems.append(f"{kind}.{name} {problem}")
    return problems


def _node_classes(checkout: Path) -> dict[str, Any]:
    sys.path.insert(0, str(checkout))
    comfy("cli_args").args.cpu = True
    (checkout / "input").mkdir(exist_ok=True)  # LoadImage lists it
    nodes = importlib.import_module("nodes")
    for name in _EXTRAS:
        asyncio.run(
            nodes.load_custom_node(str(checkout / "comfy_extras" / f"nodes_{name}.py"), module_parent="comfy_extras")
        )
    return dict(nodes.NODE_CLASS_MAPPINGS)


def _takes(traits: Traits, input_method: InputMethod) -> bool:
    if input_method.controlnet:
        return traits.takes_controlnet
    return bool(traits.reads_input_by) if input_method.reads_input else not traits.needs_input


def _usages(family: Family) -> Iterator[Usage]:
    """With one input and, where they are read as tokens, with as many as the family takes."""
    size, traits = (1184, 880), family.traits
    requests = [Request("a house", size, 42, Image.new("RGB", size) if family.input_method.reads_input else None)]
    if requests[0].input and traits.reads_input_by == "reference":
        requests.append(replace(requests[0], more_inputs=(Image.new("RGB", (768, 1360)),) * (traits.most_inputs - 1)))
    for request in requests:
        for format in ("lora", "checkpoint"):
            yield Usage(format, "export.safetensors", request, Sampling(20, 4.0, 1.5), references=(False, True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("families", nargs="*", help="by default, all whose exports have a workflow")
    given = parser.parse_args()
    classes, failed = _node_classes(given.checkout.absolute()), False
    names = given.families or [traits.name for traits in FAMILIES if not traits.no_workflow]
    print("ComfyUI", importlib.import_module("comfyui_version").__version__)
    for name, v_prediction in [(name, False) for name in names] + [(name, True) for name in names if name == "sdxl"]:
        for title, input_method in INPUT_METHODS.items():
            family = _family(name, input_method, v_prediction)
            if not _takes(family.traits, input_method):
                continue
            found, problems = key_problems(family)
            for usage in _usages(family):
                problems += workflow_problems(family.workflow(usage).nodes, classes)
            print(f"{name}{' v-prediction' if v_prediction else ''}, {title}: {found}", *problems[:10], sep="\n  ")
            failed |= bool(problems)
    print("Long prompts:", "; ".join(problems := chunk_problems(given.checkout)) or "the same chunks")
    return int(any([failed, problems, *map(_weights_differ, names)]))


if __name__ == "__main__":
    sys.exit(main())
