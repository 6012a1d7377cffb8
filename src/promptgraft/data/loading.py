"""A file, a folder, a data set on the hub or rows in memory, to a `Task` or to questions."""

import os
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from promptgraft.data.answer_format import open_label_warnings, settle_answers
from promptgraft.data.catalog import CATALOG, CatalogTask, catalog_task
from promptgraft.data.example import Example, Task
from promptgraft.data.fields.parsing import ParsedFile, parse_records
from promptgraft.data.fields.raw_rows import RawRow
from promptgraft.data.fields.sheets import unlabelled_tail
from promptgraft.data.options import ReadOptions
from promptgraft.data.readers import read_in_place, read_records, read_table, warn_of_unused_options
from promptgraft.data.readers.opening import decode_text
from promptgraft.data.seen_rows import input_fingerprint, row_mark
from promptgraft.data.split_files import SplitFiles, folder_files
from promptgraft.data.splits import apply_split_rule, split_lone_file, splits_named_in
from promptgraft.errors import InputError
from promptgraft.inputs import check_file, check_readable
from promptgraft.progress import announce
from promptgraft.validation import validate

HUB_PREFIX = "hf://"


def default_name(data: object, no_context: bool) -> str:
    name = "rows"
    if isinstance(data, str) and data.startswith(HUB_PREFIX):
        name = "".join(data.split("/")[4:5]).partition("@")[0]
    elif isinstance(data, str | os.PathLike):
        path = Path(os.path.abspath(data))
        name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return f"{name.removesuffix('-noctx')}-noctx" if no_context else name


