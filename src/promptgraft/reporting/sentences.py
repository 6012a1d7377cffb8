"""The findings in plain sentences. Each says no more than its figures support."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean

from promptgraft.analysis.comparison import Comparison
from promptgraft.analysis.findings import Findings
from promptgraft.analysis.gains import Gain
from promptgraft.analysis.matrices import best_baseline, shortcut
from promptgraft.analysis.methods import SizeGain
from promptgraft.analysis.selectors import RACING, RANDOM_PICK, ZERO_SHOT
from promptgraft.evaluation.metrics import ROUNDING
from promptgraft.reporting.wording import (
    MARK_MEANING,
    count,
    join,
    method_opening,
    signed,
    span,
    with_interval,
)


def headline(findings: Findings) -> list[str]:
    results = findings.results
    if not results.train_rows:
        return overview(findings)
    size = f"Each target learned from {results.train_rows:,} rows, except where a size is named."
    others = " For another, run report with --train-rows." * (len(results.sizes) > 1)
    return [size + others, *overview(findings)]


def across_targets(findings: Findings) -> list[list[str]]:
    """A paragraph for each analysis that has something to say."""
    analyses = (on_train_rows, on_rivals, on_choosing, on_size, on_forgetting)
    return [text for tell in analyses if (text := tell(findings))]


def overview(findings: Findings) -> list[str]:
    gains, results = findings.gains, findings.results
    if not gains:
        return ["No transfer has been scored beside its vanilla run."]
    total = count(len(gains), "transfer")
    if written := sum(gain.source in results.written_only for gain in gains):
        total += f" ({written} from written text alone)"
    if not results.has_rows:
        return [
            f"{sum(g.gain > ROUNDING for g in gains)} of {total} score above vanilla training and "
            f"{sum(g.gain < -ROUNDING for g in gains)} below. Scores alone cannot say which of "
            "these differences are more than noise."
        ]
    helps, hurts = (sum(g.verdict == verdict for g in gains) for verdict in ("helps", "hurts"))
    sentences = [
        f"Of {total}, {helps} clearly {'helps' if helps == 1 else 'help'}, {hurts} clearly "
        f"{'hurts' if hurts == 1 else 'hurt'} and {len(gains) - helps - hurts} "
        f"{'has' if len(gains) - helps - hurts == 1 else 'have'} no clear effect. Their "
        f"intervals are corrected for the study's {count(len(results.pairs), 'cell')}."
    ]
    helping = [gain for gain in gains if gain.verdict == "helps"]
    if doubtful := sum(bool(findings.transfer_marks(g.source, g.target)) for g in helping):
        sentences.append(
            f"In {doubtful} of those that help, the transfer or its vanilla run {MARK_MEANING}, so "
            "the gain may say more about a failed run than about the source."
        )
    if single := [gain for gain in gains if not gain.covers_training]:
        which = (
            "With one seed"
            if single == gains
            else f"In {len(single)} of them, with one seed so far"
        )
        sentences.append(
            f"{which}, training noise is not covered: a verdict holds for these very prompts, and "
            "another seed could reverse it."
        )
    return sentences


def on_target(findings: Findings, target: str) -> str:
    gains = sorted((g for g in findings.gains if g.target == target), key=lambda g: -g.gain)
    if not gains:
        return "No transfer has been scored beside a vanilla run."
    metric = findings.results.metric.upper()

    def listed(some: Sequence[Gain]) -> str:
        return join([f"{gain.source} ({_size(findings, gain)})" for gain in some])

    helping, hurting = ([g for g in gains if g.verdict == v] for v in ("helps", "hurts"))
    if gains[0].verdict is None:
        above = sum(gain.gain > ROUNDING for gain in gains)
        parts = [
            f"{above} of {count(len(gains), 'source')} {'scores' if above == 1 else 'score'} "
            "higher."
        ]
    elif helping:
        parts = [f"Starting from {listed(helping)} helps."]
    else:
        parts = ["No source clearly helps."]
    if not helping:
        parts.append(f"The top transfer source is {listed(gains[:1])}.")
        if tied := [one.source for one in gains[1:] if gains[0].gain - one.gain <= ROUNDING]:
            parts.append(f"It ties with {join(tied)}.")
    if hurting:
        parts.append(f"Starting from {listed(hurting[::-1])} hurts.")
    vanilla = f"Vanilla scores {findings.results.score('vanilla', None, target):.1f} {metric}."
    return " ".join([vanilla, *parts, *_doubts(findings, target, gains)])


def _size(findings: Findings, gain: Gain) -> str:
    marks = findings.entries["transfer", gain.source, gain.target].marks
    return with_interval(gain.gain, gain.corrected_interval, "\N{DAGGER}" * bool(marks))


def _doubts(findings: Findings, target: str, gains: Sequence[Gain]) -> list[str]:
    results, doubts = findings.results, []
    best = best_baseline(results, target)
    if best and max(gains[0].transfer, gains[0].vanilla) <= best[1] + ROUNDING:
        doubts.append(
            f"No trained prompt beats the baseline '{best[0]}' ({best[1]:.1f}), so these "
            "differences say little."
        )
    elif marks := findings.entries["vanilla", None, target].marks:
        doubts.append(f"The vanilla run is a weak reference: {' '.join(marks)}")
    return [*doubts, *shortcut(results, target)]


def on_train_rows(findings: Findings) -> list[str]:
    if not (gains := findings.size_gains):
        return []

    def pays(gain: SizeGain) -> bool:
        return gain.interval is not None and gain.interval[0] > 0

    run, paying = [*takewhile(pays, gains)], [gain for gain in gains if pays(gain)]
    if any(gain.interval is None for gain in gains):
        verdict = "scores alone cannot say up to what size transfer pays"
    elif not paying:
        verdict = "transfer does not clearly pay at any of these sizes"
    elif run == gains:
        verdict = f"transfer pays at every size, up to the largest of {run[-1].train_rows:,} rows"
    elif run == paying:
        verdict = f"transfer pays up to {run[-1].train_rows:,} rows, and not clearly beyond"
    else:
        verdict = (
            f"transfer clearly pays only at {', '.join(f'{g.train_rows:,}' for g in paying)} rows"
        )
    listed = ", ".join(
        f"{signed(g.gain, '+.1f')} with {g.train_rows:,} rows"
        + (f" ({span(g.interval)})" if g.interval else "")
        for g in gains
    )
    metric = findings.results.metric.upper()
    return [
        f"On average over the sources and targets, {verdict}. The mean gain in {metric} is "
        f"{listed}."
    ]


def on_rivals(findings: Findings) -> list[str]:
    """These count the advice's own comparisons, so that the two cannot disagree."""
    sentences = []
    for rival in findings.results.rivals:
        leads = [advice.rivals[rival] for advice in findings.advice if rival in advice.rivals]
        if standings := [lead.standing for lead in leads if lead.standing]:
            sentences.append(
                f"{method_opening(rival)} is clearly ahead of the advised start in "
                f"{standings.count('ahead')} of {count(len(standings), 'case')}, and clearly "
                f"behind in {standings.count('behind')}."
            )
    return sentences


