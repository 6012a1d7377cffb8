"""Sixteen runs that share their passes, against the same runs one at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForSeq2SeqLM

from benchmarks.speed.answers import as_eval_does, by_generate, plain_backbones
from benchmarks.speed.peers import peft_step
from benchmarks.speed.timing import interleave, speed_ups
from benchmarks.speed.workloads import TASKS, Workload
from benchmarks.tables import Row
from promptgraft.backbones.protocol import Backbone
from promptgraft.backbones.t5.weights import convert
from promptgraft.inference.groups import Group
from promptgraft.settings import Execution
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.batches import Batches
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.spec import RunSpec

RUNS = 16
APART, TOGETHER = "promptgraft, one at a time", "promptgraft, in a group"
# A CPU would take minutes over one step of sixteen full runs. Small ones also have most to gain.
_CPU_BATCH, CPU_PROMPT = 2, 16

Work = Sequence[Callable[[], object]]


def one_at_a_time(work: Work) -> None:
    for task in work:
        task()


def in_a_group(work: Work) -> None:
    with closing(Group[object]()) as group:
        for task in work:
            group.add(task)
        for _ in work:
            group.next_result()


def _specs(workload: Workload, backbone: Backbone, task: str, **settings: Any) -> list[RunSpec]:
    """Seeds of one task, as in a study."""
    data = workload.encode(backbone, task, workload.task(task).splits["train"][:2000])
    data = data.with_rows(train=data.rows["test"], valid=data.rows["test"][:1])
    training = workload.recipe.training.model_copy(update=settings)
    return [
        RunSpec(PlainPrompt(), data, training, workload.recipe.decoding, n) for n in range(RUNS)
    ]


def _steps(specs: Sequence[RunSpec], backbone: Backbone) -> Work:
    return [Optimizer(spec, backbone, Execution()).step for spec in specs]


def run(workload: Workload) -> list[Row]:
    on_cpu = workload.device == "cpu"
    backbone, size = workload.backbone(workload.precisions[0]), _CPU_BATCH if on_cpu else 16
    peft = peft_step(workload, workload.untrained_prompt(backbone), engine_kernels=on_cpu)
    *_, plain = plain_backbones(workload, "generate").values()
    table = []
    for task in TASKS:
        specs = _specs(workload, backbone, task, dropout=False, batch_size=size)
        batches = [Batches(spec) for spec in specs]
        apart, together = _steps(specs, backbone), _steps(specs, backbone)
        training = {
            "PEFT": lambda step, every=batches: [peft(one.at(step)[0]) for one in every],
            APART: lambda _, work=apart: one_at_a_time(work),
            TOGETHER: lambda _, work=together: in_a_group(work),
        }
        table += speed_ups(f"{task}, a step", interleave(training, workload.rounds))

        rows = workload.rows(backbone, task, "test")[:size]
        prompts = [spec.untrained(backbone).prompt for spec in specs]
        ours = [partial(as_eval_does(workload, backbone, task, one), rows) for one in prompts]
        theirs = [partial(by_generate, workload, plain, one, rows) for one in prompts]
        scoring = {
            "generate": lambda _, work=theirs: one_at_a_time(work),
            APART: lambda _, work=ours: one_at_a_time(work),
            TOGETHER: lambda _, work=ours: in_a_group(work),
        }
        table += speed_ups(f"{task}, scoring", interleave(scoring, workload.rounds))
    return table


class _Counting(TorchDispatchMode):
    """Operators that do work on the device, and reads of its values, which make the host wait."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        from_device = any(getattr(one, "is_meta", False) for one in args)
        is_read = operator is torch.ops.aten._local_scalar_dense.default
        if from_device and (is_read or kwargs.get("device") == torch.device("cpu")):
            self._counts["host reads"] += 1
            return 0 if is_read else torch.zeros(args[0].shape, dtype=args[0].dtype)
        result = operator(*args, **kwargs)
        if (from_device or getattr(result, "is_meta", False)) and not operator.is_view:
            self._counts["operator calls"] += 1
        return result


def _counted(counts: Counter[str], task: Callable[[], object]) -> None:
    with _Counting(counts):  # A mode holds for one thread.
        task()


def calls(workload: Workload) -> list[Row]:
    """In one step of 16 rows a run. torch's meta device holds no values, and takes the branches of
    a GPU, except that Adam is not fused there."""
    here, meta = replace(workload, device="cpu").backbone("fp32"), torch.device("meta")
    weights = convert(AutoModelForSeq2SeqLM.from_pretrained(workload.model), meta, "bf16")
    backbone = replace(here, model=weights, device=meta, precision="bf16")
    table = []
    for dropout in (False, True):
        specs = _specs(workload, here, "squad", dropout=dropout, start="normal")
        for name, way, runs in ((APART, one_at_a_time, 1), (TOGETHER, in_a_group, RUNS)):
            counts, steps = Counter[str](), _steps(specs[:runs], backbone)
            way(steps)  # It builds the position bias and Adam's state.
            _counted(
                counts,
                partial(way, [partial(_counted, counts, s) for s in steps] if runs > 1 else steps),
            )
            rows = runs * specs[0].training.batch_size
            each = {
                f"{kind} a row": counts[kind] / rows for kind in ("operator calls", "host reads")
            }
            table.append({"dropout": dropout, "contender": name, **each})
    return table
