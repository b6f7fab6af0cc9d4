"""Addresses, numbers and keys are found, replaced and kept, and rows are corrected."""

import json
import zipfile
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.errors import InputError
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service import Studio
from tests.support.texts import chat, said, save, told, turns, without_a_base

REDACT = {"op": "redact"}
# Put together here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", BODY, BODY, "-----END RSA PRIVATE" + " KEY-----"])
PRIVATE = [
    ("Write to {}.", "jo.o'neil+shop@mail.example.co.uk", "email"),
    ("<{}>", "José@bücher.de", "email"),
    ("请写信给{}谢谢", "jo@example.cn", "email"),
    ('{{"to": "Hi\\n{}"}}', "jo@example.com", "email"),
    ("It is {} 10 am to 5 pm", "+44 20 7946 0958", "phone"),
    ("({})", "+14155552671", "phone"),
    ("Try {}.", "+49 (0)30 901820", "phone"),
    ("Try {}.", "0049 30 901820", "phone"),
    ("Try {}, please", "(415) 555-2671", "phone"),
    ("Try {}", "1-800-555-0199", "phone"),
    ("Try {}", "415.555.2671", "phone"),
    ("Jo, {}", "020 7946 0958", "phone"),
    ("Jo, {}", "06 12 34 56 78", "phone"),
    ("Call me on {}", "07700900123", "phone"),
    ("Telefonnummer: {}", "030 90182-0", "phone"),
    ("Tel. {}", "030/901820", "phone"),
    ("@{} can you see?", "447700900777", "phone"),
    ("Jo, {}", "0770 090 0124", "phone"),
    ("I am on {}", "01632960123", "phone"),
    ("location: {}", "https://maps.google.com/?q=37.77,-122.41", "location"),
    ("Pay {} for it", "GB82 WEST 1234 5698 7654 32", "iban"),
    ("Pay {} then", "BE68 5390 0754 7034", "iban"),
    ("Pay {}.", "DE89370400440532013000", "iban"),
    ("The {}.", "CVV is 123", "card details"),
    ("{} 12/26", "4111 1111 1111 1111", "card"),
    ("Use {}.", "5555-5555-5555-4444", "card"),
    ("On 01/11/2026 {}", "4111 1111 1111 1111", "card"),
    ("Card #{}", "4111111111111111", "card"),
    ("Amex {}", "378282246310005", "card"),
    ("Use {}.", f"sk-proj-{BODY}", "key"),
    ("'{}'", f"ghp_{BODY}", "key"),
    ("{}", "AKIA" + "A1B2C3D4E5F6G7H8", "key"),
    ("Authorization: Bearer {}", BODY, "key"),
    ('API_KEY="{}"', BODY.lower(), "key"),
    ("My password is {}.", "hunter22", "key"),
    ("postgres://app:{}@db.example.com/shop", "s3cr3tpw", "key"),
    ("Here:\n{}\nThanks", PEM, "key"),
]
HARMLESS = [
    "GB83 WEST 1234 5698 7654 32, https://maps.google.com/?q=tea, exp 12/27, I am on 12345678 points, @1700000000",
    "Order 4111111111111111, order number 415-555-2671, #020 7946 0958, ticket 1003, parcel 00340434161094042557",
    "4111 1111 1111 1112 fails the check, and 1234567812345670 has no issuer",
    "Call me on 2026-11-01 or call 01.11.2026, from 10.00-12.00, in 1999-2026, at 2026-11-01 10:00:00",
    "It costs 1 234 567,89 €, $1,234,567.00 or +1234567.89, and pi is 3.14159265358979 or 0.4111111111111111",
    "[-0.02992  0.2057]",
    "Version 10.0.19045.3803 on 192.168.100.200, ISBN 978-3-16-148410-0, IMEI 356938035643809",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, id 123e4567-e89b-12d3-a456-426614174000",
    "git@github.com:a/b.git, logo@2x.png, react@18.2.0, x@self.weight, @app.route, a@np.eye(3)",
    "api_key = os.environ['API_KEY']; token = tokenizer.convert_ids_to_tokens2(x); password = get_password()",
    "Use sk-xxxxxxxxxxxxxxxxxxxxxxxx or api_key=YOUR_API_KEY_GOES_HERE_1. The password is incorrect.",
    "1 2 3 4 5 6 7 8 9 10 11 12, 100 200 3000, 1700000000000, 12345678 + 87654321 = 99999999, 5+12345678901",
    "My phone broke. It is 12345678. The task-management-for-all-of-us-2026 page is sk-learn-is-not-a-key-at-all",
]


