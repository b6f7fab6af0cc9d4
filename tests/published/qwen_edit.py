import diffusers
import transformers

from studio.models.diffusion.families import qwen_miniature
from studio.models.processors import without_video
from tests.published.qwen import around

PIPELINE = "QwenImageEditPlusPipeline"


def denoiser():
    return diffusers.QwenImageTransformer2DModel(zero_cond_t=True)


def parts():
    return around(denoiser()) | {"processor": qwen_miniature.processor()}


def load(folder):
    processor = without_video(transformers.Qwen2VLProcessor).from_pretrained(folder / "processor")
    return diffusers.DiffusionPipeline.from_pretrained(folder, processor=processor)
