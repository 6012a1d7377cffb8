from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_advice, print_json, print_warnings, say


@flags.shared(options=[flags.METRIC])
def command(
    *,
    results: Annotated[
        Path, Argument(metavar="RESULTS", help="A study's folder, or a CSV file of scores.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The report's folder.")],
    tasks: Annotated[
        Path | None, Option(metavar="CSV", help="Each task's format, evidence and sizes.")
    ] = None,
    compare: Annotated[
        Path | None, Option(metavar="RESULTS", help="A second study of the same tasks.")
    ] = None,
    train_rows: Annotated[
        int | None, Option(metavar="N", help="The size to analyse. By default the smallest.")
    ] = None,
    answers: Annotated[
        Path | None, Option(metavar="CSV", help="Your own methods' answers to the test rows.")
    ] = None,
    predictors: Annotated[
        Path | None, Option(metavar="CSV", help="Your own numbers for ranking the sources.")
    ] = None,
    options: flags.Options,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Move aside your files that are in the way.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Write report.html, summary.json, and each figure and table as a file."""
    report = promptgraft.report(
        results,
        out,
        tasks=tasks,
        compare=compare,
        train_rows=train_rows,
        answers=answers,
        predictors=predictors,
        overwrite=overwrite,
        **options,
    )
    if as_json:
        print_json({"report": report.page, **report.summary})
    else:
        for sentence in report.summary["findings"]:
            say(sentence)
        print_advice(report.summary["advice"], report.summary["advice_notes"])
        say(f"\nReport: {report.page}")
    print_warnings(report.summary["warnings"])
