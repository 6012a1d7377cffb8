"""Read a table of scores, such as the paper's or a study's `scores.csv`, and one of tasks."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    model_validator,
)

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import column_key
from promptgraft.data.readers import read_records
from promptgraft.data.records import as_text
from promptgraft.data.splits import SPLITS
from promptgraft.errors import InputError
from promptgraft.evaluation.metrics import Metric
from promptgraft.inputs import check_file
from promptgraft.settings import ScoringRule
from promptgraft.studies.manifest import RIVALS
from promptgraft.studies.results import Cost
from promptgraft.studies.table import KINDS, Place, Results, SeedResult, TaskFacts, by_size
from promptgraft.validation import validate


def _in_digits(count: str) -> str:
    number = re.sub(r"[,. ](?=\d{3}\b)", "", count).replace(",", ".")
    scientific = re.fullmatch(r"\d+(\.\d+)?[Ee]\+?\d\d?", number)
    return f"{Decimal(number):f}" if scientific else number


# A spreadsheet may have saved 35,8 for a score, and 60,094 or 7.8E+04 for a size.
Percent = Annotated[
    float,
    Field(ge=0, le=100),
    BeforeValidator(lambda n: n.replace(",", ".").removesuffix("%").strip()),
]
Count = Annotated[NonNegativeInt, BeforeValidator(_in_digits)]
Number = Annotated[float, Field(ge=0), BeforeValidator(lambda n: n.replace(",", "."))]
# Undo the apostrophe that keeps a name from being a formula.
Name = Annotated[str, BeforeValidator(lambda name: re.sub(r"^'(?=\s*[=+@-])", "", name))]
_LOWER = BeforeValidator(str.lower)


def _kind(name: str) -> str:
    """One of ours in any spelling, or else the name of the caller's own method."""
    ours = {column_key(kind): kind for kind in KINDS}
    return ours.get(column_key(name), name)


_OURS = [kind for kind in KINDS if kind not in RIVALS]  # A name such as lora-16 is no slip.
KindName = Annotated[Name, AfterValidator(_kind)]


class _ScoreRow(BaseModel):
    kind: KindName
    source: Name | None = None
    target: Name
    em: Percent | None = None
    f1: Percent | None = None
    seed: int = 0
    n: Count | None = None
    no_prompt_em: Percent | None = None
    trivial_baseline: Name = "best trivial"
    trivial_em: Percent | None = None
    trivial_f1: Percent | None = None
    mode: str | None = None
    scoring: Annotated[ScoringRule, _LOWER] = "squad"
    warnings: str | None = None
    train_rows: Count | None = None
    trained_parameters: Count | None = None
    input_tokens: Number | None = None
    written_only: bool = False

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.kind not in KINDS and (
            near := get_close_matches(self.kind.lower(), _OURS, 1, 0.85)
        ):
            raise ValueError(
                f"the kind {self.kind!r} looks like {near[0]!r}. Spell it so, or give your own "
                "method a name that is less alike."
            )
        if self.kind not in KINDS and self.source not in (None, self.target):
            self.kind, self.source = f"{self.kind} from {self.source}", None
        elif self.kind not in ("zero_shot", "transfer"):
            if self.source not in (None, self.target):
                raise ValueError(f"a {self.kind} score has no source. Leave that cell blank.")
            self.source = None
        elif self.source in (None, self.target):
            raise ValueError(f"a {self.kind} score needs a source other than its target.")
        return self


class _TaskRow(BaseModel):
    task: Name
    answer_format: Annotated[AnswerFormat, _LOWER] | None = None
    evidence: Annotated[Evidence, _LOWER] | None = None
    train: Count | None = None
    valid: Count | None = None
    test: Count | None = None


_Row = TypeVar("_Row", bound=BaseModel)


def read_scores(path: Path, metric: Metric) -> Results:
    rows = list(table_rows(path, _ScoreRow, "kind"))
    # Ours come first, to give the tasks' facts.
    rows.sort(key=lambda one: one[1].kind not in KINDS)
    scored = [(where, row) for where, row in rows if getattr(row, metric) is not None]
    if not scored:
        raise InputError(f"{path} has no {metric!r} scores. Add that column, or change --metric.")
    sizes = {row.train_rows for _, row in scored}
    if len(sizes) > 1 and not all(sizes):
        where = next(where for where, row in scored if not row.train_rows)
        raise InputError(f"{where}: train_rows is blank, though other rows have it. Fill it in.")
    return by_size(sizes, partial(_at_size, path.name, metric, scored, len(rows) - len(scored)))


