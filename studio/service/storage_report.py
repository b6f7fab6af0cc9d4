"""The command `storage`."""

from dataclasses import asdict
from typing import Any

from studio.files import readable_size
from studio.service.storage import TOTALS, Item, Storage, Usage


def _items(usage: Usage) -> dict[str, list[Item]]:
    return {"cache": usage.cache, "exports": [*usage.exports], "bases": usage.bases}


def storage_command(storage: Storage, trim: str | None, limit: str | None) -> tuple[dict[str, Any], list[str]]:
    """Its JSON and its lines, which say how things stand after any trimming."""
    if limit is not None:
        storage.cache.set_limit(limit)
        storage.cache.keep_to_limit()
    usage, freed, stayed = storage.measure(), 0, list[str]()
    if trim:
        groups = [items for name, items in _items(usage).items() if trim in (name, "all")]
        freed, stayed = storage.trim([item.key for items in groups for item in items if not item.kept])
        usage = storage.measure()
    sizes = {TOTALS[name]: size for name, size in usage.totals.items()}
    sizes |= {"Hugging Face's cache": usage.hub_cache, "Free on the disk": usage.free}
    lines = [f"{readable_size(size):>10}  {title}" for title, size in sizes.items()]
    for name, items in _items(usage).items():
        if items:
            lines += ["", f"--trim {name} frees {readable_size(sum(item.bytes for item in items if not item.kept))}"]
        lines += [f"{readable_size(i.bytes):>10}  {i.title}{f' (kept: {i.kept})' if i.kept else ''}" for i in items]
    lines += ["", f"The cache's limit is {storage.cache.limit():g} GB."]
    if trim:
        lines += [f"{readable_size(freed)} freed.", *stayed]
    return asdict(usage) | {"cache_limit": storage.cache.limit(), "freed": freed, "stayed": stayed}, lines
