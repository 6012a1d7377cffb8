"""The trainings that `recipe` and `int8` compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

import promptgraft
from benchmarks.runs import Result, cache_path, cpu_model, remembered
from benchmarks.scoring import scored_answers
from promptgraft.data.splits import limit_task
from promptgraft.evaluation.answer_loss import row_losses
from promptgraft.evaluation.baselines import trivial_baselines
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.predictor import Adaptation, bare, prompted_by
from promptgraft.prompts.prompt import AdamState
from promptgraft.settings import RECIPES, Recipe
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.checkpoints import DEFAULT_SECONDS, Checkpoints, file_checkpoints
from promptgraft.training.optimizer import Optimizer, Snapshot
from promptgraft.training.spec import RunSpec

# These play no part in a fresh prompt's fixed number of steps, judged once at the end.
_UNUSED_SETTINGS = {"known_weight", "validate_every", "max_valid_rows", "keep_start"}
_SCORING = "squad"  # The rule of the stored figures, and of the paper's recipe.
_JUDGING = RECIPES["default"].override({"scoring": _SCORING})
# Both recipes read, learn and rank the same text, so that they differ only in how they train.
_PAPERS_TEXT = {
    "choose_layout": False,
    "prompt_place": "first",
    "rank_by": "total",
    "shuffle_options": False,
    "compare_options": False,
    "long_contexts": "cut",
    "scoring": _SCORING,
    "few_rows": None,
    "validation_rows": "last",
    "copy_spelling": False,
}


@cache
def _task(data: Path, name: str, valid_rows: int) -> promptgraft.Task:
    folder = name.removesuffix("-noctx")
    task = promptgraft.load_task(data / folder, no_context=folder != name)
    if "train" not in task.splits:  # Only CosmosQA's held-out file is at hand. Its end validates.
        rows = task.splits["test"]
        task = replace(task, splits={"train": rows[:-valid_rows], "valid": rows[-valid_rows:]})
    return limit_task(task, {"train": None, "valid": valid_rows, "test": 1})


class _AllSteps:
    """A resumable run to its last step. `Fit` would validate on the way, and keep the best."""

    saved_classes = (Snapshot, AdamState)

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self.checkpoints = optimizer, Checkpoints.none()
        self.state, self.restore = optimizer.snapshot, optimizer.restore

    def finish(self) -> Snapshot:
        while self._optimizer.steps_done < self._optimizer.total_steps:
            self._optimizer.step()
            self.checkpoints.offer()
        return self._optimizer.snapshot()


@dataclass(frozen=True)
class Setting:
    """A model on a task, in the paper's text. Every prompt is judged in fp32, by ranking."""

    data: Path
    model: str
    task: str
    valid_rows: int

    def prepared(self, recipe: Recipe) -> TaskData:
        task = _task(self.data, self.task, self.valid_rows)
        return encode_task(task, cpu_model(self.model).tokenizer, recipe.override(_PAPERS_TEXT))

    def optimizer(self, recipe: Recipe, seed: int = 0, precision: str = "fp32") -> Optimizer:
        recipe = recipe.override(_PAPERS_TEXT)
        spec = RunSpec(PlainPrompt(), self.prepared(recipe), recipe.training, recipe.decoding, seed)
        return Optimizer(spec, cpu_model(self.model, precision), recipe.execution)

    def trained(self, recipe: Recipe, seed: int = 0, precision: str = "fp32") -> Result:
        """The validation result at the recipe's last step."""

        what = [recipe.training.model_dump(exclude=_UNUSED_SETTINGS), seed, precision]
        checkpoint = self._path(what).with_suffix(".checkpoint")

        def run() -> Result:
            training = _AllSteps(self.optimizer(recipe, seed, precision))
            file_checkpoints(checkpoint, DEFAULT_SECONDS).follow(training)
            (prompt,) = training.finish().tensors
            return self.judge(prompted_by(prompt))

        result = self.remembered(what, run)
        checkpoint.unlink(missing_ok=True)
        return result

    def baselines(self) -> Result:
        def run() -> Result:
            task = _task(self.data, self.task, self.valid_rows)
            trivial = max(
                score.em
                for score in trivial_baselines(
                    task, task.splits["valid"], Scorer(_SCORING)
                ).values()
            )
            return {"no_prompt": self.judge(bare)["em"], "trivial": trivial}

        return self.remembered("baselines", run)

    def judge(self, adaptation: Adaptation) -> Result:
        backbone, prepared = cpu_model(self.model), self.prepared(_JUDGING)
        rows = prepared.rows["valid"]
        found = scored_answers(prepared, _JUDGING.decoding, rows, adaptation, backbone)
        hits, tokens = [one.em for one in found], sum(row.target_tokens for row in rows)
        loss = sum(row_losses(adaptation(backbone), rows, False)) / tokens
        return {"loss": loss, "em": 100 * sum(hits) / len(hits), "hits": hits}

    def remembered(self, what: object, run: Callable[[], Result]) -> Result:
        return remembered(self.task, [self.model, self.valid_rows, _SCORING, what], run)

    def _path(self, what: object) -> Path:
        return cache_path(self.task, [self.model, self.valid_rows, _SCORING, what])


def paired_interval(
    ours: Sequence[Sequence[Result]], theirs: Sequence[Sequence[Result]]
) -> tuple[float, float]:
    """The 95% interval of the pooled difference in EM, from results by task and then by seed."""
    our_hits, their_hits = (
        np.hstack([[run["hits"] for run in runs] for runs in side]) for side in (ours, theirs)
    )
    return paired_differences([our_hits - their_hits])[0].interval()
