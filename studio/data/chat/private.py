"""Finds e-mail addresses, phone numbers, cards, IBANs, places on a map and keys in a text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import phonenumbers

EMAIL, PHONE, CARD, KEY = "email", "phone", "card", "key"
CARD_DETAILS, IBAN, LOCATION = "card details", "iban", "location"


class Hit(NamedTuple):
    start: int
    end: int
    kind: str
    sure: bool = True
    """If not, it is a number that is private only if it is known to be so from another place."""


_DOMAIN = re.compile(r"@(?:[^\W_][\w-]{0,62}\.){1,8}([A-Za-z]{2,24})(?![A-Za-z0-9_(])")
_MAILBOX = re.compile(r"[0-9A-Za-zÀ-ɏ_][0-9A-Za-zÀ-ɏ_.%+'-]{0,63}\Z")
_FILE_TYPES = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "ts", "css", "json", "txt", "html", "service"}
_LOGIN = re.compile(r"://[^\s/:@]{0,64}:([^\s/@]{3,128})@")

_DIGITS = re.compile(r"[0-9](?:[ \u00a0\u202f()./\u2011-]{0,3}[0-9]){6,}")
_GROUP = re.compile("[0-9]+")
_DATE = re.compile(r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?!\d)|\d\d?([./-])\d\d?\2(?:19|20)\d\d(?!\d)")
_DECIMAL = re.compile(r"\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}")  # or an IP address
_AMOUNT = re.compile(r"[.,]\d|\s?(?:[€$£%]|(?:EUR|USD|GBP|kr)\b)")
_JOINED_ON = re.compile(r"(?:(?<!\\)[A-Za-z]|\w\w-|\d\+|[$€£])\Z", re.ASCII)
_GOES_ON = re.compile(r"(?!x\d{1,5}\b)-?[A-Za-z_]")  # but x12 is an extension
_CARD_GROUPS = {(4, 4, 4, 4), (4, 4, 4, 4, 3), (4, 6, 5), (4, 6, 4), (14,), (15,), (16,), (19,)}
# Visa, Mastercard, Mir, Discover, UnionPay, Maestro and JCB; American Express; Diners Club.
_ISSUED = re.compile(r"(?:4\d|5[0-8]|2[2-7]|6\d|35)\d{14}(?:\d{3})?|3[47]\d{13}|3[0689]\d{12}")
_AMERICAN = re.compile(r"(?:1[ .-])?(?:\d{3}\) ?\d{3}[ .-]|\d{3}([.-])\d{3}\1)\d{4}")
_WITH_A_LEADING_ZERO = ("GB", "DE", "FR", "NL", "BE", "CH", "AU", "IN", "JP", "SE", "IT", "ZA", "TR")
_PHONE_WORDS = (
    r"(?:tele|cell)?phone|mobile|cell|tel|fax|whatsapp|telefoo?n\w*|handy\w*|rufnummer|téléphone|tél|portable"
    r"|teléfono|móvil|celular|телефон\w*"
)
_BETWEEN = r"[\W_]*(?:(?:me|us|is|it|s|at|on|to|back|number|no|nr|ist|est|es|le|au)[\W_]+){0,4}\Z"
_NAMES_A_PHONE = re.compile(
    rf"(?:(?<![a-z])(?:{_PHONE_WORDS}|call|ring|dial|(?:reach|text|contact) (?:me|us)|(?:my|our) number)|电话|電話)"
    + _BETWEEN
)
_ASKS_FOR_A_PHONE = re.compile(rf"(?:{_PHONE_WORDS}|contact|callback) ?(?:number|nummer)|number (?:to|can|should)")
_NAMES_SOMETHING_ELSE = re.compile(
    r"(?<![a-z])(?:order|invoice|ticket|tracking|parcel|ref|reference|serial|isbn|imei|ean|sku|part|version|build"
    rf"|account|booking|case|transaction|id|bestell\w*|rechnung\w*|commande|pedido){_BETWEEN}|#\s?\Z"
)
_MENTION = re.compile(r"(?<!\w)@\u2068?\Z")  # WhatsApp writes the number with its country, but without the plus
_BRITISH_MOBILE = re.compile(r"07\d{9}")
_IS_ON = re.compile(r"(?<![a-z])(?:i am|i['\u2019]?m|we are|we['\u2019]re) (?:on|at) \Z")
_OR = re.compile(r",? (?:or|and|oder|ou|o) (?:on |at )?")

_MONTH = r"[01]?\d ?[/-] ?(?:20)?\d\d\b"
_CODE = r"\b(?:cv[vc]2?|security code)(?: is)?[ :=#]{0,3}\d{3,4}\b"
_CARD_CODE = re.compile(_CODE, re.IGNORECASE)
_AFTER_A_CARD = re.compile(
    rf"[\s,;(]{{0,3}}((?:{_CODE}[\s,;]{{1,3}})?(?:exp[a-z]*\.?(?: date)?|valid (?:thru|until|to))[ :]{{0,3}}{_MONTH}"
    rf"(?:[\s,;]{{1,3}}{_CODE})?|{_MONTH}[\s,;]{{1,3}}{_CODE})",
    re.IGNORECASE,
)
_IBAN = re.compile(r"\b[A-Za-z]{2}\d\d(?: ?[A-Za-z0-9]{4}){2,7}(?: ?[A-Za-z0-9]{1,3})?\b", re.ASCII)
_ON_A_MAP = re.compile(
    r"https?://(?:maps\.(?:google|apple)\.|(?:www\.)?google\.[a-z.]{2,6}/maps)[^\s\"\\]{0,200}?"
    r"-?\d{1,2}\.\d+(?:,|%2C)-?\d{1,3}\.\d+(?:[^\s\"\\<>)]*[\w/])?"
)

_LONG_WORD = 20
_ISSUED_KEY = re.compile(
    r"(?<![A-Za-z0-9_-])(?:sk-(?=[\w-]*[A-Za-z0-9]{12})[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|whsec_\w{24,}"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|AIza[\w-]{35}|ya29\.[\w-]{30,}|(?:hf|npm|gsk|shpat)_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:.{0,8000}?-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|(?:\s+[A-Za-z0-9+/=]{16,})+)",
    re.DOTALL,
)
_KEY_WORDS = ("key", "token", "secret", "passw", "bearer")
_NAMED_KEY = re.compile(
    r"(?:(?:(?:api|access|secret|private|licen[cs]e|auth)[ _-]?key|token|secret)[\\\"']*(?:\s*[:=]| is:?)|bearer )"
    r"[\s\\\"']*([\w+/~-][\w+/.~-]{14,}[\w+/~-]=*)(?![\w(\[])"
    r"|passwor[dt][\\\"']*(?:\s*[:=]| is:?)[ \\\"']*([^\s\\\"',;()\[\]{}<>]{5,}[^\s\\\"',;()\[\]{}<>.])",
    re.IGNORECASE | re.ASCII,
)
_STAND_IN = re.compile(r"xxxx|\*\*\*|your|example|\A\$", re.IGNORECASE)


@lru_cache(4096)
def same_as(value: str) -> str:
    """Equal for two spellings of one value. A number's last nine digits are the same from home and from abroad."""
    if re.fullmatch(r"[\d\W]+", value) and len(digits := re.sub(r"\D", "", value)) >= 7:
        return digits[-9:]
    return value.strip().casefold() if "@" in value else value.strip()


