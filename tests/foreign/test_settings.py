"""The converted settings mean what the other trainer's keys meant."""

import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from studio.engine.schedule import learning_rate
from studio.errors import InputError
from studio.recipes.images.settings import ImagesSettings
from studio.recipes.registry import get_recipe
from tests.support import pictures
from tests.support.foreign import converted, fates, gui, job, kohya, toolkit

LINEAR = ("attention", "projections", "feedforward")
ALL = (*LINEAR, "convolutions", "resampling")


def parsed(conversion):
    model = get_recipe(conversion.preset.recipe).settings
    return model.parse(model.merge(conversion.preset.values, {}))


def assert_has(conversion, wanted):
    found = parsed(conversion)
    assert {key: getattr(found, key) for key in wanted} == wanted


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("", {"rank": 4, "alpha": 1, "lr": 2e-6, "text_encoder_lr": 2e-6, "steps": 1600, "layers": LINEAR}),
        ("", {"caption_dropout": 0, "min_snr_gamma": 0, "warmup_steps": 0, "weight_decay": 0.01}),
        ("[a]\nnetwork_dim = 8\n[b]\nnetwork_dim = 32\nnetwork_alpha = 0", {"rank": 32, "alpha": 32}),
        ("learning_rate = 1e-3\nunet_lr = 1e-4", {"lr": 1e-4, "text_encoder_lr": 1e-3}),
        ("learning_rate = 1e-3\ntext_encoder_lr = [5e-5, 5e-5]", {"lr": 1e-3, "text_encoder_lr": 5e-5}),
        ("learning_rate = 1e-3\ntext_encoder_lr = []", {"text_encoder_lr": 1e-3}),
        ("text_encoder_lr = 1e-4\nnetwork_train_unet_only = true", {"text_encoder_lr": 0}),
        ("max_train_steps = 10\nmax_train_epochs = 3", {"epochs": 3}),
        ("max_train_steps = 10\nepoch = 3", {"epochs": None, "steps": 10}),
        ('lr_scheduler = "cosine_with_restarts"\nlr_warmup_steps = 0.1', {"schedule": "cosine", "warmup_share": 0.1}),
        ('lr_scheduler = "constant_with_warmup"\nlr_warmup_steps = 50', {"schedule": "constant", "warmup_steps": 50}),
        ('optimizer_type = "Prodigy"\nlearning_rate = 1.0', {"optimizer": "prodigy", "lr": 1e-4, "weight_decay": 0}),
        ('optimizer_type = "DAdaptAdam"\nlearning_rate = 1.0', {"optimizer": "prodigy"}),
        ('optimizer_type = "Adafactor"\nlearning_rate = 1e-3', {"optimizer": "prodigy"}),
        (
            'optimizer_type = "Adafactor"\nlearning_rate = 4e-4\n'
            'optimizer_args = ["relative_step=False", "scale_parameter=False"]',
            {"optimizer": "adamw", "lr": 4e-4, "weight_decay": 0},
        ),
        ('optimizer_type = "Lion8bit"\nlearning_rate = 1e-5', {"optimizer": "adamw8bit", "lr": 3e-5}),
        ('optimizer_type = "SGDNesterov"\nlearning_rate = 0.5', {"optimizer": "adamw", "lr": 1e-4}),
        ('use_8bit_adam = true\noptimizer_args = ["betas=(0.9, 0.99)"]', {"optimizer": "adamw8bit", "beta2": 0.99}),
        ('network_args = ["conv_dim=4"]', {"layers": ALL}),
        ('resolution = "768,1024"', {"resolution": 880}),
        (
            "shuffle_caption = true\nkeep_tokens = 2\ncaption_tag_dropout_rate = 0.1",
            {"keep_tags": 2, "tag_dropout": 0.1},
        ),
        ("save_every_n_epochs = 2\nsave_last_n_epochs = 10", {"saves_per_epoch": 0.5, "keep_checkpoints": 5}),
    ],
)
def test_sd_scripts(tmp_path, lines, wanted):
    assert_has(kohya(tmp_path, lines), wanted)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"epoch": 10, "max_train_steps": "", "max_train_epochs": 0}, {"epochs": 10}),
        ({"epoch": 10, "max_train_steps": "320"}, {"epochs": None, "steps": 320}),
        ({"epoch": 10, "dataset_config": "gone.toml"}, {"epochs": None, "steps": 1600}),
        ({"lr_scheduler": "cosine", "lr_warmup": "10", "lr_warmup_steps": 0}, {"warmup_share": 0.1}),
        ({"lr_scheduler": "cosine", "lr_warmup": 10, "lr_warmup_steps": 7}, {"warmup_share": None, "warmup_steps": 7}),
        ({"unet_lr": "0.0003", "text_encoder_lr": 0}, {"lr": 3e-4, "text_encoder_lr": 0}),
        ({"unet_lr": 0, "text_encoder_lr": 0}, {"lr": 1e-4, "text_encoder_lr": 1e-4}),
        ({"conv_dim": 8, "dora_wd": True}, {"layers": LINEAR, "adapter": "lora"}),
        ({"LoRA_type": "LyCORIS/LoCon", "dora_wd": True}, {"layers": ALL, "adapter": "dora"}),
        ({"LoRA_type": "LyCORIS/LoCon", "LyCORIS_preset": "attn-only"}, {"layers": ("attention",)}),
        ({"LoRA_type": "LyCORIS/LoKr", "network_dim": 100000, "factor": 6}, {"alpha": 4096, "lokr_factor": 6}),
        ({"LoRA_type": "LyCORIS/LoKr", "network_dim": 64, "factor": -1}, {"alpha": 64, "lokr_factor": None}),
        ({"LoRA_type": "LyCORIS/LoKr", "network_dim": 8, "network_alpha": 4}, {"adapter": "lokr", "alpha": 4}),
        (
            {"max_grad_norm": 1, "additional_parameters": "--max_grad_norm=0 --network_train_unet_only"},
            {"max_grad_norm": 0, "text_encoder_lr": 0},
        ),
        (
            {"optimizer": "AdamW8bit", "optimizer_args": '"weight_decay=0.1" "betas=0.9,0.98"'},
            {"weight_decay": 0.1, "beta2": 0.98},
        ),
        ({"sdxl": True, "seed": 0}, {"base": "stabilityai/stable-diffusion-xl-base-1.0", "seed": 42}),
        ({"max_resolution": "1024,1024"}, {"base": "stable-diffusion-v1-5/stable-diffusion-v1-5"}),
        (
            {"sample_prompts": "# no\na mug, red --n blurry --s 28 --l 4\n\na cup"},
            {"preview_prompts": ("a mug, red", "a cup"), "preview_steps": 28, "guidance": 4},
        ),
    ],
)
def test_kohyas_gui(tmp_path, fields, wanted):
    assert_has(gui(tmp_path, **fields), wanted)


