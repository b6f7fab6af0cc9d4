"""Keeps working the import paths and names of earlier releases. The studio's own code uses none of them.

To move or rename something that was released, add a line to one of the three tables.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Each old module or package of `studio`, and today's.
MODULES = {
    "data.pictures.listed": "data.pictures.manifest",
    "data.pictures.snapshot": "data.snapshot",
    "engine.team": "engine.distributed",
    "models.bases": "models.diffusion.bases",
    "models.catalog": "models.diffusion.catalog",
    "models.concat": "models.diffusion.concat",
    "models.controlnet": "models.diffusion.controlnet",
    "models.detection.own": "models.detection.custom",
    "models.detection.queried": "models.detection.transformers_detector",
    "models.exports": "models.diffusion.exports",
    "models.exports.checks": "models.export_checks",
    "models.exports.comfy": "models.diffusion.comfy",
    "models.families": "models.diffusion.families",
    "models.family": "models.diffusion.family",
    "models.ldm": "models.diffusion.ldm",
    "models.lean": "models.fast_lora",
    "models.lora": "models.diffusion.lora",
    "models.packed": "models.quantisation",
    "models.parts": "models.diffusion.parts",
    "models.published": "models.pretrained",
    "recipes.diffusion.images_task": "recipes.images.task",
    "recipes.diffusion.pairs_task": "recipes.pairs.task",
    "recipes.listed": "recipes.common",
    "service.member": "service.distributed_process",
    "ui.views.listed": "ui.views.examples",
    "ui.views.trial": "ui.views.released_use",
}

# For each of today's modules, its old names. `module:name` is in another module, and `Class.name` is a member.
NAMES = {
    "data.listing": {"Listing.apply_marks": "replay"},
    "data.pictures.edits": {"Columns": "data.edits:Columns", "Mark": "data.edits:Mark"},
    "data.objects.inspect": {"Photo.things": "instances", "Flaws": "data.objects.checks:Flaws"},
    "data.objects.model": {
        "Thing": "Instance",
        "Labels.things": "instances",
        "folder_split": "data.objects.lookup:folder_split",
    },
    "data.objects.yolo": {"is_names": "data.objects.class_lists:is_names"},
    "engine.contract": {"Recipe.routes": "input_methods"},
    "engine.distributed": {
        "ALONE": "SINGLE_PROCESS",
        "Launched": "LaunchedGroup",
        "Team": "ProcessGroup",
        "joined": "join_group",
    },
    "engine.launch": {"MEMBER": "PROCESS_MODULE"},
    "engine.loop": {"Loop.team": "group"},
    "engine.memory": {"PACKED_BYTES": "QUANTISED_BYTES"},
    "models.detection.custom": {"OwnDetector": "CustomDetector"},
    "models.detection.dense": {
        name: f"models.detection.standalone.network:{name}" for name in ("OVERLAP", "Backbone", "Head")
    },
    "models.detection.transformers_detector": {
        "QueriedDetector": "TransformersDetector",
        "TransformersDetector.published": "from_pretrained",
    },
    "models.diffusion.bases": {
        name: f"models.model_files:{name}"
        for name in ("choose_weights", "has_weights", "is_hub_name", "part_names", "weight_files")
    },
    "models.diffusion.exports.card": {"Story": "CardFacts"},
    "models.diffusion.family": {
        "Route": "InputMethod",
        "Family.route": "input_method",
        "Family.route_parts": "input_parts",
    },
    "models.fast_lora": {"LeanConv2d": "FastConv2d", "LeanLinear": "FastLinear", "make_lean": "use_fast_layers"},
    "models.language.facts": {"check_own_code": "check_remote_code", "needs_own_code": "needs_remote_code"},
    "models.pretrained": {"Published": "ModelInfo", "public_name": "settings:public_name"},
    "models.quantisation": {"PackedLinear": "QuantisedLinear", "pack": "quantise"},
    "recipes.common": {"ListedRecipe": "ListingRecipe"},
    "recipes.detect.scoring": {"things_of": "instances_of"},
    "recipes.detect.settings": {"OWN": "CUSTOM", "OWN_DETECTORS": "CUSTOM_DETECTORS"},
    "recipes.detect.task": {"Photo.things": "instances"},
    "recipes.images": {
        "Images": "recipes.images.recipe:Images",
        "ImagesSettings": "recipes.images.settings:ImagesSettings",
    },
    "recipes.pairs": {"Pairs": "recipes.pairs.recipe:Pairs", "PairsSettings": "recipes.pairs.settings:PairsSettings"},
    "ui.views.released_use": {"chosen": "ui.views.use:chosen"},
    "ui.views.train": {"field_text": "ui.forms.fields:as_text"},
    "ui.views.use": {
        name: f"ui.views.released_use:{name}" for name in ("TRIED", "again", "change", "export", "receive")
    },
}

# For each of today's modules, the functions that had other keywords.
_GROUP, _INSTANCES, _METHOD = {"team": "group"}, {"things": "instances"}, {"route": "input_method"}
KEYWORDS = {
    "data.objects.draw": {"drawn": _INSTANCES},
    "data.objects.inspect": {"Photo.__init__": _INSTANCES},
    "data.objects.model": {"Labels.__init__": _INSTANCES},
    "engine.loop": {"Loop.__init__": _GROUP},
    "engine.optimiser": {"Optimiser.__init__": _GROUP},
    "engine.session": {"train_here": _GROUP},
    "models.diffusion.exports.card": {"write_companions": {"story": "facts"}},
    "models.diffusion.family": {"Family.__init__": _METHOD, "open_family": _METHOD},
    "recipes.detect.task": {"Photo.__init__": _INSTANCES},
    "recipes.detect.views": {"View.target": _INSTANCES},
    "recipes.diffusion.task": {"DiffusionTask.__init__": _METHOD},
}


class _OldMember:
    """Reads and sets the member of the new name."""

    def __init__(self, new_name: str) -> None:
        self.new_name = new_name

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(owner if instance is None else instance, self.new_name)

    def __set__(self, instance: object, value: Any) -> None:
        setattr(instance, self.new_name, value)


def _keep_member(owner: Any, old: str, new: str) -> None:
    earlier = vars(owner).get("__init_subclass__")

    def on_subclass(subclass: Any, /, **options: Any) -> None:
        """One that overrides the old name means the new one."""
        (earlier.__get__(None, subclass) if earlier else super(owner, subclass).__init_subclass__)(**options)
        if old in vars(subclass):
            setattr(subclass, new, vars(subclass)[old])

    setattr(owner, old, _OldMember(new))
    owner.__init_subclass__ = classmethod(on_subclass)


def _with_old_keywords(function: Callable[..., Any], renamed: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        old = {new: keywords.pop(name) for name, new in renamed.items() if name in keywords}
        return function(*arguments, **keywords | old)

    vars(call)["old_keywords"] = renamed
    return call


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        own = module.__name__.removeprefix("studio.")
        names = NAMES.get(own, {})

        def old_name(name: str) -> Any:
            """Looked up when asked for, so that no table entry makes an import of its own."""
            if name not in names:
                raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
            elsewhere, _, new = names[name].rpartition(":")
            return getattr(importlib.import_module(f"studio.{elsewhere or own}"), new)

        vars(module)["__getattr__"] = old_name
        for old, new in names.items():
            owner, _, member = old.rpartition(".")
            if owner:
                _keep_member(getattr(module, owner), member, new)
        for path, renamed in KEYWORDS.get(own, {}).items():
            owner, _, function = path.rpartition(".")
            holder = getattr(module, owner) if owner else module
            setattr(holder, function, _with_old_keywords(getattr(holder, function), renamed))


class _Moved(Loader):
    """Gives today's module itself, not a copy, so that both paths share its state."""

    def __init__(self, today: str) -> None:
        self._today = today

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._today)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, own = name.partition(".")
        if package != "studio":
            return None
        if old := max((old for old in MODULES if f"{own}.".startswith(f"{old}.")), key=len, default=""):
            return ModuleSpec(name, _Moved(f"studio.{MODULES[old]}{own.removeprefix(old)}"))
        if (own in NAMES or own in KEYWORDS) and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
