from pathlib import Path
from typing import Annotated

from typer import Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.study import show_study


@flags.shared(options=flags.STUDY)
def command(
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder.")] = Path("demo-study"),
    model: Annotated[
        str | None, Option(help="Another model, which trains its own sources on three tasks.")
    ] = None,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Set a built-in source against a fresh start, on synthetic data."""
    show_study(promptgraft.demo(out, model=model, **options), as_json)
