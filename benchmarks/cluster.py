"""What scheduling costs, and what the paper's study would take on many workers."""

import heapq
import json
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import promptgraft
from benchmarks.made_up import with_random_weights
from benchmarks.timing import Row
from benchmarks.workloads import Workload
from promptgraft.data.synthetic import synthetic_tasks
from promptgraft.studies.jobs import Job
from promptgraft.studies.needs import Need, study_needs
from promptgraft.studies.scheduler import Scheduler
from promptgraft.studies.study_file import read_study_file

_TINY = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 1}
_SEEDS = 72  # Of two tasks: 14 jobs each, so just over 1,000.
_PAPER = Path(__file__).parents[1] / "examples/paper.toml"
_DAY = 86_400


def run_overhead(workload: Workload) -> list[Row]:
    """The time from the first job's start to the last one's end, less the work in the jobs."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        model = with_random_weights(workload, folder / "model", _TINY).model
        tasks = dict(list(synthetic_tasks().items())[:2])
        for name, splits in tasks.items():
            (folder / f"{name}.json").write_text(json.dumps(splits["train"]))
        (folder / "study.toml").write_text(
            f"seeds = {[*range(_SEEDS)]}\nlimit = 2\ntasks = {[f'{name}.json' for name in tasks]}\n"
            "settings = { steps = 1, prompt_length = 2, max_answer_tokens = 2 }"
        )
        work: list[float] = []
        ends: list[float] = []
        attempt, finish = Job.attempt, Scheduler._finish

        def timed(*arguments):
            began = time.perf_counter()
            outcome = attempt(*arguments)
            work.append(time.perf_counter() - began)
            return outcome

        table = []
        for name, count in (("this process", None), ("Ray, one worker", 1)):
            ends.clear()
            with (
                patch.object(Job, "attempt", timed),
                patch.object(
                    Scheduler, "_finish", lambda *a: (finish(*a), ends.append(time.perf_counter()))
                ),
            ):
                promptgraft.run_study(
                    folder / "study.toml",
                    folder / str(count),
                    model=model,
                    workers=count,
                    threads=1,
                    device="cpu",
                )
            each = (ends[-1] - ends[0]) / (len(ends) - 1)
            own = sum(work[1:]) / (len(work) - 1)
            table.append(
                {
                    "runner": name,
                    "jobs": len(ends),
                    "ms_each": 1000 * each,
                    "overhead_ms": 1000 * (each - own),
                }
            )
        return table


def run_projection(workload: Workload) -> list[Row]:
    """A calculation: the real job graph, with this machine's timed pace for every worker."""
    plan = promptgraft.plan_study(_PAPER, model=workload.model, device=workload.device)
    needs = study_needs(read_study_file(_PAPER, settings={}, limit=None, replacements={}))
    runs = {(run.source, run.target): run.seconds for run in plan.runs}
    scorings = plan.scorings / len(plan.scoring_seconds)

    def seconds(need: Need, end: int) -> float:
        verb, cell = need
        if verb == "train":
            return runs[cell.source, cell.target][end]
        return plan.scoring_seconds[cell.target] / scorings if verb == "score" else 0.0

    table = []
    for count in (1, 8, 64):
        soonest, latest = (
            _makespan(needs, {n: seconds(n, end) for n in needs}, count) for end in (0, 1)
        )
        table.append({"workers": count, "fewest_days": soonest / _DAY, "most_days": latest / _DAY})
    return [{**row, "speed_up": table[0]["fewest_days"] / row["fewest_days"]} for row in table]


def _makespan(needs: dict[Need, list[Need]], seconds: dict[Need, float], count: int) -> float:
    """As the scheduler does it: a free worker takes the first job that can start."""
    left, done, now = list(needs), set(), 0.0
    running: list[tuple[float, int, Need]] = []
    while left or running:
        for need in [n for n in left if done.issuperset(needs[n])][: count - len(running)]:
            left.remove(need)
            heapq.heappush(running, (now + seconds[need], len(left), need))
        now, _, finished = heapq.heappop(running)
        done.add(finished)
    return now