def _at_size(
    file: str, metric: Metric, rows: list[tuple[str, _ScoreRow]], blank: int, size: int | None
) -> Results:
    scored = [(where, row) for where, row in rows if (row.train_rows or None) == size]
    runs: dict[Place, dict[int, SeedResult]] = {}
    tasks: dict[str, TaskFacts] = {}
    for where, row in _completed(scored):
        cell = runs.setdefault((row.kind, row.source, row.target), {})
        if row.seed in cell:
            raise InputError(
                f"{where}: this {row.kind} score for {row.target} is listed twice. Keep one, or "
                "tell them apart in a `seed` column."
            )
        scores = row.model_dump(include={"em", "f1"}, exclude_none=True)
        spent = row.trained_parameters
        cost = None if spent is None else Cost(spent, None, row.input_tokens)
        cell[row.seed] = SeedResult(scores, [row.warnings] if row.warnings else [], cost=cost)
        facts = _facts(row)
        known = tasks.setdefault(row.target, facts)
        if (known.mode, known.scoring, known.rows) != (facts.mode, facts.scoring, facts.rows):
            raise InputError(
                f"{where}: {row.target} is scored in two answer modes, under two rules, or on two "
                "numbers of rows, which cannot be compared. Put each in a file of its own."
            )
    for _, row in scored:
        if metric == "em" and row.no_prompt_em is not None:
            runs.setdefault(
                ("no_prompt", None, row.target), {row.seed: SeedResult({"em": row.no_prompt_em})}
            )
    named = {source: None for _, source, _ in runs if source}
    results = Results(
        name=file,
        sources=[*(name for name in tasks if name in named), *(n for n in named if n not in tasks)],
        targets=list(tasks),
        tasks=tasks,
        runs=runs,
        seeds=sorted({seed for cell in runs.values() for seed in cell}),
        metric=metric,
        train_rows=size,
        written_only=frozenset(r.source for _, r in scored if r.source and r.written_only),
    )
    return replace(results, warnings=_doubts(results, blank))


def _completed(rows: list[tuple[str, _ScoreRow]]) -> Iterator[tuple[str, _ScoreRow]]:
    """A row of the caller's own method takes what it leaves blank from its target's other rows.
    With no seed, it stands for each of theirs."""
    ours = [row for _, row in rows if row.kind in KINDS]
    for where, row in rows:
        if row.kind in KINDS:
            yield where, row
            continue
        by_seed = {one.seed: one for one in ours if one.target == row.target}
        blank = {"seed", "mode", "scoring", "n"} - row.model_fields_set
        like = [*by_seed.values()][: None if "seed" in blank else 1] or [row]
        yield from ((where, row.model_copy(update=one.model_dump(include=blank))) for one in like)


def _doubts(results: Results, blank: int) -> list[str]:
    doubts = [f"Left out {blank} row(s) with a blank score."] if blank else []
    whole = len(results.pairs) * len(results.seeds)
    if absent := whole - sum(len(results.at("transfer", *pair)) for pair in results.pairs):
        doubts.append(f"{absent} of the {whole} transfer scores of its tasks and seeds are absent.")
    spellings: dict[str, str] = {}
    for name in dict.fromkeys([*results.targets, *results.sources]):
        first = spellings.setdefault(column_key(unicodedata.normalize("NFKC", name)), name)
        if first != name:
            doubts.append(
                f"{first!r} and {name!r} are read as two tasks. If not, spell them alike."
            )
    cells = results.runs.values()
    if all(run.scores[results.metric] <= 1 for cell in cells for run in cell.values()):
        doubts.append("No score is above 1. Scores are read as running from 0 to 100.")
    return doubts


def with_task_facts(results: Results, path: Path) -> Results:
    """Its formats and evidence levels replace the results' own. Its sizes only fill gaps."""
    tasks, listed = dict(results.tasks), set()
    used = list(dict.fromkeys([*results.targets, *results.sources]))
    for where, row in table_rows(path, _TaskRow, "task"):
        if row.task in listed:
            raise InputError(f"{where}: {row.task} is listed twice. Keep one.")
        listed.add(row.task)
        if row.task in used:
            known = results.facts(row.task)
            tasks[row.task] = replace(
                known,
                answer_format=row.answer_format or known.answer_format,
                evidence=row.evidence or known.evidence,
                rows={**row.model_dump(include=set(SPLITS), exclude_none=True), **known.rows},
            )
    absent = [name for name in used if name not in listed]
    if absent == used:
        raise InputError(
            f"{path} lists none of {', '.join(used)}. Spell the tasks as the scores do."
        )
    warnings = [f"{path.name} does not list {', '.join(absent)}."] if absent else []
    return replace(results, tasks=tasks, warnings=[*results.warnings, *warnings])


def _facts(row: _ScoreRow) -> TaskFacts:
    trivial = {"em": (row.trivial_baseline, row.trivial_em), "f1": ("best trivial", row.trivial_f1)}
    return TaskFacts(
        rows={} if row.n is None else {"test": row.n},
        mode=row.mode,
        scoring=row.scoring,
        trivial={metric: (name, n) for metric, (name, n) in trivial.items() if n is not None},
    )


def table_rows(path: Path, schema: type[_Row], first_column: str) -> Iterator[tuple[str, _Row]]:
    check_file(path, "file or study folder")
    fields = {column_key(name): name for name in schema.model_fields}
    wanted = ", ".join(list(schema.model_fields)[:6])
    no_column = InputError(f"{path} has no {first_column!r} column. Its header needs: {wanted}.")
    # The readers find a header by its question column, so this table's first one stands in.
    try:
        records = read_records(path, ReadOptions(columns={"question": first_column}))
    except InputError as error:
        if "--column" not in str(error):
            raise InputError(str(error).partition(", or name its encoding")[0]) from None
        raise no_column from None
    if not any(column_key(name) == first_column for record in records for name in record.fields):
        raise no_column
    for record in records:
        cells: dict[str, Any] = {
            fields[key]: as_text(value, record.where, name)
            for name, value in record.fields.items()
            if (key := column_key(name)) in fields
        }
        given = {name: text for name, text in cells.items() if text}
        yield record.where, validate(schema, given, record.where)
