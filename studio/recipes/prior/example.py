"""The card and the Python that go with the export of a prior."""

from collections.abc import Sequence
from pathlib import Path

from studio.engine.contract import Context
from studio.models.model_card import DIFFUSERS, TRANSFORMERS, as_text
from studio.models.prior import standalone
from studio.recipes.common import carry, where_to_get, write_card
from studio.recipes.prior.settings import PriorSettings
from studio.settings import public_name

CODE, _TEXT = "diptych_prior", "A description of any length."


def write_example(context: Context[PriorSettings], step: int, folder: Path, name: str, checks: Sequence[str]) -> None:
    s = context.settings
    texts, images = public_name(s.text_encoder), public_name(s.image_encoder)
    sampling = f"steps={s.sampling_steps}, guidance={s.guidance}, best_of={s.best_of}, seed={s.seed}"
    example = [
        "import sys",
        "",
        "import torch",
        "from safetensors.torch import save_file",
        "from transformers import AutoModel, AutoTokenizer",
        "",
        f"from {CODE}.network import PriorNetwork",
        f"from {CODE}.texts import encode",
        "",
        f"prior = PriorNetwork.load({name!r})",
        "encoder = AutoModel.from_pretrained(prior.config.text_encoder, dtype=torch.float32)",
        "tokenizer = AutoTokenizer.from_pretrained(prior.config.text_encoder)",
        "",
        f"texts = [encode(text, encoder, tokenizer) for text in sys.argv[1:] or [{_TEXT!r}]]",
        f"predicted = torch.cat([prior.sample([text], {sampling}) for text in texts])",
        'save_file({"predicted": predicted}, "embeddings.safetensors")',
        'print("Saved embeddings.safetensors, of shape", list(predicted.shape))',
    ]
    notes = [
        where_to_get("text encoder", s.text_encoder),
        "Give it one text or several. It writes `embeddings.safetensors`, whose tensor `predicted` has a row of unit "
        f"length for each. Compare those by their cosine with the embeddings that {as_text(images)} gives for "
        "pictures, each squeezed into the encoder's square and not cropped.",
        f"The folder `{CODE}` holds the network's code. Keep it beside the example.",
    ]
    carry(standalone, folder / CODE)
    what, packages = f"A prior from {texts} to {images}.", ("torch", DIFFUSERS, TRANSFORMERS, "safetensors")
    write_card(context, step, folder, what, example, checks, packages=packages, arguments=f'"{_TEXT}"', notes=notes)
