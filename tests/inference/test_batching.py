"""Batches for a backbone that computes a shared beginning once."""

from types import SimpleNamespace

import pytest
import torch

from promptgraft.backbones.protocol import Query
from promptgraft.inference.batching import in_batches
from promptgraft.text.encoding import Encoded, Pair
from promptgraft.training.gradient import _micro_batches

LEAD = (1,) * 50


def backbone(shares, budget):
    return SimpleNamespace(
        shares_prefix=shares,
        device="cpu",
        training_tokens=budget,
        batch_rows=lambda tokens, answers, logit_rows: budget // tokens,
    )


def questions(contexts, each):
    """Their lengths interleave, so that sorting by length parts a context's questions."""
    return [LEAD + (10 + c,) * 90 + (5,) * q + (6,) for q in range(each) for c in range(contexts)]


def scored(model, inputs):
    batches = []

    def work(batch, queries):
        batches.append([query.tokens for query in queries])
        return batch

    prompt = torch.zeros(100, 1)
    assert in_batches(model, [Query(prompt, one) for one in inputs], 1, 1, work) == [
        *range(len(inputs))
    ]
    return batches


def trained(model, inputs, size=None):
    rows = [Encoded(None, (Pair(tokens, (2,)),), 0, False, 0, None) for tokens in inputs]
    parts = [[row.input for row in part] for part in _micro_batches(model, rows, 100, size)]
    assert sorted(tokens for part in parts for tokens in part) == sorted(inputs)
    return parts


@pytest.mark.parametrize("batches", [scored, trained])
def test_the_prompt_and_the_shared_text_count_once(batches):
    inputs = [LEAD + (10 + row,) * 9 for row in range(16)]
    assert len(batches(backbone(True, 160), inputs)) == 1
    assert len(batches(backbone(False, 160), inputs)) == 16


@pytest.mark.parametrize(("batches", "budget"), [(scored, 700), (trained, 210)])
def test_a_contexts_questions_stay_together(batches, budget):
    found = batches(backbone(True, budget), questions(contexts=6, each=3))
    assert [len(batch) for batch in found] == [6, 6, 6]
    assert [len({tokens[50] for tokens in batch}) for batch in found] == [2, 2, 2]


def test_a_family_that_cannot_fit_is_cut():
    inputs = questions(contexts=2, each=40)
    assert max(map(len, scored(backbone(True, 1300), inputs))) == 10
    assert len(trained(backbone(True, 100), inputs)) == 5  # Of 418 tokens.
    assert [len(part) for part in trained(backbone(True, 100), inputs, size=50)] == [50, 30]
