"""The model and the network that a kohya configuration trains."""

import re

from studio.foreign.converter import LINEAR_LAYERS, Converter
from studio.foreign.keys import Key, Table

# A word of the network's module or of the GUI's fields, and arguments that only this family's script has.
_OTHER_FAMILIES = {
    "Lumina": ("lumina", "gemma2"),
    "HunyuanImage": ("hunyuan", "byt5"),
    "Anima": ("anima", "qwen3"),
    "SD3": ("sd3", "clip_g"),
    "FLUX.1": ("flux", "ae t5xxl"),
    "Stable Cascade": ("cascade", "stage_c_checkpoint_path"),
}
# LyCORIS's presets: the layers beside convolutions, and whether convolutions and the text encoder are adapted.
_LYCORIS_PRESETS = {
    "full": (LINEAR_LAYERS, True, True),
    "full-lin": (LINEAR_LAYERS, False, True),
    "attn-mlp": (LINEAR_LAYERS, False, True),
    "attn-only": (["attention"], False, True),
    "unet-only": (LINEAR_LAYERS, True, False),
    "unet-transformer-only": (LINEAR_LAYERS, False, False),
    "unet-convblock-only": ([], True, False),
}
_WIDEST_LAYER, _EVEN_FACTOR = 10_240, 80  # of a UNet, which LoKr splits into 80 x 128 unless it is given a factor


def check_family(converter: Converter, arguments: Table) -> None:
    is_gui = arguments["LoRA_type"].given  # it keeps the fields of every family, whichever is ticked
    ticked = [name for name, key in arguments.items() if name.endswith("_checkbox") and key.on]
    words = " ".join([arguments["network_module"].text(), arguments["LoRA_type"].text(), *ticked]).lower()
    for title, (word, own) in _OTHER_FAMILIES.items():
        if word in words or (not is_gui and any(arguments[name].given for name in own.split())):
            raise converter.unknown_family(title)
    if arguments["v2"].switch():
        raise converter.unknown_family("Stable Diffusion 2")


def assignments(arguments: Table, name: str) -> Table:
    """The key=value words of network_args or optimizer_args. sd-scripts evaluates the values; here they stay text."""
    key, found = arguments[name], {}
    typed = re.sub(r",\s+(?=[\d.])", ",", key.value).replace('"', " ").split() if isinstance(key.value, str) else None
    for word in key.listed() if typed is None else typed:
        argument, equals, value = key.as_text(word).partition("=")
        if not equals:
            raise key.refusal("Each of its parts must be written as name=value.")
        found[argument.strip()] = value.strip(" '\"")
    key.settle("idle", "Its parts are listed by themselves.")
    return arguments.adopt(Table(arguments.file, found, f"{key.label}."))


def _put_adapter(converter: Converter, module: Key, network: Table) -> None:
    name, algorithm = module.text("networks.lora"), network["algo"]
    kind = algorithm.text("lora").lower() if name == "lycoris.kohya" else name.removeprefix("networks.")
    if kind not in ("lora", "locon", "lokr"):
        raise converter.unknown_network(algorithm if name == "lycoris.kohya" else module, kind)
    converter.put("adapter", "lokr" if kind == "lokr" else "lora", module)
    algorithm.settle("carried", "It chooses the adapter.")
    if kind == "lokr" and network["factor"].whole(-1) > 0:
        converter.put("lokr_factor", network["factor"].whole(), network["factor"])
    elif kind != "lokr" and name == "lycoris.kohya" and network["dora_wd"].switch():
        converter.put("adapter", "dora", network["dora_wd"])
    network["factor"].settle("idle", "It is off, or at its default.")


def put_network(converter: Converter, arguments: Table, network: Table) -> bool:
    """Returns whether the network can reach the text encoder."""
    _put_adapter(converter, module := arguments["network_module"], network)
    rank, alpha, is_lycoris = arguments["network_dim"], arguments["network_alpha"], module.equals("lycoris.kohya")
    size = rank.whole(4), alpha.number(1)
    if converter.values["adapter"] == "lokr" and network["full_matrix"].switch():
        network["full_matrix"].settle("carried", "The rank is set so high that no factor is split.")
        size = 10**5, 1
    if converter.values["adapter"] == "lokr" and is_lycoris and size[0] != size[1]:
        # LyCORIS ignores alpha in a layer whose second matrix is whole, as it is from half of that matrix's side on.
        factor = converter.values.get("lokr_factor")
        if 2 * size[0] >= _WIDEST_LAYER / min(factor or _EVEN_FACTOR, _EVEN_FACTOR):
            size = size[0], size[0]
        else:
            alpha.settle("approximated", "It scales every layer. LyCORIS ignores it in the narrowest ones.")
    converter.put_size(rank, size[0], alpha, size[1])
    layers, convolves, reaches_text = LINEAR_LAYERS, True, True
    if is_lycoris and (preset := network["preset"]).text("full") in _LYCORIS_PRESETS:
        layers, convolves, reaches_text = _LYCORIS_PRESETS[preset.text("full")]
        preset.settle("carried", "It chooses the layers.")
    converter.values["layers"] = list(layers)
    # Only LyCORIS adapts convolutions unasked.
    conv_rank, conv_alpha = network["conv_dim"], network["conv_alpha"]
    if convolves and (count := conv_rank.whole(size[0] if is_lycoris else 0)) > 0:
        converter.put_convolutions(conv_rank, count, conv_alpha, conv_alpha.number(size[1] if is_lycoris else 1))
    for key in (conv_rank, conv_alpha):
        key.settle("idle", "Convolutions are not adapted.")
    converter.put_dropout(network["dropout"] if network["dropout"].on else arguments["network_dropout"])
    if (weights := arguments["network_weights"]).given:
        converter.put_model("init_lora", weights)
    else:
        arguments["dim_from_weights"].settle("idle", "No weights are named.")
    return reaches_text