def _on_best_and_worst(findings: Findings) -> list[str]:
    table, wins = findings.best_vs_worst, findings.best_vs_worst.wins_by_tie_rule
    if table.mean_abs_delta is None:
        return []
    least, most = wins["least_favourable"], wins["most_favourable"]
    tally = (
        "The best zero-shot source transfers better than the worst on "
        f"{least if least == most else f'{least} to {most}'} of {count(table.targets, 'target')}"
    )
    size = (
        f"the mean absolute difference is {table.mean_abs_delta:.2f} "
        f"{findings.results.metric.upper()}."
    )
    if not table.tied_targets:
        return [f"{tally}, and {size}"]
    return [
        f"{tally}, {'however' if least == most else 'depending on how'} the zero-shot ties on "
        f"{table.tied_targets} of them are broken.",
        f"Averaging over the tied sources gives {wins['averaged']}.",
        "The paper's rule, which takes the tied source with the highest transfer score, gives "
        f"{table.wins}, and by it {size}",
    ]


def on_choosing(findings: Findings) -> list[str]:
    sentences = _on_best_and_worst(findings)
    picked, random = (findings.selectors.get(name) for name in (ZERO_SHOT, RANDOM_PICK))
    if (
        picked
        and random
        and picked.regret_at_1
        and random.regret_at_1
        and picked.targets == random.targets
    ):
        sentences.append(
            f"Picking by zero-shot score gives up {picked.regret_at_1.mean:.2f} against the top "
            f"transfer source on average (median {picked.regret_at_1.median:.2f}), and picking at "
            f"random {random.regret_at_1.mean:.2f} (median {random.regret_at_1.median:.2f})."
        )
    racing = findings.selectors.get(RACING)
    if racing and random and racing.regret_at_1 and racing.targets == random.targets:
        regret = racing.regret_at_1
        sentences.append(f"Racing gives up {regret.mean:.2f} (median {regret.median:.2f}).")
    return sentences


