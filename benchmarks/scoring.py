"""How the benchmarks score rows."""

from collections.abc import Sequence

from promptgraft.backbones.protocol import Backbone
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.predictor import Adaptation
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData


def scored_answers(
    data: TaskData,
    decoding: DecodeSettings,
    rows: Sequence[Encoded],
    adaptation: Adaptation,
    model: Backbone,
) -> list[ScoredAnswer]:
    """The best answer to every row. No threshold is chosen, since these rows would flatter it."""
    return HeldOut.whole(data, decoding, rows).plain_answers([adaptation], model)
