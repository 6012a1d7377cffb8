"""A prompt reads new files as it read its own, and shows where it goes wrong."""

import csv
import json

import pytest
from tiny import FAST, colour_rows, write_rows

from promptgraft import InputError, ask, ask_all, check, evaluate, load_task, progress, train
from promptgraft.evaluation.breakdown import break_down, breakdown_warnings
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.thresholds import abstained

COLUMNS = {"context": "note", "answer": "shade"}


def notes(count, seed):
    """With a second text, so that only flags or a prompt's record can say how to read them."""
    return [
        {
            "ref": f"=R{n}",
            "title": "A note on one of our things",
            "note": f"{row['context']} {seed}",
        }
        | {"shade": "" if n % 4 == 1 else row["answer"], "confidence": 0.123456}
        for n, row in enumerate(colour_rows(count, seed))
    ]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


@pytest.fixture(scope="module")
def prompt(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("sheet") / "shade.safetensors"
    train(load_task(notes(24, 0), columns=COLUMNS), path, model=tiny, settings=FAST)
    return path


def test_eval_needs_no_flags_and_writes_the_wrong_rows(cli, prompt, tmp_path):
    rows, wrong = notes(12, 1), tmp_path / "wrong.csv"
    file = write_rows(tmp_path / "new.jsonl", rows)
    with pytest.raises(InputError, match="no question column"):
        load_task(file)
    flags = ["--prompt", prompt, "--no-baselines", "--json"]
    found = cli("eval", file, *flags, "--mistakes", wrong).json
    named = ["--column=context=note", "--column=answer=shade", "--abstain"]
    assert (found["n"], found["results"]) == (12, cli("eval", file, *flags, *named).json["results"])
    mistakes = read_csv(wrong)
    assert 0 < len(mistakes) == round(12 * (1 - found["results"][0]["em"] / 100))
    theirs = ["ref", "title", "note", "shade", "confidence (input)"]
    assert [*mistakes[0]] == [*theirs, "predicted", "withheld_guess", "confidence"]
    for row in mistakes:
        given = rows[int(row["ref"].removeprefix("'=R"))]
        assert (row["note"], row["shade"]) == (given["note"], given["shade"])
        assert row["predicted"] != row["shade"]
        assert (row["confidence (input)"], bool(row["predicted"])) == (
            "0.123456",
            not row["withheld_guess"],
        )
    assert "already exists" in cli("eval", file, *flags, "--mistakes", wrong).err


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_ask_needs_no_flags_and_keeps_the_columns(prompt, tiny, tmp_path, ending):
    rows = [{k: v for k, v in row.items() if k != "shade"} for row in notes(3, 2)]
    rows[1]["note"], out = "", tmp_path / f"answers.{ending}"
    answers = ask_all(iter(rows), prompt, out, model=tiny)
    assert [one.question for one in answers] == ["What is the shade?", "", "What is the shade?"]
    written = read_csv(out) if ending == "csv" else [*map(json.loads, out.open())]
    assert [row["note"] for row in written] == [row["note"] for row in rows]
    assert [*written[0]][:4] == ["id", "question", "answer", "confidence"]
    text = rows[0]["note"]
    (renamed,) = ask_all([{"message": text}], prompt, model=tiny)
    assert renamed.confidence == pytest.approx(answers[0].confidence, rel=1e-3)
    assert (
        ask(text, prompt, model=tiny) == ask("", prompt, context=text, model=tiny) == renamed.answer
    )


def test_a_renamed_column_hides_no_trained_row_and_is_named(prompt, tiny):
    rows = [{"note": row["note"], "hue": row["shade"]} for row in (*notes(24, 0), *notes(4, 5))]
    found = evaluate(rows, prompt, model=tiny, baselines=False)
    assert found.seen_rows_left_out == 22
    assert any("'hue' was taken as the answer" in text for text in found.warnings)
    with pytest.raises(InputError, match="the text is blank"):
        evaluate([*notes(4, 5), {"note": "", "shade": "red"}], prompt, model=tiny)


def test_a_file_of_questions_still_works_with_a_sheets_prompt(prompt, tiny):
    assert evaluate(colour_rows(6, 3), prompt, model=tiny, baselines=False).n == 6


def test_labels_are_shown_as_words_and_given_as_they_are(tiny):
    labels = ("dark_red", "PALE_BLUE")
    rows = [
        {"text": row["context"], "label": labels[n % 2]} for n, row in enumerate(colour_rows(16))
    ]
    shown = check(load_task(rows, template="lettered"), model=tiny).preview[0]
    assert ("- pale blue" in shown.text, shown.target) == (True, "dark red</s>")
    prompt = train(rows, model=tiny, settings=FAST, baselines=False).prompt
    assert ask("Anna has a hat.", prompt, model=tiny) in labels
    few = [{"text": f"New {n}", "label": ("dark_red", "green_x")[n % 2]} for n in range(4)]
    found = evaluate(few, prompt, model=tiny, baselines=False)
    assert found.baselines["chance"].em == pytest.approx(100 / 3)
    assert "trained without 'green_x'" in found.results[0].warnings[0]
    alike = [row | {"label": ("dark_red", "dark red")[n % 2]} for n, row in enumerate(rows)]
    assert check(alike, model="google/flan-t5-small").preview[0].target == "dark_red</s>"


def test_dozens_of_labels_are_listed_and_leave_the_text_its_room():
    rows = [{"text": f"A text {n} " * 20, "label": f"kind_{n % 60}"} for n in range(120)]
    options = {"model": "google/flan-t5-small", "settings": {"max_input_tokens": 150}}
    found = check(rows, **options)
    assert ("- kind 59" in found.preview[0].input, found.audit["train"].long_contexts) == (True, 0)
    options["settings"]["max_listed_labels"] = 26
    assert "- kind 59" not in check(rows, **options).preview[0].input


def scored(question, right, given, confidence=0.5):
    hit = float(right == given)
    return ScoredAnswer("", question, given, (right,), hit, hit, confidence)


def test_scores_by_label_and_question_and_the_confusions():
    task = load_task([{"question": f"{n}?", "answer": "xyz"[n % 3]} for n in range(9)])
    answers = [scored("One?", "x", "x")] * 4 + [scored("Two?", "y", "x")] * 3
    answers += [scored("Two?", "z", "z"), scored("Two?", "z", "x")]
    found = break_down(answers, task)
    assert [(k, s.n, s.em) for k, s in found.by_label.items()] == [
        ("y", 3, 0),
        ("z", 2, 50),
        ("x", 4, 100),
    ]
    assert [(c.label, c.given, c.rows) for c in found.confusions] == [("y", "x", 3), ("z", "x", 1)]
    assert {k: s.em for k, s in found.by_question.items()} == {"Two?": 20, "One?": 100}
    (warning,) = breakdown_warnings(answers, task)
    assert warning.endswith("several rows: 'y'.")
    assert break_down([scored(f"{n}?", "x", "x") for n in range(9)], task).by_question == {}


@pytest.mark.parametrize(("of_wrong", "warned"), [(0.2, False), (0.5, True)])
def test_a_confidence_that_tells_nothing_is_named(of_wrong, warned):
    answers = [scored("?", "x", "x")] * 10 + [scored("?", "x", "y", of_wrong)] * 10
    assert bool(breakdown_warnings(answers, load_task(colour_rows(9)))) == warned


def test_a_threshold_keeps_the_guess_that_it_withholds():
    (one,) = abstained([scored("?", "x", "x", 0.2)], 0.3)
    assert (one.prediction, one.withheld) == (None, "x")


def test_a_pipe_is_told_the_time_left(cli, tiny_folder, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    flags = ["--model", tiny_folder, "--steps", 8, "--set=few_rows=none", "--no-baselines"]
    done = cli("train", colours, "--out", tmp_path / "p.safetensors", *flags)
    assert "training colours: 4 of 8, about 0:00:" in done.err
