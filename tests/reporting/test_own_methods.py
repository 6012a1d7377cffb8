"""A researcher's own method, predictor and tensor, beside ours."""

import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows

from promptgraft import InputError, load_prompt, make_prompt, report, run_study, train
from promptgraft.reporting import files


@pytest.fixture(autouse=True)
def no_figure_files(monkeypatch):
    monkeypatch.setattr(files, "draw_figures", lambda _: {})


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for name, make in (("a", colour_rows), ("b", choice_rows), ("c", yes_no_rows)):
        write_rows(folder / f"{name}.jsonl", make(40))
    text = 'seeds = [0, 1]\ntasks = ["a.jsonl", "b.jsonl", "c.jsonl"]\ntrain_rows = [10, 20]'
    (folder / "study.toml").write_text(text + '\ntargets = ["b"]')
    return run_study(folder / "study.toml", folder / "out", model=tiny, settings=FAST)


def table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def answers_of(study, kind="mine"):
    return [
        [kind, s.target, one.id, one.prediction, s.seed, s.train_rows]
        for s in study.scores
        if s.kind == "vanilla"
        for one in s.predictions
    ]


HEADER = "kind target id prediction seed train_rows"


def test_a_method_with_vanillas_answers_gets_its_scores_and_intervals(study, tmp_path, cli):
    right = [["Right", "b", one.id, one.answers[0]] for one in study.scores[0].predictions]
    file = table(tmp_path / "a.csv", HEADER, answers_of(study) + [[*r, "", ""] for r in right])
    found = cli("report", study.folder, "--out", tmp_path / "r", "--answers", file, "--json").json
    for size in (10, 20):
        of = {one["kind"]: one for one in found["methods"] if one["train_rows"] == size}
        assert [of["mine"][k] for k in ("score", "interval", "over_vanilla")] == [
            *(of["vanilla"][k] for k in ("score", "interval")),
            0,
        ]
        assert of["Right"]["over_vanilla"] == pytest.approx(100 - of["vanilla"]["score"])
        assert of["Right"]["over_vanilla_interval"]
    assert found["advice"][0]["rivals"].keys() == {"mine", "Right"}
    assert "\nmine &" in (tmp_path / "r/tables/table4-transfer.tex").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "no answer for 1 of the 4 test rows of b"),
        (lambda rows: [*rows, [*rows[0][:3], "other", *rows[0][4:]]], "has two answers"),
        (lambda rows: [["Zero-shot", *rows[0][1:]]], "a kind of the study's own"),
        (lambda rows: [["mine", "bb", *rows[0][2:]]], "no target 'bb'"),
        (lambda rows: [[*rows[0][:4], 7, 10]], "no seed 7"),
        (lambda rows: [[*rows[0][:5], 11]], "no train_rows 11"),
        (lambda rows: [[*row[:3], "", *row[4:]] for row in rows], "has no answers"),
    ],
)
def test_answers_that_do_not_fit_are_refused(study, tmp_path, change, message):
    file = table(tmp_path / "a.csv", HEADER, change(answers_of(study)))
    with pytest.raises(InputError, match=message):
        report(study.folder, tmp_path / "r", answers=file)


def test_a_scores_file_takes_any_kind(tmp_path):
    rows = [["my_method", "", "t", 57], ["mix", "s", "t", 51], ["lora-16", "", "t", 50, 2]]
    rows = [row + [""] * (8 - len(row)) for row in rows]
    for seed, score in ((1, 48), (2, 52)):
        facts = [seed, "rank", "values", 9]
        rows += [["vanilla", "", "t", score, *facts], ["Transfer", "s", "t", 52, *facts]]
    file = table(tmp_path / "s.csv", "kind source target em seed mode scoring n", rows)
    summary = report(file, tmp_path / "r").summary
    leads = {one["kind"]: one["over_vanilla"] for one in summary["methods"]}
    assert [leads[k] for k in ("my_method", "mix from s", "lora-16")] == pytest.approx([7, 1, -2])
    assert not any("absent" in text for text in summary["warnings"])


@pytest.mark.parametrize("spelt", [str.upper, {"True": "yes", "False": "No"}.get])
def test_a_label_counts_however_it_is_spelt(tiny, tmp_path, spelt):
    write_rows(tmp_path / "c.jsonl", yes_no_rows(40))
    (tmp_path / "study.toml").write_text('tasks = ["c.jsonl"]')
    study = run_study(tmp_path / "study.toml", tmp_path / "out", model=tiny, settings=FAST)
    rows = [["mine", "c", one.id, spelt(one.answers[0])] for one in study.scores[0].predictions]
    file = table(tmp_path / "a.csv", "kind target id prediction", rows)
    assert report(study.folder, tmp_path / "r", answers=file).summary["methods"][-1]["score"] == 100


