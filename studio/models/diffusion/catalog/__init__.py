"""The model families, and what is known of each without importing torch."""

from studio.models.diffusion.catalog import flux2, flux3, qwen, stable_diffusion, zimage
from studio.models.diffusion.catalog.flux2 import KLEIN_LAYERS
from studio.models.diffusion.catalog.stable_diffusion import UNET_LAYERS
from studio.models.diffusion.catalog.traits import GB, PublishedPart, Traits

__all__ = ["FAMILIES", "GB", "KLEIN_LAYERS", "UNET_LAYERS", "PublishedPart", "Traits"]

# Searched in order, so a pipeline prefix comes before any shorter one that it starts with.
FAMILIES = (
    stable_diffusion.SDXL,
    stable_diffusion.SD15,
    flux2.KLEIN,
    flux2.KLEIN_9B,
    flux3.FLUX3,
    qwen.QWEN_EDIT,
    qwen.QWEN,
    zimage.ZIMAGE,
)
