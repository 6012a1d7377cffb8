"""One optimizer step after another. A step's batch, dropout and rate follow from its number."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone, Query
from promptgraft.data.encoding import Encoded
from promptgraft.progress import logger
from promptgraft.prompts.prompt import AdamState
from promptgraft.tuning.answering import losses_of
from promptgraft.tuning.recipe import Recipe

# From some rows and their answers' logits, a term to add to the sum of those tokens' losses.
Penalty = Callable[[Sequence[Encoded], torch.Tensor], torch.Tensor]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """On the CPU."""

    step: int
    tensor: torch.Tensor
    optimizer: AdamState | None


class Trainer:
    def __init__(
        self,
        backbone: Backbone,
        rows: Sequence[Encoded],
        recipe: Recipe,
        seed: int,
        start: torch.Tensor,
        inherited: AdamState | None = None,
        penalty: Penalty | None = None,
    ) -> None:
        self._backbone, self._rows, self._recipe, self._seed = backbone, rows, recipe, seed
        self.steps_done = 0
        self.total_steps = recipe.total_steps(len(rows))
        self.steps_per_epoch = recipe.steps_per_epoch(len(rows))
        self.prompt = start.to(backbone.device, copy=True).requires_grad_()
        self._penalty = penalty
        self._epoch, self._order = -1, np.arange(0)
        # Adam moves each number by about the rate, so a rate suits prompts of one scale only.
        scale = float(start.square().mean().sqrt()) if recipe.relative_rate else 1.0
        self._peak_rate = recipe.learning_rate * (scale or 1.0)
        self._optimizer = torch.optim.AdamW(
            [self.prompt],
            betas=(recipe.beta1, recipe.beta2),
            eps=recipe.eps,
            weight_decay=recipe.weight_decay,
        )
        self._micro_batch_size = recipe.micro_batch_size
        self.restore(Snapshot(0, start, inherited))

    def step(self) -> torch.Tensor:
        """Take one step. The loss stays on the device, so a GPU is not waited for."""
        recipe, loss = self._recipe, self._gradient(self._batch())
        # "decay" holds the rate for the first half of the run, then lowers it in a line to 0.
        left = 1 - self.steps_done / self.total_steps
        factor = min(1.0, 2 * left) if recipe.schedule == "decay" else 1.0
        self._optimizer.param_groups[0]["lr"] = self._peak_rate * factor
        self._optimizer.step()
        self.steps_done += 1
        return loss

    def snapshot(self) -> Snapshot:
        def copy(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().to("cpu", copy=True)

        state = self._optimizer.state.get(self.prompt)
        adam = (
            AdamState(int(state["step"]), copy(state["exp_avg"]), copy(state["exp_avg_sq"]))
            if state
            else None
        )
        return Snapshot(self.steps_done, copy(self.prompt), adam)

    def restore(self, snapshot: Snapshot) -> None:
        self.steps_done, adam = snapshot.step, snapshot.optimizer
        self.prompt.detach().copy_(snapshot.tensor)
        if adam is not None:
            self._optimizer.state[self.prompt] = {
                "step": torch.tensor(float(adam.step)),
                "exp_avg": adam.exp_avg.to(self.prompt.device, copy=True),
                "exp_avg_sq": adam.exp_avg_sq.to(self.prompt.device, copy=True),
            }

    def _gradient(self, batch: Sequence[Encoded]) -> torch.Tensor:
        while True:
            self._optimizer.zero_grad()
            size = self._micro_batch_size
            try:
                with self._own_random_numbers():
                    return accumulate_gradient(
                        self._backbone,
                        self.prompt,
                        batch,
                        size,
                        self._recipe.dropout,
                        self._penalty,
                    )
            except torch.OutOfMemoryError:
                self._micro_batch_size = min(size or len(batch), len(batch)) // 2
                if not self._micro_batch_size:
                    raise
            logger.warning(
                "Out of GPU memory. Going on with %d row(s) at a time.", self._micro_batch_size
            )

    def _batch(self) -> list[Encoded]:
        epoch, position = divmod(self.steps_done, self.steps_per_epoch)
        if epoch != self._epoch:
            self._order = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._rows))
            self._epoch = epoch
        size = self._recipe.batch_size
        return [self._rows[row] for row in self._order[position * size : (position + 1) * size]]

    @contextmanager
    def _own_random_numbers(self) -> Iterator[None]:
        """Dropout draws from torch's global generator. Seed it, and then give it back as it was."""
        if not self._recipe.dropout:
            yield
            return
        device = self._backbone.device
        others = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(devices=others, device_type=device.type):
            sequence = np.random.SeedSequence([self._seed, 1, self.steps_done])
            torch.manual_seed(int(sequence.generate_state(1)[0]))
            yield


def accumulate_gradient(
    backbone: Backbone,
    prompt: torch.Tensor,
    batch: Sequence[Encoded],
    micro_batch_size: int | None,
    dropout: bool,
    penalty: Penalty | None = None,
) -> torch.Tensor:
    """Add the gradient of the batch's mean token loss to `prompt.grad`, and return that loss.

    The penalty is in the gradient, and not in the loss returned.
    """
    # Every micro-batch divides by the whole batch's tokens. Averaging their means instead would
    # give a short answer's tokens more weight than a long one's.
    tokens = sum(row.target_tokens for row in batch)
    rows = sorted(batch, key=lambda row: row.input_tokens(0))  # Like lengths need less padding.
    total = torch.zeros((), device=backbone.device)
    for part in _micro_batches(rows, len(prompt), micro_batch_size, backbone.training_tokens):
        pairs = [pair for row in part for pair in row.pairs]
        answers = [[pair.target] for pair in pairs]
        logits = backbone.answer_logits(
            [Query(prompt, pair.input) for pair in pairs], answers, dropout
        )
        loss = losses_of(logits, answers).sum() / tokens
        torch.autograd.backward(loss + penalty(part, logits) / tokens if penalty else loss)
        total += loss.detach()
    return total


def _micro_batches(
    rows: list[Encoded], prompt_length: int, size: int | None, budget: int | None
) -> list[list[Encoded]]:
    """Of `size` rows each, or else the fewest even parts of about `budget` tokens."""
    if size or not budget:
        size = size or len(rows)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
    lengths = np.array([row.input_tokens(prompt_length) for row in rows])
    middles = lengths.cumsum() - lengths / 2
    parts = middles * math.ceil(lengths.sum() / budget) // lengths.sum()
    return [[rows[row] for row in np.flatnonzero(parts == part)] for part in np.unique(parts)]
