"""Answer questions that have no labels."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt
from promptgraft.api.tasks import ColumnNames, Data, PathLike, read_as_trained
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.data.example import Example, Question
from promptgraft.data.loading import read_questions
from promptgraft.errors import InputError
from promptgraft.evaluation.answer_files import cells_of, input_columns, write_csv, write_json_lines
from promptgraft.inference.predict import predict
from promptgraft.inference.questions import as_on_sheet, given_question, sheet_question
from promptgraft.inference.saved_prompts import (
    answering_recipe,
    laid_out_for,
    predictor_of,
    question_warnings,
)
from promptgraft.outputs import check_writable
from promptgraft.progress import announce, show_progress
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.text.template import TaskOptions
from promptgraft.training.unused_settings import warn_when_answering
from promptgraft.validation import validate


@dataclass(frozen=True)
class Answer:
    id: str  # The row's own, or its number.
    question: str
    answer: str | None  # None if a prompt that can abstain finds none.
    confidence: float | None = None  # From 0 to 1. None for a row with no question.
    span: tuple[int, int] | None = None  # The answer's characters in the context, if it is there.


@public()
def ask(
    question: str,
    prompt: Prompt | PathLike | None = None,
    *,
    context: str | None = None,
    choices: Sequence[str] = (),
    candidate: str | None = None,
    template: str | None = None,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
) -> str | None:
    """Answer with a prompt, laid out and decoded as in its training, or with the bare model.

    For a prompt that was trained on texts with no questions, `question` is the text.
    Only a prompt that was trained to abstain gives None. `ask_all` also gives the confidence.
    """
    return ask_one(
        question,
        prompt,
        context,
        choices,
        candidate,
        template=template,
        model=model,
        recipe=recipe,
        settings=settings,
        device=device,
        precision=precision,
        engine=engine,
    ).answer


def ask_one(
    question: str,
    prompt: Prompt | PathLike | None,
    context: str | None,
    choices: Sequence[str],
    candidate: str | None,
    *,
    template: str | None,
    model: Model | None,
    recipe: str | None,
    settings: Mapping[str, Any] | None,
    device: str,
    precision: str,
    engine: str,
) -> Answer:
    prompt = None if prompt is None else as_prompt(prompt)
    asked = given_question(prompt, question, context, choices, candidate)
    validate(TaskOptions, {"template": template}, "ask")
    hardware = Hardware(device, precision, engine)
    return _answer([asked], prompt, template, model, recipe, settings, hardware)[0]


@public(file="out")
def ask_all(
    questions: Data,
    prompt: Prompt | PathLike | None = None,
    out: PathLike | None = None,
    *,
    columns: ColumnNames | None = None,
    template: str | None = None,
    no_context: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
    no_header: bool = False,
    model: Model | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> list[Answer]:
    """Answer every row of a file or table, in order. `out` is a `.csv` or `.jsonl` file,
    which also gets the rows' own columns."""
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        check_writable(path, overwrite)
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise InputError(f"{path}: answers are written as .csv or .jsonl. Use one of those.")
    options = {"template": template, "no_context": no_context, "encoding": encoding, "sheet": sheet}
    options["no_header"] = no_header
    loaded = None if prompt is None else as_prompt(prompt)
    examples, warnings = read_as_trained(
        partial(read_questions, question=sheet_question(loaded)),
        questions,
        {**options, "columns": columns or {}},
        loaded.provenance if loaded else None,
    )
    announce(warnings)
    asked = [as_on_sheet(e.asked, loaded) for e in examples if e.question]
    hardware = Hardware(device, precision, engine)
    with show_progress(progress):
        found = iter(_answer(asked, loaded, template, model, recipe, settings, hardware))
    answers = [next(found) if e.question else Answer(e.id, "", "") for e in examples]
    if path is not None:
        _write(answers, examples, path)
    return answers


def _write(answers: Sequence[Answer], examples: Sequence[Example], path: Path) -> None:
    """The user's columns follow ours, but for any that ours only repeat."""
    rows, as_csv = [*map(asdict, answers)], path.suffix.lower() == ".csv"
    for row in rows if as_csv else ():
        row["span_start"], row["span_end"] = row.pop("span") or (None, None)
    columns = input_columns(examples, [*rows[0]])
    theirs = [cells_of(example, columns) for example in examples]
    for name in columns.keys() & {"id", "question"}:
        pairs = [*zip(rows, theirs, strict=True)]
        if all(str(cells[columns[name]] or "").strip() in ("", row[name]) for row, cells in pairs):
            theirs = [{k: v for k, v in cells.items() if k != columns[name]} for cells in theirs]
    rows = [row | cells for row, cells in zip(rows, theirs, strict=True)]
    if as_csv:
        write_csv([[*rows[0]], *([*row.values()] for row in rows)], path)
    else:
        write_json_lines(rows, path)


def _answer(
    questions: Sequence[Question],
    prompt: Prompt | None,
    template: str | None,
    model: Model | None,
    recipe_name: str | None,
    settings: Mapping[str, Any] | None,
    hardware: Hardware,
) -> list[Answer]:
    recipe = answering_recipe(prompt, recipe_name, settings)
    if prompt:
        template, recipe = laid_out_for(prompt, questions, template, recipe, settings)
    labelled = bool(prompt and prompt.provenance and prompt.provenance.task.labels)
    warn_when_answering(
        settings,
        recipe,
        any_closed=labelled or any(one.choices for one in questions),
        all_closed=labelled or all(one.choices for one in questions),
        chooses_layout=not (prompt or template),
        scores=False,
    )
    backbone = as_backbone(model, [prompt] if prompt else [], hardware)
    announce(check_backbone(prompt, backbone.identity) if prompt else [])
    predictor = predictor_of(prompt, backbone.tokenizer, template, recipe)
    predictor.encoder.wording.require_distinct_options(questions)
    announce(question_warnings(prompt, predictor.encoder, questions))
    found = predict([(predictor, question) for question in questions], backbone)
    return [Answer(q.id, q.question, *one[:3]) for q, one in zip(questions, found, strict=True)]
