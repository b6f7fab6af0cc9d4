"""Configurations of kohya's sd-scripts and of its GUI. A key that the file lacks has sd-scripts' default."""

import re
from typing import Any

from studio.errors import InputError
from studio.foreign.conversion import Conversion
from studio.foreign.converter import SD15, Converter
from studio.foreign.keys import Key, Table, first, parse
from studio.foreign.kohya_data import put_data
from studio.foreign.kohya_gui import as_arguments
from studio.foreign.kohya_network import assignments, check_family, put_network
from studio.foreign.optimisers import put_optimiser
from studio.foreign.places import Places, last_part
from studio.presets import preset_text

_DEFAULTS = {
    "max_timestep": 1000,
    "loss_type": "l2",
    "caption_separator": ",",
    "token_warmup_min": 1,
    "network_multiplier": 1,
    "weighting_scheme": "uniform",
    "eps": 1e-8,
}
_UNNEEDED = {
    r"output_.*|log(ging)?_.*|(use_)?wandb.*|huggingface_.*|.*_huggingface|async_upload|(no_)?metadata(_.*)?|"
    r"training_comment|console_log_.*|config_file|model_list|save_(state.*|model_as|as_bool|last_n_.*_state)|"
    r"use_safetensors|tokenizer_cache_dir|sample_at_first|debug_dataset": (
        "Diptych keeps its own records, in the run's folder."
    ),
    r".*cache.*|xformers|sdpa|mem_eff_.*|.*data_loader.*|num_(cpu_threads_per_process|machines|processes)|"
    r"(low|high)v?ram|mixed_precision|full_[bf]+p?16|fp8_base.*|gradient_checkpointing|(sdxl_)?no_half_vae|"
    r"(vae|text_encoder)_batch_size|dynamo_.*|torch_compile|gpu_ids|main_process_port|ddp_.*|bypass_mode|"
    r"extra_accelerate_launch_args|disable_mmap.*|fused_backward_pass|blocks_to_swap|cpu_offload_checkpointing": (
        "Diptych chooses this itself, to suit the computer."
    ),
    r"(min|max)_bucket_reso|bucket_reso_steps": "Diptych chooses the shapes itself.",
    r"max_token_length": "Captions are always read whole.",
    r"sample_sampler": "Previews use Diptych's own sampler.",
    r"huber_.*|multires_noise_discount|.*_random_strength|rank_dropout_scale|validation_seed|noise_offset_type": (
        "It only tunes another key."
    ),
}
_SCHEDULES = {"constant_with_warmup": "constant", "cosine_with_restarts": "cosine", "polynomial": "linear"}


def _arguments(name: str, content: dict[str, Any]) -> Table:
    """sd-scripts ignores the names of a training config's sections, and a later key wins."""
    table, has_sections = Table(name), "LoRA_type" not in content  # the GUI's form is flat
    for section, inside in content.items():
        is_section = has_sections and isinstance(inside, dict) and not (section == "general" and "datasets" in content)
        for key, value in inside.items() if is_section else [(section, inside)]:
            if key in table:
                table[f"(overruled) {section}.{key}"] = table[key]
                table[key].settle("idle", "It is given again further down.")
            table[key] = Key(name, key, key, value)
    return table


def _put_base(converter: Converter, arguments: Table) -> None:
    base, ticked, skip = arguments["pretrained_model_name_or_path"], arguments["sdxl"], arguments["clip_skip"]
    # Only the GUI says which family it is. Otherwise the script that was run did, and the base itself will.
    is_sdxl = ticked.switch() if "LoRA_type" in arguments else converter.values["resolution"] > 768
    is_sdxl |= "xl" in last_part(base.text()).lower()
    ticked.settle("carried", "It tells the family.")
    converter.start_from("images-sdxl" if is_sdxl else "pairs-sd15", "base")
    converter.values["guidance"] = 7.5  # of kohya's samples
    if base.given:
        converter.put_model("base", base)
    else:
        base.settle("approximated", f"No model is named, so {converter.values['base']} is used.")
    if is_sdxl or skip.whole() <= 1:
        skip.settle("idle", "SDXL ignores it." if is_sdxl else "It is off, or at its default.")
    if (key := arguments["v_parameterization"]).switch():
        key.settle("approximated", "Diptych reads from the base itself whether it predicts v.")
    converter.put_vae(arguments["vae"])