def test_a_function_and_a_table_are_judged_like_our_predictors(study, tmp_path):
    def cosine(a, b):
        return torch.cosine_similarity(torch.tensor(a).mean(0), torch.tensor(b).mean(0), dim=0)

    summary = report(study.folder, tmp_path / "1", predictors={"mine": cosine}).summary
    assert summary["selectors"]["mine"] == summary["selectors"]["cosine of mean tokens"]
    pairs = {(p["first"], p["second"]): p["value"] for p in summary["similarity"]["mean_token"]}
    values = {s: pairs[tuple(sorted([s, "b, 10 rows"]))] for s in "ac"}
    rows = [
        [name, s, "b", sign * values[s]] for name, sign in (("x", 1e-12), ("y", -1)) for s in "ac"
    ]
    file = table(tmp_path / "p.csv", "predictor source target value", rows)
    found = report(study.folder, tmp_path / "2", predictors=file).summary["selectors"]
    assert found["x"] == found["cosine of mean tokens"]
    regrets = [found[name]["regret_at_1"]["mean"] for name in ("x", "y", "random pick")]
    assert sum(regrets[:2]) == pytest.approx(2 * regrets[2])


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        ({"mine": lambda a, b: np.nan}, "one finite number"),
        ({"mine": lambda a, b: a}, "one finite number"),
        ({"source size": lambda a, b: 1}, "built-in predictor"),
        ({"mine": 3}, "names to functions"),
        ([["mine", "aa", "b", 1]], "no source 'aa'"),
        ([["mine", "a", "b", 1], ["mine", "a", "b", 2]], "two values"),
        ([["mine", "a", "b", 1]], "ranks no target's sources"),
    ],
)
def test_a_predictor_that_cannot_be_judged_is_refused(study, tmp_path, predictors, message):
    if isinstance(predictors, list):
        predictors = table(tmp_path / "p.csv", "predictor source target value", predictors)
    with pytest.raises(InputError, match=message):
        report(study.folder, tmp_path / "r", predictors=predictors)


def test_the_latex_table_shows_the_seeds_spread(study, tmp_path):
    report(study.folder, tmp_path)
    scores = [
        s.em for s in study.scores if (s.kind, s.source, s.train_rows) == ("transfer", "a", 10)
    ]
    lines = (tmp_path / "tables/table4-transfer.tex").read_text().splitlines()
    (line,) = (line for line in lines if line.startswith("a &"))
    assert rf"$\pm$ {np.std(scores, ddof=1):.2f}" in line


@pytest.mark.parametrize("kind", ["mt5", "llama"])
def test_a_tensor_is_a_start_like_a_fresh_one(other_model, tmp_path, caplog, kind):
    options = {"model": other_model(kind), "settings": FAST | {"keep_start": False}}
    fresh = train(colour_rows(20), **options).prompt
    make_prompt(
        fresh.start.flip(0).numpy().astype(float)[::-1],
        tmp_path / "p.safetensors",
        model=options["model"],
    )
    caplog.clear()
    ours = train(colour_rows(20), source=load_prompt(tmp_path / "p.safetensors"), **options)
    assert torch.equal(ours.prompt.tensor, fresh.tensor)
    assert "p.safetensors" not in caplog.text


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (np.ones((2, 5)), {}, "is 5 wide"),
        (np.ones(32), {}, "a matrix"),
        ("text", {}, "Give a matrix of numbers"),
        (np.ones((2, 32)), {"template": "{nothing}"}, "nothing"),
    ],
)
def test_a_tensor_that_is_no_prompt_is_refused(tiny, tensor, options, message):
    with pytest.raises(InputError, match=message):
        make_prompt(tensor, model=tiny, **options)


def test_the_example_does_all_three(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", str(tiny_folder)])
    summary = runpy.run_path(Path(__file__).parents[2] / "examples/own_method.py")["report"].summary
    (mine,) = (one for one in summary["methods"] if one["kind"] == "last date")
    assert mine["interval"][0] < mine["score"] < mine["interval"][1]
    assert summary["selectors"]["closeness"]["targets"] == 1
    assert {gain["source"] for gain in summary["gains"]} == {"orders", "noise"}
