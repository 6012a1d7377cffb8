from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from simulated import run_of, simulate

from promptgraft import InputError
from promptgraft.analysis.comparison import compare
from promptgraft.analysis.findings import analyse
from promptgraft.analysis.forgetting import change
from promptgraft.analysis.gains import transfer_gains
from promptgraft.analysis.ranking import agreement, rank_correlation
from promptgraft.analysis.selectors import field_of, pick_chances
from promptgraft.evaluation.intervals import over_targets, paired_differences, share_interval
from promptgraft.reporting import sentences
from promptgraft.studies.table import Results, TaskFacts
from promptgraft.training.choosing import Standing

NAMES = ["a", "b", "c", "d"]


def by_hand(cells, **facts):
    """Cells map (kind, source) to each seed's hits on the target "t"."""
    runs = {(*key, "t"): dict(enumerate(map(run_of, seeds))) for key, seeds in cells.items()}
    sources = list(dict.fromkeys(source for _, source in cells if source))
    return Results("x", sources, ["t"], facts, runs, [0], has_rows=True)


@pytest.mark.parametrize(
    ("seeds", "noise", "most"),
    [
        (1, dict.fromkeys([None, *NAMES], 0), 0.08),  # One seed claims to cover the rows only.
        (2, dict.fromkeys([None, *NAMES], 5), 0.05),
        (3, dict.fromkeys([None, *NAMES], 0), 0.05),
        (3, dict.fromkeys([None, *NAMES], 2), 0.05),
        (5, dict.fromkeys([None, *NAMES], 5), 0.05),
        (3, {None: 6}, 0.1),  # Unequal noise strains the pooling.
        (3, {"a": 6}, 0.1),
    ],
)
def test_equal_methods_are_rarely_called_different_anywhere_in_a_study(seeds, noise, most):
    studies = [transfer_gains(simulate(NAMES, seeds, 200, noise=noise, seed=n)) for n in range(150)]
    assert {gain.covers_training for gain in studies[0]} == {seeds > 1}
    false_alarms = [any(g.verdict != "no clear effect" for g in gains) for gains in studies]
    assert np.mean(false_alarms) <= most


def test_one_seed_would_mistake_training_noise_for_an_effect_and_says_so():
    noisy = dict.fromkeys([None, *NAMES], 5)
    studies = [simulate(NAMES, 1, 1000, noise=noisy, seed=n) for n in range(10)]
    assert all(any(g.verdict != "no clear effect" for g in transfer_gains(s)) for s in studies)
    assert "training noise is not covered" in sentences.overview(analyse(studies[0]))[-1]
    assert "one seed" not in " ".join(sentences.overview(analyse(simulate(NAMES, 2))))


def test_real_effects_are_found_and_named():
    findings = analyse(simulate(NAMES, 5, 1000, effects={"a": 10, "b": -10}))
    verdicts = {(gain.source, gain.verdict) for gain in findings.gains}
    assert verdicts == {
        *[("a", "helps"), ("b", "hurts")],
        *[("c", "no clear effect"), ("d", "no clear effect")],
    }
    text = sentences.on_target(findings, "d")
    assert 0 < text.index("from a (+") < text.index("helps") < text.index("from b (-")
    assert "No source clearly helps" in sentences.on_target(findings, "a")


def test_a_targets_mean_gain_and_its_difference_between_two_studies():
    helped = analyse(simulate(NAMES, 5, 1000, effects=dict.fromkeys(NAMES, 8)))
    equal = analyse(simulate(NAMES, 5, 1000, seed=1))
    for findings, truth in ((helped, 8), (equal, 0)):
        mean = findings.mean_gains[0]
        assert mean.gain == pytest.approx(np.mean([g.gain for g in findings.gains[:3]]))
        assert truth - 6 < mean.interval[0] < truth < mean.interval[1] < truth + 6
    row = compare(helped, equal).by_target[0]
    assert row.gain_difference == pytest.approx(np.mean(row.gain_interval))
    assert 0 < row.gain_interval[0] < 8 < row.gain_interval[1]
    fewer_seeds = compare(helped, analyse(simulate(NAMES, 2, 1000))).by_target[0]
    assert fewer_seeds.gain_interval is fewer_seeds.interval is None


