from typing import Annotated

from typer import Argument

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_in_context, print_json, print_scores, print_warnings, say


@flags.with_task
def command(
    task: "promptgraft.Task",
    out: flags.PromptOut,
    more_tasks: Annotated[
        list[str] | None, Argument(metavar="TASK", help="More tasks, for one prompt on them all.")
    ] = None,
    source: flags.From = None,
    from_text: flags.FromText = None,
    from_examples: flags.FromExamples = None,
    all_rows: flags.AllRows = False,
    no_baselines: flags.NoBaselines = False,
    log_dir: flags.LogDir = None,
    limit: flags.Limit = None,
    model: flags.Model = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    engine: flags.Engine = "auto",
    recipe: flags.Recipe = "default",
    steps: flags.Steps = None,
    prompt_length: flags.PromptLength = None,
    assignments: flags.Set = None,
    seed: flags.Seed = 0,
    checkpoint_seconds: flags.CheckpointSeconds = 30,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Train a prompt from scratch, other prompts or written text."""
    result = promptgraft.train(
        [task, *(more_tasks or ())],
        out,
        source=source,
        from_text=from_text,
        from_examples=from_examples,
        all_rows=all_rows,
        baselines=not no_baselines,
        log_dir=log_dir,
        model=model,
        recipe=recipe,
        settings=flags.settings_from(assignments, steps, prompt_length),
        seed=seed,
        limit=limit,
        device=device,
        precision=precision,
        engine=engine,
        checkpoint_seconds=checkpoint_seconds,
        overwrite=overwrite,
    )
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
        own = result.tasks.get(name, result)
        title = f"{own.n:,} {kind} rows, answer mode: {own.mode}, layout: {result.layout}"
        scores = [(f"prompt of step {result.kept_step}", own.validation)]
        print_scores(f"{name}: {title}" if name else title, scores, own.baselines)
        print_in_context(own.in_context_examples)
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
