from pathlib import Path

import pytest
import torch
from tiny import FAST, choice_rows, write_rows

from promptgraft import Prompt, plan_study, run_study
from promptgraft.data.catalog import CATALOG, download_bytes
from promptgraft.prompts.files import write_prompt
from promptgraft.training.timing import RowSeconds

PAPER = Path(__file__).parents[2] / "examples/paper.toml"


def test_the_papers_study_is_planned_with_no_download(hub, cli, tiny_folder, tmp_path):
    result = cli(
        "study", PAPER, "--out", tmp_path / "out", "--plan", "--model", tiny_folder, "--json"
    )
    found = result.json
    assert (found["training_runs"], found["scorings"]) == (256, 3 * 16 + 2 * 240)
    assert len({(run["source"], run["target"]) for run in found["runs"]}) == 256
    # 213 steps an epoch, for at least 1 + 3 epochs and at most 49.
    assert {tuple(run["steps"]) for run in found["runs"] if run["target"] == "wq"} == {(852, 10437)}
    assert 0 < found["seconds"][0] < found["seconds"][1]
    assert (len(found["not_downloaded"]), found["warnings"]) == (16, [])
    assert "no effect" not in result.err
    assert 30e9 < found["download_bytes"] < 32e9
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "cache").exists()


def test_the_example_of_sources_trains_eight_and_transfers_none(hub, tiny, tmp_path):
    planned = plan_study(PAPER.with_name("sources.toml"), tmp_path / "out", model=tiny)
    assert [run.source for run in planned.runs] == [None] * 8


def test_the_plan_is_the_work_that_is_then_done(tiny, colours, tmp_path, cli):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    file, options = tmp_path / "study.toml", {"model": tiny, "settings": FAST}
    for seeds, finished in (("[0]", 0), ("[0, 1, 2]", 4), ("[0, 1]", 8)):
        file.write_text(f'seeds = {seeds}\ntasks = ["colours.jsonl", "choice.jsonl"]')
        planned = plan_study(file, tmp_path / "out", **options)
        done = run_study(file, tmp_path / "out", **options).jobs_run
        assert (planned.training_runs + planned.scorings, planned.finished_training_runs) == (
            done,
            finished,
        )
    assert planned.seconds == (0, 0)
    assert (
        "8 training runs and 18 scorings are left"
        in cli("study", file, "--plan", "--model", tiny.identity.name).out
    )
    assert "--out" in cli("study", file).err


def test_a_transfer_is_timed_at_its_sources_length(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "promptgraft.studies.plan.time_rows",
        lambda spec, *_: RowSeconds(spec.training.prompt_length, 0, 0),
    )
    write_prompt(Prompt("long", torch.ones(100, 32)), tmp_path / "long.safetensors")
    (tmp_path / "study.toml").write_text('tasks = ["wq"]\n[prompts]\nlong = "long.safetensors"')
    vanilla, transfer = plan_study(tmp_path / "study.toml", model=tiny).runs
    assert (transfer.source, transfer.seconds[1] / vanilla.seconds[1]) == ("long", pytest.approx(5))


def test_the_estimate_adds_up_rows_at_the_timed_pace(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "promptgraft.studies.plan.time_rows",
        lambda *_: RowSeconds(training=1, loss=0.1, answering=0.2),
    )
    (tmp_path / "study.toml").write_text('tasks = ["wq"]\nlimit = { train = 160, valid = 50 }')
    found = plan_study(tmp_path / "study.toml", model=tiny, recipe="paper")
    scoring = 3 * 2032 * 0.2
    assert found.seconds == pytest.approx([n * 160 + (n + 1) * 50 * 0.3 + scoring for n in (4, 49)])


def test_made_up_rows_are_timed_only_at_their_shortest_and_longest(tiny, monkeypatch):
    def timed(spec, *_):
        names.append(spec.task_name)
        return RowSeconds(spec.data.rows["train"][0].input_tokens(0), 0, 0)

    names = []
    monkeypatch.setattr("promptgraft.studies.plan.time_rows", timed)
    runs = plan_study(PAPER, model=tiny, limit=16).runs
    seconds = {run.target: run.seconds[1] for run in runs}
    assert len(set(names)) == 2
    assert seconds["wq"] < seconds["siqa"] < seconds["squad"] <= seconds["duorc"]


def test_twins_share_a_download():
    def size(*names):
        return download_bytes(CATALOG[name] for name in names)

    assert size("squad-noctx") == size("squad", "squad-noctx") == size("squad")
    assert size("triviaqa-noctx") < size("squad") < size("triviaqa")
