"""Give a decoder-only model a prompt among its token ids.

Embeddings alone will not do. Gemma 4 also looks each id up in a table for each layer, and several
models cannot `generate` from embeddings.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch.nn.utils.rnn import pad_sequence

from promptgraft.backbones.protocol import Query


def stand_in_token(model: Any) -> int:
    """The id at a prompt's places. Gemma 4 gives an image's vectors the padding token too."""
    token = getattr(model.config.get_text_config(), "pad_token_id", None) or 0
    return token if 0 <= token < len(model.get_input_embeddings().weight) else 0


@contextmanager
def prompted(
    model: Any, queries: Sequence[Query], side: Literal["left", "right"] = "right"
) -> Iterator[dict[str, torch.Tensor]]:
    """Yields the model's inputs. Meanwhile its embeddings give each prompt's vectors in the place
    of their stand-ins, so no other thread may run it."""
    table, stand_in = model.get_input_embeddings(), stand_in_token(model)
    rows = [
        torch.tensor([*tokens[:place], *[-1] * len(prompt), *tokens[place:]])
        for prompt, tokens, place in queries
    ]
    ids, mask = (
        pad_sequence(part, True, padding_side=side).to(table.weight.device)
        for part in (rows, [torch.ones_like(row) for row in rows])
    )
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
