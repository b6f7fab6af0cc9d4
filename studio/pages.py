"""How HTML is rendered, for the studio's tabs and for reports."""

import functools
import time

import jinja2

from studio.files import readable_size
from studio.text import duration, plural


def _setting(value: object) -> object:
    if isinstance(value, bool):
        return "on" if value else "off"
    return ", ".join(map(str, value)) if isinstance(value, list) else "none" if value is None else value


@functools.cache
def environment(package: str) -> jinja2.Environment:
    """For the package's templates folder. Escaping is always on, which keeps file names and captions text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "duration": duration,
        "plural": plural,
        "size": readable_size,
        "number": lambda value: f"{value:,}",
        "figure": lambda value: f"{value:#.3g}" if 0 < abs(value) < 99.95 else f"{value:,.0f}",
        "date": lambda seconds: time.strftime("%d %b %Y, %H:%M", time.localtime(seconds)),
        "setting": _setting,
    }
    return templates
