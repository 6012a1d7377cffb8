"""Prompts and studies that commit 6743da7 wrote keep their answers. Never write them again."""

import csv
import json
import shutil
from collections import Counter

import pytest
import torch
from middle import draw_dropout_as_released
from version_1 import VERSION_1, results_of, stored_model

import promptgraft
from promptgraft.studies import job_files
from promptgraft.studies.table import study_results

VERSION_2 = VERSION_1.with_name("version-2")
RECORDED = json.loads((VERSION_2 / "recorded.json").read_text(encoding="utf-8"))


def prompt_file(name):
    return VERSION_2 / f"prompts/{name}.safetensors"


@pytest.mark.parametrize("name", RECORDED["prompts"])
def test_a_prompt_gives_its_recorded_answers(name):
    rows = VERSION_1 / "data/colours/test.jsonl"
    answers = promptgraft.ask_all(rows, prompt_file(name), model=stored_model("t5"))
    assert "|".join(one.answer for one in answers) == RECORDED["prompts"][name]


def test_a_prompt_knows_its_rows_and_is_scored_by_todays_rule():
    lines = (VERSION_1 / "data/colours/train.jsonl").read_text().splitlines()
    rows = [*map(json.loads, lines), {"question": "New?", "context": "New.", "answer": "New"}]
    found = promptgraft.evaluate(rows, prompt_file("fresh"), model=stored_model("t5"))
    assert (found.n, found.seen_rows_left_out, found.scoring) == (1, 24, "values")
    record = promptgraft.load_prompt(prompt_file("fresh")).provenance
    assert record.scoring == "unicode"


def test_prompts_that_hold_rows_are_known():
    holding = [n for n in RECORDED["prompts"] if promptgraft.load_prompt(prompt_file(n)).holds_rows]
    assert holding == ["written", "descendant"]
    built_in = [promptgraft.load_prompt(one.name) for one in promptgraft.list_sources()]
    assert not any(prompt.holds_rows for prompt in built_in)


@pytest.mark.parametrize(
    ("name", "private"), [("written", b"zebu"), ("alarm", b"quokka"), ("search", b"okapi")]
)
def test_a_copy_loses_the_ids_quotes_and_paths(name, private, tmp_path):
    copy = promptgraft.convert(prompt_file(name), tmp_path / "copy.safetensors")
    assert private in prompt_file(name).read_bytes()
    assert private not in copy.read_bytes()
    old, new = map(promptgraft.load_prompt, (prompt_file(name), copy))
    assert old.tensor.equal(new.tensor)
    assert dict(old.provenance) | {"warnings": ()} == dict(new.provenance) | {"warnings": ()}
    assert len(new.provenance.warnings) == (name == "alarm")


@pytest.fixture(params=RECORDED["studies"])
def name(request):
    return request.param


@pytest.fixture
def folder(name, tmp_path):
    return shutil.copytree(VERSION_2 / "studies" / name, tmp_path / name)


def test_a_study_opens_whole_under_its_own_rule(name, folder):
    study = promptgraft.read_study(folder)
    assert (study.missing, study.warnings) == (0, study.manifest.warnings)
    assert results_of(study) == RECORDED["studies"][name]
    with (folder / "scores.csv").open(encoding="utf-8") as file:
        stored = [float(row["em_low"]) for row in csv.DictReader(file)]
    assert [score.em_interval[0] for score in study.scores] == pytest.approx(stored, abs=0.006)
    results = study_results(study)
    assert results.facts("colours").scoring == {"default": "unicode", "paper": "squad"}[name]
    assert results.at("vanilla", None, "colours")[0].history


# The default study's task `choice` has a validation split. `colours` is cross-validated, which now
# gives another prompt, and so does a transfer from it.
AS_RELEASED = {"default": {"keep_start": False}, "paper": {}}


def unchanged(name, cells):
    kept = ("no_prompt", "vanilla - choice", "zero_shot choice") if name == "default" else ""
    return {cell: scores for cell, scores in cells.items() if cell.startswith(kept)}


def run(name, folder):
    file, settings = VERSION_2 / "studies" / name / "study.toml", AS_RELEASED[name]
    study = promptgraft.run_study(file, folder, model=stored_model("t5"), settings=settings)
    found, recorded = results_of(study)["cells"], RECORDED["studies"][name]["cells"]
    assert unchanged(name, found) == unchanged(name, recorded) != {}
    return study


def test_a_rerun_redoes_only_what_would_differ(name, folder, caplog):
    jobs = set((folder / "jobs").iterdir())
    results = study_results(run(name, folder))
    added = Counter(job.name.partition("-")[0] for job in set((folder / "jobs").iterdir()) - jobs)
    assert (added["train"], bool(added)) == {"default": (3, True), "paper": (0, False)}[name]
    assert ("job(s) of an earlier release will be redone" in caplog.text) == bool(added)
    assert results.facts("colours").scoring == {"default": "values", "paper": "squad"}[name]
    reused = {"default": "choice", "paper": "colours"}[name]
    assert bool(results.at("vanilla", None, reused)[0].history) == (name == "paper")


def test_a_fresh_study_gives_the_released_prompts_and_answers(name, tmp_path, monkeypatch):
    draw_dropout_as_released(monkeypatch)
    if name == "paper" and not torch.backends.mkl.is_available():
        pytest.skip("the stored scores rest on dropout masks that MKL's generator drew")
    stored = promptgraft.read_study(VERSION_2 / "studies" / name)
    for now, then in zip(run(name, tmp_path).scores, stored.scores, strict=True):
        if now.prompt and (name == "paper" or (now.kind, now.target) == ("vanilla", "choice")):
            tensors = (promptgraft.load_prompt(one.prompt).tensor for one in (now, then))
            torch.testing.assert_close(*tensors, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("start_loss", "redone"), [(0.0, True), (99.0, False)])
def test_a_training_whose_start_would_now_win_is_redone(tmp_path, monkeypatch, start_loss, redone):
    folder = shutil.copytree(VERSION_2 / "studies/default", tmp_path / "study")
    real = job_files.read_provenance

    def with_that_start(job):
        record = real(job)
        start = record.history[0].model_copy(update={"loss": start_loss})
        return record.model_copy(update={"history": (start, *record.history[1:])})

    monkeypatch.setattr(job_files, "read_provenance", with_that_start)
    file = VERSION_2 / "studies/default/study.toml"
    runs = promptgraft.plan_study(file, folder, model=stored_model("t5")).runs
    assert (("vanilla", "choice") in [(run.kind, run.target) for run in runs]) == redone


def test_a_searchs_plan_opens_whole():
    plan = promptgraft.load_prompt(prompt_file("search")).provenance.search
    assert len(plan.arenas) > 1
    assert (plan.scored_rows, plan.steps) in [(a["judged_rows"], a["steps"]) for a in plan.arenas]