def _after_escape(text: str, start: int) -> int:
    """A tool's result is JSON, in which a new line is a backslash and a letter."""
    return start + (text[start - 1 : start + 1] in ("\\n", "\\t", "\\r"))


def _addresses(text: str) -> Iterator[Hit]:
    passwords = [login.span(1) for login in _LOGIN.finditer(text)]
    yield from (Hit(start, end, KEY) for start, end in passwords if _is_secret(text[start:end]))
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        box = _MAILBOX.search(text, max(0, at - 64), at)
        if not box or box[0] == "git" or domain[1].lower() in _FILE_TYPES or domain[0].startswith("@self."):
            continue
        if not any(end == at for _, end in passwords):
            yield Hit(_after_escape(text, box.start()), domain.end(), EMAIL)


def _passes_luhn(digits: str) -> bool:
    return not sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10


def _is_card(groups: list[str]) -> bool:
    digits = "".join(groups)
    return tuple(map(len, groups)) in _CARD_GROUPS and bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits)


@lru_cache(4096)
def _from_abroad(digits: str) -> phonenumbers.PhoneNumber | None:
    """If it has a length that its country's numbers have."""
    with suppress(phonenumbers.NumberParseException):
        parsed = phonenumbers.parse(f"+{digits}")
        if phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE:
            return parsed
    return None


