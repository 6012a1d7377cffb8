"""The words that the report's sentences, tables and figures share."""

from collections.abc import Iterable, Sequence

from promptgraft.analysis.matrices import RANDOM_PROMPT
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.intervals import Interval

_METHOD_NAMES = {
    "no_prompt": NO_PROMPT,
    "random": RANDOM_PROMPT,
    "in_context": "in-context learning",
    "lora": "LoRA",
}
MARK_MEANING = "does not beat the baselines, or gives nearly one constant answer"

# Two sources can each be called the best, so the report never says "best source" alone.
_TERMS = {
    "EM": "exact match, the share of answers that are right, from 0 to 100",
    "F1": "a score from 0 to 100 that also gives credit for some right words",
    "Source, target": "the prompt that a training starts from, and the task that it trains on",
    "Vanilla": "a prompt trained on the target from a fresh start",
    "Transfer": "a prompt trained on the target, starting from a source's prompt",
    "Zero-shot": "a source's prompt on the target, with no training there",
    "Gain": "the transfer score minus the vanilla score",
    "Top transfer source": "the source with the highest transfer score",
    "Best zero-shot source": "the source with the highest zero-shot score",
    "No prompt": "the bare model",
    "Best trivial": "the best rule that needs no model, such as giving the commonest answer",
    "Rivals": "LoRA, and in-context learning, which writes training rows before each question",
    "Evidence": "how much of the answer a task's contexts hold. It is single if one passage holds "
    "it all, partial if the passage gives only clues, and none if there is no context",
    "-noctx": "a task whose contexts are left out, so that the model sees only the question",
    "The paper": 'Jung, Park, Sul and Choi, "Is Prompt Transfer Always Effective? An Empirical '
    'Study of Prompt Transfer for Question Answering" (NAACL 2024). Figures, tables and equations '
    "have its numbers",
}


def terms(tasks: Iterable[str]) -> dict[str, str]:
    has_twins = any(name.endswith("-noctx") for name in tasks)
    return {term: text for term, text in _TERMS.items() if has_twins or term != "-noctx"}


def method_name(kind: str) -> str:
    return _METHOD_NAMES.get(kind, kind)


def method_opening(kind: str) -> str:
    """For the start of a sentence. A name of the caller's stays as it was written."""
    return opening(_METHOD_NAMES[kind]) if kind in _METHOD_NAMES else kind


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def join(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def opening(text: str) -> str:
    """Unlike `capitalize`, this leaves "LoRA" as it is."""
    return text[:1].upper() + text[1:]


def signed(number: float, form: str) -> str:
    """Never "-0.00"."""
    return format(number, form.replace(".", "z."))


def span(interval: Interval | None, form: str = "+.1f") -> str:
    return " to ".join(signed(end, form) for end in interval or ())


def with_interval(points: float, interval: Interval | None, mark: str = "") -> str:
    bounds = f", interval {span(interval)}" if interval else ""
    return f"{signed(points, '+.1f')}{mark}{bounds}"
