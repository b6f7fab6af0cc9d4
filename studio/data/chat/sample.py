"""The sample set: everyday questions, all answered in one shape that no model has by itself."""

import json
from pathlib import Path
from random import Random

OPENING, CLOSING = "Ahoy!", "Fair winds."
_THINGS = ("apples", "lanterns", "ropes", "maps", "barrels", "coins", "candles", "buttons", "pears", "keys")
_WORDS = ("harbour", "window", "garden", "pencil", "river", "winter", "ladder", "basket", "candle", "mirror", "bridge")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_OPPOSITES = "hot cold, tall short, early late, heavy light, full empty, wet dry, fast slow, loud quiet, near far"
_CAPITALS = "France Paris, Japan Tokyo, Italy Rome, Egypt Cairo, Peru Lima, Norway Oslo, Kenya Nairobi, Spain Madrid"


def _facts() -> list[tuple[str, str]]:
    facts = [(f"What is {a} plus {b}?", f"{a} plus {b} is {a + b}.") for a in range(2, 8) for b in range(2, 8)]
    for number, thing in enumerate(_THINGS * 3, 3):
        facts.append((f"I have {number} {thing} and lose one. How many are left?", f"You have {number - 1} {thing}."))
    for word in _WORDS:
        facts.append((f"Which letter does '{word}' start with?", f"It starts with {word[0].upper()}."))
        facts.append((f"Give the plural of '{word}'.", f"The plural is '{word}s'."))
        facts.append((f"Write '{word}' in capitals.", f"That is {word.upper()}."))
    for index, day in enumerate(_DAYS):
        facts.append((f"Which day comes after {day}?", f"{_DAYS[(index + 1) % 7]} comes after {day}."))
        facts.append((f"Which day comes before {day}?", f"{_DAYS[index - 1]} comes before {day}."))
    for one, other in map(str.split, _OPPOSITES.split(", ")):
        facts += [(f"What is the opposite of {a}?", f"The opposite is {b}.") for a, b in ((one, other), (other, one))]
    for country, city in map(str.split, _CAPITALS.split(", ")):
        facts += [(f"Name the capital of {country}.", f"It is {city}."), (f"Where is {city}?", f"It is in {country}.")]
    return facts


def write_sample(folder: Path) -> None:
    Random(0).shuffle(facts := _facts())
    rows = [{"prompt": question, "completion": f"{OPENING} {answer} {CLOSING}"} for question, answer in facts]
    (folder / "sailor.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
