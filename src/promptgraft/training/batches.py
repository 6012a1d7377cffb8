"""Which rows a step trains on. They follow from the seed and the step's number."""

from functools import lru_cache

import numpy as np

from promptgraft.text.encoding import Encoded
from promptgraft.training.shuffling import shuffled
from promptgraft.training.spec import RunSpec


class Batches:
    def __init__(self, spec: RunSpec) -> None:
        self._spec, self._sizes = spec, spec.epoch_rows
        self._epoch = lru_cache(maxsize=2)(self._rows_of_epoch)

    def at(self, step: int) -> list[list[Encoded]]:
        """Each task's rows."""
        spec, rows, size = self._spec, sum(self._sizes), self._spec.training.batch_size
        if spec.data.cross_validated:  # An epoch's last few rows would make a large share of steps.
            size = min(size, rows)
            places = range(step * size, (step + 1) * size)
            drawn = [self._epoch(place // rows)[place % rows] for place in places]
        else:
            epoch, position = divmod(step, spec.training.steps_per_epoch(rows))
            drawn = [*self._epoch(epoch)[position * size : (position + 1) * size]]
        generator, found = np.random.default_rng([spec.seed, 2, step]), []
        for number, data in enumerate(spec.tasks):
            of_task = [data.rows["train"][row] for task, row in drawn if task == number]
            moves = spec.shuffles_options(data)
            found.append(shuffled(of_task, data.encoder, generator) if moves else of_task)
        return found

    def _rows_of_epoch(self, epoch: int) -> np.ndarray:
        """[rows, 2]: a task's number and a row's. A capped task goes on through its rows from one
        epoch to the next."""
        spec, parts = self._spec, []
        for number, (data, size) in enumerate(zip(spec.tasks, self._sizes, strict=True)):
            rows, every = np.arange(size), len(data.rows["train"])
            if size < every:
                order = np.random.default_rng([spec.seed, 3, number]).permutation(every)
                rows = order[(epoch * size + rows) % every]
            parts.append(np.column_stack([np.full(size, number), rows]))
        generator = np.random.default_rng([spec.seed, 0, epoch])
        order = np.concatenate(parts)[generator.permutation(sum(self._sizes))]
        return self._by_context(order, generator) if spec.training.batch_by_context else order

    def _by_context(self, order: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        groups: dict[object, list[int]] = {}
        for place, (task, row) in enumerate(order):
            context = self._spec.tasks[task].rows["train"][row].example.context
            groups.setdefault(context or place, []).append(place)
        # Drawn afresh: in the order of their first rows, the large groups would come first.
        places = [*groups.values()]
        return order[[place for n in generator.permutation(len(places)) for place in places[n]]]
