"""The pictures of one try: which can be used, and under which of the user's names their results go."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from studio.data.intake import Intake, is_zip
from studio.data.local import open_path
from studio.data.named import NamedPath, PortableNames, relative_name
from studio.data.pictures.decode import UnreadableError, decode, is_picture
from studio.data.pictures.names import natural
from studio.data.source import check_depth, is_clutter
from studio.engine.trial import result_name_of
from studio.errors import InputError
from studio.files import link_or_copy, replace, safe_name, unused_path
from studio.progress import Progress

Upload = tuple[str, Path]
"""The user's relative name, and the file."""
_MARK = "_output"
"""A task calls an input's results by the input's safe stem, this, and whatever tells them apart."""


@dataclass
class Batch:
    pictures: list[NamedPath] = field(default_factory=list)
    """No two have the same safe stem, so a result's name tells its input."""
    left_out: dict[str, str] = field(default_factory=dict)
    matched: set[NamedPath] = field(default_factory=set)
    """The further inputs that came among the pictures."""
    is_one_file: bool = False
    """As opposed to a folder or a ZIP, even of a single picture."""

    def filed(self, made: Iterable[Path], folder: Path) -> dict[Path, NamedPath | None]:
        """Moves results to their inputs' names and folders within `folder`. Gives the input of each, if it has one."""
        inputs = {safe_name(Path(picture).stem): picture for picture in self.pictures}
        stems = Counter(PurePosixPath(result_name_of(picture)).with_suffix("") for picture in self.pictures)
        names, found = PortableNames(), dict[Path, NamedPath | None]()
        portable = {picture.name: PurePosixPath(names.take(result_name_of(picture))) for picture in self.pictures}
        for path in made:
            stem, _, rest = path.stem.rpartition(_MARK)
            if picture := inputs.get(stem):
                name = portable[picture.name]
                shared = stems[PurePosixPath(result_name_of(picture)).with_suffix("")] > 1  # as tray.jpg and tray.png
                stem = f"{name.stem}{name.suffix.replace('.', '_') if shared else ''}{_MARK}{rest}"
                if path != folder / name.parent / f"{stem}{path.suffix}":
                    (folder / name.parent).mkdir(parents=True, exist_ok=True)
                    replace(path, path := unused_path(folder / name.parent, stem, path.suffix))
            found[path] = picture
        return found


def _in_order(files: Mapping[str, Path]) -> list[Upload]:
    return sorted(files.items(), key=lambda one: natural(one[0]))


def _checked(files: Sequence[Upload], left_out: dict[str, str], scratch: Path, progress: Progress) -> Batch:
    """Each is decoded before a model is loaded for it."""
    batch, stems, problems = Batch(left_out=left_out), set[str](), []
    numbered = Intake(scratch, progress)
    for name, file in files:
        numbered.keep(name, file)
    for name, file in progress.each("Reading the inputs", [*numbered.files.items()]):
        if not is_picture(name):
            left_out[name] = "it is not a picture"
            continue
        try:
            decode(file, name, at_least=64)
        except UnreadableError as error:
            left_out[name] = error.reason
            problems.append(str(error))
            continue
        given = PurePosixPath(name)
        stem = safe_name(given.stem)
        if stem.casefold() in stems:
            stem = f"{safe_name(stem, longest=32)}-{len(stems)}"
            while stem.casefold() in stems:
                stem += "0"
        stems.add(stem.casefold())
        if safe_name(file.stem) != stem:
            link_or_copy(file, file := scratch / f"{stem}{given.suffix}")
        batch.pictures.append(NamedPath(file, name))
    if not batch.pictures:
        reasons = problems or [f"{name}: {reason.rstrip('.')}." for name, reason in left_out.items()]
        raise InputError(*([] if problems else ["There are no pictures among the inputs."]), *reasons[:10])
    return batch


@contextmanager
def batch_of_paths(paths: Sequence[str | Path], progress: Progress) -> Iterator[Batch]:
    """Names are relative to the folder or ZIP that was given. If two clash, all start where the paths part."""
    with ExitStack() as stack:
        found, left_out = dict[Path, dict[str, Path]](), {}
        for given in map(Path, paths):
            if not (path := Path(os.path.abspath(given.expanduser()))).exists():
                raise InputError(f"The input {given} does not exist.")
            try:
                found[path] = dict(_in_order(stack.enter_context(open_path(path, progress)).files))
                if not any(map(is_picture, found[path])):
                    raise InputError(f"There are no pictures in {given}.")
            except InputError as error:
                if len(paths) == 1:
                    raise
                found[path], left_out[str(given)] = {}, str(error)
        files = [(name, file) for inside in found.values() for name, file in inside.items()]
        if len(dict(files)) < len(files):
            tops = {path: path if path.is_dir() or is_zip(path.name) else path.parent for path in found}
            shared = len(os.path.commonprefix([top.parts for top in tops.values()]))  # noqa: RUF071
            files = [
                (relative_name("/".join((*tops[path].parts[shared:], name))), file)
                for path, inside in found.items()
                for name, file in inside.items()
            ]
        batch = _checked(files, left_out, Path(stack.enter_context(TemporaryDirectory(prefix="diptych-"))), progress)
        batch.is_one_file = [*found] == [file for _, file in files] and len(files) == 1
        yield batch


def batch_of_uploads(uploads: Sequence[Upload], scratch: Path, progress: Progress) -> Batch:
    """A ZIP that comes with other files becomes a folder of its name."""
    (unpacked := scratch / "unpacked").mkdir(parents=True)
    intake, left_out = Intake(unpacked, progress), {}
    for given, file in uploads:
        name = relative_name(given)
        try:
            check_depth("The upload", name)
            if is_zip(name):
                intake.add_zip(name, file, f"{name[:-4]}/" if len(uploads) > 1 else "")
            elif is_picture(name) or not is_clutter(name):
                intake.keep(name, file)
        except InputError as error:
            left_out[name] = str(error)
    batch = _checked(_in_order(intake.files), left_out, scratch, progress)
    batch.is_one_file = len(uploads) == 1 and is_picture(uploads[0][0])
    return batch
