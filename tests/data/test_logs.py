"""Logs of messages become conversations, whoever speaks and however their times are written."""

import random
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.data.chat.listing import ConversationListing
from studio.data.chat.options import LogSettings
from studio.data.chat.speakers import plain_name
from studio.data.source import Source
from studio.progress import Progress
from tests.support.texts import chat, said, save, told, turns

START = datetime(2026, 1, 9, 9, 0)
MINUTE, HOUR, DAY = 60, 3600, 86_400
SAM = {"op": "roles", "roles": {"Sam": "assistant"}}
STAMPS = {
    "android": "{0:%d/%m/%Y, %H:%M} - ",
    "android, american": "{0.month}/{0.day}/{0:%y}, {0:%I:%M}\u202f{0:%p} - ",
    "android, german": "{0:%d.%m.%y, %H:%M} - ",
    "iphone": "[{0:%d/%m/%Y, %H:%M:%S}] ",
    "iphone, american": "[{0.month}/{0.day}/{0:%y}, {0:%I:%M:%S %p}] ",
    "iphone, swedish": "[{0:%Y-%m-%d %H:%M:%S}] ",
    "copied": "[{0:%H:%M, %d/%m/%Y}] ",
}


def timed(messages):
    """Each is the seconds since the one before, a speaker and a text."""
    now = START
    return [(now := now + timedelta(seconds=pause), speaker, text) for pause, speaker, text in messages]


def export(folder, messages, stamp="android"):
    lines = [f"{STAMPS[stamp].format(time)}{speaker}: {text}" for time, speaker, text in timed(messages)]
    (path := folder / "chat.txt").write_text("\n".join(lines) + "\n", "utf-8", newline="")
    return path


def desk(count, between, wait=0, think=0, speakers=("Jo", "Sam")):
    talks = [(f"Question {n}?", f"Answer {n}.", f"Thanks {n}", f"Welcome {n}.") for n in range(count)]
    pauses = between, wait, think, wait
    return talks, [(pauses[at], speakers[at % 2], talk[at]) for talk in talks for at in range(4)]


def gap_of(report):
    return next(finding.measures["gap_seconds"] for finding in report.findings if finding.kind == "log")


def test_a_busy_desk_is_cut_by_its_own_rhythm_which_is_said_and_can_be_changed(tmp_path):
    talks, messages = desk(40, MINUTE, speakers=("Customer", "Agent"))
    report = chat(path := export(tmp_path, messages))
    assert said(report) == talks
    assert {tuple(turn["role"] for turn in row.turns) for row in report.usable} == {("user", "assistant") * 2}
    assert "a pause of 1 minute or more after an answer, a guess" in told(report, "note")
    longer = chat(path, {"op": "gap", "minutes": 30})
    assert (longer.count, "30 minutes or more after an answer, as you chose" in told(longer, "note")) == (2, True)
    assert said(chat(path, {"op": "gap", "minutes": 30}, {"op": "gap"})) == talks


def test_the_ticks_of_a_clock_without_seconds_are_no_rhythm(tmp_path):
    chance = random.Random(0)
    messages = [(chance.randint(5, 50), ("Jo", "Sam")[n % 2], f"Line {n}") for n in range(120)]
    report = chat(export(tmp_path, messages), SAM)
    assert (report.count, gap_of(report)) == (1, HOUR)


@settings(max_examples=25)
@given(
    st.sampled_from(list(STAMPS)),
    st.lists(
        st.tuples(st.integers(2 * DAY, 9 * DAY), st.integers(0, 30 * HOUR), st.integers(0, 50 * MINUTE)),
        min_size=1,
        max_size=4,
    ),
)
def test_however_slow_the_answers_each_visit_is_one_conversation(tmp_path_factory, stamp, visits):
    talks = [(f"Hello {n}\nIt: broke", f"Answer {n}.", "Thanks", "Welcome.") for n in range(len(visits))]
    messages = []
    for n, (away, wait, think) in enumerate(visits):
        messages += [(away, "Jo", f"Hello {n}"), (20, "Jo", "It: broke"), (wait, "Sam", f"Answer {n}.")]
        messages += [(think, "Jo", "Thanks"), (wait, "Sam", "Welcome.")]
    assert said(chat(export(tmp_path_factory.getbasetemp(), messages, stamp), SAM)) == talks