def replaced(folder, *texts):
    return said(chat(save(folder / "rows.jsonl", [{"messages": turns(*texts)}]), REDACT))[0]


@pytest.mark.parametrize(("around", "value", "kind"), PRIVATE)
def test_a_private_detail_is_replaced_and_nothing_beside_it(around, value, kind, tmp_path):
    assert replaced(tmp_path, around.format(value), "Yes.")[0] == around.format(f"[{kind}]")


@pytest.mark.parametrize("text", HARMLESS)
def test_what_only_looks_private_stays(text, tmp_path):
    assert replaced(tmp_path, text, "Yes.")[0] == text


@given(st.text(max_size=30), st.lists(st.sampled_from(PRIVATE), min_size=1, max_size=3), st.text(max_size=30))
def test_no_text_around_it_hides_a_detail(tmp_path_factory, before, details, after):
    text = "; and ".join([before, *(around.format(value) for around, value, _ in details), after])
    result = replaced(tmp_path_factory.getbasetemp(), "Which?", text)[1]
    assert [value for _, value, _ in details if value in result] == []


def test_a_value_that_is_known_once_is_replaced_everywhere(tmp_path):
    rows = [
        turns("Help", "What is your phone number?", "07700900123", "Thanks. My password is hunter22"),
        turns("Is 07700 900 123 right, or +447700900123?", "Is it hunter22?"),
    ]
    report = chat(save(tmp_path / "rows.jsonl", [{"messages": one} for one in rows]), REDACT)
    assert (said(report)[0][2], said(report)[1]) == ("[phone]", ("Is [phone] right, or [phone]?", "Is it [key]?"))


def test_reasoning_calls_and_results_are_searched_and_two_people_stay_two(tmp_path):
    call = {"name": "send", "arguments": {"to": ["al@example.com"], "by": {"phone": 4155552671}, "order": 4155550000}}
    messages = [
        {"role": "user", "content": "I am jo@example.com."},
        {"role": "assistant", "reasoning_content": "JO@example.com asks.", "tool_calls": [call]},
        {"role": "tool", "content": '{"sent": "al@example.com"}'},
        {"role": "assistant", "content": "Sent."},
    ]
    tools = [{"name": "send", "description": "Such as to al@example.com"}]
    asked, called, result, _ = (
        chat(save(tmp_path / "r.jsonl", [{"messages": messages, "tools": tools}]), REDACT).usable[0].turns
    )
    assert (asked["content"], called["reasoning_content"]) == ("I am [email].", "[email] asks.")
    assert called["tool_calls"][0]["arguments"] == {
        "to": ["[email 2]"],
        "by": {"phone": "[phone]"},
        "order": 4155550000,
    }
    assert (result["content"], "al@example.com" in json.dumps(asked["tools"])) == ('{"sent": "[email 2]"}', True)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("I am on 07700900123 or 0770 090 0124", "I am on [phone] or [phone 2]"),
        ("Call me on 030 901820 or 03090 1821", "Call me on [phone] or [phone 2]"),
        ("Card 5555-5555-5555-4444 exp 12/27 cvv 123 is removed.", "Card [card] [card details] is removed."),
    ],
)
def test_what_follows_a_detail_goes_with_it(text, left, tmp_path):
    assert replaced(tmp_path, text, "Yes.")[0] == left


def test_what_is_not_found_is_said_and_can_be_listed(tmp_path):
    rows = [{"messages": turns("Jo's job, 3 baker\nStreet, jo@a.org", "Yes, JO. 请找王伟吧")}]
    before = chat(path := save(tmp_path / "rows.jsonl", rows))
    after = chat(path, REDACT | {"also": ["Jo", "Baker Street", "王伟", "Al", " "]})
    assert said(after) == [("[private]'s job, 3 [private 2], [email]", "Yes, [private]. 请找[private 3]吧")]
    assert "1 e-mail address and 3 of your own words. In no row: 1 of your own words." in told(after, "note")
    assert all("postal addresses are not found" in text for text in (told(before, "warning"), told(after, "note")))


