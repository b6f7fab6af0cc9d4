"""Tells what a messenger has put into its export from what people wrote."""

import re

MEDIA, NOTICE = "only a picture, a sound or a file", "written by the messenger itself"

# On an iPhone, WhatsApp starts its own words with this invisible mark. On Android only the words tell.
_OWN_WORDS = "\u200e"
_EDITED = re.compile(r"\s*\u200e?<[^<>\n]*(?:edited|bearbeitet|modifié|editó|editada|modificato|bewerkt)[^<>\n]*>$")
_ATTACHED = re.compile(
    r"\A<(?=[^<>]* )[\w ]*(?:m[eéí]di|omitted|медиа)[\w ]*>$"
    r"|\u200e<[^<>\n]+\.\w+>$"
    r"|(?:\A|\u200e)(?:image|video|audio|sticker|GIF|document|Contact card) omitted$"
    r"|\A\u200e?(?:[A-Z]{3}-\d{8}-WA\d+\.\w+ \([\w ]+\)|.+\.\w+ \(file attached\))$",
    re.MULTILINE | re.IGNORECASE,
)
_DOCUMENT = re.compile(r".+\.\w+ (?:• .*)?\u200edocument omitted")
_NOTICES = re.compile(
    r"(?:This message was deleted|You deleted this message|Waiting for this message|Missed (?:voice|video) call|null"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht|Se eliminó este mensaje|Eliminaste este mensaje"
    r"|Ce message a été supprimé|Vous avez supprimé ce message|Mensagem apagada|Questo messaggio è stato eliminato"
    r"|Dit bericht is verwijderd)\.?"
)


def own_text(text: str) -> tuple[str, str]:
    """What the speaker wrote, and MEDIA or NOTICE if the message was or held one of those."""
    if text.endswith(">"):
        text = _EDITED.sub("", text)
    if text.endswith("omitted") and _DOCUMENT.fullmatch(text):
        return "", MEDIA
    caption, attached = _ATTACHED.subn("", text)
    if attached:
        return caption.strip(f"{_OWN_WORDS} \n"), MEDIA
    if not text or text.startswith(_OWN_WORDS) or _NOTICES.fullmatch(text):
        return "", NOTICE
    return text, ""
