"""`similarity` and `forgetting`."""

import json

import numpy as np
import pytest
import torch
from tiny import FAST, choice_rows, colour_rows, write_rows

from promptgraft import InputError, Prompt, forgetting, similarity, train
from promptgraft.prompts.similarity import Signature, similarities


def cosine(a, b):
    return float(torch.cosine_similarity(a.flatten().double(), b.flatten().double(), dim=0))


def test_each_measure_against_its_definition():
    torch.manual_seed(0)
    a, b, start = torch.randn(3, 4, 6)
    patterns = np.array([[[1, 1, 0], [0, 1, 1]], [[1, 0, 0], [0, 0, 0]]], dtype=bool)
    found = similarities(
        *(Signature(x.numpy(), start.numpy(), on) for x, on in zip((a, b), patterns, strict=True))
    )
    assert found == pytest.approx(
        {
            "mean_token": cosine(a.mean(0), b.mean(0)),
            "flattened": cosine(a, b),
            "row_pairs": np.mean([cosine(x, y) for x in a for y in b]),
            "update": cosine(a - start, b - start),
            "neurons": 0.5,
        },
        abs=1e-6,
    )
    shorter = similarities(
        Signature(a.numpy(), a.numpy()), Signature(b[:2].numpy(), start[:2].numpy())
    )
    assert [name for name, n in shorter.items() if n is None] == ["flattened", "update", "neurons"]


def test_the_authors_prompts(shared, cli):
    files = [shared / f"paper/prompts/vanilla/{name}.pkl" for name in ("boolq", "multirc")]
    result = cli("similarity", *files, "--no-neurons", "--json")
    (pair,) = result.json["pairs"]
    assert (round(pair["mean_token"], 3), round(pair["flattened"], 3)) == (0.875, 0.973)
    assert "No start is on record" in result.err
    assert "0.875" in cli("similarity", *files, "--no-neurons").out


def test_trained_prompts(tiny, other_folder):
    first, second = (
        train(rows, model=tiny, settings=FAST).prompt for rows in (colour_rows(20), choice_rows(20))
    )
    result = similarity([first, second, first])
    assert 0 < result.pairs[0].neurons < result.pairs[1].neurons == pytest.approx(1)
    assert result.pairs[0].update < result.pairs[0].flattened
    assert "share their start" in result.warnings[0]
    foreign = train(colour_rows(20), model=other_folder, settings=FAST).prompt
    for other in (foreign, Prompt("narrow", torch.ones(3, 8))):
        with pytest.raises(InputError, match="different backbones"):
            similarity([first, other], neurons=False)
    with pytest.raises(InputError, match="two prompts or more"):
        similarity([first])


def test_forgetting_counts_what_eval_predicts(tiny, cli, tmp_path):
    data = write_rows(tmp_path / "choice.jsonl", choice_rows(48))
    files = [tmp_path / f"{name}.safetensors" for name in ("before", "after", "vanilla")]
    for seed, file in enumerate(files):
        settings = FAST | {"learning_rate": 2, "prompt_length": 30}
        train(colour_rows(12), file, model=tiny, settings=settings, seed=seed)
    cli(
        "eval", data, *(f"--prompt={file}" for file in files), "--predictions", tmp_path / "p.jsonl"
    )
    lines = [json.loads(line) for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    before, after, vanilla = (
        {p["id"] for p in lines if p["prompt"] == str(f) and p["em"]} for f in files
    )
    assert before - after
    assert after - before

    arguments = ["forgetting", data, *(f"--{file.stem}={file}" for file in files)]
    found = cli(*arguments, "--json").json
    assert (found["correct_before"], found["lost"], found["gained"]) == (
        *(len(before), len(before - after), len(after - before)),
    )
    assert found["rate"] == len(before - after) / len(before)
    assert found["vanilla_rate"] == len(before - vanilla) / len(before)
    assert {example["id"] for example in found["lost_examples"]} == before - after
    assert [result["prompt"] for result in found["evaluation"]["results"]] == [*map(str, files)]
    assert f"Forgot {found['rate']:.1%}" in cli(*arguments).out


def test_with_nothing_right_before_there_is_no_rate(tiny):
    rows = [{**row, "answer": f"unheard of {n}"} for n, row in enumerate(colour_rows(10))]
    prompt = Prompt("ones", torch.ones(2, 32))
    found = forgetting(rows, prompt, prompt, model=tiny)
    assert (found.rate, found.correct_before) == (None, 0)


def test_forgetting_checks_who_came_from_whom(tiny):
    first = train(colour_rows(12), model=tiny, settings=FAST).prompt
    second = train(colour_rows(12), source=first, model=tiny, settings=FAST).prompt

    def said(before, after, vanilla):
        found = forgetting(choice_rows(6), before, after, vanilla=vanilla, model=tiny)
        text = " ".join(found.evaluation.warnings)
        return "was not trained from" in text, "no vanilla prompt" in text

    assert said(first, second, first) == (False, False)
    assert said(second, first, second) == (True, True)
