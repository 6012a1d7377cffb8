"""What a cell means for each role: a list, an object, a chat or a text that spells several answers.

Any other shape is refused.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from promptgraft.data.fields.gold import (
    ANSWER_KEYS,
    NO_RESPONSE,
    as_items,
    best_of,
    grades_of,
    standing,
)
from promptgraft.data.paths import column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import (
    MAX_CHOICES,
    MAX_FIELD_CHARACTERS,
    MAX_NESTING,
    ColumnError,
    Unreadable,
    as_text,
    is_blank,
    plain,
)
from promptgraft.errors import InputError

_TEXT_KEYS = {
    "question": ("stem", "text", "question", "content"),
    "context": ("text", "content", "page_content", "paragraph_text", "sentences", "contexts"),
    "answer": ANSWER_KEYS,
}
_OFFSET_KEYS = (("start", "end"), ("start_offset", "end_offset"))

_VERDICT = re.compile(r"(?i)(?:\A|[,;|\n])[ \t]*(right|correct|wrong|incorrect):")
_CHECK = re.compile(r"([a-z][a-z\d-]*)(?:\([\d.]+\))?:(?!//)\s*(.*)", re.S)
_MATCHING = re.compile("i?(equals|contains)(-any)?")

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def cell_text(value: Any, where: str, role: str, depth: int = 0) -> str:
    """One text. Only a context is made of several, which are joined."""
    if type(value) is str:
        return as_text(value, where, role)
    value = _within_depth(value, where, role, depth)
    if role == "context" and (parts := _passages(value)) is not None:
        texts = ([cell_text(part, where, role, depth + 1) for part in pair] for pair in parts)
        return " ".join(filter(None, (": ".join(filter(None, pair)) for pair in texts)))
    if isinstance(value, list) and len(value) == 1:
        return cell_text(value[0], where, role, depth + 1)
    if isinstance(value, Mapping) and (key := _text_key(value, role)):
        return cell_text(value[key], where, role, depth + 1)
    return as_text(value, where, role)


def _passages(value: Any) -> Sequence[tuple[Any, Any]] | None:
    """Each one's title, if any, and its body."""
    if isinstance(value, list):
        titled = len(value) == 2 and isinstance(value[0], str) and isinstance(plain(value[1]), list)
        return [(value[0], value[1])] if titled else [(None, part) for part in value]
    if not isinstance(value, Mapping) or not (key := _text_key(value, "context")):
        return None
    titles, bodies = plain(value.get("title")), plain(value[key])
    if isinstance(titles, list) and isinstance(bodies, list) and len(titles) == len(bodies):
        return list(zip(titles, bodies, strict=True))  # As the hub stores a list of objects.
    return [(titles, bodies)]


def answer_texts(value: Any, where: str, passage: object, depth: int = 0) -> list[str]:
    """The accepted answers. `passage` is the context as written, for answers given by offsets."""
    if type(value) is str and not depth:
        return [as_text(value, where, "answer")]
    value = _graded_items(_within_depth(value, where, "answer", depth))
    if isinstance(value, list):
        if depth and len(value) == 3 and list(map(_is_offset, value)) == [True, True, False]:
            return [_span(value[0], value[1], passage, where)]  # Doccano: start, end and a tag.
        if value and type(value[0]) is not str and (messages := read_messages(value)):
            last = messages[-1]
            value = [last.content] if last.speaker == "assistant" and last.gold else []
        elif grades := grades_of(value := [item for item in value if _stands(item)]):
            if not grades.sure:
                raise InputError(
                    f"{where}: the answers differ in {grades.field!r}, so some may be wrong. If "
                    "its highest value marks the right ones, rename it 'correct'. If all are "
                    "right, name their text with a path, as in --column answer=answers.text."
                )
            value = grades.best(value)
        return [text for item in value for text in answer_texts(item, where, passage, depth + 1)]
    if isinstance(value, Mapping):
        if (value := standing(value)) is None:
            return []
        if key := _text_key(value, "answer"):  # TriviaQA's aliases follow its canonical answer.
            parts = [value[key], value["aliases"]] if "aliases" in value else value[key]
            return answer_texts(parts, where, passage, depth + 1)
        if value.keys() == {"choices"}:  # Label Studio
            return answer_texts(value["choices"], where, passage, depth + 1)
        for start, end in _OFFSET_KEYS:  # A span that comes without its text.
            if _is_offset(value.get(start)) and _is_offset(value.get(end)):
                return [_span(value[start], value[end], passage, where)]
    return [as_text(value, where, "answer")]


def sift_answers(value: Any) -> Any:
    """Of an object or a list on a path to the answers, what may be one."""
    value = _graded_items(value)
    if isinstance(value, Mapping):
        return standing(value)
    return best_of([item for item in value if _stands(item)])


