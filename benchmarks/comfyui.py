"""Checks full-size exports and their workflows against a ComfyUI checkout, on the meta device.

ComfyUI's own requirements must be importable. Nothing is sampled and no weights are needed.
"""

import argparse
import asyncio
import importlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.full_size import meta_family, meta_updates
from studio.models.diffusion.catalog import FAMILIES, Traits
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


def _comfy(name: str) -> Any:
    return importlib.import_module(f"comfy.{name}")


def key_problems(family: Family) -> tuple[str, list[str]]:
    """Has ComfyUI recognise the one-file checkpoint, build its own model for it, and map the LoRA onto that."""
    states = {name: family.parts.load(name).state_dict() for name in family.traits.in_single_file}
    whole = family.single_file(states | {family.traits.denoiser: family.denoiser.state_dict()})
    prefix = "model.diffusion_model." if family.traits.denoiser == "unet" else ""
    config = _comfy("model_detection").model_config_from_unet(whole, prefix)
    if config is None:
        return "not recognised", ["this version of ComfyUI does not have the model"]
    config.set_inference_dtype(torch.float16, None)
    model = config.get_model(whole, prefix, device=torch.device("meta"))
    theirs = model.state_dict()
    ours = config.process_unet_state_dict({k.removeprefix(prefix): v for k, v in whole.items() if k.startswith(prefix)})
    wanted = {name: value.shape for name, value in model.diffusion_model.state_dict().items()}
    problems = [
        f"checkpoint: {k}" for k in wanted.keys() | ours.keys() if k not in ours or wanted.get(k) != ours[k].shape
    ]

    tensors = kohya_tensors(family, meta_updates(family))
    patches = _comfy("lora").load_lora(tensors, _comfy("lora").model_lora_keys_unet(model, {}), log_missing=False)
    problems += [
        f"LoRA: {key} is not mapped" for key in tensors.keys() - {k for p in patches.values() for k in p.loaded_keys}
    ]
    for target, patch in patches.items():
        up, down = patch.weights[:2]
        # Where ComfyUI fuses q, k and v and the LoRA does not, the target is an axis, a start and a length of it.
        weight = theirs[target] if isinstance(target, str) else theirs[target[0]].narrow(*target[1])
        if (len(up), *down.shape[1:]) != weight.shape:
            problems.append(f"LoRA: {target} has another shape")
    return f"{type(config).__name__}, {len(ours)} tensors, {len(patches)} LoRA layers", problems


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
    _comfy("cli_args").args.cpu = True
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
            family = meta_family(name, input_method, v_prediction)
            if not _takes(family.traits, input_method):
                continue
            found, problems = key_problems(family)
            for usage in _usages(family):
                problems += workflow_problems(family.workflow(usage).nodes, classes)
            print(f"{name}{' v-prediction' if v_prediction else ''}, {title}: {found}", *problems[:10], sep="\n  ")
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
