"""The model cards of an exported adapter and of an exported model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from promptgraft.prompts.provenance import Provenance, Score
from promptgraft.text.encoding import Ranking
from promptgraft.text.tokens import Tokens


@dataclass(frozen=True)
class CardScores:
    """All as the card's own code answers."""

    where: str  # The rows, in words.
    task: str
    scoring: str  # The rule.
    score: Score
    baselines: Mapping[str, Score]
    warnings: Sequence[str]


@dataclass(frozen=True)
class Card:
    model: str | None  # A hub id. A local folder is not named.
    revision: str | None  # The hub's commit. A folder has none.
    encoder_decoder: bool
    model_class: str  # In `transformers`.
    length: int
    record: Provenance | None
    input_text: str  # With a placeholder for each field.
    opening: Tokens  # The tokens before the prompt. The adapter holds them, so the input must not.
    adds_tokens: bool  # Whether the tokenizer adds its special tokens. A chat's text has its own.
    ranking: Ranking | None  # If the code ranks options.
    answer_lead: str
    end_token: int
    meanings: Mapping[str, str]  # What a generated letter, yes or no stands for.
    answer_start: Tokens
    max_input_tokens: int
    generation: Mapping[str, Any]  # The arguments of `generate`.
    tidy_spaces: bool
    scores: CardScores | None


@dataclass(frozen=True)
class ModelCard:
    model: str | None
    revision: str | None
    model_class: str
    answer_start: Tokens  # Empty for a decoder-only model.
    prompts: Mapping[str, Mapping[str, Any]]  # As in prompts.json.
    scores: Mapping[str, CardScores]


def render_card(card: Card | ModelCard) -> str:
    environment = Environment(
        loader=PackageLoader("promptgraft.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "python": repr}
    name = "card.md" if isinstance(card, Card) else "model_card.md"
    return environment.get_template(name).render(**vars(card))


def _as_text(value: object) -> str:
    """Markdown shows an entity as its character, and never reads it as markup."""
    return re.sub(
        r"[^\w ,.'()%/=-]|_", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split())
    )
