"""Keep a transfer from forgetting, by weighing up the rows that its source gets right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.encoding import Encoded
from promptgraft.progress import show_progress
from promptgraft.tuning.answering import losses_of
from promptgraft.tuning.prepared import PreparedTask
from promptgraft.tuning.scoring import predict


@dataclass(frozen=True, eq=False)
class KnownRows:
    backbone: Backbone
    prepared: PreparedTask
    source: torch.Tensor
    weight: float

    def __call__(self, rows: Sequence[Encoded], logits: torch.Tensor) -> torch.Tensor:
        """`weight` times the summed loss of the rows that the source gets right, as Eq. 2 judges.

        `logits` are the prompt's: [answer tokens, vocabulary]. The source answers anew in each
        epoch. A cache would be refilled from other batches after a resume, and a near tie could
        then round the other way.
        """
        batch = replace(self.prepared, rows={"batch": rows})
        with show_progress(False):
            answers = predict(self.backbone, self.source, batch, "batch")
        known = [
            bool(answer.em)
            for row, answer in zip(rows, answers, strict=True)
            for _ in range(row.target_tokens)
        ]
        targets = [[pair.target for pair in row.pairs] for row in rows]
        return self.weight * losses_of(logits, targets)[known].sum()
