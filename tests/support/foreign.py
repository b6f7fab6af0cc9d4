"""Small configurations of other trainers, and the folders that they name."""

import json

from studio.foreign.read import convert_file
from studio.progress import Progress
from tests.support import pictures


def photo(index):
    return pictures.pair(index, 64)[1]


def converted(folder, name, content):
    pictures.write(folder, {name: content if isinstance(content, str) else json.dumps(content)})
    return convert_file(folder / name, lambda _: None, Progress())


def kohya(folder, lines=""):
    return converted(folder, "a.toml", f'network_module = "networks.lora"\n{lines}')


def gui(folder, **fields):
    return converted(folder, "a.json", {"LoRA_type": "Standard", "learning_rate": 1e-4} | fields)


def job(**parts):
    process = {"type": "sd_trainer", "network": {"type": "lora", "linear": 16}} | parts
    return {"job": "extension", "config": {"name": "mugs", "process": [process]}}


def toolkit(folder, **parts):
    return converted(folder, "a.json", job(**parts))


def fates(conversion):
    return {note.key: note.fate for note in conversion.notes}
