"""A `transformers` model run as it is: for any model, and as the reference for the engines."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, NoRepeatNGramLogitsProcessor

from promptgraft.backbones.protocol import (
    Decoding,
    LoadedModel,
    Query,
    Written,
    require_finite,
    require_positions,
)
from promptgraft.backbones.seeded_draws import SeededDraws
from promptgraft.backbones.tokenizer import CausalText, stated_positions
from promptgraft.text.tokens import Tokens

_BATCH_TOKENS = 8192
_SCORED_AT_ONCE = 8
# What `transformers` calls the activation of a feed-forward block, or of its gate.
_ACTIVATIONS = {"act", "act_fn", "activation_fn", "activation", "gelu_impl"}

_Side = Literal["left", "right"]


@dataclass(eq=False, repr=False)
class PlainModel(LoadedModel, ABC):
    engine = "transformers"
    shares_prefix = False

    def __post_init__(self) -> None:
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[self.precision]
        self.model = self.model.requires_grad_(False).to(self.device, dtype)
        self.answer_start: Tokens = ()
        self._lock = threading.RLock()

    def token_embeddings(self) -> torch.Tensor:
        return self._embeddings_of(range(len(self.model.get_input_embeddings().weight)))

    def batch_rows(self, input_tokens: int, answers: int, logit_rows: int) -> int:
        # Every beam or option gets its own copy of the input. A row of logits is as large as
        # about eight tokens' activations.
        return _BATCH_TOKENS // (input_tokens * answers + 8 * logit_rows)

    @abstractmethod
    def answer_logits(
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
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

    @torch.no_grad()
    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        """At the last position of each query's run. Empty where the blocks have unusual names."""
        decoder = self.model.get_decoder() if self.model.config.is_encoder_decoder else self.model
        found: list[torch.Tensor] = []

        def record(_: object, inputs: tuple[torch.Tensor, ...]) -> None:
            found.append(inputs[0].flatten(0, -2)[-1].to(torch.float32, copy=True))

        with self._lock, ExitStack() as hooks:
            for name, module in decoder.named_modules():
                if name.rpartition(".")[2] in _ACTIVATIONS:
                    hooks.enter_context(module.register_forward_pre_hook(record))
            for query in queries:
                self.answer_logits([query], [[(self.tokenizer.end_token,)]])
        if len({row.shape for row in found}) != 1:
            return torch.zeros(len(queries), 0, 0)
        return torch.stack(found).view(len(queries), -1, len(found[0]))

    @contextmanager
    def _running(self, first: Query | None = None) -> Iterator[None]:
        """One thread at a time: the model's mode, hooks and generation settings are shared."""
        dropout = None
        if first and first.dropout is not None:
            dropout = torch.Generator(self.device).manual_seed(int(first.draws().integers(2**32)))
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


class ReferenceBackbone(PlainModel):
    """An encoder-decoder model. It is the T5 engine's plain twin."""

    def __post_init__(self) -> None:
        super().__post_init__()
        config, end = self.model.config, self.tokenizer.end_token
        start = getattr(config, "decoder_start_token_id", None)
        # BART's answers open with <s>, as its inputs do. That token is given and never scored.
        self.answer_start = (end if start is None else start, *self.tokenizer.input_start)
        # `generate` fills unset options from the model's own file, which may ask for sampling
        # or a minimum length. Only the recipe may decide those.
        self.model.generation_config = GenerationConfig(
            decoder_start_token_id=self.answer_start[0],
            eos_token_id=end,
            pad_token_id=config.pad_token_id,
        )

    def answer_logits(
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
    ) -> torch.Tensor:
        embeddings, mask = self._embed(queries)
        owners = [index for index, group in enumerate(answers) for _ in group]
        rows = [[*self.answer_start, *answer[:-1]] for group in answers for answer in group]
        shifted, scored = _padded([*map(torch.tensor, rows)], self.device)
        scored[:, : len(self.answer_start) - 1] = 0
        with self._running(queries[0]):
            states = self.model.get_encoder()(inputs_embeds=embeddings, attention_mask=mask)[0]
            logits: torch.Tensor = self.model(
                encoder_outputs=(states[owners],),
                attention_mask=mask[owners],
                decoder_input_ids=shifted,  # Padding comes last, so the causal mask hides it.
                use_cache=False,
            ).logits
        return logits[scored.bool()].float()

    @torch.no_grad()
    def generate(self, queries: Sequence[Query], decoding: Decoding) -> list[Tokens]:
        embeddings, mask = self._embed(queries)
        with self._running():
            sequences = self.model.generate(
                inputs_embeds=embeddings,
                attention_mask=mask,
                decoder_input_ids=torch.tensor(
                    [self.answer_start] * len(queries), device=self.device
                ),
                **_decoding_options(decoding),
            )
        end = self.tokenizer.end_token
        return [_through_end(row[len(self.answer_start) :], {end}) for row in sequences.tolist()]

    def _embed(self, queries: Sequence[Query]) -> tuple[torch.Tensor, torch.Tensor]:
        """[batch, longest, width] and its mask. Padding never comes between prompt and text."""
        rows = []
        for query in queries:
            text = self._embeddings_of(query.tokens)
            rows.append(
                torch.cat([text[: query.place], query.prompt.to(text), text[query.place :]])
            )
        self._check_length(max(map(len, rows)))
        return _padded(rows, self.device)


