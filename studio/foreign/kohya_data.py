"""The datasets of kohya's sd-scripts: a dataset config, or folders such as 10_name under train_data_dir."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studio.data.pictures.decode import is_picture
from studio.data.report import some
from studio.errors import InputError
from studio.foreign.conversion import Subset
from studio.foreign.converter import MOST_FOLDER_REPEATS, Converter
from studio.foreign.keys import Key, Table, first, parse
from studio.foreign.places import last_part
from studio.presets import preset_text
from studio.text import plural, read_text

_AS_ARGUMENT = {"batch_size": "train_batch_size", "num_repeats": "dataset_repeats"}


class Chain:
    """A subset's key is looked for in itself, then its dataset, then [general], then the training arguments."""

    def __init__(self, tables: Sequence[Table], arguments: Table) -> None:
        self.tables, self.arguments = tables, arguments

    def __getitem__(self, name: str) -> Key:
        return first(*(table[name] for table in self.tables), self.arguments[_AS_ARGUMENT.get(name, name)])


def _chains(converter: Converter, arguments: Table) -> list[Chain]:
    """One for each subset. Without a dataset config there is one, of the arguments alone."""
    config = arguments if arguments["datasets"].given else None
    if config is None and (named := arguments["dataset_config"]).given:
        with converter.reading_data():
            name = last_part(named.text().strip('"'))
            content = parse(preset_text(converter.places.file(named), name), name)
            if not (table := Table(name, content))["datasets"].given:
                raise named.refusal("That file has no [[datasets]].")
            config = arguments.adopt(table)
        if config is None:
            named.settle("lost", "It cannot be read, so check the resolution, the batch size and the repeats.")
        named.settle("carried", "It describes the dataset.")
    if config is None:
        return [Chain([], arguments)]
    general, datasets = config.section("general"), config.sections("datasets")
    chains = [Chain([one, dataset, general], arguments) for dataset in datasets for one in dataset.sections("subsets")]
    for chain in [chain for chain in chains if chain["num_repeats"].whole(1) < 1]:
        chains.remove(chain)
        for key in chain.tables[0].values():
            key.settle("idle", "kohya leaves out a subset without repeats.")
    return chains or [Chain([general, *datasets[:1]], arguments)]


def _side(key: Key, default: float) -> float:
    sides = re.findall(r"[^\s,x()\[\]]+", key.value) if isinstance(key.value, str) else key.listed()
    if len(sides) > 2 or any(key.as_number(side) <= 0 for side in sides):
        raise key.refusal("It must be one size in pixels, or a width and a height.")
    return math.sqrt(key.as_number(sides[0]) * key.as_number(sides[-1])) if sides else default


def _put_settings(converter: Converter, chains: list[Chain], resolution: int) -> None:
    def keys(name: str) -> list[Key]:
        return [chain[name] for chain in chains]

    sizes = [(one["image_dir"].text(), key := one["resolution"], [_side(key, resolution)]) for one in chains]
    converter.put_resolutions(sizes)
    converter.put_shared("batch_size", keys("batch_size"), lambda key: key.whole(1))
    converter.put_shared("flip", keys("flip_aug"), Key.switch)
    converter.put_shared("shuffle_tags", keys("shuffle_caption"), Key.switch)
    converter.put_shared("keep_tags", keys("keep_tokens"), Key.whole)
    converter.put_shared("tag_dropout", keys("caption_tag_dropout_rate"), Key.number)
    converter.put_shared("regularisation_weight", keys("prior_loss_weight"), lambda key: key.number(1))
    converter.put_caption_dropout(keys("caption_dropout_rate"))
    for key in keys("enable_bucket"):
        if key.switch():
            key.settle("carried", "Pictures always keep their shape.")
        else:
            key.settle("approximated", "Pictures keep their shape, where kohya would crop them all to one.")


