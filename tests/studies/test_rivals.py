"""Examples in the input and LoRA, and a study that sets them beside prompts at several sizes."""

import csv
import html
import json
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
from tiny import colour_rows, write_rows, yes_no_rows
from transformers import AutoModelForCausalLM

from promptgraft import InputError, evaluate, load_prompt, load_task, plan_study, report, run_study
from promptgraft.analysis.findings import analyse
from promptgraft.cli.study import show_study
from promptgraft.data.splits import SPLITS
from promptgraft.evaluation import in_context
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.in_context import InContext
from promptgraft.reporting.sentences import on_train_rows
from promptgraft.settings import RECIPES
from promptgraft.studies.cell_data import drawn
from promptgraft.studies.table import Results, SeedResult, by_size, study_results
from promptgraft.text.task_data import encode_task, limit_for_training
from promptgraft.training import lora
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.starts import Start

DEFAULT = RECIPES["default"]
STUDY = """
seeds = [0, 1]
targets = ["colours"]
sources = ["truth", "shown", "joined", "both", "leaky"]
train_rows = [20, 8]
baselines = ["in_context", "lora"]
race = true
settings = {steps = 2, prompt_length = 3, max_answer_tokens = 4, choose_layout = false, folds = 2}
tasks = {colours = "colours.jsonl", truth = "truth.jsonl", more = "more.jsonl"}

[starts]
shown = {examples = 2}
joined = {sources = ["truth", "both"], text = "Answer."}
both = {tasks = ["truth", "more"]}
leaky = {tasks = ["truth", "colours"]}
"""


@pytest.fixture(scope="module")
def llama(other_model):
    return other_model("llama")


def few(model, rows=32, recipe=DEFAULT):
    task = limit_for_training(load_task(colour_rows(rows)), dict.fromkeys(SPLITS), recipe)
    return encode_task(task, model.tokenizer, recipe)


def test_each_fold_gets_its_examples_and_their_number_from_the_others(llama, monkeypatch):
    """Only fold 0 gains from more examples."""
    calls = iter(range(99))

    def costs(adapted, rows):
        point, fold = divmod(next(calls), 3)
        return [10.0 + (-point if fold == 0 else point / 10)] * len(rows)

    monkeypatch.setattr(in_context, "row_costs", costs)
    held_out = HeldOut.for_choosing(few(llama), DEFAULT.decoding, 3)
    rival, table, by_fold = InContext(held_out, llama), llama.token_embeddings(), []
    monkeypatch.setattr(HeldOut, "answers", lambda _, adaptations, __: by_fold.extend(adaptations))
    rival.answers(held_out)
    for fold, count in enumerate((1, 16, 16)):
        tokens = torch.cdist(by_fold[fold](llama).prompt, table).argmin(1).tolist()
        text = llama.tokenizer.decode(tokens, special=True)
        assert text.count("Question:") == count
        assert not any(row.example.question in text for row in held_out.fold_rows(fold))
    assert rival.count == 16


def test_examples_stay_within_the_length_of_the_model(other_model):
    model, rows = other_model("gpt2"), colour_rows(48)
    assert 1 <= evaluate(load_task(rows), model=model, split="test").in_context_examples <= 4
    long = [{**row, "context": row["context"] * 22} for row in rows[:12]]
    found = evaluate(long, model=model, split="test", settings={"max_input_tokens": 200})
    assert "in_context" not in found.baselines
    assert any("No example" in warning for warning in found.warnings)


def test_scored_rows_are_never_examples(llama):
    assert "in_context" not in evaluate(colour_rows(20), model=llama).baselines