def test_with_one_seed_the_interval_is_the_paired_t_interval_made_a_little_wider():
    gap = np.random.default_rng(0).choice([-1, 0, 1], (1, 2000), p=[0.1, 0.75, 0.15])
    plain = stats.ttest_1samp(100 * gap[0], 0).confidence_interval(1 - 0.05 / 6)
    low, high = paired_differences([gap])[0].interval(comparisons=6)
    assert plain.low - 0.02 < low < plain.low
    assert plain.high < high < plain.high + 0.02


def test_a_few_rows_that_agree_are_no_verdict():
    results = by_hand({("vanilla", None): [[0, 0, 0]] * 2, ("transfer", "s"): [[1, 1, 1]] * 2})
    (gain,) = transfer_gains(results)
    assert (gain.gain, gain.percent, gain.verdict) == (100, None, "no clear effect")


def test_a_gain_uses_only_the_seeds_that_both_have():
    results = by_hand({("vanilla", None): [[1, 0], [0, 0]], ("transfer", "s"): [[1, 1]]})
    (gain,) = transfer_gains(results)
    assert (gain.seeds, gain.vanilla, gain.percent) == (1, 50, 100)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_a_predictors_ties_are_broken_at_random(k):
    predicted, judged = np.array([2, 1, 1, 1, 2, 0]), np.array([3, 9, 1, 7, 4, 10])
    expected = np.zeros(6)
    for order in permutations(range(6)):
        top = sorted(order, key=lambda source: -predicted[source])[:k]
        expected[max(top, key=lambda source: judged[source])] += 1 / 720
    assert pick_chances(predicted, judged, k) == pytest.approx(expected)


def test_a_predictor_that_ties_every_source_scores_as_a_random_pick():
    results = simulate([*NAMES, "e"], seeds=2, rows=60, effects={"a": 20})
    runs = {
        place: {seed: run_of([0] * 60) for seed in cell} if place[0] == "zero_shot" else cell
        for place, cell in results.runs.items()
    }
    tasks = dict.fromkeys(results.tasks, TaskFacts(rows={"train": 10}))
    found = analyse(replace(results, runs=runs, tasks=tasks)).selectors
    assert found["zero-shot score"] == found["source size"] == found["random pick"]
    assert found["random pick"].held_out_regret_at_1.mean > 5


def test_held_out_regret_is_near_zero_between_equal_sources_and_finds_a_real_gap():
    names = [f"task{n}" for n in range(8)]
    noisy = dict.fromkeys([None, *names], 2)
    equal = analyse(simulate(names, 3, 1000, noise=noisy)).selectors["random pick"]
    assert equal.regret_at_1.mean > 1.5
    assert abs(equal.held_out_regret_at_1.mean) < 0.6
    # The last task is the largest, so "source size" picks it for the seven other targets.
    found = analyse(simulate(names, 3, 1000, {"task7": 14})).selectors
    assert found["random pick"].held_out_regret_at_1.median == pytest.approx(12, abs=2)
    assert found["source size"].held_out_regret_at_1.median == 0
    assert found["source size"].spearman.mean > 0.2
    assert len(found) == 8


@pytest.mark.parametrize(("seeds", "noise"), [(1, 0), (3, 0), (3, 2)])
def test_the_interval_of_held_out_regret_mostly_holds_zero_between_equal_sources(seeds, noise):
    def interval(n):
        results = simulate(NAMES, seeds, 200, noise=dict.fromkeys(NAMES, noise), seed=n)
        gaps = [field_of(results, target).held_out.regret(np.zeros(3), 1) for target in "ab"]
        return over_targets(gaps).interval()

    low, high = np.array([interval(n) for n in range(50)]).T
    assert np.mean((low < 0) & (high > 0)) >= 0.85
    assert np.median(high - low) < 4


