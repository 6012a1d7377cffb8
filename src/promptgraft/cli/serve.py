import sys
from typing import Annotated

from typer import Argument, Option

from promptgraft.cli import flags
from promptgraft.cli.output import print_json, say


@flags.shared(hardware=flags.HARDWARE)
def command(
    *,
    prompts: Annotated[
        list[str],
        Argument(metavar="PROMPT_OR_FOLDER...", help="Each prompt is named after its file."),
    ],
    host: Annotated[
        str,
        Option(metavar="ADDRESS", help="Any but the loopback needs `PROMPTGRAFT_API_KEY` set."),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")
    ] = 8000,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="For prompts that do not say where theirs is."),
    ] = None,
    hardware: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Answer over HTTP, with any number of prompts on one model."""
    # Here, so that `--help` does not load torch.
    from promptgraft.backbones.for_prompts import Hardware
    from promptgraft.server.running import serve

    def on_ready(url: str, names: list[str]) -> None:
        if as_json:
            print_json({"url": url, "prompts": names})
        else:
            more = f" and {len(names) - 10:,} more" * (len(names) > 10)
            say(f"Serving {', '.join(names[:10])}{more} at {url}. Stop with Ctrl-C.")
        sys.stdout.flush()

    serve(prompts, host, port, model, Hardware(**hardware), on_ready)
