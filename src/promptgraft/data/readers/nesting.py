"""The nested rows of public data sets and chats, recognised by content and flattened.

A dialogue becomes a row for each question, with the turns before it in the column `history`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from promptgraft.data.fields.cells import Message, read_messages
from promptgraft.data.fields.columns import Columns, listed, match_columns
from promptgraft.data.fields.gold import NO_RESPONSE
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import Record, is_blank, plain
from promptgraft.errors import InputError

TRIVIA_COLUMNS = {"question", "question_id", "answer", "search_results"}
# TriviaQA's search results come to 31 GB. This is about twice what 412 tokens hold.
_TRIVIA_CHARACTERS = 4096

# WebQuestions does not escape the quotes inside an answer, so one ends where the next begins.
_DESCRIPTION = re.compile(r'\(description (?:"(.*?)"|(\S+?))\)(?=\s*\(description |\)\s*$)', re.S)

_CHAT_COLUMNS = (
    "messages",
    "conversations",
    "conversation",
    "contents",
    "input",
    "prompt",
    "chosen",
)
# A row that has none of these is of no public data set, and no chat.
_TELLING_COLUMNS = {
    *("header", "paragraphs", "qas", "qa", "passage", "idx", "search_results", "targetValue"),
    *("questions", *_CHAT_COLUMNS),
}

Row = Mapping[str, Any]
Roles = Callable[[tuple[str, ...]], Columns]


def flatten(records: Iterable[Record], options: ReadOptions) -> Iterator[Record]:
    paths = [path for role in options.columns for path in listed(role, options)]
    named = set(map(_first_key, paths))
    roles = cache(partial(match_columns, options=options))
    usual = cache(partial(match_columns, options=ReadOptions()))
    by_index = any(re.search(r"^[^.\[]*[.\[]-?\d", path) for path in paths)  # questions.0.text
    for record in records:
        flat = _TELLING_COLUMNS.isdisjoint(record.fields)
        try:
            rows = None if flat else _questions_in(record.fields, options, named)
            if rows is None and not by_index:
                rows = _listed_questions(record.fields, roles, usual, named)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{record.where}: one of its nested parts is missing or malformed ({error}). "
                "Compare it with the rows around it."
            ) from None
        if rows is None:
            yield record
        else:
            for number, row in enumerate(rows, start=1):
                yield Record(f"{record.where}, question {number}", row)


def _first_key(path: str) -> str:
    return column_key(re.split(r"[.\[]", path)[0])


def _questions_in(row: Row, options: ReadOptions, named: set[str]) -> list[Row] | None:
    """None for a row that is flat already. `named` are the keys of the user's columns."""
    if row.keys() == {"header"}:  # MRQA's first line.
        return []
    if isinstance(row.get("paragraphs"), list) and "question" not in row:  # SQuAD
        return [flat for part in row["paragraphs"] for flat in _squad_paragraph(part, row, named)]
    if isinstance(row.get("qas"), list):  # MRQA
        return _squad_paragraph(row, {}, named)
    if isinstance(row.get("qa"), list) and "plot" in row:  # DuoRC
        return [{**question, "context": row["plot"]} for question in row["qa"]]
    if isinstance(row.get("passage"), Mapping) and "questions" in row["passage"]:
        return _multirc_passage(row["passage"])
    if row.keys() >= {"paragraph", "question", "answer", "idx", "label"}:  # MultiRC on the hub
        return [_multirc_row(row["paragraph"], row["question"], row["answer"], row["label"])]
    if row.keys() >= TRIVIA_COLUMNS and isinstance(row["search_results"], Mapping):
        return [_trivia_question(row)]
    if row.keys() >= {"utterance", "targetValue"}:
        return [_web_question(row)]
    if row.keys() >= {"questions", "answers"} and named.isdisjoint(("questions", "answers")):
        return _parallel_rows(row)
    return _chat_rows(row, options, named)