def _is_given_out(digits: str) -> bool:
    parsed = _from_abroad(digits)
    return parsed is not None and phonenumbers.is_valid_number(parsed)


@lru_cache(4096)
def _is_written_as_at_home(groups: tuple[str, ...]) -> bool:
    """Without its country, a number is taken for a phone's only if it is grouped just as that country does."""
    for region in _WITH_A_LEADING_ZERO:
        with suppress(phonenumbers.NumberParseException):
            parsed = phonenumbers.parse("".join(groups), region)
            usual = phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
            if tuple(_GROUP.findall(usual)) == groups and phonenumbers.is_valid_number(parsed):
                return True
    return False


def _phone_rank(written: str, groups: list[str], before: str, named: bool) -> int:
    """0 if it is no phone number. Of two ways to end a number, the one with the higher rank is taken."""
    digits = "".join(groups)
    if not 7 <= len(digits) <= 17 or _DATE.match(written) or _DECIMAL.fullmatch(written):
        return 0
    if before.rstrip("(").endswith("+"):
        return 2 if _from_abroad(digits) else int(named)
    if len(groups) == 1 and len(digits) > 9 and _MENTION.search(before) and _from_abroad(digits):
        return 2
    if not named and "." in written and " " in written and ")" not in written:  # a row of decimals
        return 0
    if digits.startswith("00") and len(groups) > 1 and _is_given_out(digits[2:]):
        return 2
    if _AMERICAN.fullmatch(written) and (")" in written or digits[-10] not in "01"):
        return 2
    if digits[0] == "0" and len(groups) > 1 and 9 <= len(digits) <= 12 and _is_written_as_at_home(tuple(groups)):
        return 2
    if _BRITISH_MOBILE.fullmatch(digits):
        return 2
    if digits[0] == "0" and 9 <= len(digits) <= 12 and _IS_ON.search(before):
        return 1
    return int(named and len(digits) <= 15)


def _number_at(text: str, groups: list[re.Match[str]], label: str, asked: str, second: bool) -> tuple[Hit, int] | None:
    """The number that starts with the first group, and how many groups it takes. An expiry date may follow it.

    With `second`, it is offered beside a phone number, as in "... or 030 901820".
    """
    start, digits = groups[0].start(), [group[0] for group in groups]
    before = (label + text[:start] if start < 40 else text[start - 40 : start])[-40:].lower()
    named = (second and digits[0][0] == "0") or bool(_NAMES_A_PHONE.search(before))
    other = not named and not before.endswith("+") and _NAMES_SOMETHING_ELSE.search(before)
    count = next((n for n in range(min(5, len(groups)), 0, -1) if _is_card(digits[:n])), 0)
    # One long number in ten passes the check by chance, but few are also grouped as a card's is.
    if count and (count > 1 or not other or "card" in before):
        return Hit(start, groups[count - 1].end(), CARD), count
    if other:
        return None
    named = named or (start < 30 and bool(_ASKS_FOR_A_PHONE.search(asked[-120:].lower())))
    ranks = {n: _phone_rank(text[start : group.end()], digits[:n], before, named) for n, group in enumerate(groups, 1)}
    if not (best := max(ranks.values())):
        return None
    counts = [n for n in reversed(ranks) if ranks[n] == best]
    if len(counts) > 1 and before.endswith("+"):  # this test is slow, and so only settles a tie
        counts = [n for n in counts if _is_given_out("".join(digits[:n]))] or counts
    if _AMOUNT.match(text, groups[(count := counts[0]) - 1].end()):
        return None
    return Hit(_with_its_sign(text, start), groups[count - 1].end(), PHONE), count


