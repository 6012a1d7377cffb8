"""The public data sets in their makers' formats, and the authors' prompts."""

import pytest

from promptgraft import InputError, check, load_prompt, load_task
from promptgraft.data.splits import split_as_in_paper
from promptgraft.evaluation.baselines import constant_answer_warnings, trivial_baselines
from promptgraft.evaluation.scoring import Scorer

CONTEXTS = {
    "ropes": "background,situation",
    "strategyqa": "facts",
    "tweetqa": "Tweet",
    "openbookqa": "fact1",
}


@pytest.mark.parametrize(
    ("folder", "answer_format", "sizes"),
    [
        ("squad", "extractive", [10689, 1188, 10570]),
        ("boolq", "categorical", [8484, 943, 3270]),
        ("multirc", "categorical", [24518, 2725, 4848]),
        ("siqa", "multi-choice", [30069, 3341, 1954]),
        ("cosmosqa", "multi-choice", [2985]),
        ("wq", "freeform", [3400, 378, 2032]),
        ("nq_open", "freeform", [7881, 876, 3610]),
        ("triviaqa", "freeform", [11313]),
        ("duorc", "freeform", [116, 66, 82]),
        ("mrqa_sample", "extractive", [357]),
        ("squad2", "extractive", [1719, 191, 626]),
        ("ropes", "freeform", [9831, 1093, 1688]),
        ("strategyqa", "categorical", [1854, 207, 229]),
        ("commonsenseqa", "multi-choice", [8766, 975, 1221]),
        ("arc_easy", "multi-choice", [2025, 226, 2376]),
        ("bioasq", "extractive", [1037, 116, 520]),
        ("tweetqa", "freeform", [1800, 200, 1086]),
        ("policyqa", "extractive", [3428, 381, 4152]),
        ("covidqa", "extractive", [880, 98, 402]),
        ("covidqa_articles", "extractive", [400]),
        ("pubmedqa", "categorical", [400, 45, 445]),
        ("openbookqa", "multi-choice", [4957, 500, 500]),
    ],
)
def test_every_folder_loads(shared, folder, answer_format, sizes):
    columns = {"context": CONTEXTS[folder]} if folder in CONTEXTS else None
    task = split_as_in_paper(load_task(shared / "data" / folder, columns=columns))
    assert (task.answer_format, list(map(len, task.splits.values()))) == (answer_format, sizes)


def test_siqa_labels_match_the_label_file(shared):
    labels = (shared / "data/siqa/dev-labels.lst").read_text().split()
    rows = load_task(shared / "data/siqa/dev.jsonl").unsplit
    expected = [row.choices[int(label) - 1] for row, label in zip(rows, labels, strict=True)]
    assert [row.answers[0] for row in rows] == expected


def test_web_questions_keeps_answers_with_inner_quotes(shared):
    path = shared / "data/wq/webquestions.examples.train.json"
    listed = path.read_text(encoding="utf-8").count("(description ")
    answers = [answer for row in load_task(path).unsplit for answer in row.answers]
    assert 0.99 * listed < len(answers) <= listed  # An answer listed twice counts once.
    assert any('"' in answer for answer in answers)
    assert not any("(description" in answer for answer in answers)


@pytest.mark.parametrize(
    ("file", "baseline", "em"),
    [("boolq/dev.jsonl", "always True", 62.17), ("multirc/val.jsonl", "always False", 57.20)],
)
def test_trivial_baselines(shared, file, baseline, em):
    task = load_task(shared / "data" / file)
    assert trivial_baselines(task, task.unsplit, Scorer())[baseline].em == pytest.approx(
        em, abs=0.005
    )


@pytest.mark.parametrize(
    ("file", "answers"),
    [
        ("literal_answers.csv", ["None", "NA", "007", "1.50", "null"]),
        ("mixed_types.jsonl", ["1999", "the harbour trust|harbour trust", "2.5", "Pier 4"]),
        ("spreadsheet_export.csv", ["floor 2", "2,50"]),
        ("choices_letters.csv", ["an umbrella", "scissors", "a clock"]),
        ("yes_no.tsv", ["True", "False", "True"]),
    ],
)
def test_users_files(shared, tiny, file, answers):
    result = check(shared / "inputs" / file, model=tiny)
    assert ["|".join(example.answers) for example in result.preview] == answers


@pytest.mark.parametrize(
    ("file", "answer", "warning"),
    [
        ("labelstudio.csv", "cellar", ""),
        ("argilla_v1.json", "cellar", ""),
        ("chat_messages.jsonl", "cellar", ""),
        ("hotpot.json", "cellar", ""),
        ("agieval_single.jsonl", "(A)cellar", ""),
        ("far_formatted_cell.xlsx", "a0", ""),
        ("agieval_multi.jsonl", "cellar|(D)It was moved", "Any one of them scores"),
        ("quac.json", "cellar", "'Why?' stands without its history"),
        ("gsm8k.jsonl", "#### 12", "worked solutions"),
    ],
)
def test_users_exports(shared, tiny, file, answer, warning):
    result = check(shared / "inputs" / file, model=tiny)
    assert "|".join(result.preview[0].answers).endswith(answer)
    assert len(result.preview[0].answers) == answer.count("|") + 1
    assert warning in " ".join(result.warnings)


def test_quiz_and_evaluation_exports_need_no_flags(shared):
    files = [f for f in (shared / "inputs/exports").glob("*.*") if f.suffix != ".md"]
    files = [file for file in files if not file.name.startswith("numbers_")]
    assert files
    for file in files:
        rows = {row.question: row for row in load_task(file).unsplit}
        asked = ("Where is the spare rope kept?", "What colour is the ferry?")
        assert (len(rows), [rows[q].answers[0] for q in asked]) == (8, ["boathouse", "green"]), file
        is_quiz = file.name.startswith(("qu", "sensei", "opentdb", "sciq", "kahoot"))
        assert {len(row.choices) for row in rows.values()} == {4 * is_quiz}, file


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("choices_ambiguous.jsonl", "--labels"),
        ("broken_line.jsonl", "line 2"),
        ("labelstudio_full.json", "--column answer=annotations.result.answer "),
        ("mmlu_headerless.csv", "no header.*--column choices=2,3,4,5"),
    ],
)
def test_users_bad_files(shared, file, message):
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        load_task(shared / "inputs" / file)


def test_copying_the_last_option_of_siqa_is_near_chance_and_is_called_out(shared):
    """What the authors' SIQA prompt does, without needing t5-base."""
    task = load_task(shared / "data/siqa/dev.jsonl")
    assert trivial_baselines(task, task.unsplit, Scorer())["always option 3"].em == pytest.approx(
        33.3, abs=2
    )
    copies = [row.choices[-1].lower() for row in task.unsplit]
    assert "picks the last option" in constant_answer_warnings(task.unsplit, copies)[0]


def test_the_authors_checkpoints_load_with_their_optimizer(shared):
    prompts = [load_prompt(path) for path in (shared / "paper/prompts").glob("*/*.pkl")]
    assert len(prompts) == 20
    assert {prompt.tensor.shape for prompt in prompts} == {(100, 768)}
    assert all(prompt.optimizer.step > 0 for prompt in prompts)
