from pathlib import Path
from typing import Annotated

from typer import Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.study import show_study


def command(
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder.")] = Path("demo-study"),
    limit: flags.Limit = None,
    model: Annotated[
        str | None, Option(help="Another model, which trains its own sources on three tasks.")
    ] = None,
    device: flags.Device = "auto",
    precision: flags.StudyPrecision = None,
    engine: flags.StudyEngine = None,
    steps: flags.Steps = None,
    prompt_length: flags.PromptLength = None,
    seed: flags.StudySeed = None,
    as_json: flags.Json = False,
) -> None:
    """Set a built-in source against a fresh start, on synthetic data."""
    study = promptgraft.demo(
        out,
        model=model,
        settings=flags.settings_from(None, steps, prompt_length),
        seed=seed,
        limit=limit,
        device=device,
        precision=precision,
        engine=engine,
    )
    show_study(study, as_json)
