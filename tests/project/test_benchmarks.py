"""The arithmetic behind the tables of racing, the guard and the findings."""

import csv
import json
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from zlib import crc32

import numpy as np
import pytest
from kill_study import write_study
from simulated import simulate

from benchmarks.quality import claims, guard, matrix, racing
from benchmarks.quality.ratios import ratio
from benchmarks.quality.stored_jobs import StoredJobs
from benchmarks.quality.tasks import SCORING
from promptgraft import load_prompt, report, run_study
from promptgraft.analysis.findings import analyse
from promptgraft.analysis.forgetting import RELATIONS, change
from promptgraft.studies.score_files import read_scores
from promptgraft.training.choosing import Standing

RESULTS = Path(claims.__file__).parent / "results"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    file = write_study(tmp_path_factory.mktemp("study"))
    text = file.read_text().replace("steps = 24", "steps = 10")
    file.write_text("seeds = [0, 1]\nlimit = { valid = 2 }\n" + text)
    return file, file.parent / "out"


def test_a_ratios_interval_holds_the_truth_and_has_no_ends_over_a_doubtful_zero():
    draw = np.random.default_rng(0)
    below = draw.random((3, 2000)) < 0.4
    above = below & (draw.random((3, 2000)) < 0.5)
    found = ratio("r", [above * 1.0], [below * 1.0])
    assert found["r"] == pytest.approx(above.sum() / below.sum())
    assert 0.4 < found["r_low"] < 0.5 < found["r_high"] < 0.6
    doubtful = ratio("r", [above * 1.0], [draw.choice([-1.0, 1.0], (3, 2000))])
    assert doubtful["r_low"] is doubtful["r_high"] is None
    assert ratio("r", [above * -1.0], [below * -1.0])["r"] is None


def test_the_racing_table_has_the_reports_regrets(study, tmp_path):
    rows = racing.run(matrix.results_of(*study))
    selectors = report(study[1], tmp_path).summary["selectors"]
    for row in rows[:3]:
        assert row["regret"] == pytest.approx(
            selectors[row["pick"]]["held_out_regret_at_1"]["mean"]
        )
    for pick in (rows[0], rows[3]):
        lead = rows[2][f"{pick['pick']}_lead"]
        assert lead == pytest.approx(rows[2]["regret"] - pick["regret"], abs=1e-9)
        assert lead == pytest.approx(rows[2]["plain_regret"] - pick["plain_regret"], abs=1e-9)
    # Of three entrants one stops at step 1 and two at step 2, against two runs of 10 steps.
    assert (rows[0]["races"], rows[0]["share_of_steps"]) == (4, 5 / 20)


def test_a_fresh_prompt_that_wins_is_scored_as_the_vanilla_run():
    def order(*sources):
        return [Standing(source=s, steps=1, loss=1, winner_ahead=None) for s in sources]

    races = {("c", 0): order(None, "a", "b"), ("c", 1): order("b", None, "a")}
    results = replace(simulate(["a", "b", "c"], seeds=2), targets=["c"], races=races)
    (cost,) = racing.cost_of_fresh_winners(results)
    best_placed, fresh = results.at("transfer", "a", "c")[0], results.at("vanilla", None, "c")[0]
    assert 100 * cost[0].mean() == pytest.approx(best_placed.scores["em"] - fresh.scores["em"])
    assert not cost[1].any()


def test_the_guard_is_tuned_off_the_test_rows_and_judged_by_eq_2(study, monkeypatch):
    scored, real_hits = [], StoredJobs.hits

    def hits_of(prompt):  # A random model's own would be all wrong, or all alike.
        record = prompt.provenance  # Not its tensor, which differs from one CPU to another.
        parents = [parent.name for parent in record.lineage]
        seed = crc32(
            repr([record.task.name, record.seed, parents, record.settings["known_weight"]]).encode()
        )
        return 1.0 * (np.random.default_rng(seed).random(200) < 0.5)

    def scripted(jobs, task, prompt):
        rows = task.task.splits["test"]
        assert len(real_hits(jobs, task, prompt)) == len(rows)
        scored.append(not set(rows).isdisjoint(jobs.tasks[task.task.name].task.splits["test"]))
        return hits_of(prompt)

    monkeypatch.setattr(StoredJobs, "hits", scripted)
    tuning = [("yes", "choice"), ("yes", "colours"), ("choice", "colours")]  # One pair is left.
    design = guard.Design(tuning, [1, 5], least_gain=-100, least_right=0, least_pairs=1)
    assert len(guard.tune(design, *study)) == 3
    assert set(scored) == {False}

    with pytest.raises(SystemExit, match="1 reporting pair"):
        guard.run(replace(design, least_pairs=2), *study)
    plain, guarded = guard.run(design, *study)
    cells = {(s.kind, s.source, s.target, s.seed): s.prompt for s in run_study(*study).scores}
    before, after = (
        np.array([hits_of(load_prompt(cells[*cell, seed])) for seed in (0, 1)])
        for cell in (("vanilla", None, "colours"), ("transfer", "colours", "choice"))
    )
    assert plain["rate"] == pytest.approx(change(before, after).rate)
    assert guarded["share_of_rate"] == pytest.approx(guarded["rate"] / plain["rate"])
    assert guarded["rate"] != plain["rate"]