def test_who_waits_hours_for_an_answer_may_take_hours_to_go_on(tmp_path):
    talks, messages = desk(6, 5 * DAY, wait=4 * HOUR, think=3 * HOUR)
    assert said(chat(export(tmp_path, messages), SAM)) == talks


def test_a_closing_thanks_stays_out_of_the_next_conversation(tmp_path):
    messages = [(0, "Jo", "One?"), (60, "Sam", "Yes."), (2 * HOUR, "Jo", "Thanks"), (3 * DAY, "Jo", "Two?")]
    report = chat(export(tmp_path, [*messages, (60, "Sam", "No."), (5 * DAY, "Sam", "Sale on now!")]), SAM)
    assert said(report) == [("One?", "Yes."), ("Two?", "No.")]
    assert report.account_json()["message"]["reasons"] == {"without an answer": 1, "without a question": 1}


@pytest.mark.parametrize("stamp", ["android", "android, american"])
def test_a_night_is_no_month_whichever_way_the_date_is_written(stamp, tmp_path):
    messages = [(15 * HOUR - 120, "Jo", "One?"), (60, "Sam", "Yes."), (120, "Jo", "Two?"), (60, "Sam", "No.")]
    report = chat(export(tmp_path, messages, stamp), SAM)
    assert said(report) == [("One?", "Yes.", "Two?", "No.")]
    assert f"with the {'month' if 'american' in stamp else 'day'} first" in told(report, "note")


@pytest.mark.parametrize(
    ("written", "kept", "reason"),
    [
        ("<Media omitted>", "", "only a picture"),
        ("<Medien ausgeschlossen>", "", "only a picture"),
        ("\u200eimage omitted", "", "only a picture"),
        ("\u200e<attached: 00000012-PHOTO-2026-01-09.jpg>", "", "only a picture"),
        ("bill.pdf • \u200e2 pages \u200edocument omitted", "", "only a picture"),
        ("IMG-20260109-WA0001.jpg (file attached)\nThis one", "\nThis one", ""),
        ("This one \u200eimage omitted", "\nThis one", ""),
        ("This message was deleted", "", "written by the messenger"),
        ("\u200eYou deleted this message.", "", "written by the messenger"),
        ("Blue <This message was edited>", "\nBlue", ""),
        ("Blue \u200e<This message was edited>", "\nBlue", ""),
        ("<b>", "\n<b>", ""),
        ("This message was deleted by mistake", "\nThis message was deleted by mistake", ""),
    ],
)
def test_the_messengers_own_words_are_not_trained_on(written, kept, reason, tmp_path):
    report = chat(export(tmp_path, [(0, "Jo", "Which?"), (5, "Sam", "Look."), (5, "Sam", written)]), SAM)
    assert said(report) == [("Which?", f"Look.{kept}")]
    assert [why[: len(reason)] for why in report.account_json()["message"]["reasons"]] == ([reason] if reason else [])
    assert ("without the pictures" in told(report, "warning")) == ("picture" in reason or "This one" in kept)


