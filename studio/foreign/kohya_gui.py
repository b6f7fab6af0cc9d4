"""Turns the form that kohya's GUI saves into the arguments that the GUI would give sd-scripts."""

import re
import shlex

from studio.foreign.converter import Converter
from studio.foreign.keys import Key, Table, first

_RENAMED = {"optimizer": "optimizer_type", "max_resolution": "resolution", "lora_network_weights": "network_weights"}
_BLOCKS = "down_lr_weight mid_lr_weight up_lr_weight block_lr_zero_threshold block_dims block_alphas conv_block_dims "
_KOHYAS = _BLOCKS + "conv_block_alphas rank_dropout module_dropout"
_LYCORIS = (
    "LyCORIS_preset conv_dim conv_alpha use_tucker rank_dropout rank_dropout_scale module_dropout bypass_mode dora_wd "
    "use_scalar train_norm"
)
# The module, its algorithm, and the fields that the GUI hands to it.
_NETWORKS = {
    "Standard": ("networks.lora", "", _KOHYAS),
    "Kohya LoCon": ("networks.lora", "", f"{_KOHYAS} conv_dim conv_alpha"),
    "Kohya LoKr": ("networks.lokr", "", "conv_dim conv_alpha use_tucker factor rank_dropout module_dropout"),
    "LoCon": ("lycoris.kohya", "locon", _LYCORIS),
    "LyCORIS/LoCon": ("lycoris.kohya", "locon", _LYCORIS),
    "LyCORIS/LoKr": ("lycoris.kohya", "lokr", f"{_LYCORIS} factor use_cp decompose_both"),
}
_OF_SOME_NETWORK = {
    *" ".join(fields for _, _, fields in _NETWORKS.values()).split(),
    *("unit", "train_on_input", "constrain", "rescaled", "conv_dims", "conv_alphas", "train_blocks"),
}
_OF_OTHER_MODELS = re.compile(
    r"(flux1|sd3|hunyuan|anima|lumina|t5xxl|clip_[lg]|ggpo|logit|show_timesteps)(_.*)?|ae|model_type|mode_scale|"
    r"apply_t5_attn_mask|discrete_flow_shift|guidance_scale|model_prediction_type|timestep_sampling|weighting_scheme|"
    r"train_(double|single)_block_indices"
)


def _words(key: Key) -> list[str]:
    lexer = shlex.shlex(key.text(), posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""  # a backslash is part of a Windows path
    try:
        return list(lexer)
    except ValueError:
        raise key.refusal("A quotation mark in it is not closed.") from None


def _add_typed_arguments(form: Table) -> None:
    """They go on sd-scripts' command line, and so overrule the form."""
    if not (typed := form["additional_parameters"]).given:
        return
    flags: dict[str, list[str]] = {}
    values = stray = list[str]()
    for word in _words(typed):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            values = flags[name] = [value] if value else []
        else:
            values.append(word)
    typed.value = " ".join([*stray, *(f"--{name}" for name in flags)])  # a value may be a secret
    typed.settle("lost" if stray else "carried", "Each flag is listed by itself, and other words are not read.")
    for name, given in flags.items():
        key = Key(form.file, f"--{name}", name, given if len(given) > 1 else given[0] if given else True)
        form[f"(overruled) {name}"], form[name] = form[name], first(key, form[name])


def _drop(form: Table, name: str, why: str) -> None:
    """It is still listed, but no longer found under its name."""
    form[name].settle("idle", why)
    form[f"(unused) {name}"] = form.pop(name)


def _choose_rates(form: Table) -> None:
    """A rate of 0 turns its part off, unless both are 0."""
    unet, text = form["unet_lr"], form["text_encoder_lr"]
    if unet.given and bool(unet.number()) != bool(text.number()):
        form["network_train_unet_only" if unet.number() else "network_train_text_encoder_only"] = Key(
            form.file, (text if unet.number() else unet).label, "", True
        )
    for name in ("unet_lr", "text_encoder_lr"):
        if not form[name].number():
            _drop(form, name, "It is off.")


def _choose_length(form: Table) -> None:
    for name in ("max_train_epochs", "max_train_steps", "seed", "max_timestep"):
        if not form[name].on:
            _drop(form, name, "It is off.")
    # With a dataset config the GUI cannot count the pictures, and leaves the length to sd-scripts.
    if not any(form[name].given for name in ("max_train_epochs", "max_train_steps", "dataset_config")):
        form["max_train_epochs"] = form.pop("epoch", form["max_train_epochs"])
    elif form["epoch"].given:
        form["epoch"].settle("idle", "The GUI ignores it beside max_train_steps, max_train_epochs or dataset_config.")
    if form["lr_warmup_steps"].number():
        _drop(form, "lr_warmup", "lr_warmup_steps takes its place.")
    elif form["lr_warmup"].number():
        _drop(form, "lr_warmup_steps", "It is off.")


def _choose_noise(form: Table) -> None:
    kind = form["noise_offset_type"]
    kind.settle("idle", "It only chooses among other keys.")
    unused = "noise_offset adaptive_noise_scale" if kind.equals("Multires") else "multires_noise_iterations"
    for name in unused.split() if kind.given else ():
        _drop(form, name, "noise_offset_type turns it off.")


def as_arguments(converter: Converter, form: Table) -> Table:
    """Changes the form in place, and returns its network's arguments."""
    kind = form["LoRA_type"]
    if kind.text() not in _NETWORKS:
        raise converter.unknown_network(kind, kind.text("nothing"))
    module, algorithm, fields = _NETWORKS[kind.text()]
    kind.settle("carried", "It chooses the adapter and its layers.")
    for old, new in _RENAMED.items():
        if old in form and not form[new].given:
            form[f"(empty) {new}"], form[new] = form[new], form.pop(old)
    network = form.adopt(Table(form.file))
    for name in [name for name in form if name in _OF_SOME_NETWORK or _OF_OTHER_MODELS.fullmatch(name)]:
        if name in fields.split():
            network[name.removeprefix("LyCORIS_")] = form.pop(name)
        else:
            _drop(form, name, "It belongs to another kind of network or model.")
    form["network_module"] = Key(form.file, kind.label, "", module)
    network["algo"] = Key(form.file, kind.label, "", algorithm)
    _choose_rates(form)
    _choose_length(form)
    _choose_noise(form)
    _add_typed_arguments(form)
    return network
