"""Repositories with a modular_model_index.json, of which FLUX 3's is the example."""

import json
import shutil

import pytest
from PIL import Image

from studio.errors import InputError, StudioError
from studio.models import download
from studio.models.diffusion import sources
from studio.models.diffusion.bases import identify, list_models
from studio.models.fingerprints import fingerprints_of
from studio.models.model_files import MODULAR_INDEX, modular_entry, part_class, part_folder, part_names
from studio.progress import Progress
from tests.support.hub import REPOSITORY, serving
from tests.support.own_files import open_parts
from tests.support.pictures import distance
from tests.support.running import run_example, trained

UNWANTED = (
    "model.safetensors",
    "ae.safetensors",
    "config.json",
    "variants/fp8r/model.safetensors",
    "prompt_upsampler/config.json",
    "prompt_upsampler/model.safetensors",
)


def change_index(hub, **entries):
    hub.files[MODULAR_INDEX] = json.dumps(json.loads(hub.files[MODULAR_INDEX]) | entries).encode()


@pytest.fixture
def hub(bases, tmp_path, monkeypatch):
    """With what the published repository has beside the parts."""
    sources._peeked.cache_clear()
    with serving(bases.folder("flux3"), tmp_path / "hub", monkeypatch) as server:
        server.needed = set(server.files)
        server.files |= dict.fromkeys(UNWANTED, b"x" * 10**6)
        change_index(
            server,
            prompt_upsampler=modular_entry("transformers", "Qwen3_5ForConditionalGeneration", "prompt_upsampler"),
            prompt_upsampler_processor=modular_entry("transformers", "Qwen3VLProcessor", "prompt_upsampler"),
        )
        yield server
    sources._peeked.cache_clear()


def test_only_the_parts_are_sized_and_fetched_and_they_then_serve_offline(hub, studio, pairs, tmp_path):
    size = sum(len(hub.files[name]) for name in hub.needed - {MODULAR_INDEX})
    assert studio.plan("pairs-flux3", pairs, {"base": REPOSITORY}).download_bytes == size
    hub.sent.clear()

    folder = download.fetch(REPOSITORY, Progress())

    assert sorted(hub.sent) == sorted(hub.needed)
    hub.files = {}
    parts = open_parts(REPOSITORY)
    assert (parts.folder, parts.traits.name) == (folder, "flux3")
    assert type(parts.load("tokenizer")).__name__ == "Qwen3VLProcessor"
    assert fingerprints_of(REPOSITORY, tmp_path).keys() == {"text_encoder", "transformer", "vae"}


def test_a_tokenizer_is_fetched_without_the_text_encoder_whose_folder_it_shares(hub, bases):
    parts = open_parts(REPOSITORY, text_encoder=bases.folder("flux3") / "text_encoder" / "model.safetensors")
    assert hub.needed - set(hub.sent) == {"text_encoder/model.safetensors"}
    assert parts.load("tokenizer").tokenizer("ab").input_ids


@pytest.mark.parametrize(
    "pipeline", ["WanModularPipeline", "Flux3DistilledModularPipeline", "Flux2KleinModularPipeline"]
)
def test_another_modular_family_is_refused_from_its_index(pipeline, hub, studio, pairs):
    # Its VAE is in some other repository, which must not be the reason that is given.
    change_index(hub, _class_name=pipeline, vae=modular_entry("diffusers", "AutoencoderKL", "../elsewhere"))
    assert f"is a {pipeline}" in studio.plan("pairs-flux3", pairs, {"base": REPOSITORY}).errors[0]
    with pytest.raises(InputError, match=f"is a {pipeline}"):
        open_parts(REPOSITORY)
    assert set(hub.sent) == {MODULAR_INDEX}


def test_a_gated_repository_says_what_to_do(hub):
    hub.gated = True
    with pytest.raises(StudioError, match=r"is gated\. Accept its licence"):
        open_parts(REPOSITORY)


@pytest.mark.parametrize(("part", "folder"), [("tokenizer", "../other"), ("tokenizer", "/etc"), ("vae", "vae_small")])
def test_a_part_is_not_taken_from_outside_the_model_or_from_another_s_weights(part, folder):
    with pytest.raises(InputError, match=f"keeps its {part} in"):
        part_folder({part: modular_entry("diffusers", "Any", folder)}, part)


def test_a_part_that_was_not_loaded_when_the_index_was_saved_counts_if_it_has_a_place():
    spec = {"type_hint": ["diffusers", "AutoencoderKLFlux2"], "subfolder": "vae"}
    index = {"vae": [None, None, spec | {"pretrained_model_name_or_path": "owner/model"}], "unet": [None, None, spec]}
    assert part_names(index) == ["vae"]
    assert part_class(index, "vae") == ("diffusers", "AutoencoderKLFlux2")


def test_a_folder_is_listed_as_one_model_and_a_missing_package_is_named(bases, tmp_path):
    folder = shutil.copytree(bases.folder("flux3"), tmp_path / "models" / "flux")
    assert list_models(tmp_path / "models") == [(folder, identify(str(folder)))]
    assert identify(str(folder)).traits.name == "flux3"

    parts = open_parts(folder)

    def fail(*_):
        raise ImportError("\nIt requires the Torchvision library but it was not found in your environment.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.ProcessorMixin.from_pretrained", fail)
        with pytest.raises(
            InputError, match=r"tokenizer of flux cannot be loaded: It requires the Torchvision library\."
        ):
            parts.load("tokenizer")


@pytest.mark.slow
def test_a_copy_on_the_hub_trains_and_its_example_loads_that_copy_without_the_upsampler(hub, studio, pairs, quick):
    entry = json.loads(hub.files[MODULAR_INDEX])
    for part in ("text_encoder", "tokenizer", "transformer", "vae", "prompt_upsampler"):
        entry[part][2]["pretrained_model_name_or_path"] = "owner/original" if part == "transformer" else REPOSITORY
    change_index(hub, **entry)
    hub.files.pop("config.json")
    run = trained(studio, "pairs-starter", pairs, quick | {"base": REPOSITORY, "lr": 0.03, "export_precision": "fp32"})
    export = studio.export(run, "lora").result()

    assert distance(run_example(export.folder), Image.open(run.preview_folder(export.step) / "0_after.png")) < 0.1
    assert not set(hub.sent) & set(UNWANTED)
