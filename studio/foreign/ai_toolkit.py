"""Configurations of ai-toolkit. A key that the file lacks has ai-toolkit's default."""

import math
from typing import Any

from studio.errors import InputError
from studio.foreign.conversion import Conversion, Subset
from studio.foreign.converter import LINEAR_LAYERS, Converter
from studio.foreign.keys import Key, Table, first
from studio.foreign.optimisers import put_optimiser
from studio.foreign.places import Places, last_part

# For each architecture, the shipped preset that knows its layers and its noise, and whether it can read an input.
_FAMILIES = {
    "sd1": ("pairs-sd15", False),
    "sd15": ("pairs-sd15", False),
    "sdxl": ("images-sdxl", False),
    "flux2_klein_4b": ("images-klein", True),
    "flux2_klein_9b": ("pairs-klein-9b", True),
    "zimage": ("images-zimage", False),
    "qwen_image": ("images-qwen", False),
    "qwen_image_edit_plus": ("pairs-qwen-edit", True),
}
_OLD_SWITCHES = {
    "is_v2": "sd2",
    "is_v3": "sd3",
    "is_xl": "sdxl",
    "is_pixart": "pixart",
    "is_pixart_sigma": "pixart_sigma",
    "is_auraflow": "auraflow",
    "is_flux": "flux",
    "is_lumina2": "lumina2",
    "is_vega": "vega",
    "is_ssd": "ssd",
}
_TITLES = {"flux": "FLUX.1", "flux_kontext": "FLUX.1 Kontext", "flux2": "FLUX.2 dev", "sd2": "SD2", "sd3": "SD3"}
_TRAINERS = ("sd_trainer", "diffusion_trainer", "ui_trainer")
_DEFAULTS = {
    **dict.fromkeys(("network_weight", "loss_multiplier", "scale", "num_frames", "network_multiplier"), 1),
    **dict.fromkeys(("buckets", "transformer_only", "full_size_control_images"), True),
    "loss_type": "mse",
    "content_or_style": "balanced",
    "max_denoising_steps": 999,
    "num_train_timesteps": 1000,
}
_UNNEEDED = {
    r"name|version|training_folder|sqlite_db_path|.*log_every|use_(wandb|ui_logger)|verbose|(project|run)_name|"
    r"save_format|push_to_hub|hf_.*|format|(skip|force)_first_sample|sample_start_step|disable_sampling": (
        "Diptych keeps its own records, in the run's folder."
    ),
    r"device|dtype|quantize.*|qtype.*|low_vram|layer_offloading.*|cache_.*|unload_text_encoder|xformers|sdp|"
    r"attention_backend|gradient_checkpointing|.*compile.*|num_workers|bucket_tolerance": (
        "Diptych chooses this itself, to suit the computer."
    ),
    r"sampler|seed|walk_seed|width|height": "Previews have Diptych's sampler, and the run's seed and resolution.",
    r"noise_scheduler": "The base decides it.",
    r"shrink_video_to_frames|fps|do_i2v|switch_boundary_every|bypass_guidance_embedding": "It is for other models.",
    r"diff_output_preservation_.*|.*_preservation_multiplier|ema_decay|lokr_.*": "It only tunes another key.",
}


def _process(converter: Converter, root: Table) -> tuple[Table, str]:
    """The first, and the job's name."""
    root["job"].settle("idle", "It says that this is a training.")
    for key in root.section("meta").values():
        key.settle("idle", "Diptych keeps its own records, in the run's folder.")
    config = root.section("config")
    if not (processes := config.pop("process").listed() if "process" in config else []):
        raise converter.refusal("has no process under 'config'", "Add one, as in ai-toolkit's examples.")
    if len(processes) > 1:
        config["process"].settle("lost", f"Only the first of the {len(processes)} processes is converted.")
    process = config.adopt(Table(root.file, processes[0]))
    if (kind := process["type"].text("sd_trainer")) not in _TRAINERS:
        what = f"is a job of the type '{kind[:60]}', and Diptych converts only the training of a LoRA on pictures"
        raise converter.refusal(what, "Run it in ai-toolkit.")
    process["type"].settle("idle", "It says that this is a training.")
    return process, config["name"].text()


