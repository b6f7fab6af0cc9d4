"""The words and tags of captions: counting them, and renaming or removing one wherever it stands whole."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from studio.data.pictures.model import Item

# Square brackets belong to the word, so that [trigger] is not the word "trigger".
_LETTER = r"[\w\[\]-]"
_WORD = re.compile(f"{_LETTER}+")
_FILLERS = frozenset(
    re.findall(r"\w+", "a an and are as at by for from has have in is it its of on or s that the there this to with")
)
_LONGEST_TAG = 3


def tags_of(caption: str) -> list[str]:
    """The comma of 1,000 parts nothing."""
    return [tag for part in re.split(r"(?<!\d),|,(?!\d{3}\b)", caption) if (tag := " ".join(part.split()))]


def _as_counted(tag: str) -> str:
    return tag.lower().rstrip(".")


def terms_of(item: Item, tags: bool) -> set[str]:
    """The words or the tags of all its captions, in lower case."""
    if tags:
        return {_as_counted(tag) for caption in item.captions for tag in tags_of(caption)}
    return {word for caption in item.captions for word in _WORD.findall(caption.lower())}


def look_like_tags(captions: Sequence[str]) -> bool:
    """Most are lists of short phrases."""
    lists = [tags_of(caption) for caption in captions if caption]
    short = sum(len(tags) > 1 and len(" ".join(tags).split()) <= _LONGEST_TAG * len(tags) for tags in lists)
    return 2 * short > len(lists)


def counts(items: Iterable[Item], tags: bool) -> list[tuple[str, int]]:
    """Each word or tag with the number of pictures that have it, the commonest first."""
    found = Counter(term for item in items for term in terms_of(item, tags))
    telling = ((term, count) for term, count in found.items() if term.strip("-") and (tags or term not in _FILLERS))
    return sorted(telling, key=lambda entry: (-entry[1], entry[0]))


def _whole(word: str) -> str:
    return rf"(?<!{_LETTER}){re.escape(word)}(?!{_LETTER})"


def with_word_renamed(caption: str, word: str, text: str) -> str:
    """An empty `text` removes the word, and the comma that it would leave standing alone."""
    if not re.search(_whole(word), caption, re.IGNORECASE):
        return caption
    if text:
        return " ".join(re.sub(_whole(word), lambda _: text, caption, flags=re.IGNORECASE).split())
    left = re.sub(rf"\s*{_whole(word)}(?:['\u2019]s\b)?", "", caption, flags=re.IGNORECASE)
    left = re.sub(r",(?=\s*[,.])", "", left)
    return " ".join(left.lstrip(",. ").rstrip(", ").split())


def with_tag_renamed(caption: str, tag: str, text: str) -> str:
    """An empty `text` removes the tag. A caption that has the new tag already gets it only once."""
    tags, old, new = tags_of(caption), _as_counted(tag), _as_counted(text)
    if old not in map(_as_counted, tags):
        return caption
    kept = [text if _as_counted(one) == old else one for one in tags]
    places = [place for place, one in enumerate(kept) if _as_counted(one) == new]
    return ", ".join(one for place, one in enumerate(kept) if one and place not in places[1:])
