"""From the losses of a row's options to their order."""

from collections.abc import Sequence

import numpy as np
import torch

from promptgraft.backbones.fast.packing import upload
from promptgraft.text.encoding import Ranking


def option_costs(ranking: Ranking, token_losses: torch.Tensor) -> torch.Tensor:
    """[options], in nats, the best lowest. The losses run input by input, then answer by answer."""
    sizes = [len(answer) for answer in ranking.answers]
    by_answer = token_losses.view(len(ranking.inputs), -1).split(sizes, dim=1)
    if ranking.rule in ("per_token", "per_character"):
        # Without the end token: its one loss would weigh most on the shortest option.
        words = torch.stack([losses[0, :-1].sum() for losses in by_answer])
        by_token = ranking.rule == "per_token"
        lengths = [n - 1 for n in sizes] if by_token else [len(o) + 1 for o in ranking.options]
        return words * upload(_evening(lengths), words.device)
    totals = torch.stack([losses.sum(1) for losses in by_answer], dim=1)  # [inputs, answers]
    if ranking.rule == "verdicts":
        return totals[:, 0] - totals[:, 1]
    return totals[0] - totals[1] if ranking.rule == "calibrated" else totals[0]


def _evening(lengths: Sequence[int]) -> np.ndarray:
    """To each option's loss at the row's mean length, so that a softmax keeps its scale."""
    sizes = np.array(lengths, dtype=np.float32).clip(min=1)
    evening: np.ndarray = sizes.mean() / sizes
    return evening


def best_option(ranking: Ranking, costs: torch.Tensor) -> int:
    """Options with the same tokens tie. Rounding must not pick among them, so the first wins."""
    tokens = ranking.inputs if ranking.rule == "verdicts" else ranking.answers
    return tokens.index(tokens[int(costs.argmin())])


def comparing_loss(
    ranking: Ranking, token_losses: torch.Tensor, right: Sequence[str]
) -> torch.Tensor:
    """The negative log of the right options' share, in a softmax over the row's options."""
    shares = (-option_costs(ranking, token_losses)).log_softmax(0)
    places = [i for i, option in enumerate(ranking.options) if option in right]
    return -shares.index_select(0, upload(places, shares.device)).logsumexp(0)
