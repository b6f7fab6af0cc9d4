"""Has a model caption a dataset's pictures: as one edit of a kept dataset, or as a folder of text files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from studio.data.account import BY_HAND, PAPERWORK
from studio.data.library import Dataset
from studio.data.named import PortableNames
from studio.data.pictures.decode import UnreadableError, is_picture
from studio.data.pictures.model import Item, Picture, PictureReport
from studio.data.pictures.names import fold
from studio.data.source import ZONES, own_names
from studio.engine.contract import Recipe
from studio.engine.worker import Job
from studio.errors import Cancelled, InputError, StudioError, explain, is_out_of_memory
from studio.files import check_is_folder, staged
from studio.models.captioning.defaults import default_for
from studio.models.captioning.wording import Request
from studio.models.model_files import local_path
from studio.progress import Progress
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.registry import get_recipe
from studio.service.datasets import Data, Datasets
from studio.text import plural

WHICH: dict[str, Callable[[Item], bool]] = {
    "missing": lambda item: not item.caption,
    "unchecked": lambda item: not item.caption or bool(item.captioned_by),
    "all": lambda item: True,
}


@dataclass
class Captioned:
    """Pictures are given by their relative names."""

    model: str = ""
    captions: dict[str, str] = field(default_factory=dict)
    """What the model wrote."""
    kept: list[str] = field(default_factory=list)
    """Those that keep the caption which they had, or which the user gave them meanwhile."""
    left_out: dict[str, str] = field(default_factory=dict)
    outputs: list[Path] = field(default_factory=list)
    cancelled: bool = False

    @property
    def sentence(self) -> str:
        parts = [f"{plural(len(self.captions), 'caption')} written{' before it was stopped' if self.cancelled else ''}"]
        if self.kept:
            parts.append(f"{len(self.kept):,} kept")
        if self.left_out:
            parts.append(f"{plural(len(self.left_out), 'picture')} left out")
        return f"{', '.join(parts)}."

    def as_json(self) -> dict[str, Any]:
        found = {"model": self.model, "captions": self.captions, "kept": self.kept, "left_out": self.left_out}
        return {"status": "stopped" if self.cancelled else "finished", **found, "outputs": [*map(str, self.outputs)]}


def _names(items: Sequence[Item]) -> dict[str, str]:
    """By key, each target's name as the user knows it. Where one serves several pairs, they get numbers."""
    names, zone, uses = PortableNames(), f"{ZONES['target']}/", Counter(item.target.name for item in items)

    def named(picture: Picture) -> str:
        portable = names.take(name := picture.name.removeprefix(zone))
        # A caption is found by its picture's very name, which is safe here if the picture is lying under it.
        lies_so = ".." not in name.split("/") and picture.path.as_posix().endswith(f"/{name}")
        return name if lies_so and uses[picture.name] == 1 else portable

    return {item.key: named(item.target) for item in items}


def _shrunk(picture: Picture, longest: int) -> Image.Image:
    image = picture.load(longest).convert("RGB")
    image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return image


class _Writer:
    """One job's model, and what has come of it so far."""

    def __init__(self, report: PictureReport, request: Request, model: str, progress: Progress) -> None:
        if not report.count:
            hint = report.findings[0].message if report.findings else "Every picture is excluded."
            raise InputError(f"There are no pictures to caption. {hint}")
        self.request, self.progress, self.names = request, progress, _names(report.usable)
        self.result = Captioned(model)
        self.result.left_out = {
            own_names(name): reason
            for name, reason in report.files_left_out.items()
            if is_picture(name) and reason not in (BY_HAND, PAPERWORK)
        }

    def captions(self, items: Sequence[Item]) -> Iterator[tuple[Item, str]]:
        """The model is held by this alone, and so is gone when the job ends."""
        if not items:
            return
        from studio.engine.devices import choose_device, describe
        from studio.models.captioning.captioner import LONGEST_SIDE, Captioner

        device, result = choose_device(), self.result
        result.model = result.model or default_for(device.kind, describe(device.kind).total_bytes).name
        captioner = Captioner(result.model, self.request, device.kind, device.dtype, self.progress)
        for item in self.progress.each("Captioning", items):
            name, request = self.names[item.key], self.request.plain if item.regularisation else self.request
            try:
                shown = [_shrunk(one, LONGEST_SIDE) for one in (item.pictures if request.compares else [item.target])]
            except UnreadableError as error:
                result.left_out[name] = error.reason
                continue
            if caption := captioner.caption(shown, request, self.progress):
                result.captions[name] = caption
                self.progress.show_text(caption)
                yield item, caption
            else:
                result.left_out[name] = "the model said nothing about it"

    @contextmanager
    def keeping_what_is_done(self) -> Iterator[None]:
        """Cancel ends the work as if it were finished, unless nothing has come of it."""
        try:
            yield
        except Cancelled:
            if not self.result.captions:
                raise
            self.result.cancelled = True
        except Exception as error:
            if not (self.result.captions or is_out_of_memory(error)):
                raise
            smaller = (
                f"There is not enough memory for {self.result.model}. Close other programs, or name a smaller model."
            )
            kept = f" What was finished is kept: {plural(len(self.result.captions), 'caption')}."
            problem = smaller if is_out_of_memory(error) else explain(error)
            raise StudioError(problem + (kept if self.result.captions else "")) from error