def test_lora_takes_the_steps_that_peft_and_adam_take(llama):
    recipe = DEFAULT.override({"batch_size": 64, "schedule": "constant", "lora_rate": 0.01})
    adapter = lora.Lora(llama, 2)
    spec = replace(Start().spec(few(llama, 10), recipe=recipe, seed=0), adapter=adapter)
    ours = Optimizer(spec, llama, recipe.execution)
    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear")
    plain = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(llama.identity.name), config)
    trained = [parameter for parameter in plain.parameters() if parameter.requires_grad]
    assert sum(map(torch.numel, trained)) == adapter.size
    for parameter, start in zip(trained, ours.tensors, strict=True):
        parameter.detach().copy_(start)
    adam, rows = torch.optim.Adam(trained, 0.01, betas=(0.9, 0.95)), spec.data.rows["train"]
    losses = []
    for _ in range(3):
        loss = sum(
            len(row.target)
            * plain(
                input_ids=torch.tensor([row.input + row.target]),
                labels=torch.tensor([(-100,) * len(row.input) + row.target]),
            ).loss
            for row in rows
        ) / sum(len(row.target) for row in rows)
        adam.zero_grad()
        loss.backward()
        adam.step()
        losses.append(loss.item())
    assert [float(ours.step()) for _ in range(3)] == pytest.approx(losses, rel=1e-3)
    assert losses[2] < losses[0] - 0.1


def test_draws_are_nested_and_follow_the_seed(llama):
    whole = few(llama, 48)

    def rows(size, seed, recipe=DEFAULT):
        splits = drawn(whole, size, seed, recipe).task.splits
        assert splits["test"] == whole.task.splits["test"]
        return {*splits["train"], *splits["valid"]}

    assert rows(8, 0) < rows(20, 0) != rows(20, 1)
    assert rows(20, 0, RECIPES["paper"]) == rows(20, 0)
    assert len(rows(20, 0)) == 20


def write_study(folder, text=STUDY):
    write_rows(folder / "colours.jsonl", colour_rows(48))
    write_rows(folder / "truth.jsonl", yes_no_rows(20))
    write_rows(folder / "more.jsonl", [{**r, "question": "Which?"} for r in colour_rows(12)])
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return folder / "study.toml"


@pytest.fixture(scope="module")
def study(llama, tmp_path_factory):
    file = write_study(tmp_path_factory.mktemp("sizes"))
    plan = plan_study(file, model=llama)
    done = run_study(file, file.parent / "out", model=llama)
    assert run_study(file, done.folder, model=llama).jobs_run == 0
    return done, plan


def test_every_method_is_scored_at_every_size(study):
    done, plan = study
    rows = [*csv.DictReader((done.folder / "scores.csv").read_text().splitlines())]
    cells = {(row["kind"], row["source"]) for row in rows}
    assert cells == {
        *((kind, "") for kind in ("no_prompt", "random", "vanilla", "in_context", "lora")),
        *((k, s) for k in ("zero_shot", "transfer") for s in ("truth", "shown", "joined", "both")),
    }
    assert sorted(row["train_rows"] for row in rows) == ["20"] * 26 + ["8"] * 26
    assert {row["source"] for row in rows if row["written_only"]} == {"shown"}
    assert {row["n"] for row in rows} == {"5"}
    assert plan.training_runs == 2 * (2 + 2 * 6)
    assert plan.training_runs - 4 + plan.scorings >= done.jobs_run
    for score in (score for score in done.scores if score.prompt):
        prompt = load_prompt(score.prompt)
        if score.kind != "zero_shot":
            written = 2 * (score.source == "shown")
            assert prompt.provenance.task.train_rows == score.train_rows - written
            assert score.cost.parameters == prompt.tensor.numel()
        elif score.source == "truth":
            assert prompt.provenance.task.train_rows == 18
    costs = {score.kind: score.cost for score in done.scores}
    assert costs["vanilla"].input_tokens == pytest.approx(costs["lora"].input_tokens + 3)
    assert costs["in_context"].input_tokens > 1.5 * costs["no_prompt"].input_tokens
    assert (costs["in_context"].parameters, costs["lora"].parameters > 5000) == (0, True)
    assert {len(standings) for standings in study_results(done).races.values()} == {5}


