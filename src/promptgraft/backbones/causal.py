"""A decoder-only model run by `transformers`. It is the Llama engine's plain twin."""

from collections.abc import Sequence

import torch
from transformers import GenerationConfig, NoRepeatNGramLogitsProcessor

from promptgraft.backbones.plain import PlainModel, decoding_options, through_end
from promptgraft.backbones.prompted import prompted
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.backbones.tokenizer import CausalText
from promptgraft.text.tokens import Tokens

_CPU_TRAINING_TOKENS = 1024


class CausalBackbone(PlainModel):
    tokenizer: CausalText

    @property
    def training_tokens(self) -> int | None:
        return _CPU_TRAINING_TOKENS if self.device.type == "cpu" else None

    def answer_logits(
        self,
        queries: Sequence[Query],
        answers: Sequence[Sequence[Tokens]],
        dropout: torch.Generator | None = None,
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
            self._running(dropout),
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
        options = decoding_options(decoding)
        if size := options.pop("no_repeat_ngram_size"):  # Left there, it counts the input too.
            ban = NoRepeatNGramLogitsProcessor(size)
            options["logits_processor"].insert(0, lambda ids, scores: ban(ids[:, start:], scores))
        with self._running(), prompted(self.model, queries, "left") as inputs:
            # In place of the model's own file, which may ask for sampling.
            self.model.generation_config = GenerationConfig(eos_token_id=stops, pad_token_id=end)
            sequences = self.model.generate(**inputs, **options)
        return [through_end(row[start:], {*stops}) for row in sequences.tolist()]

    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        answer = [[(self.tokenizer.end_token,)]]
        return self._pre_activations(
            self.model, queries, lambda query: self.answer_logits([query], answer)
        )


def _longest(queries: Sequence[Query]) -> int:
    return max(len(query.prompt) + len(query.tokens) for query in queries)
