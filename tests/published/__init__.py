"""The published architectures at their real size: a module for each family, named as the catalogue names it.

Each has `PIPELINE`, the name of its diffusers class, and `denoiser()` and `parts()`, which build that class's
arguments with random weights. Build them without weights. The tokenizers are small ones, which need no download.
"""

import importlib
from types import ModuleType


def published(family: str) -> ModuleType:
    return importlib.import_module(f"tests.published.{family.replace('-', '_')}")
