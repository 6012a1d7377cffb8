"""Rows that have no answer are kept on request, and told apart from rows that lack a label."""

import pytest
from tiny import choice_rows, colour_rows, write_rows

from promptgraft import InputError, check, load_task
from promptgraft.studies.inputs import read_inputs
from promptgraft.studies.study_file import read_study_file

ANSWERED = {"question": "Where?", "context": "In the loft.", "answer": "loft"}


def answers(task):
    return [example.answers for example in task.unsplit]


@pytest.mark.parametrize(
    "fields",
    [
        {"answer": ""},
        {"answer": {"text": [], "answer_start": []}},
        {"answer": "loft", "is_impossible": True},
        {"answer": [], "no_answer": True},
        {"answer": [{"value": "", "status": "submitted"}]},
    ],
)
def test_unanswerable_rows_are_kept_only_on_request(fields):
    rows = [ANSWERED, {**ANSWERED, "question": "When?", **fields}]
    kept, dropped = load_task(rows, abstain=True), load_task(rows)
    assert (answers(kept), kept.abstain, kept.left_out) == ([("loft",), ()], True, 0)
    assert kept.answer_format == "extractive"
    assert (answers(dropped), dropped.abstain, dropped.left_out) == ([("loft",)], False, 1)
    assert "--abstain" in dropped.warnings[0]


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"answer": "roof", "status": "discarded"}, {}),
        ({"answer": None, "status": "pending"}, {}),
        ({"answer": '[{"value": "roof", "status": "discarded"}]'}, {}),
        ({"answer": ["roof"], "answer.status": ["discarded"]}, {}),
        ({"answer": [{"text": "roof", "was_cancelled": True}]}, {"answer": "answer.text"}),
        ({"answer": [{"role": "assistant", "content": "roof", "weight": 0}]}, {}),
        ({"question": None, "messages": [{"role": "user", "content": "When?"}]}, {}),
    ],
)
def test_a_row_that_lacks_a_label_is_not_unanswerable(row, columns):
    rows = [{"question": "Where?", "answer": {"text": "loft"}}, {"question": "When?", **row}]
    task = load_task(rows, columns=columns, abstain=True)
    assert (answers(task), task.left_out) == ([("loft",)], 1)


def test_markers_are_no_labels_and_yield_to_a_real_answer():
    given = ["yes", "N/A", "no", ["unknown", "yes"], "unknown"]
    rows = [{"question": f"{n}?", "answer": answer} for n, answer in enumerate(given)]
    task = load_task(rows, no_answer_markers=["n/a", "Unknown"])
    assert answers(task) == [("True",), (), ("False",), ("True",), ()]
    assert (task.abstain, task.labels) == (True, ("True", "False"))
    with pytest.raises(InputError, match="Every answer is one that --no-answer-marker names"):
        load_task(rows[:1], no_answer_markers="yes")


def test_a_marker_may_be_a_label_or_the_choice_that_one_names():
    rows = [{"question": "Which?", "choices": ["oak", "neither"], "label": x} for x in "AB-"]
    assert answers(load_task(rows, no_answer_markers=["-", "neither"])) == [("oak",), (), ()]


@pytest.mark.parametrize("make", [colour_rows, choice_rows])
def test_check_counts_them_beside_the_never_answer_baseline(cli, tiny_folder, tmp_path, make):
    rows = [row if n % 4 else row | {"answer": "none"} for n, row in enumerate(make(40))]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    arguments = ["check", path, "--no-answer-marker", "none", "--model", tiny_folder]
    result = cli(*arguments, "--json").json
    assert sum(split["unanswerable"] for split in result["audit"].values()) == 10
    assert {split["best_em"] for split in result["audit"].values()} == {100}
    assert result["baselines"]["never answer"]["em"] == 25
    assert "unanswerable" in cli(*arguments).out


def test_the_audit_wants_both_kinds_of_row(tiny):
    splits = {"train": [ANSWERED, ANSWERED | {"answer": ""}], "valid": [ANSWERED]}
    one_sided = check(load_task(splits | {"test": [ANSWERED]}, abstain=True), model=tiny)
    assert any(text.startswith("No valid row is unanswerable") for text in one_sided.warnings)
    unmarked = check(load_task([ANSWERED], abstain=True), model=tiny)
    assert any("--no-answer-marker" in text for text in unmarked.warnings)


def test_a_studys_task_keeps_them(tmp_path):
    write_rows(tmp_path / "a.jsonl", [*colour_rows(19), ANSWERED | {"answer": "none"}])
    path = tmp_path / "study.toml"
    path.write_text('[tasks.a]\ndata = "a.jsonl"\nno_answer_markers = ["none"]\n')
    tasks, _ = read_inputs(read_study_file(path, settings={}, limit=None, replacements={}))
    assert (tasks["a"].abstain, answers(tasks["a"])[-1]) == (True, ())


def test_squad_2_keeps_its_unanswerable_half(shared, tiny):
    result = check(load_task(shared / "data/squad2/test.json.gz", abstain=True), model=tiny)
    assert result.answer_format == "extractive"
    assert result.baselines["never answer"].em == pytest.approx(100 * 608 / 1234)