def is_folder(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and os.path.isdir(os.path.expanduser(data))


def in_catalog(data: object, no_context: bool) -> CatalogTask | None:
    """A file or folder of the same name comes first."""
    if isinstance(data, str) and data in CATALOG and not os.path.exists(data):
        return catalog_task(data, no_context)
    return None


class Earlier(NamedTuple):
    """What a prompt's first rows settle about further ones."""

    question: str | None = None  # Of a sheet, whatever its answer column is now called.
    abstains: bool = False  # Like the option, but the unlabelled end of a sheet is left out.
    has_open_answers: bool = False  # Then a few recurring ones in a sheet are no closed set.


_NO_EARLIER = Earlier()


def read_task(
    data: object,
    options: ReadOptions,
    data_seed: int,
    name: str | None = None,
    *,
    like: Earlier = _NO_EARLIER,
    keep_cells: bool = False,
) -> Task:
    named_by_folder = name is None and is_folder(data)
    name = name or default_name(data, options.no_context)
    if entry := in_catalog(data, options.no_context):
        data, options, keep_cells = entry, entry.read_options(options), False
    files, warnings = _parse_files(data, options, like.question)
    labelled = _labelled(files, options, warnings)
    kept = [file for split in labelled.values() for file in split]
    warnings += [warning for file in kept for warning in file.warnings]
    read_rows = sum(len(file.rows) for file in kept)
    abstain, question = options.keeps_unanswerable or like.abstains, kept[0].question
    for file in kept if question and not options.keeps_unanswerable else ():
        warnings += _drop_unlabelled_tail(file)
    by_split = {split: [row for file in labelled[split] for row in file.rows] for split in labelled}
    every = [row for split in by_split.values() for row in split]
    answer_columns = kept[0].columns.get("answer", ())
    blanks = [row for row in every if not (row.answers or row.unlabelled)]
    if question and blanks and not abstain:
        abstain = True
        warnings.append(
            f"{len(blanks):,} row(s) have a blank {answer_columns[0]!r} (the first: "
            f"{blanks[0].where}), which is taken to mean that the text has none. If they are only "
            "unlabelled, delete them."
        )

    def is_used(row: RawRow) -> bool:
        return bool(row.answers) or (abstain and not row.unlabelled)

    used = [row for row in every if is_used(row)]
    stays_open = bool(question and like.question and like.has_open_answers)
    answer_format, labels = settle_answers(used, options, answer_columns, stays_open)
    if question and answer_format == "freeform" and not (options.answer_format or stays_open):
        warnings += open_label_warnings(answer_columns)
    if options.labels and not any(any(row.choices) for row in every):
        announce([f"--labels has no effect: {name} has no choices."])
    left_out = [row for row in every if not is_used(row)]
    warnings += _left_out_warnings(left_out)

    given = {
        split: tuple(
            _example(row, number, keep_cells)
            for number, row in enumerate(rows, start=1)
            if is_used(row)
        )
        for split, rows in by_split.items()
    }
    unsplit = given["train"] if given.keys() == {"train"} else ()
    if unsplit:
        splits, split_warnings = split_lone_file(unsplit, data_seed)
        warnings += split_warnings
    else:
        splits = apply_split_rule(given, data_seed)
    if options.no_context:  # After splitting, so both forms of a task have the same test rows.
        unsplit = _without_context(unsplit)
        splits = {split: _without_context(rows) for split, rows in splits.items()}
    return Task(
        name=name,
        answer_format=answer_format,
        format_stated=options.answer_format is not None,
        evidence=options.evidence or ("none" if options.no_context else None),
        splits=splits,
        unsplit=unsplit,
        dev_is_test="valid" in given and "test" not in given,
        labels=labels,
        template=options.template,
        no_context=options.no_context,
        data_seed=data_seed,
        columns=kept[0].columns,
        left_out=read_rows - len(every) + len(left_out),
        warnings=tuple(warnings),
        abstain=abstain,
        named_by_folder=named_by_folder,
        valid_is_drawn="train" in given and len(given) == 2,
        question=question,
        named_columns={} if entry else _named_columns(kept[0], options),
        no_answer_markers=options.no_answer_markers,
    )


def _named_columns(file: ParsedFile, options: ReadOptions) -> dict[str, str | list[str]]:
    if not file.question:
        return options.columns
    return {"question": "", **{role: [*file.columns[role]] for role in ("context", "answer")}}


def _drop_unlabelled_tail(file: ParsedFile) -> list[str]:
    if not (count := unlabelled_tail([not row.answers for row in file.rows])):
        return []
    first = file.rows[-count].where
    del file.rows[-count:]
    return [
        f"Left out the last {count:,} row(s), from {first}, as not labelled yet. If a blank means "
        "that the text has no answer, pass --abstain."
    ]


def _left_out_warnings(rows: list[RawRow]) -> list[str]:
    warnings = []
    if blank := [row for row in rows if not row.unlabelled]:
        warnings.append(
            f"Left out {len(blank):,} row(s) with a blank or unanswerable answer (the first: "
            f"{blank[0].where}). To keep them as questions that have no answer, pass --abstain."
        )
    if unlabelled := [row for row in rows if row.unlabelled]:
        warnings.append(
            f"Left out {len(unlabelled):,} row(s) whose answer was thrown out or is not given yet "
            f"(the first: {unlabelled[0].where})."
        )
    return warnings


def _example(row: RawRow, number: int, keep_cells: bool) -> Example:
    make = partial(  # Twice through this is quicker than once through `replace`.
        Example,
        row.id or str(number),
        row.question,
        row.answers,
        row.context,
        tuple(filter(None, row.choices)),
        row.candidate,
    )
    cells = row.cells if keep_cells else None
    return make(input_fingerprint(make()), row.written_context, number, cells=cells)


def _without_context(examples: tuple[Example, ...]) -> tuple[Example, ...]:
    return tuple(
        replace(example, context="", written_context="", mark_with_context=row_mark(example))
        for example in examples
    )


def _labelled(
    files: dict[str, list[ParsedFile]], options: ReadOptions, warnings: list[str]
) -> dict[str, list[ParsedFile]]:
    """Drop a test split that has no answers, as public ones often do. Refuse any other such."""
    labelled: dict[str, list[ParsedFile]] = {}
    reference = next(iter(files.get("train") or files.get("valid") or ()), None)
    for split, parts in files.items():
        unlabelled = [part for part in parts if not _has_answers(part, reference)]
        if split == "test" and len(files) > 1 and len(unlabelled) == len(parts):
            warnings.append(f"{parts[0].name} has no answers, so it is not used.")
        elif not unlabelled:
            labelled[split] = parts
        else:
            raise unlabelled[0].missing_answers(options)
    for role in ("question", "context", "choices", "candidate"):
        parts = [part for split in labelled.values() for part in split]
        lacking = [part for part in parts if role not in part.columns]
        if 0 < len(lacking) < len(parts) and not (role == "context" and options.no_context):
            raise InputError(
                f"{lacking[0].name} has no {role} column, though the task's other files do. "
                "Give every file the same columns."
            )
    return labelled


def _has_answers(file: ParsedFile, reference: ParsedFile | None) -> bool:
    """A file whose labels are hidden must not pass off another column as its answers."""
    if reference and (answer_columns := set(file.columns.get("answer", ()))):
        usual = set(reference.columns.get("answer", ()))
        passed_over = usual and usual <= set(file.columns["ignored"])
        if passed_over or answer_columns <= set(reference.columns.get("choices", ())) - usual:
            return False
    return any(row.answers for row in file.rows)


def _parse_files(
    data: object, options: ReadOptions, question: str | None
) -> tuple[dict[str, list[ParsedFile]], list[str]]:
    """Each split's files. Data that names no splits counts as train, to be split later."""
    parse = partial(parse_records, options=options, question=question)
    if not isinstance(data, str | os.PathLike | CatalogTask):
        files: dict[str, list[ParsedFile]] = {}
        tables: Mapping[Any, Any] = data if isinstance(data, Mapping) else {"train": data}
        for key, table in tables.items():
            splits = splits_named_in(str(key))
            if len(splits) != 1:
                raise InputError(
                    f"{key!r} is not a split. Pass a list of rows, or a dictionary from "
                    "'train', 'valid' and 'test' to such lists."
                )
            name = f"the {key} data" if tables is data else "the data"
            records = read_table(table, name, options)
            files.setdefault(splits.pop(), []).append(parse(records, name))
        if not files:
            raise InputError("There are no rows in the data. Pass some.")
        warn_of_unused_options("the data", [], options)
        return files, []

    paths_by_split, warnings = _find_files(data)
    name = data.repository if isinstance(data, CatalogTask) else os.fspath(data)
    all_paths = [path for paths in paths_by_split.values() for path in paths]
    warn_of_unused_options(name, all_paths, options)
    return {
        split: [parse(read_records(path, options), str(path)) for path in paths]
        for split, paths in paths_by_split.items()
    }, warnings


def _find_files(data: str | os.PathLike[str] | CatalogTask) -> tuple[SplitFiles, list[str]]:
    if isinstance(data, CatalogTask):
        from promptgraft.data.hub import catalog_files  # Slow to import.

        return catalog_files(data), []
    if os.fspath(data).startswith(HUB_PREFIX):
        from promptgraft.data.hub import hub_files

        return hub_files(os.fspath(data))
    path = Path(data).expanduser()
    if not path.exists():
        close = get_close_matches(path.name.lower(), CATALOG, n=1, cutoff=0.75)
        hint = f" Or did you mean the catalog's task {close[0]!r}?" if close else ""
        raise InputError(f"{path}: no such file or folder. Check the path.{hint}")
    check_readable(path)
    files, warnings = folder_files(path) if path.is_dir() else ({"train": [path]}, [])
    if data in CATALOG:
        warnings.append(f"Read the local folder {data}, and not the catalog's task of that name.")
    return files, warnings


def read_questions(
    data: object, options: ReadOptions, question: str | None = None
) -> tuple[list[Example], list[str]]:
    """An example for each row that is to be answered, and so needs no answer. Also returns any
    warning. A row with no question keeps its place. `question` is asked of a sheet's texts."""
    options = options.model_copy(update={"columns": {**options.columns, "answer": ""}})
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        check_file(path)
        name, records = str(path), read_in_place(path, options)
        warn_of_unused_options(name, [path], options)
    else:
        name = "the questions"
        records = read_table(data, name, options)
        warn_of_unused_options(name, [], options)
    parsed = parse_records(records, name, options, question)
    if not parsed.rows:
        raise InputError(f"{name}: every question is blank. Fill them in.")
    by_place = {row.where: row for row in parsed.rows}
    examples = []
    for number, record in enumerate(records, start=1):
        if (row := by_place.get(record.where)) is None:
            identifier = parsed.blank_question_ids.get(record.where) or str(number)
            examples.append(Example(identifier, "", (), cells=record.fields))
            continue
        choices = tuple(filter(None, row.choices))
        if len(choices) == 1:
            raise InputError(f"{row.where}: there is one choice. Give two or more, or none.")
        example = Example(
            id=row.id or str(number),
            question=row.question,
            answers=(),
            context="" if options.no_context else row.context,
            choices=choices,
            candidate=row.candidate,
            written_context="" if options.no_context else row.written_context,
            cells=record.fields,
        )
        examples.append(example)
    blank = len(records) - len(by_place)
    notice = [f"{blank:,} row(s) have no question, so their answers are blank."] if blank else []
    return examples, [*parsed.warnings, *notice]


def read_document(path: Path, encoding: str) -> str:
    """With its line endings as they are, so that a span counts the file's own characters."""
    check_file(path)
    content = path.read_bytes()
    if content.startswith((b"%PDF", b"PK\x03\x04")):
        raise InputError(f"{path} is not plain text. Save its text as a .txt file.")
    text = decode_text(content, path, validate(ReadOptions, {"encoding": encoding}, "Data options"))
    if "\0" in text or not text.strip():
        raise InputError(
            f"{path} is empty, or not {encoding} text. Check it, or name its --encoding."
        )
    return text