def _pictures_at_top(key: Key, files: dict[str, Path]) -> dict[str, Path]:
    if deeper := [name for name in files if "/" in name and is_picture(name)]:
        key.settle("approximated", f"Pictures in sub-folders are left out, as kohya leaves them: {some(deeper)}.")
    return {name: path for name, path in files.items() if "/" not in name}


def _listed_captions(converter: Converter, key: Key) -> dict[str, str]:
    key.settle("carried", "It lists the pictures and their captions.")
    try:
        records = parse(read_text(converter.places.file(key)), f"{Path(last_part(key.text())).stem}.json")
    except OSError as error:
        raise key.refusal(f"It cannot be read: {error.strerror}.") from error
    if not isinstance(records, dict) or not all(isinstance(record, dict) for record in records.values()):
        raise key.refusal("That file must have a record for each picture.")
    captions = {}
    for path, record in records.items():
        stem = name.rpartition(".")[0] if is_picture(name := last_part(path)) else name
        captions[stem] = ", ".join(filter(None, (key.as_text(record.get(part)) for part in ("caption", "tags"))))
    return captions


def _holds_masks(chain: Chain) -> bool:
    """The same key names the inputs of a ControlNet, and a dataset config alone does not say which it is for."""
    return chain["masked_loss"].switch() or "mask" in last_part(chain["conditioning_data_dir"].text()).lower()


def _captioned(chain: Chain, is_alone: bool) -> Subset:
    """A subset as far as the captions' keys describe it."""
    suffix = first(chain["caption_extention"], chain["caption_extension"])  # sd-scripts knows both spellings
    prefix, ending, wildcard = (chain[name] for name in ("caption_prefix", "caption_suffix", "enable_wildcard"))
    for key in (suffix, prefix, ending):
        key.settle("carried", "It is applied to the captions.")
    if wildcard.switch():
        wildcard.settle("approximated", "A caption's lines are alternatives. {a|b} stays as it is written.")
    # A dataset config leaves the extension to the training config, which is not known if it is alone.
    unnamed = (".txt", ".caption") if is_alone else (".caption",)
    return Subset(
        "",
        {},
        caption_suffixes=("." + suffix.text().removeprefix("."),) if suffix.given else unnamed,
        prefix=prefix.text(),
        suffix=ending.text(),
        lines="alternatives" if wildcard.switch() else "first",
    )


def _filled(converter: Converter, chain: Chain, subset: Subset, folder: Key, listing: Key) -> Subset:
    files = _pictures_at_top(folder, converter.places.files_in(folder))
    subset = replace(subset, name=last_part(folder.text()), files=files)
    if listing.given:
        subset.listed_captions = _listed_captions(converter, listing)
    if (beside := chain["conditioning_data_dir"]).given and _holds_masks(chain):
        subset.masks = converter.places.files_in(beside)
    elif beside.given:
        subset.controls = [converter.places.files_in(beside)]
    return subset


def _add_subsets(converter: Converter, chains: list[Chain], is_alone: bool) -> None:
    training = [chain for chain in chains if not chain["is_reg"].switch()]
    repeats = converter.put_repeats([(last_part(one["image_dir"].text()), one["num_repeats"]) for one in training])
    seen: dict[tuple[str, bool], int] = {}
    for chain in chains:
        folder, tokens, count = chain["image_dir"], chain["class_tokens"], repeats(chain["num_repeats"])
        is_reg = chain["is_reg"].switch()
        chain["is_reg"].settle("carried", "Whether these are regularisation pictures.")
        folder.settle("carried", "A folder of the dataset.")
        tokens.settle("carried", "The caption of this folder's pictures that have none.")
        subset = replace(
            _captioned(chain, is_alone), repeats=count, is_regularisation=is_reg, default_caption=tokens.text()
        )
        chain["metadata_file"].settle("carried", "It lists the pictures and their captions.")
        if (folder.text(), is_reg) in seen:  # at another resolution
            if seen[folder.text(), is_reg] != count:
                chain["num_repeats"].settle("approximated", "A folder has the same repeats at every resolution.")
            continue
        seen[folder.text(), is_reg] = count
        with converter.reading_data(folder if is_reg else None):
            if not folder.given:
                raise InputError(f"In {chain.tables[0].file}, a subset has no 'image_dir'.")
            converter.subsets.append(_filled(converter, chain, subset, folder, chain["metadata_file"]))
    if len(tokens_of_all := {chain["class_tokens"].text() for chain in training}) == 1 and any(tokens_of_all):
        converter.values["prompt"] = tokens_of_all.pop()  # so that it also serves another dataset


