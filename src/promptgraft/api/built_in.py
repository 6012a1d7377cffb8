"""List the source prompts that ship with the package."""

from promptgraft.prompts.builtin import BuiltInSource, built_in_sources


def list_sources() -> list[BuiltInSource]:
    """The built-in source prompts. Each name can be given wherever a prompt is wanted."""
    return [*built_in_sources().values()]
