"""Writes the cleaned dataset as a ZIP that ai-toolkit and kohya's sd-scripts read."""

import io
import zipfile
from pathlib import Path

from studio.data.pictures.buckets import fit
from studio.data.pictures.input_hints import STATEMENT, statement
from studio.data.pictures.model import Item, PictureReport
from studio.files import staged
from studio.progress import Progress

_README = """\
target/ holds the finished pictures, each with its caption in a .txt file. Where the dataset has them,
control/ holds the inputs and masks/ the loss masks, under the same names and at the same size.
Examples that you marked as held out are in the same folders under val/, and regularisation pictures under
regularisation/.

ai-toolkit: copy the entries of ai-toolkit.yaml under `datasets:` in your job's config.
kohya sd-scripts: pass --dataset_config kohya.toml.
Both files use paths relative to this folder, so make them absolute if you run the trainer elsewhere.
"""
_OF_MASKS = """
ai-toolkit.yaml names the masks. kohya.toml does not, because sd-scripts needs a mask for every picture, and
reads masks in place of inputs. If each picture has one, set conditioning_data_dir to them and pass --masked_loss.
"""
_OF_SEVERAL = f"""
Each pair has several inputs, which are in control1/, control2/ and so on. kohya reads only the first.
A reference keeps its own size, and {STATEMENT} tells Diptych which inputs are references.
"""


def _folder(item: Item, role: str) -> str:
    # Both trainers set repeats for a whole folder; kohya's "30_" is also how this studio reads them back.
    folder = f"regularisation/{role}" if item.regularisation else f"val/{role}" if item.held_out else role
    return f"{folder}/{item.repeats}_" if item.repeats > 1 else folder


def _controls(count: int) -> list[str]:
    return ["control"] if count == 1 else [f"control{number}" for number in range(1, count + 1)]


def _configs(report: PictureReport) -> dict[str, str]:
    kohya = ['[general]\ncaption_extension = ".txt"\nenable_bucket = true\n\n[[datasets]]\nresolution = 1024\n']
    toolkit, masked = [], {_folder(item, "masks") for item in report.usable if item.mask}
    for item in {
        _folder(item, "target"): item for item in report.usable if item.regularisation or not item.held_out
    }.values():
        target, controls = _folder(item, "target"), [_folder(item, role) for role in _controls(len(item.inputs))]
        kohya.append(f'\n[[datasets.subsets]]\nimage_dir = "{target}"\nnum_repeats = {item.repeats}\n')
        toolkit.append(
            f"- folder_path: {target}\n  caption_ext: txt\n  num_repeats: {item.repeats}\n  resolution: [1024]\n"
        )
        if item.regularisation:
            kohya.append("is_reg = true\n")
            toolkit.append("  is_reg: true\n")
        if any(other.alternatives for other in report.usable):
            kohya.append("enable_wildcard = true\n")
        if (masks := _folder(item, "masks")) in masked:
            toolkit.append(f"  mask_path: {masks}\n")
        if controls:
            kohya.append(f'conditioning_data_dir = "{controls[0]}"\n')
            paths = f"[{', '.join(controls)}]" if item.more_inputs else controls[0]
            toolkit.append(f"  control_path: {paths}\n")
    configs = {"kohya.toml": "".join(kohya), "ai-toolkit.yaml": "".join(toolkit), "README.md": _README}
    if masked:
        configs["README.md"] += _OF_MASKS
    if report.input_count > 1:
        configs["README.md"] += _OF_SEVERAL
        configs[STATEMENT] = statement([picture.reference for picture in report.usable[0].inputs])
    return configs


def write_cleaned(report: PictureReport, path: Path, progress: Progress) -> None:
    with staged(path, durable=False) as stage, zipfile.ZipFile(stage, "w") as archive:
        for item in progress.each("Writing the ZIP", report.usable):
            inputs = zip(_controls(len(item.inputs)), item.inputs, strict=True)
            for role, picture in (("target", item.target), *inputs, ("masks", item.mask)):
                if picture:
                    image, content = picture.load(), io.BytesIO()
                    if image.size != item.target.size and not picture.reference:
                        image = fit(image, item.target.size)
                    image.save(content, "PNG", compress_level=2)
                    archive.writestr(f"{_folder(item, role)}/{item.id}.png", content.getvalue())
            archive.writestr(
                f"{_folder(item, 'target')}/{item.id}.txt", "\n".join(item.trained_captions(report.trigger))
            )
        for name, text in _configs(report).items():
            archive.writestr(name, text)
