"""`scores.csv`: one row for each finished score."""

from promptgraft.outputs import csv_text
from promptgraft.studies.results import Study
from promptgraft.studies.table import task_facts

_COLUMNS = (
    "kind source target em f1 seed n em_low em_high f1_low f1_high no_prompt_em trivial_em "
    "trivial_baseline trivial_f1 mode engine precision prompt warnings scoring "
    "train_rows trained_parameters input_tokens written_only"
)


def render_scores(study: Study) -> str:
    manifest = study.manifest
    bare = {score.target: score.em for score in study.scores if score.kind == "no_prompt"}
    rows: list[list[object]] = [[*_COLUMNS.split()]]
    for score in study.scores:
        task = task_facts(manifest.tasks[score.target])
        engine, precision = manifest.engine, manifest.precision
        if score.kind == "lora":
            engine, precision = "transformers", precision.replace("int8", "fp32")
        rows.append(
            [
                *(score.kind, score.source, score.target, score.em, score.f1, score.seed),
                len(score.row_scores["em"]),
                *score.em_interval,
                *score.f1_interval,
                bare.get(score.target),
                *(task.trivial["em"][1], task.trivial["em"][0], task.trivial["f1"][1]),
                *(task.mode, engine, precision),
                score.prompt.relative_to(study.folder).as_posix() if score.prompt else None,
                " ".join(score.warnings),
                *(task.scoring, score.train_rows),
                *(score.cost.parameters, score.cost.input_tokens),
                "yes" if score.source in manifest.written_only else None,
            ]
        )
    return csv_text(rows, digits=2)
