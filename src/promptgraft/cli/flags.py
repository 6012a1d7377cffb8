"""Each flag, defined once so that it means the same in every command."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import promptgraft
from promptgraft.data.example import AnswerFormat, Evidence, Task
from promptgraft.data.options import LabelStyle
from promptgraft.errors import InputError
from promptgraft.evaluation import metrics

# In the order of `--help`. A flag that names no group is a common one.
COMMON = "Common"
GROUPS = (COMMON, "Start", "Data", "Recipe", "Hardware", "Workers", "Output")


def flag(name: str, group: str, text: str, metavar: str | None = None) -> Any:
    """`--help` adds the choices, the default, and whether the flag can be repeated."""
    return Option(name, help=text, metavar=metavar, rich_help_panel=group)


TaskPath = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="A data file, a folder of splits, a name from `tasks`, or `hf://datasets/OWNER/NAME`.",
    ),
]
Model = Annotated[
    str | None,
    flag(
        "--model",
        COMMON,
        "A hub id, `NAME@REVISION` or folder. By default the prompt's or study's, else "
        "google-t5/t5-base. A search compares the built-in models.",
    ),
]
Limit = Annotated[int | None, flag("--limit", COMMON, "Sample N rows of each split.", "N")]
Json = Annotated[bool, flag("--json", COMMON, "Print one JSON object.")]
PromptOut = Annotated[Path, flag("--out", COMMON, "The `.safetensors` file to write.", "FILE")]

From = Annotated[
    list[str] | None, flag("--from", "Start", "Start from this prompt; several mix.", "PROMPT")
]
FromText = Annotated[
    str | None, flag("--from-text", "Start", "Start from this instruction.", "TEXT")
]
FromExamples = Annotated[
    int | None, flag("--from-examples", "Start", "Start from K training rows, written out.", "K")
]

Column = Annotated[
    list[str] | None,
    flag(
        "--column",
        "Data",
        "Locate the question, context, answer, choices, candidate or id, as in "
        "`context=ctxs.0.text`. Commas list several.",
        "ROLE=PATH",
    ),
]
NoHeader = Annotated[
    bool, flag("--no-header", "Data", "The first row is data. Columns count from 1.")
]
Abstain = Annotated[bool, flag("--abstain", "Data", "Keep unanswerable rows.")]
NoAnswerMarker = Annotated[
    list[str] | None,
    flag("--no-answer-marker", "Data", "An answer meaning none. Implies `--abstain`.", "TEXT"),
]
Format = Annotated[AnswerFormat | None, flag("--format", "Data", "Override the answer format.")]
EvidenceLevel = Annotated[
    Evidence | None, flag("--evidence", "Data", "Record the contexts' evidence.")
]
Labels = Annotated[LabelStyle | None, flag("--labels", "Data", "How labels name a choice.")]
Template = Annotated[
    str | None,
    flag(
        "--template",
        "Data",
        "A layout (paper, t5, lettered, unanswerable, completion, chat), or text such as "
        "`'Q: {question} Text: {context}'`. `{option}` with a final `-> True/False` judges each "
        "choice separately.",
        "TEXT",
    ),
]
NoContext = Annotated[bool, flag("--no-context", "Data", "Hide the contexts.")]
Encoding = Annotated[str, flag("--encoding", "Data", "The text files' encoding.", "NAME")]
Sheet = Annotated[str | None, flag("--sheet", "Data", "The worksheet to read.", "NAME")]
Split = Annotated[str | None, flag("--split", "Data", "train, valid or test.", "NAME")]
_DATA_SEED = flag("--data-seed", "Data", "Drives sampling and splitting.", "N")
DataSeed = Annotated[int, _DATA_SEED]
StudyDataSeed = Annotated[int | None, _DATA_SEED]
AllRows = Annotated[bool, flag("--all-rows", "Data", "Train on a lone file's test share too.")]

_RECIPE = flag(
    "--recipe",
    "Recipe",
    "default or paper. An answering prompt, or a study, brings its own.",
    "NAME",
)
Recipe = Annotated[str, _RECIPE]
InheritedRecipe = Annotated[str | None, _RECIPE]
Set = Annotated[
    list[str] | None,
    flag("--set", "Recipe", "Override a setting of docs/settings.md.", "KEY=VALUE"),
]
Steps = Annotated[int | None, flag("--steps", "Recipe", "The most training steps.", "N")]
PromptLength = Annotated[
    int | None, flag("--prompt-length", "Recipe", "Tokens in a fresh prompt.", "N")
]
_SEED = flag("--seed", "Recipe", "Drives training only.", "N")
Seed = Annotated[int, _SEED]
StudySeed = Annotated[int | None, _SEED]

Device = Annotated[str, flag("--device", "Hardware", "auto, cpu, cuda, cuda:N or mps.", "NAME")]
_PRECISION = flag("--precision", "Hardware", "fp32, bf16 or int8.", "NAME")
Precision = Annotated[str, _PRECISION]
StudyPrecision = Annotated[str | None, _PRECISION]
_ENGINE = flag("--engine", "Hardware", "auto, fast or transformers.", "NAME")
Engine = Annotated[str, _ENGINE]
StudyEngine = Annotated[str | None, _ENGINE]

Metric = Annotated[metrics.Metric, flag("--metric", "Output", "The score to analyse.")]
NoBaselines = Annotated[bool, flag("--no-baselines", "Output", "Skip the in-context baseline.")]
LogDir = Annotated[Path | None, flag("--log-dir", "Output", "Write TensorBoard logs.", "DIR")]
CheckpointSeconds = Annotated[
    float,
    flag("--checkpoint-seconds", "Output", "Save progress this often. A rerun resumes.", "N"),
]
Overwrite = Annotated[bool, flag("--overwrite", "Output", "Replace an existing output.")]


def settings_from(
    assignments: list[str] | None, steps: int | None = None, prompt_length: int | None = None
) -> dict[str, Any]:
    named = {"steps": steps, "prompt_length": prompt_length}
    given = {key: value for key, value in named.items() if value is not None}
    return {**dict(_pairs("--set", assignments)), **given}


TaskLoader = Callable[[str], Task]
Options = dict[str, Any]  # Keyword arguments for a function of the API.


def shared(**groups: Callable[..., object]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command whole groups of flags, since Typer reads only one function's signature.

    A group is a function of flags. They take the place of the command's parameter of that name,
    which then gets the function's result.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**values: Any) -> None:
            for name, group in groups.items():
                values[name] = group(
                    **{key: values.pop(key) for key in signature(group).parameters}
                )
            command(**values)

        parameters: list[Parameter] = []
        for name, parameter in signature(command).parameters.items():
            parameters += (
                signature(groups[name]).parameters.values() if name in groups else [parameter]
            )
        by_keyword = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
        run.__doc__ = command.__doc__
        run.__signature__ = Signature(by_keyword)  # type: ignore[attr-defined]
        return run

    return decorate


def task_loader(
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
) -> TaskLoader:
    return partial(
        promptgraft.load_task,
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


def answering_options(
    model: Model = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    engine: Engine = "auto",
    recipe: InheritedRecipe = None,
    assignments: Set = None,
) -> Options:
    return {
        "model": model,
        "device": device,
        "precision": precision,
        "engine": engine,
        "recipe": recipe,
        "settings": settings_from(assignments),
    }


def training_options(
    from_text: FromText = None,
    from_examples: FromExamples = None,
    all_rows: AllRows = False,
    no_baselines: NoBaselines = False,
    log_dir: LogDir = None,
    limit: Limit = None,
    model: Model = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    engine: Engine = "auto",
    recipe: Recipe = "default",
    steps: Steps = None,
    prompt_length: PromptLength = None,
    assignments: Set = None,
    seed: Seed = 0,
    checkpoint_seconds: CheckpointSeconds = 30,
    overwrite: Overwrite = False,
) -> Options:
    return {
        "from_text": from_text,
        "from_examples": from_examples,
        "all_rows": all_rows,
        "baselines": not no_baselines,
        "log_dir": log_dir,
        "limit": limit,
        "model": model,
        "device": device,
        "precision": precision,
        "engine": engine,
        "recipe": recipe,
        "settings": settings_from(assignments, steps, prompt_length),
        "seed": seed,
        "checkpoint_seconds": checkpoint_seconds,
        "overwrite": overwrite,
    }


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
