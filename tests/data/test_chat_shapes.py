"""Each way in which an export marks, hides or arranges what is to be learnt."""

import json

import openpyxl
import pytest

from studio.models.language.template import Template
from tests.support.small import byte_tokenizer
from tests.support.texts import chat, corpus, said, save, told, turns

Q, GOOD, BAD = "What is 1 plus 1?", "It is 2.", "It is 99."
ASKED, ANSWER = turns(Q), {"role": "assistant", "content": GOOD}
SHAREGPT = {"roles": ("human", "gpt"), "keys": ("from", "value")}


def pairs(count, topic="", names=("question", "answer")):
    return [dict(zip(names, (f"{topic} question {n}?".strip(), f"Answer {n}."), strict=True)) for n in range(count)]


def test_every_list_of_a_json_file_is_read(tmp_path):
    report = chat(save(tmp_path / "topics.json", {f"topic{t}": pairs(10, f"t{t}") for t in range(20)}))
    assert (len(report.training), len(report.held_out), len(report.tables)) == (180, 20, 20)


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ({"Instruction": "Be kind.", "Question": Q}, (f"Be kind.\n\n{Q}",)),
        ({"instruction": "Be kind.", "prompt": Q}, (f"Be kind.\n\n{Q}",)),
        ({"instruction": "Be kind.", "context": "Sums.", "query": Q}, ("Be kind.", f"{Q}\n\nSums.")),
        ({"instruction": Q, "prompt": f"### Task: {Q} ### Answer: {GOOD}"}, (Q,)),
        ({"question": Q, "history": turns("Hi", "Hello")}, ("Hi", "Hello", Q)),
        ({"messages": ASKED}, (Q,)),
    ],
)
def test_every_part_of_the_question_is_asked(row, wanted, tmp_path):
    assert said(chat(save(tmp_path / "rows.json", [row | {"answer": GOOD}]))) == [(*wanted, GOOD)]


def test_an_answer_in_a_record_within_the_row_is_found(tmp_path):
    row = {"instruction": "Add.", "instances": [{"input": "1 and 1", "output": GOOD}]}
    assert said(chat(save(tmp_path / "rows.jsonl", [row, row]))) == [("Add.\n\n1 and 1", GOOD)] * 2


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": turns(Q, **SHAREGPT), "chosen": {"from": "gpt", "value": GOOD}, "rejected": BAD},
        {"prompt": Q, "chosen": GOOD, "rejected": BAD},
        {"prompt": ASKED, "chosen": [ANSWER], "rejected": BAD},
        {"prompt": Q, "chosen": turns(Q, GOOD), "rejected": turns(Q, BAD), "messages": turns(Q, GOOD)},
        {"chosen_messages": turns(Q, GOOD), "rejected_messages": turns(Q, BAD)},
        {"chosen": f"\n\nHuman: {Q}\n\nAssistant: {GOOD}", "rejected": f"\n\nHuman: {Q}\n\nAssistant: {BAD}"},
        {"input": {"messages": ASKED}, "preferred_output": [ANSWER], "non_preferred_output": BAD},
        {"instruction": Q, "output": [GOOD, BAD]},
    ],
)
def test_of_a_preference_only_the_good_answer_is_trained(row, tmp_path):
    report = chat(save(tmp_path / "rows.jsonl", [row]))
    assert said(report) == [(Q, GOOD)]
    assert "rejected" in told(report, "warning") or "non_preferred_output" in told(report, "warning")


def test_a_list_of_lines_can_be_joined(tmp_path):
    path = save(tmp_path / "rows.json", [{"instruction": Q, "output": ["One.", "Two."]}])
    assert said(chat(path, chat(path).findings[0].fixes[0].edit)) == [(Q, "One.\nTwo.")]


@pytest.mark.parametrize(("column", "good", "bad"), [("label", True, False), ("kto_tag", 1, 0), ("weight", 1, 0)])
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_row_marked_as_bad_is_left_out(column, good, bad, suffix, tmp_path):
    rows = [{"prompt": Q, "completion": GOOD, column: good}, {"prompt": Q, "completion": BAD, column: bad}]
    report = chat(save(tmp_path / f"rows.{suffix}", rows))
    assert said(report) == [(Q, GOOD)]
    assert report.account_json()["row"]["reasons"] == {"marked as not for training": 1}


@pytest.mark.parametrize("mark", [{"weight": 0}, {"train": False}, {"loss_weight": 0.0}, {"masked": True}])
def test_a_turn_of_no_weight_is_context_only(mark, tmp_path):
    talk = turns(Q, BAD, "Try again.", GOOD)
    talk[1] |= mark
    report = chat(save(tmp_path / "rows.jsonl", [{"messages": talk}]))
    [row] = report.usable
    assert [span.text for span in report.detail(row).spans if span.kind] == [f"assistant: {GOOD}\n"]
    report.template, report.lengths = Template(byte_tokenizer()), {row.key: 1}
    assert [span.text for span in report.detail(row).spans if span.kind] == [f"{GOOD}<|end|>"]
    tokens = report.template.encode(json.loads(json.dumps(row.stored()))["turns"])
    assert (BAD in tokens.text, sum(tokens.trained)) == (True, len(GOOD) + 1)