def test_each_target_counts_the_same_in_a_pooled_difference():
    assert over_targets([np.ones((2, 10)), np.zeros((2, 990))]).mean == pytest.approx(50)
    assert over_targets([np.ones((2, 10)), np.zeros((3, 10))]) is None


def test_a_seeds_own_race_and_zero_shot_scores_pick_for_it():
    """Each source is the better one in one seed, so the other seed's best is the wrong pick."""
    first, second = [[1] * 10, [0] * 10], [[0] * 10, [1] * 10]
    cells = {(k, s): h for k in ("transfer", "zero_shot") for s, h in (("a", first), ("b", second))}
    races = {
        ("t", seed): [Standing(source=s, steps=1, loss=1, winner_ahead=None) for s in order]
        for seed, order in enumerate(["ab", "ba"])
    }
    results = replace(by_hand(cells), seeds=[0, 1], races=races)
    found = analyse(results)
    regrets = {name: s.held_out_regret_at_1.mean for name, s in found.selectors.items()}
    assert regrets == {"zero-shot score": -100, "racing": -100, "random pick": -50}
    assert "Racing gives up 0.00" in sentences.on_choosing(found)[-1]
    unfinished = analyse(replace(results, races={("t", 0): races["t", 0]}))
    assert unfinished.selectors["racing"].held_out_regret_at_1 is None


def test_sources_that_are_good_everywhere_by_chance_are_rarely_a_size_effect():
    def p(draw, slope):
        quality = slope * np.arange(8) + 2 * draw.normal(size=8)
        columns = [
            {f"s{s}": (s, quality[s] + draw.normal()) for s in range(8) if s != target}
            for target in range(8)
        ]
        first = columns[0].values()
        assert rank_correlation(columns[0]) == pytest.approx(stats.spearmanr([*first]).statistic)
        return agreement(columns).p

    draw = np.random.default_rng(0)
    assert np.mean([p(draw, 0) < 0.05 for _ in range(200)]) < 0.09
    assert np.mean([p(draw, 2) < 0.05 for _ in range(20)]) > 0.8


def test_a_source_of_unknown_size_is_left_out_of_that_predictor_and_of_its_random_pick():
    results = simulate(NAMES)
    found = analyse(replace(results, tasks={n: results.tasks[n] for n in "abc"})).selectors
    assert found["source size"].without == found["random pick without d"].without == ("d",)
    assert found["random pick"].without == found["zero-shot score"].without == ()


def test_a_seed_that_only_some_cells_have_finished_is_held_back():
    whole = simulate(NAMES)
    two = {place: {0: cell[0], 1: cell[1]} for place, cell in whole.runs.items()}
    ahead = {p: c for p, c in whole.runs.items() if p[0] == "vanilla" or p[1] == "a"}
    even, uneven = (analyse(replace(whole, runs=runs)) for runs in (two, two | ahead))
    assert (uneven.entries, uneven.best_vs_worst) == (even.entries, even.best_vs_worst)


def test_a_gain_over_a_collapsed_vanilla_run_is_called_that():
    cells = {("vanilla", None): [[1] * 380 + [0] * 620], ("transfer", "s"): [[0] * 370 + [1] * 630]}
    findings = analyse(by_hand(cells, t=TaskFacts(trivial={"em": ("always True", 62.0)})))
    assert findings.gains[0].verdict == "helps"
    assert "In 1 of those that help" in sentences.overview(findings)[1]
    assert "vanilla run is a weak reference" in sentences.on_target(findings, "t")


