"""Files of format version 1, which every later release must open. Never write them again."""

import json
import shutil

import pytest
from version_1 import VERSION_1

from promptgraft import load_prompt, load_task, read_study, report
from promptgraft.data.seen_rows import was_seen
from promptgraft.reporting.files import render_scores


def test_a_prompt_file():
    prompt = load_prompt(VERSION_1 / "prompt.safetensors")
    record = prompt.provenance
    assert prompt.tensor.shape == prompt.start.shape == prompt.optimizer.exp_avg.shape == (2, 32)
    assert (record.backbone.name, record.task.name, record.kept_step) == ("tiny", "choice", 2)
    assert [ancestor.name for ancestor in record.lineage] == ["colours"]
    assert (prompt.optimizer.step, len(record.history)) == (4, 2)
    assert "no prompt" in record.generating.baselines
    rows = load_task(json.loads((VERSION_1 / "rows.json").read_text())).unsplit
    assert [was_seen(row, prompt.seen_rows) for row in rows] == [True, False]


def test_a_study_folder(tmp_path):
    folder = shutil.copytree(VERSION_1 / "study", tmp_path / "study")
    study = read_study(folder)
    assert (len(study.scores), study.missing, study.warnings) == (10, 0, study.manifest.warnings)
    then, now = (
        (folder / "scores.csv").read_text().splitlines(),
        render_scores(study).splitlines(),
    )
    assert [line.split(",")[:6] for line in now] == [line.split(",")[:6] for line in then]
    for score in study.scores:
        assert 100 * sum(p.f1 for p in score.predictions) / 2 == pytest.approx(score.f1)
        assert not score.prompt or load_prompt(score.prompt).provenance.history
    summary = report(folder, tmp_path / "report").summary
    assert (len(summary["gains"]), len(summary["similarity"])) == (2, 5)
