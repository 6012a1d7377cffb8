"""A study's jobs as plain values, and the doing of one. None of it touches the study's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.errors import InputError, TrainingError, memory_advice
from promptgraft.evaluation.baselines import constant_answer_warnings
from promptgraft.evaluation.held_out import Answers, HeldOut
from promptgraft.evaluation.in_context import InContext
from promptgraft.inference.groups import own_seconds
from promptgraft.inference.predictor import prompted_by
from promptgraft.inference.signatures import signature_of
from promptgraft.prompts.files import prompt_bytes
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import job_files
from promptgraft.studies.cell_data import Part, rows_to_score
from promptgraft.text.task_data import TaskData
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.fit import DIVERGED_FIX, Fit, Fitted
from promptgraft.training.lora import Lora
from promptgraft.training.record import prompt_of
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Start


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
    alone: bool = False  # It cannot share its passes with other jobs.

    def attempt(self, context: JobContext) -> Output | Failure:
        """One job's fault must not end the others. A full disk would, so that is raised."""
        try:
            return self.perform(context)
        except (TrainingError, InputError) as error:
            return Failure(str(error), diverged=isinstance(error, TrainingError))
        except (MemoryError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0][:300]
            return Failure(memory_advice(error) or f"{type(error).__name__}: {cause}")


def train(part: Part, start: Start, warnings: list[str], context: JobContext) -> Output:
    fitted = _finished(_fit([part.spec(start, context.data)], part, context))
    prompt = prompt_of(fitted, context.backbone, part.recipe, warnings)
    return Output({job_files.PROMPT: prompt_bytes(prompt)})


class Scored(NamedTuple):
    """A prompt to score."""

    tensor: torch.Tensor
    threshold: float | None = None  # Its own, where no row is left to choose one on.
    written: tuple[Example, ...] = ()


def score(part: Part, prompt: Scored, context: JobContext) -> Output:
    data = part.data(context.data)
    apart = (data.without(prompt.written) if prompt.written else data).task.splits[
        data.judged_split
    ]
    test = replace(rows_to_score(data, part.recipe), apart=apart)
    answers = test.answers([prompted_by(prompt.tensor)], context.backbone, prompt.threshold)
    return _scoring(test, answers, len(prompt.tensor), {})


def in_context(part: Part, context: JobContext) -> Output:
    data, recipe, began = part.data(context.data), part.recipe, own_seconds()
    teaching = HeldOut.for_choosing(data, recipe.decoding, recipe.training.folds)
    rival, test = InContext(teaching, context.backbone), rows_to_score(data, recipe)
    cost = {"parameters": 0, "seconds": own_seconds() - began, "examples": rival.count}
    return _scoring(test, rival.answers(test), rival.tokens, cost)


def lora(part: Part, context: JobContext) -> Output:
    """It leaves no prompt to score later, so one job trains and scores."""
    adapter = context.lora(part.recipe.training.lora_rank)
    spec = replace(part.spec(Start(), context.data), adapter=adapter)
    fitted, test = _finished(_fit([spec], part, context)), rows_to_score(spec.data, part.recipe)
    answers = test.answers([fitted.adaptation], context.backbone, fitted.answers.threshold)
    cost = {
        "parameters": adapter.size,
        "seconds": fitted.seconds,
        "steps": fitted.kept.step,
        "folds": fitted.fold_count,
    }
    return _scoring(test, answers, 0, cost)


def signature(prompt: Prompt, context: JobContext) -> Output:
    return Output(job_files.of_signature(signature_of(prompt, context.backbone)))


def race(part: Part, starts: Sequence[Start], budget: int | None, context: JobContext) -> Output:
    specs = [part.spec(start, context.data) for start in starts]
    return Output(job_files.of_race(_fit(specs, part, context, budget).standings()))


def _fit(
    specs: Sequence[RunSpec], part: Part, context: JobContext, budget: int | None = None
) -> Fit:
    fit = Fit(specs, context.backbone, part.recipe.execution, budget=budget)
    context.checkpoints.follow(fit)
    return fit


def _finished(fit: Fit) -> Fitted:
    if (fitted := fit.finish()).failure:
        raise TrainingError(f"{fitted.failure} {DIVERGED_FIX}")
    return fitted


def _scoring(test: HeldOut, answers: Answers, prompt_length: int, cost: dict[str, Any]) -> Output:
    """The report sets it against the baselines, which are jobs of their own."""
    readings = test.data.encoder.readings([row.asked for row in test.examples])
    inputs = [tokens for windows in readings for read, _ in windows for tokens in read.inputs]
    tokens = sum(map(len, inputs)) + prompt_length * len(inputs)
    record = {
        "mode": test.decoding.mode(test.data.task.closed),
        "abstain_below": answers.threshold,
        "warnings": constant_answer_warnings(test.examples, [a.prediction for a in answers.scored]),
        "cost": cost | {"input_tokens": tokens / len(test.rows)},
    }
    return Output(job_files.of_scoring(answers.scored), record)
