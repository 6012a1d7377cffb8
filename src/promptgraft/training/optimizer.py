"""One update after another. A step's batch, dropout and rate follow from its number."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone
from promptgraft.progress import logger
from promptgraft.prompts.prompt import AdamState
from promptgraft.settings import Execution
from promptgraft.training.batches import Batches
from promptgraft.training.gradient import Lesson, accumulate_gradients
from promptgraft.training.guard import guard_of
from promptgraft.training.spec import RunSpec


@dataclass(frozen=True, eq=False)
class Snapshot:
    """On the CPU."""

    step: int
    tensors: list[torch.Tensor]
    adam: list[AdamState | None]  # For each tensor.

    @classmethod
    def of(cls, step: int, tensors: list[torch.Tensor]) -> "Snapshot":
        return cls(step, tensors, [None] * len(tensors))


class Optimizer:
    def __init__(self, spec: RunSpec, backbone: Backbone, execution: Execution) -> None:
        self._spec, self._backbone, self._batches = spec, backbone, Batches(spec)
        training, begun = spec.training, spec.parameters(backbone)
        self.total_steps = training.total_steps(sum(spec.epoch_rows))
        self.tensors = [p.tensor.to(backbone.device, copy=True).requires_grad_() for p in begun]
        self.peak_rates = [parameter.rate for parameter in begun]
        self._adam = torch.optim.AdamW(
            [{"params": tensor} for tensor in self.tensors],
            betas=(training.beta1, training.beta2),
            eps=training.eps,
            weight_decay=training.weight_decay,
        )
        self._micro_batch_size = execution.micro_batch_size
        self.restore(Snapshot(0, [p.tensor for p in begun], [p.adam for p in begun]))
        self._guards = [guard_of(spec, data, backbone) for data in spec.tasks]

    def step(self, *others: "Optimizer") -> torch.Tensor:
        """One step of this run and of each of the others, in shared passes unless each needs its
        own draws or weights. Their losses stay on the device, so a GPU is not waited for."""
        optimizers = [self, *others]
        adapted = [one._spec.adapter.apply(one.tensors, one._backbone) for one in optimizers]
        model = adapted[0].model
        if others and (self._spec.training.dropout or model is not self._backbone):
            return torch.cat([optimizer.step() for optimizer in optimizers])
        while True:
            leaves = [prompt.detach().requires_grad_() for _, prompt in adapted]
            lessons = [one._lessons(leaf) for one, leaf in zip(optimizers, leaves, strict=True)]
            for optimizer in optimizers:
                optimizer._adam.zero_grad()
            if (losses := self._gradients(model, [*chain(*lessons)])) is not None:
                break
        for optimizer, (_, prompt), leaf in zip(optimizers, adapted, leaves, strict=True):
            if prompt.requires_grad:
                torch.autograd.backward(prompt, leaf.grad)
            optimizer._update()
        return torch.stack([of_run.sum() for of_run in losses.split([*map(len, lessons)])])

    def snapshot(self) -> Snapshot:
        def copy(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().to("cpu", copy=True)

        def adam(tensor: torch.Tensor) -> AdamState | None:
            if not (state := self._adam.state.get(tensor)):
                return None
            return AdamState(int(state["step"]), copy(state["exp_avg"]), copy(state["exp_avg_sq"]))

        return Snapshot(self.steps_done, [*map(copy, self.tensors)], [*map(adam, self.tensors)])

    def restore(self, snapshot: Snapshot) -> None:
        self.steps_done: int = snapshot.step
        for tensor, saved, adam in zip(self.tensors, snapshot.tensors, snapshot.adam, strict=True):
            tensor.detach().copy_(saved)
            if adam is not None:
                self._adam.state[tensor] = {
                    "step": torch.tensor(float(adam.step)),
                    "exp_avg": adam.exp_avg.to(tensor.device, copy=True),
                    "exp_avg_sq": adam.exp_avg_sq.to(tensor.device, copy=True),
                }

    def _lessons(self, prompt: torch.Tensor) -> list[Lesson]:
        """A task weighs by its rows, or those with long answers would drown the others."""
        spec, batch = self._spec, self._batches.at(self.steps_done)
        every = sum(map(len, batch))
        return [
            Lesson(prompt, rows, spec.compares_options(data), guard, len(rows) / every)
            for data, rows, guard in zip(spec.tasks, batch, self._guards, strict=True)
            if rows
        ]

    def _gradients(self, model: Backbone, lessons: Sequence[Lesson]) -> torch.Tensor | None:
        """The losses, or None if the step must be tried again in smaller parts."""
        size, rows = self._micro_batch_size, sum(len(lesson.rows) for lesson in lessons)
        try:
            return accumulate_gradients(model, lessons, size, self._dropout())
        except RuntimeError as error:
            self._micro_batch_size = min(size or rows, rows) // 2
            if not (self._micro_batch_size and device_is_full(error)):
                raise
        logger.warning(
            "Out of GPU memory. Going on with %d row(s) at a time.", self._micro_batch_size
        )
        return None

    def _update(self) -> None:
        # "decay" holds the rate for the first half of the run, then lowers it in a line to 0.
        left = 1 - self.steps_done / self.total_steps
        factor = min(1.0, 2 * left) if self._spec.training.schedule == "decay" else 1.0
        for group, rate in zip(self._adam.param_groups, self.peak_rates, strict=True):
            group["lr"] = rate * factor
        self._adam.step()
        self.steps_done += 1

    def _dropout(self) -> torch.Generator | None:
        if not self._spec.training.dropout:
            return None
        (seed,) = np.random.SeedSequence([self._spec.seed, 1, self.steps_done]).generate_state(1)
        return torch.Generator(self.tensors[0].device).manual_seed(int(seed))
