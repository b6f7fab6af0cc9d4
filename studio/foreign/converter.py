"""What converting has in common, whichever trainer wrote the file."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from studio.data.pictures.model import TRIGGER, with_trigger
from studio.data.pictures.names import kohya_folder
from studio.errors import InputError
from studio.files import safe_name
from studio.foreign.conversion import Conversion, Note, Subset
from studio.foreign.keys import Key, Table
from studio.foreign.places import Places
from studio.models.model_files import is_hub_name
from studio.presets import SHIPPED, Preset, read_preset
from studio.recipes.registry import get_recipe

SD15 = "stable-diffusion-v1-5/stable-diffusion-v1-5"
LINEAR_LAYERS, CONVOLUTIONS = ["attention", "projections", "feedforward"], ["convolutions", "resampling"]
MOST_FOLDER_REPEATS = 999
_RENAMED = {"runwayml/stable-diffusion-v1-5": SD15}
_PRECISIONS = {"fp16": "fp16", "float16": "fp16", "bf16": "bf16", "bfloat16": "bf16"}
_LARGEST_RANK = 4096
_DEFAULT_CAPTIONS = {"class_tokens", "default_caption"}
_OF_THE_DATASET = {
    *("train_data_dir", "reg_data_dir", "image_dir", "folder_path", "dataset_path", "is_reg", "num_repeats"),
    *("in_json", "metadata_file", "conditioning_data_dir", "mask_path", "control_path", "trigger_word"),
    *("caption_prefix", "caption_suffix", "enable_wildcard", *_DEFAULT_CAPTIONS),
}
INSTEAD = "Drop its pictures on the Data tab, or give them with --data, and choose one of Diptych's presets."


def _in_words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


class Converter:
    def __init__(self, trainer: str, root: Table, places: Places) -> None:
        self.trainer, self.root, self.places = trainer, root, places
        self.recipe = "images"
        self.values: dict[str, Any] = {}
        self.subsets: list[Subset] = []
        self.data_problems: list[str] = []
        self.warnings: list[str] = []
        self.title = ""
        self._origins: dict[str, Key] = {}
        self._in_settings: set[str] = set()
        """The labels of the keys that became settings."""

    def refusal(self, what: str, advice: str = INSTEAD) -> InputError:
        return InputError(f"{self.root.file} {what}. {advice}")

    def unknown_family(self, title: str) -> InputError:
        families = "SDXL, SD1.5, FLUX.2 klein, FLUX 3 klein, Z-Image, Qwen-Image and Qwen-Image-Edit"
        return self.refusal(f"trains {title}, which Diptych cannot train", f"It has {families}. {INSTEAD}")

    def unknown_network(self, key: Key, title: str) -> InputError:
        advice = (
            f"It has LoRA, LoCon, DoRA and LoKr. Change '{key.label}' to one of those, and check the rank and rate."
        )
        return self.refusal(f"trains {title[:60]}, a kind of network that Diptych lacks", advice)

    def start_from(self, preset: str, *keys: str) -> None:
        """Takes these values of a shipped preset or, with none named, all."""
        values = read_preset(SHIPPED / f"{preset}.yaml").values
        self.values |= {key: value for key, value in values.items() if key in keys or not keys}

    def put(self, setting: str, value: Any, key: Key, unlike: str = "") -> None:
        """`unlike` says how the setting falls short of the key."""
        self.values[setting], self._origins[setting] = value, key
        self._in_settings.add(key.label)
        key.settle("approximated" if unlike else "carried", unlike or f"Sets {setting} to {_in_words(value)[:100]}.")

    def put_shared(self, setting: str, keys: Sequence[Key], read: Callable[[Key], Any]) -> None:
        """For what the other trainer lets each folder have for itself. The first folder decides."""
        self.put(setting, value := read(keys[0]), keys[0])
        for key in keys[1:]:
            differs = f"One value serves all folders, so {setting} is {_in_words(value)}, as for the first."
            self.put(setting, value, key, "" if read(key) == value else differs)

    def put_model(self, setting: str, key: Key) -> None:
        """One that is not here stays as it was written. The plan then refuses it, and the user names another."""
        written = key.text().strip('"')
        try:
            self.put(setting, str(self.places.on_disk(key, written)), key)
        except InputError:
            if setting == "base" and is_hub_name(written):
                self.put(setting, _RENAMED.get(written, written), key)
            else:
                self.put(setting, written, key, f"It cannot be found from here. Correct the setting '{setting}'.")

    def put_vae(self, key: Key) -> None:
        if key.text().strip('"').lower().endswith(".safetensors"):
            self.put_model("vae_file", key)
        elif key.given:
            key.settle("lost", "The base's own VAE is used. Another can be given only as a .safetensors file.")

    def put_precision(self, key: Key) -> None:
        if key.given:
            self.put("export_precision", _PRECISIONS.get(key.text().lower(), "fp32"), key)

    def put_size(self, rank_key: Key, rank: int, alpha_key: Key, alpha: float) -> None:
        if self.values.get("adapter") == "lokr" and rank > _LARGEST_RANK:
            # LyCORIS's way to ask for a second factor that is not split. It then does not scale the update.
            self.put("rank", _LARGEST_RANK, rank_key)
            self.put("alpha", _LARGEST_RANK, alpha_key)
            for key in (rank_key, alpha_key):
                key.settle("carried", "That asks for a LoKr of whole matrices, as the file does.")
        else:
            self.put("rank", rank, rank_key)
            self.put("alpha", alpha or rank, alpha_key)

    def put_convolutions(self, rank_key: Key, rank: int, alpha_key: Key, alpha: float) -> None:
        own_rank, own_alpha = self.values["rank"], self.values["alpha"]
        if min(rank, own_rank) >= _LARGEST_RANK:
            rank, alpha = own_rank, own_alpha
        unlike = "" if rank == own_rank else f"Convolutions get the same rank as the other layers, {own_rank}."
        self.put("layers", [*self.values["layers"], *CONVOLUTIONS], rank_key, unlike)
        if not math.isclose((alpha or rank) * own_rank, own_alpha * rank):
            alpha_key.settle("approximated", "Convolutions get the same ratio of alpha to rank as the other layers.")
        alpha_key.settle("carried", "The ratio of alpha to rank is that of the other layers.")

    def put_dropout(self, key: Key) -> None:
        if key.number():
            self.put("dropout", key.number(), key, "It drops the LoRA's inputs, and not the values between its halves.")

    def put_resolutions(self, folders: Sequence[tuple[str, Key, Sequence[float]]]) -> None:
        """Each is a folder's path, the key of its resolution, and the sides of the squares with as many pixels."""
        of_folder: dict[str, set[int]] = {}
        for folder, key, sides in folders:
            rounded = {16 * round(side / 16) for side in sides}
            of_folder.setdefault(folder, set()).update(rounded)
            if rounded != set(sides):
                key.settle("approximated", f"About as many pixels: {_in_words(sorted(rounded))} squared.")
        *smaller, largest = sorted(every := set[int]().union(*of_folder.values()))
        for folder, key, _ in folders:
            unlike = f"Every folder is trained at every resolution: {_in_words(sorted(every))}."
            self.put("resolution", largest, key, "" if of_folder[folder] == every else unlike)
            if smaller:
                self.put("resolutions", smaller, key)

    def put_caption_dropout(self, keys: Sequence[Key]) -> None:
        if self.recipe == "images":
            self.put_shared("caption_dropout", keys, Key.number)
            return
        self.values["conditioning_dropout"] = 0
        for key in keys:
            if key.number():
                key.settle("lost", "For pairs there is only conditioning_dropout, which drops inputs as well.")

    def put_previews(self, key: Key, prompts: Sequence[str]) -> None:
        if prompts and self.recipe == "pairs":
            key.settle("lost", "Previews of pairs show held-out pairs, with their own captions.")
        elif prompts:
            self.put("preview_prompts", list(prompts), key)
            if (word := self.values.get("trigger")) and any(
                TRIGGER not in one and with_trigger(one, word) != one for one in prompts
            ):
                key.settle("approximated", "Every preview gets the trigger word. Try a prompt without it on Use.")

    def put_preview_interval(self, setting: str, value: float, key: Key) -> None:
        self.put(setting, value, key)
        self.values["preview_share"] = 1  # an interval that was asked for is kept to

    @contextmanager
    def reading_data(self, regularisation: Key | None = None) -> Iterator[None]:
        """The settings are worth having without the data, since the user may have that elsewhere.

        `regularisation` names such a folder. Projects often share one, so a drop may well lack it.
        """
        try:
            yield
        except InputError as error:
            if regularisation and not self.places.folder:
                regularisation.settle("lost", "The folder was not found.")
                self.warnings.append(f"{error} Add the regularisation pictures on the Data tab, or train without them.")
            else:
                self.data_problems += [problem for problem in error.problems if problem not in self.data_problems]

    def put_repeats(self, folders: Sequence[tuple[str, Key]]) -> Callable[[Key], int]:
        """Takes each training folder's name and repeats. Gives the repeats that are left for a folder to bring itself.

        What all have in common becomes the setting, which also holds if another dataset is used. That would count
        them twice for a folder such as 10_name, though.
        """
        counts = {key.whole(1) for _, key in folders}
        common = max(counts) if len(counts) == 1 else 1
        if common <= MOST_FOLDER_REPEATS and any(kohya_folder(name) for name, _ in folders):
            common = 1
        for _, key in folders:
            if common > 1:
                self.put("repeats", common, key)

        def left(key: Key) -> int:
            key.settle("carried", "The folder's repeats.")
            if (count := key.whole(1) // common) > MOST_FOLDER_REPEATS:
                key.settle("approximated", f"A folder has {MOST_FOLDER_REPEATS} repeats at most.")
            return max(1, min(count, MOST_FOLDER_REPEATS))

        return left

    def _settle_the_rest(self, defaults: Mapping[str, Any], unneeded: Mapping[str, str]) -> list[Key]:
        keys = list(self.root.every_key())
        for key in (key for key in keys if key.fate is None):
            if not key.given or (key.equals(defaults[key.name]) if key.name in defaults else not key.on):
                key.settle("idle", "It is off, or at its default.")
            elif why := next((why for pattern, why in unneeded.items() if re.fullmatch(pattern, key.name)), ""):
                key.settle("idle", why)
        return [key for key in keys if key.value is not None or key.fate in ("approximated", "lost")]

    def _note(self, key: Key) -> Note:
        is_setting = key.label in self._in_settings or (key.name in _DEFAULT_CAPTIONS and "prompt" in self.values)
        acts = key.fate in ("carried", "approximated") and key.on and not (key.name == "num_repeats" and key.equals(1))
        return replace(key.note(), needs_its_data=key.name in _OF_THE_DATASET and acts and not is_setting)

    def finish(self, defaults: Mapping[str, Any], unneeded: Mapping[str, str]) -> Conversion:
        """The keys that nothing has asked for have no counterpart, unless they are off, at a default or unneeded."""
        held_out = self.root["(held out)"]
        held_out.settle("approximated", "A tenth of the pictures, 16 at most, are kept for proof. See 'held_out'.")
        model = get_recipe(self.recipe).settings
        if refused := model.parse_each(self.values)[1]:
            blamed = {setting: self._origins.get(setting, held_out) for setting in refused}
            raise InputError(*(str(blamed[setting].refusal(problem)) for setting, problem in refused.items()))
        stem = PurePosixPath(self.root.file).stem
        preset = Preset(safe_name(stem, "converted"), self.recipe, self.title or stem, "", self.values)
        notes = [self._note(key) for key in self._settle_the_rest(defaults, unneeded)]
        subsets = [] if self.data_problems else self.subsets
        return Conversion(
            self.root.file, self.trainer, preset, notes, subsets, self.data_problems, warnings=self.warnings
        )
