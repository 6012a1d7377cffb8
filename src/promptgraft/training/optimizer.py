"""One update after another. A step's batch, dropout and rate follow from its number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import torch

from promptgraft.backbones.hardware import device_is_full
from promptgraft.backbones.protocol import Backbone
from promptgraft.progress import logger
from promptgraft.prompts.prompt import AdamState
from promptgraft.settings import Execution
from promptgraft.training.batches import Batches
from promptgraft.training.gradient import Lesson, Penalty, accumulate_gradients
from promptgraft.training.guard import known_rows_loss
from promptgraft.training.spec import RunSpec

# The model that some trained tensors answer with. A prompt's is always the frozen one.
ModelWith = Callable[[Sequence[torch.Tensor]], Backbone]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """On the CPU."""

    step: int
    prompt: torch.Tensor
    parameters: list[tuple[torch.Tensor, AdamState | None]]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [tensor for tensor, _ in self.parameters]


class PromptOptimizer:
    def __init__(
        self,
        spec: RunSpec,
        backbone: Backbone,
        execution: Execution,
        model_with: ModelWith | None = None,
    ) -> None:
        self._spec, self._batches = spec, Batches(spec)
        self.model_with: ModelWith = model_with or (lambda _: backbone)
        self._alone = spec.training.dropout or model_with is not None
        own, begun = spec.training, spec.start.parameters(spec, backbone)
        self.total_steps = own.total_steps(sum(spec.epoch_rows))
        self.steps_per_epoch = own.steps_per_epoch(sum(spec.epoch_rows))
        self.tensors = [p.tensor.to(backbone.device, copy=True).requires_grad_() for p in begun]
        self.peak_rates = [
            own.learning_rate * (p.scale if own.relative_rate else 1) * p.share for p in begun
        ]
        self._adam = torch.optim.AdamW(
            [{"params": tensor} for tensor in self.tensors],
            betas=(own.beta1, own.beta2),
            eps=own.eps,
            weight_decay=own.weight_decay,
        )
        self._micro_batch_size = execution.micro_batch_size
        first = spec.start.prompt([parameter.tensor for parameter in begun])
        self.restore(Snapshot(0, first, [(p.tensor, p.adam) for p in begun]))
        self._guards: list[Penalty | None] = [None] * len(spec.tasks)
        for number, data in enumerate(spec.tasks if spec.start.sources else ()):
            source = data.answerer(first, spec.decoding)
            if data.task.abstain and (record := spec.start.sources[0].provenance):
                source = replace(source, abstain_below=record.abstain_below or 0)
            if own.known_weight:
                self._guards[number] = partial(known_rows_loss, backbone, source, own.known_weight)

    def step(self) -> torch.Tensor:
        """Take one step. The loss stays on the device, so a GPU is not waited for."""
        return self.step_together([self])[0]

    @staticmethod
    def step_together(optimizers: Sequence["PromptOptimizer"]) -> torch.Tensor:
        """One step of each, in shared passes of the model, unless each needs its own draws or its
        own weights."""
        first = optimizers[0]
        if first._alone and len(optimizers) > 1:
            return torch.stack([optimizer.step() for optimizer in optimizers])
        prompts = [own._spec.start.prompt(own.tensors) for own in optimizers]
        while True:
            leaves = [prompt.detach().requires_grad_() for prompt in prompts]
            lessons = [own._lessons(leaf) for own, leaf in zip(optimizers, leaves, strict=True)]
            for own in optimizers:
                own._adam.zero_grad()
            if (losses := first._gradients([*chain(*lessons)])) is not None:
                break
        for own, prompt, leaf in zip(optimizers, prompts, leaves, strict=True):
            if prompt.requires_grad:
                torch.autograd.backward(prompt, leaf.grad)
            own._update()
        return torch.stack([own.sum() for own in losses.split([*map(len, lessons)])])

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

    def _lessons(self, prompt: torch.Tensor) -> list[Lesson]:
        """A task weighs by its rows, or those with long answers would drown the others."""
        spec, batch = self._spec, self._batches.at(self.steps_done)
        every = sum(map(len, batch))
        return [
            Lesson(prompt, rows, spec.compares_options(data), guard, len(rows) / every)
            for data, rows, guard in zip(spec.tasks, batch, self._guards, strict=True)
            if rows
        ]

    def _gradients(self, lessons: Sequence[Lesson]) -> torch.Tensor | None:
        """The losses, or None if the step must be tried again in smaller parts."""
        size, rows = self._micro_batch_size, sum(len(lesson.rows) for lesson in lessons)
        try:
            model = self.model_with(self.tensors)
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
