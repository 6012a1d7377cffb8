from typing import Annotated

from typer import Option

import promptgraft
from promptgraft.api.tasks import as_task
from promptgraft.cli import flags
from promptgraft.cli.evaluate import print_evaluation
from promptgraft.cli.output import print_json, print_warnings, say

_SHOWN = 5


@flags.shared(
    reading=flags.READING, options=[flags.METRIC, flags.LIMIT, flags.SPLIT, *flags.ANSWERING]
)
def command(
    *,
    task: flags.TaskPath,
    reading: flags.Options,
    before: Annotated[str, Option(metavar="PROMPT", help="The source prompt.")],
    after: Annotated[str, Option(metavar="PROMPT", help="The prompt trained from it.")],
    vanilla: Annotated[
        str | None,
        Option(metavar="PROMPT", help="One trained afresh, to compare."),
    ] = None,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Measure what a prompt forgot of its source."""
    result = promptgraft.forgetting(
        as_task(task, [promptgraft.load_prompt(after)], **reading),
        before,
        after,
        vanilla=vanilla,
        **options,
    )
    if as_json:
        print_json(result)
    else:
        _show(result)
    print_warnings(result.evaluation.all_warnings)


def _show(result: "promptgraft.Forgetting") -> None:
    print_evaluation(result.evaluation)
    if result.rate is None or result.interval is None:
        say("\nThe first prompt gets no row right, so there is nothing to forget.", "bold")
    else:
        low, high = result.interval
        say(
            f"\nForgot {result.rate:.1%} (95% interval {low:.1%} to {high:.1%}): "
            f"{result.lost:g} of the {result.correct_before:g} rows that were right before.",
            "bold",
        )
    if result.vanilla_rate is not None:
        say(f"The vanilla prompt misses {result.vanilla_rate:.1%} of those rows.")
    for title, examples in (("Lost", result.lost_examples), ("Gained", result.gained_examples)):
        more = f" (the first {_SHOWN}; --json lists all)" if len(examples) > _SHOWN else ""
        say(f"\n{title}: {len(examples):,}{more}", "bold")
        for example in examples[:_SHOWN]:
            say(f"  {example.question}\n    accepted: {' | '.join(example.answers)}")
            say(f"    before:   {example.before}\n    after:    {example.after}")