def _put_rates(converter: Converter, arguments: Table, reaches_text: bool) -> None:
    shared, unet_only = arguments["learning_rate"], arguments["network_train_unet_only"]
    unet, text = (arguments[name] if arguments[name].listed() else shared for name in ("unet_lr", "text_encoder_lr"))
    if arguments["network_train_text_encoder_only"].switch() or not unet.number(1):
        advice = "Diptych always trains the UNet too. Give 'unet_lr' a value, such as 0.0001."
        raise converter.refusal("trains only the text encoder", advice)
    rates = {"lr": (unet, unet.number(2e-6))}
    each = [text.as_number(rate) for rate in text.listed()] or [2e-6]
    if reaches_text and each[0] and not unet_only.switch():
        rates["text_encoder_lr"] = text, each[0]
        if len(set(each)) > 1:
            text.settle("approximated", "Both text encoders get the first rate.")
    unet_only.settle("carried", "Whether the text encoder is left as it is.")
    arguments["text_encoder_lr"].settle("idle", "The text encoder is not trained.")
    shared.settle("idle", "unet_lr and text_encoder_lr take its place.")
    name, key = "AdamW", arguments["optimizer_type"]
    for flag, meant in (("use_8bit_adam", "AdamW8bit"), ("use_lion_optimizer", "Lion")):
        if arguments[flag].switch() and not key.given:
            name, key = meant, arguments[flag]
    name = arguments["optimizer_type"].text(name)
    put_optimiser(converter, key, name, assignments(arguments, "optimizer_args"), rates, adafactor_adapts=True)
    converter.put("max_grad_norm", arguments["max_grad_norm"].number(1), arguments["max_grad_norm"])


def _put_schedule(converter: Converter, arguments: Table) -> None:
    key = first(arguments["lr_scheduler_type"], arguments["lr_scheduler"])
    name = key.text("constant").lower()
    schedule = _SCHEDULES.get(name, name)
    if schedule in ("constant", "linear", "cosine"):
        converter.put("schedule", schedule, key)
    else:
        schedule = next((word for word in ("cosine", "linear") if word in name), "constant")
        converter.put("schedule", schedule, key, f"The schedule is {schedule}, over the whole run.")
    for tuned, tuning in (("cosine_with_restarts", "lr_scheduler_num_cycles"), ("polynomial", "lr_scheduler_power")):
        if name == tuned and arguments[tuning].number(1) != 1:
            arguments[tuning].settle("lost", f"The rate falls once, as '{schedule}' has it.")
        arguments[tuning].settle("idle", "It does not change this schedule.")
    percent, steps = arguments["lr_warmup"], arguments["lr_warmup_steps"]
    warmup = first(percent, steps) if percent.on else steps
    amount = warmup.number() / (100 if percent.on else 1)
    if amount and (name == "constant" or key.name == "lr_scheduler_type"):
        warmup.settle("idle", "kohya has no warm-up with this schedule.")
    elif 0 < amount < 1 or (amount and warmup.name == "lr_warmup"):
        converter.put("warmup_share", amount, warmup)
    elif amount:
        converter.put("warmup_steps", warmup.whole(), warmup)


def _put_length(converter: Converter, arguments: Table) -> None:
    length = first(epochs := arguments["max_train_epochs"], arguments["max_train_steps"])
    converter.put("epochs" if length is epochs else "steps", length.whole(1600), length)
    if not length.given:
        length.settle("approximated", "No length is given, so the run takes sd-scripts' default of 1,600 steps.")
    arguments["epoch"].settle("idle", "sd-scripts does not read it.")
    converter.put("grad_accum", (key := arguments["gradient_accumulation_steps"]).whole(1), key)
    if (seed := arguments["seed"]).given and seed.whole() >= 0:
        converter.put("seed", seed.whole(), seed)
    converter.put("min_snr_gamma", (key := arguments["min_snr_gamma"]).number(), key)