def test_the_report_keeps_the_sizes_apart(study, tmp_path):
    done, _ = study
    page = (done.folder / "report.html").read_text(encoding="utf-8")
    for words in (
        "Score against training rows",
        "Trained parameters",
        "learned from 8 rows",
        "few-row recipe",
    ):
        assert words in page
    for size in (8, 20):
        own = [s for s in done.scores if s.train_rows == size and s.kind == "vanilla"]
        results = study_results(done, "f1").at_size(size)
        assert results.at("vanilla", None, "colours")[1].history == own[1].history
        assert ("colours, 8 rows" in analyse(results).similarities.names) == (size == 8)
    summary = report(done.folder / "scores.csv", tmp_path, train_rows=20).summary
    whole = json.loads((done.folder / "summary.json").read_text())
    assert (summary["train_rows"], len(summary["methods"])) == (20, 10)
    assert [m["score"] for m in summary["methods"]] == [m["score"] for m in whole["methods"]]
    assert (tmp_path / "figures" / "score-by-train-rows.svg").is_file()
    with pytest.raises(InputError, match="sizes are: 8, 20"):
        report(done.folder, tmp_path, train_rows=9)


def test_the_terminal_the_page_and_the_summary_give_the_same_advice(study, capsys):
    done, _ = study
    show_study(done, as_json=False)
    printed = capsys.readouterr().out
    page = html.unescape((done.folder / "report.html").read_text(encoding="utf-8"))
    summary = json.loads((done.folder / "summary.json").read_text())
    assert [(a["train_rows"], [*a["rivals"]]) for a in summary["advice"]] == [
        (size, ["in_context", "lora"]) for size in (8, 20)
    ]
    for advice in summary["advice"]:
        assert f"colours with {advice['train_rows']} rows: {advice['action']}" in printed
        for sentence in (*advice["reasons"], *advice["cautions"], *summary["advice_notes"]):
            assert (sentence in printed, sentence in page) == (True, True)


@pytest.mark.parametrize(
    ("gains", "words"),
    [
        ((0.3, 0.2, 0.0), "pays up to 32 rows, and not clearly beyond"),
        ((0.3, 0.2, 0.2), "pays at every size, up to the largest of 256"),
        ((0.0, 0.2, 0.0), "only at 32 rows"),
        ((0.0, -0.2, 0.01), "does not clearly pay"),
    ],
)
def test_the_sentence_on_sizes(gains, words):
    def runs(share):
        rows = (np.arange(300) < 300 * share).astype(float)
        return {0: SeedResult({"em": 100 * rows.mean()}, rows={"em": rows})}

    def at(size):
        own = {
            ("vanilla", None, "t"): runs(0.4),
            ("transfer", "text", "t"): runs(1.0),
            ("transfer", "s", "t"): runs(0.4 + gains[(8, 32, 256).index(size)]),
        }
        facts = {"has_rows": True, "train_rows": size, "written_only": {"text"}}
        return Results("x", ["s", "text"], ["t"], {}, own, [0], **facts)

    assert words in on_train_rows(analyse(by_size([256, 8, 32], at)))[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[20, 8]", "[44]", "has 43 training rows"),
        ("[20, 8]", "[8, 8]", "repeated"),
        ("examples = 2", "examples = 5", "at most 4 examples"),
        ('"in_context", ', '"few_shot", ', "in_context"),
        ('{sources = ["truth"', '{sources = ["shown"', "unknown name 'shown'"),
        ("prompt_length = 3", "prompt_length = 2047", "joined has 2,05. tokens"),
        ("{examples = 2}", "{}", "give either tasks"),
    ],
)
def test_a_mistake_shows_before_the_first_job(llama, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        run_study(write_study(tmp_path, STUDY.replace(old, new)), tmp_path / "out", model=llama)
    assert not (tmp_path / "out").exists()


def test_a_study_says_where_it_kept_the_start(llama, tmp_path):
    text = STUDY.replace('"shown", "joined", "both", "leaky"', '"joined"').replace("[0, 1]", "[0]")
    settings = {"learning_rate": 1e-12, "lora_rate": 1e-12}
    file = write_study(tmp_path, text.replace("[20, 8]", "[8]"))
    done = run_study(file, tmp_path / "out", model=llama, settings=settings)
    kept = {s.kind for s in done.scores if any("start is kept" in w for w in s.warnings)}
    assert kept == {"vanilla", "transfer", "lora"}


def test_a_missing_extra_shows_before_the_model_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="lora extra"):
        run_study(write_study(tmp_path), tmp_path / "out", model="no/such-model")
