"""Name each job by everything that determines its result, so a stale one is never found."""

import hashlib
import json
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.tuning.prepared import PreparedTask
from promptgraft.tuning.recipe import ANSWER_SETTINGS, Recipe

# Raise this when a change to the code gives other results for the same inputs.
RESULTS_VERSION = 1


class Job(NamedTuple):
    key: str
    inputs: dict[str, Any]


class JobKeys:
    def __init__(self, backbone: Backbone, tasks: dict[str, PreparedTask]) -> None:
        self._tasks = tasks
        self._data = {
            (name, split): _rows_digest(task, split)
            for name, task in tasks.items()
            for split in task.rows
        }
        self._common = {
            "results_version": RESULTS_VERSION,
            "weights": backbone.identity.weights,
            "configuration": backbone.configuration,
            "engine": backbone.engine,
            "precision": backbone.precision,
        }

    def training(self, task: str, seed: int, source: Prompt | None) -> Job:
        recipe = self._tasks[task].recipe
        own = self._training(task, seed, guarded=source is not None)
        return self._job("train", **own, source=_start(source, recipe))

    def race(self, task: str, seed: int, sources: Sequence[Prompt], budget: int | None) -> Job:
        recipe = self._tasks[task].recipe
        field = [[source.name, _start(source, recipe)] for source in sources]
        own = self._training(task, seed, guarded=True)
        return self._job("race", **own, sources=field, budget=budget)

    def scoring(self, task: str, prompt: torch.Tensor) -> Job:
        return self._job(
            "score",
            test=self._data[task, "test"],
            settings=self._tasks[task].recipe.model_dump(include=set(ANSWER_SETTINGS)),
            prompt=tensor_digest(prompt),
        )

    def signature(self, prompt: Prompt) -> Job:
        start = None if prompt.start is None else tensor_digest(prompt.start)
        return self._job("signature", prompt=tensor_digest(prompt.tensor), start=start)

    def _training(self, task: str, seed: int, guarded: bool) -> dict[str, Any]:
        recipe = self._tasks[task].recipe
        idle = () if guarded and recipe.known_weight else ("known_weight",)
        return {
            "train": self._data[task, "train"],
            "valid": self._data[task, "valid"],
            "settings": recipe.model_dump(exclude={"random_baseline", *idle}),
            "seed": seed,
        }

    def _job(self, verb: str, **own: Any) -> Job:
        inputs = self._common | own
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        return Job(f"{verb}-{digest[:20]}", inputs)


def _start(source: Prompt | None, recipe: Recipe) -> list[object]:
    """What a training takes from its source."""
    if source is None:
        return []
    state = source.optimizer if recipe.inherit_optimizer else None
    inherited = [state.step, tensor_digest(state.exp_avg, state.exp_avg_sq)] if state else []
    return [tensor_digest(source.tensor), *inherited]


def _rows_digest(prepared: PreparedTask, split: str) -> str:
    """Of the tokens as well as the text, which takes in the template and the tokenizer."""
    digest = hashlib.sha256(json.dumps([prepared.mode, prepared.task.labels]).encode())
    for row in prepared.rows[split]:
        example = row.example
        text = [example.id, example.fingerprint, example.question, example.choices, example.answers]
        digest.update(json.dumps([text, *chain(*row.pairs)]).encode())
    return digest.hexdigest()