@pytest.mark.parametrize("number", ["+44 7700 900555", "447700900555"])
def test_a_log_that_is_left_out_gives_no_number_to_the_run(number, tmp_path):
    save(tmp_path / "rows.csv", tickets())
    lines = [f"01/11/2026, 10:00 - {number}: Which?", "01/11/2026, 10:01 - Max: This."]
    (tmp_path / f"Chat with {number}.txt").write_text("\n".join(lines))
    report = chat(tmp_path, REDACT)
    assert "by [phone], Max" in told(report, "error")
    assert "900555" not in str([report.left_out_note(), *(finding.message for finding in report.findings)])


def test_second_exports_are_replaced_too_stand_last_and_leave_the_account_true(tmp_path):
    save(tmp_path / "rows.csv", tickets())
    sides = ("customer", "question"), ("agent", "answer")
    log = [{"ticket": n, "author": who, "text": row[cell]} for n, row in enumerate(tickets()) for who, cell in sides]
    save(tmp_path / "a.csv", log)
    [fix] = [fix for finding in chat(tmp_path).findings for fix in finding.fixes if fix.label == "Replace them"]
    report = chat(tmp_path, fix.edit, held_out=0)
    assert [(row.file, "@" in str(row.turns)) for row in report.entries[2:4]] == [("rows.csv", False), ("a.csv", False)]
    assert [report.account_json()["message"][part] for part in ("came", "training", "left_out")] == [12, 6, 6]
    assert {span.kind for span in report.detail(report.entries[-1]).spans} == {""}
    report.template, report.lengths = mock.Mock(), {report.entries[-1].key: 2}
    report.template.encode.return_value = mock.Mock(ids=[1, 2], trained=[False, True], ends=[1, 2], text="ab")
    assert report.detail(report.entries[-1]).facts.endswith("2 tokens, not trained on")


def test_corrections_and_replacements_leave_the_split_and_the_count(tmp_path):
    rows = [{"question": f"I am jo{n}@example.com, order {n}.", "answer": "Sent."} for n in range(40)]
    held = (plain := chat(path := save(tmp_path / "rows.csv", rows))).held_out
    assert [row.identity for row in held] == sorted(row.identity for row in plain.usable)[:4]
    edits = [{"op": "correct", "key": row.key, "turns": turns(f"[email] asks of {row.title}.", "No.")} for row in held]
    report = chat(path, REDACT, *edits)
    assert [row.key for row in report.held_out] == [row.key for row in held]
    assert "Replaced in 40 rows: 40 e-mail addresses." in told(report, "note")


def test_a_call_of_a_tool_that_is_not_offered_is_named(tmp_path):
    def calling(name):
        return [*turns("When?"), {"role": "assistant", "tool_calls": [{"name": name, "arguments": {}}]}]

    rows = [{"messages": calling(name), "tools": [{"name": "clock"}]} for name in ("clock", "watch")]
    path, edit = (
        save(tmp_path / "r.jsonl", rows),
        {"op": "correct", "key": "r.jsonl, line 1", "turns": calling("sun")},
    )
    for report, lines in ((chat(path), [2]), (chat(path, edit), [1, 2])):
        [finding] = [one for one in report.findings if one.kind == "unknown-tool"]
        assert (finding.items, "'watch'" in finding.message) == ([f"r.jsonl, line {n}" for n in lines], True)


def test_the_download_reads_back_as_the_rows_that_are_trained(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"name": "clock", "arguments": {"zone": "UTC"}}]}
    rows = [{"messages": [*turns(f"When is {n}, jo@a.org?"), call], "tools": [{"name": "clock"}]} for n in range(6)]
    report = chat(save(tmp_path / "r.jsonl", rows), REDACT, system="Be brief.")
    report.write_rows(tmp_path / "rows.zip")
    with zipfile.ZipFile(tmp_path / "rows.zip") as archive:
        archive.extractall(tmp_path / "again")
    again = chat(tmp_path / "again")
    for part, written in report.parts().items():
        assert [row.turns for row in again.parts()[part]] == [report.as_trained(row) for row in written]


def tickets(count=3):
    answer = "Write to help@acme.com or call +44 20 7946 0958 about item {}."
    return [{"question": f"I am jo{n}@example.com.", "answer": answer.format(n)} for n in range(count)]


