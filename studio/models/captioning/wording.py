"""What a captioning model is asked, and how its answer becomes a caption."""

import re
from dataclasses import dataclass

from studio.data.pictures.caption_words import tags_of
from studio.errors import InputError

STYLES = {"sentence": "A sentence", "tags": "Tags", "question": "The answer to my own question"}
PURPOSES = {
    "general": "Describe everything",
    "subject": "A subject: leave out its looks",
    "style": "A style: leave out the style",
    "instruction": "An instruction that turns input into target",
}

# What a caption leaves unsaid is what the trigger word comes to mean.
_SENTENCE = {
    "general": "Say what is in it, with the colours, materials and surroundings.",
    "subject": "Call the main subject by one plain word, and say what it is doing and where it is. "
    "Do not describe what it looks like.",
    "style": "Name the things in it and where they are. "
    "Do not mention the medium, the style, the colours or the lighting.",
}
_TAGS = {
    "general": "Give many keywords for this image, separated by commas.",
    "subject": "Give keywords for the pose, the setting and the background of this image, separated by commas. "
    "Do not describe what the main subject looks like.",
    "style": "Give many keywords for the things in this image, separated by commas. "
    "Do not mention the medium or the style.",
}
_INSTRUCTION = (
    "The last image was made by editing what comes before it. "
    "Write that edit as one short instruction to an image editor."
)

_PICTURE = r"(?:image|picture|photo|photograph)"
_PREAMBLE = re.compile(
    rf"^(?:in (?:this|the) {_PICTURE},? (?:(?:we|i|you) can see|there (?:is|are))?"
    rf"|(?:this|the) {_PICTURE} (?:shows|depicts|features|contains|is of)"
    rf"|this is an? {_PICTURE} of|(?:we|i|you) can (?:also )?see)\s*",
    re.IGNORECASE,
)
_MEDIA = "photo|photograph|picture|image|painting|drawing|sketch|illustration|render|rendering|watercolou?r|cartoon"
_MEDIUM = re.compile(rf"^(?:an? |the )?(?:[\w-]+ ){{0,3}}(?:{_MEDIA}) of ", re.IGNORECASE)
# A small model repeats the question's own words as if they were tags.
_ECHOES = re.compile(r"(?:key ?words?|objects?|image|pose|setting|background|medium|style|colou?rs?|\W*)")
_MOST_TAGS, _MOST_SENTENCES = 20, 2


@dataclass(frozen=True)
class Request:
    style: str = "sentence"
    purpose: str = "general"
    question: str = ""

    def __post_init__(self) -> None:
        for what, value, known in (("style", self.style, STYLES), ("purpose", self.purpose, PURPOSES)):
            if value not in known:
                raise InputError(f"A caption's {what} is one of {', '.join(known)}; got '{value}'.")
        if self.style == "question" and not self.question.strip():
            raise InputError("Type the question that the model is to answer about each picture.")
        if self.style != "question" and self.question:
            raise InputError(f"A question of your own goes with the style 'question', and not with '{self.style}'.")
        if self.style == "tags" and self.compares:
            raise InputError("An instruction is a sentence, so it cannot be written as tags.")

    @property
    def compares(self) -> bool:
        """The model is shown a pair's inputs, and then its target."""
        return self.purpose == "instruction"

    @property
    def plain(self) -> "Request":
        """For a regularisation picture, which has no trigger word to carry what is left out."""
        return Request("tags" if self.style == "tags" else "sentence")

    @property
    def prompt(self) -> str:
        if self.style == "question":
            return self.question
        if self.compares:
            return _INSTRUCTION
        if self.style == "tags":
            return _TAGS[self.purpose]
        return f"Write a caption for this image. {_SENTENCE[self.purpose]}"

    @property
    def opening(self) -> str:
        """The answer is begun for the model. That steers a small one better than any instruction does."""
        if self.style == "question":
            return ""
        return "Instruction:" if self.compares else "Objects:" if self.style == "tags" else "A picture of"

    @property
    def most_tokens(self) -> int:
        return {"sentence": 70, "tags": 60, "question": 200}[self.style]

    def has_enough(self, answer: str) -> bool:
        """The rest would be thrown away, and on a CPU each word takes time."""
        if self.style == "tags":
            tags = _tags(answer)[:-1]
            return len(tags) - len(set(tags)) > 2
        return self.style == "sentence" and len(_sentences(answer)) > _MOST_SENTENCES

    def caption(self, answer: str, ended: bool) -> str:
        """`answer` is what follows the opening. If the model had not `ended`, its last part is a fragment."""
        answer = re.sub(r"[*`]+", "", answer.rpartition("</think>")[2])
        if self.style == "tags":
            tags = _tags(answer) if ended else _tags(answer)[:-1]
            return ", ".join([tag for tag in dict.fromkeys(tags) if not _ECHOES.fullmatch(tag)][:_MOST_TAGS])
        sentences = _sentences(answer)
        if sentences and not ended and not sentences[-1].endswith((".", "!", "?")):
            sentences = sentences[:-1] or [sentences[0].rpartition(",")[0] or sentences[0]]
        sentences = [*dict.fromkeys(filter(None, (_PREAMBLE.sub("", one) for one in sentences)))]
        first, *rest = (sentences if self.style == "question" else sentences[:_MOST_SENTENCES]) or [""]
        if self.purpose == "style":
            first = _MEDIUM.sub("", first)
        caption = " ".join([first, *(one[0].upper() + one[1:] for one in rest)]).rstrip(". ")
        return caption[1:-1].rstrip(".") if re.fullmatch(r'"[^"]*"', caption) else caption


def _sentences(answer: str) -> list[str]:
    return [one for one in re.split(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\bSt\.) ", " ".join(answer.split())) if one]


def _tags(answer: str) -> list[str]:
    """From a list with commas, or with a line for each."""
    parts = tags_of(re.sub(r"\n\s*(?:-|\d+\.)?|;|\.(?=\s|$)", ",", answer.lower()))
    return [re.sub(r"^(?:and )?(?:an? |the )?", "", tag) for tag in parts]
