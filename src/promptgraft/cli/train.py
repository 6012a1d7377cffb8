from typing import Annotated

from typer import Argument

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import (
    print_in_context,
    print_json,
    print_scores,
    print_tables,
    print_warnings,
    say,
)


@flags.shared(reading=flags.READING, options=flags.TRAINING)
def command(
    *,
    task: flags.TaskPath,
    reading: flags.Options,
    out: flags.PromptOut,
    more_tasks: Annotated[
        list[str] | None, Argument(metavar="TASK", help="More tasks, for one prompt on them all.")
    ] = None,
    source: flags.From = None,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Train a prompt from scratch, other prompts or written text."""
    tasks = [promptgraft.load_task(path, **reading) for path in (task, *(more_tasks or ()))]
    result = promptgraft.train(tasks, out, source=source, **options)
    if as_json:
        print_json(training_json(result))
    else:
        print_training(result)
    print_warnings(result.warnings)  # Again: the audit's have scrolled away by now.


def training_json(result: "promptgraft.Training") -> dict[str, object]:
    record = result.prompt.provenance
    start = record.model_dump(include={"parents", "written"}) if record else {}
    return {**vars(result), "prompt": result.prompt.name, **start}


def print_training(result: "promptgraft.Training") -> None:
    kind = "cross-validated" if result.folds else "validation"
    for name in result.tasks or [""]:
        scored = result.tasks.get(name, result)
        title = f"{scored.n:,} {kind} rows, answer mode: {scored.mode}, layout: {result.layout}"
        scores = [(f"prompt of step {result.kept_step}", scored.validation)]
        print_scores(f"{name}: {title}" if name else title, scores, scored.baselines)
        print_in_context(scored.in_context_examples)
    print_tables(result.breakdown.tables() if result.breakdown else {})
    say(f"\n{result.method}")
    record = result.prompt.provenance
    assert record is not None
    if len(record.parents) > 1:
        weights = ", ".join(f"{parent.name} {parent.weight:.2f}" for parent in record.parents)
        say(f"The sources' weights are: {weights}.")
    if record.abstain_below is not None:
        say(f"It says that there is no answer below a confidence of {record.abstain_below:.3g}.")
    chose = "" if result.folds else "These rows chose the prompt. "
    say(f"\nWrote {result.prompt.name}. {chose}For a score on new rows, use `promptgraft eval`.")
