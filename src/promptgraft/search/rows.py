"""Which rows a search times, trains on and scores."""

import math
from collections.abc import Sequence
from dataclasses import replace

from promptgraft.data.example import Example, Task
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import limit_task, sample, sample_contexts, set_apart
from promptgraft.errors import InputError
from promptgraft.prompts.provenance import SearchPlan
from promptgraft.search.request import SearchRequest
from promptgraft.settings import FEWEST_FOR_FOLDS
from promptgraft.text.encoding import Encoded
from promptgraft.training.spec import RunSpec, common_rows

_TRIAL_ROWS = 300
_SHARE_APART = 0.2  # Of the training rows beside a validation split, at most.


def trial_task(task: Task) -> Task:
    """Few enough rows to tokenize before the plan says how many are needed."""
    return limit_task(task, dict.fromkeys(task.splits, _TRIAL_ROWS))


def scorable_rows(request: SearchRequest) -> int:
    task, earlier = request.task, request.earlier
    rows = task.splits["train"]
    if earlier is None:
        return math.ceil(_SHARE_APART * len(rows)) if task.splits["valid"] else len(rows)
    new = len({row.fingerprint for row in rows if not was_seen(row, earlier.seen_rows)})
    if new < FEWEST_FOR_FOLDS:
        raise InputError(
            f"{task.name} has {new} row(s) that {earlier.name} has not seen. An update is judged "
            f"on such rows, so add at least {FEWEST_FOR_FOLDS}."
        )
    return new


def planned_task(task: Task, plan: SearchPlan) -> tuple[Task, Sequence[Example]]:
    """Beside a validation split, also the rows that are set apart to give the score."""
    seed, count = task.data_seed, plan.scored_rows
    test = sample(task.splits.get("test", ()), _TRIAL_ROWS, seed)  # Only the audit reads them.
    if not task.splits["valid"]:
        return replace(task, splits={**task.splits, "test": test}), ()
    dealt = set_apart(sample(task.splits["train"], plan.train_rows + count, seed), count, seed)
    valid = sample(task.splits["valid"], math.ceil(count / 2), seed)
    splits = {"train": dealt["train"], "valid": valid, "test": test}
    return replace(task, splits=splits), dealt["valid"][:count]


def judged_rows(
    request: SearchRequest, specs: Sequence[RunSpec], plan: SearchPlan
) -> list[Encoded]:
    """Those that judge the training. No start has them written out, and in an update the earlier
    prompt has not seen them."""
    data, seen = specs[0].data, request.earlier.seen_rows if request.earlier else frozenset[int]()
    rows = [row for row in common_rows(specs, data.judged_split) if not was_seen(row.example, seen)]
    drawn = sample_contexts([row.example for row in rows], plan.scored_rows, data.task.data_seed)
    return [rows[place] for place in sorted(drawn)]
