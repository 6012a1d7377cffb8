"""The words that the report's sentences share."""

from collections.abc import Sequence

from promptgraft.evaluation.intervals import Interval
from promptgraft.reporting.tables.table import TableCell, signed
from promptgraft.studies.manifest import Rival

RIVAL_NAMES: dict[Rival, str] = {"in_context": "in-context learning", "lora": "LoRA"}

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


def with_interval(points: float, interval: Interval | None, mark: str = "") -> str:
    bounds = f", interval {TableCell(interval, '+.1f').text}" if interval else ""
    return f"{signed(points, '+.1f')}{mark}{bounds}"
