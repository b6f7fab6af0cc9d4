"""The Data tab's choices for logs and private details, as settings, so that a command or a preset can make them."""

from pydantic import field_validator

from studio.data.chat.pauses import LONGEST_GAP_MINUTES
from studio.data.chat.speakers import ROLES
from studio.data.report import Edit
from studio.settings import Settings, setting


def parse_speakers(text: str) -> dict[str, str]:
    """From "Sam, Ann, Notes=system". A name alone is an assistant's."""
    roles = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, role = (piece.strip() for piece in part.partition("="))
        if not name or (equals and role.lower() not in ROLES):
            raise ValueError(f"takes NAME or NAME=ROLE with commas between, where ROLE is one of {', '.join(ROLES)}")
        roles[name] = role.lower() or "assistant"
    return roles


def listed_values(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


class LogSettings(Settings):
    heading = "Logs and private details"

    speakers: str = setting(
        "", "Speakers", "Who is the assistant, such as Sam, Ann. NAME=ROLE gives another role.", affects=("examples",)
    )
    gap_minutes: float | None = setting(
        None,
        "Pause between conversations",
        "In minutes, for a log without conversation ids. Empty: learnt from the log.",
        affects=("examples",),
        gt=0,
        le=LONGEST_GAP_MINUTES,
    )
    replace_private: bool = setting(
        False, "Replace private details", "E-mail addresses, phone numbers, card numbers and keys."
    )
    keep_private: str = setting(
        "", "Details to keep", "Such as help@example.com or @example.com, with commas between.", affects=("examples",)
    )

    @field_validator("speakers")
    @classmethod
    def _readable_speakers(cls, speakers: str) -> str:
        parse_speakers(speakers)
        return speakers

    def as_edits(self) -> list[Edit]:
        """They hold for every file, and count as made after the dataset's own."""
        edits: list[Edit] = []
        if roles := parse_speakers(self.speakers):
            edits.append({"op": "roles", "roles": roles})
        if self.gap_minutes:
            edits.append({"op": "gap", "minutes": self.gap_minutes})
        if self.replace_private or self.keep_private:
            files = None if self.replace_private else list[str]()
            edits.append({"op": "redact", "files": files, "keep": listed_values(self.keep_private), "adds": True})
        return edits
