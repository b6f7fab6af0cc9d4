"""Reads every conversation in a dataset's files."""

from collections import defaultdict

from studio.data.chat.columns import first_that_fits
from studio.data.chat.file import PASSAGE_CHARACTERS, ChatFile
from studio.data.chat.model import MESSAGE, Conversations, Row, about
from studio.data.chat.rows import KNOWN, NAMES, TEXT
from studio.data.report import Finding, some
from studio.data.source import Source
from studio.data.tables import column_name, is_any_table, read_table
from studio.data.text_files import columns_named, files_to_read
from studio.errors import InputError
from studio.progress import Progress
from studio.text import plural

__all__ = [
    "PASSAGE_CHARACTERS",
    "Conversations",
    "Row",
    "about",
    "duplicate_findings",
    "parse_columns",
    "read_conversations",
]


def parse_columns(text: str) -> dict[str, str]:
    """From "prompt=Question, response=Answer"."""
    mapping = {}
    for part in filter(str.strip, text.split(",")):
        role, equals, column = (piece.strip() for piece in part.partition("="))
        if not equals or role not in NAMES:
            raise ValueError(f"takes ROLE=COLUMN with commas between, where ROLE is one of {', '.join(NAMES)}")
        mapping[role] = column_name(column)
    return mapping


def _leave_second_exports(found: Conversations, source: Source) -> None:
    """A help desk exports the same conversations in several forms. The copies that were gathered from a log go."""
    first: dict[str, Row] = {}
    ordered = sorted(found.rows, key=lambda row: (source.batches.get(row.file, 0), bool(row.messages)))
    if copies := [row for row in ordered if first.setdefault(row.identity, row).file != row.file and row.messages]:
        for row in copies:
            row.excluded, row.left_out = True, "exported twice"
        files = some(sorted({row.file for row in copies}))
        message = f"Left out, as another file holds the same: {plural(len(copies), 'conversation')} of {files}."
        found.findings.append(about(copies, "second-export", "note", message))
        found.rows.sort(key=lambda row: bool(row.left_out))  # the first page should show what is trained on


def _count_all_messages(found: Conversations) -> None:
    """Beside a log's, those of the other rows count too, or the account could say that no message is trained on."""
    if found.ledger.came[MESSAGE]:
        for row in found.rows:
            if not row.messages and row.turns[0]["role"] != TEXT:
                row.messages = len(row.turns)
                found.ledger.came[MESSAGE] += row.messages


def read_conversations(source: Source, columns: str, progress: Progress, sees: bool = False) -> Conversations:
    """`columns`, the setting, overrules those chosen on the Data tab, which overrule the guess."""
    found, setting = Conversations(), parse_columns(columns)
    if not (names := files_to_read(source, (".txt", ".md"), found.findings)):
        raise InputError(
            f"There are no conversations in {source.name}. Diptych reads JSON, JSONL, CSV, XLSX, Parquet and text."
        )
    tables = {}
    for name in progress.each("Reading the tables", list(filter(is_any_table, names))):
        known = {*KNOWN, *setting.values(), *columns_named(source.edits, name)}
        tables[name] = read_table(name, source.files[name], known, any_header=True, bare=TEXT, ledger=found.ledger)
    # A setting that fits no table at all is a slip of the keyboard, and is not to be passed over.
    sections = (rows for table in tables.values() for rows in table.sections().values())
    insist = bool(setting) and not any(first_that_fits([setting], rows) for rows in sections)
    for name in progress.each("Reading the rows", names):
        file = ChatFile(found, name, source, sees)
        if name in tables:
            file.read_table(tables.pop(name), setting, insist)
        else:
            file.read_text()
        file.close()
    _leave_second_exports(found, source)
    _count_all_messages(found)
    return found


def unknown_tool_findings(rows: list[Row]) -> list[Finding]:
    concerned, unknown = [], dict[str, None]()
    for row in rows:
        offered = {tool["function"]["name"] for tool in row.turns[0].get("tools", ())}
        # Some sets list their tools in the system prompt.
        prompt = row.turns[0]["content"] if row.turns[0]["role"] == "system" and not offered else ""
        called = [call["name"] for turn in row.turns for call in turn.get("tool_calls", ())]
        if names := [name for name in called if name not in offered and name not in prompt]:
            concerned.append(row)
            unknown |= dict.fromkeys(f"'{name[:40]}'" for name in names)
    if not (keys := [row.key for row in concerned]):
        return []
    message = (
        f"In {plural(len(keys), 'row')} ({some(keys, 2)}), an answer calls a tool that the row does not offer: "
        f"{some(list(unknown))}. The model would learn to make tools up."
    )
    return [about(concerned, "unknown-tool", "warning", message, keys)]


def duplicate_findings(rows: list[Row]) -> list[Finding]:
    copies, answers = defaultdict(list), defaultdict(set)
    for row in rows:
        copies[row.identity].append(row)
        answers[row.group].add(row.identity)
    findings = []
    if repeated := [same for same in copies.values() if len(same) > 1]:
        spare = [row.key for same in repeated for row in same[1:]]
        named = some([f"{b.key} repeats {a.title if a.file == b.file else a.key}" for a, b, *_ in repeated])
        concerned = [row for same in repeated for row in same]
        findings.append(
            about(concerned, "duplicate", "warning", f"{plural(len(spare), 'exact duplicate')}: {named}.", spare)
        )
    if varied := [row for row in rows if len(answers[row.group]) > 1]:
        message = (
            f"{plural(len(varied), 'row')} share their question with another, so they stay on one side of the split."
        )
        findings.append(about(varied, "duplicate", "note", message))
    return findings
