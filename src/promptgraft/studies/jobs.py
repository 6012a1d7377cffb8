"""A study's jobs as plain values, and the doing of one. None of it touches the study's folder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.errors import InputError, TrainingError, memory_advice
from promptgraft.evaluation.baselines import constant_answer_warnings
from promptgraft.evaluation.in_context import InContext
from promptgraft.inference.predict import Answerer, answer
from promptgraft.inference.signatures import signature_of
from promptgraft.prompts.files import prompt_bytes
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import job_files
from promptgraft.studies.cell_data import Part
from promptgraft.text.task_data import TaskData
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.folds import CrossValidation
from promptgraft.training.lora import Lora
from promptgraft.training.run import Run
from promptgraft.training.starts import Wish
from promptgraft.training.trained import DIVERGED_FIX, Trained
from promptgraft.training.work import race_of, run_of


@dataclass(frozen=True)
class Output:
    files: dict[str, bytes]
    record: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    cause: str
    diverged: bool = False  # Then its checkpoint would lead to the same end.


class JobContext(NamedTuple):
    """What a worker brings to a job."""

    backbone: Backbone
    data: Callable[[str], TaskData]
    checkpoints: Checkpoints
    lora: Callable[[int], Lora]  # By its rank. The worker keeps it from job to job.


class Job(NamedTuple):
    key: str
    inputs: dict[str, Any]  # What the key is a digest of.
    perform: Callable[[JobContext], Output]

    def attempt(self, context: JobContext) -> Output | Failure:
        """One job's fault must not end the others. A full disk would, so that is raised."""
        try:
            return self.perform(context)
        except (TrainingError, InputError) as error:
            return Failure(str(error), diverged=isinstance(error, TrainingError))
        except (MemoryError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0][:300]
            return Failure(memory_advice(error) or f"{type(error).__name__}: {cause}")


def train(part: Part, wish: Wish, warnings: list[str], context: JobContext) -> Output:
    run = run_of(part.spec(wish, context.data), context.backbone, part.recipe.execution)
    prompt = _finished(run, context).as_prompt(context.backbone, part.recipe, warnings)
    return Output({job_files.PROMPT: prompt_bytes(prompt)})


def _finished(run: Run | CrossValidation, context: JobContext) -> Trained:
    trained = run.finish(context.checkpoints.follow(run))
    if trained.failure:
        raise TrainingError(f"{trained.failure} {DIVERGED_FIX}")
    return trained


class Scored(NamedTuple):
    """A prompt to score."""

    tensor: torch.Tensor
    threshold: float | None = None  # Its own, where no row is left to choose one on.
    written: tuple[Example, ...] = ()


def score(part: Part, prompt: Scored, context: JobContext) -> Output:
    data, decoding = part.data(context.data), part.recipe.decoding
    if prompt.threshold is None:
        rows = (data.without(prompt.written) if prompt.written else data).task.splits
        own = data.fitted_answerer(
            prompt.tensor, decoding, context.backbone, rows[data.threshold_split]
        )
    else:
        own = replace(data.answerer(prompt.tensor, decoding), abstain_below=prompt.threshold)
    return _on_test_rows(data, own, context.backbone, {})


def in_context(part: Part, context: JobContext) -> Output:
    data, began = part.data(context.data), time.perf_counter()
    rival = InContext.of(data, context.backbone, part.recipe.training.folds)
    cost = {"parameters": 0, "seconds": time.perf_counter() - began, "examples": rival.count}
    return _on_test_rows(data, rival.answerer(part.recipe.decoding), context.backbone, cost)


def lora(part: Part, context: JobContext) -> Output:
    """It leaves no prompt to score later, so one job trains and scores."""
    adapter = context.lora(part.recipe.training.lora_rank)
    spec = adapter.in_place_of_prompt(part.spec(Wish(), context.data))
    run = run_of(spec, context.backbone, part.recipe.execution, adapter.model_with)
    trained = _finished(run, context)
    own = spec.data.answerer(trained.kept.prompt, spec.decoding)
    own = replace(own, abstain_below=trained.abstain_below)
    cost: dict[str, Any] = {
        "parameters": adapter.size,
        "seconds": trained.seconds,
        "steps": trained.kept.step,
    }
    cost["folds"] = len(trained.held_out) if spec.data.cross_validated else None
    return _on_test_rows(spec.data, own, adapter.model_with(trained.kept.tensors), cost)


def _on_test_rows(
    data: TaskData, answerer: Answerer, backbone: Backbone, cost: dict[str, Any]
) -> Output:
    test = data.task.splits["test"]
    found = answer(answerer, test, backbone)
    read = data.encoder.readings(test)
    tokens = sum(row.input_tokens(len(answerer.prompt)) for own in read for row, _ in own)
    record = {
        "mode": answerer.decoding.mode(data.task.closed),
        "abstain_below": answerer.abstain_below,
        "warnings": constant_answer_warnings(test, [one.prediction for one in found]),
        "cost": cost | {"input_tokens": tokens / len(test)},
    }
    return Output(job_files.of_scoring(found), record)


def signature(prompt: Prompt, context: JobContext) -> Output:
    return Output(job_files.of_signature(signature_of(prompt, context.backbone)))


def race(part: Part, wishes: Sequence[Wish], budget: int | None, context: JobContext) -> Output:
    specs = [part.spec(wish, context.data) for wish in wishes]
    held = race_of(specs, context.backbone, part.recipe.execution, budget)
    held.run_rounds(context.checkpoints.follow(held))
    return Output(job_files.of_race(held.standings()))
