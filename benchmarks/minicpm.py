"""Sets MiniCPM's published code beside Diptych on the same tiny random models, and prints the tests' references.

CODE is a folder with the publisher's modeling_minicpm.py and configuration_minicpm.py, which this runs. They need
transformers 4, so LIBRARIES is a folder made by `pip install --target LIBRARIES transformers==4.46.3`.
"""

import argparse
import importlib
import multiprocessing
import sys
import tempfile
from pathlib import Path

import torch


def _published(code: Path, libraries: Path, result: Path) -> None:
    sys.path[:0] = [str(libraries), str(code.parent)]
    from tests.support.minicpm import IDS, VARIANTS, weights

    module, logits = importlib.import_module(f"{code.name}.modeling_minicpm"), {}
    for name, config in VARIANTS.items():
        model = module.MiniCPMForCausalLM(module.MiniCPMConfig(**config)).eval()
        model.load_state_dict(weights(config), strict=not model.config.tie_word_embeddings)
        logits[name] = model(IDS, use_cache=False).logits.detach()
    torch.save(logits, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code", type=Path)
    parser.add_argument("libraries", type=Path)
    given = parser.parse_args()
    from studio.models.language.adapted import Adapted
    from tests.support.minicpm import IDS, VARIANTS, write_minicpm

    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "logits.pt")
        arguments = given.code.resolve(), given.libraries.resolve(), result
        (process := multiprocessing.get_context("spawn").Process(target=_published, args=arguments)).start()
        process.join()
        for name, theirs in torch.load(result).items():
            folder = write_minicpm(Path(scratch, name), VARIANTS[name])
            ours = Adapted(folder, "cpu", torch.float32, "full", False).model(IDS).logits
            print(f"{name}: logits of up to {theirs.abs().max():.2f} differ by {(ours - theirs).abs().max():.1e}")
            print(f"  the last token's first five: {[round(value, 5) for value in theirs[0, -1, :5].tolist()]}")


if __name__ == "__main__":
    main()
