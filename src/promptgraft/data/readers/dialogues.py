"""Dialogues to a row for each question. The turns before it are kept in the column `history`."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptgraft.data.fields.columns import match_columns
from promptgraft.data.fields.gold import NO_RESPONSE
from promptgraft.data.fields.messages import Message, read_messages
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import column_key
from promptgraft.data.records import is_blank, plain

Row = Mapping[str, Any]

CHAT_COLUMNS = (
    "messages",
    "conversations",
    "conversation",
    "contents",
    "input",
    "prompt",
    "chosen",
)


def chat_rows(row: Row, options: ReadOptions, named: set[str]) -> list[Row] | None:
    """None for a row that holds no chat, or has a question and an answer without it."""
    chats = ((name, read_messages(row[name])) for name in CHAT_COLUMNS if name in row)
    name, messages = next((chat for chat in chats if chat[1]), ("", None))
    if not messages or column_key(str(options.columns.get("question", "question"))) != "question":
        return None
    rest = {key: cell for key, cell in row.items() if key != name}
    roles = match_columns(list(rest), options, lambda key: not is_blank(rest[key]))
    answered = any(not is_blank(rest.get(key)) for key in roles.get("answer", ()))
    if "question" in roles and answered:
        return None
    if column_key(name) in named:  # A path enters it.
        rest[name] = row[name]
    if system := [message.content for message in messages if message.speaker == "system"]:
        rest["system"] = system
    turns = _turns(messages)
    if (answered or options.columns.get("answer")) and "answer" not in named - rest.keys():
        last = turns[-1]  # The row's own answer is to its last question.
        reply = last.pop("answer")
        return [{**({} if reply is NO_RESPONSE else {"response": reply}), **rest, **last}]
    if len(turns) > 1:
        rest = {key: cell for key, cell in rest.items() if key not in roles.get("id", ())}
    return [{**rest, **turn} for turn in turns]


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = []
    said: list[str] = []
    previous = ""
    for speaker, content, gold in messages:
        if speaker == previous == "user" and isinstance(content, str) and said:
            turns[-1]["question"] = f"{turns[-1]['question']} {content}"
        elif speaker == "user":
            turns.append({"question": content, "answer": NO_RESPONSE})
            if len(turns) > 1:
                turns[-1]["history"] = list(said)
        elif speaker == "assistant" and turns and gold:
            turns[-1]["answer"] = content
        if speaker in ("user", "assistant") and isinstance(content, str):
            said.append(content)
        previous = speaker if isinstance(content, str) else ""
    # A chat with no user's turn is refused as a row with a blank question.
    return turns or [{"question": None, "answer": messages[-1].content}]


def parallel_rows(row: Row) -> list[Row] | None:
    """CoQA, and QuAC on the hub: a passage with a list of questions and one of their answers."""
    questions, answers = plain(row["questions"]), plain(row["answers"])
    if isinstance(answers, Mapping):
        answers = plain(answers.get("input_text", answers.get("texts")))
    if not (isinstance(questions, list) and isinstance(answers, list)):
        return None
    if len(questions) != len(answers):
        return None
    more = (row.get("additional_answers") or {}).values()
    rest = {k: v for k, v in row.items() if k not in ("id", "questions", "answers")}
    rows = [
        {**rest, "question": _said(question), "answers": [*map(_said, accepted)]}
        for question, *accepted in zip(questions, answers, *more, strict=False)
    ]
    is_dialogue = "turn_ids" in row or "input_text" in str(row["answers"])
    return with_history(rows) if is_dialogue else list(rows)


def _said(turn: Any) -> Any:
    return turn.get("input_text", turn) if isinstance(turn, Mapping) else turn


def with_history(rows: Sequence[Row]) -> list[Row]:
    turns: list[Row] = []
    said: list[Any] = []
    for row in rows:
        turns.append({**row, "history": list(said)})
        answer = row["answers"]
        while isinstance(answer := plain(answer), list) and answer:
            answer = answer[0]
        said += [row["question"], answer["text"] if isinstance(answer, Mapping) else answer]
    return turns