def _listed_questions(row: Row, roles: Roles, usual: Roles, named: set[str]) -> list[Row] | None:
    """A row with no question of its own, and one list of objects that each have theirs."""
    question_columns = roles(tuple(row)).get("question", ())
    if any(name in row and column_key(name) != "questions" for name in question_columns):
        return None

    def asks(item: object) -> bool:
        if not isinstance(item, Mapping):
            return False
        names = tuple(map(str, item))
        found = roles(names).get("question") or usual(names).get("question", ("input",))
        return column_key(found[0]) != "input"  # A program's test cases have inputs too.

    first_keys = {_first_key(path) for path in question_columns}
    places = [name for name in row if not first_keys or column_key(name) in first_keys]
    cells = ((name, parse_printed(plain(row[name]))) for name in places)
    lists = [(n, c) for n, c in cells if isinstance(c, list) and c and all(map(asks, c))]
    if len(lists) != 1:
        return None
    ((name, items),) = lists
    ids = roles(tuple(row)).get("id", ()) if len(items) > 1 else ()
    rest = {key: cell for key, cell in row.items() if key != name and key not in ids}
    entered = column_key(name) in named
    return [
        {**rest, **({name: item} if entered else {}), **{str(k): v for k, v in item.items()}}
        for item in items
    ]


def _squad_paragraph(paragraph: Row, article: Row, named: Collection[str]) -> list[Row]:
    """Any other field of the article, the paragraph or the question is kept if it was named."""

    def named_in(*levels: Row) -> Row:
        return {k: v for level in levels for k, v in level.items() if column_key(k) in named}

    context: object
    if "situation" in paragraph and "context" not in paragraph:  # ROPES
        context = [paragraph["background"], paragraph["situation"]]
    else:
        context = paragraph.get("context") if named_in(paragraph) else paragraph["context"]
    # MRQA rows can carry an `id` beside their `qid`; only the `qid` is always there.
    rows: list[Row] = [
        {
            "id": question.get("qid", question.get("id")),
            "question": question["question"],
            "context": context,
            "answers": question.get("answers"),
            "is_impossible": question.get("is_impossible"),
        }
        for question in paragraph["qas"]
    ]
    if named:
        pairs = zip(paragraph["qas"], rows, strict=True)
        rows = [{**named_in(article, paragraph, question), **row} for question, row in pairs]
    is_quac = any("followup" in question for question in paragraph["qas"])
    return _with_history(rows) if is_quac else rows


def _multirc_passage(passage: Row) -> list[Row]:
    return [
        _multirc_row(passage["text"], question["question"], answer["text"], answer.get("label"))
        for question in passage["questions"]
        for answer in question["answers"]
    ]


def _multirc_row(context: str, question: str, candidate: str, label: object) -> Row:
    return {"question": question, "context": context, "candidate": candidate, "label": label}


def _web_question(row: Row) -> Row:
    answers = [quoted or bare for quoted, bare in _DESCRIPTION.findall(row["targetValue"])]
    return {"question": row["utterance"], "answers": answers}


def _trivia_question(row: Row) -> Row:
    pages = row["search_results"]["search_context"]
    context = " ".join(page.strip()[:_TRIVIA_CHARACTERS] for page in pages)
    return {
        "id": row["question_id"],
        "question": row["question"],
        "context": context[:_TRIVIA_CHARACTERS],
        # The hub's test split has this placeholder for every answer.
        "answer": None if row["answer"]["value"] == "<unk>" else row["answer"],
    }


def _chat_rows(row: Row, options: ReadOptions, named: set[str]) -> list[Row] | None:
    """None for a row that holds no chat, or has a question and an answer without it."""
    chats = ((name, read_messages(row[name])) for name in _CHAT_COLUMNS if name in row)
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


def _parallel_rows(row: Row) -> list[Row] | None:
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
    return _with_history(rows) if is_dialogue else list(rows)


def _said(turn: Any) -> Any:
    return turn.get("input_text", turn) if isinstance(turn, Mapping) else turn


def _with_history(rows: Sequence[Row]) -> list[Row]:
    turns: list[Row] = []
    said: list[Any] = []
    for row in rows:
        turns.append({**row, "history": list(said)})
        answer = row["answers"]
        while isinstance(answer := plain(answer), list) and answer:
            answer = answer[0]
        said += [row["question"], answer["text"] if isinstance(answer, Mapping) else answer]
    return turns
