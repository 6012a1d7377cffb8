"""All that decides an answer, beside the model and the question."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.abstaining import is_withheld
from promptgraft.settings import DecodeSettings
from promptgraft.text.encoding import Encoder


class Adapted(NamedTuple):
    """The model that answers, and the vectors that stand in its input."""

    model: Backbone
    prompt: torch.Tensor  # [length, width]


# What was trained, as a change to the frozen model. It holds until the next one is applied.
Adaptation = Callable[[Backbone], Adapted]


def bare(backbone: Backbone) -> Adapted:
    return Adapted(backbone, torch.zeros(0, backbone.identity.width))


def prompted_by(prompt: torch.Tensor) -> Adaptation:
    return lambda backbone: Adapted(backbone, prompt)


@dataclass(frozen=True, eq=False)
class Predictor:
    adaptation: Adaptation
    encoder: Encoder  # Its layout and labels.
    decoding: DecodeSettings
    answer_tokens: int  # The longest answer, with its end token.
    # With a number, an empty answer is never written: its chance lowers the confidence instead.
    abstain_below: float | None = None

    def withholds(self, confidence: float) -> bool:
        return self.abstain_below is not None and is_withheld(confidence, self.abstain_below)


def embedded(backbone: Backbone, tokens: Sequence[int]) -> torch.Tensor:
    """A text as a prompt."""
    return backbone.token_embeddings()[list(tokens)].to("cpu", torch.float32)
