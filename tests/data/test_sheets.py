"""Tables of a text and its field or label, with no question column."""

import csv

import pytest

from promptgraft import InputError, load_task
from promptgraft.data.words import readable_labels

QUEUES = ("BILLING", "question", "card_is_late")


def emails(count=12, **more):
    return [
        {"ticket_id": f"T{n}", "email": f"Please look at my case {n} today", "queue": QUEUES[n % 3]}
        | more
        for n in range(count)
    ]


def invoices(blanks):
    return [
        {"text": f"Invoice {n}, payable by {n + 1} May", "dueDate": "" if blank else f"05-{n + 1}"}
        for n, blank in enumerate(blanks)
    ]


def saved(folder, rows, separator=",", title=""):
    path = folder / "rows.csv"
    with path.open("w", newline="") as file:
        file.write(title)
        writer = csv.DictWriter(file, rows[0], delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("title", ["", "Tickets of May\n\n"])
def test_a_text_and_a_label_need_no_flag(tmp_path, separator, title):
    task = load_task(saved(tmp_path, emails(), separator, title))
    row = task.unsplit[1]
    assert (row.id, row.question, row.answers) == ("T1", "What is the queue?", ("question",))
    assert (row.context, len(task.unsplit)) == ("Please look at my case 1 today", 12)
    assert set(task.labels) == set(QUEUES)
    assert ["'email' was taken as the text" in one for one in task.warnings] == [True, False]


def test_text_and_label_may_stand_among_other_columns(tmp_path):
    rows = [{"text": row["email"], "label": row["queue"], "source": "web"} for row in emails()]
    task = load_task(saved(tmp_path, rows))
    assert (task.question, task.columns["ignored"]) == ("What is the label?", ("source",))


def test_two_flags_settle_any_sheet(tmp_path):
    path = saved(tmp_path, emails(subject="About the thing that we discussed", agent="Ann"))
    with pytest.raises(InputError, match="--column context=NAME --column answer=NAME"):
        load_task(path)
    task = load_task(path, columns={"context": "subject,email", "answer": "queue"})
    assert task.unsplit[0].context.startswith("About the thing that we discussed Please")


@pytest.mark.parametrize(
    "rows",
    [
        [{"Frage": f"Wie hoch ist der Turm {n}?", "Antwort": f"{n} Meter"} for n in range(9)],
        [{"Frage": "Wer?", "context": f"A long text {n}", "answer": "Ann"} for n in range(9)],
        [{"ticket_id": f"T{n}", "email": f"Please look at case {n}"} for n in range(9)],
        emails(agent="Ann"),
        [{"claim": f"It is {n} high", "passage": "It is tall.", "label": "no"} for n in range(9)],
        [{"AMAZON*088213 LONDON": f"TESCO*11{n} LEEDS CITY", "Amazon": "Tesco"} for n in range(9)],
    ],
    ids=["questions", "a question beside", "no answers", "two answers", "two texts", "no header"],
)
def test_what_may_be_something_else_is_refused(rows):
    with pytest.raises(InputError, match="no question column"):
        load_task(rows)


def test_a_blank_field_means_none_until_the_labelled_rows_end():
    task = load_task(invoices([0, 1, 0, 0, 0, 1]))
    assert (task.abstain, task.question) == (True, "What is the due date?")
    assert [bool(row.answers) for row in task.unsplit] == [1, 0, 1, 1, 1, 0]
    assert "taken to mean that the text has none" in task.warnings[-1]
    unfinished = invoices([0, 1, 0, 0, 1, 1, 1])
    task = load_task(unfinished)
    assert (len(task.unsplit), task.left_out) == (4, 3)
    assert "as not labelled yet" in task.warnings[-2]
    assert len(load_task(unfinished, abstain=True).unsplit) == 7
    assert [load_task(invoices([0] * 4 + [1] * n)).abstain for n in (1, 3)] == [True, False]


def test_a_blank_label_means_none_too():
    rows = emails()
    rows[4]["queue"] = ""
    task = load_task(rows)
    assert (task.abstain, task.left_out) == (True, 0)
    assert (task.unsplit[4].answers, len(task.labels)) == ((), 3)


def test_texts_that_are_questions_may_each_have_another_label():
    rows = [{"text": f"Where is card {n}?", "label": f"card_{'abcdefgh'[n]}"} for n in range(8)]
    assert len(load_task(rows).labels) == 8
    plain = load_task([row | {"label": row["label"][-1] * 3} for row in rows])
    assert "--format categorical" in plain.warnings[0]


def test_a_text_that_is_blank_is_named():
    with pytest.raises(InputError, match="row 13: the text is blank"):
        load_task([*emails(), {"email": "", "queue": "BILLING"}])


@pytest.mark.parametrize(
    ("column", "labels", "closed"),
    [("answer", "a_b c_d e_f", True), ("intent", "ab cd ef", True), ("answer", "ab cd ef", False)],
)
def test_labels_that_few_rows_show_once_are_still_labels(column, labels, closed):
    often, *once = labels.split()
    rows = [
        {"question": "Which?", "context": f"Note {n}", column: label}
        for n, label in enumerate([often] * 6 + once)
    ]
    assert load_task(rows, columns={"answer": column}).closed == closed


@pytest.mark.parametrize(
    ("labels", "shown"),
    [
        (("card_is_late", "GetWeather", "Other"), ("card is late", "get weather", "other")),
        (("BILLING", "BUGS"), ("billing", "bugs")),
        (("HR", "IT"), None),
        (("iPhone", "McDonald", "New York", "5"), None),
        (("dark_red", "dark red"), None),
    ],
)
def test_labels_as_words(labels, shown):
    assert readable_labels(labels) == (shown or labels)
