"""What to do on each target, in the same words for the page, `summary.json` and the terminal."""

from dataclasses import asdict
from typing import Any

from promptgraft.analysis.advice import LEAST_GAIN, Advice, Lead
from promptgraft.analysis.findings import Findings
from promptgraft.evaluation.metrics import ROUNDING
from promptgraft.reporting.tables import (
    ReportTable,
    TableCell,
    Value,
    from_records,
    task,
)
from promptgraft.reporting.wording import (
    join,
    method_name,
    method_opening,
    opening,
    signed,
    with_interval,
)

_RIVAL_IS = {
    "ahead": "does clearly better",
    "behind": "does clearly worse",
    "unclear": "is not clearly different",
}


def advice_records(findings: Findings) -> list[dict[str, Any]]:
    metric = findings.results.metric.upper()
    return [
        {**asdict(advice), "action": _action(advice), "reasons": _reasons(advice, metric)}
        for advice in findings.advice
    ]


def advice_notes(findings: Findings) -> list[str]:
    """How far all of the advice can be trusted."""
    results, advice = findings.results, findings.advice
    notes = []
    if not results.has_rows:
        notes.append(
            "Scores alone give no intervals, so none of this is proven, and the highest of several "
            "scores is partly luck. A report of the study's folder can say more."
        )
    elif any(one.sources for one in advice):
        notes.append(
            "Each start was picked on the test rows, so its figures are likely to be a little too "
            "high. The intervals are 95% or wider, and allow for that picking."
        )
    if results.has_rows and any(one.seeds == 1 for one in advice):
        notes.append("With one seed, another run could reverse the advice. Use three or more.")
    if results.missing:
        notes.append("The study is unfinished, so the advice may change.")
    if not results.rivals:
        notes.append(
            "No rival has been scored. To compare with in-context learning and LoRA, put "
            'baselines = ["in_context", "lora"] in the study file.'
        )
    return notes


def advice_table(findings: Findings) -> ReportTable | None:
    def columns(name: str, lead: Lead | None) -> dict[str, Value]:
        return {
            name: TableCell(lead.points if lead else None, "+.2f"),
            f"{name}, interval": TableCell(lead.interval if lead else None, "+.1f"),
        }

    records: list[dict[str, Value]] = []
    for advice in findings.advice:
        record: dict[str, Value] = {
            "Target": task(advice.target),
            "Rows": advice.train_rows,
            "Use": TableCell(advice.use, strong=True),
            findings.results.metric.upper(): advice.score,
            "Source": task(advice.source),
            "Tied with": ", ".join(advice.tied) or None,
            **columns("Gain", advice.gain),
            **columns("Over the bare model", advice.over_bare_model),
        }
        for rival in findings.results.rivals:
            record |= columns(f"Lead of {method_name(rival)}", advice.rivals.get(rival))
        records.append(record)
    caption = (
        "Where no source is advised, the one named is the top transfer source, and the gain is "
        "its own. A rival's lead is over what to use. The intervals allow for the picking."
    )
    names = 2 if findings.results.train_rows else 1
    return from_records("advice", "The advice as a table", caption, records, names=names)


def _action(advice: Advice) -> str:
    if advice.score is None:
        return "No advice."
    source = advice.source
    if advice.tied and advice.use == "undecided":
        source = f"any of {len(advice.tied) + 1} tied sources, such as {source},"
    action = {
        "source": f"Start from {source}",
        "fresh": "Start fresh",
        "bare model": "Use the bare model",
        "undecided": f"Try {source} against a fresh start",
    }[advice.use]
    if ahead := [method_name(r) for r, lead in advice.rivals.items() if lead.standing == "ahead"]:
        return f"{action}, but {join(ahead)} {'does' if len(ahead) == 1 else 'do'} better."
    return f"{action}."


def _reasons(advice: Advice, metric: str) -> list[str]:
    if advice.score is None:
        return ["It needs a vanilla score, which this target lacks."]
    reasons = [_on_sources(advice), _on_score(advice, f"{advice.score:.1f} {metric}")]
    for rival, lead in advice.rivals.items():
        order = "higher" if lead.points > ROUNDING else "no higher"
        verb = _RIVAL_IS[lead.standing] if lead.standing else f"scores {order}"
        reasons.append(f"{method_opening(rival)} {verb} ({_size(lead)}).")
    return reasons


def _on_sources(advice: Advice) -> str:
    if not (gain := advice.gain):
        return "No source has been scored on it."
    sentence = f"The gain from {advice.source} is {_size(gain)}."
    if advice.tied:
        sentence += f" It ties with {join(advice.tied)}."
    if advice.sources > 1:
        mean = signed(advice.mean_gain or 0, "+.1f")
        sentence += f" That source was picked from {advice.sources}, whose mean gain is {mean}."
    if gain.standing in ("unclear", "behind"):
        return f"No source clearly helps. {sentence}"
    return sentence


def _on_score(advice: Advice, score: str) -> str:
    gain, lead = advice.gain, advice.over_bare_model
    is_source = gain and (
        gain.standing == "ahead" or (not gain.standing and gain.points >= LEAST_GAIN)
    )
    trained = "the written start" if advice.written else "the transfer"
    start = trained if is_source else "a fresh start"
    if not lead:
        return f"{opening(start)} scores {score}."
    if advice.use == "bare model":
        return f"The bare model scores {score}, and {start} scores no higher ({_size(lead)})."
    versus = "not clearly above" if lead.standing == "unclear" else "above"
    doubt = " The bare model may be as good." * (lead.standing == "unclear")
    return f"{opening(start)} scores {score}, {versus} the bare model ({_size(lead)}).{doubt}"


def _size(lead: Lead) -> str:
    return with_interval(lead.points, lead.interval)
