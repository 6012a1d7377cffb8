from typing import Annotated

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_table, print_warnings, say
from promptgraft.prompts.similarity import MEASURES


@flags.shared(options=[flags.MODEL, *flags.HARDWARE])
def command(
    *,
    prompts: Annotated[list[str], Argument(metavar="PROMPT...", help="Two prompts or more.")],
    neurons: Annotated[
        bool, Option(help="Skip the overlap of neurons, which needs the model.")  # --no-neurons
    ] = True,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Compare prompts, pair by pair."""
    result = promptgraft.similarity(prompts, neurons=neurons, **options)
    if as_json:
        print_json(result)
    else:
        _show(result)
    print_warnings(result.warnings)


def _show(result: "promptgraft.Similarity") -> None:
    names = dict.fromkeys(name for pair in result.pairs for name in (pair.first, pair.second))
    numbers = {name: number for number, name in enumerate(names, 1)}
    for name, number in numbers.items():
        say(f"{number}: {name}")
    rows = []
    for pair in result.pairs:
        values = [getattr(pair, measure) for measure in MEASURES]
        shown = ["n/a" if value is None else f"{value:.3f}" for value in values]
        rows.append([f"{numbers[pair.first]} and {numbers[pair.second]}", *shown])
    print_table("Similarity", ["prompts", *MEASURES.values()], rows)
