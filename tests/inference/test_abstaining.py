"""Confidence, and saying that there is no answer."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from middle import answers, no_prompt, token_losses
from scipy.stats import mannwhitneyu
from tiny import FAST, choice_rows, colour_rows, write_rows

from promptgraft import (
    ask,
    check,
    convert,
    evaluate,
    load_model,
    load_prompt,
    load_task,
    run_study,
    select,
    train,
)
from promptgraft.backbones.protocol import Decoding, Query, Written
from promptgraft.evaluation.confidence import judge_confidence
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.thresholds import abstained, best_threshold
from promptgraft.inference import predict as answering
from promptgraft.prompts.files import write_prompt
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task


def made_up(seed, rows=60):
    draw, found = np.random.default_rng(seed), []
    for confidence in draw.random(rows).round(1):
        answers = ("x",) * int(draw.random() < confidence)
        em = float(bool(answers) and draw.random() < 0.7)
        found.append(ScoredAnswer("", "", "x", answers, em, em, float(confidence)))
    return found


def half_unanswerable(rows):
    return [
        row | {"context": "Nobody knows.", "answer": ""} if i % 2 else row
        for i, row in enumerate(rows)
    ]


@pytest.mark.parametrize("kind", ["t5", "llama"])
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("must_write", [False, True])
def test_an_answers_probability_is_the_plain_models(
    tiny_folder, other_model, kind, beams, must_write
):
    pair = [
        load_model(tiny_folder, engine=e) if kind == "t5" else other_model(kind, e)
        for e in ("fast", "transformers")
    ]
    draw = torch.Generator().manual_seed(0)
    queries = [Query(torch.randn(2, 32, generator=draw), (5 + n, 9, 7)) for n in range(24)]
    decoding = Decoding(
        5, beams, stop_tokens=tuple(range(10, 90)) * (kind == "llama"), must_write=must_write
    )
    fast, plain = (model.write(queries, decoding) for model in pair)
    assert [one.tokens for one in fast] == [one.tokens for one in plain]
    assert [one.log_probability for one in fast] == pytest.approx(
        [one.log_probability for one in plain], abs=1e-3
    )
    assert kind == "t5" or (min(len(one.tokens) for one in fast) > 1) == must_write


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_best_of_all(seed):
    def score(threshold):
        return sum(one.em for one in abstained(made_up(seed), threshold))

    assert (
        score(best_threshold(made_up(seed)))
        == max(map(score, np.arange(-0.05, 1.1, 0.1)))
        > score(0)
    )


def test_confidence_is_judged_by_its_order():
    found = made_up(0, 101)
    right, wrong = ([one.confidence for one in found if one.em == em] for em in (1, 0))
    judged = judge_confidence(found)
    assert judged.auroc == pytest.approx(
        mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)
    )
    surest = sorted(found, key=lambda one: -one.confidence)
    assert judged.top_50.em == pytest.approx(100 * np.mean([one.em for one in surest[:51]]))
    assert judged.top_80.em == pytest.approx(100 * np.mean([one.em for one in surest[:81]]))
    assert judge_confidence([one for one in found if one.em]).auroc is None
    assert judge_confidence(abstained(found, 2)) is None


def test_t5s_confidence_is_its_verdict_on_the_answers_sentence(t5_small):
    context = "It rained. Anna keeps the key in Oslo. Ben left."
    rows = [{"question": "Where does Anna keep the key?", "context": context, "answer": "Oslo"}]
    (found,) = evaluate(load_task(rows, abstain=True), model=t5_small).results[0].predictions
    sentence = "Anna keeps the key in Oslo."
    text = f"multirc question: {rows[0]['question']} answer: Oslo paragraph: {sentence}"
    asked, *words = ((*one.ids, 1) for one in t5_small.tokenizer.tokenize([text, "True", "False"]))
    query = Query(torch.zeros(0, 512), asked)
    right, wrong = (token_losses(t5_small, [query], [[word]]).sum() for word in words)
    assert found.confidence == pytest.approx(float((wrong - right).sigmoid()), rel=1e-3)


def test_a_real_model_learns_to_abstain(t5_small, tmp_path, cli):
    rows = half_unanswerable(colour_rows(48))
    for name, part in {"train": rows[:24], "valid": rows[24:36], "test": rows[36:]}.items():
        write_rows(tmp_path / f"data/{name}.jsonl", part)
    out, lines = tmp_path / "p.safetensors", tmp_path / "lines.jsonl"
    trained = train(
        load_task(tmp_path / "data", abstain=True, template="paper"),
        out,
        model=t5_small,
        settings=FAST,
    )
    threshold = load_prompt(out).provenance.abstain_below
    assert 0 < threshold < 1
    assert trained.baselines["never answer"].em == 50
    found = cli(
        "eval", tmp_path / "data", "--prompt", out, "--abstain", "--predictions", lines, "--json"
    ).json
    (result,) = found["results"]
    assert (found["n"], result["abstain_below"], found["baselines"]["never answer"]["em"]) == (
        12,
        threshold,
        50,
    )
    assert result["em"] == pytest.approx(np.mean([own["em"] for own in result["by_kind"].values()]))
    assert result["em"] > 75
    for line in map(json.loads, lines.read_text().splitlines()):
        assert (line["prediction"] is None) == (line["confidence"] < threshold)
        assert line["answers"] or line["em"] == (line["prediction"] is None)
    question = [rows[1]["question"], "--context", "Nobody knows.", "--prompt", out]
    assert cli("ask", *question).out == "There is no answer.\n"
    assert cli("ask", *question, "--json").json["answer"] is None
    assert (
        ask(rows[0]["question"], out, context=rows[0]["context"], model=t5_small)
        == rows[0]["answer"]
    )
    without = evaluate(load_task(tmp_path / "data"), out, model=t5_small)
    assert (without.n, "See --abstain" in " ".join(without.results[0].warnings)) == (6, True)


@pytest.mark.parametrize("template", ["paper", "{question} {option} {context} -> True/False"])
def test_options_may_all_be_wrong(tiny, tmp_path, template):
    task = load_task(half_unanswerable(choice_rows(30)), abstain=True, template=template)
    prompt = train(task, model=tiny, settings=FAST | {"compare_options": True}).prompt
    always, never = (
        replace(prompt, provenance=prompt.provenance.model_copy(update={"abstain_below": n}))
        for n in (0, 2)
    )
    write_prompt(never, tmp_path / "never.safetensors")
    found = evaluate(task, [always, tmp_path / "never.safetensors"], model=tiny, split="train")
    assert found.results[1].em == found.baselines["never answer"].em
    assert all(
        0 < p.confidence < 1 and math.isfinite(p.confidence) for p in found.results[0].predictions
    )
    assert all(p.prediction is not None for p in found.results[0].predictions)


def test_thresholds_come_from_validation_rows_alone(tiny, tmp_path):
    rows = half_unanswerable(colour_rows(40))
    splits = {
        "train": rows[:20],
        "valid": [row | {"answer": ""} for row in rows[20:29]] + rows[:1],
        "test": rows[30:],
    }
    for name, part in splits.items():
        write_rows(tmp_path / f"data/{name}.jsonl", part)
    task = load_task(tmp_path / "data", abstain=True)
    on_split = evaluate(task, model=tiny, settings={"few_rows": None}).results[0]
    assert {p.prediction for p in on_split.predictions} == {None}
    (tmp_path / "s.toml").write_text('tasks.a = {data = "data", abstain = true}')
    study = run_study(tmp_path / "s.toml", tmp_path / "out", model=tiny, settings=FAST)
    for one in study.scores:  # Nine in ten validation rows have no answer, and half of these.
        assert [p.prediction for p in one.predictions].count(None) >= 7
    raced = select(task, study.folder, model=tiny, settings=FAST)
    assert raced.training.prompt.provenance.abstain_below > 0


def test_a_lone_file_gives_the_bare_model_a_threshold_too(tiny, tmp_path):
    rows = [row | {"answer": ""} if i else row for i, row in enumerate(colour_rows(30))]
    task = load_task(rows, abstain=True, answer_format="freeform")  # Some splits have no answer.
    prompt = train(task, model=tiny, settings=FAST).prompt
    found = evaluate(task, prompt, model=tiny)
    assert found.baselines["no prompt"] == found.baselines["never answer"]
    card = convert(prompt, tmp_path, to="peft", task=task, model=tiny) / "README.md"
    assert 'confidence < prompt["abstain_below"]' in card.read_text()


@pytest.mark.parametrize(("telling", "least", "most"), [(True, 100, 100), (False, 0, 55)])
def test_each_fold_of_a_lone_file_gets_the_threshold_of_the_others(
    tiny, monkeypatch, telling, least, most
):
    """A confidence that tells nothing must not score well by a threshold fitted to its rows."""
    rows = [
        {"question": f"Item {n}?", "context": f"Row {n}.", "answer": f"x{n}" * (n % 2)}
        for n in range(20)
    ]

    def written(passes, *_):
        numbers = [int(one.read.asked.id) - 1 for one in passes]
        return [(f"x{n}", -1 - (not n % 2) if telling else -n / 10) for n in numbers]

    monkeypatch.setattr(answering, "_generate", written)
    (bare,) = evaluate(load_task(rows, abstain=True, template="paper"), model=tiny).results
    assert least <= bare.em <= most
    if not telling:
        every = [replace(one, prediction="x", em=len(one.answers)) for one in bare.predictions]
        every = [replace(one, f1=one.em) for one in every]
        assert bare.em < 100 * np.mean([p.em for p in abstained(every, best_threshold(every))])


def test_flan_t5_is_offered_and_taught_its_own_word_for_no_answer(other_model):
    flan, rows = other_model("google/flan-t5-small"), half_unanswerable(colour_rows(12))
    found = check(load_task(rows, abstain=True), model=flan)
    assert (found.layout, check(rows, model=flan).layout) == ("unanswerable", "lettered")
    offer = '(If the question is unanswerable, say "unanswerable")'
    assert found.preview[1].text == f"Nobody knows.\n{rows[1]['question']} {offer}"
    assert [one.target for one in found.preview[:2]] == [
        f"{rows[0]['answer']}</s>",
        "unanswerable</s>",
    ]
    (bare,) = evaluate(load_task(rows, abstain=True), model=flan).results
    assert bare.by_kind["unanswerable"].em > 50 < bare.by_kind["answerable"].em


@pytest.mark.parametrize(
    ("abstain", "context", "expected"),
    [
        (True, "Anna has a hat.", None),
        (True, "Anna found it unanswerable.", "Unanswerable"),
        (False, "Anna has a hat.", "Unanswerable"),
    ],
)
def test_a_model_that_writes_unanswerable_has_abstained(
    tiny, monkeypatch, abstain, context, expected
):
    tokens = (*tiny.tokenizer.tokenize(["Unanswerable"])[0].ids, tiny.tokenizer.end_token)
    monkeypatch.setattr(
        type(tiny), "write", lambda _, asked, __: [Written(tokens, 0.0)] * len(asked)
    )
    task = load_task(half_unanswerable(colour_rows(12)), abstain=abstain, template="lettered")
    data, row = encode_task(task, tiny.tokenizer, RECIPES["default"]), task.splits["train"][0]
    (found,) = answers(tiny, no_prompt(tiny), data, [replace(row, context=context)])
    assert (found.prediction, found.confidence) == (expected, float(bool(expected)))
