"""A study's jobs as plain values, and the doing of one. None of it touches the study's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.baselines import constant_answer_warnings
from promptgraft.errors import InputError, TrainingError, memory_advice
from promptgraft.prompts.files import prompt_bytes
from promptgraft.prompts.prompt import Prompt
from promptgraft.studies import job_files
from promptgraft.tuning.answering import answer
from promptgraft.tuning.checkpoints import Checkpoints
from promptgraft.tuning.race import Race
from promptgraft.tuning.run import Run
from promptgraft.tuning.settings import Recipe
from promptgraft.tuning.signatures import signature_of
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.task_data import TaskData
from promptgraft.tuning.trained import DIVERGED_FIX

# A spec that lacks only its data, which a cluster's worker is sent once and not with every job.
SpecFor = Callable[[TaskData], RunSpec]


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


def train(
    task: str, recipe: Recipe, spec: SpecFor, warnings: list[str], context: JobContext
) -> Output:
    run = Run(spec(context.data(task)), context.backbone, recipe.execution)
    trained = run.finish(context.checkpoints.follow(run))
    if trained.failure:
        raise TrainingError(f"{trained.failure} {DIVERGED_FIX}")
    prompt = trained.as_prompt(context.backbone, recipe, warnings)
    return Output({job_files.PROMPT: prompt_bytes(prompt)})


def score(task: str, recipe: Recipe, prompt: torch.Tensor, context: JobContext) -> Output:
    data, test = context.data(task), context.data(task).task.splits["test"]
    valid = data.task.splits["valid"]
    own = data.fitted_answerer(prompt, recipe.decoding, context.backbone, valid)
    found = answer(own, test, context.backbone)
    warnings = constant_answer_warnings(test, [one.prediction for one in found])
    record = {"mode": recipe.decoding.mode(data.task.closed), "abstain_below": own.abstain_below}
    return Output(job_files.of_scoring(found), record | {"warnings": warnings})


def signature(prompt: Prompt, context: JobContext) -> Output:
    return Output(job_files.of_signature(signature_of(prompt, context.backbone)))


def race(
    task: str, recipe: Recipe, specs: Sequence[SpecFor], budget: int | None, context: JobContext
) -> Output:
    held = Race([s(context.data(task)) for s in specs], context.backbone, recipe.execution, budget)
    held.run_rounds(context.checkpoints.follow(held))
    return Output(job_files.of_race(held.standings()))
