"""Held-out rows and their intervals must not mislead."""

import random
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from tiny import FAST, colour_rows, write_rows

from promptgraft import InputError, check, evaluate, load_task, report, run_study, train
from promptgraft.analysis.forgetting import change
from promptgraft.data.groups import by_group, group_rows
from promptgraft.data.seen_rows import row_marks, was_seen
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.metrics import bootstrap_interval
from promptgraft.inference import predict as answering

QUEUES = ("billing", "returns", "shipping")


def sorted_task(seed=None):
    rows = [{"question": f"Ticket {q[0]}{n}?", "answer": q} for q in QUEUES for n in range(134)]
    if seed is not None:
        random.Random(seed).shuffle(rows)
    return load_task({"train": rows, "test": [{"question": "New?", "answer": "billing"}]})


def test_the_order_of_rows_does_not_decide_what_validates():
    valid = [{row.question for row in sorted_task(s).splits["valid"]} for s in (None, 1, 2)]
    assert valid[0] == valid[1] == valid[2]
    counts = Counter(row.answers[0] for row in sorted_task().splits["valid"])
    assert (counts.total(), len(counts)) == (41, 3)


def test_the_papers_recipe_validates_on_the_last_tenth(tiny):
    balance = check(sorted_task(), model=tiny, recipe="paper").audit["valid"].balance
    assert balance == {"billing": 0, "returns": 0, "shipping": 41}
    trained = train(sorted_task(), model=tiny, recipe="paper", settings=FAST, baselines=False)
    assert trained.baselines["always shipping"].em == 100
    scored = evaluate(sorted_task(), trained.prompt, model=tiny, split="valid", baselines=False)
    assert scored.baselines["always shipping"].em == 100
    drawn = train(sorted_task(), model=tiny, settings=FAST, baselines=False)
    assert drawn.baselines["always shipping"].em < 50


def test_near_repeats_stay_on_one_side():
    rows = [
        {"question": question, "answer": f"a{n}"}
        for n in range(50)
        for question in (f"What's item {n}?", f"what\u2019s item {n}")
    ]
    for task in (load_task(rows), load_task({"train": rows, "test": rows[:1]})):
        trained, held = ({row.answers for row in task.splits[s]} for s in ("train", "valid"))
        assert held
        assert trained.isdisjoint(held)


@pytest.mark.parametrize(
    ("answers", "closed"),
    [
        (["1", "2", "3", "4"], False),
        (["two", "three", "four", "none"], False),
        (["twenty", "thirty", "forty", "fifteen"], False),
        (["共2个", "共3个", "共4个", "共5个"], False),
        (["8 units", "9 units", "12 units", "2 units"], False),
        (["2025-01-31", "2025-02-28", "5 March", "unknown"], False),
        (["$5", "$10", "$20", "free"], False),
        (["P1", "P2", "P3", "P4"], True),
        (["billing", "2fa_reset", "card_late", "other"], True),
    ],
)
def test_a_set_is_closed_only_where_no_new_answer_is_expected(answers, closed):
    rows = [{"question": f"Ticket x{n}?", "answer": answers[n % 4]} for n in range(32)]
    assert bool(load_task(rows).labels) == closed
    assert len(load_task(rows, answer_format="categorical").labels) == 4


@pytest.mark.parametrize("answer", ["{}", "{} branch"])
def test_answers_that_are_copied_from_the_input_are_no_closed_set(answer):
    towns = ["Leeds", "York", "Hull", "Derby"] * 8
    rows = [
        {"question": f"Send box {n} to {town}.", "answer": answer.format(town)}
        for n, town in enumerate(towns)
    ]
    assert load_task(rows).answer_format == "freeform"


def test_labels_that_the_question_lists_stay_closed():
    labels = ("negative", "positive")
    rows = [
        {"question": f"Is review {n} positive or negative?", "answer": labels[n % 2]}
        for n in range(32)
    ]
    assert load_task(rows).labels == labels


def test_a_few_large_contexts_do_not_take_a_label_from_training():
    rows = [
        {"question": f"Ticket {n}?", "context": f"Desk {n % 3}", "answer": QUEUES[n % 3]}
        for n in range(900)
    ]
    valid = load_task({"train": rows, "test": rows[:1]}).splits["valid"]
    assert (len(valid), {row.answers[0] for row in valid}) == (90, set(QUEUES))


def test_repeated_rows_make_no_closed_set():
    rows = [{"question": f"Word {n}?", "answer": "abcdefgh"[n] * 3} for n in range(8)]
    assert load_task(rows * 15).answer_format == "freeform"


@pytest.fixture
def always_right(monkeypatch):
    def copy(passes, *_):
        return [(one.read.asked.context.split()[3], 0) for one in passes]

    monkeypatch.setattr(answering, "_generate", copy)


