"""Look through refused rows for flags that read them. Each guess is tried before it is offered."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from promptgraft.data.cells import bare_offsets, cell_text
from promptgraft.data.columns import USUAL_NAMES, listed
from promptgraft.data.drafts import DraftReader
from promptgraft.data.limits import MAX_NESTING
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import CONTROL, column_key
from promptgraft.data.printed import parse_printed
from promptgraft.data.records import ColumnError, Record, column_flag, is_blank, plain
from promptgraft.data.table import Table
from promptgraft.data.verdicts import names_no_gold, verdict_columns
from promptgraft.errors import InputError

SAMPLE_ROWS = 100
_TRIES = 12
_MAX_PATHS = 200
_LONG_TEXT = 40  # Mean characters from which a column may be a context.
_HINTS = {  # Beyond the usual names: too vague to act on unasked, and good enough to suggest.
    "question": "problem stem",
    "context": "positivectxs ctxs passages paragraphs documents content",
    "answer": "annotations annotation responses reply solution expected spans entities accept "
    "userinput",
}
_TEXT_STEPS = ("text", "value", "choices", "content", "spans")
_BOOKKEEPING = re.compile(
    r"(?i:(.*[\W_])?(ids?|idx|uuid|users?|hash|status|at|by|time|start|end|offset|score|type|name))"
)
_ASKS = re.compile(r"(?is).*[?？]\W*|(wh(o|at|en|ere|ich|y)|how) .*")  # noqa: RUF001
_SWITCH = re.compile("True|False")
_LABEL = re.compile(r"\(?([A-Za-z]|\d)\)?")

Leaves = dict[str, list[list[str]]]  # For each path, the texts that each row has there.


def with_working_flags(
    error: ColumnError, sample: Sequence[Record], options: ReadOptions
) -> InputError:
    found = working_flags(sample, options)
    return InputError(f"{error.where}: {error.cause}. {found or error.fix}")


def working_flags(sample: Sequence[Record], options: ReadOptions) -> str | None:
    """A sentence that ends in the flags, and shows what they read so that a bad guess is seen."""
    table = Table(sample)
    verdicts = verdict_columns(table)
    leaves = {path: rows for path, rows in _leaves(sample).items() if path not in verdicts}
    given: dict[str, str | list[str]] = dict(options.columns)
    tried: set[tuple[str, str]] = set()
    for _ in range(_TRIES):
        trial, taken = options.model_copy(update={"columns": given}), set[str]()
        try:
            reader = DraftReader(table, "", trial)
            drafts = [d for d in reader.drafts() if d.answers or given.get("answer") == ""]
            taken = {p for role, paths in reader.columns.items() if role != "answer" for p in paths}
            if drafts:
                break
            role = "answer"
        except ColumnError as error:
            role = error.role
        except InputError:  # The last guess is at fault, or the data is.
            if not tried:
                return None
        taken |= {name for other in given if other != role for name in listed(other, trial)}
        free = {p: rows for p, rows in leaves.items() if p not in taken and (role, p) not in tried}
        if (guess := _guess(role, free, leaves, options)) is None:
            return None
        given[role] = guess
        tried.add((role, guess))
    else:
        return None
    if not tried:
        return None
    if options.no_header or any(role == "question" for role, _ in tried):
        given = _completed(given, reader, leaves)
    flags = [column_flag(r, *([n] if isinstance(n, str) else n)) for r, n in given.items()]
    answer = f" and the answer {drafts[0].answers[0][:40]!r}" if drafts[0].answers else ""
    instead = ", in place of the columns you named," if options.columns else ""
    return (
        f"These flags{instead} read the question {drafts[0].question[:60]!r}{answer}: "
        + " ".join(["--no-header"] * options.no_header + flags)
    )


def context_path(name: str, sample: Sequence[Record]) -> str | None:
    """The column itself or a path into it, if that reads as a context of some length."""
    if names_no_gold(name):
        return None
    column = [Record("", {name: parse_printed(record.fields.get(name))}) for record in sample]
    leaves = _leaves(column)
    longest = max(leaves, key=lambda path: _prose(leaves[path]), default=None)
    if longest is None or _prose(leaves[longest]) < _LONG_TEXT:
        return None
    try:
        for record in column:
            cell_text(record.fields[name], "", "context")
    except InputError:
        return longest
    return name


def _completed(
    given: Mapping[str, str | list[str]], reader: DraftReader, leaves: Leaves
) -> dict[str, str | list[str]]:
    """With the choices and the context, which no error asks for."""
    columns, taken = dict(given), {path for paths in reader.columns.values() for path in paths}
    answer = reader.columns.get("answer", ("",))[0]
    inside = tuple(f"{path}." for path in (reader.table.locate(answer)[0], *taken))
    for role in ("choices", "context"):
        free = {p: v for p, v in leaves.items() if p not in taken and not p.startswith(inside)}
        if role in reader.columns or role in columns:
            continue
        if role == "choices" and reader.options.no_header:
            guess = ",".join(_option_numbers(free, leaves.get(answer), reader.columns["question"]))
        else:
            guess = _guess(role, free, leaves, reader.options, leaves.get(answer)) or ""
        trial = reader.options.model_copy(update={"columns": {**columns, role: guess}})
        try:
            DraftReader(reader.table, "", trial).drafts()
        except InputError:
            continue
        columns |= {role: guess} if guess else {}
        taken |= set(guess.split(","))
    return columns


def _guess(
    role: str,
    free: Leaves,
    leaves: Leaves,
    options: ReadOptions,
    answers: list[list[str]] | None = None,
) -> str | None:
    """The likeliest path: by its name, else by what it holds."""
    paths = [p for p in free if role == "id" or not _BOOKKEEPING.fullmatch(p.rpartition(".")[2])]
    if hinted := [path for path in paths if _name_rank(path, role)]:
        # Label Studio's ground_truth is a switch.
        hinted = [path for path in hinted if _share(free[path], _SWITCH) < 1] or hinted
        return max(hinted, key=lambda p: (_name_rank(p, role), _holds_text(p), _prose(free[p])))
    if role == "question":
        worded = [p for p in paths if _prose(free[p])] or paths
        return max(worded, key=lambda path: round(_share(free[path], _ASKS), 1), default=None)
    if role == "context":
        long = [p for p in paths if _prose(free[p]) >= _LONG_TEXT or _within(answers, free[p])]
        return max(long, key=lambda path: _prose(free[path]), default=None)
    if role != "answer":
        return None
    spans = [p for p in paths if any(_within(free[p], leaves[o]) for o in leaves if o != p)]
    if not options.no_header:
        return next(iter(spans or (paths if len(paths) == 1 else ())), None)
    labels = [p for p in paths if p != "1" and len(paths) > 2 and _share(free[p], _LABEL) == 1]
    short = [p for p in paths if _prose(free[p]) < _LONG_TEXT]
    return next(reversed(labels or spans or short or paths), None)


def _option_numbers(
    free: Leaves, answers: list[list[str]] | None, question: Sequence[str]
) -> list[str]:
    """The columns after the question, if the answers are letters, numbers or their texts."""
    after = [p for p in free if p.isdigit() and question[0].isdigit() and int(p) > int(question[0])]
    if lists := [p for p in after if all(len(texts) > 1 for texts in free[p])]:
        after = lists[:1]
    elif len(after) > 2 and _prose(free[after[0]]) > _LONG_TEXT + 3 * _prose(free[after[1]]):
        after = after[1:]  # The context.
    if len(after) < 2 and not lists:
        return []
    if answers is None:
        return after
    options = ([text for path in after for text in free[path][row]] for row in range(len(answers)))
    named = all(set(texts) <= set(row) for texts, row in zip(answers, options, strict=True))
    return after if named or _share(answers, _LABEL) == 1 else []


def _name_rank(path: str, role: str) -> int:
    """Higher for a surer name, at any step of the path. 0 for none."""
    groups = [*USUAL_NAMES[role], _HINTS.get(role, "")]
    steps = set(map(column_key, path.split(".")))
    ranks = (len(groups) - n for n, group in enumerate(groups) if steps & set(group.split()))
    return next(ranks, 0)


def _holds_text(path: str) -> bool:
    return path.rpartition(".")[2] in _TEXT_STEPS


def _prose(rows: list[list[str]]) -> float:
    return fmean(sum(len(text) for text in texts if " " in text) for texts in rows)


def _share(rows: list[list[str]], pattern: re.Pattern[str]) -> float:
    return fmean(pattern.fullmatch(texts[0]) is not None for texts in rows if texts)


def _within(parts: list[list[str]] | None, wholes: list[list[str]]) -> bool:
    """Whether most rows' text at one path stands in their longer text at another."""
    pairs = [(p[0], w[0]) for p, w in zip(parts or (), wholes, strict=False) if p and w]
    return 2 * sum(1 < len(p) < len(w) and p in w for p, w in pairs) > len(pairs)


def _leaves(sample: Sequence[Record]) -> Leaves:
    leaves: Leaves = {}
    for row, record in enumerate(sample):
        for path, text in _walk(record.fields, ()):
            if path not in leaves and len(leaves) < _MAX_PATHS and not names_no_gold(path):
                leaves[path] = [[] for _ in sample]
            if path in leaves:
                leaves[path][row].append(text)
    return leaves


def _walk(value: Any, steps: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, str]]:
    value = parse_printed(plain(value))
    if depth > MAX_NESTING or is_blank(value):
        return
    if isinstance(value, Mapping) and steps and (offsets := bare_offsets(value)):
        yield ".".join(steps), "-".join(map(str, offsets))  # Its tag is no answer.
    elif isinstance(value, Mapping):
        if steps and isinstance(control := value.get(CONTROL), str):
            steps, value = (*steps, control), {"value": value.get("value")}
        for key, inner in value.items():
            yield from _walk(inner, (*steps, str(key)), depth + 1)
    elif isinstance(value, list):
        for item in value[:SAMPLE_ROWS]:
            yield from _walk(item, steps, depth + 1)
    elif isinstance(value, str | int | float):
        yield ".".join(steps), str(value).strip()