@pytest.mark.parametrize("keep", [["Help@acme.com", "020 7946 0958"], ["@acme.com", "+442079460958"]])
def test_the_companys_own_details_can_be_kept(keep, tmp_path):
    [finding] = chat(path := save(tmp_path / "rows.csv", tickets())).findings
    assert finding.message.startswith("4 e-mail addresses and 1 phone number in 3 rows.")
    report = chat(path, finding.fixes[0].edit | {"keep": keep})
    assert said(report) == [("I am [email].", row["answer"]) for row in tickets()]
    assert (told(report, "warning"), len({row.group for row in report.usable})) == ("", 1)
    assert "3 e-mail addresses. Kept, as you chose: 1 e-mail address and 1 phone number." in told(report, "note")


def test_a_number_that_names_a_file_or_a_speaker_reaches_neither_the_runs_copy_nor_its_log(tmp_path):
    lines = ["01/11/2026, 10:00 - Jo: Which?", "01/11/2026, 10:01 - +44 7700 900123: Call +44 7700 900123."]
    (path := tmp_path / "Chat with +44 7700 900123.txt").write_text("\n".join(lines))
    report = chat(path, {"op": "roles", "roles": {"+44 7700 900123": "assistant"}}, REDACT)
    assert "900123" not in json.dumps([report.usable[0].stored(), told(report, "note")])


@pytest.fixture
def kept(studio, tmp_path):
    with without_a_base():
        yield studio.datasets.create("Desk", "chat", [("rows.csv", save(tmp_path / "rows.csv", tickets()))])


def reopened():
    with Studio() as studio:
        recipe = get_recipe("chat")
        return studio.datasets.report(studio.datasets.library.get("Desk"), recipe, recipe.settings(), Progress())


def correction(line, *texts):
    return {"op": "correct", "key": f"rows.csv, line {line}", "turns": turns(*texts)}


def test_one_edit_replaces_all_covers_the_files_next_version_and_is_undone(studio, kept, tmp_path):
    studio.datasets.edit(kept, REDACT)
    studio.datasets.edit(kept, correction(2, "I am al@example.com.", "Hello."))
    studio.datasets.add(kept, [("rows.csv", save(tmp_path / "next.csv", tickets(5)))])
    assert (reopened().count, "@" in str(said(reopened()))) == (5, False)
    studio.datasets.add(kept, [("more.csv", save(tmp_path / "more.csv", tickets(1)))])
    assert [finding.files for finding in reopened().findings if finding.severity == "warning"] == [["more.csv"]]
    for _ in range(4):
        kept.undo()
    assert said(reopened()) == [tuple(row.values()) for row in tickets()]


def test_a_correction_follows_its_row_and_gives_way_to_a_newer_file(studio, kept, tmp_path):
    studio.datasets.edit(kept, correction(3, "Who?", "You."))
    studio.datasets.edit(kept, correction(3, "Who?", "You.", "Me?", "Yes."))
    studio.datasets.add(kept, [("rows.csv", save(tmp_path / "moved.csv", tickets(4)[::-1]))])
    assert [row.corrected for row in reopened().usable] == [False, False, True, False]
    assert said(reopened())[2] == ("Who?", "You.", "Me?", "Yes.")
    mended = [row | {"answer": "Mended."} for row in tickets()]
    studio.datasets.add(kept, [("rows.csv", save(tmp_path / "mended.csv", mended))])
    assert (said(reopened())[1][1], "the correction (2)" in told(reopened(), "note")) == ("Mended.", True)


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (correction(2, "Who?"), "has no answer"),
        (correction(2, "Who?", "You.", "Me?"), "does not end with an answer"),
        (correction(2, "", "You."), "has no question"),
        (correction(9, "Who?", "You."), "There is no row"),
    ],
)
def test_a_correction_that_cannot_be_trained_on_is_refused(edit, why, studio, kept):
    with pytest.raises(InputError, match=why):
        studio.datasets.edit(kept, edit)
    assert kept.edits() == []


def test_a_correction_keeps_the_rows_tools(tmp_path):
    row = {
        "messages": [{"role": "system", "content": "Be brief."}, *turns("Who?", "Me.")],
        "tools": [{"name": "clock"}],
    }
    report = chat(path := save(tmp_path / "rows.jsonl", [row]))
    call = {"role": "assistant", "tool_calls": [{"name": "clock", "arguments": {"zone": "UTC"}}]}
    edit = {"op": "correct", "key": report.usable[0].key, "turns": [*turns("When?"), call]}
    tools = report.usable[0].turns[0]["tools"]
    assert chat(path, edit).usable[0].turns == [turns("When?")[0] | {"tools": tools}, call | {"content": ""}]
