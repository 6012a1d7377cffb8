"""Hugging Face's format for question answering."""

from typing import Any

from promptgraft.server.errors import RefusalError
from promptgraft.server.parameters import anything, checked, only
from promptgraft.service.loaded import Served
from promptgraft.service.service import Reply


def question_in(body: Any, served: Served) -> dict[str, Any]:
    body = checked(body, "The body", dict.fromkeys(("inputs", "parameters", "options"), anything))
    record = served.prompt.provenance
    abstains = bool(record and record.abstain_below is not None)
    rules = {"top_k": only(1), "handle_impossible_answer": only(abstains)}
    checked(body.get("parameters", {}), "parameters", rules)
    if "inputs" not in body:
        raise RefusalError(400, "Give inputs, with a question and a context.")
    inputs = checked(body["inputs"], "inputs", {"question": anything, "context": anything})
    if (own := record and record.task.question) and inputs.get("question", "") not in ("", own):
        raise RefusalError(400, f"This prompt has its own question, {own!r}. Give that, or none.")
    return inputs | {"prompt": served.prompt.name}


def answer_of(reply: Reply) -> dict[str, Any]:
    """The format has no nulls. As there, no answer is an empty text from 0 to 0."""
    answer, confidence, span, _ = reply.prediction
    start, end = span or (0, 0)
    return {"answer": answer or "", "score": confidence, "start": start, "end": end}
