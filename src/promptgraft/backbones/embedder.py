"""A small model that turns texts into vectors, for a rival that needs no training."""

from collections.abc import Sequence

import torch
import transformers

from promptgraft.backbones.loading import fetching

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

_LONGEST_TEXT = 256  # In tokens, as the model's makers cut them.
_BATCH_ROWS = 16


class Embedder:
    """Making one raises `FetchError` if the model cannot be had."""

    def __init__(self) -> None:
        with fetching(EMBEDDER):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(EMBEDDER)
            self._model = transformers.AutoModel.from_pretrained(EMBEDDER)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> torch.Tensor:
        """[texts, width]: the mean of each one's token states, at length 1."""
        parts = []
        for first in range(0, len(texts), _BATCH_ROWS):
            batch = self._tokenizer(
                [*texts[first : first + _BATCH_ROWS]],
                padding=True,
                truncation=True,
                max_length=_LONGEST_TEXT,
                return_tensors="pt",
            )
            states = self._model(**batch).last_hidden_state
            parts.append((states * batch["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(parts))