def _as_edit(datasets: Datasets, dataset: Dataset, writer: _Writer, items: Sequence[Item]) -> None:
    written: list[tuple[Item, str]] = []
    result, created = writer.result, dataset.record()["created"]
    try:
        for entry in writer.captions(items):
            written.append(entry)
            if not dataset.readable() or dataset.record()["created"] != created:
                written.clear()
                result.captions.clear()
                raise InputError(f"The dataset {dataset.name} was deleted while it was being captioned.")
    finally:
        # A folder's path would put this computer's folders into every report.
        author = Path(result.model).name if Path(result.model).expanduser().exists() else result.model
        for item in datasets.add_captions(dataset, written, author) if written else ():
            del result.captions[writer.names[item.key]]
            result.kept.append(writer.names[item.key])


def _text_files(names: dict[str, str], out: Path) -> dict[str, Path]:
    """a.jpg beside a.png gives a.jpg.txt and a.png.txt, which are read back as their captions."""
    stems = {key: str(PurePosixPath(name).with_suffix("")) for key, name in names.items()}
    shared = Counter(map(fold, stems.values()))
    return {key: out / f"{names[key] if shared[fold(stem)] > 1 else stem}.txt" for key, stem in stems.items()}


def _check_apart(files: Sequence[Path], data: Data, report: PictureReport) -> None:
    theirs = {picture.path.parent.resolve() for item in report.items for picture in item.pictures}
    top = Path(data).expanduser().resolve() if isinstance(data, str | Path) else None
    for folder in sorted({file.parent.resolve() for file in files}):
        if folder in theirs or (top and top.is_dir() and folder.is_relative_to(top)):
            raise InputError(f"{folder} is part of the dataset, which is never changed. Name a folder outside it.")
        check_is_folder(folder)


def _as_files(report: PictureReport, files: dict[str, Path], writer: _Writer, wanted: Callable[[Item], bool]) -> None:
    """Each is written as soon as it is known, and none is overwritten. So a second call goes on where one stopped."""

    def write(item: Item, own: Path | None = None) -> None:
        text = "\n".join(item.trained_captions(report.trigger)) + "\n"
        with staged(files[item.key], durable=False) as stage:
            stage.write_bytes(own.read_bytes() if own else text.encode())
        writer.result.outputs.append(files[item.key])

    new = [item for item in report.usable if not files[item.key].exists()]
    for item, caption in writer.captions([item for item in new if wanted(item)]):
        write(replace(item, caption=caption))
    for item in new:
        if not wanted(item):  # the user's own file, to the byte, since this copy may be put back over it
            own = item.target.path.with_name(files[item.key].name)
            was_read = any(PurePosixPath(name).name == own.name for name in item.sources)
            write(item, own if was_read and own.is_file() else None)


def _recipe(name: str, request: Request) -> Recipe[Any, Any]:
    if not isinstance(recipe := get_recipe(name), DiffusionRecipe):
        raise InputError(f"The recipe {name} has no captions. Those that have are images and pairs.")
    if request.compares and not recipe.paired:
        raise InputError("An instruction says how an input becomes its target, so it needs the recipe pairs.")
    return recipe


def caption_job(
    datasets: Datasets, data: Data, out: str | Path | None, recipe: str | None, request: Request, model: str, which: str
) -> Job[Captioned]:
    """What can be refused without reading the data is refused here, because the job may have to wait for a training."""
    dataset, model = datasets.kept(data), model.strip().strip('"')  # Windows' "Copy as path" adds quotes
    own = dataset.record()["recipe"] if dataset else "images"
    chosen, folder = _recipe(recipe or own, request), None if out is None else Path(out).expanduser().absolute()
    if which not in WHICH:
        raise InputError(f"The pictures to caption are one of {', '.join(WHICH)}; got '{which}'.")
    if folder:
        datasets.boundary.check(folder)
        check_is_folder(folder)
    elif not dataset or chosen.name != own:
        raise InputError(
            "Name a folder for the captions. Only a kept dataset, read by its own recipe, takes them itself."
        )
    if model:
        datasets.boundary.check_settings({"model": model})
        local_path(model, "model")

    def work(progress: Progress) -> Captioned:
        with datasets.open(dataset or data, chosen, chosen.settings(), progress) as (_, report):
            assert isinstance(report, PictureReport)
            writer, wanted = _Writer(report, request, model, progress), WHICH[which]
            files = _text_files(writer.names, folder) if folder else {}
            _check_apart([*files.values()], data, report)
            there = {key for key, file in files.items() if file.exists()}
            writer.result.kept = [writer.names[i.key] for i in report.usable if i.key in there or not wanted(i)]
            with writer.keeping_what_is_done():
                if dataset and not folder:
                    _as_edit(datasets, dataset, writer, [*filter(wanted, report.usable)])
                else:
                    _as_files(report, files, writer, wanted)
            return writer.result

    job = Job(work, "Waiting for the device", f"Captions for {datasets.identify(data)[0]}")
    if dataset and not folder:
        datasets.captioning[job] = dataset.name
    return job
