"""A file, a folder, a data set on the hub or rows in memory, to a `Task`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from promptgraft.data.answer_format import settle_answers
from promptgraft.data.catalog import CATALOG, CatalogTask, catalog_task
from promptgraft.data.drafts import Draft
from promptgraft.data.example import Example, Task
from promptgraft.data.options import ReadOptions
from promptgraft.data.readers import read_records, warn_of_unused_options
from promptgraft.data.readers.frames import read_rows
from promptgraft.data.readers.nesting import flatten
from promptgraft.data.seen_rows import input_fingerprint, row_mark
from promptgraft.data.sheets import Sheet, read_sheet
from promptgraft.data.split_files import SplitFiles, folder_files
from promptgraft.data.splits import apply_split_rule, split_lone_file, splits_named_in
from promptgraft.errors import InputError
from promptgraft.inputs import check_readable
from promptgraft.progress import announce

HUB_PREFIX = "hf://"


def default_name(data: object, no_context: bool) -> str:
    name = "rows"
    if isinstance(data, str) and data.startswith(HUB_PREFIX):
        name = "".join(data.split("/")[4:5]).partition("@")[0]
    elif isinstance(data, str | os.PathLike):
        path = Path(os.path.abspath(data))
        name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return f"{name.removesuffix('-noctx')}-noctx" if no_context else name


def in_catalog(data: object, no_context: bool) -> CatalogTask | None:
    """A file or folder of the same name comes first."""
    if isinstance(data, str) and data in CATALOG and not os.path.exists(data):
        return catalog_task(data, no_context)
    return None


def read_task(data: object, options: ReadOptions, data_seed: int, name: str | None = None) -> Task:
    name = name or default_name(data, options.no_context)
    if entry := in_catalog(data, options.no_context):
        data, options = entry, entry.read_options(options)
    sheets, warnings = _read_sheets(data, options)
    labelled = _labelled(sheets, options, warnings)
    kept = [sheet for split in labelled.values() for sheet in split]
    warnings += [warning for sheet in kept for warning in sheet.warnings]
    drafts = {split: [d for sheet in labelled[split] for d in sheet.drafts] for split in labelled}
    abstain = options.keeps_unanswerable

    def is_used(draft: Draft) -> bool:
        return bool(draft.answers) or (abstain and not draft.unlabelled)

    every = [draft for split in drafts.values() for draft in split]
    used, answer_columns = [*filter(is_used, every)], kept[0].columns.get("answer", ())
    answer_format, labels = settle_answers(used, options, answer_columns)
    if options.labels and not any(any(draft.choices) for draft in every):
        announce([f"--labels has no effect: {name} has no choices."])
    left_out = [*filterfalse(is_used, every)]
    warnings += _left_out_warnings(left_out)

    given = {
        split: tuple(_example(d, number) for number, d in enumerate(rows, start=1) if is_used(d))
        for split, rows in drafts.items()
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
        left_out=len(left_out),
        warnings=tuple(warnings),
        abstain=abstain,
        valid_is_drawn="train" in given and len(given) == 2,
    )


def _left_out_warnings(drafts: list[Draft]) -> list[str]:
    warnings = []
    if blank := [draft for draft in drafts if not draft.unlabelled]:
        warnings.append(
            f"Left out {len(blank):,} row(s) with a blank or unanswerable answer (the first: "
            f"{blank[0].where}). To keep them as questions that have no answer, pass --abstain."
        )
    if unlabelled := [draft for draft in drafts if draft.unlabelled]:
        warnings.append(
            f"Left out {len(unlabelled):,} row(s) whose answer was thrown out or is not given yet "
            f"(the first: {unlabelled[0].where})."
        )
    return warnings


def _example(draft: Draft, number: int) -> Example:
    make = partial(  # Twice through this is quicker than once through `replace`.
        Example,
        draft.id or str(number),
        draft.question,
        draft.answers,
        draft.context,
        tuple(filter(None, draft.choices)),
        draft.candidate,
    )
    return make(input_fingerprint(make()), draft.written_context, number)


def _without_context(examples: tuple[Example, ...]) -> tuple[Example, ...]:
    return tuple(
        replace(example, context="", written_context="", mark_with_context=row_mark(example))
        for example in examples
    )


def _labelled(
    sheets: dict[str, list[Sheet]], options: ReadOptions, warnings: list[str]
) -> dict[str, list[Sheet]]:
    """Drop a test split that has no answers, as public ones often do. Refuse any other such."""
    labelled: dict[str, list[Sheet]] = {}
    model = next(iter(sheets.get("train") or sheets.get("valid") or ()), None)
    for split, parts in sheets.items():
        unlabelled = [part for part in parts if not _has_answers(part, model)]
        if split == "test" and len(sheets) > 1 and len(unlabelled) == len(parts):
            warnings.append(f"{parts[0].name} has no answers, so it is not used.")
        elif not unlabelled:
            labelled[split] = parts
        else:
            raise unlabelled[0].missing_answers(options)
    for role in ("context", "choices", "candidate"):
        parts = [part for split in labelled.values() for part in split]
        lacking = [part for part in parts if role not in part.columns]
        if 0 < len(lacking) < len(parts) and not (role == "context" and options.no_context):
            raise InputError(
                f"{lacking[0].name} has no {role} column, though the task's other files do. "
                "Give every file the same columns."
            )
    return labelled


def _has_answers(sheet: Sheet, model: Sheet | None) -> bool:
    """A file whose labels are hidden must not pass off another column as its answers."""
    if model and (own := set(sheet.columns.get("answer", ()))):
        usual = set(model.columns.get("answer", ()))
        passed_over = usual and usual <= set(sheet.columns["ignored"])
        if passed_over or own <= set(model.columns.get("choices", ())) - usual:
            return False
    return any(draft.answers for draft in sheet.drafts)


def _read_sheets(data: object, options: ReadOptions) -> tuple[dict[str, list[Sheet]], list[str]]:
    """Each split's sheets. Data that names no splits counts as train, to be split later."""
    if not isinstance(data, str | os.PathLike | CatalogTask):
        sheets: dict[str, list[Sheet]] = {}
        tables: Mapping[Any, Any] = data if isinstance(data, Mapping) else {"train": data}
        for key, table in tables.items():
            splits = splits_named_in(str(key))
            if len(splits) != 1:
                raise InputError(
                    f"{key!r} is not a split. Pass a list of rows, or a dictionary from "
                    "'train', 'valid' and 'test' to such lists."
                )
            name = f"the {key} data" if tables is data else "the data"
            records = list(flatten(read_rows(table, name, options), options))
            if not records:
                raise InputError(f"There are no rows in {name}. Pass some.")
            sheets.setdefault(splits.pop(), []).append(read_sheet(records, name, options))
        if not sheets:
            raise InputError("There are no rows in the data. Pass some.")
        warn_of_unused_options("the data", [], options)
        return sheets, []

    files, warnings = _find_files(data)
    name = data.repository if isinstance(data, CatalogTask) else os.fspath(data)
    warn_of_unused_options(name, [file for paths in files.values() for file in paths], options)
    return {
        split: [read_sheet(read_records(file, options), str(file), options) for file in paths]
        for split, paths in files.items()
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
