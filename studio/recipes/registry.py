"""Every recipe, by name."""

from typing import Any

from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.recipes.chat.recipe import Chat
from studio.recipes.detect.recipe import Detect
from studio.recipes.images.recipe import Images
from studio.recipes.pairs.recipe import Pairs
from studio.recipes.prior.recipe import Prior
from studio.recipes.quantum.recipe import QuantumLm
from studio.recipes.vision.recipe import Vision
from studio.settings import nearest

RECIPES: dict[str, Recipe[Any, Any]] = {
    recipe.name: recipe for recipe in (Pairs(), Images(), Chat(), Vision(), Detect(), QuantumLm(), Prior())
}


def get_recipe(name: str) -> Recipe[Any, Any]:
    if name not in RECIPES:
        raise InputError(f"There is no recipe '{name}'.{nearest(name, RECIPES)} Recipes: {', '.join(RECIPES)}.")
    return RECIPES[name]