def _with_its_sign(text: str, start: int) -> int:
    opened = ")" in text[start : start + 7]
    signs = ("(+", "+(", "(", "+") if opened else ("+",)
    return start - next((len(sign) for sign in signs if text.endswith(sign, 0, start)), 0)


def _numbers(text: str, label: str, asked: str) -> Iterator[Hit]:
    last = None
    for run in _DIGITS.finditer(text):
        start, end = run.span()
        second = bool(last and last.kind == PHONE and _OR.fullmatch(text, last.end, start))
        groups, found = list(_GROUP.finditer(text, start, min(end, start + 200))), False
        # Digits that touch a letter belong to a hash, a code or an IBAN.
        joined_on = _JOINED_ON.search(text, max(0, start - 3), start)
        if _GOES_ON.match(text, end):
            groups.pop()
        if _DATE.match(text, start):
            groups = groups[3:]
        while groups and not joined_on and (number := _number_at(text, groups[:8], label, asked, second)):
            yield (last := number[0])
            if last.kind == CARD and (details := _AFTER_A_CARD.match(text, last.end)):
                yield Hit(*details.span(1), CARD_DETAILS)
            groups, found = groups[number[1] :], True
        if not found:
            yield Hit(_with_its_sign(text, start), end, PHONE, sure=False)


def _is_iban(written: str) -> bool:
    code = written.replace(" ", "").upper()
    if not 15 <= len(code) <= 34 or code[:2] not in phonenumbers.SUPPORTED_REGIONS:
        return False
    return int("".join(str(int(sign, 36)) for sign in code[4:] + code[:4])) % 97 == 1


def _ibans(text: str, label: str) -> Iterator[Hit]:
    for found in _IBAN.finditer(text):
        # One hash in a hundred passes the check, but hashes are in small letters and unbroken.
        if found[0][:2].isupper() or " " in found[0] or "iban" in (label + text).lower():
            groups = found[0].split(" ")  # the last may be a short word that follows it
            ways = (" ".join(groups[:count]) for count in range(len(groups), 0, -1))
            if written := next(filter(_is_iban, ways), ""):
                yield Hit(found.start(), found.start() + len(written), IBAN)


def _is_secret(value: str) -> bool:
    """A variable's name has no digits, and a manual's example says that it is one."""
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and not _STAND_IN.search(value)


def _keys(text: str, label: str) -> Iterator[Hit]:
    # Each pattern is tried only where a far quicker test leaves it a chance.
    if "PRIVATE KEY" in text:
        yield from (Hit(*found.span(), KEY) for found in _PRIVATE_KEY.finditer(text))
    if max(map(len, text.split()), default=0) >= _LONG_WORD:
        issued = _ISSUED_KEY.finditer(text.replace("\\n", "  "))
        yield from (Hit(*found.span(), KEY) for found in issued if not _STAND_IN.search(found[0]))
    lower = (labelled := label + text).lower()
    if any(word in lower for word in _KEY_WORDS):
        for found in _NAMED_KEY.finditer(labelled):
            start, end = (at - len(label) for at in found.span(found.lastindex or 0))
            if start >= 0 and _is_secret(text[start:end]):
                yield Hit(start, end, KEY)


def find(text: str, label: str = "", asked: str = "") -> list[Hit]:
    """They may overlap. `label` names the tool's argument that the text is, and `asked` is the turn before it."""
    label = f"{label}: " if label else ""
    hits = [*_keys(text, label), *_numbers(text, label, asked), *_ibans(text, label)]
    lower = text.lower()
    if "cv" in lower or "security code" in lower:
        hits += [Hit(*found.span(), CARD_DETAILS) for found in _CARD_CODE.finditer(text)]
    if "maps" in text:
        hits += [Hit(*found.span(), LOCATION) for found in _ON_A_MAP.finditer(text)]
    return [*hits, *_addresses(text)] if "@" in text else hits
