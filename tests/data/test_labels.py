"""Labels become answer text once, and never by a default."""

import pytest
from tiny import colour_rows

from promptgraft import InputError, load_task

CHOICES = ["sieve", "umbrella", "candle"]


def labelled(labels, **fields):
    return [{"question": f"q{i}?", **fields, "label": label} for i, label in enumerate(labels)]


def answers(rows, **options):
    return [example.answers[0] for example in load_task(rows, **options).unsplit]


@pytest.mark.parametrize(
    "fields",
    [
        {"choices": CHOICES},
        {"options": "sieve | umbrella | candle"},
        {"choices": str(CHOICES)},
        {"C": "candle", "A": "sieve", "B": "umbrella"},
        dict(zip(["answerA", "answerB", "answerC"], CHOICES, strict=True)),
        dict(zip(["Option 1", "Option 2", "Option 3"], CHOICES, strict=True)),
        {"choices": {"text": CHOICES, "label": ["A", "B", "C"]}},
    ],
)
@pytest.mark.parametrize(
    "labels", [[0, 1, 2], ["1", "2", "3"], ["a", "B", "(C)"], ["Sieve", "umbrella", "candle"]]
)
def test_every_label_style_in_every_layout(fields, labels):
    assert answers(labelled(labels, **fields)) == CHOICES


def test_labels_that_could_count_from_either_end_are_refused():
    rows = labelled([1, 2], choices=CHOICES)
    with pytest.raises(InputError, match="--labels from-0 or --labels from-1"):
        load_task(rows)
    assert answers(rows, labels="from-0") == ["umbrella", "candle"]
    assert answers(rows, labels="from-1") == ["sieve", "umbrella"]


def test_numeric_choices_make_a_number_ambiguous():
    rows = labelled([3, 2], choices=[2, 3, 4])
    with pytest.raises(InputError, match="--labels text or --labels from-1"):
        load_task(rows)
    assert answers(rows, labels="text") == ["3", "2"]


def test_columns_numbered_from_zero_settle_the_labels():
    assert answers(labelled([1, 1], answer0="x", answer1="y", answer2="z")) == ["y", "y"]


def test_one_split_settles_the_labels_of_another():
    splits = {"train": labelled([1, 3], choices=CHOICES), "test": labelled([2], choices=CHOICES)}
    assert load_task(splits).splits["test"][0].answers == ("umbrella",)


def test_a_blank_option_keeps_its_place_for_the_label():
    (example,) = load_task(labelled(["C"], A="x", B="", C="z")).unsplit
    assert (example.choices, example.answers) == (("x", "z"), ("z",))


@pytest.mark.parametrize("labels", [["A", "B", "E"], [0, 1, 3], ["sieve", "candle", "spoon"]])
def test_an_unknown_label_is_an_error(labels):
    with pytest.raises(InputError, match=f"row 3: the label '{labels[2]}' names none"):
        load_task(labelled(labels, choices=CHOICES))


@pytest.mark.parametrize("labels", [["Yes", "no", "TRUE"], [True, False, True], [1, 0, 1]])
def test_yes_and_no(labels):
    assert answers(labelled(labels)) == ["True", "False", "True"]
    assert load_task(labelled(labels)).labels == ("True", "False")


def test_a_slip_among_yes_and_no_is_an_error_unless_the_user_keeps_it():
    rows = labelled(["yes", "no"] * 5 + ["yse"])
    with pytest.raises(InputError, match="row 11: unknown label 'yse'"):
        load_task(rows)
    assert load_task(rows, answer_format="categorical").labels == ("no", "yes", "yse")


def test_closed_sets_beyond_yes_and_no():
    task = load_task(labelled(["yes", "no", "maybe"] * 4 + ["Maybe"]))
    assert (task.answer_format, task.labels) == ("categorical", ("maybe", "no", "yes"))
    assert task.unsplit[-1].answers == ("maybe",)
    for column, labels in (("label", ("-1", "0", "1")), ("answer", ())):
        rows = [{"question": f"q{n}?", column: n % 3 - 1} for n in range(9)]
        assert load_task(rows).labels == labels


def test_formats_are_inferred_and_can_be_overridden():
    assert load_task(colour_rows(20)).answer_format == "extractive"
    assert load_task(colour_rows(20), no_context=True).answer_format == "freeform"
    assert load_task(labelled(["Paris", "Rome", "Oslo"])).answer_format == "freeform"
    assert answers(labelled(["yes", "no"]), answer_format="freeform") == ["yes", "no"]
    with pytest.raises(InputError, match="two choices"):
        load_task(colour_rows(3), answer_format="multi-choice")


def test_evidence_is_never_guessed():
    assert load_task(colour_rows(3)).evidence is None
    assert load_task(colour_rows(3), evidence="partial").evidence == "partial"
