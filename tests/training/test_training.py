from dataclasses import replace

import pytest
import torch
from middle import accumulate_gradient, mean_loss
from tiny import FAST, choice_rows, colour_rows

from promptgraft import (
    InputError,
    TrainingError,
    demo,
    evaluate,
    load_prompt,
    load_task,
    run_study,
    train,
)
from promptgraft.backbones.t5 import engine
from promptgraft.evaluation import held_out
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training import gradient, optimizer
from promptgraft.training.optimizer import Optimizer


def tensor_of(model, rows, recipe="default", seed=0, **settings):
    run = train(rows, model=model, recipe=recipe, seed=seed, settings=FAST | settings)
    return run.prompt.tensor


def test_the_seed_decides_everything_dropout_included(tiny, colours):
    state = torch.get_rng_state()
    first = tensor_of(tiny, colours, "paper")
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(5)
    assert torch.equal(first, tensor_of(tiny, colours, "paper"))
    assert not torch.equal(first, tensor_of(tiny, colours, "paper", seed=1))
    assert not torch.equal(first, tensor_of(tiny, colours, "paper", dropout=False))


def test_accumulation_gives_the_same_prompt(tiny, colours):
    whole, parts = tensor_of(tiny, colours), tensor_of(tiny, colours, micro_batch_size=3)
    torch.testing.assert_close(parts, whole, atol=1e-3, rtol=0)


