"""A transfer and its fresh twin differ in their start alone."""

from dataclasses import replace

import numpy as np
import pytest
from tiny import FAST

from promptgraft import run_study, select, train

ONE_STEP = FAST | {"steps": 1, "schedule": "constant"}


def step_size(training):
    return float((training.prompt.tensor - training.prompt.start).abs().mean())


@pytest.fixture
def fresh(tiny, colours):
    return train(colours, model=tiny, settings=ONE_STEP)


@pytest.mark.parametrize("size", [0.7, 1.3, 4])
def test_a_transfer_steps_as_its_fresh_twin_does(tiny, colours, fresh, size):
    source = replace(fresh.prompt, tensor=fresh.prompt.tensor * size)
    transfer = train(colours, source=source, model=tiny, settings=ONE_STEP)
    assert step_size(transfer) == pytest.approx(step_size(fresh), rel=0.05)
    assert transfer.prompt.provenance.rate_share == 1
    assert "rate" not in " ".join(transfer.warnings)


def test_a_small_source_keeps_its_own_scale_and_says_so(tiny, colours, fresh):
    source = replace(fresh.prompt, tensor=fresh.prompt.start / 20)
    transfer = train(colours, source=source, model=tiny, settings=ONE_STEP)
    assert step_size(transfer) == pytest.approx(step_size(fresh) / 20, rel=0.05)
    assert transfer.prompt.provenance.rate_share == pytest.approx(0.05)
    raced = select(colours, source, model=tiny, settings=FAST).training
    for result in (transfer, raced):
        assert "trains at 0.05 of that rate" in " ".join(result.warnings)


def test_a_study_marks_a_transfer_from_a_small_source(tiny, colours, fresh, tmp_path):
    np.save(tmp_path / "small.npy", fresh.prompt.start.numpy() / 20)
    (tmp_path / "s.toml").write_text('tasks = ["colours.jsonl"]\nprompts = {small = "small.npy"}')
    study = run_study(tmp_path / "s.toml", tmp_path / "out", model=tiny, settings=FAST)
    marked = [one.kind for one in study.scores if "0.05 of vanilla's" in " ".join(one.warnings)]
    assert marked == ["transfer"]
    assert "0.05 of that rate" in " ".join(study.warnings)
