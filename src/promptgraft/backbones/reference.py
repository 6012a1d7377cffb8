"""An encoder-decoder model run by `transformers`: the reference for faster code."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from promptgraft.backbones.plain import PlainModel, decoding_options, through_end
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.text.tokens import Tokens


class ReferenceBackbone(PlainModel):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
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
        self,
        queries: Sequence[Query],
        answers: Sequence[Sequence[Tokens]],
        dropout: torch.Generator | None = None,
    ) -> torch.Tensor:
        embeddings, mask = self._embed(queries)
        owners = [index for index, group in enumerate(answers) for _ in group]
        shifted, scored = self._pad(
            [
                torch.tensor([*self.answer_start, *answer[:-1]])
                for group in answers
                for answer in group
            ]
        )
        scored[:, : len(self.answer_start) - 1] = 0
        with self._running(dropout):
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
                **decoding_options(decoding),
            )
        end = self.tokenizer.end_token
        return [through_end(row[len(self.answer_start) :], {end}) for row in sequences.tolist()]

    def decoder_activations(self, queries: Sequence[Query]) -> torch.Tensor:
        answer = [[(self.tokenizer.end_token,)]]
        return self._pre_activations(
            self.model.get_decoder(), queries, lambda query: self.answer_logits([query], answer)
        )

    def _embed(self, queries: Sequence[Query]) -> tuple[torch.Tensor, torch.Tensor]:
        """[batch, longest, width] and its mask. Padding never comes between prompt and text."""
        rows = []
        for query in queries:
            text = self._embeddings_of(query.tokens)
            rows.append(
                torch.cat([text[: query.place], query.prompt.to(text), text[query.place :]])
            )
        self._check_length(max(map(len, rows)))
        return self._pad(rows)

    def _pad(self, rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        real = [torch.ones(len(row), dtype=torch.long) for row in rows]
        padded, mask = (pad_sequence(part, True) for part in (rows, real))
        return padded.to(self.device), mask.to(self.device)
