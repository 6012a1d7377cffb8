"""From the losses of a row's options to their order."""

from collections.abc import Sequence

import torch

from promptgraft.text.encoding import Contest


def option_costs(contest: Contest, token_losses: torch.Tensor) -> torch.Tensor:
    """[options], in nats, the best lowest. The losses run input by input, then answer by answer."""
    sizes = [len(answer) for answer in contest.answers]
    by_answer = token_losses.view(len(contest.inputs), -1).split(sizes, dim=1)
    if contest.rule in ("per_token", "per_character"):
        # Without the end token: its one loss would weigh most on the shortest option.
        words = torch.stack([losses[0, :-1].sum() for losses in by_answer])
        by_token = contest.rule == "per_token"
        lengths = [n - 1 for n in sizes] if by_token else [len(o) + 1 for o in contest.options]
        return words * _evening(lengths).to(words.device)
    totals = torch.stack([losses.sum(1) for losses in by_answer], dim=1)  # [inputs, answers]
    if contest.rule == "verdicts":
        return totals[:, 0] - totals[:, 1]
    return totals[0] - totals[1] if contest.rule == "calibrated" else totals[0]


def _evening(lengths: Sequence[int]) -> torch.Tensor:
    """To each option's loss at the row's mean length, so that a softmax keeps its scale."""
    own = torch.tensor(lengths, dtype=torch.float32).clamp(min=1)
    return own.mean() / own


def best_option(contest: Contest, costs: torch.Tensor) -> int:
    """Options with the same tokens tie. Rounding must not pick among them, so the first wins."""
    tokens = contest.inputs if contest.rule == "verdicts" else contest.answers
    return tokens.index(tokens[int(costs.argmin())])


def comparing_loss(
    contest: Contest, token_losses: torch.Tensor, right: Sequence[str]
) -> torch.Tensor:
    """The negative log of the right options' share, in a softmax over the row's options."""
    shares = (-option_costs(contest, token_losses)).log_softmax(0)
    return -shares[[i for i, option in enumerate(contest.options) if option in right]].logsumexp(0)
