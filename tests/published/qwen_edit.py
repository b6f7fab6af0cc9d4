from unittest import mock

import diffusers
import transformers
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus

from studio.models.diffusion.families import qwen_miniature
from studio.models.diffusion.processors import without_video
from tests.published.qwen import around

PIPELINE = "QwenImageEditPlusPipeline"


def denoiser():
    return diffusers.QwenImageTransformer2DModel(zero_cond_t=True)


def parts():
    return around(denoiser()) | {"processor": qwen_miniature.processor()}


def small():
    """While it lasts, the pipeline does not enlarge each input to a megapixel, which takes a CPU seconds to read."""
    return mock.patch.multiple(pipeline_qwenimage_edit_plus, VAE_IMAGE_SIZE=128**2, CONDITION_IMAGE_SIZE=96**2)


def load(folder):
    processor = without_video(transformers.Qwen2VLProcessor).from_pretrained(folder / "processor")
    return diffusers.DiffusionPipeline.from_pretrained(folder, processor=processor)
