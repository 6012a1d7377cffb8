import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_json, print_table, say


def command(as_json: flags.Json = False) -> None:
    """List the paper's 16 tasks, which download on first use."""
    tasks = promptgraft.list_tasks()
    if as_json:
        print_json({"tasks": tasks})
        return
    rows = [
        [t.name, t.answer_format, t.evidence, *(f"{n:,}" for n in (t.train, t.valid, t.test))]
        for t in tasks
    ]
    print_table("The catalog", ["task", "format", "evidence", "train", "valid", "test"], rows)
    say("\nAny other data set on the hub works as hf://datasets/OWNER/NAME.")
