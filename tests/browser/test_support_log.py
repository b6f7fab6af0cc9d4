"""From a help desk's export to a model that knows none of its customers' addresses."""

import zipfile
from pathlib import Path

import gguf
import pytest
from playwright.sync_api import expect

from tests.support.gguf_bases import write_base
from tests.support.small import CHAT
from tests.support.texts import save

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def tickets():
    rows = []
    for n in range(40):
        talk = f"I am jo{n}@example.com. Where is order {1000 + n}?", f"Order {1000 + n} ships today.", "Thanks"
        for at, text in enumerate((*talk, "Write to help@acme.com any time.")):
            cells = {"conversation_id": n, "timestamp": f"2026-11-01 10:{n:02}:0{at}"}
            rows.append(cells | {"author": ("customer", "agent")[at % 2], "text": text})
    return rows


def test_from_a_support_log_to_a_gguf_without_its_addresses(user, studio, tmp_path):
    write_base(tmp_path / "base", "smol")
    studio.save_preset("Tiny", "chat-smol", CHAT | {"base": str(tmp_path / "base")})
    written = (path := save(tmp_path / "tickets.csv", tickets())).read_bytes()
    user.press("Conversations")
    expect(user.see(".segments .on")).to_have_text("Conversations")
    user.upload(path)
    finding = user.see("[data-kind=private-details]")
    expect(finding).to_contain_text("41 e-mail addresses in 40 rows")
    user.press("Replace them")
    expect(user.see(".spans")).to_contain_text("Write to [email 2]")
    user.press("Undo")
    expect(user.see(".spans")).to_contain_text("jo0@example.com")
    user.press("Keep some…")
    user.page.get_by_label("help@acme.com").select_option(label="Keep")
    user.press("Replace the rest")
    expect(finding).to_contain_text("Replaced in 40 rows: 40 e-mail addresses. Kept, as you chose: 1 e-mail address.")

    user.press("Correct…")
    user.page.get_by_label("Turn 2", exact=True).fill("It ships <b>now</b>.")
    user.press("Save the row")
    expect(user.see(".spans .trained")).to_contain_text(["It ships <b>now</b>.", "Write to help@acme.com"])

    user.start_own("Tiny")
    expect(user.see("#status")).to_have_text("finished")
    expect(user.see(".previews")).to_contain_text("I am [email].")
    user.tab("Use")
    user.ready()
    user.choose("Format", "GGUF")
    user.choose("Precision", "q8_0")
    user.press("Export")
    saved = user.download(user.see("[data-format=gguf]").get_by_role("link", name="Download", exact=True))
    assert saved.suggested_filename.endswith("-Q8_0.gguf")
    assert gguf.GGUFReader(saved.path()).fields["general.architecture"].contents() == "llama"

    [run] = studio.store.all()
    held = b"".join(file.read_bytes() for file in Path(run.folder).rglob("*") if file.is_file())
    assert (b"@example.com" in held, b"help@acme.com" in held, b"It ships <b>now" in held) == (False, True, True)
    assert path.read_bytes() == written


def test_an_address_of_a_kept_domain_and_listed_words_are_replaced_and_downloaded(user, tmp_path):
    rows = [row | {"author": {"agent": "Sam"}.get(row["author"], "Jo")} for row in tickets()[:24]]
    user.press("Conversations")
    expect(user.see(".segments .on")).to_have_text("Conversations")
    user.upload(save(tmp_path / "tickets.csv", rows))
    expect(user.see("[data-key=columns]")).not_to_have_attribute("open", "")
    user.press("Sam is the assistant")
    user.press("Keep some…")
    user.fill("Also keep", "@acme.com")
    user.fill("Also replace", "today")
    user.press("Replace the rest")
    expect(user.see(".spans")).to_contain_text("ships [private].")
    expect(user.see(".spans")).to_contain_text("help@acme.com")
    user.page.get_by_label("help@acme.com").select_option(label="Replace")
    user.press("Replace the rest")
    expect(user.see(".spans")).to_contain_text("Write to [email 2]")
    user.see("[data-key=manage] summary").click()
    with zipfile.ZipFile(user.download(user.page.get_by_text("Download the rows as JSONL")).path()) as archive:
        lines = b"".join(map(archive.read, archive.namelist()))
    assert (lines.count(b"\n"), b"@" in lines, b"today" in lines) == (6, False, False)

    user.see("[data-key=add] summary").click()
    user.upload(save(tmp_path / "more.csv", [row | {"text": row["text"] + "!"} for row in rows]))
    expect(user.see(".entry .name").first).to_contain_text("line 2 · more.csv")


def test_the_assistants_and_the_pause_are_chosen_in_the_page(user, tmp_path):
    talk = [("Jo", "Which?"), ("Sam", "I ask <Ann>."), ("<Ann>", "This.")]
    lines = [f"13/11/2026, 10:{minute}0 - {name}: {text} {minute}" for minute in range(3) for name, text in talk]
    (path := tmp_path / "WhatsApp Chat.txt").write_text("\n".join(lines))
    user.press("Conversations")
    expect(user.see(".segments .on")).to_have_text("Conversations")
    user.upload(path)
    expect(user.see("[data-kind=log]")).to_contain_text("until you say who the assistant is")
    expect(user.see("[data-kind=log]")).not_to_contain_text("--set")
    expect(user.see("#layout")).to_contain_text("once you say who the assistant is")
    user.press("Speakers…")
    for name in ("Sam", "<Ann>"):
        user.page.get_by_label(name, exact=True).select_option("assistant")
    user.press("Use these roles")
    expect(user.see("[data-kind=log]")).to_contain_text("1 conversation with Sam, <Ann> as the assistant")
    user.fill("Minutes between conversations", "soon")
    user.press("Cut it so")
    expect(user.see("#toasts")).to_contain_text("a number of minutes")
    user.fill("Minutes between conversations", 5)
    user.press("Cut it so")
    expect(user.see(".entry")).to_have_count(3)

    user.press("Correct…")
    user.page.get_by_label("Turn 2", exact=True).fill("")
    user.press("Save the row")
    expect(user.see("#toasts")).to_contain_text("has no answer")
    user.page.get_by_label("Turn 4", exact=True).fill("That.")
    user.press("Save the row")
    expect(user.see(".spans .trained")).to_contain_text(["That."])
    user.page.reload()
    expect(user.see(".selected .files")).to_contain_text("corrected")
