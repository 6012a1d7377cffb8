from typing import Annotated

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_table, print_warnings, say
from promptgraft.prompts.similarity import MEASURES


def command(
    prompts: Annotated[list[str], Argument(metavar="PROMPT...", help="Two prompts or more.")],
    neurons: Annotated[
        bool, Option(help="Skip the overlap of neurons, which needs the model.")  # --no-neurons
    ] = True,
    model: flags.Model = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    engine: flags.Engine = "auto",
    as_json: flags.Json = False,
) -> None:
    """Compare prompts, pair by pair."""
    result = promptgraft.similarity(
        prompts, neurons=neurons, model=model, device=device, precision=precision, engine=engine
    )
    if as_json:
        print_json(result)
    else:
        numbers = {
            name: number
            for number, name in enumerate(
                dict.fromkeys(n for p in result.pairs for n in (p.first, p.second)), 1
            )
        }
        for name, number in numbers.items():
            say(f"{number}: {name}")
        rows = [
            [
                f"{numbers[pair.first]} and {numbers[pair.second]}",
                *("n/a" if (n := getattr(pair, m)) is None else f"{n:.3f}" for m in MEASURES),
            ]
            for pair in result.pairs
        ]
        print_table("Similarity", ["prompts", *MEASURES.values()], rows)
    print_warnings(result.warnings)
