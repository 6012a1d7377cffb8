"""The few-row recipe: what it chooses, on which rows, and what it says."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import choice_rows, colour_rows, write_rows

from promptgraft import (
    InputError,
    Prompt,
    TrainingError,
    evaluate,
    load_prompt,
    load_task,
    select,
    train,
)
from promptgraft.data.seen_rows import was_seen
from promptgraft.data.splits import SPLITS, deal_folds
from promptgraft.evaluation import answer_loss
from promptgraft.evaluation.metrics import choosing_rows
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.evaluation.thresholds import best_threshold, cautious_threshold, with_thresholds
from promptgraft.search.request import suitable_sources
from promptgraft.settings import RECIPES, TrainSettings
from promptgraft.text.task_data import encode_task, limit_for_training
from promptgraft.training import folds, optimizer
from promptgraft.training.choosing import Round, choose, race
from promptgraft.training.fit import Fit
from promptgraft.training.optimizer import Optimizer
from promptgraft.training.starts import Start

FEW = {"steps": 8, "prompt_length": 3, "max_answer_tokens": 4, "choose_layout": False}
ROWS = colour_rows(32)


@pytest.fixture(scope="module")
def llama(other_model):
    return other_model("llama")


def test_the_command_says_what_it_did_and_leaves_the_test_rows_to_eval(cli, tiny_folder, tmp_path):
    file, out = write_rows(tmp_path / "rows.jsonl", ROWS), tmp_path / "p.safetensors"
    flags = ["--model", tiny_folder, "--steps", 4, "--set", "max_answer_tokens=4"]
    done = cli("train", file, "--out", out, *flags)
    assert "Few-row recipe: cross-validation in 3 folds" in done.out
    assert "29 cross-validated rows" in done.out
    assert "baseline: in_context" in done.out
    assert "too few to tell" in done.err
    scored = cli("eval", file, "--prompt", out, "--json").json
    assert (scored["n"], "in_context" in scored["baselines"]) == (3, True)
    without = cli("eval", file, "--prompt", out, "--json", "--no-baselines").json
    assert scored["baselines"].keys() - without["baselines"].keys() == {"in_context"}

    whole = cli("train", file, "--out", out, "--overwrite", "--all-rows", "--json", *flags).json
    assert (whole["n"], whole["folds"]) == (32, 3)
    assert "every row" in cli("eval", file, "--prompt", out).err
    chosen = cli(
        "select", file, "--out", out, "--overwrite", "--json", "--no-baselines", *flags
    ).json
    assert [one["source"] for one in chosen["ranking"]] == [None]
    assert all(was_seen(row, load_prompt(out).seen_rows) for row in load_task(file).unsplit)
    assert "in_context" not in chosen["training"]["baselines"]


def test_all_rows_leaves_a_test_file_alone(llama):
    with pytest.raises(InputError, match="test rows of its own"):
        train({"train": ROWS[:20], "test": ROWS[20:]}, model=llama, all_rows=True)


@pytest.mark.parametrize(
    ("settings", "limits", "sizes"),
    [
        ({}, {}, (29, 0)),
        ({}, dict.fromkeys(SPLITS, 10), (10, 0)),
        ({}, dict.fromkeys(SPLITS, 5), (5, 3)),
        ({}, {"train": 10, "valid": 2}, (10, 2)),
        ({"few_rows": "none"}, {}, (26, 3)),
        ({"few_rows": 28}, {}, (26, 3)),
        ({"keep_by": "f1"}, {}, (26, 3)),
        ({"max_valid_rows": 2}, {}, (26, 2)),
    ],
)
def test_which_rows_are_cross_validated(settings, limits, sizes):
    recipe, task = RECIPES["default"].override(settings), load_task(ROWS)
    own = limit_for_training(task, dict.fromkeys(SPLITS) | limits, recipe).splits
    assert (len(own["train"]), len(own["valid"])) == sizes
    assert not set(own["train"]) & set(task.splits["test"])
    assert limit_for_training(task, dict.fromkeys(SPLITS), RECIPES["paper"]).splits["valid"]


def test_given_settings_keep_their_meaning(llama):
    given = {"batch_size": 16, "learning_rate": 0.01, "validate_every": 2, "patience": None}
    found = train(ROWS, model=llama, settings=FEW | given, baselines=False)
    assert [point.step for point in found.history] == [0, 2, 3]
    assert {name: found.prompt.provenance.settings[name] for name in given} == given
    assert RECIPES["default"].override({"epochs": 1}).for_few_rows(32).total_steps(32) == 8
    assert RECIPES["default"].override({"min_steps": 100}).for_few_rows(32).total_steps(32) == 100


def test_the_steps_grow_with_the_rows():
    assert [RECIPES["default"].for_few_rows(n).steps for n in (8, 32, 128)] == [40, 80, 160]


def test_the_last_steps_go_on_from_the_mean_of_the_folds(llama, monkeypatch):
    begun, real = [], Optimizer.step

    def step(self, *others):
        before = self.tensors[0].detach().clone()
        losses = real(self, *others)
        begun.append((before, [one.tensors[0].detach().clone() for one in (self, *others)]))
        return losses

    monkeypatch.setattr(Optimizer, "step", step)
    found = train(ROWS, model=llama, settings=FEW, baselines=False)
    torch.testing.assert_close(begun[3][0], torch.stack(begun[2][1]).mean(0))
    assert found.prompt.tensor.equal(begun[-1][1][0])


def test_a_few_sure_mistakes_do_not_outweigh_many_answers_that_became_right(monkeypatch):
    def mean_cost(losses):
        monkeypatch.setattr(answer_loss, "row_costs", lambda *_, **__: losses)
        return np.mean(answer_loss.bounded_costs(None, []))

    early, late = [1.0] * 10, [0.01] * 9 + [20.0]
    assert (np.mean(late) > np.mean(early), mean_cost(late) < mean_cost(early)) == (True, True)
    assert mean_cost([np.nan]) == np.inf


def test_folds_keep_a_context_together_and_spread_the_labels():
    rows = [
        {"question": f"Is it {n}?", "context": f"Text {n // 2}.", "answer": n < 12}
        for n in range(24)
    ]
    examples = load_task(rows).unsplit
    dealt = deal_folds(examples, 3, 0)
    assert sorted(row for fold in dealt for row in fold) == [*range(24)]
    for fold in dealt:
        assert len({examples[row].context for row in fold}) == 4
        assert sum(examples[row].answers == ("True",) for row in fold) == 4
    one_document = [replace(example, context="The same.") for example in examples]
    assert [*map(len, deal_folds(one_document, 3, 0))] == [8, 8, 8]


def test_no_row_is_trained_on_by_the_prompt_that_judges_it(llama, monkeypatch):
    taught, judged = [], []
    real_gradients, real_costs = optimizer.accumulate_gradients, folds.bounded_costs

    def gradients(model, lessons, *rest):
        taught.append([{row.example for row in lesson.rows} for lesson in lessons])
        return real_gradients(model, lessons, *rest)

    def costs(adapted, rows):
        judged.append({row.example for row in rows})
        return real_costs(adapted, rows)

    monkeypatch.setattr(optimizer, "accumulate_gradients", gradients)
    monkeypatch.setattr(folds, "bounded_costs", costs)
    found = train(ROWS, model=llama, settings=FEW | {"steps": 16}, baselines=False)
    every = set().union(*judged)
    assert (len(every), found.kept_step, len(taught)) == (29, 16, 6 + 10)
    for fold in range(3):
        assert set().union(*(step[fold] for step in taught[:6])) == every - judged[fold]
    assert all(set().union(*(step[0] for step in taught[6:])) & rows for rows in judged[:3])


def test_each_fold_is_scored_at_the_choice_of_the_others(llama, monkeypatch):
    """Fold 0 alone gains from training, by enough to carry the final choice."""
    calls, used, real = iter(range(99)), [], Fit._answers

    def costs(adapted, rows):
        point, fold = divmod(next(calls), 3)
        return [10.0 + (-point if fold == 0 else point / 10)] * len(rows)

    def answers(self, choices):
        used.append([choice.step for choice in choices])
        return real(self, choices)

    monkeypatch.setattr(folds, "bounded_costs", costs)
    monkeypatch.setattr(Fit, "_answers", answers)
    found = train(ROWS, model=llama, settings=FEW, baselines=False)
    assert found.kept_step == 8
    assert used[-1] == [0, 3, 3]


IMPATIENT = TrainSettings(patience=1, min_steps=0)


def test_choosing_among_noise_does_not_flatter():
    """Six starts whose costs are pure noise. The best curve looks good, and the score must not."""
    generator, dealt = np.random.default_rng(0), [range(n, 30, 3) for n in range(3)]

    def chosen(curves, rows):
        return choose(lambda *at: curves[at][rows].mean(), range(6), range(4), IMPATIENT)[0][:2]

    nested, flattered = [], []
    for _ in range(300):
        curves = generator.normal(size=(6, 4, 30))
        *of_folds, whole = (chosen(curves, rows) for rows in choosing_rows(dealt))
        nested += [curves[at][fold].mean() for at, fold in zip(of_folds, dealt, strict=True)]
        flattered.append(curves[whole].mean())
    assert abs(np.mean(nested)) < 0.04
    assert np.mean(flattered) < -0.25


def test_choosing_halves_the_field_and_stops_what_no_longer_improves():
    """A cost that is not listed would have to be trained for, and must not be asked."""
    curves = [[9, 5], [1, 4, 2, 1], [9, 3, 3.5], [9, np.inf]]
    found = choose(lambda candidate, step: curves[candidate][step], range(4), range(4), IMPATIENT)
    assert found == [(1, 0, 3), (2, 1, 2), (0, 1, 1), (3, 0, 1)]


@pytest.mark.parametrize("few_rows", [300, None])
def test_a_start_that_training_does_not_beat_is_kept(llama, tmp_path, few_rows):
    source = train(ROWS, model=llama, settings=FEW | {"steps": 60}, baselines=False).prompt
    out, harmful = tmp_path / "kept.safetensors", FEW | {"learning_rate": 30, "few_rows": few_rows}
    found = train(ROWS, out, source=source, model=llama, settings=harmful, baselines=False)
    assert found.kept_step == 0
    assert load_prompt(out).tensor.equal(source.tensor)
    assert any("the start is kept" in warning for warning in found.warnings)
    assert any("29 of these 29" in warning for warning in found.warnings) == bool(few_rows)
    as_in_paper = harmful | {"keep_start": False}
    assert train(ROWS, source=source, model=llama, settings=as_in_paper, baselines=False).kept_step


def test_a_race_on_a_split_does_not_drop_the_best_untrained_start():
    curves = [{0: 9, 1: 5, 2: 4}, {0: 1, 1: 7, 2: 6}, {0: 8, 1: 6, 2: 5}]
    rounds = [Round(3, 1), Round(2, 2)]
    assert race(lambda one, step: curves[one][step], rounds, True)[0] == (1, 0, 2)
    assert race(lambda one, step: curves[one][step], rounds, False)[0] == (0, 2, 2)


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_folds_trained_together_equal_folds_trained_apart(kind, tiny, llama, monkeypatch):
    model = tiny if kind == "t5" else llama
    recipe = RECIPES["default"].override(FEW | {"compare_options": True, "learning_rate": 0.01})
    task = limit_for_training(load_task(choice_rows(30)), dict.fromkeys(SPLITS), recipe)
    data = encode_task(task, model.tokenizer, recipe)
    specs = [
        Start().spec(data.without(task.splits["train"][n::3]), recipe=recipe, seed=0)
        for n in range(3)
    ]
    together, apart = ([Optimizer(s, model, recipe.execution) for s in specs] for _ in "ab")
    passes, real = [], model.answer_logits
    monkeypatch.setattr(model, "answer_logits", lambda *given: passes.append(1) or real(*given))
    for _ in range(2):
        losses = together[0].step(*together[1:])
        torch.testing.assert_close(losses, torch.cat([one.step() for one in apart]))
    assert len(passes) == 2 * (1 + 3)
    for one, other in zip(together, apart, strict=True):
        torch.testing.assert_close(one.tensors, other.tensors, atol=1e-4, rtol=1e-3)
    assert not together[0].tensors[0].allclose(together[1].tensors[0], atol=1e-4)


@pytest.mark.parametrize("stop", [3, 17, -7])
def test_an_interrupted_race_of_folds_goes_on_to_the_same_prompt(llama, tmp_path, stop):
    options = {"model": llama, "settings": FEW, "from_examples": 2, "checkpoint_seconds": 0}
    options["sources"] = Prompt("noise", torch.linspace(-1, 1, 96).view(3, 32))
    every, again = [], []
    whole = select(ROWS, callback=every.append, baselines=False, **options)

    def interrupt(update):
        if update == every[stop]:
            raise KeyboardInterrupt

    out = tmp_path / "p.safetensors"
    with pytest.raises(KeyboardInterrupt):
        select(ROWS, out=out, callback=interrupt, baselines=False, **options)
    resumed = select(ROWS, out=out, callback=again.append, baselines=False, **options)
    assert resumed.training.prompt.tensor.equal(whole.training.prompt.tensor)
    assert (resumed.ranking, resumed.training.validation) == (
        whole.ranking,
        whole.training.validation,
    )
    assert len(again) < len(every)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_a_fold_abstains_by_the_threshold_of_the_others():
    def row(confidence, answerable):
        return ScoredAnswer("", "", "a", ("a",) * answerable, answerable, answerable, confidence)

    # Only its own rows would tell the second fold to abstain at 0.5.
    rows = [row(0.9, 1), row(0.1, 0), row(0.6, 0)]
    assert (with_thresholds(rows, [[0, 1], [2]])[2].prediction, best_threshold(rows)) == ("a", 0.75)


def test_a_few_row_prompt_can_abstain(llama):
    rows = [{**row, "answer": "" if n % 3 else row["answer"]} for n, row in enumerate(ROWS)]
    task = load_task(rows, abstain=True)
    found = train(task, model=llama, settings=FEW)
    assert found.prompt.provenance.abstain_below > 0
    assert found.baselines["in_context"].em > 50
    assert evaluate(task, found.prompt, model=llama).results[0].abstain_below > 0


def test_the_smallest_and_the_most_alike_files_are_cross_validated(llama):
    alike = [{"question": "Which?", "choices": [f"a{n}", "b"], "answer": "b"} for n in range(12)]
    for task in (ROWS[:8], {"train": alike[:10], "test": alike[10:]}):
        found = train(task, model=llama, settings=FEW | {"steps": 1})
        assert (found.folds, "in_context" in found.baselines) == (3, True)


def test_one_row_is_refused_before_the_model_is_loaded():
    with pytest.raises(InputError, match="too few different rows"):
        train(ROWS[:1], model="no/such-model")


@pytest.mark.parametrize(("spread", "kept"), [(0.3, 21), (0.0, 10)], ids=["by luck", "clearly"])
def test_an_earlier_step_must_lead_clearly(llama, monkeypatch, spread, kept):
    def costs(self, spec, adaptations, backbone):
        rows = np.arange(len(self.held_out[0].rows))
        number, mean = next(means)
        return [*map(float, mean + spread * (-1) ** (rows + number))]

    means = enumerate([0.9, 0.8, 0.7, 0.4, 0.45])
    monkeypatch.setattr(folds.CrossValidation, "costs", costs)
    found = train(ROWS, model=llama, settings=FEW | {"steps": 21}, baselines=False)
    assert [one.step for one in found.history] == [0, 1, 2, 4, 8]
    assert found.kept_step == kept


def test_a_model_that_declines_by_itself_gets_a_threshold_only_for_a_clear_gain():
    def answers(spurious, declined):
        rows = [("a", ("a",), 0.9)] * 10 + [("a", (), 0.2)] * spurious + [(None, (), 0)] * declined
        return [
            ScoredAnswer(str(n), str(n), text, gold, *[float(sure != 0.2)] * 2, sure)
            for n, (text, gold, sure) in enumerate(rows)
        ]

    assert best_threshold(answers(2, 3)) == pytest.approx(0.55)
    found = [cautious_threshold(answers(*counts)) for counts in [(2, 3), (8, 3), (2, 0)]]
    assert found == pytest.approx([0, 0.55, 0.55])


def test_the_folds_mean_is_saved_if_the_last_steps_diverge(llama, monkeypatch, tmp_path):
    of_folds, real = [], Optimizer.step

    def step(self, *others):
        losses = real(self, *others)
        of_folds[:] = [one.tensors[0].detach() for one in (self, *others)] if others else of_folds
        return losses if others else losses * torch.nan

    monkeypatch.setattr(Optimizer, "step", step)
    with pytest.raises(TrainingError, match="not finite by step"):
        train(ROWS, out := tmp_path / "p.safetensors", model=llama, settings=FEW, baselines=False)
    torch.testing.assert_close(load_prompt(out).tensor, torch.stack(of_folds).mean(0))


@pytest.mark.parametrize(
    ("changes", "answer_format", "recipe"),
    [
        ({}, "extractive", (32, 0.05)),
        ({"question": "What is the colour?"}, "extractive", (80, 0.1)),
        ({"context": ""}, "freeform", (80, 0.1)),
        ({}, "categorical", (80, 0.1)),
    ],
    ids=["reading", "a field", "a text to rewrite", "labels"],
)
def test_only_reading_is_trained_gently(llama, changes, answer_format, recipe):
    task = load_task([row | changes for row in ROWS], answer_format=answer_format)
    task = replace(task, splits={"train": task.unsplit, "valid": ()})
    data = encode_task(task, llama.tokenizer, RECIPES["default"])
    training = Start().spec(data, recipe=RECIPES["default"], seed=0).training
    assert (training.steps, training.learning_rate) == recipe
    assert ("builtin:flan-t5-base-values" in [one.name for one in suitable_sources(task)]) == (
        "question" in changes
    )
