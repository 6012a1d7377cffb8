"""Typer's commands, with our own help, and a word on each flag that does nothing."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from promptgraft.cli.help import print_help, usage_of
from promptgraft.cli.unused_flags import warn_of_idle_flags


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
        warn_of_idle_flags(
            str(self.name),
            {flag.opts[0]: values[flag.name] for flag in typed},
            [
                f.opts[0]
                for f, times in typed.items()
                if times > 1 and not (f.multiple or f.is_flag)
            ],
        )
        return left


class Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)