def test_the_claims_tables_find_what_was_planted():
    results = simulate(["a", "b", "c", "d"], rows=2000, effects={"a": 12})
    # Every target but "a" has it as one of three sources, and so gains 4 on average.
    leads = {(row["first"], row["second"]): row for row in claims.between_targets(results)}
    assert leads["a", "b"]["lead_low"] < -4 < leads["a", "b"]["lead_high"]
    assert leads["a", "b"]["lead"] == pytest.approx(-4, abs=2)
    assert leads["b", "c"]["lead_low"] < 0 < leads["b", "c"]["lead_high"]

    gains = {row["source"]: row for row in claims.by_source(results)}
    assert 0 < gains["a"]["gain_low"] < 12 < gains["a"]["gain_high"]
    assert gains["b"]["gain_low"] < 0 < gains["b"]["gain_high"]

    pooled = claims.source_size(replace(results, targets=["c", "d"]), ["b", "a"])[-1]
    assert 0 < pooled["a_low"] < 12 < pooled["a_high"]
    # "a" is the smallest source, so a pick by size never finds it.
    by_size = next(row for row in claims.predictors(results) if row["predictor"] == "source size")
    assert by_size["lead_high"] < 0


def test_forgetting_by_evidence_is_the_reports():
    results = simulate(["a", "b", "c", "d", "e"], rows=100)
    summary = analyse(results).forgetting
    rows = {(r.pop("target"), r.pop("target's evidence")): r for r in claims.evidence(results)}
    for relation in RELATIONS:
        assert rows["all", relation] == asdict(summary.by_evidence[relation])
    rates = [cell.rate for cell in summary.cells if (cell.target, cell.relation) == ("c", "less")]
    assert (rows["c", "less"]["pairs"], rows["c", "less"]["rate"]) == (4, median(rates))


def test_the_guards_rate_is_eq_2_with_unequal_test_sets_and_partial_scores():
    draw = np.random.default_rng(0)
    before = {"x": draw.random((2, 50)), "y": draw.random((2, 400))}
    kept = {("x", None): 0.2, ("y", None): 0.8, ("x", 3): 0.9, ("y", 3): 0.85}
    trial = guard.Trial(None, [0, 1], {})
    trial.transfer = lambda pair, w: guard.Transfer(
        before[pair[1]], before[pair[1]] * kept[pair[1], w]
    )
    plain, guarded = (trial.judge([("a", "x"), ("a", "y"), ("b", "y")], w) for w in (None, 3))
    x, y = before["x"].sum(), 2 * before["y"].sum()
    assert plain["rate"] == pytest.approx((0.8 * x + 0.2 * y) / (x + y))
    assert plain["rate_low"] < plain["rate"] < plain["rate_high"]
    assert guarded["share_of_rate"] == pytest.approx(guarded["rate"] / plain["rate"])


def test_the_published_forgetting_follows_from_the_reports_table():
    with (RESULTS / "matrix/forgetting.csv").open(newline="") as file:
        cells = [cell for cell in csv.DictReader(file) if cell["Forgotten, %"]]
    groups = json.loads((RESULTS / "claims.json").read_text())["evidence"]
    stated = [cell for cell in cells if cell["Target's evidence"]]
    assert sum(group["pairs"] for group in groups) == 2 * len(stated)
    for group in groups:
        in_group = [
            cell
            for cell in cells
            if group["target"] in ("all", cell["Target"])
            and cell["Target's evidence"] == group["target's evidence"]
        ]
        for key, column in (("rate", "Forgotten, %"), ("vanilla_rate", "Vanilla, %")):
            expected = median(float(cell[column]) for cell in in_group) / 100
            assert group[key] == pytest.approx(expected, abs=1e-6)

    plain = json.loads((RESULTS / "guard.json").read_text())["guard"][0]
    judged = [c for c in cells if f"{c['Source']} to {c['Target']}" in plain["pairs"].split(", ")]
    lost, right = (sum(float(c[column]) for c in judged) for column in ("Lost", "Right zero-shot"))
    assert plain["rate"] == pytest.approx(lost / right, abs=1e-6)


def test_the_manuals_matrix_is_that_of_the_saved_scores():
    results = read_scores(RESULTS / "matrix/scores.csv", "em")
    study = tomllib.loads(matrix.STUDY.read_text())
    rules = {results.facts(target).scoring for target in results.targets}
    assert rules == {study["settings"]["scoring"]} == {SCORING}
    rows = {"A fresh prompt": ("vanilla", "no_prompt", None)}
    for source, place in study["prompts"].items():
        name = Path(place.removeprefix("builtin:")).stem
        rows[f"`{name}`"] = ("transfer", "zero_shot", source)
    page = (RESULTS.parents[2] / "docs/results.md").read_text(encoding="utf-8").splitlines()
    for title, (after, before, source) in rows.items():
        cells = [
            f"{results.score(after, source, t):.1f} ({results.score(before, source, t):.1f})"
            for t in results.targets
        ]
        assert f"| {' | '.join([title, *cells])} |" in page