def test_repeated_rows_have_the_interval_of_the_distinct_ones(tiny, always_right):
    once, often = (evaluate(colour_rows(8) * times, model=tiny) for times in (1, 15))
    assert often.n == 120
    assert often.results[0].em_interval == pytest.approx(once.results[0].em_interval)
    exact = 100 * binomtest(8, 8).proportion_ci().low
    assert often.results[0].em_interval[0] == pytest.approx(exact, abs=1.5)
    for name, score in once.baselines.items():
        assert often.baselines[name].f1_interval == pytest.approx(score.f1_interval)
    assert any("form only 8 group(s)" in text for text in often.warnings)


def test_what_makes_a_group():
    def groups(*rows):
        given = [{"question": q, "context": c, "answer": "x"} for q, c in rows]
        return group_rows(load_task({"test": given}).splits["test"])

    one, two = "Anna has a red door.", "Ben has a green gate."
    assert groups(("a", one), ("b", one.lower()), ("a", two), ("c", "")) == [0, 0, 1, 2]
    assert groups(("a", one), ("b", one), ("A?", one), ("c", "")) == [0, 1, 0, 2]
    assert groups(("a", "Maths"), ("b", "Maths"), ("c", "Art"), ("d", "Art")) == [0, 1, 2, 3]


def test_intervals_cover_the_truth_when_a_few_contexts_supply_the_questions():
    generator = np.random.default_rng(0)
    covered = Counter()
    for _ in range(200):
        groups = np.repeat(np.arange(12), generator.integers(5, 40, 12)).tolist()
        rights = (generator.random(len(groups)) < generator.beta(1, 1, 12)[groups]).astype(float)
        for own in (None, groups):
            low, high = bootstrap_interval(rights, own)
            covered["score", own is None] += low <= 50 <= high
            low, high = paired_differences([by_group(2 * rights[None] - 1, own)])[0].interval()
            covered["gain", own is None] += low <= 0 <= high
            low, high = change(np.ones((1, len(groups))), rights[None], own).interval
            covered["forgetting", own is None] += low <= 0.5 <= high
    for kind in ("score", "gain", "forgetting"):
        assert covered[kind, True] < 140 < 178 < covered[kind, False]


def test_a_studys_intervals_allow_for_repeated_test_rows(tiny, tmp_path):
    summaries = []
    for times in (1, 10):
        folder = tmp_path / str(times)
        for name, rows in (("a", colour_rows(48)), ("b", colour_rows(48)[::-1])):
            rows = [{**row, "question": f"{name} {row['question']}"} for row in rows]
            write_rows(folder / name / "train.jsonl", rows[8:])
            write_rows(folder / name / "test.jsonl", rows[:8] * times)
        (folder / "s.toml").write_text('tasks = ["a", "b"]')
        study = run_study(folder / "s.toml", folder / "out", model=tiny, settings=FAST)
        gains = report(study.folder, folder / "report").summary["gains"]
        found = [gain["interval"] for gain in gains] + [s.em_interval for s in study.scores]
        summaries.append(np.array(found))
    assert summaries[0] == pytest.approx(summaries[1])


RETYPED = {
    "curly": lambda text: text.replace("'", "\u2019"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "spaced": lambda text: text.replace("'", " '"),
    "no question mark": lambda text: text.replace("?", ""),
}
CAFES = [
    {
        "question": f"What's in café {n}?",
        "context": f"Zoé's café has pie {n}.",
        "answer": f"pie {n}",
    }
    for n in range(20)
]


@pytest.mark.parametrize("retype", RETYPED.values(), ids=RETYPED)
@pytest.mark.parametrize("marks", ["new", "version 2"])
def test_a_retyped_row_still_counts_as_seen(tiny, retype, marks):
    if marks == "version 2" and retype is RETYPED["spaced"]:
        pytest.skip("an earlier digest knows only the commonest changes")
    prompt = train(CAFES, model=tiny, settings=FAST, all_rows=True, baselines=False).prompt
    if marks == "version 2":
        old = frozenset(row.fingerprint for row in load_task(CAFES).unsplit)
        prompt = replace(prompt, seen_rows=old)
    with pytest.raises(InputError, match="every row"):
        evaluate([{k: retype(v) for k, v in row.items()} for row in CAFES], prompt, model=tiny)


def test_another_sign_or_number_makes_another_row():
    questions = ["Is 7 - 1 odd?", "Is 7 + 1 odd?", "Is -7 - 1 odd?", "Is 7.1 odd?", "Is 71 odd?"]
    rows = load_task([{"question": one, "answer": "x"} for one in questions]).unsplit
    for row in rows:
        assert [other for other in rows if was_seen(other, row_marks([row]))] == [row]