class CausalBackbone(PlainModel):
    """A decoder-only model. It is the Llama engine's plain twin."""

    tokenizer: CausalText
    cpu_training_tokens = 1024

    def answer_logits(
        self, queries: Sequence[Query], answers: Sequence[Sequence[Tokens]]
    ) -> torch.Tensor:
        pairs = [(q, answer) for q, group in zip(queries, answers, strict=True) for answer in group]
        taught = [q._replace(tokens=q.tokens + a[:-1]) for q, a in pairs]
        self._check_length(_longest(taught))
        rows: list[int] = []
        places: list[int] = []
        for row, (query, answer) in enumerate(pairs):
            last_input = len(query.prompt) + len(query.tokens) - 1
            rows += [row] * len(answer)
            places += range(last_input, last_input + len(answer))
        # Only the answers' states reach the head. A hook keeps whatever the model does after it.
        head = self.model.get_output_embeddings()
        with (
            self._running(queries[0]),
            # Padding comes last, where no model's positions or attention can depend on it.
            prompted(self.model, taught) as inputs,
            head.register_forward_pre_hook(lambda _, given: given[0][rows, places][None]),
        ):
            output = self.model(**inputs, use_cache=False)
        logits: torch.Tensor = output.logits[0]
        return logits.float()

    @torch.no_grad()
    def generate(self, queries: Sequence[Query], decoding: Decoding) -> list[Tokens]:
        end, stops = self.tokenizer.end_token, [*self.tokenizer.stop_tokens, *decoding.stop_tokens]
        start = _longest(queries)
        self._check_length(start + decoding.max_new_tokens - 1)
        options = _decoding_options(decoding)
        if size := options.pop("no_repeat_ngram_size"):  # Left there, it counts the input too.
            ban = NoRepeatNGramLogitsProcessor(size)
            options["logits_processor"].insert(0, lambda ids, scores: ban(ids[:, start:], scores))
        with self._running(), prompted(self.model, queries, "left") as inputs:
            # In place of the model's own file, which may ask for sampling.
            self.model.generation_config = GenerationConfig(eos_token_id=stops, pad_token_id=end)
            sequences = self.model.generate(**inputs, **options)
        return [_through_end(row[start:], {*stops}) for row in sequences.tolist()]


def stand_in_token(model: Any) -> int:
    """The id at a prompt's places. Gemma 4 gives an image's vectors the padding token too."""
    token = getattr(model.config.get_text_config(), "pad_token_id", None) or 0
    return token if 0 <= token < len(model.get_input_embeddings().weight) else 0


@contextmanager
def prompted(
    model: Any, queries: Sequence[Query], side: _Side = "right"
) -> Iterator[dict[str, torch.Tensor]]:
    """Yields a decoder-only model's inputs. Meanwhile its embeddings give each prompt's vectors in
    the place of their stand-ins, so no other thread may run it.

    Embeddings alone will not do. Gemma 4 also looks each id up in a table for each layer, and
    several models cannot `generate` from embeddings.
    """
    table, stand_in = model.get_input_embeddings(), stand_in_token(model)
    rows = [
        torch.tensor([*tokens[:place], *[-1] * len(prompt), *tokens[place:]])
        for prompt, tokens, place, _ in queries
    ]
    ids, mask = _padded(rows, table.weight.device, side)
    places = ids < 0
    vectors = torch.cat([query.prompt.to(table.weight) for query in queries])

    def put_prompts(_: object, __: object, found: torch.Tensor) -> torch.Tensor:
        if found.dim() != 3 or found.shape[1] < ids.shape[1]:  # A later step, or a lone look-up.
            return found
        # [queries, length, beams, width]
        beams: torch.Tensor = found.unflatten(0, (len(ids), -1)).transpose(1, 2).clone()
        beams[:, : ids.shape[1]][places] = vectors[:, None]
        return beams.transpose(1, 2).flatten(0, 1)

    with table.register_forward_hook(put_prompts):
        yield {"input_ids": ids.masked_fill(places, stand_in), "attention_mask": mask}


def _longest(queries: Sequence[Query]) -> int:
    return max(len(query.prompt) + len(query.tokens) for query in queries)


def _through_end(tokens: Sequence[int], ends: Set[int]) -> Tokens:
    last = next((i for i, token in enumerate(tokens) if token in ends), len(tokens))
    return tuple(tokens[: last + 1])


def _decoding_options(decoding: Decoding) -> dict[str, Any]:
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


def _padded(
    rows: list[torch.Tensor], device: torch.device, side: _Side = "right"
) -> tuple[torch.Tensor, torch.Tensor]:
    """[rows, longest, ...] and its mask."""
    real = [torch.ones(len(row), dtype=torch.long) for row in rows]
    padded, mask = (pad_sequence(part, True, padding_side=side) for part in (rows, real))
    return padded.to(device), mask.to(device)
