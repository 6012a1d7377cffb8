"""When a prediction is that there is no answer."""

from promptgraft.text.layouts import UNANSWERABLE


def declines(text: str, context: str) -> bool:
    """Flan-T5 was taught this word for no answer. In a context it may be the answer itself."""
    return text.casefold().strip(" .") == UNANSWERABLE and UNANSWERABLE not in context.casefold()


def is_withheld(confidence: float, threshold: float) -> bool:
    """A model that declines has no confidence, and needs no threshold."""
    return not confidence or confidence < threshold
