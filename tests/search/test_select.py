import json

import numpy as np
import pytest
import torch
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows

from promptgraft import (
    InputError,
    Prompt,
    load_prompt,
    load_task,
    plan_study,
    run_study,
    select,
    train,
)
from promptgraft.evaluation.intervals import chance_above_zero
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.training import folds
from promptgraft.training.choosing import plan_rounds, race_steps
from promptgraft.training.optimizer import Optimizer

SETTINGS = FAST | {"steps": 24, "learning_rate": 0.05, "choose_layout": False}


@pytest.fixture(scope="module")
def expert(tiny):
    """Trained on rows like the target's, and none of its own."""
    rows = [{**row, "question": f"{row['question']}?"} for row in colour_rows(48)]
    return train(
        rows, model=tiny, settings=FAST | {"steps": 80, "prompt_length": 6, "choose_layout": False}
    ).prompt


def noise(count):
    generator = torch.Generator().manual_seed(0)
    return [Prompt(f"noise {n}", torch.randn(2 + n, 32, generator=generator)) for n in range(count)]


def test_rounds_halve_the_field_and_double_the_steps_within_a_fifth():
    rounds = plan_rounds(8, 200, None)
    assert rounds == [(9, 11), (5, 22), (3, 44), (2, 88)]
    assert race_steps(rounds) == 9 * 11 + 5 * 11 + 3 * 22 + 2 * 44 <= 8 * 200 / 5
    assert plan_rounds(2, 10, 10**6) == [(3, 10), (2, 10)]
    with pytest.raises(InputError, match=r"too small for 8 source.*at least 28"):
        plan_rounds(8, 200, 27)


def test_the_winner_is_the_prompt_that_training_from_it_gives(tiny, expert, colours, monkeypatch):
    steps, real = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda self: steps.append(1) or real(self))
    settings = SETTINGS | {"prompt_length": 6}
    found = select(colours, [*noise(3), expert], model=tiny, settings=settings, budget=70)
    assert (found.winner, found.confidence) == (expert.name, pytest.approx(1, abs=0.025))
    assert [standing.steps for standing in found.ranking] == [20, 20, 10, 5, 5]
    assert None in [standing.source for standing in found.ranking]
    assert len(steps) == found.race_steps + found.finishing_steps == 60 + 4

    alone = train(colours, source=expert, model=tiny, settings=settings)
    assert torch.equal(found.training.prompt.tensor, alone.prompt.tensor)
    assert [point.loss for point in found.training.history] == [p.loss for p in alone.history]
    assert found.training.prompt.provenance.lineage == alone.prompt.provenance.lineage


@pytest.mark.parametrize("rows", [1, 2, 4, 10, 100])
def test_equal_starts_are_rarely_told_apart_however_few_the_rows(rows):
    draws = np.random.default_rng(0).normal(size=(1000, rows))
    winners = draws * np.sign(draws.sum(1, keepdims=True))
    assert np.mean([chance_above_zero(gaps) >= 0.975 for gaps in winners]) < 0.07


def test_the_test_rows_play_no_part(tiny, expert):
    rows = colour_rows(40)
    rankings = [
        select(
            load_task({"train": rows[:30], "valid": rows[30:], "test": test}),
            [expert, *noise(1)],
            model=tiny,
            settings=FAST,
        ).ranking
        for test in (
            colour_rows(5, seed=7),
            [{**row, "answer": "hat"} for row in colour_rows(9, seed=8)],
        )
    ]
    assert rankings[0] == rankings[1]


def test_do_not_transfer_is_an_answer(tiny, tiny_folder, colours, cli, tmp_path, monkeypatch):
    def overflowing(adapted, rows, compare, real=folds.row_losses):
        return [loss * float(adapted.prompt.square().mean()) for loss in real(adapted, rows, False)]

    monkeypatch.setattr(folds, "row_losses", overflowing)
    write_prompt(Prompt("huge", torch.full((3, 32), 3e38)), tmp_path / "sources/huge.safetensors")
    out = tmp_path / "best.safetensors"
    result = cli(
        "select",
        colours,
        "--source",
        tmp_path / "sources",
        "--out",
        out,
        "--model",
        tiny_folder,
        "--steps",
        4,
        "--set=few_rows=none",
    )
    assert "Do not transfer." in result.out
    assert "diverged" in result.out
    assert load_prompt(out).provenance.lineage == ()


