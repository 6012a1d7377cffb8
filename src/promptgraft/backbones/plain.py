"""What the two backbones that run a `transformers` model as it is have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from promptgraft.backbones.protocol import (
    Decoding,
    Query,
    Written,
    require_finite,
    require_positions,
)
from promptgraft.backbones.seeded_draws import SeededDraws
from promptgraft.backbones.tokenizer import stated_positions
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.text.tokens import Tokenizer, Tokens

_BATCH_TOKENS = 8192
_SCORED_AT_ONCE = 8
# What `transformers` calls the activation of a feed-forward block, or of its gate.
_ACTIVATIONS = {"act", "act_fn", "activation_fn", "activation", "gelu_impl"}


class PlainModel(ABC):
    engine = "transformers"
    shares_prefix = False
    answer_start: Tokens = ()

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer,
        identity: ModelIdentity,
        configuration: str,
        device: torch.device,
        precision: str,
    ) -> None:
        self.tokenizer = tokenizer
        self.identity = identity
        self.configuration = configuration
        self.device = device
        self.precision = precision
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
        self.model = model.requires_grad_(False).to(device, dtype)
        self._lock = threading.RLock()

    @property
    def training_tokens(self) -> int | None:
        return None

    def token_embeddings(self) -> torch.Tensor:
        return self._embeddings_of(range(len(self.model.get_input_embeddings().weight)))

    def batch_rows(self, input_tokens: int, answers: int, logit_rows: int) -> int:
        # Every beam or option gets its own copy of the input. A row of logits is as large as
        # about eight tokens' activations.
        return _BATCH_TOKENS // (input_tokens * answers + 8 * logit_rows)

    @abstractmethod
    def answer_logits(
        self,
        queries: Sequence[Query],
        answers: Sequence[Sequence[Tokens]],
        dropout: torch.Generator | None = None,
    ) -> torch.Tensor: ...

    @abstractmethod
    def generate(self, queries: Sequence[Query], decoding: Decoding) -> list[Tokens]:
        """By `transformers`, each with the token that ended it."""

    @torch.no_grad()
    def write(self, queries: Sequence[Query], decoding: Decoding) -> list[Written]:
        """Scored in a second pass: `generate` would keep every step's logits for the batch."""
        answers = self.generate(queries, decoding)
        log_probabilities = []
        for first in range(0, len(queries), _SCORED_AT_ONCE):
            batch = answers[first : first + _SCORED_AT_ONCE]
            logits = self.answer_logits(queries[first : first + len(batch)], [[a] for a in batch])
            tokens = [token for answer in batch for token in answer]
            scores = logits.log_softmax(-1)[range(len(tokens)), tokens].cpu()
            lengths = [len(answer) for answer in batch]
            log_probabilities += [float(part.sum()) for part in scores.split(lengths)]
        return list(map(Written, answers, log_probabilities))

    @contextmanager
    def _running(self, dropout: torch.Generator | None = None) -> Iterator[None]:
        """One thread at a time: the model's mode, hooks and generation settings are shared."""
        with self._lock, SeededDraws(dropout) if dropout else nullcontext():
            self.model.train(bool(dropout))
            yield

    def _embeddings_of(self, tokens: Sequence[int]) -> torch.Tensor:
        """By the module and not its weight: some models scale their embeddings there."""
        ids = torch.tensor(tokens, dtype=torch.long, device=self.device)
        rows: torch.Tensor = self.model.get_input_embeddings()(ids)
        return rows

    def _check_length(self, tokens: int) -> None:
        limit = stated_positions(self.model.config)
        require_positions(self.identity.name, limit, tokens)

    @torch.no_grad()
    def _pre_activations(
        self, decoder: Any, queries: Sequence[Query], run: Callable[[Query], object]
    ) -> torch.Tensor:
        """At the last position of each query's run. Empty where the blocks have unusual names."""
        found: list[torch.Tensor] = []

        def record(_: object, inputs: tuple[torch.Tensor, ...]) -> None:
            found.append(inputs[0].flatten(0, -2)[-1].to(torch.float32, copy=True))

        with self._lock, ExitStack() as hooks:
            for name, module in decoder.named_modules():
                if name.rpartition(".")[2] in _ACTIVATIONS:
                    hooks.enter_context(module.register_forward_pre_hook(record))
            for query in queries:
                run(query)
        if len({row.shape for row in found}) != 1:
            return torch.zeros(len(queries), 0, 0)
        return torch.stack(found).view(len(queries), -1, len(found[0]))


def through_end(tokens: Sequence[int], ends: Set[int]) -> Tokens:
    last = next((i for i, token in enumerate(tokens) if token in ends), len(tokens))
    return tuple(tokens[: last + 1])


def decoding_options(decoding: Decoding) -> dict[str, Any]:
    def checked(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        require_finite(scores)
        return scores

    options: dict[str, Any] = {
        "logits_processor": [checked],
        "max_new_tokens": decoding.max_new_tokens,
        "num_beams": decoding.beams,
        "no_repeat_ngram_size": decoding.no_repeat_ngram,
    }
    if decoding.must_write:
        options["min_new_tokens"] = 1
    if decoding.beams > 1:
        options["length_penalty"] = decoding.length_penalty
    return options
