"""Which inputs to keep in one batch, for a backbone that computes a shared beginning once."""

from collections.abc import Sequence
from dataclasses import dataclass

from promptgraft.text.tokens import Tokens, common_length


@dataclass
class Family:
    """Inputs that are mostly the same text, such as the questions about one context."""

    members: list[int]
    added: list[int]  # Each one's tokens that the one before does not have.
    longest: int  # Neither counts the tokens that all families begin with.


def families(inputs: Sequence[Tokens]) -> list[Family]:
    """The longest first."""
    order = sorted(range(len(inputs)), key=inputs.__getitem__)  # Like beginnings are neighbours.
    trunk = common_length(inputs[order[0]], inputs[order[-1]])
    found: list[Family] = []
    before: Tokens = ()
    for index in order:
        own = inputs[index][trunk:]
        shared = common_length(before, own)
        if not found or 2 * shared < len(own):
            found.append(Family([index], [len(own)], len(own)))
        else:
            found[-1].members.append(index)
            found[-1].added.append(len(own) - shared)
            found[-1].longest = max(found[-1].longest, len(own))
        before = own
    return sorted(found, key=lambda family: -family.longest)
