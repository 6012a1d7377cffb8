"""Each flag, defined once so that it means the same in every command."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import promptgraft
from promptgraft.data import metrics
from promptgraft.data.example import AnswerFormat, Evidence, Task
from promptgraft.data.options import LabelStyle
from promptgraft.errors import InputError


def _flag(name: str, panel: str, text: str, metavar: str | None = None) -> Any:
    return Option(name, help=text, metavar=metavar, rich_help_panel=panel)


TaskPath = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="A data file, a folder of train, valid and test files, a name from "
        "`promptgraft tasks`, or hf://datasets/OWNER/NAME.",
    ),
]
Column = Annotated[
    list[str] | None,
    _flag(
        "--column",
        "Data",
        "Name the column of a question, context, answer, choices, candidate or id, or a path "
        "into one, as in context=ctxs.0.text. Commas list several. Repeatable.",
        "ROLE=PATH",
    ),
]
NoHeader = Annotated[
    bool, _flag("--no-header", "Data", "The first row is data. --column takes numbers, from 1.")
]
Abstain = Annotated[
    bool, _flag("--abstain", "Data", "Keep unanswerable rows, whose right answer is none.")
]
NoAnswerMarker = Annotated[
    list[str] | None,
    _flag(
        "--no-answer-marker",
        "Data",
        "An answer that means there is none. Implies --abstain. Repeatable.",
        "TEXT",
    ),
]
Format = Annotated[
    AnswerFormat | None, _flag("--format", "Data", "Override the inferred answer format.")
]
EvidenceLevel = Annotated[
    Evidence | None,
    _flag("--evidence", "Data", "How much evidence the contexts give. Only recorded."),
]
Labels = Annotated[
    LabelStyle | None, _flag("--labels", "Data", "How multi-choice labels name a choice.")
]
Template = Annotated[
    str | None,
    _flag(
        "--template",
        "Data",
        "A layout (paper, t5, lettered, completion, chat), or the input text itself, as in "
        "'Q: {question} Text: {context}'. "
        "With {option} and a last '-> True/False', each choice is judged by itself.",
    ),
]
NoContext = Annotated[bool, _flag("--no-context", "Data", "Hide the contexts from the model.")]
Encoding = Annotated[str, _flag("--encoding", "Data", "The encoding of text files.")]
Sheet = Annotated[str | None, _flag("--sheet", "Data", "The worksheet to read.")]
Split = Annotated[str | None, _flag("--split", "Data", "train, valid or test.")]
Limit = Annotated[
    int | None, _flag("--limit", "Data", "Use a sample of N rows of each split.", "N")
]
_DATA_SEED = _flag("--data-seed", "Data", "Drives sampling and splitting.")
DataSeed = Annotated[int, _DATA_SEED]
StudyDataSeed = Annotated[int | None, _DATA_SEED]

_RECIPE = _flag("--recipe", "Recipe", "default or paper.")
Recipe = Annotated[str, _RECIPE]
InheritedRecipe = Annotated[
    str | None,
    _flag("--recipe", "Recipe", "default or paper. By default the prompt's or the study's own."),
]
Set = Annotated[
    list[str] | None,
    _flag(
        "--set",
        "Recipe",
        "Override a setting of docs/recipes.md, as in max_input_tokens=256. Repeatable.",
        "KEY=VALUE",
    ),
]
Steps = Annotated[int | None, _flag("--steps", "Recipe", "Train for at most this many steps.")]
PromptLength = Annotated[
    int | None, _flag("--prompt-length", "Recipe", "Tokens in a fresh prompt.")
]
_SEED = _flag("--seed", "Recipe", "Drives training only. It never changes which rows are used.")
Seed = Annotated[int, _SEED]
StudySeed = Annotated[int | None, _SEED]

Model = Annotated[
    str | None,
    _flag(
        "--model",
        "Model",
        "A hub id, NAME@REVISION or a folder. By default that of a given prompt or study, else "
        "google-t5/t5-base.",
    ),
]
Device = Annotated[str, _flag("--device", "Model", "auto, cpu, cuda, cuda:N or mps.")]
_PRECISION = _flag("--precision", "Model", "fp32, bf16 or int8.")
Precision = Annotated[str, _PRECISION]
StudyPrecision = Annotated[str | None, _PRECISION]
_ENGINE = _flag("--engine", "Model", "auto, fast or transformers.")
Engine = Annotated[str, _ENGINE]
StudyEngine = Annotated[str | None, _ENGINE]

From = Annotated[
    list[str] | None,
    _flag("--from", "Start", "Start from this prompt. Repeat it to start from a mix.", "PROMPT"),
]
FromText = Annotated[
    str | None, _flag("--from-text", "Start", "Start from this written instruction.", "TEXT")
]
FromExamples = Annotated[
    int | None,
    _flag("--from-examples", "Start", "Start from K training rows, written out.", "K"),
]
AllRows = Annotated[bool, _flag("--all-rows", "Data", "Train on a lone file's test share too.")]
NoBaselines = Annotated[
    bool, Option("--no-baselines", help="Skip the baseline of examples in the input.")
]
LogDir = Annotated[
    Path | None, Option(metavar="DIR", help="Write the losses and scores for TensorBoard.")
]
CheckpointSeconds = Annotated[
    float,
    Option(help="Save progress this often. After an interruption, the same command goes on."),
]
Metric = Annotated[metrics.Metric, Option(help="The score to analyse.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]


def settings_from(
    assignments: list[str] | None, steps: int | None = None, prompt_length: int | None = None
) -> dict[str, Any]:
    named = {"steps": steps, "prompt_length": prompt_length}
    given = {key: value for key, value in named.items() if value is not None}
    return {**dict(_pairs("--set", assignments)), **given}


def task_from(
    task: TaskPath,
    column: Column = None,
    answer_format: Format = None,
    evidence: EvidenceLevel = None,
    labels: Labels = None,
    template: Template = None,
    no_context: NoContext = False,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    data_seed: DataSeed = 0,
    no_header: NoHeader = False,
    abstain: Abstain = False,
    no_answer_markers: NoAnswerMarker = None,
) -> Task:
    return promptgraft.load_task(
        task,
        columns=columns_from(column),
        answer_format=answer_format,
        evidence=evidence,
        labels=labels,
        template=template,
        no_context=no_context,
        data_seed=data_seed,
        encoding=encoding,
        sheet=sheet,
        no_header=no_header,
        abstain=abstain,
        no_answer_markers=no_answer_markers or (),
    )


def with_task(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `task_from`, whose result becomes its first argument. Its
    `more_tasks`, if it has any, are read with the same flags."""
    shared, own = signature(task_from).parameters, [*signature(command).parameters.values()][1:]

    def run(**values: Any) -> None:
        given = {name: values.pop(name) for name in shared}
        task = task_from(**given)
        if "more_tasks" in values:
            more = values["more_tasks"] or ()
            values["more_tasks"] = [task_from(**given | {"task": path}) for path in more]
        command(task, **values)

    every = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in (*shared.values(), *own)]
    run.__doc__ = command.__doc__
    run.__signature__ = Signature(every)  # type: ignore[attr-defined]  # Typer reads it.
    return run


def columns_from(assignments: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for role, name in dict.fromkeys(_pairs("--column", assignments)):
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns


def _pairs(flag: str, assignments: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{flag} {assignment}: the value is missing. Write {flag} NAME=VALUE.")
        pairs.append((key.strip().replace("-", "_"), value.strip()))
    return pairs