def _add_numbered_folders(converter: Converter, key: Key, like: Subset) -> None:
    folders: dict[str, Subset] = {}
    skipped = []
    for name, path in converter.places.files_in(key).items():
        folder, _, file = name.partition("/")
        count, _, tokens = folder.partition("_")
        if file and "/" not in file and count.isdecimal() and len(count) < 10 and int(count):
            if (repeats := int(count)) > MOST_FOLDER_REPEATS:
                key.settle("approximated", f"A folder has {MOST_FOLDER_REPEATS} repeats at most.")
            new = replace(
                like, name=folder, files={}, repeats=min(repeats, MOST_FOLDER_REPEATS), default_caption=tokens
            )
            folders.setdefault(folder, new).files[file] = path
        elif is_picture(name):
            skipped.append(name)
    if not folders:
        raise key.refusal("It has no folders such as 10_name, in which kohya looks for the pictures.")
    if skipped:
        left = f"{plural(len(skipped), 'picture')} outside folders such as 10_name"
        key.settle("approximated", f"As in kohya, this leaves out {left}: {some(skipped)}.")
    converter.subsets += folders.values()


def _add_directories(converter: Converter, chain: Chain) -> None:
    like, folder, others = _captioned(chain, False), chain["train_data_dir"], chain["reg_data_dir"]
    folder.settle("carried", "The dataset.")
    others.settle("carried", "The regularisation pictures.")
    if folder.given and (chain["in_json"].given or chain["conditioning_data_dir"].given):
        like.repeats = converter.put_repeats([(last_part(folder.text()), chain["num_repeats"])])(chain["num_repeats"])
        with converter.reading_data():
            converter.subsets.append(_filled(converter, chain, like, folder, chain["in_json"]))
    elif folder.given:
        chain["num_repeats"].settle("idle", "The folders' names give the repeats.")
        with converter.reading_data():
            _add_numbered_folders(converter, folder, like)
    if folder.given and others.given:
        with converter.reading_data(others):
            _add_numbered_folders(converter, others, replace(like, is_regularisation=True))


def put_data(converter: Converter, arguments: Table, resolution: int, is_alone: bool) -> None:
    """`resolution` serves if the file names none. A dataset config `is_alone` if there is no training config."""
    chains = _chains(converter, arguments)
    for chain in chains:
        if (beside := chain["conditioning_data_dir"]).given and _holds_masks(chain):
            chain["masked_loss"].settle("carried", "Only the masks' white parts are learnt from.")
            beside.settle("carried" if chain["masked_loss"].on else "approximated", "Its pictures are taken as masks.")
        elif beside.given:
            converter.recipe = "pairs"
            beside.settle("approximated", "Its pictures are the inputs of pairs. For masks, set masked_loss.")
    _put_settings(converter, [chain for chain in chains if not chain["is_reg"].switch()] or chains, resolution)
    for chain in (chain for chain in chains if chain["is_reg"].switch()):
        for name in ("resolution", "batch_size", "enable_bucket", "flip_aug", "shuffle_caption", "keep_tokens"):
            if not chain[name].fate:
                chain[name].settle("approximated", "Regularisation pictures are treated as the others are.")
    if chains[0].tables or arguments["dataset_config"].given:
        for name in ("train_data_dir", "reg_data_dir", "in_json"):
            arguments[name].settle("idle", "kohya ignores it beside a dataset config.")
    if chains[0].tables:
        _add_subsets(converter, chains, is_alone)
    elif not arguments["dataset_config"].given:
        _add_directories(converter, chains[0])
