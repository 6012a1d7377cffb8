"""The advice that a report opens with, against made-up studies with a known truth."""

from dataclasses import replace

import numpy as np
import pytest
from simulated import at_sizes, run_of

from promptgraft.analysis.advice import advise
from promptgraft.analysis.findings import analyse
from promptgraft.analysis.gains import transfer_gains
from promptgraft.reporting.advice import advice_notes, advice_records
from promptgraft.reporting.sentences import overview
from promptgraft.studies.table import Results, TaskFacts

_KINDS = ("vanilla", "no_prompt", "in_context", "lora")


def study(seeds=3, hits=None, **shares):
    """Each keyword is a kind or a source, with the share of the rows that it gets right."""
    hits = hits or (lambda share: np.arange(1000) < 1000 * share)
    runs = {
        (name, None, "t") if name in _KINDS else ("transfer", name, "t"): {
            seed: run_of(hits(share)) for seed in range(seeds)
        }
        for name, share in shares.items()
    }
    sources = [name for name in shares if name not in _KINDS]
    return Results("x", sources, ["t"], {}, runs, [*range(seeds)], has_rows=True)


def told(results):
    (record,) = advice_records(analyse(results))
    return record["action"], " ".join([*record["reasons"], *record["cautions"]])


@pytest.mark.parametrize(
    ("shares", "action", "reason"),
    [
        ({"a": 0.6, "b": 0.7}, "Start from b.", "from b is +20.0, interval +"),
        ({"a": 0.6, "b": 0.7}, "Start from b.", "picked from 2, whose mean gain is +15.0"),
        ({"a": 0.503, "b": 0.3}, "Start fresh.", "No source clearly helps. The gain from a"),
        ({}, "Start fresh.", "No source has been scored"),
        ({"no_prompt": 0.498}, "Start fresh.", "The bare model may be as good"),
        ({"no_prompt": 0.5}, "Use the bare model.", "a fresh start scores no higher (+0.0"),
        ({"a": 0.6, "no_prompt": 0.7}, "Use the bare model.", "the transfer scores no higher (-10"),
        ({"a": 0.7, "no_prompt": 0.6}, "Start from a.", "may say more about a failed run"),
        ({"a": 0.6, "lora": 0.7}, "Start from a, but LoRA does better.", "clearly better (+10.0"),
        ({"a": 0.7, "lora": 0.6}, "Start from a.", "LoRA does clearly worse (-10.0"),
        ({"no_prompt": 0.6, "in_context": 0.602}, "Use the bare model.", "different (+0.2"),
    ],
)
def test_each_kind_of_answer(shares, action, reason):
    said, reasons = told(study(vanilla=0.5, **shares))
    assert said == action
    assert reason in reasons


def test_a_written_start_is_not_taken_for_a_transfer():
    results = replace(study(vanilla=0.5, a=0.48, shown=0.6), written_only=frozenset(["shown"]))
    assert "The written start scores 60.0" in told(results)[1]
    assert [round(one.gain) for one in analyse(results).mean_gains] == [-2]
    assert "(1 from written text alone)" in overview(analyse(results))[0]


def test_a_rival_counts_as_scored_without_a_vanilla_run():
    assert not any("No rival" in note for note in advice_notes(analyse(study(lora=0.5))))


def test_the_intervals_allow_for_picking_the_luckiest_of_equal_sources():
    draw, names = np.random.default_rng(0), ["vanilla", "no_prompt", "lora", *"abcdefghijkl"]
    plain, misses = [], []
    for _ in range(150):
        shares = dict.fromkeys(names, 0.5)
        results = study(1, lambda share: draw.random(200) < share, **shares)
        (advice,) = advise(results)
        leads = (advice.gain, advice.over_bare_model, advice.rivals["lora"])
        misses.append([lead.standing != "unclear" for lead in leads])
        plain.append(max(transfer_gains(results), key=lambda gain: gain.gain).interval[0] > 0)
    assert np.mean(misses, 0).max() <= 0.05
    assert np.mean(plain) > 0.1


def test_more_sources_to_pick_from_widen_every_interval():
    def widths(**others):
        (advice,) = advise(study(vanilla=0.5, no_prompt=0.2, lora=0.6, a=0.7, **others))
        leads = (advice.gain, advice.over_bare_model, advice.rivals["lora"])
        return np.array([np.ptp(lead.interval) for lead in leads])

    assert (widths(b=0.5, c=0.5, d=0.5) > 1.05 * widths()).all()


def test_scores_alone_prove_nothing():
    results = replace(study(vanilla=0.5, a=0.9, lora=0.95), has_rows=False)
    action, reasons = told(results)
    assert action == "Try a against a fresh start."
    assert ("clearly" in reasons, "LoRA scores higher (+5.0)" in reasons) == (False, True)
    assert "none of this is proven" in advice_notes(analyse(results))[0]
    assert told(replace(study(vanilla=0.5, a=0.4), has_rows=False))[0] == "Start fresh."


def test_what_weakens_the_advice_is_said():
    assert told(study(a=0.5))[0] == "No advice."
    facts = {"t": TaskFacts(trivial={"em": ("always True", 62.0)})}
    results = replace(study(1, vanilla=0.4, a=0.6), tasks=facts, missing=2)
    assert "The transfer does not beat the rule 'always True' (62.0)" in told(results)[1]
    notes = " ".join(advice_notes(analyse(results)))
    assert all(words in notes for words in ("picked", "one seed", "unfinished", "No rival"))
    assert len(advice_notes(analyse(study(vanilla=0.4, a=0.6, lora=0.5)))) == 1


def test_each_size_has_its_own_advice_whichever_is_analysed():
    results = at_sizes(["a", "b", "c"])
    records = advice_records(analyse(results))
    assert [(r["train_rows"], r["action"]) for r in records if r["target"] == "c"] == [
        (32, "Start from a."),
        (1024, "Start fresh, but LoRA does better."),
    ]
    assert advice_records(analyse(results.at_size(1024))) == records
