"""The nested layouts of public data sets, recognised by content and flattened to plain rows."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from promptgraft.data.records import Record
from promptgraft.errors import InputError

Row = Mapping[str, Any]

TRIVIA_COLUMNS = {"question", "question_id", "answer", "search_results"}
# TriviaQA's search results come to 31 GB. This is about twice what 412 tokens hold.
_TRIVIA_CHARACTERS = 4096

# WebQuestions does not escape the quotes inside an answer, so one ends where the next begins.
_DESCRIPTION = re.compile(r'\(description (?:"(.*?)"|(\S+?))\)(?=\s*\(description |\)\s*$)', re.S)


def flatten(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        try:
            rows = _questions_in(record.fields)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{record.where}: a part of its nested layout is missing or malformed ({error}). "
                "Compare it with the rows around it."
            ) from None
        if rows is None:
            yield record
        else:
            for number, row in enumerate(rows, start=1):
                yield Record(f"{record.where}, question {number}", row)


def _questions_in(row: Row) -> list[Row] | None:
    """None for a row that is flat already."""
    if row.keys() == {"header"}:  # MRQA's first line.
        return []
    if isinstance(row.get("paragraphs"), list) and "question" not in row:  # SQuAD
        return [flat for paragraph in row["paragraphs"] for flat in _squad_paragraph(paragraph)]
    if isinstance(row.get("qas"), list):  # MRQA
        return _squad_paragraph(row)
    if isinstance(row.get("qa"), list) and "plot" in row:  # DuoRC
        return [{**question, "context": row["plot"]} for question in row["qa"]]
    if isinstance(question := row.get("question"), Mapping) and "stem" in question:  # AI2
        return [{**row, "question": question["stem"], "choices": question["choices"]}]
    if isinstance(row.get("passage"), Mapping):
        return _multirc_passage(row["passage"])
    if row.keys() >= {"paragraph", "question", "answer", "idx", "label"}:  # MultiRC on the hub
        return [_multirc_row(row["paragraph"], row["question"], row["answer"], row["label"])]
    if row.keys() >= TRIVIA_COLUMNS and isinstance(row["search_results"], Mapping):
        return [_trivia_question(row)]
    if row.keys() >= {"utterance", "targetValue"}:
        return [_web_question(row)]
    return None


def _squad_paragraph(paragraph: Row) -> list[Row]:
    # ROPES has a background and a situation in place of a context.
    names = ["context"] if "context" in paragraph else [n for n in paragraph if n != "qas"]
    texts = {name: paragraph[name] for name in names or ["context"]}
    # MRQA rows can carry an `id` beside their `qid`; only the `qid` is always there.
    return [
        {
            "id": question.get("qid", question.get("id")),
            "question": question["question"],
            **texts,
            "answers": question.get("answers"),
            "is_impossible": question.get("is_impossible"),
        }
        for question in paragraph["qas"]
    ]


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


def attach_label_file(records: list[Record], text: str, name: str) -> list[Record]:
    """SIQA keeps its labels in a file beside the questions, one a line."""
    labels = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(labels) != len(records):
        raise InputError(
            f"{name} has {len(labels):,} labels for {len(records):,} rows. Give each row one line."
        )
    return [
        Record(f"{record.where} (label: {name}, line {number})", {**record.fields, "label": label})
        for record, (number, label) in zip(records, labels, strict=True)
    ]
