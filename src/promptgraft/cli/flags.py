"""Each flag, defined once so that it means the same in every command."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from promptgraft.data.example import AnswerFormat, Evidence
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
Json = Annotated[bool, flag("--json", COMMON, "Print one JSON object.")]
PromptOut = Annotated[Path, flag("--out", COMMON, "The `.safetensors` file to write.", "FILE")]
From = Annotated[
    list[str] | None, flag("--from", "Start", "Start from this prompt; several mix.", "PROMPT")
]

Options = dict[str, Any]  # Keyword arguments for a function of the API.


def passed_on(
    name: str, kind: Any, group: str, text: str, metavar: str | None = None, default: Any = None
) -> Parameter:
    """A flag for the API's argument of the same name, unless `_as_options` says otherwise."""
    return Parameter(
        name.removeprefix("--").replace("-", "_"),
        Parameter.KEYWORD_ONLY,
        default=False if kind is bool else default,
        annotation=Annotated[kind, flag(name, group, text, metavar)],
    )


MODEL = passed_on(
    "--model",
    str,
    COMMON,
    "A hub id, `NAME@REVISION` or folder. By default the prompt's or study's, else "
    "google/flan-t5-base for a search and google-t5/t5-base otherwise.",
)
LIMIT = passed_on("--limit", int, COMMON, "Sample N rows of each split.", "N")

FROM_TEXT = passed_on("--from-text", str, "Start", "Start from this instruction.", "TEXT")
FROM_EXAMPLES = passed_on(
    "--from-examples", int, "Start", "Start from K training rows, written out.", "K"
)

COLUMN = passed_on(
    "--column",
    list[str],
    "Data",
    "Locate the question, context, answer, choices, candidate or id, as in "
    "`context=ctxs.0.text`. Commas list several.",
    "ROLE=PATH",
)
FORMAT = passed_on("--format", AnswerFormat, "Data", "Override the answer format.")
EVIDENCE = passed_on("--evidence", Evidence, "Data", "Record the contexts' evidence.")
LABELS = passed_on("--labels", LabelStyle, "Data", "How labels name a choice.")
TEMPLATE = passed_on(
    "--template",
    str,
    "Data",
    "A layout (paper, t5, lettered, unanswerable, completion, chat), or text such as "
    "`'Q: {question} Text: {context}'`. `{option}` with a final `-> True/False` judges each "
    "choice separately.",
    "TEXT",
)
NO_CONTEXT = passed_on("--no-context", bool, "Data", "Hide the contexts.")
ENCODING = passed_on("--encoding", str, "Data", "The text files' encoding.", "NAME", "utf-8")
SHEET = passed_on("--sheet", str, "Data", "The worksheet to read.", "NAME")
DATA_SEED = passed_on("--data-seed", int, "Data", "Drives sampling and splitting.", "N", 0)
NO_HEADER = passed_on("--no-header", bool, "Data", "The first row is data. Columns count from 1.")
ABSTAIN = passed_on("--abstain", bool, "Data", "Keep unanswerable rows.")
NO_ANSWER_MARKER = passed_on(
    "--no-answer-marker", list[str], "Data", "An answer meaning none. Implies `--abstain`.", "TEXT"
)
SPLIT = passed_on("--split", str, "Data", "train, valid or test.", "NAME")
ALL_ROWS = passed_on("--all-rows", bool, "Data", "Train on a lone file's test share too.")

RECIPE = passed_on(
    "--recipe",
    str,
    "Recipe",
    "default or paper. An answering prompt, or a study, brings its own.",
    "NAME",
    "default",
)
SET = passed_on(
    "--set", list[str], "Recipe", "Override a setting of docs/settings.md.", "KEY=VALUE"
)
STEPS = passed_on("--steps", int, "Recipe", "The most training steps.", "N")
PROMPT_LENGTH = passed_on("--prompt-length", int, "Recipe", "Tokens in a fresh prompt.", "N")
SEED = passed_on("--seed", int, "Recipe", "Drives training only.", "N", 0)

DEVICE = passed_on("--device", str, "Hardware", "auto, cpu, cuda, cuda:N or mps.", "NAME", "auto")
PRECISION = passed_on(
    "--precision",
    str,
    "Hardware",
    "fp32, bf16 or int8. On a GPU, training prefers bf16.",
    "NAME",
    "fp32",
)
ENGINE = passed_on("--engine", str, "Hardware", "auto, fast or transformers.", "NAME", "auto")

METRIC = passed_on("--metric", metrics.Metric, "Output", "The score to analyse.", default="em")
NO_BASELINES = passed_on(
    "--no-baselines", bool, "Output", "Skip the in-context baseline, and a search's classifier."
)
LOG_DIR = passed_on("--log-dir", Path, "Output", "Write TensorBoard logs.", "DIR")
CHECKPOINT_SECONDS = passed_on(
    "--checkpoint-seconds", float, "Output", "Save progress this often. A rerun resumes.", "N", 30
)
OVERWRITE = passed_on("--overwrite", bool, "Output", "Replace an existing output.")


def inherited(*flags: Parameter) -> list[Parameter]:
    """With no default, for where a prompt or a study brings its own value."""
    return [one.replace(default=None) for one in flags]


READING = (  # The arguments of `load_task`.
    COLUMN,
    FORMAT,
    EVIDENCE,
    LABELS,
    TEMPLATE,
    NO_CONTEXT,
    ENCODING,
    SHEET,
    DATA_SEED,
    NO_HEADER,
    ABSTAIN,
    NO_ANSWER_MARKER,
)
HARDWARE = (DEVICE, PRECISION, ENGINE)
ANSWERING = (MODEL, *HARDWARE, *inherited(RECIPE), SET)
STUDY = (LIMIT, DEVICE, STEPS, PROMPT_LENGTH, *inherited(PRECISION, ENGINE, SEED))
TRAINING = (
    FROM_TEXT,
    FROM_EXAMPLES,
    ALL_ROWS,
    NO_BASELINES,
    LOG_DIR,
    LIMIT,
    MODEL,
    DEVICE,
    *inherited(PRECISION),
    ENGINE,
    RECIPE,
    STEPS,
    PROMPT_LENGTH,
    SET,
    SEED,
    CHECKPOINT_SECONDS,
    OVERWRITE,
)


def shared(**groups: Sequence[Parameter]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command whole groups of flags, since Typer reads only one function's signature.

    A group's flags take the place of the command's parameter of that name, which then gets their
    values as `Options`.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**values: Any) -> None:
            for name, group in groups.items():
                values[name] = _as_options({one.name: values.pop(one.name) for one in group})
            command(**values)

        own = signature(command).parameters.values()
        every = [one for parameter in own for one in groups.get(parameter.name, [parameter])]
        run.__doc__ = command.__doc__
        run.__signature__ = Signature(every)  # type: ignore[attr-defined]
        return run

    return decorate


def _as_options(values: Options) -> Options:
    options: Options = {}
    for name, value in values.items():
        match name:
            case "column":
                options["columns"] = columns_from(value)
            case "format":
                options["answer_format"] = value
            case "no_answer_marker":
                options["no_answer_markers"] = value or ()
            case "no_baselines":
                options["baselines"] = not value
            case "set" | "steps" | "prompt_length":
                options["settings"] = settings_from(values.get("set")) | {
                    key: values[key]
                    for key in ("steps", "prompt_length")
                    if values.get(key) is not None
                }
            case _:
                options[name] = value
    return options


def settings_from(assignments: list[str] | None) -> dict[str, Any]:
    return dict(_pairs("--set", assignments))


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
