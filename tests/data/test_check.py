"""The input text, its cutting, and the audit."""

import random

import pytest
from tiny import choice_rows, colour_rows

from promptgraft import InputError, check, load_task
from promptgraft.data.audit import ALARM
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import make_encoder

SMALL = "google-t5/t5-small"


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "question: Q"),
        ({"context": " C {question} [x] "}, "question: Q context: C {question} [x]"),
        ({"context": "C", "candidate": "A"}, "question: Q answer: A context: C"),
        (
            {"context": "C", "choices": ["x", "y"]},
            "question: Q choice: <extra_id_0> x <extra_id_0> y context: C",
        ),
    ],
)
def test_the_papers_input_text(tiny, fields, text):
    (example,) = load_task([{"question": " Q ", "answer": "x", **fields}]).unsplit
    assert make_encoder(tiny.tokenizer, None, RECIPES["paper"]).wording.texts(example)[0][0] == text


def test_the_paper_recipe_cuts_as_the_tokenizer_would(t5_small):
    from transformers import AutoTokenizer

    row = {"question": "Why?", "context": "many a word, " * 200, "answer": "one more " * 20}
    encoder = make_encoder(t5_small.tokenizer, None, RECIPES["paper"])
    (encoded,) = encoder.encode(load_task([row]).unsplit)
    plain = AutoTokenizer.from_pretrained(SMALL)
    text = f"question: Why? context: {row['context'].strip()}"
    assert list(encoded.input) == plain(text, truncation=True, max_length=412).input_ids
    assert list(encoded.target) == plain(row["answer"], truncation=True, max_length=20).input_ids


def test_only_the_context_is_cut_wherever_it_stands(tiny):
    rows = [{"question": "What colour", "context": "a door " * 30 + "red", "answer": "red"}]
    task = load_task(rows, template="{context} question {question}")
    result = check(task, model=tiny, settings={"max_input_tokens": 8})
    assert result.preview[0].input == "a door a door question What colour</s>"
    assert (result.audit["train"].cut_inputs, result.audit["train"].lost_answers) == (1, 1)
    assert "In 1 the cut removes the answer" in result.warnings[0]


def test_a_question_and_choices_over_the_limit_stay_whole(tiny):
    result = check(choice_rows(1), model=tiny, settings={"max_input_tokens": 4})
    assert all(choice in result.preview[0].input for choice in result.preview[0].choices)
    assert result.audit["train"].overlong_inputs == 1


def test_special_tokens_in_users_text_stay_text(t5_small):
    rows = [{"question": "Is </s> <extra_id_0> a tag?", "answer": "a </s> tag"}]
    preview = check(rows, model=t5_small).preview[0]
    assert preview.input.count("</s>") == preview.target.count("</s>") == 1
    assert "<extra_id_0>" not in preview.input


def test_answers_that_cannot_be_spelt_or_fitted_lower_the_ceiling():
    answers = ["Łódź", "東京", "green", "one two three four five"]
    splits = {"test": [{"question": f"q{i}?", "answer": a} for i, a in enumerate(answers)]}
    result = check(splits, model=SMALL)
    assert "cannot spell 2 of 4 answers" in result.warnings[0]
    assert result.audit["test"].best_em == 50
    assert "<unk>" in result.preview[0].target
    assert check(splits, model=SMALL, settings={"max_answer_tokens": 3}).audit["test"].best_em == 25


def test_only_the_paper_recipe_tidies_spaces(t5_small):
    rows = {"test": [{"question": "q?", "answer": "he did n't go"}]}
    assert check(rows, model=t5_small).audit["test"].best_em == 100
    assert check(rows, model=t5_small, recipe="paper").audit["test"].best_em == 0


def test_the_papers_label_bug_raises_the_alarm(tiny):
    result = check(choice_rows(30, always_last=True), model=tiny)
    assert result.warnings[0].startswith(f"{ALARM}The right answer is the last option in 100%")
    assert result.baselines["always option 3"].em == 100
    assert check(choice_rows(30), model=tiny).warnings == []


def test_the_alarm_sounds_for_one_bad_split(tiny):
    splits = {"train": choice_rows(40), "test": choice_rows(10, always_last=True)}
    assert "100% of 10 test rows" in check(splits, model=tiny).warnings[0]


def test_the_alarm_is_rare_on_clean_data(tiny):
    draw, alarms = random.Random(0), 0
    for _ in range(100):
        rows = [
            {"question": f"q{i}", "choices": ["x", "y"], "answer": draw.choice("xy")}
            for i in range(100)
        ]
        alarms += any(warning.startswith(ALARM) for warning in check(rows, model=tiny).warnings)
    assert alarms == 0


def test_rows_that_lack_a_context_are_counted(tiny):
    rows = colour_rows(4) + [{"question": "What?", "answer": "red"}] * 2
    assert any("2 of 6 rows have no context" in w for w in check(rows, model=tiny).warnings)


def test_whole_inputs_count_as_shared_and_questions_alone_do_not(tiny):
    rows = [{**row, "question": "What colour?"} for row in colour_rows(30)]
    splits = {"train": rows[:20], "valid": rows[20:25], "test": [*rows[25:], rows[0]]}
    result = check(splits, model=tiny)
    assert result.shared_inputs == {"train/valid": 0, "train/test": 1, "valid/test": 0}
    assert len(result.warnings) == 1


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["yes"] * 18 + ["no"] * 2, "'True' is right in 90%"),
        (["C", "C++"] * 10, "scores as right"),
        (
            [f"{n} C" for n in range(-3, 3)] + ["1.5", "B-52", "No. 5"],
            "4 of 9 answers have a minus",
        ),
    ],
)
def test_label_warnings(tiny, answers, message):
    rows = [{"question": f"q{i}?", "answer": answer} for i, answer in enumerate(answers)]
    for rule in ("squad", "values"):
        found = check(rows, model=tiny, settings={"rank_closed_sets": False, "scoring": rule})
        warned = any(message in warning for warning in found.warnings)
        assert warned == (rule == "squad" or "90%" in message)


def test_templates_are_checked(tiny):
    with pytest.raises(InputError, match="Did you mean 'context'"):
        load_task(colour_rows(3), template="{question} {contex}")
    task = load_task(choice_rows(3), template="{question} {context}")
    assert "no {choices}" in check(task, model=tiny).warnings[0]
