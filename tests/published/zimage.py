import diffusers
import transformers

from studio.models.diffusion import miniatures
from tests.published.klein import qwen3_config
from tests.published.sd15 import vae

PIPELINE = "ZImagePipeline"


def denoiser():
    return diffusers.ZImageTransformer2DModel(axes_lens=[1536, 512, 512])


def parts():
    flux = {"latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159}
    return {
        "transformer": denoiser(),
        "vae": vae(**flux, use_quant_conv=False, use_post_quant_conv=False),
        "text_encoder": transformers.Qwen3Model(qwen3_config()),
        "tokenizer": miniatures.qwen_tokenizer(),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0),
    }
