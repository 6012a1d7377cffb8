"""One update after another. A step's batch, dropout and rate follow from its number."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch

from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.groups import jointly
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
            fused=backbone.device.type in ("cpu", "cuda"),
        )
        self._micro_batch_size = execution.micro_batch_size
        self.restore(Snapshot(0, [p.tensor for p in begun], [p.adam for p in begun]))
        self._guards = [guard_of(spec, data, backbone) for data in spec.tasks]

    def step(self, *others: "Optimizer") -> torch.Tensor:
        """One step of this run and of each of the others, in shared passes where the model allows
        that. Their losses stay on the device, so a GPU is not waited for."""
        optimizers = [self, *others]
        adapted = [one._spec.adapter.apply(one.tensors, one._backbone) for one in optimizers]
        model = adapted[0].model
        if others and not self._shares(model):
            return torch.cat([optimizer.step() for optimizer in optimizers])
        # A diverged prompt would leak NaN through the masks to the other runs. Only its loss is.
        leaves = [one.prompt.detach().nan_to_num(0, 0, 0).requires_grad_() for one in adapted]
        lessons = [one._lessons(leaf) for one, leaf in zip(optimizers, leaves, strict=True)]
        found: Sequence[torch.Tensor] | None = None
        while found is None:
            for optimizer in optimizers:
                optimizer._adam.zero_grad()
            found = self._gradients(model, [*chain(*lessons)])
        losses, left = [], iter(found)
        for optimizer, (_, prompt), leaf, own in zip(
            optimizers, adapted, leaves, lessons, strict=True
        ):
            losses.append(sum(islice(left, len(own)), (0 * prompt.detach()).sum().to(model.device)))
            if prompt.requires_grad:
                torch.autograd.backward(prompt, leaf.grad)
            optimizer._update()
        return torch.stack(losses)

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
        counted_on = self._backbone.device if self._adam.defaults["fused"] else None
        for tensor, saved, adam in zip(self.tensors, snapshot.tensors, snapshot.adam, strict=True):
            tensor.detach().copy_(saved)
            if adam is not None:
                self._adam.state[tensor] = {
                    "step": torch.tensor(float(adam.step), device=counted_on),
                    "exp_avg": adam.exp_avg.to(tensor.device, copy=True),
                    "exp_avg_sq": adam.exp_avg_sq.to(tensor.device, copy=True),
                }

    def _lessons(self, prompt: torch.Tensor) -> list[Lesson]:
        """A task weighs by its rows, or those with long answers would drown the others."""
        spec, batch = self._spec, self._batches.at(self.steps_done)
        every, seed = sum(map(len, batch)), self._dropout()
        return [
            Lesson(prompt, rows, spec.compares_options(data), guard, len(rows) / every, seed)
            for data, rows, guard in zip(spec.tasks, batch, self._guards, strict=True)
            if rows
        ]

    def _shares(self, model: Backbone) -> bool:
        """Not if it has weights of its own, or its dropout depends on the whole batch."""
        drawn_by_batch = self._spec.training.dropout and model.engine == "transformers"
        return model is self._backbone and not drawn_by_batch

    def _gradients(
        self, model: Backbone, lessons: Sequence[Lesson]
    ) -> Sequence[torch.Tensor] | None:
        """The losses, or None if the step must be tried again in smaller parts."""
        size, rows = self._micro_batch_size, [row for lesson in lessons for row in lesson.rows]

        def work(joined: Sequence[Lesson]) -> Sequence[torch.Tensor]:
            for lesson in joined:
                lesson.prompt.grad = None  # A try that failed may have left a part.
            return accumulate_gradients(model, joined, size).unbind()

        # On a GPU, attention is padded to a pass's longest row. So short tasks keep to themselves.
        length = max(row.input_tokens(len(lessons[0].prompt)) for row in rows).bit_length()
        kind = (
            id(model if self._shares(model) else self),
            size,
            self._spec.training.dropout,
            length,
        )
        try:
            return jointly(kind, lessons, work)
        except RuntimeError as error:
            self._micro_batch_size = min(size or len(rows), len(rows)) // 2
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

    def _dropout(self) -> int | None:
        if not self._spec.training.dropout:
            return None
        (seed,) = np.random.SeedSequence([self._spec.seed, 1, self.steps_done]).generate_state(1)
        return int(seed)
