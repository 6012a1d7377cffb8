"""OpenAI's format for chat completions."""

import json
import time
import uuid
from collections.abc import Iterable
from typing import Any

from starlette.responses import Response

from promptgraft.server.errors import RefusalError, json_response
from promptgraft.server.parameters import Rule, anything, checked, only
from promptgraft.service.service import Reply

_LIMITS = ("max_tokens", "max_completion_tokens")
_OURS = ("context", "choices", "candidate")
_RULES: dict[str, Rule] = {
    # The likeliest answer is given, and no seed or share of the likeliest tokens changes that.
    **dict.fromkeys(("model", "messages", "seed", "top_p", "user", "metadata", *_OURS), anything),
    **dict.fromkeys(("temperature", "frequency_penalty", "presence_penalty"), only(0)),
    **dict.fromkeys(("logprobs", "store"), only(False)),
    **dict.fromkeys(("stop", "tools"), only([])),
    **dict.fromkeys(_LIMITS, lambda value: type(value) is int and value > 0),
    "n": only(1),
    "logit_bias": only({}),
    "tool_choice": only("none"),
    "response_format": only({"type": "text"}),
    "stream": only(True, False),
    "stream_options": lambda value: isinstance(value, dict),
}


def request_in(body: Any) -> dict[str, Any]:
    return checked(body, "The body", _RULES)


def question_in(request: dict[str, Any]) -> dict[str, Any]:
    messages = request.get("messages")
    listed = messages if isinstance(messages, list) else []
    from_user = [one for one in listed if isinstance(one, dict) and one.get("role") == "user"]
    if not from_user:
        raise RefusalError(400, "messages needs a message with the role user.", "messages")
    text = from_user[-1].get("content")
    if isinstance(text, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in text]
        text = "\n".join(map(str, parts)) if all(isinstance(one, str) for one in parts) else None
    if not isinstance(text, str):
        raise RefusalError(400, "The last user message must hold text alone.", "messages")
    ours = {name: request[name] for name in _OURS if name in request}
    return {"prompt": request.get("model"), "question": text, **ours}


def completion_of(reply: Reply, request: dict[str, Any]) -> Response:
    """An answer is short, so a stream has all of it in one chunk."""
    served, (answer, confidence, span, _) = reply.asked.served, reply.prediction
    text, ending = answer or "", "stop"
    ends = [end for _, end in served.model.tokenizer.tokenize([text])[0].spans]
    written = min(len(ends), *(request.get(name, len(ends)) for name in _LIMITS))
    if written < len(ends):
        text, ending, span = text[: ends[written - 1]], "length", None
    read = sum(len(tokens) for one in reply.asked.passes for tokens in one.read.inputs)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "finish_reason": ending, "confidence": confidence, "span": span}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
    head["model"] = served.prompt.name
    if not request.get("stream"):
        choices = [choice | {"message": message}]
        return json_response(
            head | {"object": "chat.completion", "choices": choices, "usage": usage}
        )
    chunks: list[dict[str, Any]] = [{"choices": [choice | {"delta": message}]}]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps(head | {"object": "chat.completion.chunk"} | one) for one in chunks]
    content = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Response(content, media_type="text/event-stream")


def model_list(names: Iterable[str]) -> dict[str, Any]:
    models = [{"id": n, "object": "model", "created": 0, "owned_by": "promptgraft"} for n in names]
    return {"object": "list", "data": models}