@pytest.mark.parametrize(
    ("parts", "wanted"),
    [
        ({}, {"rank": 16, "alpha": 1, "lr": 1e-6, "steps": 1000, "resolution": 512, "text_encoder_lr": 0}),
        (
            {"model": {"arch": "zimage"}, "network": {"linear": 32, "linear_alpha": 8}},
            {"alpha": 32, "base": "Tongyi-MAI/Z-Image"},
        ),
        (
            {"model": {"is_xl": True}, "network": {"linear": 32, "linear_alpha": 8, "conv": 16}},
            {"alpha": 8, "layers": ALL},
        ),
        (
            {"network": {"type": "lokr", "linear": 16, "lokr_factor": 8}},
            {"rank": 4096, "alpha": 4096, "lokr_factor": 8},
        ),
        ({"train": {"steps": 1000, "gradient_accumulation": 4}}, {"steps": 1000, "grad_accum": 4}),
        ({"train": {"steps": 1000, "gradient_accumulation_steps": 4}}, {"steps": 250, "grad_accum": 4}),
        ({"train": {"lr": 2e-4, "unet_lr": 1, "train_text_encoder": True}}, {"lr": 2e-4, "text_encoder_lr": 2e-4}),
        ({"train": {"lr": 2e-4, "optimizer": "adafactor"}}, {"lr": 2e-4, "optimizer": "adamw"}),
        ({"train": {"ema_config": {"use_ema": True, "ema_decay": 0.99}}}, {"ema": 0.99}),
        ({"train": {"ema_config": {"use_ema": False, "ema_decay": 0.99}}}, {"ema": 0}),
        (
            {"trigger_word": "007", "datasets": [{"resolution": [512, 1024, 768]}]},
            {"trigger": "007", "resolution": 1024, "resolutions": (512, 768)},
        ),
        (
            {"sample": {"prompts": ["[trigger] and [name] --m 2"], "guidance_scale": 0}},
            {"preview_prompts": ("[trigger] and mugs",), "guidance": 1},
        ),
    ],
)
def test_ai_toolkit(tmp_path, parts, wanted):
    assert_has(toolkit(tmp_path, **parts), wanted)