def test_the_engines_token_budget_splits_a_batch_and_keeps_its_gradient(tiny, monkeypatch):
    batch = encode_task(load_task(colour_rows(20)), tiny.tokenizer, RECIPES["paper"]).rows["train"]
    sizes, gradients, real = [], [], gradient.token_losses
    monkeypatch.setattr(gradient, "token_losses", lambda *a: sizes.append(len(a[1])) or real(*a))
    tokens = sum(3 + len(row.input) for row in batch)
    for budget in (tokens, tokens // 4 + 1, 1):
        monkeypatch.setattr(engine.T5Engine, "cpu_training_tokens", budget)
        prompt = tiny.token_embeddings()[5:8].clone().requires_grad_()
        accumulate_gradient(tiny, prompt, batch, None, None)
        gradients.append(prompt.grad)
    assert sizes == [16] + [4] * 4 + [1] * 16
    for found in gradients[1:]:
        torch.testing.assert_close(found, gradients[0])


def test_the_paper_recipe_is_plain_adamw_and_a_transfer_inherits_it(tiny):
    rows = colour_rows(12)
    task = load_task({"train": rows[:8], "valid": rows[8:10], "test": rows[10:]})
    settings = {"dropout": False, "steps": 2, "patience": "none"}
    first = train(task, model=tiny, recipe="paper", settings=settings).prompt
    second = train(task, source=first, model=tiny, recipe="paper", settings=settings).prompt
    assert first.start.shape == (100, 32)
    assert first.start.std() == pytest.approx(1, abs=0.05)

    batch = encode_task(task, tiny.tokenizer, RECIPES["paper"]).rows["train"]
    plain = first.start.clone().requires_grad_()
    optimizer = torch.optim.AdamW([plain], lr=0.005, eps=1e-6, weight_decay=0)
    for _ in range(4):
        optimizer.zero_grad()
        accumulate_gradient(tiny, plain, batch, None, None)
        optimizer.step()
    torch.testing.assert_close(second.tensor, plain.detach(), atol=2e-5, rtol=0)
    assert second.optimizer.step == 4


def test_each_epoch_meets_every_row_once_in_a_new_order(tiny, colours, monkeypatch):
    met, real = [], optimizer.accumulate_gradients
    monkeypatch.setattr(
        "promptgraft.training.optimizer.accumulate_gradients",
        lambda *given: met.extend(row.example for row in given[1][0].rows) or real(*given),
    )
    train(colours, model=tiny, settings=FAST | {"batch_size": 5, "steps": 14})
    rows = load_task(colours).splits["train"]
    assert len(met) == 64
    assert set(met[:32]) == set(met[32:]) == set(rows)
    assert met[:32] != met[32:]


def test_a_tie_keeps_the_later_prompt_and_three_stale_epochs_stop(tiny, colours, monkeypatch):
    scores, real = iter([0.9, 0.2, 0.5, 0.4, 0.5, 0.3, 1.0]), held_out.score_answers

    def scripted(*arguments):
        score = next(scores)
        return [replace(prediction, f1=score) for prediction in real(*arguments)]

    monkeypatch.setattr(held_out, "score_answers", scripted)
    run = train(colours, model=tiny, recipe="paper", settings={"prompt_length": 2}, baselines=False)
    assert [point.epoch for point in run.history] == [0, 1, 2, 3, 4, 5]
    assert run.kept_step == run.prompt.optimizer.step == 8


def test_validation_comes_each_epoch_and_in_long_ones_on_a_capped_sample(tiny, colours):
    settings = FAST | {"steps": 18, "validate_every": 5, "max_valid_rows": 3}
    run = train(colours, model=tiny, settings=settings)
    assert ([point.step for point in run.history], run.n) == ([0, 5, 8, 13, 16, 18], 3)


def test_the_saved_prompt_is_the_best_and_reproduces_its_score(
    tiny, colours, tmp_path, monkeypatch
):
    real = Optimizer.step

    def spoilt_at_the_end(trainer):
        loss = real(trainer)
        if trainer.steps_done == 12:
            trainer.tensors[0].data.copy_(start)
        return loss

    settings = FAST | {"steps": 12, "validate_every": 1}
    start = train(colours, model=tiny, settings=FAST).prompt.start
    monkeypatch.setattr(Optimizer, "step", spoilt_at_the_end)
    run = train(colours, tmp_path / "p.safetensors", model=tiny, settings=settings)
    best = min(run.history[1:], key=lambda point: point.loss)
    assert run.kept_step == best.step < 12
    rows = encode_task(load_task(colours), tiny.tokenizer, RECIPES["default"]).rows["valid"]
    assert mean_loss(tiny, load_prompt(tmp_path / "p.safetensors").tensor, rows) == pytest.approx(
        best.loss
    )
    again = evaluate(colours, tmp_path / "p.safetensors", model=tiny, split="valid")
    assert again.results[0].f1 == pytest.approx(best.f1)
    assert "flatters" in again.warnings[-1]


@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_non_finite_loss_stops_and_keeps_the_last_good_prompt(
    tiny, colours, tmp_path, monkeypatch, good_steps
):
    real, path = Optimizer.step, tmp_path / "p.safetensors"

    def overflowing(trainer):
        if trainer.steps_done == good_steps:
            trainer.tensors[0].data.fill_(torch.inf)
        return real(trainer)

    monkeypatch.setattr(Optimizer, "step", overflowing)
    with pytest.raises(TrainingError, match="not finite"):
        train(colours, path, model=tiny, settings=FAST | {"validate_every": 2})
    assert (load_prompt(path).provenance.kept_step if path.exists() else 0) == good_steps
    if path.exists():
        warnings = evaluate(colours, path, model=tiny).results[0].warnings
        assert f"diverged by step {good_steps + 1}" in " ".join(warnings)


def test_the_audit_speaks_before_the_first_step(tiny, caplog):
    caplog.set_level("INFO", "promptgraft")
    prompt = train(choice_rows(30, always_last=True), model=tiny, settings=FAST).prompt
    assert "the last option" in caplog.messages[1]  # After the choice of layout.
    later = evaluate(colour_rows(10), prompt, model=tiny).results[0]
    assert "In the data it was trained on" in later.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"learning_rat": 1}}, "Did you mean 'learning_rate'"),
        ({"settings": {"steps": 0}}, "steps: .*greater than 0"),
        ({"settings": {"learning_rate": "nan"}}, "learning_rate: .*finite"),
        ({"recipe": "papr"}, "Did you mean 'paper'"),
        ({"seed": -1}, "seed"),
        ({"limit": 0}, "limit"),
        ({"out": "prompt.pt"}, "ends in .safetensors"),
        ({"task": {"test": colour_rows(5)}}, "no training split"),
        ({"task": colour_rows(1)}, "too few"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_needed(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**{"task": colour_rows(20), "model": tmp_path, **options})


def test_a_transfer_cannot_change_the_length(tiny, colours):
    source = train(colours, model=tiny, settings=FAST).prompt
    with pytest.raises(InputError, match="3 tokens long"):
        train(colours, source=source, model=tiny, settings={"prompt_length": 5})


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "google/flan-t5-small", "distilbert/distilgpt2"]
)
def test_the_defaults_fit_a_tiny_set(other_model, name):
    """These models' embeddings differ widely in scale, and the rate and start are left alone."""
    pairs = {"fire": "lemon", "ice": "river", "wood": "seven", "sand": "horse"}
    rows = [{"question": question, "answer": answer} for question, answer in pairs.items()]
    task = load_task({"train": rows * 50, "valid": rows, "test": rows}, answer_format="categorical")
    start, end = train(
        task,
        model=other_model(name),
        settings={"steps": 30, "batch_size": 4, "choose_layout": False},
    ).history
    assert start.em <= 50
    assert end.em == 100


def test_the_demos_training_beats_the_untrained_prompt_on_t5_small(tiny, t5_small, tmp_path):
    demo(tmp_path, model=tiny, settings={"steps": 1}, limit=2)  # Only to write the demo's files.
    study_file = tmp_path / "demo.toml"
    study_file.write_text("sources = []\n" + study_file.read_text())
    study = run_study(study_file, tmp_path, model=t5_small, settings={"few_rows": None})
    em = {(score.kind, score.target): score.em for score in study.scores}
    gains = [em["vanilla", task] - em["random", task] for task in study.manifest.targets]
    assert len(gains) == 3
    assert min(gains) > 0
    assert min(em["vanilla", task] for task in study.manifest.targets) > 90
