"""Tell when a task that is scored is one that a built-in source was trained on."""

from collections.abc import Sequence

from promptgraft.data.example import Task
from promptgraft.prompts.builtin import built_in_sources, task_marks
from promptgraft.prompts.prompt import Prompt, tensor_digest


def same_task_warnings(prompts: Sequence[Prompt], task: Task) -> list[str]:
    """For the built-in sources that these prompts are, or descend from."""
    rows = {row.fingerprint for split in task.splits.values() for row in split}
    digests = {tensor_digest(prompt.tensor) for prompt in prompts}
    digests |= {one.digest for p in prompts if p.provenance for one in p.provenance.lineage}
    return [
        f"{task.name} has rows of {credit.title}, and {source.name} was trained on that data set. "
        "A score here says little about a task that is new to it."
        for source in built_in_sources().values()
        if source.digest in digests
        for credit in source.data
        if not rows.isdisjoint(task_marks(credit.task))
    ]
