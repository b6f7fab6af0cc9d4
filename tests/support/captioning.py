"""A tiny random captioner of SmolVLM's real classes, and a stand-in whose words the tests can foresee."""

from studio.models.captioning import captioner
from studio.models.libraries import transformers
from tests.support.small import SIZES, byte_tokenizer

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)


def tiny_captioner(folder):
    transformers.set_seed(0)
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    sizing = transformers.Idefics3ImageProcessorPil(**sizes)
    processor = transformers.Idefics3Processor(sizing, byte_tokenizer(None), image_seq_len=4, chat_template=TEMPLATE)
    text = SIZES | {"model_type": "llama", "vocab_size": len(processor.tokenizer), "initializer_range": 0.3}
    config = transformers.Idefics3Config(
        vision_config=SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        text_config=text | {"pad_token_id": None, "bos_token_id": None, "eos_token_id": 257},
        image_token_id=processor.image_token_id,
        pad_token_id=257,
        scale_factor=2,
    )
    for part in (transformers.Idefics3ForConditionalGeneration(config), processor):
        part.save_pretrained(folder)
    return str(folder)


def stand_in(monkeypatch, before=lambda number, progress: None):
    """It names the width of each picture that it is shown. Returns the list of the requests that it got."""
    asked = []

    class Widths:
        def __init__(self, *_):
            pass

        def caption(self, pictures, request, progress):
            before(len(asked), progress)
            progress.check()
            asked.append(request)
            return "a house of " + " and ".join(str(picture.width) for picture in pictures)

    monkeypatch.setattr(captioner, "Captioner", Widths)
    return asked
