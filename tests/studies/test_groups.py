"""Jobs that share their passes end as they would alone."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial

import pytest
import torch
from tiny import FAST, choice_rows, colour_rows, write_rows

from promptgraft import Prompt, TrainingError, load_prompt, read_study, run_study, select
from promptgraft.inference import groups
from promptgraft.inference.groups import Group, jointly, own_seconds
from promptgraft.training.optimizer import Optimizer

STUDY = 'seeds = [0, 1]\nrace = true\ntasks = ["colours.jsonl", "choice.jsonl"]\n'
GENTLE = FAST | {"steps": 6, "validate_every": 2, "learning_rate": 0.02, "keep_start": False}


def assert_same_study(ours, theirs, whole=True):
    def by_cell(study):
        return {(s.kind, s.source, s.target, s.seed): s for s in study.scores}

    found, expected = by_cell(ours), by_cell(theirs)
    assert found.keys() == expected.keys() or not whole
    for cell, one in found.items():
        other = expected[cell]
        assert [p.prediction for p in one.predictions] == [p.prediction for p in other.predictions]
        assert [p.step for p in one.history] == [p.step for p in other.history]
        assert one.cost.steps == other.cost.steps
        if one.prompt:
            a, b = (load_prompt(score.prompt) for score in (one, other))
            assert (a.tensor - b.tensor).norm() <= 0.01 * (b.tensor - b.start).norm()


@pytest.fixture
def run(colours, tmp_path):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))

    def in_groups_of(size, model, text=STUDY, **settings):
        (tmp_path / "study.toml").write_text(text)
        settings = GENTLE | settings | {"group_size": size}
        return run_study(
            tmp_path / "study.toml", tmp_path / f"{size}", model=model, settings=settings
        )

    return in_groups_of


@pytest.mark.parametrize(
    ("kind", "settings", "most_passes"),
    [
        ("mt5", {"dropout": True, "patience": 1, "min_steps": 0, "beams": 2}, 0.45),
        ("llama", {"few_rows": 300, "validate_every": "none"}, 0.45),
        ("bart", {"dropout": True}, 0.9),  # Only its scoring is shared.
    ],
)
def test_a_study_in_groups_equals_one_job_at_a_time(
    run, other_model, monkeypatch, kind, settings, most_passes
):
    model, passes = other_model(kind), []
    real = model.answer_logits
    monkeypatch.setattr(model, "answer_logits", lambda *given: passes.append(1) or real(*given))
    alone, apart = run(1, model, **settings), len(passes)
    together = run(16, model, **settings)
    assert_same_study(together, alone)
    assert len(passes) - apart < most_passes * apart
    orders = [
        [
            [one["source"] for one in json.loads(path.read_text())]
            for race in study.manifest.races
            for path in study.folder.glob(f"jobs/{race.job}/standings.json")
        ]
        for study in (together, alone)
    ]
    assert orders[0] == orders[1] != []


@pytest.mark.parametrize("kind", ["mt5", "llama"])
def test_a_run_that_diverges_leaves_the_others_as_they_were(
    run, other_model, monkeypatch, tmp_path, kind
):
    text, real = 'seeds = [0, 1, 2]\ntasks = ["colours.jsonl"]', Optimizer._update
    alone = run(1, other_model(kind), text)

    def update(self):
        real(self)
        if self._spec.seed == 1:
            self.tensors[0].data[0] = torch.nan

    monkeypatch.setattr(Optimizer, "_update", update)
    with pytest.raises(TrainingError, match=r"1 job.*seed 1.*not finite"):
        run(16, other_model(kind), text)
    together = read_study(tmp_path / "16")
    assert together.missing == 1
    assert_same_study(together, alone, whole=False)


def test_lora_runs_alone_among_the_groups(run, tiny):
    text = 'seeds = [0, 1]\nbaselines = ["lora", "in_context"]\ntasks = ["colours.jsonl"]'
    assert_same_study(run(16, tiny, text), run(1, tiny, text))


def test_a_study_in_groups_goes_on_after_a_kill(run, tiny, tiny_folder, tmp_path, caplog):
    settings, out = {"dropout": True, "steps": 12}, tmp_path / "5"
    alone = run(1, tiny, **settings)
    command = [sys.executable, "-m", "promptgraft", "study", tmp_path / "study.toml", "--out", out]
    command += ["--model", tiny_folder, "--device=cpu", "--checkpoint-seconds=0"]
    command += [f"--set={k}={v}" for k, v in (GENTLE | settings | {"group_size": 8}).items()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len([*out.glob("checkpoints/*-*")]) < 3 or not any(out.glob("jobs/train-*")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert read_study(out).missing
    with caplog.at_level("INFO", "promptgraft"):
        resumed = run(5, tiny, **settings)
    assert caplog.text.count("Going on from a checkpoint") >= 2
    assert_same_study(resumed, alone)


def test_an_interrupted_group_leaves_no_thread(run, tiny, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = threading.active_count()
    monkeypatch.setattr("promptgraft.training.optimizer.accumulate_gradients", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(16, tiny)
    assert threading.active_count() == before


@pytest.mark.parametrize("few_rows", ["none", 300])
def test_a_races_candidates_share_their_steps(tiny, monkeypatch, few_rows):
    sources = [Prompt(f"source {n}", tiny.token_embeddings()[n : 2 * n]) for n in (4, 5, 6)]
    sizes, real = [], Optimizer.step
    monkeypatch.setattr(Optimizer, "step", lambda *all_: sizes.append(len(all_)) or real(*all_))

    def race(size):
        sizes.clear()
        settings = GENTLE | {"steps": 16, "few_rows": few_rows, "group_size": size, "dropout": True}
        return select(colour_rows(40), sources, model=tiny, settings=settings), max(sizes)

    (alone, fewest), (together, most) = race(1), race(16)
    assert most == 4 * fewest
    assert [outcome(one) for one in together.ranking] == [*map(outcome, alone.ranking)]
    tensors = (one.training.prompt.tensor for one in (together, alone))
    torch.testing.assert_close(*tensors, atol=2e-3, rtol=0)


def outcome(standing):
    return standing.source, standing.steps, pytest.approx(standing.loss, abs=1e-3)


def results_of(tasks):
    with closing(Group()) as group:
        for task in tasks:
            group.add(task)
        return [group.next_result() for _ in tasks]


def test_a_fault_reaches_only_the_task_that_caused_it():
    def task(number):
        try:
            return jointly("kind", [number], lambda items: [6 // item for item in items])
        except ZeroDivisionError:
            return "failed"

    assert results_of([partial(task, n) for n in (1, 2, 0, 3)]) == [[6], [3], "failed", [2]]


def test_a_pass_shrinks_to_the_memory_and_stays_so():
    tried = []

    def work(items):
        tried.append(len(items))
        if len(items) > 3:
            raise torch.OutOfMemoryError
        return items

    found = results_of([lambda n=n: [jointly("", [n], work) for _ in "ab"] for n in range(8)])
    assert (found, tried) == ([[[n]] * 2 for n in range(8)], [8, 4, *[2] * 8])


def test_a_task_is_charged_its_share_of_a_pass(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(groups, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def work(items):
        clock[0] += 8
        return items

    def task(items):
        began = own_seconds()
        jointly("", items, work)
        clock[0] += 1
        return own_seconds() - began

    assert results_of([partial(task, "a"), partial(task, "abc")]) == [3, 7]
