"""Typer's commands, with our own help, and a warning for each unused flag.

Only what the command line alone shows is judged here. The API judges the rest.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

from promptgraft.cli.flags import columns_from, settings_from
from promptgraft.cli.help import print_help, usage_of
from promptgraft.progress import UnusedRule, announce, announce_unused

_TABLE = ("--column", "--no-header", "--sheet")
_TASK = (*_TABLE, "--encoding", "--format", "--labels", "--no-context", "--data-seed", "--limit")
_MODEL = ("--model", "--device", "--precision", "--engine")
_WORKERS = ("--ray", "--workers", "--threads", "--checkpoint-seconds")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*usage_of(self), "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Only the parser can tell a typed flag from its default, and sees one that is repeated.
        values, _, order = self.make_parser(ctx).parse_args(args=[*args])
        left = super().parse_args(ctx, args)
        typed: Counter[Any] = Counter(p for p in order if p.param_type_name == "option")
        repeated = [
            flag.opts[0]
            for flag, times in typed.items()
            if times > 1 and not (flag.multiple or flag.is_flag)
        ]
        given = {flag.opts[0]: values[flag.name] for flag in typed}
        _warn_of_unused_flags(str(self.name), given, repeated)
        return left


class Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)


def _warn_of_unused_flags(command: str, typed: Mapping[str, Any], repeated: Iterable[str]) -> None:
    """`typed` has the value of each flag on the command line, by the flag's first name."""
    announce(f"{flag} takes one value, so only the last has an effect." for flag in repeated)
    announce_unused(typed, _rules(command, typed))
    for setting in settings_from(typed.get("--set")):
        flag = f"--{setting.replace('_', '-')}"
        if flag in ("--steps", "--prompt-length") and flag in typed:
            announce([f"--set {setting} has no effect: {flag} replaces it."])
    if command == "ask" and "--file" in typed and "answer" in columns_from(typed.get("--column")):
        announce(["--column answer has no effect: ask reads no answers. To score, use eval."])


def _rules(command: str, typed: Mapping[str, Any]) -> list[UnusedRule]:
    one_question = command == "ask" and "--file" not in typed
    return [
        (command in ("eval", "forgetting"), ["--evidence"], f"{command} does not record it"),
        (one_question, [*_TABLE, "--overwrite"], "there is no --file of questions"),
        (one_question and "--context-file" not in typed, ["--encoding"], "no file is read"),
        (
            one_question and "--no-context" in typed,
            ["--context", "--context-file"],
            "--no-context hides the context",
        ),
        (typed.get("--neurons") is False, _MODEL, "--no-neurons loads no model"),
        ("--plan" in typed, _WORKERS, "--plan runs no job, and estimates for this process alone"),
        (command == "convert" and "--task" not in typed, _TASK, "there is no --task to score"),
        (
            command == "convert"
            and typed.get("--to", "promptgraft") == "promptgraft"
            and "--model" not in typed,
            ["--device"],
            "no model is loaded",
        ),
    ]
