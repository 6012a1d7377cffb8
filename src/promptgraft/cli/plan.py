"""Show a study's plan."""

from typing import TYPE_CHECKING

from promptgraft.cli.output import print_table, say

if TYPE_CHECKING:
    from promptgraft.studies.plan import Plan

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def show_plan(plan: "Plan") -> None:
    rows = [
        [
            (f"{run.source} to {run.target}" if run.source else f"{run.kind} {run.target}")
            + (f", {run.train_rows:,} rows" if run.train_rows else ""),
            run.seed,
            " to ".join(dict.fromkeys(f"{steps:,}" for steps in run.steps)),
            _duration(run.seconds),
        ]
        for run in plan.runs
    ]
    if rows:
        print_table("Training runs", ["run", "seed", "steps", "time"], rows)
    say(
        f"\n{plan.training_runs:,} training runs and {plan.scorings:,} scorings are left; "
        f"{plan.finished_training_runs:,} training runs are done.",
        "bold",
    )
    if plan.races:
        say(f"{plan.races:,} races are left too.")
    if plan.runs or plan.scorings or plan.races:
        say(f"Estimated time for {plan.model} on {plan.device}: {_duration(plan.seconds)}.", "bold")
        say("This is from a short timing. A range runs from the earliest stop to no early stop.")
    if plan.not_downloaded:
        say(
            f"Sized from the catalog and timed on made-up rows, with no download: "
            f"{', '.join(plan.not_downloaded)}."
        )


def _duration(seconds: tuple[float, float]) -> str:
    unit, size = next((u for u in _UNITS if seconds[1] >= 2 * u[1]), _UNITS[-1])
    numbers = (f"{s / size:,.0f}" if s >= 10 * size else f"{s / size:.1f}" for s in seconds)
    return f"{' to '.join(dict.fromkeys(numbers))} {unit}"
