"""What can be scored with no model, and the signs that a prompt does no more than that."""

from collections import Counter
from collections.abc import Sequence

from promptgraft.data.audit import commonest_position
from promptgraft.data.example import Example, Task
from promptgraft.data.groups import group_rows
from promptgraft.data.words import plain_form
from promptgraft.evaluation.metrics import ROUNDING, summarize
from promptgraft.evaluation.scoring import Scorer
from promptgraft.prompts.provenance import Score

NO_PROMPT = "no prompt"
IN_CONTEXT = "in_context"

_MAX_LISTED_LABELS = 5
_NEARLY_ALWAYS = 0.9
_MIN_ROWS_TO_JUDGE = 8


def trivial_baselines(task: Task, examples: Sequence[Example], scorer: Scorer) -> dict[str, Score]:
    """Score `examples` by rules that never read the question."""

    def score(guesses: Sequence[Sequence[str]]) -> Score:
        """When one of each example's guesses is taken at random."""
        pairs = [(g, e.answers) for some, e in zip(guesses, examples, strict=True) for g in some]
        ems, f1s = zip(*(scorer(*pair) for pair in pairs), strict=True)
        if len(pairs) == len(examples):
            return summarize(ems, f1s, groups)
        # A guess is drawn afresh for each row, whatever its group.
        return summarize(ems, f1s, None, [1 / len(some) for some in guesses for _ in some])

    baselines, groups = {}, group_rows(examples)
    known = task.splits.get("train") or examples
    for majority, _ in Counter(e.answers[0] for e in known if e.answers).most_common(1):
        baselines["majority answer"] = score([[majority]] * len(examples))
    if task.abstain:
        right = [float(not example.answers) for example in examples]
        baselines["never answer"] = summarize(right, right, groups)
    if len(task.labels) <= _MAX_LISTED_LABELS:
        for label in task.labels:
            baselines[f"always {label}"] = score([[label]] * len(examples))
    sizes = {len(example.choices) for example in examples}
    for index in range(max(sizes)):
        # A row with fewer choices gives its last.
        picks = [example.choices[: index + 1][-1:] for example in examples]
        baselines[f"always option {index + 1}"] = score(picks)
    if task.closed:
        baselines["chance"] = score([task.options(example) for example in examples])
    return baselines


def constant_answer_warnings(examples: Sequence[Example], given: Sequence[str | None]) -> list[str]:
    if len(examples) < _MIN_ROWS_TO_JUDGE:
        return []
    if (share := given.count(None) / len(given)) >= _NEARLY_ALWAYS:
        return [f"Nearly always says that there is no answer ({share:.0%} of the time)."]
    examples = [e for e, one in zip(examples, given, strict=True) if one is not None]
    if len(predictions := [one for one in given if one is not None]) < _MIN_ROWS_TO_JUDGE:
        return []
    commonest, count = Counter(map(plain_form, predictions)).most_common(1)[0]
    if count >= _NEARLY_ALWAYS * len(predictions):
        text = next(p for p in predictions if plain_form(p) == commonest)
        return [
            f"Gives nearly one constant answer: {text[:60]!r}, "
            f"{count / len(predictions):.0%} of the time."
        ]
    if examples[0].choices:
        picks = [_picked(example, p) for example, p in zip(examples, predictions, strict=True)]
        position, share = commonest_position(examples, picks)
        if share >= _NEARLY_ALWAYS:
            return [f"Nearly always picks {position} ({share:.0%} of the time), whatever is asked."]
    return []


def _picked(example: Example, prediction: str) -> int | None:
    """A generated option can be cut short or misspelt, so take the closest one."""
    if prediction in example.choices:
        return example.choices.index(prediction)
    overlaps = [Scorer()(prediction, [choice])[1] for choice in example.choices]
    return overlaps.index(max(overlaps)) if max(overlaps) >= 0.5 else None


def baseline_warnings(score: Score, baselines: dict[str, Score]) -> list[str]:
    name = max(baselines, key=lambda name: baselines[name].em)
    if score.em > baselines[name].em + ROUNDING:
        return []
    return [
        f"Does not beat the baseline '{name}' (EM {score.em:.1f} against {baselines[name].em:.1f})."
    ]