def _put_model(converter: Converter, model: Table) -> str:
    """Returns the architecture."""
    switched = [switch for switch in _OLD_SWITCHES if model[switch].switch()]
    key = first(model["arch"], *(model[switch] for switch in switched))
    arch = (_OLD_SWITCHES.get(key.name) or key.text("sd1")).partition(":")[0]
    if arch == "qwen_image_edit":
        advice = "Diptych has the later ones. Set arch to qwen_image_edit_plus, on Qwen/Qwen-Image-Edit-2511."
        raise converter.refusal("trains the first Qwen-Image-Edit, which reads its input in another way", advice)
    if arch not in _FAMILIES:
        raise converter.unknown_family(_TITLES.get(arch, f"the architecture '{arch[:60]}'"))
    if model["assistant_lora_path"].given:
        advice = (
            "Without that adapter, training undoes the distillation. Name the undistilled base, and remove the key."
        )
        raise converter.refusal("trains a distilled model through 'assistant_lora_path', which Diptych lacks", advice)
    key.settle("carried", "It tells the family.")
    converter.start_from(_FAMILIES[arch][0], "base", "layers", "noise_shift", "guidance", "preview_steps")
    if (base := model["name_or_path"]).given:
        converter.put_model("base", base)
    else:
        base.settle("approximated", f"No model is named, so {converter.values['base']} is used.")
    converter.put_vae(model["vae_path"])
    if model["is_v_pred"].switch():
        model["is_v_pred"].settle("approximated", "Diptych reads from the base itself whether it predicts v.")
    return arch


def _put_network(converter: Converter, network: Table, arch: str) -> None:
    is_unet = arch.startswith("sd")
    if (kind := network["type"].text("lora").lower()) not in ("lora", "locon", "dora", "lokr"):
        raise converter.unknown_network(network["type"], kind)
    converter.put("adapter", "lora" if kind == "locon" else kind, network["type"])
    rank, alpha = first(network["rank"], network["linear"]), first(network["linear_alpha"], network["alpha"])
    size, is_full = rank.whole(4), kind == "lokr" and network["lokr_full_rank"].switch(True)
    if kind == "lokr" and network["lokr_factor"].whole(-1) > 0:
        converter.put("lokr_factor", network["lokr_factor"].whole(), network["lokr_factor"])
    if not is_unet and not alpha.equals(size):
        alpha.settle("carried", "For these models ai-toolkit ignores it, and takes the rank.")
    converter.put_size(rank, 10**10 if is_full else size, alpha, alpha.number(1) if is_unet else size)
    conv, conv_alpha = network["conv"], network["conv_alpha"]
    if is_unet:
        converter.values["layers"] = list(LINEAR_LAYERS)
        if count := 10**10 if is_full else conv.whole():
            converter.put_convolutions(conv, count, conv_alpha, conv_alpha.number(count))
    for key in (conv, conv_alpha):
        key.settle("idle", "No convolutions are adapted.")
    if not arch.startswith("flux2"):  # whose blocks have no modulation of their own
        others = "time embeddings" if is_unet else "blocks' modulation"
        converter.root["(layers)"].settle("approximated", f"ai-toolkit also adapts the linear layers of the {others}.")
    converter.put_dropout(network["dropout"])
    if network["pretrained_lora_path"].given:
        converter.put_model("init_lora", network["pretrained_lora_path"])


