from dataclasses import replace

import pytest
import torch
from middle import accumulate_gradient, guard, predict
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows

from promptgraft import (
    InputError,
    Prompt,
    load_prompt,
    load_task,
    run_study,
    select,
    train,
)
from promptgraft.backbones.protocol import Query
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task

GUARD = {"known_weight": 3}


@pytest.fixture(scope="module")
def source(tiny):
    return Prompt("source", tiny.token_embeddings()[5:9].clone())


@pytest.mark.parametrize("micro_batch_size", [None, 3])
@pytest.mark.parametrize("mode", ["rank", "generate"])
def test_the_rows_that_the_source_gets_right_weigh_more(tiny, source, mode, micro_batch_size):
    recipe = RECIPES["default"].override({"rank_closed_sets": mode == "rank"})
    prepared = encode_task(load_task(choice_rows(20)), tiny.tokenizer, recipe)
    rows = list(prepared.rows["train"])
    answers = predict(tiny, source.tensor, prepared, "train", recipe)
    if mode == "generate":  # A random model writes no right answer, so some are made right.
        for index in range(0, len(rows), 4):
            example = replace(rows[index].example, answers=(answers[index].prediction,))
            rows[index] = replace(rows[index], example=example)
        answers = predict(
            tiny, source.tensor, replace(prepared, rows={"train": rows}), "train", recipe
        )
    assert {answer.em for answer in answers} == {0, 1}

    plain, total = tiny.token_embeddings()[9:13].clone().requires_grad_(), 0
    for row, answer in zip(rows, answers, strict=True):
        own = tiny.answer_logits([Query(plain, row.input)], [[row.target]]).log_softmax(-1)
        total -= (1 + 3 * answer.em) * own[range(len(row.target)), row.target].sum()
    (total / sum(len(row.target) for row in rows)).backward()

    gradients = []
    for penalty in (guard(tiny, source.tensor, prepared, 3, recipe), None):
        prompt = plain.detach().clone().requires_grad_()
        accumulate_gradient(tiny, prompt, rows, micro_batch_size, None, penalty)
        gradients.append(prompt.grad)
    torch.testing.assert_close(gradients[0], plain.grad, atol=1e-5, rtol=1e-3)
    assert not torch.allclose(gradients[1], plain.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("rows", "knows"), [(colour_rows, False), (choice_rows, True)])
def test_the_guard_acts_only_if_the_source_gets_something_right(tiny, source, rows, knows):
    plain, guarded = (
        train(
            rows(30), source=source, model=tiny, settings={"steps": 2, "few_rows": None, **own}
        ).prompt.tensor
        for own in ({}, GUARD)
    )
    assert torch.equal(plain, guarded) != knows


def test_a_guard_with_no_source_is_refused(tiny, colours):
    with pytest.raises(InputError, match=r"known_weight .* --from"):
        train(colours, model=tiny, settings=GUARD)


def test_the_races_winner_is_guarded_as_a_transfer_is(tiny):
    rows = choice_rows(40)
    expert = train(rows, model=tiny, settings=FAST | {"steps": 40}).prompt
    settings = FAST | {"learning_rate": 0.01}
    found = select(rows, [expert], model=tiny, settings=settings | GUARD)
    assert found.winner == expert.name
    assert "hold the sources back" in " ".join(found.training.warnings)
    guarded, plain = (
        train(rows, source=expert, model=tiny, settings=settings | own).prompt.tensor
        for own in (GUARD, {})
    )
    assert torch.equal(found.training.prompt.tensor, guarded)
    assert not torch.equal(guarded, plain)
    assert found.training.prompt.provenance.settings["known_weight"] == 3


def test_a_guard_redoes_a_studys_transfers_and_keeps_its_vanilla_prompts(tiny, colours, tmp_path):
    write_rows(tmp_path / "yes.jsonl", yes_no_rows(40))
    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl", "yes.jsonl"]')

    def prompts(out, settings):
        study = run_study(tmp_path / "study.toml", tmp_path / out, model=tiny, settings=settings)
        return {s.kind: s.prompt for s in study.scores if s.target == "yes"}

    plain, guarded, afresh = (
        prompts("a", FAST),
        prompts("a", FAST | GUARD),
        prompts("b", FAST | GUARD),
    )
    assert guarded["vanilla"] == plain["vanilla"]
    assert torch.equal(*(load_prompt(one["vanilla"]).tensor for one in (plain, afresh)))
    assert not torch.equal(*(load_prompt(one["transfer"]).tensor for one in (plain, guarded)))
