"""The words that the report's sentences, tables and figures share."""

from collections.abc import Sequence

from promptgraft.analysis.matrices import RANDOM_PROMPT
from promptgraft.evaluation.baselines import NO_PROMPT
from promptgraft.evaluation.intervals import Interval
from promptgraft.studies.manifest import RIVALS, Kind

METHOD_NAMES: dict[Kind, str] = {
    "no_prompt": NO_PROMPT,
    "random": RANDOM_PROMPT,
    "vanilla": "vanilla",
    "transfer": "transfer",
    "in_context": "in-context learning",
    "lora": "LoRA",
}
RIVAL_NAMES = {rival: METHOD_NAMES[rival] for rival in RIVALS}
MARK_MEANING = "does not beat the baselines, or gives nearly one constant answer"

# Two sources can each be called the best, so the report never says "best source" alone.
TERMS = {
    "Vanilla": "a prompt trained on the target from a fresh start",
    "Transfer": "a prompt trained on the target, starting from a source's prompt",
    "Zero-shot": "a source's prompt on the target, with no training there",
    "Gain": "the transfer score minus the vanilla score",
    "Top transfer source": "the source with the highest transfer score",
    "Best zero-shot source": "the source with the highest zero-shot score",
    "No prompt": "the bare model",
    "Rivals": "LoRA, and in-context learning, which writes training rows before each question",
}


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
