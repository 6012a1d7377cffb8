import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Argument, Option

import promptgraft
from promptgraft.cli import flags
from promptgraft.cli.output import print_advice, print_json, print_table, print_warnings, say
from promptgraft.data.audit import ALARM
from promptgraft.errors import InputError
from promptgraft.studies.results import Study
from promptgraft.studies.store import REPORT, SCORES
from promptgraft.studies.table import study_results

if TYPE_CHECKING:
    from promptgraft.studies.plan import Plan

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_PLACEMENT = (
    flags.passed_on("--ray", str, "Workers", "Run on this Ray cluster.", "ADDRESS"),
    flags.passed_on("--workers", int, "Workers", "Use N GPUs or groups of cores.", "N"),
    flags.passed_on("--threads", int, "Workers", "Cores for each worker.", "N"),
    flags.CHECKPOINT_SECONDS,
)


@flags.shared(
    options=[*flags.STUDY, flags.MODEL, *flags.inherited(flags.DATA_SEED, flags.RECIPE), flags.SET],
    placement=_PLACEMENT,
)
def command(
    *,
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The study file.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The study's folder.")] = None,
    plan: Annotated[bool, Option("--plan", help="Only list and time the remaining work.")] = False,
    options: flags.Options,
    placement: flags.Options,
    as_json: flags.Json = False,
) -> None:
    """Run, resume or extend a study. Flags replace the file's values."""
    if plan:
        planned = promptgraft.plan_study(file, out, **options)
        if as_json:
            print_json(planned)
        else:
            _show_plan(planned)
        print_warnings(planned.warnings)
    elif out is None:
        raise InputError("Name the study's folder with --out, or pass --plan.")
    else:
        show_study(promptgraft.run_study(file, out, **options, **placement), as_json)


def show_study(study: Study, as_json: bool) -> None:
    manifest = study.manifest
    if as_json:
        print_json(
            {
                "folder": study.folder,
                "report": study.folder / REPORT,
                "jobs_run": study.jobs_run,
                "scores": study.scores,
                "baselines": {name: manifest.tasks[name].baselines for name in manifest.targets},
                "warnings": manifest.warnings,
            }
        )
    else:
        _print_matrices(study)
        files = study.folder / "report"
        say(
            f"\nRan {study.jobs_run} trainings and scorings.\nScores: {study.folder / SCORES}\n"
            f"Report: {study.folder / REPORT}\nFor its figures and tables as files, run: "
            + shlex.join(["promptgraft", "report", f"{study.folder}", "--out", f"{files}"])
        )
    print_warnings(warning for warning in manifest.warnings if warning.startswith(ALARM))


def _print_matrices(study: Study) -> None:
    # Imported here, so that `--help` does not wait for SciPy.
    from promptgraft.analysis.findings import analyse
    from promptgraft.reporting import sentences
    from promptgraft.reporting.advice import advice_notes, advice_records
    from promptgraft.reporting.tables.scores import matrix_table
    from promptgraft.reporting.wording import MARK_MEANING

    findings = analyse(study_results(study))
    tables = [matrix_table(findings, kind) for kind in ("zero_shot", "transfer")]
    for table in filter(None, tables):
        rows = [
            [
                "\n".join([cell.text + "\N{DAGGER}" * bool(cell.marks), *cell.notes[:1]])
                for cell in row
            ]
            for row in table.rows
        ]
        header = ["source \\ target", *study.manifest.targets]
        print_table(f"{table.title}: EM, over its 95% interval", header, rows)
    say(f"\n\N{DAGGER} {MARK_MEANING}\n\n{' '.join(sentences.headline(findings))}")
    for sentence in (*sentences.on_train_rows(findings), *sentences.on_rivals(findings)):
        say(sentence)
    print_advice(advice_records(findings), advice_notes(findings))


def _show_plan(plan: "Plan") -> None:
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
        if plan.device != "cpu":
            say("It times one run at a time, so runs that share passes may take less.")
    if plan.not_downloaded:
        say(
            f"Sized from the catalog and timed on made-up rows, with no download: "
            f"{', '.join(plan.not_downloaded)}. The study will download their data, which holds "
            f"about {decimal(plan.download_bytes, precision=0)} unpacked."
        )


def _duration(seconds: tuple[float, float]) -> str:
    unit, size = next((u for u in _UNITS if seconds[1] >= 2 * u[1]), _UNITS[-1])
    numbers = (f"{s / size:,.0f}" if s >= 10 * size else f"{s / size:.1f}" for s in seconds)
    return f"{' to '.join(dict.fromkeys(numbers))} {unit}"