def test_a_groups_notices_are_no_speakers(tmp_path):
    messages = [
        (0, "Help desk", "\u200eMessages and calls are end-to-end encrypted."),
        (5, 'Jo changed the subject to "Help', 'orders"'),
        (5, "\u202a+44\u00a07700\u00a0900123\u202c", "Which?"),
        (5, "~\u202fSam", "This."),
    ]
    report = chat(export(tmp_path, messages, "iphone"), SAM)
    assert (said(report), len(report.speakers[0].counts)) == ([("Which?", "This.")], 2)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    "cells",
    [
        lambda time: {"timestamp": f"{time:%Y-%m-%dT%H:%M}:00Z"},
        lambda time: {"ts": int(time.timestamp() * 1000)},
        lambda time: {"timestamp": (time - datetime(1899, 12, 30)) / timedelta(days=1)},
        lambda time: {"created_at": f"{time:%m/%d/%Y %I:%M %p}"},
        lambda time: {"date": f"{time:%d.%m.%Y}", "time": f"{time:%H:%M}"},
        lambda time: {"sent": f"{time:%b %d, %Y %I:%M %p}"},
    ],
)
def test_a_table_without_ids_is_cut_at_its_pauses(cells, newest_first, tmp_path):
    talks, messages = desk(5, 7 * HOUR, speakers=("customer", "agent"))
    rows = [cells(time) | {"author": speaker, "text": text} for time, speaker, text in timed(messages)]
    assert said(chat(save(tmp_path / "log.csv", rows[::-1] if newest_first else rows))) == talks


def test_in_an_inbox_another_customer_is_another_conversation(tmp_path):
    messages = [(9, name, f"{name} {n}") for n, name in enumerate(["Jo", "Sam", "JO", "Sam", "Al", "Sam", "Al", "Sam"])]
    rows = [{"time": str(time), "sender": speaker, "text": text} for time, speaker, text in timed(messages)]
    assert list(map(len, said(chat(save(tmp_path / "log.csv", rows), SAM)))) == [4, 4]


STAFF = [("Jo", "Which?"), ("Sam", "I ask Ann."), ("Ann", "This."), ("Jo", "Why?"), ("Ann", "Because.")]


@pytest.fixture(params=["log", "messages", "sharegpt"])
def staff(request, tmp_path):
    rows = {
        "log": [{"ticket": 1, "author": name, "text": text} for name, text in STAFF],
        "messages": [{"messages": [{"role": name, "content": text} for name, text in STAFF]}],
        "sharegpt": [{"conversations": [{"from": name, "value": text} for name, text in STAFF]}],
    }
    return save(tmp_path / "desk.jsonl", rows[request.param])


def test_several_of_the_staff_are_one_assistant(staff):
    waiting = chat(staff)
    offered = {fix.label: fix.edit for finding in waiting.findings for fix in finding.fixes}
    report = chat(staff, offered["Sam is the assistant"], offered["Ann is the assistant"])
    assert (waiting.count, report.usable[0].turns) == (0, turns("Which?", "I ask Ann.\nThis.", "Why?", "Because."))


def test_settings_make_the_same_choices_and_a_wrong_name_is_named(staff):
    class Plain(ConversationListing):
        detail = items_json = dump = None

    report, settings = Plain(entries=[]), LogSettings.parse({"speakers": "sam, Ann=assistant, Jo=user, Anne"})
    report.read(Source("set", {staff.name: staff}), "", Progress(), settings.as_edits())
    assert said(report) == [("Which?", "I ask Ann.\nThis.", "Why?", "Because.")]
    assert told(report, "warning") == "Nobody in the data is called Anne."


def test_a_stored_choice_of_one_speaker_makes_everyone_else_ask(tmp_path):
    path = export(tmp_path, [(0, "Support", "Which?"), (5, "Sam", "This.")])
    assert said(chat(path, {"op": "speaker", "assistant": "Sam", "files": [path.name], "pins": []})) == [
        ("Which?", "This.")
    ]


def test_a_log_whose_rows_were_marked_when_logs_were_cut_by_day_stays_so(tmp_path):
    messages = [(0, "Jo", "One?"), (5, "Sam", "Yes."), (3 * HOUR, "Jo", "Two?"), (5, "Sam", "<Media omitted>")]
    path = export(tmp_path, [*messages, (5, "Sam", "No."), (2 * DAY, "Jo", "Three?"), (5, "Sam", "Maybe.")])
    # As they were stored then.
    stored = [
        {"op": "speaker", "files": ["chat.txt"], "assistant": "Sam", "pins": []},
        {
            "op": "exclude",
            "keys": ["chat.txt, line 1"],
            "pins": [
                ["", "chat.txt#0a9c4303b7eadd71ecdc", "chat.txt#d8a24798517a7c41dbcb", "chat.txt#a0b6613450b9e03b75b1"]
            ],
        },
    ]
    report = chat(path, *stored)
    assert said(report) == [("Three?", "Maybe.")]
    [cut] = [fix.edit for finding in report.findings for fix in finding.fixes if fix.edit["op"] == "gap"]
    assert (chat(path, *stored, cut).count, "no longer applies" in told(chat(path, *stored, cut), "note")) == (3, True)