def _put_saving(converter: Converter, arguments: Table) -> None:
    steps, epochs, last = (arguments[f"save_{end}"] for end in ("every_n_steps", "every_n_epochs", "last_n_epochs"))
    unlike = "" if last.on else "Checkpoints are saved as often, but only the newest are kept. See 'keep_checkpoints'."
    if steps.whole() > 0:
        converter.put("save_every", steps.whole(), steps, unlike)
        if epochs.on:
            epochs.settle("lost", "A run has one interval for checkpoints, and takes that of save_every_n_steps.")
    elif epochs.whole() > 0:
        converter.put("saves_per_epoch", 1 / epochs.whole(), epochs, unlike)
    if last.whole() > 0:
        converter.put("keep_checkpoints", max(1, last.whole() // max(1, epochs.whole())), last)
    converter.put_precision(arguments["save_precision"])
    steps, epochs = arguments["sample_every_n_steps"], arguments["sample_every_n_epochs"]
    if epochs.whole() > 0:
        converter.put_preview_interval("evals_per_epoch", 1 / epochs.whole(), first(epochs, steps))
    elif steps.whole() > 0:
        converter.put_preview_interval("eval_every", steps.whole(), steps)


def _samples(converter: Converter, key: Key, is_gui: bool) -> list[dict[str, Any]]:
    """The GUI holds the lines themselves, and sd-scripts the path of a text, TOML or JSON file."""
    name = "" if is_gui else last_part(key.text())
    text = key.text() if is_gui else preset_text(converter.places.file(key), name)
    lines: Any = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if name.lower().endswith(".json"):
        lines = parse(text, name)
    elif name.lower().endswith(".toml"):
        shared = parse(text, name).get("prompt")
        subsets = shared.pop("subset", None) if isinstance(shared, dict) else None
        lines = [shared | one for one in subsets if isinstance(one, dict)] if isinstance(subsets, list) else None
    if not isinstance(lines, list):
        raise InputError(f"{name} holds no list of prompts.")
    samples = []
    for line in lines:
        if not isinstance(line, dict):
            prompt, *options = key.as_text(line).split(" --")
            flags = dict(option.partition(" ")[::2] for option in options)
            line = {{"s": "sample_steps", "l": "scale"}.get(flag, flag): value for flag, value in flags.items()}
            line["prompt"] = prompt
        samples.append(line)
    return samples


def _put_samples(converter: Converter, key: Key, is_gui: bool) -> None:
    try:
        samples = _samples(converter, key, is_gui)
        converter.put_previews(key, [key.as_text(sample.get("prompt")) for sample in samples])
        for option, setting in (("sample_steps", "preview_steps"), ("scale", "guidance")):
            if samples and option in samples[0]:
                converter.values[setting] = min(max(1, key.as_number(samples[0][option])), 1000)
    except InputError as error:
        key.settle("lost", f"{error} Previews use the held-out captions.")
        return
    if any(sample.keys() - {"prompt"} for sample in samples):
        key.settle("approximated", "Previews take the first prompt's steps and guidance, and no other options.")


def _check_trains_network(converter: Converter, arguments: Table) -> None:
    if arguments["token_string"].given or arguments["num_vectors_per_token"].given:
        raise converter.refusal("trains a textual inversion, and Diptych trains only LoRAs and their kin")
    if not any(re.match("network_|unet_lr|LoRA_type", name) and key.given for name, key in arguments.items()):
        raise converter.refusal(
            "names no network, so it trains a whole model, and Diptych trains only LoRAs and their kin"
        )


def _convert_dataset_config(converter: Converter, arguments: Table) -> None:
    put_data(converter, arguments, 1024, is_alone=True)
    own, preset = converter.values, f"{converter.recipe}-sdxl"
    converter.values = {}
    converter.start_from(preset)
    converter.values |= own | ({"base": SD15} if own["resolution"] <= 768 else {})
    said = f"The file describes only a dataset. The rest is as in {preset}, on {converter.values['base']}."
    arguments["(training)"].settle("approximated", said)


def convert_kohya(name: str, content: dict[str, Any], places: Places) -> Conversion:
    converter = Converter("kohya", arguments := _arguments(name, content), places)
    if "datasets" in content and content.keys() <= {"general", "datasets"}:
        _convert_dataset_config(converter, arguments)
        return converter.finish(_DEFAULTS, _UNNEEDED)
    check_family(converter, arguments)
    _check_trains_network(converter, arguments)
    is_gui = arguments["LoRA_type"].given
    if not arguments["output_name"].equals("last"):  # the GUI's default
        converter.title = arguments["output_name"].text()[:100]
    network = as_arguments(converter, arguments) if is_gui else Table(name)
    if not is_gui:
        del arguments["LoRA_type"]
    network |= assignments(arguments, "network_args")
    _put_rates(converter, arguments, put_network(converter, arguments, network))
    _put_schedule(converter, arguments)
    _put_length(converter, arguments)
    _put_saving(converter, arguments)
    is_sdxl = arguments["sdxl"].switch() or "xl" in last_part(arguments["pretrained_model_name_or_path"].text()).lower()
    put_data(converter, arguments, 1024 if is_sdxl else 512, is_alone=False)
    _put_base(converter, arguments)
    if (prompts := arguments["sample_prompts"]).given:
        _put_samples(converter, prompts, is_gui and not prompts.label.startswith("--"))
    return converter.finish(_DEFAULTS, _UNNEEDED)
