"""One update after another. A step's batch, dropout and rate follow from its number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.encoding import Encoded
from promptgraft.progress import logger
from promptgraft.prompts.prompt import AdamState
from promptgraft.tuning.gradient import Penalty, accumulate_gradient
from promptgraft.tuning.guard import known_rows_loss
from promptgraft.tuning.settings import Execution
from promptgraft.tuning.shuffling import shuffled
from promptgraft.tuning.spec import RunSpec


@dataclass(frozen=True, eq=False)
class Snapshot:
    """On the CPU."""

    step: int
    prompt: torch.Tensor
    parameters: list[tuple[torch.Tensor, AdamState | None]]


class PromptOptimizer:
    def __init__(self, spec: RunSpec, backbone: Backbone, execution: Execution) -> None:
        self._spec, self._backbone, self._rows = spec, backbone, spec.data.rows["train"]
        own, begun = spec.training, spec.start.parameters(spec, backbone)
        self.total_steps = own.total_steps(len(self._rows))
        self.steps_per_epoch = own.steps_per_epoch(len(self._rows))
        self.tensors = [p.tensor.to(backbone.device, copy=True).requires_grad_() for p in begun]
        self.peak_rates = [own.learning_rate * (p.scale if own.relative_rate else 1) for p in begun]
        self._adam = torch.optim.AdamW(
            [{"params": tensor} for tensor in self.tensors],
            betas=(own.beta1, own.beta2),
            eps=own.eps,
            weight_decay=own.weight_decay,
        )
        self._epoch, self._order = -1, np.arange(0)
        self._micro_batch_size = execution.micro_batch_size
        first = spec.start.prompt([parameter.tensor for parameter in begun])
        self.restore(Snapshot(0, first, [(p.tensor, p.adam) for p in begun]))
        self._guard: Penalty | None = None
        if own.known_weight and spec.start.sources:
            source = spec.data.answerer(first, spec.decoding)
            if spec.data.task.abstain and (record := spec.start.sources[0].provenance):
                source = replace(source, abstain_below=record.abstain_below or 0)
            self._guard = partial(known_rows_loss, backbone, source, own.known_weight)

    def step(self) -> torch.Tensor:
        """Take one step. The loss stays on the device, so a GPU is not waited for."""
        prompt = self._spec.start.prompt(self.tensors)
        loss, gradient = self._gradient(prompt, self._batch())
        self._adam.zero_grad()
        torch.autograd.backward(prompt, gradient)
        # "decay" holds the rate for the first half of the run, then lowers it in a line to 0.
        left = 1 - self.steps_done / self.total_steps
        factor = min(1.0, 2 * left) if self._spec.training.schedule == "decay" else 1.0
        for group, rate in zip(self._adam.param_groups, self.peak_rates, strict=True):
            group["lr"] = rate * factor
        self._adam.step()
        self.steps_done += 1
        return loss

    def snapshot(self) -> Snapshot:
        def copy(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().to("cpu", copy=True)

        def adam(tensor: torch.Tensor) -> AdamState | None:
            if not (own := self._adam.state.get(tensor)):
                return None
            return AdamState(int(own["step"]), copy(own["exp_avg"]), copy(own["exp_avg_sq"]))

        prompt = copy(self._spec.start.prompt(self.tensors))
        return Snapshot(self.steps_done, prompt, [(copy(t), adam(t)) for t in self.tensors])

    def restore(self, snapshot: Snapshot) -> None:
        self.steps_done: int = snapshot.step
        for tensor, (saved, adam) in zip(self.tensors, snapshot.parameters, strict=True):
            tensor.detach().copy_(saved)
            if adam is not None:
                self._adam.state[tensor] = {
                    "step": torch.tensor(float(adam.step)),
                    "exp_avg": adam.exp_avg.to(tensor.device, copy=True),
                    "exp_avg_sq": adam.exp_avg_sq.to(tensor.device, copy=True),
                }

    def _gradient(
        self, prompt: torch.Tensor, batch: Sequence[Encoded]
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        while True:
            leaf, size = prompt.detach().requires_grad_(), self._micro_batch_size
            try:
                terms = self._dropout(), self._guard, self._spec.compares_options
                loss = accumulate_gradient(self._backbone, leaf, batch, size, *terms)
                return loss, leaf.grad
            except RuntimeError as error:
                self._micro_batch_size = min(size or len(batch), len(batch)) // 2
                if not (self._micro_batch_size and device_is_full(error)):
                    raise
            logger.warning(
                "Out of GPU memory. Going on with %d row(s) at a time.", self._micro_batch_size
            )

    def _batch(self) -> list[Encoded]:
        epoch, position = divmod(self.steps_done, self.steps_per_epoch)
        if epoch != self._epoch:
            generator = np.random.default_rng([self._spec.seed, 0, epoch])
            self._epoch, self._order = epoch, generator.permutation(len(self._rows))
        size = self._spec.training.batch_size
        batch = [self._rows[row] for row in self._order[position * size : (position + 1) * size]]
        if not self._spec.shuffles_options:
            return batch
        generator = np.random.default_rng([self._spec.seed, 2, self.steps_done])
        return shuffled(batch, self._spec.data.encoder, generator)

    def _dropout(self) -> torch.Generator | None:
        if not self._spec.training.dropout:
            return None
        (seed,) = np.random.SeedSequence([self._spec.seed, 1, self.steps_done]).generate_state(1)
        return torch.Generator(self._backbone.device).manual_seed(int(seed))
