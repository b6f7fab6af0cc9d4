"""Reads text files however they were saved."""

import codecs
import re
from pathlib import Path

import charset_normalizer

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data.count(0) > len(data) / 8:
        return "utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"
    try:
        data.decode("utf-8")
        return "utf-8"
    except UnicodeDecodeError:
        pass
    # Detection is unreliable on a line or two. Western text has lone accented letters; other
    # scripts have long runs of high bytes, and only for those is a guess better than cp1252.
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", data)))
    if in_runs > len(re.findall(rb"[\x80-\xff]", data)) / 3 and (guess := charset_normalizer.from_bytes(data).best()):
        return guess.encoding
    return "cp1252"


def decode_text(data: bytes) -> str:
    return data.decode(_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes())


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{minutes} min"
        if minutes < 90
        else f"{minutes // 60} h {minutes % 60} min"
    )