def test_a_share_of_warm_up_follows_the_length_of_the_run():
    chosen = ImagesSettings(lr=1, warmup_share=0.1, warmup_steps=2)
    assert [learning_rate(chosen, step, 40) for step in range(5)] == [0.25, 0.5, 0.75, 1, 1]
    assert learning_rate(chosen, 0, 100) == 0.1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "a mug --w 512\n"),
        ("p.json", '["a mug"]'),
        ("p.toml", '[prompt]\nwidth = 512\n[[prompt.subset]]\nprompt = "a mug"'),
    ],
)
def test_a_file_of_sample_prompts(tmp_path, name, content):
    pictures.write(tmp_path, {name: content})
    assert parsed(kohya(tmp_path, f'sample_prompts = "{name}"')).preview_prompts == ("a mug",)


def test_each_key_has_its_fate_and_secrets_stay_hidden(tmp_path):
    conversion = gui(
        tmp_path,
        noise_offset=0.05,
        color_aug=False,
        max_timestep=1000,
        output_dir="out",
        new_in_2030={"depth": 3},
        optimizer="CAME",
        network_dim=8,
        huggingface_token="hf_secret",
        additional_parameters="--wandb_api_key secret --zero_terminal_snr",
    )
    wanted = {"noise_offset": "lost", "new_in_2030.depth": "lost", "--zero_terminal_snr": "lost"}
    wanted |= dict.fromkeys(("color_aug", "max_timestep", "output_dir", "huggingface_token"), "idle")
    assert (wanted | {"optimizer": "approximated", "network_dim": "carried"}).items() <= fates(conversion).items()
    assert "secret" not in json.dumps(conversion.as_json())