def test_an_exclusion_is_not_moved_to_a_part_of_its_conversation(tmp_path):
    report = chat(path := export(tmp_path, desk(2, DAY, think=10 * MINUTE)[1]), SAM)
    exclude = report.editing.pin({"op": "exclude", "keys": [report.usable[0].key]})
    assert chat(path, SAM, exclude).count == chat(path, SAM, exclude, {"op": "gap", "minutes": 20}).count == 1
    finer = chat(path, SAM, exclude, {"op": "gap", "minutes": 5})
    assert (finer.count, "no longer applies" in told(finer, "note")) == (4, True)


def test_an_accent_that_is_typed_apart_gives_the_same_name():
    assert plain_name("Zoe\u0308") == plain_name("zo\u00eb")


def offers(report):
    return {fix.label: fix.edit for finding in report.findings for fix in finding.fixes}


@pytest.mark.parametrize("form", ["export", "tickets"])
def test_a_second_agent_is_asked_about_and_no_customer_is(form, tmp_path):
    pairs = [(("Jo", "Al", "Bo")[n % 3], ("Sam", "Zoë")[n % 2]) for n in range(8)]
    messages = [one for n, (a, b) in enumerate(pairs) for one in ((DAY, a, f"Is {n}?"), (60, b, f"It is {n}."))]
    rows = [{"ticket": n // 2, "author": name, "text": text} for n, (_, name, text) in enumerate(messages)]
    path = export(tmp_path, messages) if form == "export" else save(tmp_path / "desk.csv", rows)
    half = chat(path, SAM)
    assert told(half, "warning").startswith("Is Zoë also the assistant?")
    assert form == "export" or "Check the speakers' roles" in told(half, "error")
    whole = chat(path, SAM, offers(half)["Zoë is also the assistant"])
    assert (said(whole), told(whole, "warning")) == ([(f"Is {n}?", f"It is {n}.") for n in range(8)], "")
    assert "Is Zoë" not in told(chat(path, SAM, offers(half)["No, Zoë asks"]), "warning")


def test_an_assistant_holds_for_later_logs_until_the_choice_is_taken_back(tmp_path):
    def add(name, answerer):
        export(tmp_path, [(0, name, f"I am {name}."), (5, answerer, "Hello.")]).rename(tmp_path / f"{name}.txt")

    add("Jo", "Sam")
    chosen = offers(chat(tmp_path))["Sam is the assistant"]
    add("Eve", "Sam")
    add("Al", "Bo")
    report = chat(tmp_path, chosen)
    assert [row.file for row in report.usable] == ["Eve.txt", "Jo.txt"]
    assert "You chose Sam for another file." in told(report, "note")
    assert chat(tmp_path, chosen | {"every_log": False}).count == 1
    assert chat(tmp_path, chosen, chosen | {"roles": {"Sam": "user"}}).count == 0


def test_an_android_export_is_described_in_plain_words(tmp_path):
    path = export(tmp_path, [(0, "Jo", "Which?"), (5, "Sam", "This.")])
    path.write_text("09/01/2026, 08:00 - Messages and calls are end-to-end encrypted.\n" + path.read_text())
    waiting, report = chat(path), chat(path, SAM)
    assert waiting.layout == "The conversations are read once you say who the assistant is."
    assert waiting.files_left_out == {"chat.txt": "in a log whose assistant is not chosen yet"}
    assert (report.layout, [one.kind for one in report.findings]) == ("1 conversation from a log of messages.", ["log"])
    assert report.account_json()["message"]["reasons"] == {"written by the messenger itself": 1}
