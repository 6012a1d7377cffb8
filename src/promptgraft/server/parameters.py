"""Other services' parameters, of which only some values can be honoured."""

from collections.abc import Callable, Mapping
from typing import Any

from promptgraft.server.errors import RefusalError

Rule = Callable[[Any], bool]


def anything(_: Any) -> bool:
    return True


def only(*values: Any) -> Rule:
    return lambda value: value in values


def checked(given: Any, what: str, rules: Mapping[str, Rule]) -> dict[str, Any]:
    """Without its nulls, which stand for the default."""
    if not isinstance(given, dict):
        raise RefusalError(400, f"{what} must be a JSON object.")
    found = {name: value for name, value in given.items() if value is not None}
    for name, value in found.items():
        if name not in rules or not rules[name](value):
            which = f"That value of {name}" if name in rules else f"The parameter {name[:100]}"
            raise RefusalError(
                400,
                f"{which} cannot be honoured: a prompt answers as it was scored. Leave it out.",
                name[:100],
            )
    return found
