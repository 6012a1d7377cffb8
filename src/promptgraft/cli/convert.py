from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import promptgraft
from promptgraft.api.tasks import as_task
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, say


@flags.shared(
    reading=[one for one in flags.READING if one not in (flags.EVIDENCE, flags.TEMPLATE)],
    options=[flags.LIMIT, flags.MODEL, flags.DEVICE, flags.OVERWRITE],
)
def command(
    *,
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
    reading: flags.Options,
    options: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Import any readable prompt, or export one as a PEFT adapter or inside a model folder."""
    scored = task and as_task(task, [promptgraft.load_prompt(prompt)], **reading)
    path = promptgraft.convert(
        prompt, out, to=to, also=also or (), task=scored, allow_rows=allow_rows, **options
    )
    if as_json:
        print_json({"out": path, "format": to})
    else:
        say(f"Wrote {path}.")