def test_eq_2_by_hand():
    before, after = np.array([[1, 1, 1, 1, 0, 0]]), np.array([[1, 1, 1, 0, 1, 1]])
    found = change(before, after)
    assert (found.rate, found.correct_before, found.lost, found.gained) == (0.25, 4, 1, 2)
    assert found.interval == pytest.approx(stats.binomtest(1, 4).proportion_ci(method="wilson"))
    assert change(0 * before, after).rate is None
    assert change(np.array([[0.5, 1]]), np.array([[1, 0.25]])).rate == 0.5
    assert share_interval(0, 10)[0] == pytest.approx(0)


def test_forgetting_stands_beside_the_vanilla_prompt_and_is_grouped_by_evidence():
    results = by_hand(
        {
            ("vanilla", None): [[0, 0, 1, 1]],
            **{("zero_shot", s): [[1, 1, 1, 1]] for s in ("blind", "full")},
            ("transfer", "blind"): [[0, 1, 1, 1]],
            ("transfer", "full"): [[0, 0, 0, 1]],
        },
        t=TaskFacts(evidence="partial"),
        blind=TaskFacts(evidence="none"),
        full=TaskFacts(evidence="single"),
    )
    groups = analyse(results).forgetting.by_evidence
    assert {r: (m.rate, m.vanilla_rate) for r, m in groups.items()} == {
        "more": (0.25, 0.5),
        "less": (0.75, 0.5),
    }


def test_marks_follow_the_metric():
    trivial = {"em": ("always True", 50.0), "f1": ("always True", 60.0)}
    cells = {("vanilla", None): [[1, 0]], ("transfer", "s"): [[1, 0]]}
    results = by_hand(cells, t=TaskFacts(trivial=trivial))
    findings = analyse(results)
    assert "'always True' (50.00)" in findings.entries["vanilla", None, "t"].marks[0]
    assert "No trained prompt beats" in sentences.on_target(findings, "t")
    by_f1 = analyse(replace(results, metric="f1")).entries["vanilla", None, "t"]
    assert (by_f1.score, by_f1.marks) == (62.5, ())


def test_eq_3_is_undefined_at_zero_range():
    cells = {("vanilla", None): [[0, 0]], ("transfer", "a"): [[1, 0]], ("transfer", "b"): [[0, 1]]}
    sizes = {
        name: TaskFacts(rows={"train": n})
        for name, n in zip("tab", (10_000, 9_999, 50_000), strict=True)
    }
    assert analyse(by_hand(cells, **sizes)).size_effect.points == []
    effect = analyse(by_hand(cells | {("transfer", "b"): [[1, 1]]}, **sizes)).size_effect
    assert effect.medians == {"smaller": 1, "larger": 2}
    assert effect.centred_medians == {"smaller": -0.5, "larger": 0.5}


def test_a_comparison_gives_the_forgetting_of_the_sources_that_both_have():
    def study(**transfers):
        cells = {("transfer", source): [hits] for source, hits in transfers.items()}
        return analyse(by_hand(cells | {("zero_shot", source): [[1] * 4] for source in transfers}))

    (row,) = compare(study(a=[0, 0, 0, 1], b=[0] * 4), study(a=[0, 1, 1, 1])).by_target
    assert row.forgetting == (0.75, 0.25)


def test_a_comparison_never_mixes_modes_or_test_rows():
    first, second = simulate(NAMES), simulate(NAMES, seed=1)
    changed = {"a": replace(second.tasks["a"], mode="rank")}
    changed["b"] = replace(second.tasks["b"], test_digest="other")
    a, b, c, _ = compare(
        analyse(first), analyse(replace(second, tasks=second.tasks | changed))
    ).by_target
    assert (a.vanilla_difference, a.not_comparable) == (
        None,
        "answer modes differ: generate and rank",
    )
    assert (b.vanilla_difference, b.interval, b.not_comparable) == (None, None, "test rows differ")
    assert c.vanilla_difference == first.score("vanilla", None, "c") - second.score(
        "vanilla", None, "c"
    )
    assert c.interval[0] < c.vanilla_difference < c.interval[1]
    with pytest.raises(InputError, match="share no target"):
        compare(analyse(first), analyse(simulate(["x", "y"])))
