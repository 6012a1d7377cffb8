import numpy as np
import pytest
from scipy.stats import binomtest
from tiny import choice_rows

from promptgraft import load_task
from promptgraft.evaluation.baselines import constant_answer_warnings, trivial_baselines
from promptgraft.evaluation.metrics import bootstrap_interval
from promptgraft.evaluation.scoring import Scorer


@pytest.mark.parametrize(
    ("prediction", "answers", "expected_em", "expected_f1"),
    [
        ("The  Harbour-Trust!", ["harbourtrust"], 1, 1),
        ("red door", ["blue", "a red gate here"], 0, 0.4),
        ("no no no", ["no"], 0, 0.5),
        ("theatre", ["atre"], 0, 0),
        ("", ["red"], 0, 0),
    ],
)
def test_squad_scores(prediction, answers, expected_em, expected_f1):
    for rule in ("squad", "unicode"):
        assert Scorer(rule)(prediction, answers) == pytest.approx((expected_em, expected_f1))


def test_the_interval_agrees_with_resampling_rows():
    generator = np.random.default_rng(1)
    values = generator.choice([0, 0.25, 0.5, 1], size=300)
    means = generator.choice(values, size=(5000, 300)).mean(axis=1)
    plain = 100 * np.quantile(means, [0.025, 0.975])
    assert bootstrap_interval(values) == pytest.approx(plain, abs=0.4)


def test_the_interval_covers_the_truth_about_95_times_in_100():
    generator = np.random.default_rng(2)
    intervals = [bootstrap_interval(generator.random(200) < 0.3) for _ in range(400)]
    assert 0.92 < np.mean([low <= 30 <= high for low, high in intervals]) < 0.98


@pytest.mark.parametrize(("right", "rows"), [(0, 10), (9, 10), (10, 10), (19, 20), (130, 400)])
def test_the_interval_of_em_is_the_exact_binomial_one(right, rows):
    exact = 100 * np.array(binomtest(right, rows).proportion_ci())
    values = [1.0] * right + [0.0] * (rows - right)
    assert bootstrap_interval(values) == pytest.approx(exact, abs=0.04 * np.ptp(exact))


def test_chance_has_a_guessers_interval():
    task = load_task(choice_rows(30))
    chance = trivial_baselines(task, task.unsplit, Scorer())["chance"]
    assert chance.em == pytest.approx(100 / 3)
    assert chance.em_interval == pytest.approx(bootstrap_interval([1.0] * 10 + [0.0] * 20))


def test_the_majority_answer_comes_from_training_rows():
    def rows(answers):
        return [{"question": f"q{i}?", "answer": answer} for i, answer in enumerate(answers)]

    task = load_task({"train": rows(["yes"] * 9 + ["no"]), "test": rows(["no"] * 3 + ["yes"])})
    scores = {
        name: s.em for name, s in trivial_baselines(task, task.splits["test"], Scorer()).items()
    }
    assert scores == {"majority answer": 25, "always True": 25, "always False": 75, "chance": 50}


def test_constant_answers_and_constant_positions_are_noticed():
    rows = load_task(choice_rows(30)).unsplit
    assert "one constant answer: 'Red'" in constant_answer_warnings(rows, ["Red"] * 29 + ["x"])[0]
    cut_short = [f"{row.choices[-1]} and" for row in rows]
    assert "the last option (100%" in constant_answer_warnings(rows, cut_short)[0]
    assert "option 1" in constant_answer_warnings(rows, [row.choices[0] for row in rows])[0]
    assert constant_answer_warnings(rows, [row.answers[0] for row in rows]) == []
