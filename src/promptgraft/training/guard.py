"""Keep a transfer from forgetting, by weighing up the rows that its source gets right."""

from collections.abc import Sequence

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.inference.predictor import prompted_by
from promptgraft.progress import show_progress
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData
from promptgraft.training.gradient import Penalty
from promptgraft.training.spec import RunSpec


def guard_of(spec: RunSpec, data: TaskData, backbone: Backbone) -> Penalty | None:
    """The penalty adds `known_weight` times the loss of those rows, as Eq. 2 judges them."""
    weight, sources = spec.training.known_weight, spec.adapter.sources
    if not (weight and sources):
        return None
    source, record = prompted_by(spec.untrained(backbone).prompt), sources[0].provenance
    threshold = record.abstain_below if record and data.task.abstain else None

    def penalty(rows: Sequence[Encoded], token_losses: torch.Tensor) -> torch.Tensor:
        # The source answers anew in each epoch. A cache would be refilled from other batches after
        # a resume, so a near tie could round the other way.
        with show_progress(False):
            found = HeldOut.whole(data, spec.decoding, rows).plain_answers(
                [source], backbone, threshold
            )
        pairs = zip(rows, found, strict=True)
        known = [bool(one.em) for row, one in pairs for _ in range(row.target_tokens)]
        return weight * token_losses[known].sum()

    return penalty
