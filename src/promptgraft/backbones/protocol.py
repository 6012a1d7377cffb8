"""What the rest of the product needs from a frozen model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch

from promptgraft.errors import InputError, TrainingError
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.text.tokens import Tokenizer, Tokens


class Query(NamedTuple):
    """One input with its own prompt, so a batch can mix prompts of any lengths."""

    prompt: torch.Tensor  # [length, width] on the model's device; length 0 is the bare model
    tokens: Tokens
    place: int = 0  # The prompt stands before `tokens[place]`.
    dropout: int | None = None  # A seed turns it on. A batch has seeds for all, or for none.

    def draws(self) -> np.random.Generator:
        """For its dropout. Rows with one seed get different draws."""
        return np.random.default_rng(np.array([self.dropout, *self.tokens], dtype=np.uint32))


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int
    beams: int = 1
    length_penalty: float = 1.0
    no_repeat_ngram: int = 0
    # They end a decoder-only model's answer as its end token does.
    stop_tokens: Tokens = ()
    must_write: bool = False  # Its first token is never one that ends an answer.


class Written(NamedTuple):
    tokens: Tokens  # With the one that ended the answer, unless its length did.
    log_probability: float  # Of them all, as the model gives it before any token is banned.


def require_finite(scores: torch.Tensor) -> None:
    """Of [answers, candidates]. Left alone, NaN would pick the first one and pass for an answer."""
    if not scores.amax(-1).isfinite().all():
        raise TrainingError("The model's output is not finite. Use fp32, or another prompt.")


def require_positions(model: str, limit: int | None, tokens: int) -> None:
    if limit and 0 < limit < tokens:
        raise InputError(
            f"{model} has {limit:,} positions, and a row with its prompt needs "
            f"{tokens:,}. Lower max_input_tokens, max_answer_tokens or the prompt's length."
        )


def before_end(tokens: Iterable[int], *ends: int) -> Tokens:
    return tuple(takewhile(lambda token: token not in ends, tokens))


class Backbone(Protocol):
    """A query's result never depends on other threads, nor on the other queries of its batch. The
    one exception is the dropout of `transformers`, which is drawn for a whole batch."""

    identity: ModelIdentity
    configuration: str  # A digest of the settings that shape the model's output beside its weights.
    device: torch.device
    engine: str
    precision: str
    # Whether a batch's equal beginnings, such as its prompt, are computed and held only once.
    shares_prefix: bool

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def answer_start(self) -> Tokens:
        """What an encoder-decoder model's decoder is given before every answer."""

    @property
    def training_tokens(self) -> int | None:
        """The input tokens to hold gradients for at once, or None for a whole batch."""

    def token_embeddings(self) -> torch.Tensor:
        """[vocabulary, width]"""

    def batch_rows(self, input_tokens: int, answers: int, logit_rows: int) -> int:
        """How many queries to score at once, given each one's tokens, beams or options, and
        rows of logits. It may be 0 for a query that is over the budget by itself."""

    def answer_logits(
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
    ) -> torch.Tensor:
        """Teacher-forced logits for each query's answers: [all their tokens in order, vocabulary].

        They are float32, and differentiable in the prompts.
        """

    def write(self, queries: Sequence[Query], decoding: Decoding) -> list[Written]:
        """Each query's answer."""

    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        """The decoder's feed-forward pre-activations, or a gated block's gates, where it writes
        the answer's first token: [queries, layers, neurons]."""


@dataclass(eq=False, repr=False)
class LoadedModel:
    """What the plain backbones and the engines all hold."""

    model: Any
    tokenizer: Tokenizer
    identity: ModelIdentity
    configuration: str
    device: torch.device
    precision: str

    cpu_training_tokens: ClassVar[int | None] = None

    @property
    def training_tokens(self) -> int | None:
        return self.cpu_training_tokens if self.device.type == "cpu" else None
