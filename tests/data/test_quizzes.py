"""A quiz's wrong options become choices and never answers, and its markup becomes text."""

import json

import openpyxl
import pytest

from promptgraft import InputError, check, load_task
from promptgraft.data.loading import read_questions
from promptgraft.data.options import ReadOptions

QUESTION = "What colour is the ferry?"
OPTIONS = ("purple", "green", "black")


def graded(field, wrong, right, text="text"):
    return [
        {"id": place, text: option, field: right if option == "green" else wrong}
        for place, option in enumerate(OPTIONS)
    ]


def read(*fields, **options):
    return load_task([{"question": QUESTION, **each} for each in fields], **options)


def answers(task):
    return [row.answers for row in task.unsplit]


MARKED = [
    {"answers": graded("weight", 0, 100)},
    {"answers": graded("value", "0", "100")},
    {"answers": graded("weight", "n/a", "100%")},
    {"answers": graded("fraction", -0.5, 1)},
    {"answers": graded("correct", False, True, text="answer")},
    {"answers": graded("isCorrect", None, True)},
    {"answers": graded("kind", "distractor", None)},
    {"answers": json.dumps(graded("points", 0, 2, text="value"))},
    {"answers": {"text": list(OPTIONS), "score": [0, 1, 0]}},
    {"answer": 'Wrong:purple,Right:"green", Wrong:black'},
]
QUIZZES = [
    *MARKED,
    {"options": graded("correct", False, True)},
    {"answers": list(OPTIONS), "correct_answer": "green"},
    {"answers": list(OPTIONS), "correct": "B"},
    {"correct_answer": "green", "incorrect_answers": ["purple", "black"]},
    {"answer": "green", "wrong answers": "purple | black"},
    {"distractor2": "black", "distractor1": "purple", "correct_answer": "green"},
]


@pytest.mark.parametrize("fields", QUIZZES)
def test_only_the_right_option_is_an_answer(fields):
    (row,) = read(fields).unsplit
    assert (row.answers, sorted(row.choices)) == (("green",), sorted(OPTIONS))


@pytest.mark.parametrize("fields", QUIZZES)
def test_a_quiz_is_asked_with_the_choices_that_it_was_trained_with(fields):
    (asked,), _ = read_questions([{"question": QUESTION, **fields}], ReadOptions())
    assert asked.choices == read(fields).unsplit[0].choices


@pytest.mark.parametrize("fields", MARKED)
@pytest.mark.parametrize("options", [{"columns": {"choices": ""}}, {"answer_format": "freeform"}])
def test_without_choices_a_wrong_option_is_still_no_answer(fields, options):
    (row,) = read(fields, **options).unsplit
    assert (row.answers, row.choices) == (("green",), ())


def test_a_path_to_the_texts_passes_over_the_wrong_ones():
    task = read({"answers": graded("weight", 0, 100)}, columns={"answer": "answers.text"})
    assert answers(task) == [("green",)]


def test_part_marks_make_no_answer_and_equal_marks_make_several():
    assert answers(read({"answers": graded("score", 0.4, 0.9)})) == [("green",)]
    (row,) = read({"answers": graded("weight", 100, 100)}).unsplit
    assert (row.answers, row.choices) == (OPTIONS, ())


def test_a_row_whose_options_all_earn_nothing_is_not_labelled():
    rows = {"answers": graded("weight", 0, 100)}, {"answers": graded("weight", 0, 0)}
    task = read(*rows, abstain=True)
    assert (answers(task), task.left_out) == ([("green",)], 1)


@pytest.mark.parametrize(("wrong", "right"), [(False, True), (0, 5)])
def test_a_mark_of_unknown_meaning_is_refused_by_name(wrong, right):
    fields = {"answers": graded("richtig", wrong, right)}
    with pytest.raises(InputError, match=r"differ in 'richtig'.*answer=answers\.text"):
        read(fields)
    assert answers(read(fields, columns={"answer": "answers.text"})) == [OPTIONS]