def on_size(findings: Findings) -> list[str]:
    effect, sentences = findings.size_effect, []
    if len(effect.medians) > 1:
        pooled, centred = (
            join([signed(median, ".2f") for median in medians.values()])
            for medians in (effect.medians, effect.centred_medians)
        )
        groups = join([name.replace("same", "same-sized") for name in effect.medians])
        sentences.append(
            f"The median normalised gain from {groups} sources is {pooled}. Centred within each "
            f"target it is {centred}."
        )
    elif effect.medians:
        sentences.append(
            "Every transfer falls in one size group, so the groups cannot be compared."
        )
    if within := effect.within_target_spearman:
        sentences.append(
            "Within a target, the rank correlation of source size with transfer score averages "
            f"{signed(within.mean, '.2f')}; shuffled sizes give as strong a one "
            f"{within.p:.1%} of the time."
        )
    return sentences


def on_forgetting(findings: Findings) -> list[str]:
    summary = findings.forgetting
    if summary.overall is None:
        return []
    sentences = [
        f"The median transfer loses {summary.overall.rate:.0%} of what its source got right "
        "zero-shot."
    ]
    if summary.overall.vanilla_rate is not None:
        sentences.append(
            "The vanilla prompt, which never saw the source, misses "
            f"{summary.overall.vanilla_rate:.0%}."
        )
    if len(summary.by_evidence) > 1:
        parts = [
            f"{medians.rate:.0%} with {relation.replace('same', 'the same')} "
            f"({count(medians.pairs, 'pair')})"
            for relation, medians in summary.by_evidence.items()
        ]
        sentences.append(
            f"By the target's evidence against the source's, the median is {join(parts)}."
        )
    return sentences


def on_comparison(comparison: Comparison) -> list[str]:
    """The second study is B. Its cautions count as much as the first's."""
    results = comparison.second.results
    setup = [*(f"{k} {v}" for k, v in results.setup.items()), count(len(results.seeds), "seed")]
    sentences = [f"B is {results.name}, with {join(setup)}."]
    if pairs := comparison.gains:
        here, in_b = (signed(fmean(pair[side].gain for pair in pairs), "+.2f") for side in (0, 1))
        sentences.append(
            f"Over the {count(len(pairs), 'transfer')} that both have, the mean gain is {here} "
            f"{results.metric.upper()} here and {in_b} in B."
        )
    return sentences


def cautions(findings: Findings) -> list[str]:
    results = findings.results
    unfinished = [f"The study is unfinished: {results.missing} scores are missing."]
    return [*results.warnings, *unfinished * bool(results.missing), *overview(findings)[1:]]
