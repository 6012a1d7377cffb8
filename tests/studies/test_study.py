import csv
import json
import shlex
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
import torch
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows

from promptgraft import (
    InputError,
    demo,
    evaluate,
    load_prompt,
    load_task,
    read_study,
    run_study,
    similarity,
    train,
)
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.studies import jobs
from promptgraft.studies.score_files import read_scores
from promptgraft.studies.store import Store

TWO = '[tasks.colours]\ndata = "colours.jsonl"\n[tasks.choice]\ndata = "choice.jsonl"\n'
THIRD = '[tasks.yes]\ndata = "yes.jsonl"\n'


@pytest.fixture
def run(tiny, tmp_path, colours):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    write_rows(tmp_path / "yes.jsonl", yes_no_rows(40))

    def write_and_run(text=TWO, out="out", **options):
        (tmp_path / "study.toml").write_text(text)
        options = {"model": tiny, "settings": FAST, **options}
        return run_study(tmp_path / "study.toml", tmp_path / out, **options)

    return write_and_run


def score_rows(study):
    with (study.folder / "scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def cell(study, kind, source, target):
    return next(s for s in study.scores if (s.kind, s.source, s.target) == (kind, source, target))


def test_a_study_gives_what_the_single_commands_give(run, tiny, tmp_path, colours):
    study = run()
    vanilla = train(colours, model=tiny, settings=FAST).prompt
    moved = train(tmp_path / "choice.jsonl", source=vanilla, model=tiny, settings=FAST).prompt
    stored = cell(study, "transfer", "colours", "choice")
    assert torch.equal(load_prompt(stored.prompt).tensor, moved.tensor)
    alone = evaluate(tmp_path / "choice.jsonl", [vanilla, moved], model=tiny, split="test")
    assert alone.results[0].predictions == cell(study, "zero_shot", "colours", "choice").predictions
    assert alone.results[1].predictions == stored.predictions

    rows = score_rows(study)
    assert list(rows[0])[:6] == ["kind", "source", "target", "em", "f1", "seed"]
    kinds = ["no_prompt", "random", "vanilla"] * 2 + ["zero_shot"] * 2 + ["transfer"] * 2
    assert [row["kind"] for row in rows] == kinds
    assert [float(row["em"]) for row in rows] == pytest.approx(
        [s.em for s in study.scores], abs=0.01
    )


def test_only_what_is_missing_is_done(run):
    run = partial(run, settings=FAST | {"choose_layout": False})  # A trial depends on the tasks.
    assert run().jobs_run == 4 + 10
    assert run().jobs_run == 0
    assert run(TWO + THIRD).jobs_run == (9 + 21) - 14
    extended = run("seeds = [0, 1]\n" + TWO + THIRD)
    assert extended.jobs_run == 9 + 21 - 3  # The bare model does not depend on the seed.
    assert score_rows(extended) == score_rows(run("seeds = [0, 1]\n" + TWO + THIRD, out="fresh"))
    smaller = run()
    assert (smaller.jobs_run, len(score_rows(smaller))) == (0, 10)


def test_what_changed_is_redone(run, colours, other_folder):
    run()
    assert run(TWO + 'evidence = "partial"\n').jobs_run == 0
    assert run(settings=FAST | {"steps": 5}).jobs_run == 4 + 6
    assert run(model=other_folder).jobs_run == 14
    assert run(precision="bf16", model=other_folder).jobs_run == 14
    # The task's own 2 trainings and 5 scores, and the transfer from it with its 2 scores.
    assert run(TWO + 'template = "{choices} {question} {context}"\n').jobs_run == 7 + 3
    write_rows(colours, [{**row, "answer": f"{row['answer']} door"} for row in colour_rows(40)])
    assert run().jobs_run == 7 + 3


def test_how_the_work_is_done_redoes_nothing(run):
    run()
    assert run(settings=FAST | {"micro_batch_size": 1}, checkpoint_seconds=1).jobs_run == 0


def test_a_stopped_study_reports_its_holes_and_goes_on(run, tmp_path, monkeypatch):
    whole = score_rows(run(out="whole"))
    run(settings=FAST | {"steps": 2})
    real = jobs.prompt_bytes

    def interrupted(prompt):
        if prompt.provenance.lineage:
            raise KeyboardInterrupt
        return real(prompt)

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "prompt_bytes", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run()
    stopped = read_study(tmp_path / "out")
    assert (stopped.missing, score_rows(stopped)) == (2, whole[:-2])
    assert "2 scores are missing" in (tmp_path / "out/report.html").read_text()
    resumed = run()
    assert (resumed.jobs_run, score_rows(resumed)) == (4, whole)


def test_separate_sources_and_targets_and_a_given_prompt(run, tiny, tmp_path):
    def train_given(seed):
        path = tmp_path / "given.safetensors"
        settings = FAST | {"prompt_length": 5}
        train(yes_no_rows(20), path, model=tiny, settings=settings, seed=seed, overwrite=True)

    text = 'sources = ["colours", "old"]\ntargets = ["choice"]\n' + TWO
    text += '[prompts]\nold = "given.safetensors"\n'
    train_given(seed=0)
    study = run(text)
    assert {(s.source, s.target) for s in study.scores} == {
        (source, "choice") for source in (None, "colours", "old")
    }
    assert len(load_prompt(cell(study, "transfer", "old", "choice").prompt).tensor) == 5
    train_given(seed=1)
    assert run(text).jobs_run == 3


def test_limits_for_each_task_and_split(run):
    study = run("limit = 3\n" + TWO + "limit = { train = 10 }\n")
    assert study.manifest.tasks["colours"].rows == {"train": 3, "valid": 3, "test": 3}
    assert study.manifest.tasks["choice"].rows == {"train": 10, "valid": 3, "test": 3}


def test_test_rows_that_a_source_trained_on_are_left_out(run, tmp_path):
    rows = colour_rows(40)
    for name, (first, second) in {
        "a": (rows[:10], rows[10:20]),
        "b": (rows[17:30], rows[30:]),
    }.items():
        write_rows(tmp_path / name / "train.jsonl", first)
        write_rows(tmp_path / name / "test.jsonl", second)
    study = run('tasks = ["a", "b"]')
    assert {len(s.predictions) for s in study.scores if s.target == "a"} == {7}
    assert "a: Left out 3 of 10 test rows" in study.manifest.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seedz = [1]\n" + TWO, "study.toml: unknown key 'seedz'. Did you mean 'seeds'"),
        (TWO + "no_contxt = true", "tasks.choice: unknown key 'no_contxt'.*'no_context'"),
        (TWO + "[settings]\nstep = 3", "settings: unknown key 'step'. Did you mean 'steps'"),
        (TWO + "limit = { tran = 3 }", "tasks.choice.limit: unknown key 'tran'"),
        ("steps = 3\n" + TWO, r"steps is a setting. Put it under \[settings\]"),
        (TWO + "steps = 3", r"Put it under \[tasks.choice.settings\]"),
        (TWO + "seeds = [1]", r"seeds stands below \[tasks.choice\]"),
        ('[settings]\nsteps = 3\ntasks = ["a"]', r"tasks stands below \[settings\]"),
        (TWO + 'evidence = "some"', "tasks.choice.evidence: .*'single'"),
        ('sources = ["colour"]\n' + TWO, "sources: unknown name 'colour'. Did you mean 'colours'"),
        ("seeds = [1, 1]\n" + TWO, "seeds: an entry is repeated"),
        ('recipe = "fast"\n' + TWO, "Unknown recipe"),
        ("model = t5\n", "line 1"),
        ("", "tasks: this key is missing"),
        (TWO + '[tasks.x]\ndata = "gone.csv"', "gone.csv: no such file"),
        (TWO + 'columns = { answer = "x" }', "tasks.choice: .*give the task columns = "),
        (TWO + '[prompts]\nx = "gone.pkl"', "gone.pkl: no such prompt"),
    ],
)
def test_a_bad_study_file_is_refused_before_anything_is_written(run, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run(text)
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_results_is_not_overwritten(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.csv").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its scores\.csv"):
        run()
    assert (tmp_path / "out/scores.csv").read_text() == "mine"


def test_a_folder_in_use_is_refused(run, tmp_path):
    with Store(tmp_path / "out").open(), pytest.raises(InputError, match="Another command"):
        run()


def test_names_stay_text_in_the_scores_file_and_come_back(run, tmp_path):
    name = "=1+1</script>"
    study = run(TWO.replace("tasks.choice", f"tasks.{json.dumps(name)}"))
    assert score_rows(study)[3]["target"] == f"'{name}"
    assert read_scores(study.folder / "scores.csv", "em").targets == ["colours", name]
    assert "steps = 4" in (study.folder / "report.html").read_text()


def test_the_folder_holds_what_the_similarities_need(run, tiny):
    study = run()
    prompts = [cell(study, "vanilla", None, name).prompt for name in ("choice", "colours")]
    (direct,) = similarity(prompts, model=tiny).pairs
    stored = json.loads((study.folder / "summary.json").read_text())["similarity"]
    assert len(stored) == 5
    for measure, (pair,) in stored.items():
        assert pair["value"] == pytest.approx(getattr(direct, measure))


def test_reading_results_needs_no_torch(run):
    code = "import sys, promptgraft; promptgraft.read_study(sys.argv[1]); "
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, run().folder]).returncode == 0


