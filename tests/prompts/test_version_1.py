"""Prompts and studies that commit 2567cc3 wrote keep their answers. Never write them again."""

import csv
import shutil
from collections import Counter

import pytest
import torch
from middle import draw_dropout_as_released
from version_1 import VERSION_1, answers_of, recorded, results_of, stored_model

import promptgraft
from promptgraft.progress import logger

PROMPTS, STUDIES = recorded("prompts"), recorded("studies")
# Where today's default recipe differs from that release's.
FIRST_SETTINGS = {
    **{"choose_layout": False, "prompt_place": "first", "long_contexts": "cut", "few_rows": None},
    **{"shuffle_options": False, "compare_options": False, "keep_start": False},
    **{"rank_by": "total", "scoring": "squad", "copy_spelling": False},
}


@pytest.fixture(params=STUDIES)
def name(request):
    return request.param


@pytest.fixture
def folder(name, tmp_path):
    return shutil.copytree(VERSION_1 / "studies" / name, tmp_path / name)


def run(name, out, **options):
    file = VERSION_1 / "studies" / name / "study.toml"
    return promptgraft.run_study(file, out, model=stored_model("t5"), progress=False, **options)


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


def unaffected(name, results):
    """The default recipe's transfers trained at a wrong rate in that release."""
    return {
        part: {k: v for k, v in found.items() if name == "paper" or not k.startswith("transfer")}
        for part, found in results.items()
    }


def test_a_finished_study_redoes_only_what_was_wrong(name, folder, caplog):
    jobs = set((folder / "jobs").iterdir())
    study = run(name, folder, settings=FIRST_SETTINGS | {"micro_batch_size": 3})
    added = Counter(job.name.partition("-")[0] for job in set((folder / "jobs").iterdir()) - jobs)
    assert added == {"default": {"train": 6, "score": 6, "race": 3}, "paper": {}}[name]
    assert ("15 job(s) of an earlier release will be redone" in caplog.text) == bool(added)
    assert unaffected(name, results_of(study)) == unaffected(name, STUDIES[name])
    caplog.clear()
    assert (run(name, folder, settings=FIRST_SETTINGS).jobs_run, "redone" in caplog.text) == (
        0,
        False,
    )


def test_the_redoing_is_announced_before_anything_is_rewritten(tmp_path, monkeypatch):
    folder = shutil.copytree(VERSION_1 / "studies/default", tmp_path / "study")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    file = VERSION_1 / "studies/default/study.toml"
    plan = promptgraft.plan_study(file, folder, model=stored_model("t5"))
    assert "of an earlier release will be redone" in plan.warnings[-1]
    summary = promptgraft.report(folder, tmp_path / "report").summary
    assert any("at other rates" in warning for warning in summary["warnings"])

    def stop_there(_, text):
        if "redone" in text:
            raise KeyboardInterrupt

    monkeypatch.setattr(logger, "warning", stop_there)
    with pytest.raises(KeyboardInterrupt):
        run("default", folder)
    assert {path: path.read_bytes() for path in before} == before


def test_a_fresh_study_gives_the_released_scores(name, tmp_path, monkeypatch):
    draw_dropout_as_released(monkeypatch)
    if name == "paper" and not torch.backends.mkl.is_available():
        pytest.skip("the stored scores rest on dropout masks that MKL's generator drew")
    found = unaffected(name, results_of(run(name, tmp_path, settings=FIRST_SETTINGS)))
    released = unaffected(name, STUDIES[name])
    assert found["cells"] == released["cells"]
    assert found["losses"] == pytest.approx(released["losses"], abs=1e-3)