def test_an_offset_of_zero_is_no_mark():
    assert answers(read({"answers": graded("answer_start", 0, 5)})) == [OPTIONS]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"choices": "correct_answer,distractor1,distractors"},
        {"choices": "correct_answer,distractor1,distractors", "answer": "correct_answer"},
    ],
)
def test_the_right_option_moves_about_and_a_number_is_its_text(columns):
    fields = {"correct_answer": 1, "distractor1": 2, "distractors": [3, 0]}
    rows = [{"question": f"Sum {n}?", **fields} for n in range(40)]
    task = load_task({"train": rows[:36], "test": rows[36:]}, columns=columns)
    rows = [row for split in task.splits.values() for row in split]
    assert {row.answers for row in rows} == {("1",)}
    assert {row.choices.index("1") for row in rows} == {0, 1, 2, 3}


def test_the_order_of_options_does_not_depend_on_how_an_accent_is_stored():
    fields = {"answer": "green", "distractors": list("abcdefg")}
    one, other = (read({**fields, "question": q}).unsplit[0] for q in ("Caf\xe9?", "Cafe\u0301?"))
    assert one.choices == other.choices


@pytest.mark.parametrize(
    ("quiz", "name"),
    [
        ({"answer": graded("weight", 0, 100)}, "answer"),
        ({"answer": "green", "incorrect_answers": ["black"]}, "incorrect_answers"),
    ],
)
def test_wrong_options_that_only_some_rows_have_are_named(quiz, name):
    task = read(quiz, {"answer": "red"})
    assert answers(task) == [("green",), ("red",)]
    assert f"the wrong options in '{name}' were dropped, for 1 of 2 rows" in task.warnings[0]


@pytest.mark.parametrize("fields", [{"correct": True}, {"wrong": False}, {"incorrect": 3}])
def test_a_verdict_on_a_models_reply_makes_no_quiz(fields):
    (row,) = read({"answers": ["green", "sea green"], **fields}).unsplit
    assert (row.answers, row.choices) == (("green", "sea green"), ())


@pytest.mark.parametrize(
    "columns",
    [{}, {"question": "questions.question", "answer": "questions.gold_label"}],
)
def test_a_passage_with_a_list_of_questions(tmp_path, columns):
    questions = [{"question": f"{n}?", "options": OPTIONS, "gold_label": n} for n in (2, 3)]
    row = {"id": "a", "title": "Notes", "article": "It is green.", "questions": questions}
    for name in ("a.json", "a.jsonl"):
        (tmp_path / name).write_text(json.dumps(row))
        rows = load_task(tmp_path / name, columns=columns).unsplit
        assert [(r.id, r.question, r.context, r.choices, r.answers) for r in rows] == [
            ("1", "2?", "It is green.", OPTIONS, ("green",)),
            ("2", "3?", "It is green.", OPTIONS, ("black",)),
        ]


def test_a_list_of_other_questions_does_not_replace_the_rows_own():
    row = {"data": {"question": "Own?"}, "answer": "x", "related": [{"question": "Other?"}] * 2}
    rows = load_task([row], columns={"question": "data.question"}).unsplit
    assert [each.question for each in rows] == ["Own?"]


