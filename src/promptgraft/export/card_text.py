"""The model cards of an exported adapter and of an exported model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from promptgraft.prompts.provenance import Provenance, Score
from promptgraft.text.tokens import Tokens


@dataclass(frozen=True)
class CardScores:
    where: str  # The rows, in words.
    task: str
    scoring: str  # The rule.
    score: Score
    baselines: Mapping[str, Score]
    warnings: Sequence[str]
    is_recorded: bool = False  # By training. Otherwise they were measured for the card.


@dataclass(frozen=True)
class Card:
    model: str | None  # A hub id. A local folder is not named.
    revision: str | None  # The hub's commit. A folder has none.
    model_class: str  # In `transformers`.
    answer_start: Tokens  # Empty for a decoder-only model.
    prompts: Mapping[str, Mapping[str, Any]]  # As in prompts.json. An adapter's one is named "".


@dataclass(frozen=True)
class AdapterCard(Card):
    length: int
    record: Provenance | None
    input_start: Tokens  # The special tokens before an input's text, and those after it.
    input_end: Tokens
    opening: int  # Tokens before the prompt. The adapter holds them, so the input must not.
    scores: CardScores | None


@dataclass(frozen=True)
class ModelCard(Card):
    original_tokens: int  # The rows that its output layer had.
    scores: Mapping[str, CardScores]


def render_card(card: AdapterCard | ModelCard) -> str:
    environment = Environment(
        loader=PackageLoader("promptgraft.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "python": repr}
    name = "card.md" if isinstance(card, AdapterCard) else "model_card.md"
    return environment.get_template(name).render(**vars(card))


def _as_text(value: object) -> str:
    """Markdown shows an entity as its character, and never reads it as markup."""
    return re.sub(
        r"[^\w ,.'()%/=-]|_", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split())
    )
