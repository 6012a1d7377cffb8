"""The scoring rules, and results that were scored under different ones."""

import csv

import pytest
from tiny import FAST, write_rows

from promptgraft import check, evaluate, load_task, report, run_study
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference import predict as answering

CURLY = "Baker\N{RIGHT SINGLE QUOTATION MARK}s Yard"


@pytest.mark.parametrize(
    ("prediction", "answer", "unicode", "squad"),
    [
        ("Baker's Yard", CURLY, (1, 1), (0, 0.5)),
        ("\N{LATIN SMALL LIGATURE FI}ve \N{FULLWIDTH DIGIT TWO}", "«five 2»", (1, 1), (0, 0)),
        ("厨房", "楼下的厨房", (0, 4 / 7), (0, 0)),
        ("ประตู", "ประตูแดง", (0, 10 / 13), (0, 0)),
        ("", "A", (0, 0), (1, 1)),
        ("Gate A", "A", (0, 2 / 3), (0, 0)),
        ("gate B", "B", (0, 2 / 3), (0, 2 / 3)),
        ("the", "The The", (0, 2 / 3), (1, 1)),
        ("-", "+", (0, 0), (1, 1)),
        ("+", "+", (1, 1), (1, 1)),
    ],
)
def test_any_script_and_answers_of_small_words(prediction, answer, unicode, squad):
    assert Scorer("values")(prediction, [answer]) == pytest.approx(unicode)
    assert Scorer("unicode")(prediction, [answer]) == pytest.approx(unicode)
    assert Scorer("squad")(prediction, [answer]) == pytest.approx(squad)


@pytest.mark.parametrize(
    "pair",
    [
        *("7|-7", "25|2.5", "12|1/2", "15 kg|1,5 kg", ">5|<5", "C#|C++", "O-|O+", "0|<0"),
        *("1/12/2024|11/2/2024", "40|-40", "34|3/4", "12|1-2", "17.5|175.", "C|C#", "O|O-"),
        *("$5|-$5", "$5|€5", "50|50%", "A|A+", "A-|B-", "vitamin|vitamin A", "x2|{x2}", "5|.5"),
        *("1e5|1e-5", "102|10²", "11/2|1½", "1030|10:30", "1,500|1.500", "7|007", "510|5'10"),
        *("1.2.1|1.2.10", "1|10", "1.0|10", "温度5|温度-5", "at 7 degrees|at -7 degrees"),
        *("x|-x", "O|O(-)", "x = 5|x != 5", "ms|m/s", "x2|x/2", "5'|5\"", "53|5*3", "1,5|1, 5"),
        "1" * 40 + "|" + "1" * 39 + "2",
    ],
)
def test_what_carries_meaning_counts(pair):
    one, other = pair.split("|")
    assert Scorer("values")(one, [other])[0] == Scorer("values")(other, [one])[0] == 0
    assert Scorer("values")(one, [other])[1] < 1


@pytest.mark.parametrize(
    "pair",
    [
        *("18.00|18", "7.|7.0", "2.50|2.5", "-6|\N{MINUS SIGN}6", "0.5|.5", "3,000|3000", "+5|5"),
        *("$1,200.50|$1200.5", "100|100.0", "0|0.00", "-.5|-0.50", "50 %|50%", "< 5 mg|<5mg"),
        *("1990\N{EN DASH}95|1990 - 95", "2.50-3.00|2.5-3", "½|1/2", "1½|1 1/2", "m²|m2", "٤٢|42"),
        *("COVID-19|covid 19", "No.5|no 5", "the U.S.|US", '"C++".|c++', "(O-)|O\N{MINUS SIGN}"),
        *("#metoo|MeToo", "Paris - France|Paris, France", "cafe\u0301|café", "1990's|1990s"),
        *("**Paris**|Paris", "$18$|18", "1939\N{EM DASH}45|1939-45", "5\N{PRIME}|5'", "1,5|1,50"),
        *("1,00,000|100000", "May 5,2020|May 5, 2020", '"Apollo 13"|Apollo 13'),
    ],
)
def test_another_way_to_write_the_same_is_right(pair):
    one, other = pair.split("|")
    assert Scorer("values")(one, [other]) == Scorer("values")(other, [one]) == (1, 1)


def test_a_wrong_sign_gets_no_credit_for_its_number():
    assert Scorer("values")("-7", ["7"]) == (0, 0)
    assert Scorer("values")("<5 mg", [">5 mg"]) == (0, 0.5)
    assert Scorer("squad")("-7", ["7"]) == Scorer("unicode")("-7", ["7"]) == (1, 1)


def test_a_ranked_option_is_right_by_its_identity(tiny, monkeypatch):
    rows = [
        {"question": f"{n} less {n + 1}?", "choices": ["1", "-1"], "answer": "-1"} for n in range(9)
    ]
    task = load_task(rows, labels="text", template="paper")
    monkeypatch.setattr(answering, "best_option", lambda *_: 0)
    for rule, em, chance in (("values", 0, 50), ("squad", 100, 100)):
        found = evaluate(task, model=tiny, settings={"scoring": rule})
        assert (found.scoring, found.results[0].em, found.results[0].f1) == (rule, em, em)
        assert found.baselines["chance"].em == chance
        warnings = check(task, model=tiny, settings={"scoring": rule}).warnings
        assert any("scores as right" in text for text in warnings) == (rule == "squad")
    assert evaluate(task, model=tiny, recipe="paper").scoring == "squad"


def test_a_comparison_puts_both_sides_under_one_rule(tiny, tmp_path, monkeypatch):
    rows = [{"question": f"Where is shop {n}?", "answer": CURLY} for n in range(20)]
    write_rows(tmp_path / "shops.jsonl", rows)
    (tmp_path / "s.toml").write_text(
        'tasks.shops = {data = "shops.jsonl", answer_format = "freeform"}'
    )
    monkeypatch.setattr(
        answering, "_generate", lambda passes, *_: [("Baker's Yard", 0)] * len(passes)
    )
    for rule, em in (("unicode", 100), ("squad", 0)):
        settings = FAST | {"scoring": rule}
        study = run_study(tmp_path / "s.toml", tmp_path / rule, model=tiny, settings=settings)
        with (study.folder / "scores.csv").open() as file:
            assert {(float(r["em"]), r["scoring"]) for r in csv.DictReader(file)} == {(em, rule)}

    def compared(first, second):
        out = tmp_path / "out"
        summary = report(tmp_path / first, out, compare=tmp_path / second, overwrite=True).summary
        (row,) = summary["comparison"]
        return (
            [*row["vanilla"]],
            row["not_comparable"],
            "scored again" in " ".join(summary["warnings"]),
        )

    assert compared("unicode", "squad") == ([100, 100], None, True)
    assert compared("squad", "unicode") == ([0, 0], None, True)
    assert compared("unicode", "squad/scores.csv") == ([0, 0], None, True)
    assert "rules differ" in compared("unicode/scores.csv", "squad/scores.csv")[1]
