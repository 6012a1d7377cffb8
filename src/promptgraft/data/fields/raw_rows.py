"""Records to raw rows, whose fields are text and whose labels are not yet interpreted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from promptgraft.data.fields.cells import (
    answer_texts,
    cell_text,
    choices_in_cell,
    holds_thrown_out,
    sift_answers,
    spelled_answers,
)
from promptgraft.data.fields.columns import (
    Columns,
    are_numbered_answers,
    assign_columns,
    missing_column,
)
from promptgraft.data.fields.gold import (
    FALSE,
    TRUE,
    UNLABELLED_MARKS,
    throwing_marks,
    verdict_columns,
)
from promptgraft.data.fields.quizzes import (
    holds_wrong_options,
    pooled_options,
    quiz_columns,
    shuffled,
)
from promptgraft.data.fields.sheets import question_for, sheet_columns
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import RecordTable, column_key, follow
from promptgraft.data.printed import parse_printed, read_printed
from promptgraft.data.records import ColumnError, as_text, column_flag, plain
from promptgraft.errors import InputError

_UNANSWERABLE_WHEN = {
    **dict.fromkeys(("isimpossible", "noanswer", "unanswerable"), TRUE),
    "answerable": FALSE,
}
_NUMBER_LIST = re.compile(r"\s*\[[-\d.\s]+,[-\d.,\s]+\]\s*")


@dataclass(slots=True)
class RawRow:
    where: str
    id: str
    question: str
    context: str
    candidate: str
    choices: tuple[str, ...]  # Blank ones are kept for now: a label counts them.
    choice_keys: tuple[str, ...]  # What the data itself calls each choice, if anything.
    answers: tuple[str, ...]  # Empty when the row is blank, unanswerable or thrown out.
    written_context: str = ""
    unlabelled: bool = False  # It has no answers because nobody's stands, not because none exists.
    answers_are_options: bool = False  # They came with the options, so a 2 is no second option.
    cells: Mapping[str, Any] | None = None


class RowReader:
    """Reads one table. What it decided on the way stays in `columns`, `ignored` and `notes`."""

    def __init__(
        self, table: RecordTable, name: str, options: ReadOptions, question: str | None = None
    ) -> None:
        """`question` is asked of a sheet's texts, in place of one about its answer column."""
        self.table, self.name, self.options = table, name, options
        verdicts = [] if options.columns.get("answer") else verdict_columns(table)
        names = [column for column in table.names if column not in verdicts]
        self.columns = assign_columns(names, options, name, table.is_filled)
        self.question: str | None = None  # A sheet's.
        if "question" not in self.columns:
            sheet = sheet_columns(table, self.columns, options)
            if sheet is None or not (question or "answer" in sheet):
                raise missing_column(name, "question", names, options)
            self.columns, self.question = sheet, question or question_for(sheet["answer"][0])
        elif "choices" not in self.columns | options.columns:
            self.columns |= self._choices_inside_question()
        quiz, self.notes = quiz_columns(table, self.columns, options)
        self.columns |= quiz
        choices, answers = self.columns.get("choices", ()), self.columns.get("answer", ())
        self._answers_are_options = not set(choices).isdisjoint(answers)
        # Where the right option has a column of its own, the columns' order would give it away.
        self._shuffles = len(choices) > 1 and (
            self._answers_are_options or any(map(holds_wrong_options, choices))
        )
        self._refuse_two_answer_columns()
        used = {table.locate(path)[0] for paths in self.columns.values() for path in paths}
        self.ignored = [
            n for n in table.names if n not in used and column_key(n) not in _UNANSWERABLE_WHEN
        ]
        self.blank_question_ids: dict[str, str] = {}  # By the row's place.
        self._cells: dict[str, list[list[Any]]] = {}
        for role in ("choices", "id", "context", "question", "candidate", "answer"):
            self._cells[role] = [self._read_column(p, role) for p in self.columns.get(role, ())]
        self._pooled = "answer" in options.columns or are_numbered_answers(
            self.columns.get("answer", ())
        )

    def read(self) -> list[RawRow]:
        unanswerable = self._marked(self.table.names, _UNANSWERABLE_WHEN)
        named = self.columns.get("answer", ())
        thrown_out = self._marked(self.ignored, throwing_marks(named)) if named else {}
        pending = self._marked(self.ignored, UNLABELLED_MARKS)
        rows = []
        for index, (where, cells) in enumerate(self.table.records):
            context = self._text(index, where, "context")
            if self.question:
                question = self.question if context else ""
            else:
                question = self._text(index, where, "question")
            answers = () if index in thrown_out else self._answers(index, where)
            identifier = self._text(index, where, "id")
            if not question and not answers:
                self.blank_question_ids[where] = identifier
                continue
            if not question:
                part = "text" if self.question else "question"
                raise InputError(f"{where}: the {part} is blank. Fill it in or delete the row.")
            choices, keys = self._choices(index, where)
            if index in unanswerable:
                answers = ()
            elif len(answers) > 1:
                answers = tuple(dict.fromkeys(_ticked(answers, choices) or answers))
            candidate = self._text(index, where, "candidate")
            row = RawRow(where, identifier, question, context, candidate, choices, keys, answers)
            row.answers_are_options, row.cells = self._answers_are_options, cells
            if (passage := self._passage(index)) and passage != context:
                moved = passage[0].isspace() or "\r\n" in passage
                row.written_context = passage if moved else ""
            if not answers:
                row.unlabelled = index in thrown_out or (
                    index not in unanswerable and (index in pending or self._lost_answer(index))
                )
            rows.append(row)
        # The hub's mark of a hidden test set.
        if all(row.answers == ("-1",) and "-1" not in row.choices for row in rows):
            for row in rows:
                row.answers = ()
        if thrown_out:
            self.notes.append(
                f"the column {next(iter(thrown_out.values()))!r} marks {len(thrown_out):,} row(s) "
                "as thrown out, so their answers are not used. If it means something else, "
                "rename it."
            )
        return rows

    def _choices_inside_question(self) -> Columns:
        """AI2 writes a question as its stem and its choices."""
        question = self.columns["question"][0].removesuffix(".stem")
        name, steps = self.table.locate(question)
        first = parse_printed(follow(self.table.records[0].fields.get(name), steps))
        inside = isinstance(first, Mapping) and "choices" in first
        return {"choices": (f"{question}.choices",)} if inside else {}

    def _refuse_two_answer_columns(self) -> None:
        """An `answer` beside a true-or-false `label` may be the answer, or a candidate to judge."""
        label = self.table.named("label")
        answer = self.columns.get("answer", (label,))[0]
        settled = "answer" in self.options.columns or "choices" in self.columns
        if label is None or answer is None or answer == label or settled:
            return
        values = {str(cell).lower() for cell in self.table.cells(label)}
        if values in ({"0", "1"}, {"true", "false"}):
            raise InputError(
                f"{self.name}: either {answer!r} or {label!r} could be the answer. Pass "
                f"{column_flag('answer', answer)} or, if the label says whether that answer is "
                f"right, {column_flag('answer', label)} {column_flag('candidate', answer)}"
            )

    def _read_column(self, path: str, role: str) -> list[Any]:
        cells = self.table.cells(path, sift_answers if role == "answer" else plain)
        name, steps = self.table.locate(path)
        if steps and role != "answer" and all(cell is None for cell in cells):
            raise ColumnError(
                self.name,
                role,
                f"no row has anything at {path!r}, the {role}'s path",
                f"Name another with --column {role}=NAME.",
            )
        if role in ("choices", "id"):
            return cells
        written = cells.copy()
        doubtful = read_printed(
            cells, lambda index: role == "answer" and self._quotes(index, cells)
        )
        if doubtful:
            kind = "text" if isinstance(cells[doubtful[0]], str) else "a list"
            self.notes.append(
                f"{len(doubtful):,} cell(s) of {path!r} look like lists, unlike the rest. The "
                f"first ({self.table.records[doubtful[0]].where}) was read as {kind}. To leave no "
                "doubt, write every cell of the column as a list."
            )
        if role == "answer" and "choices" not in self.columns:
            self._note_lists_of_numbers(written, cells)
        if role == "answer":
            cells = spelled_answers(cells, name)
        status = self.table.named(f"{column_key(name)}status") if role == "answer" else None
        if status:  # As Argilla's answer.responses.status.
            marks = map(parse_printed, self.table.cells(status))
            cells = [{"value": c, "status": mark} for c, mark in zip(cells, marks, strict=True)]
        return cells

    def _note_lists_of_numbers(self, written: list[Any], read: list[Any]) -> None:
        """[0, 1] may be an interval or a vector."""
        lists = (cell for cell, value in zip(written, read, strict=True) if cell is not value)
        if cell := next(filter(_NUMBER_LIST.fullmatch, lists), None):
            self.notes.append(
                f"{cell[:60]} was read as several accepted answers. If it is one answer, write it "
                f'as ["{cell[:60]}"]'
            )

    def _quotes(self, index: int, answers: list[Any]) -> bool:
        """Whether the answer's very characters are one of the choices, or part of the context."""
        answer = answers[index].strip()
        if answer in self._choices(index, self.table.records[index].where)[0]:
            return True
        contexts = (cells[index] for cells in self._cells["context"])
        return answer != "[]" and any(isinstance(c, str) and answer in c for c in contexts)

    def _marked(self, names: Sequence[str], marks: Mapping[str, Sequence[str]]) -> dict[int, str]:
        """The rows that carry one of the marks, each with the column that does."""
        return {
            index: name
            for name in names
            if (values := marks.get(column_key(name)))
            for index, cell in enumerate(self.table.cells(name))
            if cell is not None and str(cell).strip().lower().removesuffix(".0") in values
        }

    def _text(self, index: int, where: str, role: str) -> str:
        """Several columns that the user named are joined; ones we found must agree."""
        columns = self._cells[role]
        if len(columns) < 2:
            return cell_text(columns[0][index], where, role) if columns else ""
        texts = dict.fromkeys(filter(None, (cell_text(c[index], where, role) for c in columns)))
        if len(texts) > 1 and role not in self.options.columns:
            raise self._rival_columns(where, role)
        return " ".join(texts)

    def _passage(self, index: int) -> str | None:
        """The context as it was written, if that was one text."""
        contexts = self._cells["context"]
        cell = contexts[0][index] if len(contexts) == 1 else None
        while isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        return cell if isinstance(cell, str) else None

    def _answers(self, index: int, where: str) -> tuple[str, ...]:
        """Columns that the user named are all accepted answers; ones we found must agree."""
        passage = self._passage(index)
        found: list[str] = []
        for cells in self._cells["answer"]:
            texts = [*filter(None, answer_texts(cells[index], where, passage))]
            if found and texts and not self._pooled and set(texts).isdisjoint(found):
                raise self._rival_columns(where, "answer")
            found += texts
        return tuple(found)

    def _lost_answer(self, index: int) -> bool:
        fields = self.table.records[index].fields
        whole = [fields.get(self.table.locate(path)[0]) for path in self.columns.get("answer", ())]
        return any(map(holds_thrown_out, [*whole, *(c[index] for c in self._cells["answer"])]))

    def _rival_columns(self, where: str, role: str) -> InputError:
        names = self.columns[role]
        if len(set(map(column_key, names))) == 1:
            fix = "Rename one."
        else:
            fix = f"Pass {' or '.join(column_flag(role, name) for name in names)}"
            fix += f" or, to use them all, {column_flag(role, *names)}"
        return InputError(
            f"{where}: the columns {' and '.join(map(repr, names))} differ, and either could be "
            f"the {role}. {fix}"
        )

    def _choices(self, index: int, where: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        columns = self._cells["choices"]
        if not columns:
            return (), ()
        cell = columns[0][index] if len(columns) == 1 else [cells[index] for cells in columns]
        if self._shuffles:
            values, _ = choices_in_cell(pooled_options(self.columns["choices"], cell, where), where)
            texts = (as_text(value, where, "choices") for value in values)
            return shuffled(texts, self._text(index, where, "question")), ()
        values, keys = choices_in_cell(cell, where)
        # Columns numbered from 0 settle the labels. Ones numbered from 1 do not: COPA has
        # choice1 and choice2, with labels 0 and 1.
        if len(columns) > 1 and re.fullmatch(r"\D*0", self.columns["choices"][0]):
            keys = list(map(str, range(len(columns))))
        return (
            tuple(as_text(value, where, "choices") for value in values),
            tuple(as_text(key, where, "choices") for key in keys),
        )


def _ticked(labels: Sequence[str], choices: Sequence[str]) -> list[str]:
    """The right choices, where the labels are a 0 or a 1 for each choice."""
    ticks = [label.lower() for label in labels]
    if len(ticks) != len(choices) or not set(ticks) <= {"0", "1", "true", "false"}:
        return []
    return [choice for choice, tick in zip(choices, ticks, strict=True) if tick in TRUE]
