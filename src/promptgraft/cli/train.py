from pathlib import Path
from typing import Annotated

from typer import Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_scores, print_warnings, say


@flags.with_task
def command(
    task: "promptgraft.Task",
    out: Annotated[Path, Option(metavar="FILE", help="The .safetensors file to write.")],
    source: Annotated[
        str | None, Option("--from", metavar="PROMPT", help="Start from this prompt.")
    ] = None,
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
    """Train a prompt, from scratch or from a source."""
    result = promptgraft.train(
        task,
        out,
        source=source,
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
    return {**vars(result), "prompt": result.prompt.name}


def print_training(result: "promptgraft.Training") -> None:
    title = f"{result.n:,} validation rows, answer mode: {result.mode}, layout: {result.layout}"
    scores = [(f"prompt of step {result.kept_step}", result.validation)]
    print_scores(title, scores, result.baselines)
    if (record := result.prompt.provenance) and record.abstain_below is not None:
        say(f"\nIt says that there is no answer below a confidence of {record.abstain_below:.3g}.")
    say(
        f"\nWrote {result.prompt.name}. These rows chose the prompt, so use `promptgraft eval` for "
        "a test score."
    )