def test_sources_from_a_study_and_from_files(tiny, expert, colours, cli, tmp_path):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl", "choice.jsonl"]\nsources = []')
    run_study(tmp_path / "study.toml", tmp_path / "built", model=tiny, settings=FAST)
    write_prompt(expert, tmp_path / "expert.safetensors")
    sources = [tmp_path / "built", tmp_path / "expert.safetensors"]
    result = cli(
        "select",
        colours,
        "--source",
        *sources,
        "--out",
        tmp_path / "o.safetensors",
        "--steps",
        4,
        "--json",
    )
    names = {str(standing["source"]).split()[0] for standing in result.json["ranking"]}
    assert names == {"None", "colours", "choice", str(sources[1])}
    assert "36 of these 36 cross-validated rows, which flatters it" in result.err


def test_a_winner_from_a_study_comes_with_its_file(tiny, colours, tmp_path):
    write_prompt(noise(1)[0], tmp_path / "noise.safetensors")
    (tmp_path / "study.toml").write_text(
        'tasks = ["colours.jsonl"]\n[prompts]\nmine = "noise.safetensors"'
    )
    run_study(
        tmp_path / "study.toml", tmp_path / "built", model=tiny, settings=FAST | {"steps": 80}
    )
    found = select(colours, tmp_path / "built", model=tiny, settings=FAST)
    assert found.winner.startswith("colours in ")
    assert any("it was given (mine)" in warning for warning in found.training.warnings)
    (parent,) = found.training.prompt.provenance.lineage
    assert parent.digest == tensor_digest(load_prompt(found.winner_file).tensor)


def test_bad_input_is_refused_before_any_training(
    tiny, other_folder, expert, colours, tmp_path, monkeypatch
):
    foreign = train(colours, model=other_folder, settings=FAST).prompt
    monkeypatch.setattr(Optimizer, "step", None)
    (tmp_path / "empty").mkdir()
    for task, sources, budget, message in [
        (colours, [expert, foreign], None, "different backbones"),
        (colours, tmp_path / "empty", None, "holds no prompt"),
        (colours, [], None, "no source"),
        (colours, noise(4), 5, "too small for 4 source"),
        (colour_rows(1), [expert], None, "too few different rows to train and validate"),
        ({"test": colour_rows(9)}, [expert], None, "no training split"),
    ]:
        with pytest.raises(InputError, match=message):
            select(task, sources, model=tiny, budget=budget)


def test_a_study_reports_racing_beside_the_other_predictors(tiny, colours, tmp_path):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    write_rows(tmp_path / "yes.jsonl", yes_no_rows(40))
    file = tmp_path / "study.toml"
    file.write_text(
        'tasks = ["colours.jsonl", "choice.jsonl", "yes.jsonl"]\ntargets = ["choice"]\nrace = true'
    )
    assert plan_study(file, model=tiny, settings=FAST).races == 1
    study = run_study(file, tmp_path / "out", model=tiny, settings=FAST)
    sources = {s.source: s.prompt for s in study.scores if s.kind == "zero_shot"}
    alone = select(tmp_path / "choice.jsonl", [*sources.values()], model=tiny, settings=FAST)
    pick = next(
        name for s in alone.ranking for name, path in sources.items() if str(path) == s.source
    )
    scores = {s.source: s.em for s in study.scores if s.kind == "transfer"}
    racing = json.loads((tmp_path / "out/summary.json").read_text())["selectors"]["racing"]
    assert racing["regret_at_1"]["mean"] == max(scores.values()) - scores[pick]
    (stored,) = (tmp_path / "out").glob("jobs/race-*/standings.json")
    assert [s["loss"] for s in json.loads(stored.read_text())] == [s.loss for s in alone.ranking]