def test_nothing_is_evaluated_or_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "expanded")
    code = f"open(r'{tmp_path / 'made'}','w')"
    conversion = gui(tmp_path, optimizer="os.system", optimizer_args=f"x={code}", dataset_class="a.b")
    assert fates(conversion)["optimizer_args.x"] == fates(conversion)["dataset_class"] == "lost"
    assert not (tmp_path / "made").exists()
    assert parsed(toolkit(tmp_path, trigger_word="${PRIVATE}")).trigger == "${PRIVATE}"
    with pytest.raises(InputError, match="is a YAML tag"):
        converted(tmp_path, "a.yaml", "job: !!python/object/apply:os.getcwd []\nconfig:\n  process: []")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.toml", 'network_module = "networks.lora_flux"', "trains FLUX.1, which Diptych cannot train. It has SDXL"),
        ("a.toml", 'network_module = "lycoris.kohya"\nclip_g = "g"\nt5xxl = "t"', "trains SD3"),
        ("a.toml", "network_dim = 8\nv2 = true", "Stable Diffusion 2"),
        (
            "a.toml",
            'network_module = "lycoris.kohya"\nnetwork_args = ["algo=loha"]',
            "loha.*Change 'network_args.algo'",
        ),
        ("a.toml", 'pretrained_model_name_or_path = "a/b"', "trains a whole model"),
        ("a.toml", 'network_dim = "8,5"', "'network_dim' is 8,5. It must be a number"),
        ("a.toml", "network_dim = 99999", "'network_dim' is 99999. The setting 'rank'"),
        ("a.toml", 'train_data_dir = "C:\\Users\\me"', "not valid TOML.*line 1.*Windows path"),
        ("a.toml", '[[datasets]]\nimage_directory = "x"', "musubi-tuner"),
        ("a.json", {"LoRA_type": "Standard", "sd3_checkbox": True}, "trains SD3"),
        ("a.json", {"LoRA_type": "LyCORIS/iA3"}, "iA3, a kind of network.*Change 'LoRA_type'"),
        ("a.json", {"LoRA_type": "Standard", "unet_lr": 0, "text_encoder_lr": 1}, "only the text encoder"),
        ("a.json", {"model_type": "FLUX_DEV_1", "training_method": "LORA"}, "OneTrainer"),
        ("a.json", '{"LoRA_type": ' + "[" * 5000 + "]" * 5000 + "}", "nested more than"),
        ("a.json", job(model={"arch": "wan21"}), "wan21"),
        ("a.json", job(model={"is_flux": True}), "FLUX.1"),
        ("a.json", job(model={"arch": "zimage:turbo", "assistant_lora_path": "a/b"}), "distilled"),
        ("a.json", job(type="slider"), "slider"),
        ("a.json", job(network=None), "names no network"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_give_the_reason(tmp_path, name, content, said):
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        converted(tmp_path, name, content)


_WORDS = st.sampled_from(
    ["", "1", "0.5", "-1", "nan", "1e400", "true", "a=b", "--seed x", "512,0", "\ud800", "a\0", '"']
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 10**400) | st.integers(-2, 3) | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["prompt", "\ud800"]), inner),
    max_leaves=3,
)
_KOHYA = (
    "network_dim network_alpha conv_dim conv_alpha factor unet_lr text_encoder_lr learning_rate optimizer seed sdxl "
    "optimizer_args network_args additional_parameters max_resolution resolution epoch max_train_steps lr_warmup "
    "lr_scheduler lr_warmup_steps save_every_n_epochs sample_prompts train_data_dir dataset_config datasets general "
    "vae keep_tokens network_weights pretrained_model_name_or_path caption_extension network_dropout unheard_of"
)
_TOOLKIT = {
    "network": "type linear linear_alpha conv conv_alpha lokr_factor dropout unheard_of",
    "train": "steps lr optimizer optimizer_params gradient_accumulation_steps ema_config lr_scheduler batch_size",
    "sample": "prompts samples sample_every guidance_scale",
    "model": "name_or_path is_xl vae_path",
}


def _fields(names):
    return st.dictionaries(st.sampled_from(names.split()), _VALUES, max_size=3)


_KINDS = [{"LoRA_type": "LyCORIS/LoKr"}, {"LoRA_type": "Kohya LoCon"}, {"network_module": "lycoris.kohya"}]
_DATASETS = st.lists(_fields("folder_path resolution num_repeats control_path is_reg trigger_word"), max_size=2)
_SUBSETS = st.lists(_fields("image_dir resolution num_repeats is_reg class_tokens metadata_file"), max_size=2)
CONFIGURATIONS = (
    st.builds(dict.__or__, st.sampled_from(_KINDS), _fields(_KOHYA))
    | _SUBSETS.map(lambda subsets: {"general": {"enable_bucket": True}, "datasets": [{"subsets": subsets}]})
    | st.fixed_dictionaries({}, optional={k: _fields(v) for k, v in _TOOLKIT.items()} | {"datasets": _DATASETS}).map(
        lambda parts: job(**parts)
    )
)


@seed(20)
@settings(max_examples=80, deadline=None, database=None)
@given(CONFIGURATIONS)
def test_any_configuration_gives_valid_settings_or_a_refusal_that_names_it(tmp_path_factory, content):
    try:
        conversion = converted(tmp_path_factory.getbasetemp() / "foreign", "any.json", content)
    except InputError as error:
        said = str(error)
    else:
        parsed(conversion)
        said = "\n".join(conversion.lines()).encode().decode()
        if "job" not in content:
            mentioned = {note.key.partition(".")[0].partition("[")[0] for note in conversion.notes}
            assert {key for key, value in content.items() if value} - {"datasets", "general"} <= mentioned
    assert "any.json" in said
