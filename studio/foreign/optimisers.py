"""Other trainers' optimisers. A learning rate means something only together with its optimiser."""

import re

from studio.foreign.converter import Converter
from studio.foreign.keys import Key, Table

_USUAL_RATE = 1e-4
# Lion takes steps of one size, and its authors give it a rate 3 to 10 times smaller than AdamW's.
_LION_TO_ADAMW = 3
_AS_IN_DIPTYCH = {"decouple": True, "use_bias_correction": True, "safeguard_warmup": True, "d_coef": 1, "d0": 1e-6}


def _choice(name: str, arguments: Table, rate: float, adafactor_adapts: bool) -> tuple[str, float | None, str]:
    """Diptych's optimiser, what the rates are multiplied by if they carry over, and how it differs."""
    adamw = "adamw8bit" if re.search("8(bit)?$", name) else "adamw"
    if re.fullmatch(r"(paged)?adamw(8|8bit|32bit)?", name):
        return adamw, 1, ""
    if name == "prodigy":
        return "prodigy", None, ""
    if name == "adafactor":
        switches = [arguments[key] for key in ("relative_step", "scale_parameter")]
        for key in (*switches, arguments["warmup_init"]):
            key.settle("carried", "It decides what takes Adafactor's place.")
        if any(key.switch(adafactor_adapts) for key in switches) or arguments["warmup_init"].switch():
            return "prodigy", None, "Set up like this it finds its own step size, so Prodigy takes its place."
    elif re.search("dadapt|prodigy|automagic", name) or (rate >= 0.1 and "sgd" not in name):
        return "prodigy", None, "It finds its own rate, so Prodigy takes its place."
    if "lion" in name:
        return adamw, _LION_TO_ADAMW, f"AdamW takes its place, at {_LION_TO_ADAMW} times the rate."
    if re.search("adam|adafactor|ademamix|came", name):
        return adamw, 1, "AdamW takes its place, at the same rate. Check the first previews."
    return adamw, None, "AdamW takes its place, at its usual rate."


def _put_arguments(converter: Converter, name: str, arguments: Table, scale: float) -> None:
    decay = arguments["weight_decay"]  # it acts in proportion to the rate
    converter.put("weight_decay", decay.number(0.01 if re.match("(paged)?adamw", name) else 0) / scale, decay)
    if (betas := arguments["betas"]).given and "lion" not in name:
        parts = re.findall(r"[^\s,()\[\]]+", betas.value) if isinstance(betas.value, str) else betas.listed()
        if len(parts) < 2:
            raise betas.refusal("It must be two numbers.")
        unlike = "" if betas.as_number(parts[0]) == 0.9 else "The first is always 0.9. The second is 'beta2'."
        converter.put("beta2", betas.as_number(parts[1]), betas, unlike)
    if converter.values["optimizer"] == "prodigy":
        for argument, fixed in _AS_IN_DIPTYCH.items():
            if (key := arguments[argument]).given:
                key.settle("carried" if key.equals(fixed) else "lost", f"Diptych's Prodigy always has {fixed}.")
            elif name == "prodigy" and argument in ("use_bias_correction", "safeguard_warmup"):
                key.settle("approximated", "Diptych's Prodigy always has this on.")


def put_optimiser(
    converter: Converter,
    key: Key,
    name: str,
    arguments: Table,
    rates: dict[str, tuple[Key, float]],
    adafactor_adapts: bool,
) -> None:
    """`rates` has lr and, if the text encoder is trained, text_encoder_lr."""
    name = name.lower().rpartition(".")[2]  # kohya takes any class by its import path
    optimiser, scale, unlike = _choice(name, arguments, rates["lr"][1], adafactor_adapts)
    converter.put("optimizer", optimiser, key, unlike)
    for setting, (rate_key, rate) in rates.items():
        if scale:
            converter.put(setting, float(f"{rate * scale:.12g}"), rate_key)
        elif optimiser == "prodigy":
            converter.values[setting] = _USUAL_RATE
            rate_key.settle("carried" if rate == 1 else "approximated", "Prodigy finds one rate for all layers.")
        else:
            converter.put(setting, _USUAL_RATE, rate_key, f"It says nothing of AdamW's rate, which is {_USUAL_RATE}.")
    if "text_encoder_lr" in rates and converter.values["adapter"] != "lora":
        converter.root["(text encoder)"].settle("approximated", "It gets a plain LoRA, whatever the UNet gets.")
    _put_arguments(converter, name, arguments, scale or 1)
