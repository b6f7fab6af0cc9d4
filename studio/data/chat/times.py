"""Reads the times of a log's messages, however its dates are written."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache
from itertools import pairwise

DAY = 86_400
DATE = r"\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4}\.?"
TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[APap]\.?\s?[Mm]\.?)?"
_WRITTEN = re.compile(rf"(?:({DATE})[,T]?\s*)?(?:({TIME})Z?)?")
# Where the year, the month and the day stand.
_ORDERS = {"with the day first": (2, 1, 0), "with the month first": (2, 0, 1), "with the year first": (0, 1, 2)}
_SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")
_EPOCH = date(1970, 1, 1)
_EARLIEST_UNIX_TIME = 10**8  # a smaller number counts the turns


@dataclass(frozen=True)
class Times:
    seconds: list[float]
    guess: str = ""
    """How the dates were taken, if they could also be read in another way."""


def _clock(text: str) -> int:
    hour, minute, second, *_ = *map(int, re.findall(r"\d+", text)), 0, 0, 0
    if half := re.search("[ap]", text.lower()):
        hour = hour % 12 + (12 if half[0] == "p" else 0)
    return 3600 * hour + 60 * minute + second


def _day(text: str, order: tuple[int, int, int]) -> int:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    year, month, day = (numbers[at] for at in order)
    return (date(year + 2000 if year < 100 else year, month, day) - _EPOCH).days


def _written(stamps: Sequence[str]) -> Times | None:
    """01/02/2026 could mean two days. A log moves in small steps, so the reading that travels least is taken."""
    parts = [found for stamp in stamps if (found := _WRITTEN.fullmatch(stamp))]
    if len(parts) < len(stamps):
        return None
    clock, readings = cache(_clock), {}
    for name, order in _ORDERS.items():
        with suppress(ValueError):
            days = {text: _day(text, order) for text in {part[1] for part in parts} if text}
            readings[name] = [float(days.get(part[1], 0) * DAY + clock(part[2] or "")) for part in parts]
    if not readings:
        return None
    steps = {name: [later - earlier for earlier, later in pairwise(read)] for name, read in readings.items()}
    best = min(readings, key=lambda name: sum(map(abs, steps[name])))
    return Times(readings[best], best if any(other != steps[best] for other in steps.values()) else "")


def _unix(stamp: str) -> float:
    if not _EARLIEST_UNIX_TIME <= (seconds := float(stamp)) < 10**20:
        raise ValueError(stamp)
    while seconds > 10**11:  # milliseconds or finer
        seconds /= 1000
    return seconds


def _serial(stamps: Sequence[str]) -> Times | None:
    """A spreadsheet counts days from 1900, and shows that number in a cell that is not formatted as a date."""
    if not all(map(_SERIAL.fullmatch, stamps)) or all(map(str.isdecimal, stamps)):
        return None
    return Times([round(float(stamp.replace(",", ".")) * DAY) for stamp in stamps])


def _iso(stamp: str) -> float:
    moment = datetime.fromisoformat(stamp)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _in_words(stamps: Sequence[str]) -> Times | None:
    """Such as "Nov 1, 2026 10:00 AM"."""
    if not re.search("[A-Za-z]{3}", stamps[0]):
        return None
    import pandas as pd  # slow to import, and few logs need it

    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        return Times([moment.timestamp() for moment in pd.to_datetime(list(stamps), utc=True)])
    return None


def read_times(stamps: Sequence[str]) -> Times | None:
    """None unless all can be read. A message without a time takes that of the one before."""
    if not (last := next(filter(None, stamps), "")):
        return None
    filled = [last := stamp or last for stamp in stamps]
    for parse in (_iso, _unix):
        with suppress(ValueError):
            return Times([parse(stamp) for stamp in filled])
    return _serial(filled) or _written(filled) or _in_words(filled)
