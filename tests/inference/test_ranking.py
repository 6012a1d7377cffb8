"""The rules that rank options, and the loss that compares them, against plain sums."""

import pytest
import torch
from middle import accumulate_gradient, mean_loss
from tiny import choice_rows

from promptgraft import evaluate, load_task
from promptgraft.backbones.protocol import Query
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task

RULES = ["total", "per_token", "per_character", "calibrated"]
ROWS = [row | {"choices": [*row["choices"], "a green hat of Ben"]} for row in choice_rows(12)]


def log_probabilities(model, prompt, tokens, answer):
    logits = model.answer_logits([Query(prompt, tokens)], [[answer]])
    return logits.log_softmax(-1)[range(len(answer)), answer]


def merits(model, prompt, ranking):
    """One pass for each input and answer."""
    found = [
        [log_probabilities(model, prompt, i, a) for a in ranking.answers] for i in ranking.inputs
    ]
    if ranking.rule == "verdicts":
        return torch.stack([right.sum() - wrong.sum() for right, wrong in found])
    totals = torch.stack([torch.stack([one.sum() for one in own]) for own in found])
    if ranking.rule in ("total", "calibrated"):
        return totals[0] - totals[1:].sum(0)
    by_token = ranking.rule == "per_token"
    sizes = [
        len(a) - 1 if by_token else len(o) + 1
        for a, o in zip(ranking.answers, ranking.options, strict=True)
    ]
    means = [one[:-1].sum() / size for one, size in zip(found[0], sizes, strict=True)]
    return torch.stack(means) * sum(sizes) / len(sizes)


def encoded(model, template, rule):
    task = load_task(ROWS, template=template)
    recipe = RECIPES["default"].override({"rank_by": rule})
    return task, encode_task(task, model.tokenizer, recipe).encoder.encode(task.unsplit)


def test_each_rule_picks_its_best_option(tiny):
    picks = {}
    for rule in RULES:
        task, rows = encoded(tiny, "paper", rule)
        best = [int(merits(tiny, torch.zeros(0, 32), row.ranking).argmax()) for row in rows]
        (found,) = evaluate(task, model=tiny, settings={"rank_by": rule}).results
        picks[rule] = tuple(one.prediction for one in found.predictions)
        assert picks[rule] == tuple(r.example.choices[i] for r, i in zip(rows, best, strict=True))
    assert len(set(picks.values())) > 2


@pytest.mark.parametrize(
    ("template", "rule"),
    [*(("paper", rule) for rule in RULES), ("{question} {option} -> True/False", "total")],
)
def test_the_comparing_loss_and_its_gradient(tiny, template, rule):
    _, rows = encoded(tiny, template, rule)
    ours = torch.randn(3, 32, generator=torch.Generator().manual_seed(0)).requires_grad_()
    plain, expected = ours.detach().clone().requires_grad_(), 0
    for row in rows:
        right = row.example.choices.index(row.example.answers[0])
        expected -= row.target_tokens * merits(tiny, plain, row.ranking).log_softmax(0)[right]
        expected -= sum(log_probabilities(tiny, plain, *pair).sum() for pair in row.pairs)
    expected = expected / sum(row.target_tokens for row in rows)
    expected.backward()
    loss = accumulate_gradient(tiny, ours, rows, 5, None, compare=True)
    torch.testing.assert_close(loss, expected.detach(), rtol=1e-4, atol=0)
    torch.testing.assert_close(ours.grad, plain.grad, rtol=1e-3, atol=1e-5)
    assert mean_loss(tiny, ours, rows, compare=True) == pytest.approx(float(loss), rel=1e-4)
    assert mean_loss(tiny, ours, rows) < float(loss)
