"""The model card of an exported adapter."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from promptgraft.data.encoding import Tokens
from promptgraft.data.metrics import Score
from promptgraft.prompts.provenance import Provenance


@dataclass(frozen=True)
class CardScores:
    """All as the card's own code answers."""

    where: str  # The rows, in words.
    task: str
    score: Score
    baselines: Mapping[str, Score]
    warnings: Sequence[str]


@dataclass(frozen=True)
class Card:
    model: str
    revision: str | None  # The hub's commit. A folder has none.
    encoder_decoder: bool
    length: int
    record: Provenance | None
    input_text: str  # With a placeholder for each field.
    verdicts: Sequence[Tokens]  # For a right and a wrong option, if each is judged by itself.
    answer_start: Tokens
    max_input_tokens: int
    generation: Mapping[str, Any]  # The arguments of `generate`.
    tidy_spaces: bool
    scores: CardScores | None


def render_card(card: Card) -> str:
    environment = Environment(
        loader=PackageLoader("promptgraft.reporting"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "python": repr}
    return environment.get_template("card.md").render(**vars(card))


def _as_text(value: object) -> str:
    """Markdown shows an entity as its character, and never reads it as markup."""
    return re.sub(
        r"[^\w ,.'()%/=-]|_", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split())
    )
