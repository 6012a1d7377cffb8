"""Prompts and studies that commit 2567cc3 wrote keep their answers. Never write them again."""

import csv
import json
import shutil

import pytest
import torch
from version_1 import VERSION_1, answers_of, recorded, results_of, stored_model

import promptgraft

PROMPTS, STUDIES = recorded("prompts"), recorded("studies")


@pytest.fixture(params=STUDIES)
def name(request):
    return request.param


@pytest.fixture
def folder(name, tmp_path):
    return shutil.copytree(VERSION_1 / "studies" / name, tmp_path / name)


def run(name, out):
    file = VERSION_1 / "studies" / name / "study.toml"
    return promptgraft.run_study(file, out, model=stored_model("t5"), progress=False)


def standings(study):
    return {
        race.name: json.loads((study.folder / "jobs" / race.job / "standings.json").read_bytes())
        for race in study.manifest.races
    }


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_prompt_gives_its_recorded_answers(prompt):
    record = PROMPTS[prompt]
    assert 0 < record["expected"]["em"] < 100
    assert answers_of(prompt, record["task"], stored_model(record["model"])) == record["expected"]


def test_prompts_keep_their_records():
    paper, transfer, option = (
        promptgraft.load_prompt(VERSION_1 / f"prompts/{prompt}.safetensors")
        for prompt in ("paper", "transfer", "option")
    )
    assert paper.optimizer.step == paper.provenance.kept_step > 0
    assert paper.optimizer.exp_avg_sq.shape == paper.start.shape == paper.tensor.shape == (4, 32)
    assert [source.name for source in transfer.provenance.lineage] == ["colours"]
    assert option.provenance.task.template.endswith("{option} -> True/False")


def test_a_study_opens_whole(name, folder):
    study = promptgraft.read_study(folder)
    assert (study.missing, study.warnings) == (0, study.manifest.warnings)
    assert results_of(study) == STUDIES[name]
    assert len(study.manifest.races) == {"default": 3, "paper": 0}[name]
    with (folder / "scores.csv").open(encoding="utf-8") as file:
        stored = [float(row["em"]) for row in csv.DictReader(file)]
    assert [score.em for score in study.scores] == pytest.approx(stored, abs=0.005)
    for score in study.scores:
        assert not score.prompt or promptgraft.load_prompt(score.prompt).provenance.history


def test_a_finished_study_is_not_done_again(name, folder):
    jobs = set((folder / "jobs").iterdir())
    study = run(name, folder)
    assert study.jobs_run == 0
    assert set((folder / "jobs").iterdir()) == jobs  # Races and signatures are not in that count.
    assert results_of(study) == STUDIES[name]


def test_a_fresh_study_gives_the_released_scores(name, tmp_path):
    if name == "paper" and not torch.backends.mkl.is_available():
        pytest.skip("the stored scores rest on dropout masks that MKL's generator drew")
    study = run(name, tmp_path)
    found, released = results_of(study), STUDIES[name]
    assert found["cells"] == released["cells"]
    assert found["losses"] == pytest.approx(released["losses"], abs=1e-3)
    races = standings(promptgraft.read_study(VERSION_1 / "studies" / name))
    assert standings(study).keys() == races.keys()
    for target, ranking in standings(study).items():
        for now, then in zip(ranking, races[target], strict=True):
            assert {key: now[key] for key in then} == pytest.approx(then, abs=1e-3)
