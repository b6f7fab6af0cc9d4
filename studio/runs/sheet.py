"""Lays pictures out in a labelled table."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

SMALLEST_CELL = 256


def labelled_sheet(
    rows: Sequence[Sequence[Path]], columns: Sequence[str], row_labels: Sequence[str] = (), largest: int = 256
) -> Image.Image:
    with Image.open(rows[0][0]) as first:
        scale = min(largest, max(SMALLEST_CELL, *first.size)) / max(first.size)
        width, height = (round(side * scale) for side in first.size)
    font, gap = ImageFont.load_default(max(width, height) // 11), 6
    top = 2 * font.getbbox("Ag")[3]
    left = max((font.getlength(label) + 4 * gap for label in row_labels), default=gap)
    size = (int(left + len(columns) * (width + gap)), int(top + len(rows) * (height + gap)))
    draw = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    for column, label in enumerate(columns):
        draw.text((left + column * (width + gap) + width / 2, top / 2), label, "black", font, anchor="mm")
    for row, label in enumerate(row_labels):
        draw.text((left / 2, top + row * (height + gap) + height / 2), label, "black", font, anchor="mm")
    for row, paths in enumerate(rows):
        for column, path in enumerate(paths):
            with Image.open(path) as image:
                corner = (int(left + column * (width + gap)), int(top + row * (height + gap)))
                sheet.paste(ImageOps.pad(image, (width, height), color="white"), corner)
    return sheet
