from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, say


def command(
    prompt: Annotated[
        str,
        Argument(metavar="PROMPT", help="A .safetensors, .pkl or .npy file, or a PEFT adapter."),
    ],
    out: Annotated[
        Path, Argument(metavar="OUT", help="The .safetensors file, or the folder to write.")
    ],
    to: Annotated[
        Literal["promptgraft", "peft", "model"],
        Option(help="A prompt file, a PEFT adapter, or a model folder that any server runs."),
    ] = "promptgraft",
    also: Annotated[
        list[str] | None,
        Option(metavar="PROMPT", help="Another prompt for the same model folder."),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            "--task",
            metavar="TASK",
            help="Score the first prompt on these test rows, for the model card.",
        ),
    ] = None,
    allow_rows: Annotated[
        bool, Option("--allow-rows", help="Export a prompt although it holds training rows.")
    ] = False,
    column: flags.Column = None,
    no_header: flags.NoHeader = False,
    answer_format: flags.Format = None,
    labels: flags.Labels = None,
    no_context: flags.NoContext = False,
    abstain: flags.Abstain = False,
    no_answer_markers: flags.NoAnswerMarker = None,
    encoding: flags.Encoding = "utf-8",
    sheet: flags.Sheet = None,
    data_seed: flags.DataSeed = 0,
    limit: flags.Limit = None,
    model: flags.Model = None,
    device: flags.Device = "auto",
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Import any readable prompt, or export one as a PEFT adapter or inside a model folder."""
    load_task = flags.task_loader(
        column,
        answer_format,
        labels=labels,
        no_context=no_context,
        abstain=abstain,
        no_answer_markers=no_answer_markers,
        encoding=encoding,
        sheet=sheet,
        data_seed=data_seed,
        no_header=no_header,
    )
    path = promptgraft.convert(
        prompt,
        out,
        to=to,
        also=also or (),
        task=task and load_task(task),
        model=model,
        limit=limit,
        allow_rows=allow_rows,
        device=device,
        overwrite=overwrite,
    )
    if as_json:
        print_json({"out": path, "format": to})
    else:
        say(f"Wrote {path}.")
