"""Lays pictures out in a labelled table."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

NARROWEST, GAP = 256, 6


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def labelled_sheet(
    rows: Sequence[Sequence[Path]], columns: Sequence[str], row_labels: Sequence[str] = (), widest: int = NARROWEST
) -> Image.Image:
    """The columns are equally wide, and each row is as high as its last picture's shape needs."""
    sizes = [_size(paths[-1]) for paths in rows]
    width = min(widest, max(NARROWEST, sizes[0][0]))
    heights = [round(width * height / across) for across, height in sizes]
    font = ImageFont.load_default(width // 11)
    top, left = width // 5, max((int(font.getlength(label)) + 4 * GAP for label in row_labels), default=GAP)
    sheet = Image.new("RGB", (left + len(columns) * (width + GAP), top + sum(heights) + len(rows) * GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for column, label in enumerate(columns):
        draw.text((left + column * (width + GAP) + width / 2, top / 2), label, "black", font, anchor="mm")
    for row, (paths, height) in enumerate(zip(rows, heights, strict=True)):
        if row_labels:
            draw.text((left / 2, top + height / 2), row_labels[row], "black", font, anchor="mm")
        for column, path in enumerate(paths):
            with Image.open(path) as image:
                sheet.paste(ImageOps.pad(image, (width, height), color="white"), (left + column * (width + GAP), top))
        top += height + GAP
    return sheet