@pytest.mark.parametrize("plural", ["(s)", "(S)", "\uff08s\uff09"])
def test_a_template_whose_header_has_remarks(tmp_path, plural):
    book = openpyxl.Workbook()
    header = ["Question - max 120 characters", *(f"Answer {n} - max 75" for n in (1, 2, 3))]
    header += ["Time limit (sec)", f"Correct answer{plural} - choose at least one"]
    rows = [[None, "A quiz"], [], [None, "Fill in one question on each line."], [None, *header]]
    for row in (*rows, [1, QUESTION, *OPTIONS, 20, 2], [2, "And the flag?", *OPTIONS, 20, 3]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for columns in ({}, {"question": header[0], "answer": header[-1]}):
        task = load_task(tmp_path / "a.xlsx", columns=columns)
        assert (answers(task), task.unsplit[0].choices) == ([("green",), ("black",)], OPTIONS)


def test_a_remark_does_not_make_a_rival_of_a_plain_name():
    assert answers(read({"target": "green", "Answer (model)": "black"})) == [("green",)]


@pytest.mark.parametrize(
    ("settings", "row", "numbers"),
    [
        ("#separator:Comma\n#html:false\n#columns:Front,Back\n", "{},{}\n", (1, 2)),
        ("#separator:tab\n#html:true\n#tags column:3\n", "{}\t<b>{}</b>&nbsp;\tsea\n", (1, 2)),
        ("#separator:tab\n#deck column:1\n", "Harbour\t{}\t{}\n", (2, 3)),
    ],
)
def test_flash_cards(tmp_path, settings, row, numbers):
    cards = [(QUESTION, "green"), ("And the flag?", "red")]
    (tmp_path / "a.tsv").write_text(settings + "".join(row.format(*card) for card in cards))
    by_number = {"no_header": True, "columns": {"question": numbers[0], "answer": numbers[1]}}
    for options in ({}, by_number):
        rows = load_task(tmp_path / "a.tsv", **options).unsplit
        assert [(each.question, *each.answers) for each in rows] == cards


def test_lines_below_settings_keep_their_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("#deck:Harbour\nquestion,answer\nq,a\n,b\n")
    with pytest.raises(InputError, match="line 4"):
        load_task(tmp_path / "a.csv")


def test_answers_that_are_spelled_in_one_text():
    assert answers(read({"answers": "green<OR>sea green"})) == [("green", "sea green")]
    assert answers(read({"answers": ["a<OR>b"]})) == [("a<OR>b",)]
    checks = ["equals: green", "contains-any: oak,elm", "plain", "not-contains: black"]
    task = read(*({"__expected": each} for each in checks), abstain=True)
    assert (answers(task), task.left_out) == ([("green",), ("oak", "elm"), ("plain",)], 1)
    assert answers(read({"answer": "contains: nuts"})) == [("contains: nuts",)]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (("Whose is &quot;it&quot;?", "Miller&#039;s"), ('Whose is "it"?', "Miller's")),
        (("<p>Whose <b>shop</b>?</p>", "A&amp;B"), ("Whose shop?", "A&B")),
        (("<p>Is 10<sup>2</sup> bold?</p>", "<b>"), ("Is 10<sup>2</sup> bold?", "<b>")),
        (("Which entity is an ampersand?", "&amp;"), None),
        (("How is A&B escaped?", "A&amp;B"), None),
        (("Make hi bold.", "<b>hi</b>"), None),
    ],
)
def test_html_is_decoded_only_where_the_whole_file_is_html(written, shown):
    task = load_task([{"question": written[0], "answer": written[1]}])
    assert (task.unsplit[0].question, *task.unsplit[0].answers) == (shown or written)
    assert any("its text is HTML" in warning for warning in task.warnings) == bool(shown)


@pytest.mark.parametrize(
    ("answer", "mark"),
    [
        ("Miller&#039;s {}", "&#039;"),
        ("green<AND>{}", "<AND>"),
        ("<b>{}</b>", "<b>"),
        ("llm-rubric: says {}", "llm-rubric:"),
        ("green||{}", "||"),
        ("https://example.org/{}", None),
        ("from 10:3{0} to <{0}", None),
    ],
)
def test_the_audit_names_markup_that_recurs(tiny, answer, mark):
    texts = [*map(answer.format, range(3)), "Jaws: the book"]
    rows = [{"question": f"{n}?", "context": "c", "answer": text} for n, text in enumerate(texts)]
    said = [w for w in check(rows, model=tiny).warnings if "markup" in w]
    assert [w.startswith("3 of 4") and repr(mark) in w for w in said] == [True] * bool(mark)