@pytest.mark.parametrize(
    ("row", "severity", "named"),
    [
        ({"images": ["shelf.jpg"]}, "warning", "'images'"),
        ({"tools": "a hammer and a saw"}, "warning", "'tools'"),
        ({"Helpfulness score": 2}, "warning", "'helpfulness_score'"),
        ({"meta": {"rating": 1}}, "warning", "'meta.rating'"),
        ({"label": 0}, "warning", "'label'"),
        ({"topic": "sums"}, "note", "'topic'"),
        ({"messages": [*ASKED, ANSWER | {"weight": 0.5}]}, "warning", "'weight'"),
        ({"messages": [*ASKED, ANSWER | {"name": "Ann"}]}, "note", "'name'"),
        ({"messages": turns(Q, GOOD, "And 2 plus 2?")}, "note", "ends without an answer"),
    ],
)
def test_what_is_not_used_is_named(row, severity, named, tmp_path):
    report = chat(save(tmp_path / "rows.jsonl", [{"messages": turns(Q, GOOD)} | row]))
    assert said(report) == [(Q, GOOD)]
    assert named in told(report, severity)
    assert not report.is_clean


def test_a_name_holds_a_file_out_only_when_it_means_to_and_that_is_said(tmp_path):
    for name in ("sales", "web_dev", "notice"):
        save(tmp_path / f"{name}.csv", pairs(100, name))
    assert (len((report := chat(tmp_path)).training), len(report.held_out), report.findings) == (270, 30, [])
    save(tmp_path / "validation.csv", pairs(50, "later"))
    [finding] = (report := chat(tmp_path)).findings
    assert (finding.files, len(report.held_out)) == (["validation.csv"], 50)
    assert "validation.csv" not in {row.file for row in chat(tmp_path, finding.fixes[0].edit).held_out}


def test_columns_are_chosen_for_each_sheet_and_file(tmp_path):
    book = openpyxl.Workbook()
    for title, header in (("Billing", ["Question", "Answer"]), ("Shipping", ["We reply", "They ask"])):
        sheet = book.create_sheet(title)
        sheet.append(header)
        sheet.append([Q, GOOD] if title == "Billing" else ["In Leeds.", "Where is it?"])
    book.save(tmp_path / "desk.xlsx")
    save(tmp_path / "more.csv", pairs(1))
    wanted = [(Q, GOOD), ("Where is it?", "In Leeds."), ("question 0?", "Answer 0.")]
    _, shipping, _ = chat(tmp_path).tables
    assert shipping.columns == ["we_reply", "they_ask"]
    for files in ([shipping.name], ["desk.xlsx"], None):
        report = chat(tmp_path, {"op": "columns", "files": files, "prompt": "they_ask", "response": "we_reply"})
        assert (said(report), report.tables[1].mapping["prompt"]) == (wanted, "they_ask")
    assert said(chat(tmp_path, columns="prompt=They ask, response=We reply")) == wanted


def tickets(customer="customer", agent="agent"):
    talks = [(f"I am jo{n}@example.com.", f"Hello {n}.", "Thanks", "You are welcome.") for n in range(40)]
    rows = [
        {"ticket_id": n, "created_at": f"2026-01-01 10:0{at}:00", "author": (customer, agent)[at % 2], "body": talk[at]}
        for at in range(4)
        for n, talk in enumerate(talks)
    ]
    return talks, rows


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_table_of_messages_becomes_conversations(newest_first, tmp_path):
    talks, rows = tickets()
    report = chat(save(tmp_path / "tickets.csv", rows[::-1] if newest_first else rows))
    assert sorted(said(report)) == sorted(talks)
    assert [turn["role"] for turn in report.usable[0].turns] == ["user", "assistant"] * 2
    assert [report.account_json()[unit]["came"] for unit in ("row", "message")] == [40, 160]
    save(tmp_path / "log.jsonl", [{"messages": turns(*talk, roles=("Customer", "Agent"))} for talk in talks])
    assert said(chat(tmp_path)) == talks


def test_a_log_of_names_waits_for_the_choice_of_assistant(tmp_path):
    talks, rows = tickets("Jo", "Sam")
    [finding] = (report := chat(path := save(tmp_path / "tickets.csv", rows))).findings
    assert (report.count, finding.kind) == (0, "log")
    assert said(chat(path, next(fix.edit for fix in finding.fixes if "Sam" in fix.label))) == talks
    assert "log of messages" in told(corpus(path), "warning")


@pytest.mark.parametrize(
    "line", ["0{}/11/2026, 10:00 - {}: {}", "\u200e[0{}.11.26, 10:00:05] {}: {}", "11/{}/26, 9:05\u202fPM - {}: {}"]
)
def test_a_messengers_export_is_never_plain_text(line, tmp_path):
    talks = [(f"I am jo{day}@example.com.\nHelp!", f"Hello {day}.") for day in range(1, 4)]
    lines = [line.format(n, *one) for n, talk in enumerate(talks, 1) for one in zip(("Jo", "Sam"), talk, strict=True)]
    (path := tmp_path / "chat.txt").write_text("\n".join(lines), "utf-8")
    [finding] = (report := chat(path)).findings
    assert (report.count, finding.kind) == (0, "log")
    assert said(chat(path, finding.fixes[1].edit)) == talks


def test_a_transcript_with_roles_is_a_conversation_and_a_play_or_quotations_are_text(tmp_path):
    (path := tmp_path / "talk.txt").write_text(f"Customer: {Q}\nAgent: {GOOD}\n")
    assert said(chat(path)) == [(Q, GOOD)]
    path.write_text(play := "ANN: Who goes there?\nBEN: A friend.")
    assert said(chat(path)) == [(play,)]
    quotations = [{"author": "AB"[n % 2], "text": f"Saying {n}."} for n in range(6)]
    assert said(chat(save(tmp_path / "sayings.csv", quotations))) == [(row["text"],) for row in quotations]
