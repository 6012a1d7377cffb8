"""A chat's messages, as OpenAI, ShareGPT, Gemini and the trainers that copy them write them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from promptgraft.data.fields.gold import standing
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import Unreadable, is_blank, plain

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


class Message(NamedTuple):
    speaker: str  # user, assistant, system, or the data's own word, such as tool.
    content: Any
    gold: bool  # False for a reply that is not to be learnt.


def read_messages(cell: Any) -> list[Message] | None:
    """None for a cell that is no chat."""
    items = parse_printed(plain(cell))
    if isinstance(items, Mapping):
        items = plain(items.get("messages"))
    if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
        return None
    speakers = [str(item.get("role") or item.get("from")).lower() for item in items]
    if _SPEAKERS.keys().isdisjoint(speakers):
        return None
    return [
        Message(_SPEAKERS.get(speaker, speaker), _content(item), _is_gold(item))
        for speaker, item in zip(speakers, items, strict=True)
    ]


def _is_gold(item: Mapping[str, Any]) -> bool:
    unweighted = str(item.get("weight")) in ("0", "0.0")
    return not unweighted and is_blank(item.get("tool_calls")) and standing(item) is not None


def _content(item: Mapping[str, Any]) -> Any:
    cells = (plain(item.get(key)) for key in ("content", "value", "text", "parts"))
    content = next((cell for cell in cells if cell is not None), None)
    if not isinstance(content, list):
        return content
    parts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
    if not all(isinstance(part, str) for part in parts):
        return Unreadable("a message has a part that is not text, such as an image. Delete the row")
    return " ".join(map(str, parts))