def _put_schedule(converter: Converter, train: Table, slower: int) -> None:
    key, options = train["lr_scheduler"], train.section("lr_scheduler_params")
    name = key.text("constant")
    if name == "constant_with_warmup":
        warmup = options["num_warmup_steps"]
        converter.put("warmup_steps", warmup.whole(1000) // slower, warmup)
    # Its "linear" is torch's LinearLR, which rises unless it is told otherwise.
    falls = name == "linear" and options["end_factor"].number(1) < options["start_factor"].number(1 / 3)
    schedule = "cosine" if name.startswith("cosine") else "linear" if falls else "constant"
    is_same = name in ("constant", "constant_with_warmup", "cosine", "cosine_with_restarts")
    converter.put("schedule", schedule, key, "" if is_same else f"The schedule is {schedule}, over the whole run.")


def _put_training(converter: Converter, train: Table, is_unet: bool) -> int:
    """Returns how many of ai-toolkit's steps make one update of the weights."""
    if not train["train_unet"].switch(True):
        raise converter.refusal("trains only the text encoder", "Diptych always trains the model. Set 'train_unet'.")
    train["train_unet"].settle("carried", "The model is always trained.")
    # gradient_accumulation adds batches to a step. The older key counts each batch as a step.
    older, newer = train["gradient_accumulation_steps"], train["gradient_accumulation"]
    slower = max(1, older.whole(1))
    for key in (newer, older) if older.whole(1) > 0 else (newer,):
        converter.put("grad_accum", slower * newer.whole(1), key)
    converter.put("steps", math.ceil(train["steps"].whole(1000) / slower), train["steps"])
    rates = {"lr": (train["lr"], train["lr"].number(1e-6))}
    if is_unet and train["train_text_encoder"].switch():
        rates["text_encoder_lr"] = rates["lr"]
        train["train_text_encoder"].settle("carried", "The text encoder is trained, at lr.")
    for name in ("unet_lr", "text_encoder_lr"):
        train[name].settle("idle", "For a LoRA, ai-toolkit takes lr.")
    key = train["optimizer"]
    put_optimiser(converter, key, key.text("adamw"), train.section("optimizer_params"), rates, adafactor_adapts=False)
    _put_schedule(converter, train, slower)
    for setting, name, default in (("max_grad_norm", "max_grad_norm", 1), ("regularisation_weight", "reg_weight", 1)):
        converter.put(setting, train[name].number(default), train[name])
    if is_unet:
        converter.put("min_snr_gamma", train["min_snr_gamma"].number(), train["min_snr_gamma"])
        train["timestep_type"].settle("idle", "It is for other models.")
    else:
        shift = converter.values["noise_shift"]
        train["timestep_type"].settle("approximated", f"Noise is drawn in Diptych's way, with noise_shift {shift}.")
    if (average := train.section("ema_config"))["use_ema"].switch():
        for key in (average["use_ema"], average["ema_decay"]):
            converter.put("ema", average["ema_decay"].number(0.999), key)
    return slower


def _controls(dataset: Table) -> list[tuple[Key, str]]:
    numbered = [dataset[f"control_path_{number}"] for number in (1, 2, 3)]
    keys = [key for key in numbered if key.given] or [dataset["control_path"]]
    dataset["control_path"].settle("idle", "It is empty, or the numbered ones take its place.")
    return [(key, key.as_text(path)) for key in keys for path in key.listed()]


def _subset(converter: Converter, dataset: Table, folder: Key, repeats: int, trigger: str) -> Subset:
    places = converter.places
    if folder.text().lower().endswith(".json"):
        raise folder.refusal("A dataset that is a JSON file is not converted.")
    if not folder.given:
        raise InputError(f"In {folder.file}, a dataset has no 'folder_path'.")
    files = places.files_in(folder)
    return Subset(
        last_part(folder.text()),
        {name: path for name, path in files.items() if "_controls" not in name.split("/")},  # its cache
        repeats,
        dataset["is_reg"].switch(),
        ("." + dataset["caption_ext"].text("txt").removeprefix("."),),
        dataset["default_caption"].text(),
        trigger=trigger,
        masks=places.files_in(dataset["mask_path"]) if dataset["mask_path"].given else {},
        controls=[places.files_in(*control) for control in _controls(dataset)] if converter.recipe == "pairs" else [],
    )


def _put_data_settings(converter: Converter, datasets: list[Table], train: Table) -> None:
    def keys(name: str) -> list[Key]:
        return [dataset[name] for dataset in datasets]

    sizes = []
    for dataset, key in zip(datasets, keys("resolution"), strict=True):
        sizes.append((dataset["folder_path"].text(), key, [key.as_number(side) for side in key.listed()] or [512]))
    converter.put_resolutions(sizes)
    batches = [first(key, train["batch_size"]) for key in keys("batch_size")]
    converter.put_shared("batch_size", batches, lambda key: key.whole(1))
    converter.put_shared("flip", keys("flip_x"), Key.switch)
    converter.put_caption_dropout(keys("caption_dropout_rate"))
    if train["cache_text_embeddings"].switch() or datasets[0]["cache_text_embeddings"].switch():
        for key in (*keys("shuffle_tokens"), *keys("token_dropout_rate"), *keys("keep_tokens")):
            key.settle("idle", "With cache_text_embeddings, ai-toolkit encodes each caption only once.")
        return
    converter.put_shared("shuffle_tags", keys("shuffle_tokens"), Key.switch)
    converter.put_shared("tag_dropout", keys("token_dropout_rate"), Key.number)
    converter.put_shared("keep_tags", keys("keep_tokens"), Key.whole)
    if converter.values["shuffle_tags"]:
        datasets[0]["shuffle_tokens"].settle("approximated", "The trigger word and the kept tags stay in front.")


def _put_data(converter: Converter, process: Table, train: Table, arch: str) -> None:
    datasets = process.sections("datasets")
    training = [one for one in datasets if not one["is_reg"].switch()] or [process.adopt(Table(process.file))]
    if _FAMILIES[arch][1] and (any(map(_controls, training)) or arch == "qwen_image_edit_plus"):
        converter.recipe = "pairs"
    _put_data_settings(converter, training, train)
    triggers = [first(one["trigger_word"], process["trigger_word"]) for one in training]
    is_shared = len({key.text() for key in triggers}) == 1
    for key in triggers:
        if is_shared and key.given:
            converter.put("trigger", key.text(), key)
        else:
            key.settle("carried", "It is put into this folder's captions.")
    folders = [first(one["dataset_path"], one["folder_path"]) for one in datasets]
    repeats = converter.put_repeats([(last_part(one["folder_path"].text()), one["num_repeats"]) for one in training])
    for dataset, folder in zip(datasets, folders, strict=True):
        for name in ("type", "is_reg", "caption_ext", "default_caption", "mask_path", folder.name):
            dataset[name].settle("carried", "It describes a folder of the dataset.")
        if not dataset["mask_path"].given:
            dataset["mask_min_value"].settle("idle", "There are no masks.")
        for key, _ in _controls(dataset):
            reads = converter.recipe == "pairs"
            key.settle("carried" if reads else "lost", "The pairs' inputs." if reads else "This base reads no input.")
        for name in ("resolution", "caption_dropout_rate") if dataset["is_reg"].switch() else ():
            if dataset[name].given and not dataset[name].equals(training[0][name].value):
                dataset[name].settle("approximated", "Regularisation pictures are treated as the others are.")
            dataset[name].settle("carried", "It is the same as for the other pictures.")
        own = "" if is_shared or dataset["is_reg"].on else dataset["trigger_word"].text(process["trigger_word"].text())
        count = repeats(dataset["num_repeats"])
        with converter.reading_data(folder if dataset["is_reg"].on else None):
            converter.subsets.append(_subset(converter, dataset, folder, count, own))
    if len(captions := {one["default_caption"].text() for one in training}) == 1 and any(captions):
        converter.values["prompt"] = captions.pop()  # so that it also serves another dataset


def _put_saving(converter: Converter, save: Table, sample: Table, name: str, slower: int) -> None:
    if (every := save["save_every"]).whole() > 0:
        converter.put("save_every", math.ceil(every.whole() / slower), every)
    if (kept := save["max_step_saves_to_keep"]).whole() > 0:
        converter.put("keep_checkpoints", kept.whole(), kept)
    converter.put_precision(save["dtype"])
    if (every := sample["sample_every"]).whole() > 0:
        converter.put_preview_interval("eval_every", math.ceil(every.whole() / slower), every)
    if (steps := sample["sample_steps"]).given:
        converter.put("preview_steps", steps.whole(), steps)
    if (guidance := sample["guidance_scale"]).given:
        converter.put("guidance", max(1, guidance.number()), guidance)
    key = first(sample["samples"], sample["prompts"])
    items = [one if isinstance(one, dict) else {"prompt": one} for one in key.listed()]
    prompts = [key.as_text(one.get("prompt")).replace("[name]", name).split(" --") for one in items]
    converter.put_previews(key, [prompt for prompt, *_ in prompts])
    if any(len(one) > 1 for one in (*items, *prompts)):
        key.settle("approximated", "The prompts are used, without the options that they have for themselves.")


def convert_ai_toolkit(name: str, content: dict[str, Any], places: Places) -> Conversion:
    converter = Converter("ai-toolkit", root := Table(name, content), places)
    process, job = _process(converter, root)
    converter.title, arch = job[:100], _put_model(converter, process.section("model"))
    if not process["network"].on:
        raise converter.refusal("names no network, and Diptych trains only LoRAs and their kin")
    is_unet, train = arch.startswith("sd"), process.section("train")
    _put_network(converter, process.section("network"), arch)
    slower = _put_training(converter, train, is_unet)
    _put_data(converter, process, train, arch)
    _put_saving(converter, process.section("save"), process.section("sample"), job, slower)
    return converter.finish(_DEFAULTS, _UNNEEDED)
