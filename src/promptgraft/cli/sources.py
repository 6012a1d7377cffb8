from itertools import groupby

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_table, say


def command(as_json: flags.Json = False) -> None:
    """List the built-in source prompts, with their data and scores."""
    sources = promptgraft.list_sources()
    if as_json:
        print_json({"sources": sources})
        return
    for (model, layout), group in groupby(sources, lambda one: (one.model, one.layout)):
        members = [*group]
        rows = [
            [one.name, one.trivial_f1, one.bare_f1, one.f1, _gain(*one.gain_interval)]
            for one in members
        ]
        header = ["source", "no model", "bare", "F1", "gain (95%)"]
        print_table(f"{model}, layout {layout}", header, rows)
        say("")
        for one in members:
            data = ", ".join(credit.title for credit in one.data)
            say(f"{one.name}: {one.purpose}. Data: {data}. Scored on {one.held_out_rows:,} rows.")
    credits = {credit.title: credit for one in sources for credit in one.data}
    rows = [[one.title, one.makers, one.licence] for one in credits.values()]
    print_table("Their data", ["data set", "made by", "licence"], rows)
    say("\nThe scores are on held-out rows of each source's own data. Yours will differ.")


def _gain(low: float, high: float) -> str:
    return f"{low:+.1f} to {high:+.1f}"