def test_the_demo_is_the_example_study_and_its_source_has_not_seen_it(tmp_path, monkeypatch):
    monkeypatch.setattr("promptgraft.api.demo.run_study", lambda file, *_, **__: file)
    file, examples = demo(tmp_path), Path(__file__).parents[2] / "examples"
    assert file.read_text() == (examples / "repairs.toml").read_text()
    for name in ("repairs/train.csv", "repairs/test.csv"):
        assert (tmp_path / name).read_text() == (examples / name).read_text()
    task = load_task(tmp_path / "repairs")
    study = tomllib.loads(file.read_text())
    source = load_prompt(study["prompts"]["built-in"])
    assert (source.backbone_name, len(source.tensor)) == (
        study["model"],
        study["settings"]["prompt_length"],
    )
    assert not same_task_warnings([source], task)
    assert not {row.context for row in task.splits["train"]} & {
        row.context for row in task.splits["test"]
    }


def test_the_demo_has_three_formats_and_spares_edited_files(tiny, tmp_path):
    options = {"model": tiny, "settings": {"steps": 1}}
    study = demo(tmp_path, **options)
    formats = [task.answer_format for task in study.manifest.tasks.values()]
    assert formats == ["extractive", "categorical", "multi-choice"]
    assert all("synthetic" in name for name in study.manifest.tasks)
    assert demo(tmp_path, **options).jobs_run == 0
    (tmp_path / "demo.toml").write_text("mine")
    with pytest.raises(InputError, match="not the demo's own"):
        demo(tmp_path, **options)


def test_a_folder_keeps_its_precision_on_another_machine(
    tiny_folder, colours, tmp_path, monkeypatch, cli
):
    (file := tmp_path / "study.toml").write_text('tasks = ["colours.jsonl"]')
    options = {"model": tiny_folder, "settings": FAST, "device": "cpu"}
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr("promptgraft.api.studies.training_precision", lambda *_: "bf16")
        assert run_study(file, tmp_path / "out", **options).manifest.precision == "bf16"
    assert run_study(file, tmp_path / "out", **options).jobs_run == 0
    assert run_study(file, tmp_path / "out", precision="fp32", **options).jobs_run == 4
    said = cli("study", file, "--out", tmp_path / "out", "--model", tiny_folder, "--steps", 1).out
    _, *command = shlex.split(said.partition("as files, run: ")[2])
    assert cli(*command).code == 0
    assert any((tmp_path / "out/report/figures").glob("*.pdf"))
