from pathlib import Path
from typing import Annotated

from typer import Option

import promptgraft
from promptgraft.api.tasks import as_task
from promptgraft.cli import flags
from promptgraft.cli.output import (
    print_in_context,
    print_json,
    print_scores,
    print_table,
    print_tables,
    print_warnings,
)
from promptgraft.evaluation.baselines import NO_PROMPT


@flags.shared(
    reading=flags.READING,
    options=[flags.NO_BASELINES, flags.LIMIT, flags.SPLIT, *flags.ANSWERING, flags.OVERWRITE],
)
def command(
    *,
    task: flags.TaskPath,
    reading: flags.Options,
    prompts: Annotated[
        list[str] | None, Option("--prompt", help="A trained prompt's file or adapter.")
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's result as JSON Lines.")
    ] = None,
    mistakes: Annotated[
        Path | None, Option(metavar="FILE", help="Write the wrong rows as .csv, the surest first.")
    ] = None,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Score prompts, or the bare model, beside the baselines."""
    loaded = [*map(promptgraft.load_prompt, prompts or ())]
    evaluation = promptgraft.evaluate(
        as_task(task, loaded, **reading),
        loaded,
        predictions=predictions,
        mistakes=mistakes,
        **options,
    )
    if as_json:
        print_json(evaluation)
    else:
        print_evaluation(evaluation)
    print_warnings(evaluation.all_warnings)


def print_evaluation(evaluation: "promptgraft.Evaluation") -> None:
    print_scores(
        f"{evaluation.task}: {evaluation.n:,} rows of split '{evaluation.split}' on "
        f"{evaluation.model}, answer mode: {evaluation.mode}, layout: {evaluation.layout}, "
        f"scoring rule: {evaluation.scoring}",
        [(result.prompt, result) for result in evaluation.results if result.prompt],
        evaluation.baselines,
    )
    print_in_context(evaluation.in_context_examples)
    named = [(result.prompt or NO_PROMPT, result) for result in evaluation.results]
    kinds = [
        (f"{name}: {kind}", score)
        for name, result in named
        for kind, score in result.by_kind.items()
    ]
    if kinds:
        print_scores("By kind of row", kinds, {})
    print_tables(evaluation.breakdown_tables)
    rows = [
        [
            name,
            "-" if confidence.auroc is None else f"{confidence.auroc:.2f}",
            *(f"{s.em:.1f} / {s.f1:.1f}" for s in (confidence.top_50, confidence.top_80)),
        ]
        for name, result in named
        if (confidence := result.confidence)
    ]
    if rows:
        title = "Confidence, on the rows answered. AUROC is 0.5 by chance, and 1 if it is perfect"
        print_table(title, ["", "AUROC", "EM / F1, surest 50%", "surest 80%"], rows)
