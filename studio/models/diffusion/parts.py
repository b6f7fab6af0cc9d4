"""Loads a base's parts one at a time, and only when asked, so that unused ones cost no memory."""

import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import diffusers
import torch
import transformers

from studio.errors import InputError
from studio.files import digest_of
from studio.models import download, model_files
from studio.models.diffusion import bases, streaming
from studio.models.diffusion.sources import PART_TITLES, sources
from studio.models.diffusion.sources import config_beside as config_beside  # where the release had it
from studio.models.diffusion.streaming import Place, State, Trim
from studio.models.header import fingerprint
from studio.models.lazy import open_weights
from studio.models.processors import without_video
from studio.progress import Progress

_LIBRARIES = {"diffusers": diffusers, "transformers": transformers}
_OTHER_SIZE = "For another size, set 'base_config' to its diffusers folder."

for _library in _LIBRARIES.values():
    # What they would warn of is checked here and raised; their bars would garble the studio's own.
    _library.logging.set_verbosity_error()
    _library.logging.disable_progress_bar()


def build_pipeline(pipeline: type, **parts: Any) -> Any:
    """A stock pipeline in which every part not given is None."""
    parameters = inspect.signature(pipeline).parameters
    required = {name: None for name, parameter in parameters.items() if parameter.default is parameter.empty}
    quiet = {name: False for name in ("add_watermarker", "requires_safety_checker") if name in parameters}
    built = pipeline(**required | quiet | parts)
    built.set_progress_bar_config(disable=True)
    return built


def folder_state(model: Any, folder: Path, dtype: torch.dtype) -> State:
    stored = {key: value for file in model_files.weight_files(folder) for key, value in open_weights(file).items()}
    try:
        return streaming.fitted(model, streaming.own_names(model, stored), dtype)
    except streaming.MisfitError as error:
        raise InputError(f"The weights in {folder} are incomplete: {error}.") from error


def unread_folder(kind: Any, folder: Path, dtype: torch.dtype) -> tuple[Any, State]:
    model = streaming.empty(kind, folder, dtype)
    return model, folder_state(model, folder, dtype)


def load_weights(kind: Any, folder: Path, dtype: torch.dtype, place: Place | None = None) -> Any:
    return streaming.fill(*unread_folder(kind, folder, dtype), place)


class Parts:
    files: Mapping[str, Path] = MappingProxyType({})
    """The parts that come from single files."""

    def __init__(
        self,
        base: bases.Base,
        config: str,
        progress: Progress,
        part_files: Mapping[str, str] | None = None,
        only: Collection[str] = (),
    ) -> None:
        """`config` is a diffusers folder or hub name that supplies what a single file lacks.

        `part_files` take the place of the base's own parts. With `only`, the other parts need not be there.
        """
        self.base = base
        self.progress = progress
        self.file = base.path if base.kind == "file" else None
        self._fingerprints: dict[Path, str] = {}
        found = sources(base, config, part_files)
        local = model_files.local_path(found.rest, "base_config")
        self.files = found.files
        self.folder = local or download.fetch(
            found.rest, progress, wants=found.wants, check=lambda index: bases.family_in(index, found.rest)
        )
        self.config_name = (local.name if local else config) if self.file else ""
        """Set for a single file that needs more than its family's published configuration."""
        self.index = model_files.read_index(self.folder)
        self.traits = base.traits or bases.family_of(self.folder, base.name)
        self.names = model_files.part_names(self.index)
        for name in only or self.names:
            self._files(name)

    def _folder(self, name: str) -> Path:
        return self.folder / model_files.part_folder(self.index, name)

    def _files(self, name: str) -> list[Path]:
        small = sorted(path for path in self._folder(name).glob("*") if path.suffix in (".json", ".txt", ".jinja"))
        if name in self.files:
            return [*small, self.files[name]]
        return small + (model_files.weight_files(self.folder / name) if model_files.has_weights(name) else [])

    def own_file_name(self, name: str) -> str:
        """Empty unless the part has a file to itself."""
        return file.name if (file := self.files.get(name)) and file != self.file else ""

    def fingerprint(self, *names: str) -> str:
        files = [file for name in names for file in self._files(name)]
        self._fingerprints.update({file: fingerprint(file) for file in files if file not in self._fingerprints})
        return digest_of([self._fingerprints[file] for file in files])[:24]

    def config(self, name: str) -> dict[str, Any]:
        return model_files.read_config(
            self._folder(name) / ("scheduler_config.json" if name == "scheduler" else "config.json")
        )

    def _kind(self, name: str) -> Any:
        library, class_name = model_files.part_class(self.index, name)
        if not (kind := getattr(_LIBRARIES.get(library), class_name, None)):
            raise InputError(
                f"{self.base.name} needs {library}.{class_name} for its {name}, which Diptych does not run."
            )
        return kind

    def load(
        self, name: str, dtype: torch.dtype = torch.float32, *, place: Place | None = None, trim: Trim | None = None
    ) -> Any:
        """A fresh copy, frozen, and on the CPU unless `place` moves it. What `trim` deletes is never read."""
        self.progress.update(f"Loading the base's {name.replace('_', ' ')}")
        if model_files.has_weights(name):
            return streaming.fill(*self.unread(name, dtype, trim), place)
        kind, folder = self._kind(name), self._folder(name)
        if issubclass(kind, transformers.ProcessorMixin):  # which a pipeline may call its tokenizer
            kind = without_video(kind)
        try:
            return kind.from_pretrained(folder)
        except ImportError as error:
            missing = " ".join(str(error).split()).partition(" but ")[0]
            raise InputError(f"The {name} of {self.base.name} cannot be loaded: {missing}.") from error
        except Exception as error:  # tokenizers raises a bare Exception
            raise InputError(f"The files in {folder} are damaged. Download the model again.") from error

    def unread(self, name: str, dtype: torch.dtype, trim: Trim | None = None) -> tuple[Any, State]:
        """The model without weights, and the tensors that would fill it."""
        self.config(name)
        file = self.files.get(name)
        wider = file and name == self.traits.denoiser and self.base.in_channels
        model = streaming.empty(self._kind(name), self.folder / name, dtype, **{"in_channels": wider} if wider else {})
        if trim:
            trim(model)
        if not file:
            return model, folder_state(model, self.folder / name, dtype)
        try:
            return model, streaming.fitted(model, streaming.from_single_file(model, name, open_weights(file)), dtype)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"The {name} in {file.name} is incomplete or is not a standard {self.traits.title} one "
                f"({str(error).strip().splitlines()[0][:160]}). "
                + (f"Name another in the setting '{name}_file'." if name in PART_TITLES else _OTHER_SIZE)
            ) from error