def _graded_items(value: Any) -> Any:
    return items if grades_of(items := as_items(value)) else value


def _stands(item: Any) -> bool:
    return not isinstance(item, Mapping) or standing(item) is not None


def holds_thrown_out(value: Any, depth: int = 0) -> bool:
    """Whether a response in the cell was thrown out, so that its blank says nothing."""
    value = _graded_items(parse_printed(plain(value)))
    if depth > MAX_NESTING or not isinstance(value, list | Mapping):
        return False
    if isinstance(value, Mapping):
        return standing(value) is not value or holds_thrown_out([*value.values()], depth + 1)
    if messages := read_messages(value):
        return not (messages[-1].speaker == "assistant" and messages[-1].gold)
    return best_of(value) is not value or any(holds_thrown_out(v, depth + 1) for v in value)


def _is_offset(value: object) -> bool:
    return re.fullmatch("[0-9]{1,9}", str(value)) is not None


def _span(start: Any, end: Any, passage: object, where: str) -> str:
    if not isinstance(passage, str) or not int(start) < int(end) <= len(passage):
        raise ColumnError(
            where,
            "context",
            f"the answer is the characters {start} to {end}, which the context does not have",
            "Name the column that they count in with --column context=NAME.",
        )
    return as_text(passage[int(start) : int(end)], where, "answer")


def _text_key(value: Mapping[Any, Any], role: str) -> str | None:
    return next((key for key in _TEXT_KEYS.get(role, ()) if key in value), None)


def _within_depth(value: Any, where: str, role: str, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"{where}: the {role} is nested over {MAX_NESTING} deep. Flatten it.")
    return plain(value)


def choices_in_cell(cell: Any, where: str) -> tuple[list[Any], list[Any]]:
    """The choices, and what the data itself calls each, if anything."""
    values, keys = _choices_and_keys(
        _graded_items(tagged_options(parse_printed(plain(cell)))), where
    )
    if len(values) > MAX_CHOICES:
        raise InputError(f"{where}: it has over {MAX_CHOICES:,} choices. Give fewer.")
    return values, keys


def _choices_and_keys(cell: Any, where: str) -> tuple[list[Any], list[Any]]:
    if is_blank(cell):
        return [], []
    if isinstance(cell, Mapping):
        if isinstance(plain(cell.get("text")), list):  # ARC and its kin.
            return plain(cell["text"]), plain(cell.get("label")) or []
        return list(cell.values()), list(cell)
    if isinstance(cell, list):
        if all(isinstance(item, Mapping) and _text_key(item, "answer") for item in cell):
            keys = [item.get("label", item.get("key", item.get("id"))) for item in cell]
            return [item[_text_key(item, "answer")] for item in cell], keys
        return cell, []
    if isinstance(cell, str) and "|" in cell:
        return cell.split("|"), []
    raise InputError(
        f"{where}: cannot tell the choices apart in {str(cell)[:60]!r}. "
        'Write them as a | b | c or ["a", "b", "c"], or give each its own column.'
    )


def tagged_options(cell: Any) -> Any:
    """`Right:a,Wrong:b` as a list of objects with a flag. Any other cell is unchanged."""
    if not _is_short_text(cell) or not _VERDICT.match(cell):
        return cell
    _, *parts = _VERDICT.split(cell)
    options = [
        {"text": re.sub(r'(?s)\A"(.*)"\Z', r"\1", text.strip()), "correct": verdict}
        for verdict, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    return options if len(options) > 1 else cell


def spelled_answers(cells: list[Any], column: str) -> list[Any]:
    """A column's cells, with what each spells in its place."""
    if column_key(column).startswith("expected"):  # Elsewhere, "contains: nuts" is an answer.
        checks = [
            _CHECK.fullmatch(cell.strip()) if _is_short_text(cell) else None for cell in cells
        ]
        if any(check and _MATCHING.fullmatch(check[1]) for check in checks):
            cells = [_checked(c) if c else cell for c, cell in zip(checks, cells, strict=True)]
    return [
        cell.split("<OR>") if _is_short_text(cell) and "<OR>" in cell else tagged_options(cell)
        for cell in cells
    ]


def _checked(check: re.Match[str]) -> Any:
    """A check such as `not-contains: x` or `regex: x` names no answer."""
    if not (kind := _MATCHING.fullmatch(check[1])):
        return NO_RESPONSE
    return check[2].split(",") if kind[2] else check[2]


def _is_short_text(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= MAX_FIELD_CHARACTERS


class Message(NamedTuple):
    speaker: str  # user, assistant, system, or the data's own word, such as tool.
    content: Any
    gold: bool  # False for a reply that is not to be learnt.


def read_messages(cell: Any) -> list[Message] | None:
    """A chat as OpenAI, ShareGPT, Gemini and the trainers that copy them write it, or None."""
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
