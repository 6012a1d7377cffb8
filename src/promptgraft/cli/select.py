from typing import Annotated

from typer import Argument, Option

import promptgraft
from promptgraft.api.tasks import as_task
from promptgraft.cli import flags
from promptgraft.cli.output import (
    print_json,
    print_scores,
    print_table,
    print_tables,
    print_warnings,
    say,
)
from promptgraft.cli.train import print_training, training_json
from promptgraft.training.choosing import FRESH_START, standing_rows

_SURE = 0.975  # Two-sided, since the same rows chose the winner.


@flags.shared(reading=flags.READING, options=flags.TRAINING)
def command(
    *,
    task: flags.TaskPath,
    reading: flags.Options,
    out: flags.PromptOut,
    sources: Annotated[
        list[str] | None,
        Option(
            "--source", metavar="PROMPT", help="A prompt, or a folder of prompts or of a study."
        ),
    ] = None,
    more_sources: Annotated[
        list[str] | None, Argument(metavar="PROMPT", help="More sources.")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(metavar="N", help="The search's time. By default 15, or no search with `--source`."),
    ] = None,
    repeat: Annotated[
        str | None,
        flags.flag("--repeat", "Recipe", "Follow the plan that this prompt records.", "PROMPT"),
    ] = None,
    update: Annotated[
        str | None,
        Option(metavar="PROMPT", help="Train this prompt further, and say whether that helped."),
    ] = None,
    no_built_in: Annotated[
        bool, flags.flag("--no-built-in", "Start", "Search without the built-in sources.")
    ] = False,
    budget: Annotated[
        int | None,
        flags.flag(
            "--budget",
            "Recipe",
            "Limit a race of `--source` alone. By default a fifth of training every source.",
            "STEPS",
        ),
    ] = None,
    from_sources: flags.From = None,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Train a task's prompt from the best start, and say whether to use it."""
    # A shell expands `--source prompts/*` to one flag and further arguments.
    all_sources = [*(sources or ()), *(more_sources or ())]
    earlier = [promptgraft.load_prompt(update)] if update else []
    result = promptgraft.select(
        as_task(task, earlier, **reading),
        all_sources or None,
        out,
        minutes=minutes,
        repeat=repeat,
        update=next(iter(earlier), None),
        built_in=not no_built_in,
        from_sources=from_sources,
        budget=budget,
        **options,
    )
    if as_json:
        print_json({**vars(result), "training": training_json(result.training)})
    elif result.search:
        _print_search(result)
    else:
        _print_race(result)
        print_training(result.training)
    print_warnings(result.training.warnings)


def _print_search(result: "promptgraft.Selection") -> None:
    search, training = result.search, result.training
    assert search is not None
    start = result.ranking[0].source
    labels = {
        "winner": f"trained from {start}" if start else "trained prompt",
        "examples in the input": f"{training.in_context_examples} example(s) in the input",
    }
    title = f"{search.model}, layout {training.layout}, on {training.n:,} held-out rows"
    scores = [(labels.get(name, name), score) for name, score in search.scores.items()]
    print_scores(title, scores, {})
    print_tables(training.breakdown.tables() if training.breakdown else {})
    say(f"\n{training.method}\nWrote {training.prompt.name}.\n")
    say(search.advice, "bold")


def _print_race(result: "promptgraft.Selection") -> None:
    header, *rows = standing_rows(result.ranking)
    print_table("The race", header, rows)
    verdict = f"Start from {result.winner}." if result.winner else "Do not transfer."
    rival = result.ranking[1].source or FRESH_START
    close = "" if result.confidence >= _SURE else " That is too close to call: either may do."
    say(f"\n{verdict}", "bold")
    if result.winner_file not in (None, result.winner):
        say(f"Its file is {result.winner_file}")
    say(
        f"By the held-out rows, it is {result.confidence:.0%} sure that the winner was ahead of "
        f"{rival}.{close} An early lead need not last.\n"
        f"The race took {result.race_steps:,} steps, against {result.steps_for_all:,} to transfer "
        "from every source with no early stop. Finishing the winner took "
        f"{result.finishing_steps:,} more."
    )
