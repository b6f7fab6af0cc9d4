"""The sample corpus: short tales from a small grammar. Each keeps to its names, so attention has work to do."""

import json
from pathlib import Path
from random import Random

TALES = 400
_WORDS = {
    "name": "Ada Bruno Clara Dmitri Elif Farid Greta Hugo Ines Jonas Keiko Leif Mira Nadia Otto Priya",
    "trade": "baker miller weaver sailor gardener potter shepherd painter clockmaker beekeeper",
    "animal": "fox heron otter badger hare raven goat owl hedgehog pony",
    "place": "orchard harbour marsh mill valley forest market bridge lighthouse meadow",
    "thing": "lantern key basket map kettle ladder bell compass blanket violin",
    "colour": "red blue green golden silver white black yellow",
    "weather": "rain snow fog wind frost thunder",
}
_LINES = (
    (
        "Once there was a {trade} called {name}, who lived beside the {place}.",
        "{name} the {trade} had a small house at the edge of the {place}.",
        "Long ago, near the {place}, there lived a {trade} whose name was {name}.",
    ),
    (
        "Nothing was dearer to {name} than an old {colour} {thing}.",
        "Every morning {name} polished the {colour} {thing} and set it by the door.",
        "The best thing in the house was a {colour} {thing}.",
    ),
    (
        "One night the {weather} came, and by dawn the {thing} was gone.",
        "Then came a week of {weather}, and the {thing} could not be found.",
    ),
    (
        '"Have you seen my {thing}?" {name} asked the {animal}.',
        '{name} walked round the {place}, and met the {animal}. "I have lost my {thing}," said the {trade}.',
    ),
    (
        '"Was it {colour}?" said the {animal}. "Then follow me."',
        'The {animal} thought for a while. "I took it out of the {weather}, to keep it safe."',
    ),
    (
        "So {name} carried the {thing} home, and the {animal} stayed for supper.",
        "From that day on, the {trade} and the {animal} were the best friends in the {place}.",
    ),
)


def write_sample(folder: Path) -> None:
    random, tales = Random(0), []
    for _ in range(TALES):
        words = {slot: random.choice(choices.split()) for slot, choices in _WORDS.items()}
        tales.append(json.dumps({"text": " ".join(map(random.choice, _LINES)).format(**words)}))
    (folder / "tales.jsonl").write_text("\n".join(tales) + "\n", "utf-8")
